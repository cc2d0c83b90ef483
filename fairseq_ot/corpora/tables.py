"""Examples from TSV and CSV files."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from fairseq_ot.corpora.columns import Columns, no_columns
from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.records import flatten, parse_cell, pick
from fairseq_ot.corpora.text import MAX_LINE_LENGTH, read_lines
from fairseq_ot.errors import UserError

_SAMPLED_ROWS = 50
_TITLE_ROWS = 10
_LINES_IN_A_ROW = 1000
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


class _Record(NamedTuple):
    """The cells of the row that starts at a line. `bare` ones have lost their CSV quoting."""

    line: int
    cells: list[str]
    bare: bool


def read_table(path: Path, is_csv: bool, columns: Columns, warnings: list[str]) -> Iterator[Row]:
    """Stream the chosen columns, skipping blank rows, the header and any titles above it."""
    delimiter = _delimiter(path, columns) if is_csv else "\t"
    lines = read_lines(path, normalize=False, warn=warnings.append)
    if delimiter == "\t":
        records = _tab_records(path, lines, is_csv, columns, warnings)
    else:
        records = _csv_records(path, lines, delimiter)
    records = (record for record in records if "".join(record.cells).strip())
    head = list(islice(records, _SAMPLED_ROWS))
    if not head:
        return
    if (start := _start_of_nested(head, columns)) is not None:
        yield from _nested_rows(path, head[start - 1], chain(head[start:], records), columns)
        return
    start, positions, width = _layout(path, head, columns, warnings)
    quoted_header = start > 0 and head[start - 1].cells[positions[0]].startswith('"')
    by_writer = quoted_header or _quotes_its_commas(head[start:])
    for line, cells, bare in chain(head[start:], records):
        if len(cells) <= max(positions) or any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {line}: {len(cells)} columns where {width} are expected; mend "
                f"the row, where a cell may hold an unquoted {delimiter!r} or a line break"
            )
        yield tuple(cells[at] if bare else _unquote(cells[at], by_writer) for at in positions)


def _layout(
    path: Path, head: list[_Record], columns: Columns, warnings: list[str]
) -> tuple[int, list[int], int]:
    """The index of the first example in `head`, the sides' positions, and the table's width."""
    numbered = columns.positions()
    for index, record in enumerate(head[:_TITLE_ROWS]):
        if named := columns.find(record.cells):
            return index + 1, numbered or named, len(record.cells)
    first = head[0]
    if numbered:
        return 0, numbered, len(first.cells)
    sides = len(columns.languages)
    if sides == 2 and all(len(record.cells) == 1 for record in head):
        raise UserError(
            f"{path} has one column; give [source file, target file], separate the sides with "
            "a tab, or end the name of a file with commas or semicolons in .csv"
        )
    if columns.requested or _filled_width(head) != sides:
        raise no_columns(f"{path}, line {first.line}", columns, first.cells)
    _refuse_what_is_no_text(path, head[1:], sides)
    # Warnings reach results.json, which may be published, so they quote no text.
    warnings.append(
        f"{path.name} was read as having no header, so its line {first.line} is an example; "
        "if that is the header, name its columns in data.columns"
    )
    return 0, list(range(sides)), sides


def _refuse_what_is_no_text(path: Path, records: list[_Record], sides: int) -> None:
    """Two columns are taken for the two sides only if they can be sentences."""
    table = [[cell.strip() for cell in record.cells[:sides]] for record in records]
    kinds = [_kind(column) for column in zip(*table, strict=False)]
    for number, kind in enumerate(kinds, 1):
        if kind and kinds != ["ids", "ids"]:
            raise UserError(
                f"{path}: column {number} holds {kind}, not sentences; name the columns of text "
                "in data.columns, or number them there from 1 if these are meant"
            )


def _kind(cells: tuple[str, ...]) -> str | None:
    if all(parse_cell(_unquote(cell, True)) for cell in cells):
        return "dictionaries"
    ids = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
    return "ids" if len(ids) == len(cells) > 1 and all(a < b for a, b in pairwise(ids)) else None


def _start_of_nested(head: list[_Record], columns: Columns) -> int | None:
    """Where the examples start, if the sides are the entries of a dictionary in one cell."""
    for index, header in enumerate(head[:_TITLE_ROWS], 1):
        if columns.positions() or columns.find(header.cells):
            break
        if any(columns.find(list(_fields(header, r))) for r in head[index : index + _TITLE_ROWS]):
            return index
    return None


def _nested_rows(
    path: Path, header: _Record, records: Iterable[_Record], columns: Columns
) -> Iterator[Row]:
    return (pick(_fields(header, r), columns, f"{path}, line {r.line}") for r in records)


def _fields(header: _Record, record: _Record) -> dict[str, object]:
    cells = (cell if record.bare else _unquote(cell, True) for cell in record.cells)
    names = (name.strip('" ') for name in header.cells)
    return flatten({n: parse_cell(cell) or cell for n, cell in zip(names, cells, strict=False)})


def _filled_width(head: Iterable[_Record]) -> int:
    return max((sum(bool(cell.strip()) for cell in r.cells) for r in head), default=0)


def _delimiter(path: Path, columns: Columns) -> str:
    """The separator that splits the top rows most evenly: spreadsheets also write ; and tabs."""
    lines = list(islice(read_lines(path), _SAMPLED_ROWS))

    def fit(delimiter: str) -> tuple[bool, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # an open quote; reading the records will name its line
            rows.extend(csv.reader((line[:10_000] for line in lines), delimiter=delimiter))
        widths = [len(row) for row in rows if len(row) > 1]
        return any(map(columns.find, rows)), max(map(widths.count, widths), default=0)

    return max(",;\t", key=fit)


def _tab_records(
    path: Path, lines: Iterator[str], is_csv: bool, columns: Columns, warnings: list[str]
) -> Iterator[_Record]:
    """Split at every tab, since corpora leave quotes unbalanced, unless a quoted cell explains a
    line that does not fit. Where both readings fit, the file's name decides."""
    ahead = deque(islice(lines, _LINES_IN_A_ROW))
    width, number, doubtful = _tab_width(ahead, columns), 1, 0
    while ahead:
        record, span = _Record(number, ahead[0].split("\t"), False), 1
        if '"' in ahead[0] and any(_is_open(cell) for cell in record.cells):
            cells, count = _quoted_row(ahead)
            if len(cells) == width and (count > 1 or len(record.cells) != width):
                fits = all(line.count("\t") + 1 == width for line in islice(ahead, count))
                if is_csv or not fits:
                    record, span = _Record(number, cells, True), count
                else:
                    doubtful = doubtful or number
        yield record
        number += span
        ahead.extend(islice(lines, span))
        for _ in range(span):
            ahead.popleft()
    if doubtful:
        warnings.append(
            f"in {path.name}, a quote that opens in line {doubtful} closes in a later one, and "
            "each line was read as an example; if cells span lines, end the file's name in .csv"
        )


