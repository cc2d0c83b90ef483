"""Subword pieces: finding their marks, and joining those that fairseq's --remove-bpe joins."""

from collections.abc import Sequence

import regex

# Each mark, its pattern, and the share of lines that must have it. Plain text may have the later
# ones now and then: Ġ is a letter of Maltese, and _ marks emphasis.
_MARKS = (
    ("@@", r"[^\s@]@@(?: |$)", 0),
    ("@@…", r"\S @@\p{L}", 0.05),
    ("▁", r"▁", 0.01),
    ("<0x…>", r"<0x[0-9A-F]{2}>", 0.01),
    ("￭", r"￭", 0),
    ("</w>", r"\S</w>(?: |$)", 0.01),
    ("_EOW", r"\S_EOW(?: |$)", 0),
    ("##", r"\S ##\p{L}", 0.01),
    ("Ġ", r" Ġ\S* Ġ|^\S+ Ġ[a-z]\S*$|(?:[à-ï] ?[¡-¿Ģ-Ń] ?[¡-¿Ģ-Ń] ?){2}", 0.05),
    ("_", r"\p{L}_ \S+_(?: |$)|(?:^| )_\p{L}+ _\p{L}", 0.25),
    ("|", r"(?:^| )\S \S \| \S \S ", 0.25),
)
_MASKED_NUMBER = r"(?:^| )[#.,]*#(?: |$)"


def piece_mark(lines: Sequence[str]) -> str | None:
    """The mark of the subwords into which the text is cut, if it is."""
    for mark, pattern, least in _MARKS:
        share = share_of_lines(lines, pattern)
        # Gigaword writes 25 as ##, and so 25th as ##th.
        if share > least and (mark != "##" or share > share_of_lines(lines, _MASKED_NUMBER)):
            return mark
    return None


def join_pieces(lines: Sequence[str]) -> Sequence[str]:
    """Undo subword-nmt or SentencePiece. Any other text is returned as it is."""
    mark = piece_mark(lines)
    if mark == "@@":
        return [f"{line} ".replace("@@ ", "").rstrip() for line in lines]
    # SentencePiece marks every line, and joining a line of words would run them together.
    if mark == "▁" and share_of_lines(lines, mark) > 0.9:
        return [line.replace(" ", "").replace("▁", " ").strip() for line in lines]
    return lines


def share_of_lines(lines: Sequence[str], pattern: str) -> float:
    """Among those that are not blank."""
    search = regex.compile(pattern).search
    found = [search(line) is not None for line in lines if line.strip()]
    return sum(found) / max(len(found), 1)
