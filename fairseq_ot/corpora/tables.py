"""Examples from TSV, CSV and JSON Lines files."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.text import COMPRESSED_SUFFIXES, MAX_LINE_LENGTH, read_lines
from fairseq_ot.errors import UserError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SOURCE_NAMES = ("source", "src")
_TARGET_NAMES = ("target", "tgt", "trg")
_SAMPLED_ROWS = 50
_TITLE_ROWS = 10
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

_Record = tuple[int, list[str]]
"""A line number, and the cells of the row that starts there."""


@dataclass(frozen=True)
class Columns:
    """The columns that the user asked for, if any, and the languages that name them otherwise."""

    requested: Sequence[str] | None
    languages: Row

    def find(self, header: Sequence[str]) -> list[int] | None:
        """The position of each side in `header`, or None if this row does not name them."""
        cells = [_label(cell) for cell in header]
        for names in self._namings():
            labels = [_label(name) for name in names]
            if all(label in cells for label in labels):
                return [cells.index(label) for label in labels]
        return None

    def positions(self) -> list[int] | None:
        """The positions from 0, if the columns were asked for by number."""
        numbers = [str(column) for column in self.requested or ()]
        if numbers and all(number.isdecimal() and int(number) > 0 for number in numbers):
            return [int(number) - 1 for number in numbers]
        return None

    def _namings(self) -> list[Sequence[str]]:
        if self.requested and not self.positions():
            return [self.requested]
        if len(self.languages) == 1:
            return [[name] for name in (*self.languages, "text", *_TARGET_NAMES)]
        roles: list[Sequence[str]] = [[s, t] for s in _SOURCE_NAMES for t in _TARGET_NAMES]
        if len(set(self.languages)) == 1:
            return roles
        return [self.languages, [f"translation.{code}" for code in self.languages], *roles]


def is_table(path: Path) -> bool:
    """Whether the file's name says that it has columns."""
    return _suffix(path) in (".tsv", ".csv", *_JSON_SUFFIXES)


def read_table(path: Path, columns: Columns, warnings: list[str]) -> Iterator[Row]:
    """Stream the chosen columns, skipping blank rows, the header and any titles above it."""
    if _suffix(path) in _JSON_SUFFIXES:
        yield from _read_json_lines(path, columns)
        return
    delimiter = _delimiter(path, columns) if _suffix(path) == ".csv" else "\t"
    records = _records(path, read_lines(path), delimiter)
    head = list(islice(records, _SAMPLED_ROWS))
    if not head:
        return
    start, positions, width = _layout(path, head, columns, warnings)
    quoted_header = start > 0 and head[start - 1][1][positions[0]].startswith('"')
    by_writer = quoted_header or _quotes_its_commas(head[start:])
    for number, cells in chain(head[start:], records):
        if len(cells) <= max(positions) or any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {number}: {len(cells)} columns where {width} are expected; mend "
                f"the row, where a cell may hold an unquoted {delimiter!r} or a line break"
            )
        chosen = (cells[position] for position in positions)
        yield tuple(_unquote(cell, by_writer) if delimiter == "\t" else cell for cell in chosen)


def _layout(
    path: Path, head: list[_Record], columns: Columns, warnings: list[str]
) -> tuple[int, list[int], int]:
    """The index of the first example in `head`, the sides' positions, and the table's width."""
    numbered = columns.positions()
    for index, (_, cells) in enumerate(head[:_TITLE_ROWS]):
        if named := columns.find(cells):
            return index + 1, numbered or named, len(cells)
    first = head[0][1]
    if numbered:
        return 0, numbered, len(first)
    sides = len(columns.languages)
    if columns.requested or _filled_width(head) != sides:
        raise _no_columns(f"{path}, line {head[0][0]}", columns, first)
    # Warnings reach results.json, which may be published, so they quote no text.
    warnings.append(
        f"{path.name} was read as having no header, so its line {head[0][0]} is an example; "
        "if that is the header, name its columns in data.columns"
    )
    return 0, list(range(sides)), sides


def _filled_width(head: Iterable[_Record]) -> int:
    return max((sum(bool(cell.strip()) for cell in cells) for _, cells in head), default=0)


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


def _records(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[_Record]:
    """Tab-separated text is split at every tab: corpora leave quotes in it unbalanced."""
    if delimiter == "\t":
        records = ((number, line.split("\t")) for number, line in enumerate(lines, 1))
        return (record for record in records if "".join(record[1]).strip())
    return _csv_records(path, lines, delimiter)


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
            if "".join(cells).strip():
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: not valid CSV ({error}); "
            'put a cell that holds " in quotes, and double each " inside it'
        ) from None


def _quotes_its_commas(head: Iterable[_Record]) -> bool:
    """Whether cells have commas, and all such are quoted, as in Excel's tab-delimited text."""
    with_commas = [cell for _, cells in head for cell in cells if "," in cell]
    return bool(with_commas) and all(map(_QUOTED.fullmatch, with_commas))


def _unquote(cell: str, by_writer: bool) -> str:
    """Undo a spreadsheet's quoting of a TSV cell. A plain "Hello." is speech, and is left."""
    if (by_writer or '""' in cell) and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _read_json_lines(path: Path, columns: Columns) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            fields = dict(_flatten(json.loads(line, strict=False)))
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{place}: not a JSON object; put one object on each line") from None
        names = list(fields)
        positions = columns.find(names)
        if positions is None:
            raise _no_columns(place, columns, names)
        yield tuple(_json_text(fields[names[at]], f"{place}: {names[at]!r}") for at in positions)


def _flatten(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _json_text(value: Any, place: str) -> str:
    text = "" if value is None else str(value)
    if isinstance(value, list | bool) or re.search("[\0\ud800-\udfff]", text):
        raise UserError(f"{place} is not text; make it a string of whole Unicode characters")
    # JSON escapes hide decomposed accents from the line reader.
    return unicodedata.normalize("NFC", text)


def _no_columns(place: str, columns: Columns, found: Sequence[str]) -> UserError:
    wanted = _quote([str(name) for name in columns.requested or columns.languages])
    return UserError(
        f"{place}: the columns {wanted} are not among {_quote(found)}; set data.columns to the "
        "right names, or for a TSV or CSV file without a header to numbers from 1"
    )


def _quote(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:30]) for cell in cells[:8])


def _label(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).strip('" ').split()).casefold()


def _suffix(path: Path) -> str:
    name = Path(path.name.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix
