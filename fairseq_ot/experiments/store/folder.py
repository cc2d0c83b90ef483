"""The run folder: its layout, its lock, and the records that tie outputs to their settings.

The layout is a stored format, shown in docs/recipes.md. Every record is written atomically.
"""

import fcntl
import itertools
import json
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_ot.corpora import DICTIONARY_FILES
from fairseq_ot.errors import UserError
from fairseq_ot.files import write_text
from fairseq_ot.versioned import read_versioned

Record = dict[str, Any]

FORMAT = 1
SIDES = {"source": "src", "target": "tgt"}
# The commands of a killed runner hold the lock for the moment that they take to end.
_LOCK_PATIENCE_SECONDS = 3.0
_MODEL_NAMES = ("first-stage", "models")
_OWN_FOLDERS = ("data", *_MODEL_NAMES, "user-dir", "figures")
_OWN_NAMES = (*_OWN_FOLDERS, "results.json", "examples.json", "report.*")


class Below:
    """A class attribute that gives a path below the object's `root`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: type | None = None) -> Path:
        return owner.root / self._name if owner else Path(self._name)


@dataclass(frozen=True)
class RunFolder:
    """The folder given to --out, as an absolute path. No record holds that, so it may be moved."""

    root: Path

    marker = Below("run.json")
    models = Below("models")
    data = Below("data")
    text = Below("data/text")
    binary = Below("data/bin")
    prepared = Below("data/settings.json")  # written when `text` and `binary` are whole
    distilled = Below("data/distilled")
    teacher = Below("data/distilled/settings.json")  # written before it translates
    distilled_targets = Below("data/distilled/train.tgt")
    distilled_binary = Below("data/distilled/bin")
    distillation = Below("data/distilled/distilled.json")  # written when those two are whole
    plugins = Below("user-dir")  # the copy of the recipe's `user_dir`, and its loader
    results = Below("results.json")
    examples = Below("examples.json")

    def __post_init__(self) -> None:
        for text in (":", ",", "${", "'", "\\"):
            if text in str(self.root):
                raise UserError(
                    f"fairseq misreads {text} in a path, as in {self.root}; change --out"
                )

    def model_roots(self) -> list[Path]:
        return sorted(path for name in _MODEL_NAMES for path in self.root.glob(f"{name}/**/seed-*"))

    def tokens(self, split: str, side: str) -> Path:
        """The model's tokens for the "source" or the "target" of a split."""
        return self.text / f"{split}.{SIDES[side]}"

    @property
    def dictionaries(self) -> dict[str, Path]:
        """By side, once the corpus is binarized. A language model's has only a target."""
        if (only := self.binary / "dict.txt").exists():
            return {"target": only}
        return {side: self.binary / n for side, n in zip(SIDES, DICTIONARY_FILES, strict=True)}

    def longest(self, split: str, side: str, text: Path | None = None) -> tuple[int, int]:
        """The count of tokens, and the line. Before the corpus is prepared, both are 0."""
        path = (text or self.text) / self.tokens(split, side).name
        lines = stored_lines(path) if path.exists() else ()
        counts = ((len(line.split()), number) for number, line in enumerate(lines, start=1))
        return max(counts, default=(0, 0))

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Make the folder if need be, and lock it for as long as any process has the descriptor."""
        if not self.marker.exists():
            for name in _OWN_NAMES:
                for path in self.root.glob(name):
                    raise UserError(f"a run would overwrite {path}; choose another --out")
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / ".lock").open("a") as lock:
            self._lock(lock.fileno())
            self._remove_unfinished_files()
            yield lock.fileno()

    def _remove_unfinished_files(self) -> None:
        """Those of `atomic_path` and of fairseq, which only a killed run leaves behind."""
        paths = list(self.root.glob(".partial-*"))
        paths += [path for name in _MODEL_NAMES for path in self.root.glob(f"{name}/**/*.pt.tmp")]
        paths += [path for name in _OWN_FOLDERS for path in self.root.glob(f"{name}/**/.partial-*")]
        for path in paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _lock(self, descriptor: int) -> None:
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise UserError(
                        f"another run is using {self.root}; wait for it, or choose another --out"
                    ) from None
                time.sleep(0.1)


def write_record(path: Path, record: Record, format_number: int = FORMAT) -> None:
    write_text(path, json.dumps({"format": format_number, **record}, indent=2) + "\n")


def read_record(path: Path) -> Record | None:
    """The record without its format number, or None if there is no such file."""
    if not path.exists():
        return None
    record = read_versioned(path, FORMAT, "restore it, or change --out")
    del record["format"]
    return record


def difference(old: Record, new: Record) -> str | None:
    """The first setting that differs, as `train.lr was 0.1 and is now 0.2`."""
    before, after = dict(flatten(old)), dict(flatten(new))
    for key in before | after:
        if before.get(key) != after.get(key):
            was, now = (repr(side[key]) if key in side else "unset" for side in (before, after))
            return f"{key} was {was:.60} and is now {now:.60}"
    return None


def stored_lines(path: Path) -> Iterator[str]:
    """The lines of a file that we or fairseq wrote."""
    with path.open(encoding="utf-8", errors="replace", newline="\n") as stream:
        yield from (line.rstrip("\n") for line in stream)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def set_aside(path: Path, name: str) -> Path:
    """Rename `path` to `name`, with the first free number in its braces."""
    names = (path.with_name(name.format(number)) for number in itertools.count(1))
    return path.rename(next(each for each in names if not each.exists()))


def flatten(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
