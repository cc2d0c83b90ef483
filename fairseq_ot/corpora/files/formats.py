"""Choosing the reader for a user's files, by their suffix.

To add a format that holds both sides, write a `Reader` and enter it in `READERS`. For XML, also
enter it in `XML_ROOTS`.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fairseq_ot.corpora.files.columns import Columns, Row, listed
from fairseq_ot.corpora.files.markup import in_step, not_lines, read_side, zip_sides
from fairseq_ot.corpora.files.records import read_json, read_parquet, read_tmx
from fairseq_ot.corpora.files.sides import checked
from fairseq_ot.corpora.files.tables import SAMPLED_ROWS, TITLE_ROWS, read_csv, read_tsv
from fairseq_ot.corpora.files.text import (
    File,
    Warn,
    composed,
    contents,
    held_whole,
    is_archive,
    unpacked_name,
)
from fairseq_ot.errors import UserError
from fairseq_ot.languages import varieties

Reader = Callable[[File, Columns, Warn], Iterator[Row]]
"""Streams a file's examples. `records.pick` takes one from named fields, or raises a UserError."""


def _read_wmt(file: File, columns: Columns, warn: Warn) -> Iterator[Row]:
    return _pair([file] * len(columns.languages), columns, warn)


READERS: dict[str, Reader] = {
    ".tsv": read_tsv,
    ".csv": read_csv,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".tmx": read_tmx,
}
# For a file that ends in .xml, by its root element.
XML_ROOTS: dict[bytes, Reader] = {b"tmx": read_tmx, b"dataset": _read_wmt}
MARKUP_SUFFIXES = (".sgm", ".sgml", ".xml")
MAX_LINES_IN_ALL = 4_000_000
MAX_CHARACTERS_IN_ALL = 400_000_000
"""The size of all the files that one command holds."""

# Their lines may look like sentences, so only the name tells.
_FIELDS = (".csv", ".yaml", ".yml", ".properties")
# Beside another file, these may be one side. Every other format holds both.
_MAY_BE_A_SIDE = (None, read_tsv, read_csv, read_json, _read_wmt)


def read_examples(paths: Sequence[Path], columns: Columns, warn: Warn) -> Iterator[Row]:
    """The rows of a source file and a target file, or else of one file after another."""
    corpora = [_files_in(path, columns) for path in paths]
    files = list(chain(*corpora))
    if len(corpora) == len(files) == len(columns.languages) == 2 and not all(map(_reader, files)):
        corpora = [files]
    for files in corpora:
        reader = _reader(files[0]) if len(files) == 1 else None
        if not reader and len(files) == len(columns.languages):
            rows = _read_sides(files, columns, warn)
        elif reader:
            rows = reader(files[0], columns, warn)
        elif files[0].suffix in MARKUP_SUFFIXES:
            raise UserError(
                f"{files[0]} holds markup, and is neither TMX nor WMT's XML; give [source file, "
                "target file], each with one language's <seg> elements or plain lines"
            )
        else:
            reader, rows = read_tsv, read_tsv(files[0], columns, warn)
        has_columns = reader not in (None, read_tmx, _read_wmt)
        yield from checked(rows, " and ".join(map(str, files)), columns, has_columns)


def read_texts(
    names: Sequence[str | os.PathLike[str]], warn: Warn | None, sources: Collection[object] = ()
) -> list[list[str]]:
    """The sentences of files that go line for line. Those not among `sources` are translations."""
    sides, lines, characters = [], 0, 0
    for name in names:  # each to its end, since a writer may fill one pipe after another
        if (file := File.at(name)).suffix in _FIELDS:
            raise not_lines(file, f"a {file.suffix} file, whose keys and quotes are no text")
        sides.append(side := read_side(file, name in sources, warn))
        side.sentences = held = held_whole(side.sentences, file)
        lines, characters = lines + len(held), characters + sum(map(len, held))
        if lines > MAX_LINES_IN_ALL or characters > MAX_CHARACTERS_IN_ALL:
            raise UserError(
                f"with {file}, the files are past the limit of {MAX_LINES_IN_ALL:,} lines or "
                f"{MAX_CHARACTERS_IN_ALL:,} characters in all; give fewer files, or parts of them"
            )
    return [list(sentences) for sentences in in_step(sides)]


