"""A user's own corpus: parallel files, a table, or a prefix of parallel files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_ot.corpora.config import SPLITS, DataConfig, Row, languages
from fairseq_ot.corpora.parallel import zip_sides
from fairseq_ot.corpora.reading import Reading
from fairseq_ot.corpora.tables import Columns, is_table, read_table
from fairseq_ot.corpora.text import COMPRESSED_SUFFIXES, read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.paths import expand_home


def check_own(config: DataConfig) -> None:
    """Refuse a split that is not one path, or one path for each side."""
    for split in SPLITS:
        _names(config, split)


def open_own(config: DataConfig, data_dir: Path | None) -> Reading:
    """Find the files that the recipe names; relative paths start at `data_dir`."""
    reading = Reading()
    columns = Columns(config.columns, languages(config))
    for split in SPLITS:
        paths = _find_files(config, split, data_dir or Path())
        reading.files[split] = paths
        if _has_columns(paths, columns):
            reading.splits[split] = read_table(paths[0], columns, reading.warnings)
        else:
            reading.splits[split] = _read_sides(paths, columns)
    return reading


def _names(config: DataConfig, split: str) -> list[str]:
    value = getattr(config, split)
    if not value:
        raise UserError(f"data.{split} is not set; name its files, or a corpus in data.corpus")
    names = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise UserError(f"data.{split} is {value}; give a path, or [source file, target file]")
    if len(names) > len(languages(config)):
        cure = "give one, or [source, target]" if config.source else "set data.source, or give one"
        raise UserError(f"data.{split} names {len(names)} files; {cure}")
    return [os.fspath(name) for name in names]


def _find_files(config: DataConfig, split: str, folder: Path) -> list[Path]:
    paths = [folder / expand_home(name) for name in _names(config, split)]
    codes = languages(config)
    if len(paths) == 1 and not paths[0].is_file() and config.source != config.target:
        sides = [_with_any_compression(f"{paths[0]}.{code}") for code in codes]
        if any(side.exists() for side in sides):
            paths = sides
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist; correct data.{split} or --data-dir")
        if not path.is_file():
            raise UserError(f"{path} is a folder or a pipe; name a file in data.{split}")
    return paths


def _with_any_compression(name: str) -> Path:
    paths = (Path(name + suffix) for suffix in ("", *COMPRESSED_SUFFIXES))
    return next((path for path in paths if path.exists()), Path(name))


def _has_columns(paths: list[Path], columns: Columns) -> bool:
    return len(paths) == 1 and (len(columns.languages) == 2 or is_table(paths[0]))


def _read_sides(paths: list[Path], columns: Columns) -> Iterator[Row]:
    rows = zip_sides([read_lines(path) for path in paths], [str(path) for path in paths])
    for row in rows:
        # Two columns cut from a table keep its header.
        if len(row) == 1 or not columns.find(row):
            yield row
        if any(side.strip() for side in row):
            break
    yield from rows