def _tab_width(lines: deque[str], columns: Columns) -> int:
    """That of the header, or else of the first row that has columns."""
    top = [line.split("\t") for line in islice(lines, _SAMPLED_ROWS)]
    quoted = [_quoted_row(islice(lines, start, None))[0] for start in range(len(top))]
    rows = chain(filter(columns.find, top), *zip(quoted, top, strict=True))
    return next((len(row) for row in rows if len(row) >= len(columns.languages)), 0)


def _is_open(cell: str) -> bool:
    return cell.startswith('"') and not _QUOTED.fullmatch(cell)


def _quoted_row(lines: Iterable[str]) -> tuple[list[str], int]:
    """The first row as CSV's rules read it, if they can, and the number of its lines."""
    reader = csv.reader((line + "\n" for line in lines), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return [], 1
    return ([], 1) if any(len(c) > MAX_LINE_LENGTH for c in cells) else (cells, reader.line_num)


def _csv_records(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[_Record]:
    reader = csv.reader(
        (line.rstrip() + "\n" for line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    number = 1
    try:
        for cells in reader:
            if any(len(cell) > MAX_LINE_LENGTH for cell in cells):
                raise csv.Error(f"a cell is longer than {MAX_LINE_LENGTH:,} characters")
            yield _Record(number, cells, True)
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: not valid CSV ({error}); "
            'put a cell that holds " in quotes, and double each " inside it'
        ) from None


def _quotes_its_commas(head: Iterable[_Record]) -> bool:
    """Whether cells have commas, and all such are quoted, as in Excel's tab-delimited text."""
    with_commas = [cell for r in head if not r.bare for cell in r.cells if "," in cell]
    return bool(with_commas) and all(map(_QUOTED.fullmatch, with_commas))


def _unquote(cell: str, by_writer: bool) -> str:
    """Undo a spreadsheet's quoting of a TSV cell. A plain "Hello." is speech, and is left."""
    if (by_writer or '""' in cell) and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell
