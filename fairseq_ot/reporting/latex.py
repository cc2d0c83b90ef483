"""The report's tables as a LaTeX document that needs only LaTeX's base packages."""

import re
import unicodedata

from fairseq_ot.reporting.document import Document
from fairseq_ot.reporting.table import Table, one_line

_REPLACEMENTS = {
    **{character: "\\" + character for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    # After a row's \\, either of these would be read as its argument.
    "[": "{[}",
    "*": "{*}",
    "†": r"$^{\dagger}$",
    "‡": r"$^{\ddagger}$",
    "↓": r"$^{\downarrow}$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\rightarrow$",
    "↔": r"$\leftrightarrow$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "ε": r"$\varepsilon$",
    "λ": r"$\lambda$",
    "τ": r"$\tau$",
}
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{graphicx,iftex}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
% Shrinks a table that is wider than the page.
\newcommand{\fit}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}"""
_ROWS_PER_PAGE = 40


def render(document: Document) -> str:
    blocks = [rf"\section*{{{_escape(document.title)}}}"]
    if document.notice:
        blocks.append(rf"\textbf{{{_escape(document.notice)}}}")
    for section in document.sections:
        blocks += [rf"\textbf{{{_escape(warning)}}}" for warning in section.warnings]
        blocks += map(_escape, section.paragraphs)
        blocks += [
            rf"\textbf{{{_escape(t)}}}: {_escape(text)}" for t, text in section.terms.items()
        ]
        for table in section.tables:
            blocks += [rf"\subsection*{{{_escape(table.title)}}}", *_tabulars(table)]
            blocks.append(rf"{{\footnotesize {_escape(' '.join(table.notes))}\par}}")
    if document.notes:
        blocks += [r"\subsection*{Notes}", *map(_escape, document.notes)]
    for title, facts in document.provenance.items():
        lines = "\\\\\n".join(_escape(f"{key}: {value}") for key, value in facts.items())
        breakable = lines.replace(r"\textbar{}", r"\textbar\allowbreak{}")
        blocks += [rf"\subsection*{{{title}}}", rf"{{\footnotesize\raggedright {breakable}\par}}"]
    body = "\n\n".join(blocks)
    preamble = _PREAMBLE + _placeholders(body)
    return f"{preamble}\n\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def _tabulars(table: Table) -> list[str]:
    """Plain `tabular`s, which paste into any paper; a long table is cut to fit pages."""
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    head = " & ".join(map(_escape, table.header)) + r" \\ \hline"
    lines = []
    for group in table.groups:
        for row in group:
            marked = (
                _escape(cell.text) + (rf"\rlap{{{_escape(cell.mark)}}}" if cell.mark else "")
                for cell in row
            )
            lines.append(" & ".join(marked) + r" \\")
        lines[-1] += r" \hline"
    opening, closing = rf"\fit{{\begin{{tabular}}{{{columns}}} \hline", r"\end{tabular}}"
    return [
        "\n".join([opening, head, *lines[start : start + _ROWS_PER_PAGE], closing])
        for start in range(0, len(lines), _ROWS_PER_PAGE)
    ]


def _escape(text: str) -> str:
    text = unicodedata.normalize("NFC", one_line(text))
    text = "".join(_REPLACEMENTS.get(character, character) for character in text)
    return re.sub("-(?=-)", "-{}", text)  # --flag is not a dash


def _placeholders(body: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack; have it print the code point instead."""
    codes = sorted({f"{ord(character):04X}" for character in body if not _typesets(character)})
    lines = [rf"\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}" for code in codes]
    return "\n".join(["", r"\ifPDFTeX", *lines, r"\fi"]) if lines else ""


def _typesets(character: str) -> bool:
    western = "À" <= character <= "ÿ" and character not in "ÐÞðþ"
    return character.isascii() or western or character in "ČčĞğıŁłŒœŘřŞşŠšŽž–—‘’“”…"
