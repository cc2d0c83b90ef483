"""Removing the tokens that a non-autoregressive model says twice, and keeping those it means.

The pieces of `10000` repeat as those of `the the` do. A repeat stays where the word or number that
it forms is in the sentence's source or among the training targets.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex

from fairseq_ot.corpora import PreparedCorpus

# The values of `remove_repeats` in a record. Version 0.1.0 removed every repeat.
EVERY_REPEAT = True
STUTTERS = "stutters"

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A word or a number, text in a script without spaces, or punctuation.
_UNIT = regex.compile(
    rf"(?P<word>[\w--[{_UNSPACED}]]+)|(?P<unspaced>[{_UNSPACED}]+)|[^\w\s{_UNSPACED}]+", regex.V1
)
_GROUPED_NUMBER = regex.compile(r"\d+(?:[\s.,']+\d{3})*")
_MOST_READINGS = 256


def remove_repeats(tokens: str, source: str, corpus: PreparedCorpus, rule: object) -> str:
    """`tokens` and `source` are lines of the model's tokens. Without a `rule`, all stay."""
    pieces = tokens.split()
    collapsed = [piece for piece, _ in itertools.groupby(pieces)]
    if not rule or collapsed == pieces:
        return tokens
    if rule is EVERY_REPEAT:
        return " ".join(collapsed)
    return without_stutters(pieces, source, corpus.codec.joined, *_known(corpus))


def without_stutters(
    pieces: Sequence[str],
    source: str,
    join: Callable[[str], str],
    words: frozenset[str],
    unspaced: str,
) -> str:
    """`join` turns a line of pieces into text. `words` and `unspaced` are from `known_text`."""
    source = join(source).casefold()
    in_source = {match[0] for match in _UNIT.finditer(source)}
    numbers = [regex.sub(r"\D", "", each) for each in _GROUPED_NUMBER.findall(source)]

    def is_meant(runs: Sequence[tuple[str, int]]) -> bool:
        """Whether every repeat in this one word lies within a known unit."""
        texts = [_bare(piece, join) for piece, _ in runs]
        units = list(_UNIT.finditer("".join(t * n for t, (_, n) in zip(texts, runs, strict=True))))
        start = 0
        for text, (piece, count) in zip(texts, runs, strict=True):
            is_byte = piece.startswith("<0x")  # of a character that SentencePiece spells out
            for joint in (start + len(text) * n for n in range(1, 0 if is_byte else count)):
                unit = next((each for each in units if each.start() < joint < each.end()), None)
                if unit and unit["unspaced"]:
                    is_known = text * count in source or text * count in unspaced
                else:
                    is_known = unit is not None and (unit[0] in in_source or unit[0] in words)
                if not is_known:
                    return False
            start += len(text) * count
        return True

    def are_two_words(first: str, second: str) -> bool:
        """Such as `an animal`, which share a piece, or the source's `Bora Bora` or `1 000 000`."""
        one, other = (regex.sub(r"^\W+|\W+$", "", text) for text in (first, second))
        if one and other and regex.search(rf"\b{regex.escape(f'{one} {other}')}\b", source):
            return True
        if (one + other).isdecimal() and any(one + other in number for number in numbers):
            return True
        return one != other and all(each in in_source or each in words for each in (one, other))

    kept: list[str] = []
    previous = ""
    for word in _words(pieces, join):
        runs = [(piece, len(list(same))) for piece, same in itertools.groupby(word)]
        best = next(filter(is_meant, _readings(runs)))
        word = [piece for piece, count in best for _ in range(count)]
        text = join(" ".join(word)).casefold()
        is_stutter = kept[-1:] == word[:1] and not are_two_words(previous, text)
        kept += word[is_stutter:]
        previous = text
    return " ".join(kept)


def known_text(words: Iterable[str]) -> tuple[frozenset[str], str]:
    """The words and numbers among space-separated `words`, and their text without spaces."""
    units = [match for word in words for match in _UNIT.finditer(word.casefold())]
    unspaced = " ".join(unit[0] for unit in units if unit["unspaced"])
    return frozenset(unit[0] for unit in units if unit["word"]), unspaced


def repeat_share(translations: Sequence[str]) -> float:
    """The share of all tokens that equal the one before them."""
    lines = [line.split() for line in translations]
    repeats = sum(a == b for line in lines for a, b in itertools.pairwise(line))
    return repeats / max(1, sum(map(len, lines)))


@functools.lru_cache(maxsize=1)
def _known(corpus: PreparedCorpus) -> tuple[frozenset[str], str]:
    return known_text(corpus.target_words())


def _words(pieces: Sequence[str], join: Callable[[str], str]) -> Iterator[list[str]]:
    """Split wherever joining leaves a space, which holds for every kind of subword."""
    word: list[str] = []
    for piece in pieces:
        if word and (" " in join(f"{word[-1]} {piece}") or not _bare(piece, join)):
            yield word
            word = []
        word.append(piece)
    yield word


def _bare(piece: str, join: Callable[[str], str]) -> str:
    return join(piece).removeprefix("##").casefold()


def _readings(runs: Sequence[tuple[str, int]]) -> Iterator[list[tuple[str, int]]]:
    """The word with ever fewer of its repeats, down to none."""
    pieces, counts = zip(*runs, strict=True)
    choices: Iterable[tuple[int, ...]] = [counts, (1,) * len(runs)]
    if math.prod(counts) <= _MOST_READINGS:
        choices = itertools.product(*(range(count, 0, -1) for count in counts))
    for choice in sorted(choices, key=sum, reverse=True):
        yield list(zip(pieces, choice, strict=True))
