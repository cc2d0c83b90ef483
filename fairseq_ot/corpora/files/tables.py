"""Examples from TSV and CSV files."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import NamedTuple

from fairseq_ot.corpora.files.columns import Columns, Row
from fairseq_ot.corpora.files.records import flatten, parse_cell, pick
from fairseq_ot.corpora.files.text import MAX_LINE_LENGTH, File, Warn, too_long
from fairseq_ot.errors import UserError

SAMPLED_ROWS = 50
TITLE_ROWS = 10
# Quoting every cell that has a comma, and no other, is no chance once this many rows do it.
_ROWS_THAT_PROVE_QUOTING = 3
_TAB_CELL = re.compile(r'("[^"]*(?:""[^"]*)*"|[^\t]*)\t')
_CODE = re.compile(r"[a-z]{2,3}([-_]\w+)*")


class _Record(NamedTuple):
    line: int
    cells: list[str]


def read_tsv(file: File, columns: Columns, warn: Warn) -> Iterator[Row]:
    """Split at every tab, since corpora leave quotes unbalanced, unless the cells are quoted."""
    is_quoted = _is_quoted(file, columns) if columns.quoted is None else columns.quoted
    records = _records(file, file.lines(warn), "\t", is_quoted)
    return _examples(file, records, columns, warn)


def read_csv(file: File, columns: Columns, warn: Warn) -> Iterator[Row]:
    lines = file.lines(any_end=True)
    records = _records(file, lines, _delimiter(file, columns), columns.quoted is not False)
    return _examples(file, records, columns, warn)


def _records(file: File, lines: Iterator[str], delimiter: str, quoted: bool) -> Iterator[_Record]:
    if not quoted:
        yield from (_Record(number, line.split(delimiter)) for number, line in enumerate(lines, 1))
        return
    ended = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if reader.line_num > number and max(map(len, cells)) > MAX_LINE_LENGTH:
                raise too_long(f"{file}, line {number}")
            yield _Record(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{file}, line {number}: not valid CSV ({error}); put a cell that holds " in quotes '
            'and double each " inside it, or set data.quoted: false if quotes are only text'
        ) from None


def _examples(
    file: File, records: Iterator[_Record], columns: Columns, warn: Warn
) -> Iterator[Row]:
    """The chosen columns, less blank rows, the header and any titles above it."""
    records = (record for record in records if "".join(record.cells).strip())
    if not (head := list(islice(records, SAMPLED_ROWS))):
        return
    header = None
    if (at := _header(file, head, columns)) is not None:
        header, head = head[at].cells, head[at + 1 :]
        positions = columns.numbers or columns.find(header) or []
    elif (at := _header_of_dictionaries(head, columns)) is not None:
        for record in chain(head[at + 1 :], records):
            yield pick(_fields(head[at], record), columns, f"{file}, line {record.line}")
        return
    else:
        positions = columns.numbers or _only_columns(file, head, columns, warn)
    width, last = len(header or head[0].cells), max(positions)
    for line, cells in chain(head, records):
        if len(cells) <= last or (len(cells) > width and "".join(cells[width:]).strip()):
            raise UserError(
                f"{file}, line {line}: {len(cells)} columns where {max(width, last + 1)} are "
                "expected; check data.columns, or mend the row, where a cell may hold an unquoted "
                "separator or line break"
            )
        if cells != header:  # as where files were joined
            yield tuple([cells[position] for position in positions])


def _header(file: File, head: list[_Record], columns: Columns) -> int | None:
    """The index of the row that names the sides, if any."""
    for index, (line, cells) in enumerate(head[:TITLE_ROWS]):
        if (positions := columns.find(cells)) is None:
            continue
        others = [r.cells for r in head if r.cells != cells and len(r.cells) > max(positions)]
        if len(cells) >= 2 * len(positions) and _are_labels(cells, others, positions):
            return None
        above = head[index - 1]
        if index and above.line == line - 1 and _filled(above.cells) == _filled(cells) > 1:
            if columns.numbers:
                return None
            raise UserError(
                f"{file}, line {line} may be the header or an example; put a blank line between "
                "it and the titles above it, or number the columns in data.columns if it is none"
            )
        return index
    return None


def _are_labels(cells: list[str], others: list[list[str]], positions: list[int]) -> bool:
    """Whether the languages that a row names are those of its own text, as in the other rows."""
    names = [cells[at] for at in positions]
    labelled = [
        all(row[at] in names or _CODE.fullmatch(row[at]) for at in positions) for row in others
    ]
    return bool(labelled) and all(labelled)


def _header_of_dictionaries(head: list[_Record], columns: Columns) -> int | None:
    """Likewise, if the sides are the entries of a dictionary in one cell."""
    for index, header in enumerate(head[: 0 if columns.numbers else TITLE_ROWS]):
        below = (r for r in head[index + 1 :][:TITLE_ROWS] if any(map(parse_cell, r.cells)))
        if any(columns.find(list(_fields(header, record))) for record in below):
            return index
    return None


def _fields(header: _Record, record: _Record) -> dict[str, object]:
    named = zip(header.cells, record.cells, strict=False)
    return flatten({name.strip(): parse_cell(cell) or cell for name, cell in named})


def _only_columns(file: File, head: list[_Record], columns: Columns, warn: Warn) -> list[int]:
    """A table without a header gives its columns in order, if there is one for each side."""
    first, sides = head[0], len(columns.languages)
    if sides == 2 and all(len(record.cells) == 1 for record in head):
        raise UserError(
            f"{file} has one column; give [source file, target file] in a list of their own, under "
            "names that do not end in .tsv or .csv; or separate the sides with a tab; or end the "
            "name in .csv or .jsonl if it is one of those"
        )
    if columns.find(first.cells):
        raise UserError(
            f"{file} names the languages in every row, and has no header; "
            "number its columns of text from 1 in data.columns"
        )
    width = max(_filled(record.cells) for record in head)
    if columns.requested or width != sides or any(map(columns.is_name, first.cells)):
        raise columns.missing(f"{file}, line {first.line}", first.cells)
    below = zip(*(record.cells[:sides] for record in head[1:]), strict=False)
    kinds = [_not_sentences([cell.strip() for cell in column]) for column in below]
    for number, kind in enumerate(kinds, 1):
        if kind and kinds != ["ids", "ids"]:
            raise UserError(
                f"{file}: column {number} holds {kind}, not sentences; name the columns of text "
                "in data.columns, or number them there from 1 if these are meant"
            )
    # Warnings reach results.json, which may be published, so they quote no text.
    warn(
        f"{file.name} was read as having no header, so its line {first.line} is an example; "
        "if that is the header, name its columns in data.columns"
    )
    return list(range(sides))


def _not_sentences(cells: list[str]) -> str | None:
    if all(map(parse_cell, cells)):
        return "dictionaries"
    ids = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
    return "ids" if len(ids) == len(cells) > 1 and all(a < b for a, b in pairwise(ids)) else None


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _delimiter(file: File, columns: Columns) -> str:
    """Spreadsheets write commas, semicolons or tabs: the one that gives a header, or even rows."""
    lines = [line[:10_000] + "\n" for line in islice(file.lines(any_end=True), SAMPLED_ROWS)]
    fits = {}
    for delimiter in "\t,;":
        rows: list[list[str]] = []
        with suppress(csv.Error):  # an open quote; reading the records will name its line
            rows.extend(csv.reader(lines, delimiter=delimiter))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        has_header = any(map(columns.find, rows[:TITLE_ROWS]))
        fits[delimiter] = has_header, max(widths.values(), default=0)
    best = max(fits, key=fits.__getitem__)
    if best == "," and fits[","] == fits[";"] and not fits[","][0]:
        raise UserError(
            f"both commas and semicolons may separate the columns of {file}; "
            "add a header that names the languages"
        )
    return best if fits[best][1] else ","


def _is_quoted(file: File, columns: Columns) -> bool:
    """Whether a writer quoted the cells, or their quotes are text. The whole file must tell."""
    if not any('"' in block for block in file.text()):
        return False
    seen: Counter[str] = Counter()
    for number, row in enumerate(_raw_rows(file)):
        kinds = set() if row is None else {_quoting(cell) for cell in row}
        if row is None or "bare quote" in kinds:
            return False
        if number < TITLE_ROWS and "needless" in kinds and columns.find(row):
            return True
        seen.update(kinds)
    # "Hello." is speech, unless everything is quoted. So is "Yes, sir." if other commas are bare.
    is_speech = seen["needless"] or (seen["comma"] and seen["bare comma"])
    is_written = seen["doubled"] or seen["spanning"]
    if is_speech and not is_written and (seen["bare"] or seen["bare comma"]):
        return False
    if not is_speech and (seen["doubled"] or seen["comma"] >= _ROWS_THAT_PROVE_QUOTING):
        return True
    if seen["spanning"] and len({line.count("\t") for line in file.lines() if line}) > 1:
        return True
    raise UserError(
        f"the quotes around cells in {file} may be part of the text, or a spreadsheet's; "
        "set data.quoted: false to keep them, or true to remove them"
    )


def _raw_rows(file: File) -> Iterator[list[str] | None]:
    """The cells of each row with their quotes, then None if CSV's rules cannot read the rest."""
    row: list[str] = []

    def noted(line: str) -> str:
        row.append(line.rstrip(" "))
        return row[-1] + "\n"

    try:
        for _ in csv.reader(map(noted, file.lines()), delimiter="\t", strict=True):
            yield _TAB_CELL.findall("\n".join(row) + "\t")
            row.clear()
    except csv.Error:
        yield None


def _quoting(cell: str) -> str:
    """Why a writer would have quoted a cell, or what it holds without quotes."""
    if not cell.startswith('"'):
        marks = {'"': "bare quote", ",": "bare comma", "": "bare" if cell.strip() else "blank"}
    else:
        marks = {'""': "doubled", "\t": "spanning", "\n": "spanning", ",": "comma", "": "needless"}
        cell = cell[1:-1]
    return next(kind for mark, kind in marks.items() if mark in cell)
