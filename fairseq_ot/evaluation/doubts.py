"""Signs that a text is not in the form that its scores assume."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import regex

from fairseq_ot.evaluation.scripts import spacing_doubt

Texts = Mapping[str, Sequence[str]]
"""Sentences, under the name by which warnings call them."""

# Each mark, its pattern, and the share of lines that must have it. Plain text has the last two as
# well: Gigaword writes 25th as ##th, and Ġ is a letter of Maltese.
_SUBWORD_MARKS = (
    ("@@", r"[^\s@]@@(?: |$)", 0.01),
    ("▁", r"(?:^| )▁", 0.01),
    ("￭", r"￭", 0.01),
    ("</w>", r"\S</w>(?: |$)", 0.01),
    ("##", r"\p{L} ##\p{L}", 0.05),
    ("Ġ", r" Ġ\S* Ġ", 0.05),
)


def subword_doubt(lines: Sequence[str]) -> str | None:
    """What to say after a text's name, if it is still cut into subwords."""
    for mark, pattern, share in _SUBWORD_MARKS:
        if _share([line for line in lines if mark in line], pattern, len(lines)) > share:
            return (
                f"still has subword marks ({mark}), so the scores count pieces and not words; "
                "join the pieces, as fairseq-generate's --remove-bpe does"
            )
    return None


def sample_doubts(samples: Texts, references: Texts) -> list[str]:
    """Warnings for samples and references that will be scored on the runs between their spaces."""
    first = next(iter(references.values()))
    doubts = {
        name: subword_doubt(lines) or spacing_doubt(lines) or tokenization_doubt(lines, first)
        for name, lines in {**samples, **references}.items()
    }
    return name_doubts(doubts)


def tokenization_doubt(hypotheses: Sequence[str], references: Sequence[str]) -> str | None:
    """What to say after a system's name, if one side splits off full stops and the other not."""
    forms = _is_tokenized(hypotheses), _is_tokenized(references)
    if forms == (True, False):
        return "looks tokenized and the reference does not; detokenize it for comparable scores"
    if forms == (False, True):
        return "does not look tokenized and the reference does; give both in the same form"
    return None


def name_doubts(doubts: Mapping[str, str | None]) -> list[str]:
    """One warning for each doubt, however many texts raise it."""
    names = defaultdict(list)
    for name, doubt in doubts.items():
        if doubt:
            names[doubt].append(name)
    warnings = []
    for doubt, (first, *others) in names.items():
        listed = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if others[3:] else "")
        warnings.append(f"{first} {doubt}" + (f". The same goes for {listed}" if others else ""))
    return warnings


def _is_tokenized(lines: Sequence[str]) -> bool | None:
    """None if too few lines end in a full stop to tell."""
    apart, attached = (_share(lines, end, len(lines)) for end in (r" \.\s*$", r"\w\.\s*$"))
    if max(apart, attached) <= 0.1:
        return None
    return apart > attached


def _share(lines: Sequence[str], pattern: str, total: int) -> float:
    search = regex.compile(pattern).search
    return sum(search(line) is not None for line in lines) / max(total, 1)