def read_sentences(file: str, warn: Warn | None = None) -> list[str]:
    """The sentences to translate in a file, or for `-` in standard input."""
    return list(map(composed, read_texts([file], warn, [file])[0]))


def by_language(names: Sequence[str], languages: Row) -> list[list[str]]:
    """For each language, the file names that end in its code, as `a.de.gz` and `a.zh_cn.sgm` do."""
    codes = [prefix_and_code(name)[1] for name in names]
    return [[names[at] for at in varieties(language, codes)] for language in languages]


def prefix_and_code(name: str) -> tuple[str, str]:
    """`a` and `de` for `a.de`, which may go on with the suffixes of markup and of compression."""
    stem, _, ending = unpacked_name(name.removesuffix(".zip")).rpartition(".")
    return stem.rpartition(".")[::2] if f".{ending}" in MARKUP_SUFFIXES else (stem, ending)


def _files_in(path: Path, columns: Columns) -> list[File]:
    """The file itself; or in an archive its only one, or one for each side, as OPUS publishes."""
    if not is_archive(path):
        return [File(path)]
    if len(names := contents(path)) == 1:
        return [File(path, names[0])]
    sides = by_language(names, columns.languages)
    if all(len(side) == 1 for side in sides) and len({side[0] for side in sides}) == len(sides):
        return [File(path, side[0]) for side in sides]
    raise UserError(
        f"{path} holds {listed(names)}, not one file that ends in "
        f".{' and one in .'.join(columns.languages)}; unpack it, and name the files"
    )


def _reader(file: File) -> Reader | None:
    """None for a file that may be one side. An XML file's root element names its format."""
    if file.suffix != ".xml":
        return READERS.get(file.suffix)
    root = re.search(rb"<(\w+)", re.sub(rb"(?s)<!--.*?-->|\0", b"", next(file.blocks(), b"")))
    return XML_ROOTS.get(root[1]) if root else None


def _read_sides(files: list[File], columns: Columns, warn: Warn) -> Iterator[Row]:
    if len(files) == 2:
        _refuse_what_is_no_side(files, columns)
    rows = _pair(files, columns, warn)
    for row in rows:
        # Two columns cut from a table keep its header.
        named = columns.find(row) if len(row) == 2 and all(map(columns.is_name, row)) else None
        if named == [1, 0]:
            raise _swapped(files)
        if not named:
            yield row
        if "".join(row).strip():
            break
    yield from rows


def _pair(files: list[File], columns: Columns, warn: Warn) -> Iterator[Row]:
    roles = zip(files, (True, False)[-len(files) :], columns.languages, strict=True)
    sides = [read_side(file, is_source, warn, language) for file, is_source, language in roles]
    return zip_sides([iter(sentences) for sentences in in_step(sides)], files)


def _refuse_what_is_no_side(files: list[File], columns: Columns) -> None:
    """One side may well hold JSON or tabs, as in generating text from data, but not both."""
    names = [file.name for file in files]
    if by_language(names, columns.languages) == [names[1:], names[:1]] and len(set(names)) == 2:
        raise _swapped(files)
    if any(_holds_both(file, columns) for file in files) or all(
        _reader(file) or _has_tabs(file) for file in files
    ):
        raise UserError(
            f"{files[0]} and {files[1]} are no source and target, since a file holds both sides; "
            "for two corpora, write [[first], [second]], or else replace the tabs by spaces"
        )


def _holds_both(file: File, columns: Columns) -> bool:
    """By its format, or as a table whose header names both sides."""
    if (reader := _reader(file)) not in (read_tsv, read_csv):
        return reader not in _MAY_BE_A_SIDE
    head = islice(file.lines(any_end=True), TITLE_ROWS)
    return any(columns.find(re.split("[\t,;]", line)) for line in head)


def _has_tabs(file: File) -> bool:
    lines = [line.strip() for line in islice(file.lines(), SAMPLED_ROWS)]
    return any(lines) and all("\t" in line for line in lines if line)


def _swapped(files: list[File]) -> UserError:
    return UserError(
        f"{files[0]} is marked with the target's language, and {files[1]} with the source's; "
        "give [source file, target file], or correct data.source and data.target"
    )
