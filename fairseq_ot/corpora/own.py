"""Finding the files that a recipe names: a user's corpus, further test sets and vocabulary."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.columns import Columns
from fairseq_ot.corpora.config import (
    SPLITS,
    DataConfig,
    check_columns,
    held_out_sizes,
    languages,
    more_test_names,
)
from fairseq_ot.corpora.formats import read_examples
from fairseq_ot.corpora.reading import Reading
from fairseq_ot.corpora.text import COMPRESSED_SUFFIXES
from fairseq_ot.errors import UserError
from fairseq_ot.paths import expand_home

_SET_NAME = re.compile(r"\w[\w+-]{0,63}")
# fairseq takes train1 and valid2 for further parts of those splits.
_TAKEN_NAMES = re.compile(r"train\d*|valid|valid*\d.*|test|dict", re.IGNORECASE)


def check_files(config: DataConfig) -> None:
    """Refuse a setting that is not one path, or one path for each side."""
    for split in given_splits(config):
        _names(config, split, getattr(config, split))
    if config.dictionary is not None:
        _names(config, "dictionary", config.dictionary)
    names = more_test_names(config)
    for name in names:
        if not _SET_NAME.fullmatch(name):
            raise UserError(
                f"{name!r:.80} in data.more_tests names files; use up to 64 letters, digits and _+-"
            )
        if _TAKEN_NAMES.fullmatch(name) or [n.lower() for n in names].count(name.lower()) > 1:
            raise UserError(f"the name {name} in data.more_tests is taken; choose another")
        _names(config, f"more_tests.{name}", _more_test(config, name)[0])


def given_splits(config: DataConfig) -> list[str]:
    """The splits for which the recipe must name files."""
    if config.corpus:
        return []
    splits = [split for split in SPLITS if split not in held_out_sizes(config)]
    return [s for s in splits if not config.binarized or getattr(config, s) is not None]


def add_own(reading: Reading, config: DataConfig, data_dir: Path | None) -> None:
    """Add the splits that the recipe names files for; relative paths start at `data_dir`."""
    columns = Columns(config.columns, languages(config))
    for split in given_splits(config):
        reading.files[split] = paths = find_files(config, split, data_dir)
        reading.splits[split] = read_examples(paths, columns, reading.warnings)
        if config.segmented:
            reading.segmented.add(split)


def open_more_test(config: DataConfig, name: str, data_dir: Path | None) -> Reading:
    """One set of `config.more_tests`, as the only split."""
    files, columns = _more_test(config, name)
    reading = Reading(files={name: _find(config, f"more_tests.{name}", files, data_dir)})
    reading.splits[name] = read_examples(
        reading.files[name], Columns(columns, languages(config)), reading.warnings
    )
    return reading


def find_files(config: DataConfig, key: str, data_dir: Path | None) -> list[Path]:
    """The files that a key of the recipe names, if it is set. Each exists."""
    value = getattr(config, key)
    return [] if value is None else _find(config, key, value, data_dir)


def _more_test(config: DataConfig, name: str) -> tuple[Any, Sequence[str] | None]:
    """The set's files and its columns."""
    value = config.more_tests[name]
    if not isinstance(value, Mapping):
        return value, config.columns
    if set(value) != {"files", "columns"}:
        raise UserError(f"data.more_tests.{name} must be files, or have `files` and `columns`")
    columns = value["columns"] if isinstance(value["columns"], list) else [value["columns"]]
    check_columns(config, f"more_tests.{name}.columns", columns)
    return value["files"], [str(column) for column in columns]


def _names(config: DataConfig, key: str, value: Any) -> list[str]:
    other = ", or how many examples to hold out" if key in ("valid", "test") else ""
    if not value:
        other = ", or a corpus in data.corpus" if key == "train" else other
        raise UserError(f"data.{key} is not set; name its files{other}")
    names = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise UserError(
            f"data.{key} is {value!s:.80}; give a path, or [source file, target file]{other}"
        )
    if len(names) > len(languages(config)):
        cure = "give one, or [source, target]" if config.source else "set data.source, or give one"
        raise UserError(f"data.{key} names {len(names)} files; {cure}")
    return [os.fspath(name) for name in names]


def _find(config: DataConfig, key: str, value: Any, data_dir: Path | None) -> list[Path]:
    paths = [Path(data_dir or "") / expand_home(name) for name in _names(config, key, value)]
    is_text = key not in ("dictionary", "subword_model")
    if is_text and len(paths) == 1 and not paths[0].is_file() and config.source != config.target:
        sides = [_with_any_ending(f"{paths[0]}.{code}") for code in languages(config)]
        if any(side.exists() for side in sides):
            paths = sides
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist; correct data.{key} or --data-dir")
        if not path.is_file():
            is_binary = key == "train" and any(path.glob("train*.idx"))
            cure = "give it as data.binarized" if is_binary else f"name a file in data.{key}"
            raise UserError(f"{path} is a folder or a pipe; {cure}")
    return paths


def _with_any_ending(name: str) -> Path:
    paths = (
        Path(name + markup + compression)
        for markup in ("", ".sgm", ".xml")
        for compression in ("", *COMPRESSED_SUFFIXES)
    )
    return next((path for path in paths if path.exists()), Path(name))
