"""Bring outputs and references to the form that a score assumes, or refuse to score them."""

import html
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from langcodes import Language

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.pieces import join_pieces, piece_mark, share_of_lines
from fairseq_ot.evaluation.scripts import CHINESE, JAPANESE, is_cut, script_of

Texts = Mapping[str, Sequence[str]]
"""Sentences, under the name by which messages call them."""

OR_AS_GIVEN = "or, if that is meant, give --as-given (score.as_given in a recipe)"

# What Moses's tokenizer writes if asked, and a pattern for what it writes otherwise.
_MOSES_MARKS = {"@-@": r"\w-\w", "&apos;": "'"}
_MOSES_TOKEN = r" @-@ | &apos;\w|(?:^| )&(?:apos|quot);(?: |$)"
_ID = r"[A-Za-z\d]+[_-][\w-]*\d{3}[\w-]*"
# What each line of a file of records looks like, and how many lines make that no chance.
_RECORDS = (
    ("JSON", r"""^\s*(?:\[?\s*\{\s*["'].*\}\]?|\[\s*["'].*["']\s*\]),?\s*$""", 1),
    ("an n-best list, or pairs", r" \|\|\| ", 1),
    ("columns", r"\S *\t\s*\S|^\"?\d+\"?[,;][^\d\s]", 3),
    ("quoted cells", r'^".*",?\s*$', 10),
    ("keys with their values", r"""^\s*(?:"[^"]+"\s*[=:]\s*"|\w+(?:[._]\w+)+\s*[=:] ?\S)""", 3),
    ("keys with their values", r"^\s*[a-z][\w-]{2,} *= *\S", 10),
    ("ids, as Kaldi and sclite write them", rf"^{_ID} \S|\({_ID}\)\s*$", 10),
    ("a tokenizer's special tokens", r"^(?:<pad>|<s>|__\w+__ |[a-z]{3}_[A-Z]\w{3} )|</s>\s*$", 3),
    ("markup", r"^\s*<(?!t>)(\w+)\b[^<>]*>.*</\1>\s*$", 3),
)
# Fewer lines may all be in lower case by chance.
_LINES_THAT_SHOW_CASE = 20
_RECORD_LINES = 1000


