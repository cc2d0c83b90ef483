"""Choosing the reader for a user's files."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fairseq_ot.corpora.archives import is_archive, member_names, read_member
from fairseq_ot.corpora.columns import Columns
from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.markup import own_sentences
from fairseq_ot.corpora.parallel import zip_sides
from fairseq_ot.corpora.records import read_json, read_parquet
from fairseq_ot.corpora.streams import is_content, open_bytes
from fairseq_ot.corpora.tables import read_table
from fairseq_ot.corpora.text import COMPRESSED_SUFFIXES, open_text, read_lines
from fairseq_ot.corpora.tmx import read_tmx
from fairseq_ot.errors import UserError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_HEAD_CHARACTERS = 2000
_TMX = re.compile(r"\s*(<[?!][^>]*>\s*)*<tmx[\s>]")
_JSON_OBJECT = re.compile(r'\s*\[?\s*\{\s*"[^"\n]*"\s*:[^\t]*?(\n|$)')
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|mteval|srcset|refset|tstset)[\s>]", re.IGNORECASE)


def read_examples(paths: list[Path], columns: Columns, warnings: list[str]) -> Iterator[Row]:
    """Stream the rows of one file for each side, or of one file that holds them all."""
    path = paths[0]
    if len(paths) > 1:
        yield from _read_parallel(paths, columns, warnings)
    elif members := _members(path, columns):
        sides = [read_member(path, name, normalize=False, warn=warnings.append) for name in members]
        yield from _read_sides(sides, [f"{name} in {path}" for name in members], columns)
    elif (kind := _kind(path, columns)) in _RECORD_READERS:
        yield from _RECORD_READERS[kind](path, columns)
    elif len(columns.languages) == 1 and kind not in ("CSV", "TSV"):
        yield from _read_parallel(paths, columns, warnings)
    elif kind == "markup":
        raise UserError(
            f"{path} holds markup, and is no TMX; give [source file, target file], each with one "
            "language's <seg> elements or plain lines"
        )
    else:
        yield from read_table(path, kind == "CSV", columns, warnings)


_RECORD_READERS = {"JSON": read_json, "Parquet": read_parquet, "TMX": read_tmx}


def _kind(path: Path, columns: Columns | None = None) -> str:
    """By the file's name, or by its start where no sentence could begin so."""
    with open_bytes(path) as stream:
        name, magic = PurePosixPath(str(stream.name).lower()), stream.read(5)
    suffix = (name.with_suffix("") if name.suffix in COMPRESSED_SUFFIXES else name).suffix
    if suffix == ".parquet" or re.match(rb"PAR1[\x00-\x1f]", magic):
        return "Parquet"
    with open_text(path) as text:
        head = text.read(_HEAD_CHARACTERS).lstrip("\ufeff")
    if suffix == ".tmx" or _TMX.match(head):
        return "TMX"
    # One side of a corpus may well be JSON, as in generating text from data.
    has_both_sides = columns is not None and len(columns.languages) == 2
    if suffix in _JSON_SUFFIXES or (
        has_both_sides and "\t" not in head and _JSON_OBJECT.match(head)
    ):
        return "JSON"
    return {".csv": "CSV", ".tsv": "TSV"}.get(suffix, "markup" if _MARKUP.match(head) else "text")


def _members(path: Path, columns: Columns) -> list[str] | None:
    """In an archive of several files, such as OPUS publishes, the one that ends in each code."""
    if not is_archive(path.name) or (path.suffix == ".zip" and not zipfile.is_zipfile(path)):
        return None
    names = [name for name in member_names(path) if is_content(name)]
    if path.suffix == ".zip" and len(names) < 2:
        return None
    endings = [f".{code}".lower() for code in columns.languages]
    sides = [[name for name in names if name.lower().endswith(ending)] for ending in endings]
    if all(len(side) == 1 for side in sides) and len(set(endings)) == len(endings):
        return [side[0] for side in sides]
    raise UserError(
        f"{path} holds {', '.join(map(repr, names[:6]))}, not one file that ends in "
        f"{' and one in '.join(endings)}; unpack it, and name the files"
    )


def _read_parallel(paths: list[Path], columns: Columns, warnings: list[str]) -> Iterator[Row]:
    kinds = [_kind(path) for path in paths]
    for path, kind in zip(paths, kinds, strict=True):
        if kind in ("Parquet", "TMX") or kinds == ["JSON", "JSON"]:
            raise UserError(
                f"{path} is {kind}, which holds both sides; name one such file, or give "
                "[source file, target file] with one sentence a line"
            )
    if kinds in (["TSV", "TSV"], ["CSV", "CSV"]):
        warnings.append(
            f"the whole lines of {paths[0].name} were read as sources, and those of "
            f"{paths[1].name} as targets; if each is a table of pairs, join them into one file"
        )
    sides = [read_lines(path, normalize=False, warn=warnings.append) for path in paths]
    return _read_sides(sides, [str(path) for path in paths], columns)


def _read_sides(sides: list[Iterator[str]], names: list[str], columns: Columns) -> Iterator[Row]:
    rows = zip_sides([own_sentences(*side) for side in zip(sides, names, strict=True)], names)
    for row in rows:
        # Two columns cut from a table keep its header.
        if len(row) == 1 or not columns.find(row):
            yield row
        if any(side.strip() for side in row):
            break
    yield from rows
