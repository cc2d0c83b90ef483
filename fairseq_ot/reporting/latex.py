"""The report's text and tables as a LaTeX document, and each table as a file for a paper."""

import re
import unicodedata
from dataclasses import replace

from fairseq_ot.reporting.document import Document
from fairseq_ot.reporting.table import Cell, Table, one_line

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
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
% Shrinks a table that is wider than the page.
\newcommand{\fit}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}"""
_ROWS_PER_PAGE = 40
TABLE_START = "% A table from fairseq-ot. It needs \\usepackage{booktabs}.\n"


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
            blocks += [
                rf"\subsection*{{{_escape(table.title)}}}",
                *(rf"\fit{{{each}}}" for each in _tabulars(table, _ROWS_PER_PAGE)),
            ]
            blocks.append(rf"{{\footnotesize {_escape(' '.join(table.notes))}\par}}")
    if document.notes:
        blocks += [r"\subsection*{Notes}", *map(_escape, document.notes)]
    for title, facts in document.provenance.items():
        lines = "\\\\\n".join(_escape(f"{key}: {value}") for key, value in facts.items())
        breakable = lines.replace(r"\textbar{}", r"\textbar\allowbreak{}")
        blocks += [rf"\subsection*{{{title}}}", rf"{{\footnotesize\raggedright {breakable}\par}}"]
    body = "\n\n".join(blocks)
    return f"{_PREAMBLE}\n\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def table_files(document: Document) -> dict[str, str]:
    """By file name. Each is one `tabular`, after comments from which to write its caption."""
    files: dict[str, str] = {}
    for section in document.sections:
        for table in section.tables:
            name = re.sub("[^a-z0-9]+", "-", (table.name or table.title).lower()).strip("-")[:80]
            while f"{name}.tex" in files:
                name += "-2"
            narrow, shared = _without_shared_columns(table)
            notes = [f"{table.title}.", document.notice, *shared, *table.notes, *section.warnings]
            comments = "".join(f"% {_escape(note)}\n" for note in notes if note)
            (tabular,) = _tabulars(narrow, len(table.rows))
            files[f"{name}.tex"] = f"{TABLE_START}{comments}{tabular}%\n"
    return files


def _without_shared_columns(table: Table) -> tuple[Table, list[str]]:
    """A split or a number of seeds that all rows share belongs in the caption."""
    first = table.rows[0]
    shared = [
        at
        for at, name in enumerate(table.header)
        if name in ("Split", "Seeds") and all(row[at] == first[at] for row in table.rows)
    ]
    kept = [at for at in range(len(table.header)) if at not in shared]
    narrow = replace(
        table,
        header=[table.header[at] for at in kept],
        labels=sum(at < table.labels for at in kept),
        groups=[[[row[at] for at in kept] for row in group] for group in table.groups],
    )
    return narrow, [f"{table.header[at]}: {first[at].text}." for at in shared]


def _tabulars(table: Table, most_rows: int) -> list[str]:
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    head = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(map(_escape, table.header)) + r" \\",
    ]
    lines = [
        (number == 0, " & ".join(map(_cell, row)) + r" \\")
        for group in table.groups
        for number, row in enumerate(group)
    ]
    tabulars = []
    for start in range(0, len(lines), most_rows):
        part = enumerate(lines[start : start + most_rows])
        body = ["\\midrule\n" * (is_first or not at) + line for at, (is_first, line) in part]
        tabulars.append("\n".join([*head, *body, r"\bottomrule", r"\end{tabular}"]))
    return tabulars


def _cell(cell: Cell) -> str:
    text = _escape(re.sub(r"^-(?=\d+\.\d)", "−", cell.text))
    return text + (rf"\rlap{{{_escape(cell.mark)}}}" if cell.mark else "")


def _escape(text: str) -> str:
    text = "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))
    return re.sub("-(?=-)", "-{}", text)  # --flag is not a dash


def _character(character: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack; have it print the code point instead."""
    if character in _REPLACEMENTS or _typesets(character):
        return _REPLACEMENTS.get(character, character)
    return rf"{{\ifdefined\Umathchar {character}\else[U+{ord(character):04X}]\fi}}"


def _typesets(character: str) -> bool:
    western = "À" <= character <= "ÿ" and character not in "ÐÞðþ"
    return character.isascii() or western or character in "ČčĞğıŁłŒœŘřŞşŠšŽž–—‘’“”…"
