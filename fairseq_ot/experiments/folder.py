"""The run folder: its layout, its lock, and the records that tie outputs to their settings.

The layout is a stored format, shown in docs/runs.md. Every record is written atomically.
"""

import fcntl
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.checkpoints import BEST, LAST
from fairseq_ot.experiments.plan import Run
from fairseq_ot.files import write_text
from fairseq_ot.versioned import read_versioned

Record = dict[str, Any]

FORMAT = 1
# The commands of a killed runner hold the lock for the moment that they take to end.
_LOCK_PATIENCE_SECONDS = 3.0
_MODEL_NAMES = ("first-stage", "models")
_OWN_FOLDERS = ("data", *_MODEL_NAMES, "user-dir", "figures")
_OWN_NAMES = (*_OWN_FOLDERS, "results.json", "examples.json", "report.*")


@dataclass(frozen=True)
class ModelFolder:
    """One run's files."""

    root: Path

    @property
    def settings(self) -> Path:
        """Written before training starts."""
        return self.root / "settings.json"

    @property
    def trained(self) -> Path:
        """Written when training has ended."""
        return self.root / "trained.json"

    @property
    def log(self) -> Path:
        return self.root / "train.log"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def outputs(self) -> Path:
        return self.root / "outputs"

    @property
    def output_settings(self) -> Path:
        return self.outputs / "settings.json"

    @property
    def average(self) -> Path:
        return self.outputs / "average.pt"

    @property
    def exposure(self) -> Path:
        return self.outputs / "exposure.json"

    def hypotheses(self, split: str) -> Path:
        return self.outputs / f"{split}.txt"

    def hypotheses_with_repeats(self, split: str) -> Path:
        """Written only under `remove_repeats`."""
        return self.outputs / "with-repeats" / f"{split}.txt"

    def generation_log(self, split: str) -> Path:
        return self.outputs / f"generate-{split}.log"

    def chosen_checkpoint(self, average_last: int) -> Path:
        return self.average if average_last else self.checkpoints / BEST

    def samples(self, inverse_temperature: float) -> Path:
        return self.outputs / f"alpha-{inverse_temperature:g}.txt"

    def has_work(self) -> bool:
        """Whether anything here cost training time."""
        return self.trained.exists() or any(self.checkpoints.glob("checkpoint*.pt"))


@dataclass(frozen=True)
class DistilledFolder:
    """The training data with a teacher's translations for targets."""

    root: Path

    @property
    def settings(self) -> Path:
        """Written before translating starts."""
        return self.root / "settings.json"

    @property
    def finished(self) -> Path:
        """Written when `targets` and `binary` are whole."""
        return self.root / "distilled.json"

    @property
    def targets(self) -> Path:
        return self.root / "train.tgt"

    @property
    def binary(self) -> Path:
        return self.root / "bin"


@dataclass(frozen=True)
class RunFolder:
    """The folder given to --out, as an absolute path."""

    root: Path

    def __post_init__(self) -> None:
        for text in (":", ",", "${", "'", "\\"):
            if text in str(self.root):
                raise UserError(
                    f"fairseq misreads {text} in a path, as in {self.root}; change --out"
                )

    @property
    def marker(self) -> Path:
        return self.root / "run.json"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def text(self) -> Path:
        return self.data / "text"

    @property
    def binary(self) -> Path:
        return self.data / "bin"

    @property
    def prepared(self) -> Path:
        """Written when `text` and `binary` are whole."""
        return self.data / "settings.json"

    @property
    def distilled(self) -> DistilledFolder:
        return DistilledFolder(self.data / "distilled")

    @property
    def plugins(self) -> Path:
        """The copy of the recipe's `user_dir`, and its loader."""
        return self.root / "user-dir"

    @property
    def results(self) -> Path:
        return self.root / "results.json"

    @property
    def examples(self) -> Path:
        return self.root / "examples.json"

    def model(self, run: Run) -> ModelFolder:
        return ModelFolder(self.root / run.subfolder)

    def start(self, run: Run) -> Path | None:
        """The checkpoint whose weights `run` begins with, if any."""
        if run.first_stage:
            return self.model(run.first_stage).checkpoints / LAST
        return run.finetune_from

    def models_with_work(self) -> list[ModelFolder]:
        """All of them, whether or not this recipe asks for them."""
        paths = (path for name in _MODEL_NAMES for path in self.root.glob(f"{name}/**/seed-*"))
        models = [ModelFolder(path) for path in sorted(paths)]
        return [model for model in models if model.has_work()]

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Make the folder ours, and lock it for as long as any process has the descriptor."""
        if read_record(self.marker) is None:
            for name in _OWN_NAMES:
                for path in self.root.glob(name):
                    raise UserError(f"a run would overwrite {path}; choose another --out")
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / ".lock").open("a") as lock:
            self._lock(lock.fileno())
            write_record(self.marker, {})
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


def write_record(path: Path, record: Record) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record}, indent=2) + "\n")


def read_record(path: Path) -> Record | None:
    """The record without its format number, or None if there is no such file."""
    if not path.exists():
        return None
    record = read_versioned(path, FORMAT, "restore it, or change --out")
    del record["format"]
    return record


def difference(old: Record, new: Record) -> str | None:
    """The first setting that differs, as `train.lr was 0.1 and is now 0.2`."""
    before, after = dict(_flatten(old)), dict(_flatten(new))
    for key in before | after:
        if before.get(key) != after.get(key):
            was, now = (repr(side[key]) if key in side else "unset" for side in (before, after))
            return f"{key} was {was:.60} and is now {now:.60}"
    return None


def _flatten(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
