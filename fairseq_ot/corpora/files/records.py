"""Examples from records with named fields: JSON, JSON Lines, Parquet and TMX."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import webencodings

from fairseq_ot.corpora.files.columns import Columns, Row, listed
from fairseq_ot.corpora.files.text import (
    MAX_LINE_LENGTH,
    MAX_WHOLE_CHARACTERS,
    File,
    Warn,
    check_expansion,
    too_long,
)
from fairseq_ot.errors import UserError
from fairseq_ot.languages import varieties

# Numbers stay as they are written. NaN and the infinities are no text, and so are blanks.
_JSON = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda name: None, strict=False
)
_NOT_CHARACTERS = re.compile("[\0\ud800-\udfff]")
_PARQUET_BATCH = 1000
# ASCII is left to the parser, which refuses other bytes. webencodings would take it for Latin-1.
_XML_ENCODING = re.compile(rb"""(?i)<\?xml[^>]*\sencoding\s*=\s*["'](?!(?:us-)?ascii)([\w.-]+)""")
_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the formatting codes of the document that was translated. A placeholder, such as a
# line break or an image, stands between words; the others may open or close inside one.
_TMX_CODES = {"ph": "\0", "bpt": "", "ept": "", "it": "", "ut": ""}


def read_json(file: File, columns: Columns, warn: Warn) -> Iterator[Row]:
    """One value a line, or one document that holds the examples."""
    if _has_a_value_a_line(file):
        lines = ((number, line) for number, line in enumerate(file.lines(), 1) if line.strip())
        items = ((f"{file}, line {n}", _parse(line, file, n)) for n, line in lines)
    else:
        found = _items(_document(file), columns, file)
        items = ((f"{file}, item {n}", item) for n, item in enumerate(found, 1))
    positions = columns.numbers
    for index, (place, item) in enumerate(items):
        if isinstance(item, dict):
            yield pick(flatten(item), columns, place)
            continue
        values = item if isinstance(item, list) else [item]
        if index == 0 and len(values) > 1 and (named := columns.find(list(map(str, values)))):
            positions = positions or named
            continue
        if len(values) <= max(positions) if positions else len(values) != len(columns.languages):
            raise UserError(f"{place}: not a JSON object; give each example as one, with names")
        yield tuple(_text(values[at], at + 1, place) for at in positions or range(len(values)))


def read_parquet(file: File, columns: Columns, warn: Warn) -> Iterator[Row]:
    """Only the chosen columns are loaded, a batch at a time. A structure counts as one column."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{file} is a Parquet file; to read it, `pip install pyarrow`") from None
    if file.name != file.path.name:
        raise UserError(f"{file} is a Parquet file that was packed again; unpack it")
    try:
        with pyarrow.parquet.ParquetFile(file.path) as table:
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            check_expansion(file, file.path.stat().st_size, size)
            names = table.schema_arrow.names if columns.numbers else [c.path for c in table.schema]
            positions = columns.numbers or columns.find(names)
            if positions is None or max(positions) >= len(names):
                raise columns.missing(str(file), names)
            chosen = [names[position] for position in positions]
            batches = table.iter_batches(_PARQUET_BATCH, columns=chosen, use_threads=False)
            for number, item in enumerate((i for batch in batches for i in batch.to_pylist()), 1):
                fields, place = flatten(item), f"{file}, row {number}"
                # A null structure has no fields, and a list stands in place of its elements'.
                values = (fields.get(n, item.get(n.partition(".")[0])) for n in chosen)
                yield tuple(_text(v, n, place) for v, n in zip(values, chosen, strict=True))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = str(error).partition("\n")[0][:100]
        raise UserError(f"{file} is damaged or cut short ({reason}); copy it again") from None


def read_tmx(file: File, columns: Columns, warn: Warn) -> Iterator[Row]:
    """A row for each unit of a translation memory that has every side."""
    seen: dict[str, None] = {}
    found = False
    for number, unit in enumerate(_tmx_units(file), 1):
        place = f"{file}, unit {number}"
        texts: dict[str, str] = {}
        for variant in unit.iterfind("{*}tuv"):
            code = (variant.get(_XML_LANGUAGE) or variant.get("lang", "")).strip()
            texts.setdefault(code, "".join(map(_tmx_text, variant.iterfind("{*}seg"))))
        codes = list(texts)
        seen |= dict.fromkeys(codes)
        sides = [[codes[at] for at in varieties(name, codes)] for name in columns.names]
        if tie := next((side for side in sides if len(side) > 1), None):
            raise UserError(f"{place}: {listed(tie)} all fit one side; choose in data.columns")
        if all(sides) and (len(sides) == 1 or sides[0] != sides[1]):
            found = True
            yield tuple(_text(texts[code], code, place) for (code,) in sides)
    if not found:
        raise UserError(
            f"{file} has no unit in {' and '.join(columns.names)}, only "
            f"{', '.join(list(seen)[:8]) or 'none'}; correct data.source and data.target, or name "
            "its languages in data.columns"
        )


def pick(fields: dict[str, Any], columns: Columns, place: str) -> Row:
    """The sides among a flat record's fields. Errors call the record `place`."""
    names = list(fields)
    if positions := columns.find(names):
        return tuple([_text(fields[names[at]], names[at], place) for at in positions])
    parents = {"translation", *(name.rpartition(".")[0] for name in columns.names)} - {""}
    if any(fields.get(parent, True) in (None, "") for parent in parents):
        return ("",) * len(columns.names)
    raise columns.missing(place, names)


