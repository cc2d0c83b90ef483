"""Bring outputs and references to the form that a score assumes, or refuse to score them."""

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
# Fewer lines may all be in lower case by chance.
_LINES_THAT_SHOW_CASE = 20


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
        """`options`, with the tokenizer that BLEU needs for the references' script."""
        script = script_of(next(iter(self.references.values())))
        if options.tokenize or script is None:
            return options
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


def _composed(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def _is_tokenized(lines: Sequence[str]) -> bool | None:
    """None if too few lines end in a full stop to tell, or if they do so in both ways."""
    apart, attached = (share_of_lines(lines, end) for end in (r" \.\s*$", r"\w\.\s*$"))
    if max(apart, attached) <= max(0.1, 4 * min(apart, attached)):
        return None
    return apart > attached
