"""Examples from records with named fields: JSON, JSON Lines and Parquet."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.columns import Columns, no_columns
from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.streams import check_expansion
from fairseq_ot.corpora.text import (
    MAX_LINE_LENGTH,
    MAX_WHOLE_CHARACTERS,
    not_text,
    open_text,
    read_lines,
)
from fairseq_ot.errors import UserError

# Numbers stay as they are written. Python and pandas write NaN for a missing value.
_JSON = json.JSONDecoder(
    parse_float=str,
    parse_int=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)
_PARQUET_BATCH = 1000


def read_json(path: Path, columns: Columns) -> Iterator[Row]:
    """One object a line, or one document that holds the examples."""
    if _has_a_value_a_line(path):
        for number, line in enumerate(read_lines(path, normalize=False), 1):
            if line.strip():
                yield _row(_parse(line, path, number), columns, f"{path}, line {number}")
        return
    with open_text(path) as stream:
        text = stream.read(MAX_WHOLE_CHARACTERS + 1).lstrip("\ufeff")
        if len(text) > MAX_WHOLE_CHARACTERS:
            raise UserError(
                f"{path} is one JSON document past the limit of {MAX_WHOLE_CHARACTERS:,} "
                "characters; save it as JSON Lines, which may have any size"
            )
        if "\0" in text:
            raise not_text(str(path), text.count("\n", 0, text.index("\0")) + 1, stream)
    items = _items(_parse(text, path, 1), columns) if text.strip() else []
    for number, item in enumerate(items, 1):
        yield _row(item, columns, f"{path}, item {number}")


def read_parquet(path: Path, columns: Columns) -> Iterator[Row]:
    """Only the chosen columns are loaded, a batch at a time."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{path} is a Parquet file; to read it, `pip install pyarrow`") from None
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_expansion(str(path), path.stat().st_size, size)
            names = [column.path for column in file.schema]
            positions = columns.positions() or columns.find(names)
            if positions is None or max(positions) >= len(names):
                raise no_columns(str(path), columns, names)
            chosen = [names[position] for position in positions]
            batches = file.iter_batches(_PARQUET_BATCH, columns=chosen, use_threads=False)
            for number, item in enumerate((i for batch in batches for i in batch.to_pylist()), 1):
                fields, place = flatten(item), f"{path}, row {number}"
                # A null structure has no fields, and a list stands in place of its elements'.
                values = (fields.get(n, fields.get(n.partition(".")[0])) for n in chosen)
                yield tuple(_text(v, n, place) for v, n in zip(values, chosen, strict=True))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = str(error).partition("\n")[0][:100]
        raise UserError(f"{path} is damaged or cut short ({reason}); copy it again") from None


def pick(fields: dict[str, Any], columns: Columns, place: str) -> Row:
    """The sides among a flat record's fields. Errors call the record `place`."""
    names = list(fields)
    positions = columns.find(names)
    if positions is None:
        leaves = [str(name).rpartition(".")[2] for name in columns.requested or columns.languages]
        blank = (name for name, value in fields.items() if value in (None, ""))
        if columns.find([f"{name}.{leaf}" for name in blank for leaf in leaves]):
            return ("",) * len(leaves)
        raise no_columns(place, columns, names)
    return tuple(_text(fields[names[at]], names[at], place) for at in positions)


def flatten(fields: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Name the field b of the field a `a.b`."""
    flat = {}
    for key, value in fields.items():
        name = f"{prefix}{key}"
        flat.update(flatten(value, f"{name}.") if isinstance(value, dict) else {name: value})
    return flat


def parse_cell(cell: str) -> dict[Any, Any] | None:
    """The dictionary in a table's cell, as JSON or as Python prints it."""
    if not cell.lstrip().startswith("{"):
        return None
    for parse in (_JSON.decode, _python_literal):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # of unknown escapes
            if isinstance(value := parse(cell.strip()), dict):
                return value
    return None


def _python_literal(text: str) -> Any:
    """Python prints a missing number as the bare name nan."""
    tree = ast.parse(text, mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            node.values = [
                ast.Constant(None) if getattr(value, "id", "") == "nan" else value
                for value in node.values
            ]
    return ast.literal_eval(tree)


def _has_a_value_a_line(path: Path) -> bool:
    """Whether the first line is a whole value, and more follows."""
    with open_text(path) as stream:
        lines = iter(lambda: stream.readline(MAX_LINE_LENGTH + 4), "")
        top = list(islice(filter(None, (line.strip("\ufeff \t\r\n") for line in lines)), 2))
    try:
        return len(top) == 2 and isinstance(_JSON.decode(top[0]), dict | list | str)
    except (ValueError, RecursionError):
        return False


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        line, reason = first_line + error.lineno - 1, error.msg
    except RecursionError:
        line, reason = first_line, "nested too deeply"
    raise UserError(
        f"{path}, line {line}: not valid JSON ({reason}); "
        "put one object on each line, or all of them in one array"
    )


def _items(document: Any, columns: Columns) -> Iterable[Any]:
    """An array's items; those of an object's array `data`; or the rows of an object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names = list(document)
    if positions := columns.find(names):
        sides = {names[at]: document[names[at]] for at in positions}
        values = [list(v.values()) if isinstance(v, dict) else v for v in sides.values()]
        if all(isinstance(v, list) and len(v) == len(values[0]) > 1 for v in values):
            return (dict(zip(sides, row, strict=True)) for row in zip(*values, strict=True))
        return [document]
    arrays = [value for value in document.values() if isinstance(value, list)]
    return (
        arrays[0] if len(arrays) == 1 and not columns.find(list(flatten(document))) else [document]
    )


def _row(item: Any, columns: Columns, place: str) -> Row:
    if isinstance(item, dict):
        try:
            return pick(flatten(item), columns, place)
        except RecursionError:
            raise UserError(f"{place}: nested too deeply; keep only the text") from None
    values = item if isinstance(item, list) else [item]
    positions = columns.positions() or list(range(len(columns.languages)))
    if len(values) <= max(positions) or (not columns.positions() and len(values) > len(positions)):
        raise UserError(f"{place}: not a JSON object; give each example as one, with named fields")
    return tuple(_text(values[at], str(at + 1), place) for at in positions)


def _text(value: Any, name: str, place: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = value.decode() if isinstance(value, bytes) else str(value)
    if isinstance(value, list | tuple | dict | bool) or re.search("[\0\ud800-\udfff]", text):
        raise UserError(
            f"{place}: {name!r} is not text; make it a string of whole Unicode characters"
        )
    if len(text) > MAX_LINE_LENGTH:
        raise UserError(
            f"{place}: {name!r} is longer than the limit of {MAX_LINE_LENGTH:,} characters; "
            "give one sentence or document in each example"
        )
    return text