def flatten(fields: dict[Any, Any]) -> dict[str, Any]:
    """Name the field b of the field a `a.b`. Without recursion, since nesting has any depth."""
    flat, pending = {}, [("", fields)]
    for prefix, record in pending:
        for key, value in record.items():
            if isinstance(value, dict):
                pending.append((f"{prefix}{key}.", value))
            else:
                flat[f"{prefix}{key}"] = value
    return flat


def parse_cell(cell: str) -> dict[Any, Any] | None:
    """The dictionary in a table's cell, as JSON or as Python prints it."""
    for parse in (_JSON.decode, _python_literal) if cell.lstrip().startswith("{") else ():
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # of unknown escapes
            if isinstance(value := parse(cell.strip()), dict):
                return value
    return None


def _python_literal(text: str) -> Any:
    """Python prints a missing or infinite number as a bare name."""
    tree = ast.parse(text, mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            node.values = [
                ast.Constant(None) if ast.unparse(value) in ("nan", "inf", "-inf") else value
                for value in node.values
            ]
    return ast.literal_eval(tree)


def _text(value: Any, name: object, place: str) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    text = value.decode() if isinstance(value, bytes) else str(value)
    if isinstance(value, list | tuple | dict | bool) or _NOT_CHARACTERS.search(text):
        raise UserError(f"{place}: {name!r} is not text; make it a string of whole characters")
    if len(text) > MAX_LINE_LENGTH:
        raise too_long(f"{place}, {name!r}")
    return text


def _has_a_value_a_line(file: File) -> bool:
    """Whether the first line is a whole value, and more follows. Both forms are named .json."""
    first, _, rest = "".join(islice(file.text(), 8)).strip().partition("\n")
    try:
        return bool(rest) and isinstance(_JSON.decode(first), dict | list | str)
    except (ValueError, RecursionError):
        return False


def _document(file: File) -> Any:
    blocks, size = [], 0
    for block in file.text():
        blocks.append(block)
        if (size := size + len(block)) > MAX_WHOLE_CHARACTERS:
            raise UserError(
                f"{file} is one JSON document past the limit of {MAX_WHOLE_CHARACTERS:,} "
                "characters; save it as JSON Lines, which may have any size"
            )
    text = "".join(blocks)
    blocks.clear()
    return _parse(text, file, 1) if text.strip() else []


def _parse(text: str, file: File, first_line: int) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        line, reason = first_line + error.lineno - 1, error.msg
    except RecursionError:
        line, reason = first_line, "nested too deeply"
    raise UserError(
        f"{file}, line {line}: not valid JSON ({reason}); "
        "put one object on each line, or all of them in one array"
    )


def _items(document: Any, columns: Columns, file: File) -> Iterable[Any]:
    """An array's items; those of an object's only array; or the rows of an object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    keys = list(document)
    if (positions := columns.find(keys)) is None:
        arrays = [value for value in document.values() if isinstance(value, list)]
        is_wrapper = len(arrays) == 1 and not columns.find(list(flatten(document)))
        return arrays[0] if is_wrapper else [document]
    names = [keys[at] for at in positions]
    sides = [document[name] for name in names]
    if all(isinstance(side, dict) for side in sides):
        sides = [flatten(side) for side in sides]
        shared = [key for key in sides[0] if key in sides[-1]]
        sides = [[side[key] for key in shared] for side in sides]
    if not all(isinstance(side, list) for side in sides):
        return [document]
    if not len(sides[0]) == len(sides[-1]) > 0:
        raise UserError(
            f"{file}: {listed(names)} do not pair up; give both the same keys or length"
        )
    return (dict(zip(names, row, strict=True)) for row in zip(*sides, strict=True))


def _tmx_units(file: File) -> Iterator[Element]:
    """The parser follows the encoding that a file declares, but not Shift_JIS, GBK or the like."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    declared = _XML_ENCODING.match(next(file.blocks(), b""))
    encoding = webencodings.lookup(declared[1].decode()) if declared else None
    body, blocks = None, file.text(encoding.name) if encoding else file.blocks()
    stream: Any = SimpleNamespace(read=lambda size: next(blocks, b""))
    try:
        for event, element in iterparse(stream, ("start", "end")):
            tag = element.tag.rpartition("}")[2]
            if event == "start" and tag == "body":
                body = element
            elif event == "end" and tag == "tu" and body is not None:
                yield element
                body.clear()
    except DefusedXmlException:
        raise UserError(f"{file} defines XML entities, which TMX forbids; write them out") from None
    except (ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{file} is not valid XML ({error}); mend it, or save and declare it as UTF-8"
        ) from None


def _tmx_text(segment: Element) -> str:
    parts: list[str] = []
    pending: list[Element | str] = [segment]
    while pending:
        if isinstance(item := pending.pop(), str):
            parts.append(item)
        elif (tag := item.tag.rpartition("}")[2]) in _TMX_CODES:
            parts.append(_TMX_CODES[tag])
        else:
            parts.append(item.text or "")
            for child in reversed(item):
                pending += [child.tail or "", child]
    return re.sub(r"\0(?=\w)", " ", "".join(parts)).replace("\0", "")
