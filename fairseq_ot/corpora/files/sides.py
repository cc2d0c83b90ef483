"""Whether each side of a user's corpus holds what the recipe says: text, in its language."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

import regex

from fairseq_ot.corpora.files.columns import Columns, Row
from fairseq_ot.errors import UserError
from fairseq_ot.languages import is_language, language_name, usual_code

_SAMPLED_ROWS = 100
_SAMPLED_CHARACTERS = 500
_CLEAR_SHARE = 0.8
# Fewer letters say little of a sentence's language, and fewer sentences of a corpus's.
_FEWEST_LETTERS = 10
_FEWEST_SENTENCES = 10
# The identifier's mistakes repeat where the sentences do, so a language that the recipe does not
# name must show in varied text.
_FEWEST_WORDS = 100
_PLACES_OF_RELATIVES = 3

_WORD = regex.compile(r"[\p{L}\p{M}]{2,}|\p{Han}")
_ONE_TOKEN = regex.compile(r"[!-~]+")
_ID = regex.compile(r"[\d/_]|\w\.\w\w")
_SENTENCE = regex.compile(r"\S \S+ \S|\P{ASCII}{4}")


def checked(rows: Iterable[Row], place: str, columns: Columns, is_table: bool) -> Iterator[Row]:
    """The rows, and at their end a UserError if an even sample of them is clearly wrong."""
    sample: list[Row] = []
    step = 1
    for number, row in enumerate(rows):
        if number % step == 0:
            sample.append(tuple(side[:_SAMPLED_CHARACTERS].strip() for side in row))
            if len(sample) == 2 * _SAMPLED_ROWS:
                sample, step = sample[::2], 2 * step
        yield row
    sides = list(zip(*filter(all, sample), strict=True))
    if sides and is_table and not columns.requested:
        _refuse_labels(sides, place, columns)
    if sides and columns.check_languages:
        _refuse_other_languages(sides, place, columns.languages)


def _refuse_labels(sides: Sequence[Row], place: str, columns: Columns) -> None:
    """A column `id` or `no` may be no language's, and `source` may say where a text is from."""
    for role, cells, others in zip(_roles(sides), sides, reversed(sides), strict=True):
        tokens = list(filter(_ONE_TOKEN.fullmatch, cells))
        if len(tokens) < max(3, _CLEAR_SHARE * len(cells)):
            continue
        # A target may be a class, and a source a word to spell out, if it is not always the same.
        are_labels = role == "source" and len(set(tokens)) <= len(tokens) / 2
        ids = [each for each in tokens if are_labels or _ID.search(each)]
        has_text = len(sides) == 1 or _is_clear(list(filter(_SENTENCE.search, others)), others)
        if (has_text and _is_clear(ids, cells)) or all(map(columns.is_name, cells)):
            raise UserError(
                f"{place}: the column that was taken for the {role} holds ids or labels, such as "
                f"{tokens[0]!r:.40}; name the columns of text in data.columns, or these if they "
                "are meant"
            )


def _refuse_other_languages(sides: Sequence[Row], place: str, languages: Row) -> None:
    codes = list(map(usual_code, languages))
    texts = [[_joined(line) for line in side] for side in sides]
    rankings = [_rankings(lines) if any(codes) else [] for lines in texts]
    found = [_clear_language(each) for each in rankings]
    for side, (role, code) in enumerate(zip(_roles(sides), codes, strict=True)):
        if found[side] in (None, code):
            continue
        is_others = found[side] == codes[-1 - side]
        is_swapped = is_others and (
            found[-1 - side] not in (None, found[side])
            or _is_far_behind(found[side], rankings[-1 - side])
        )
        is_varied = len(set(_WORD.findall(" ".join(texts[side])))) >= _FEWEST_WORDS
        # Beside `pe` or `sql`, neither `mt` is Maltese nor `nl` Dutch.
        is_third = is_varied and all(map(is_language, languages))
        if is_swapped or ((is_others or is_third) and _is_far_behind(code, rankings[side])):
            cure = "give the source first, or " if is_swapped else ""
            raise UserError(
                f"{place}: the {role} is in {language_name(str(found[side]))}, as in "
                f"{sides[side][0]!r:.60}, but data.{role} is {languages[side]}; {cure}correct the "
                "languages or data.columns, or set data.check_languages: false if this is meant"
            )


def _rankings(lines: Sequence[str]) -> list[list[str]]:
    """For each line that is long enough to tell, the known languages with the likeliest first."""
    lines = [line for line in lines if len("".join(_WORD.findall(line))) >= _FEWEST_LETTERS]
    if len(lines) < _FEWEST_SENTENCES:
        return []
    import py3langid  # its model takes a second to load

    rankings = [[code for code, _ in py3langid.rank(line)] for line in lines]
    standard = {code: usual_code(code) or code for code in rankings[0]}
    return [[standard[code] for code in ranking] for ranking in rankings]


def _clear_language(rankings: list[list[str]]) -> str | None:
    for code, count in Counter(ranking[0] for ranking in rankings).most_common(1):
        if count >= _CLEAR_SHARE * len(rankings) and code != "zxx":  # which stands for no language
            return code
    return None


def _is_far_behind(code: str | None, rankings: list[list[str]]) -> bool:
    """The identifier confuses close relatives, and says nothing of a language that it lacks."""
    places = [ranking.index(code) for ranking in rankings if code and code in ranking]
    return bool(places) and median(places) >= _PLACES_OF_RELATIVES


def _joined(line: str) -> str:
    if "▁" in line:
        return line.replace(" ", "").replace("▁", " ")
    return line.replace("@@ ", "").replace(" ##", "")


def _is_clear(part: Sequence[str], whole: Sequence[str]) -> bool:
    return len(part) >= _CLEAR_SHARE * len(whole)


def _roles(sides: Sequence[Row]) -> Row:
    return ("source", "target")[-len(sides) :]