@dataclass(frozen=True)
class Form:
    """Texts as they will be scored. `signature` records each change, to end a metric's own."""

    systems: Texts
    references: Texts
    signature: str = ""

    @classmethod
    def of_words(cls, systems: Texts, references: Texts, as_given: bool) -> "Form":
        """With letters composed, and subwords joined where that gives back the text."""
        if as_given:
            return cls(systems, references, "|text:as-given")
        composed = cls(systems, references).changed("norm:nfc", _composed)
        return composed.changed("pieces:joined", join_pieces)

    def changed(self, note: str, change: Callable[[Sequence[str]], Sequence[str]]) -> "Form":
        systems, references = (
            {name: change(lines) for name, lines in texts.items()}
            for texts in (self.systems, self.references)
        )
        after = Form(systems, references, f"{self.signature}|{note}")
        return self if list(map(list, after.texts)) == list(map(list, self.texts)) else after

    @property
    def texts(self) -> list[Sequence[str]]:
        return [*self.systems.values(), *self.references.values()]

    @property
    def is_tokenized(self) -> bool:
        """Whether a tokenizer has cut the references into words, and no text is plainly uncut."""
        lines = next(iter(self.references.values()))
        shows_it = _is_tokenized(lines) or has_moses_marks(lines)
        # Some transcripts set only the full stop apart.
        has_commas_apart = share_of_lines(lines, r"\p{L}, ") <= share_of_lines(lines, " , ")
        return shows_it and has_commas_apart and False not in map(_is_tokenized, self.texts)

    def unescaped(self) -> "Form":
        """Moses's `&apos;` would count as a word in ROUGE, and as six characters in chrF."""
        if not (self.is_tokenized and any(map(has_moses_marks, self.texts))):
            return self
        return self.changed("escapes:undone", lambda lines: list(map(html.unescape, lines)))

    def with_hyphens(self) -> "Form":
        """Only BLEU takes Moses's `@-@` for one sign."""
        return self.changed(
            "hyphens:joined", lambda lines: [line.replace(" @-@ ", "-") for line in lines]
        )

    def refuse_records(self) -> None:
        for name, lines in {**self.systems, **self.references}.items():
            if kind := record_kind(lines):
                raise UserError(
                    f"{name} holds {kind}, so a score would count more than the text; give the "
                    f"sentences alone, one on each line, {OR_AS_GIVEN}"
                )

    def refuse_pieces(self) -> None:
        for name, lines in {**self.systems, **self.references}.items():
            if mark := piece_mark(lines):
                raise UserError(
                    f"{name} has subword marks ({mark}), so a score would count pieces; decode it "
                    f"with the tokenizer that cut it, {OR_AS_GIVEN}"
                )

    def refuse_unlike_tokenization(self) -> None:
        reference, wanted = next(iter(self.references.items()))
        for name, lines in {**self.systems, **self.references}.items():
            forms = _is_tokenized(lines), _is_tokenized(wanted)
            if set(forms) == {True, False}:
                cut, whole = (name, reference) if forms[0] else (reference, name)
                raise UserError(
                    f"{cut} is tokenized and {whole} is not, so words would fail to match; give "
                    f"both in the same form, {OR_AS_GIVEN}"
                )

    def refuse_unlike_marks(self) -> None:
        for (name, lines), (other, theirs) in self._both_ways():
            for mark, plain in _MOSES_MARKS.items():
                writes = share_of_lines(lines, mark) > share_of_lines(lines, plain)
                if writes and share_of_lines(theirs, plain) and not share_of_lines(theirs, mark):
                    raise UserError(
                        f"{name} has Moses's {mark} and {other} does not, so words would fail to "
                        f"match; give both in the same form, {OR_AS_GIVEN}"
                    )

    def refuse_unlike_case(self) -> None:
        for (name, lines), (other, theirs) in self._both_ways():
            capitals = r"\p{Lu}\p{Ll}"  # and so not UNK
            if (
                sum(map(bool, lines)) >= _LINES_THAT_SHOW_CASE
                and not share_of_lines(lines, capitals)
                and min(share_of_lines(lines, r"\p{Ll}"), share_of_lines(theirs, capitals)) > 0.5
            ):
                raise UserError(
                    f"{name} is in lower case and {other} is not, so words would fail to match; "
                    f"give --lowercase, {OR_AS_GIVEN}"
                )

    def _both_ways(self) -> Iterator[tuple[tuple[str, Sequence[str]], ...]]:
        """Each system with the first reference, under their names, in either order."""
        reference = next(iter(self.references.items()))
        for system in self.systems.items():
            yield from permutations((system, reference))

    def with_tokenizer(self, options: ScoreOptions) -> ScoreOptions:
        """`options`, with the tokenizer that BLEU needs for the text's script and form."""
        script = script_of(next(iter(self.references.values())))
        if options.tokenize:
            return options
        if script is None:
            is_done = options.tokenizer == "13a" and self.is_tokenized
            return replace(options, tokenize="none") if is_done else options
        # Japanese and Korean may be written in Chinese characters alone.
        if script is CHINESE and options.tokenizer != "13a":
            return options
        if options.tokenizer == "13a" and all(is_cut(lines, script) for lines in self.texts):
            return options
        return replace(options, tokenize=script.tokenizer)

    def refuse_unfit_tokenizer(self, tokenizer: str) -> None:
        script = script_of(next(iter(self.references.values())))
        if script is None or tokenizer in ("char", script.tokenizer):
            return
        if script is CHINESE and tokenizer in (JAPANESE.tokenizer, "ko-mecab"):
            return
        for name, lines in {**self.systems, **self.references}.items():
            if not is_cut(lines, script):
                raise UserError(
                    f"{name} is in {script.name}, which BLEU's tokenizer {tokenizer} does not cut "
                    f"into words; choose {script.tokenizer} (--tokenize, or score.tokenize in a "
                    "recipe)"
                )

    def refuse_other_language(self, code: str | None) -> None:
        """The language chooses a tokenizer and a model. Users give the sources' by mistake."""
        name, lines = next(iter(self.references.items()))
        if code in ("zh", "ja", "ko"):
            wrong = not share_of_lines(lines, rf"[{JAPANESE.letters}\p{{Hangul}}]")
        else:
            is_latin = code is not None and Language.get(code).maximize().script == "Latn"
            wrong = is_latin and script_of(lines, share=0.5) is not None
        if wrong:
            raise UserError(
                f"{name} is not in the script of the language {code}; give the references' "
                f"language (--language, or score.language in a recipe), {OR_AS_GIVEN}"
            )


def record_kind(lines: Sequence[str]) -> str | None:
    """What the lines are, if they hold keys, ids or other fields beside their text."""
    head = [line for line in lines[:_RECORD_LINES] if line.strip()]
    for kind, pattern, fewest in _RECORDS:
        # The first line may be a header.
        if len(head) >= fewest and share_of_lines(head[1:] or head, pattern) > 0.8:
            return kind
    return None


def has_moses_marks(lines: Sequence[str]) -> bool:
    """Raw text from the web has an escape now and then."""
    return share_of_lines(lines, _MOSES_TOKEN) > 0.01


def _composed(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def _is_tokenized(lines: Sequence[str]) -> bool | None:
    """None if too few lines end in a full stop to tell, or if they do so in both ways."""
    apart, attached = (share_of_lines(lines, end) for end in (r" \.\s*$", r"\w\.\s*$"))
    if max(apart, attached) <= max(0.1, 4 * min(apart, attached)):
        return None
    return apart > attached
