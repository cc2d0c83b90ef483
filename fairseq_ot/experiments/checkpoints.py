"""fairseq's checkpoint files, without fairseq: repair after a kill, progress, and averaging."""

import pickle
import re
import shutil
import threading
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path

LAST = "checkpoint_last.pt"
BEST = "checkpoint_best.pt"

_NUMBERED = re.compile(r"checkpoint(?:(\d+)|_(\d+)_(\d+))\.pt")
_loading = threading.Lock()  # torch.load keeps module-level state


@dataclass(frozen=True)
class TrainingState:
    """How far the training in a checkpoint had come."""

    updates: int
    seconds: float


def repair(folder: Path) -> list[Path]:
    """Mend the checkpoints that a kill cut short, and return them.

    fairseq saves under one name atomically, then copies that file to its other names, which is not
    atomic. So a truncated file was meant to be a copy of the newest whole one.
    """
    files = sorted(folder.glob("checkpoint*.pt"), key=lambda path: path.stat().st_mtime_ns)
    whole = [path for path in files if zipfile.is_zipfile(path)]
    broken = [path for path in files if path not in whole]
    for path in broken:
        if whole:
            with atomic_path(path) as scratch:
                shutil.copyfile(whole[-1], scratch)
        else:
            path.unlink()
    return broken


def training_state(path: Path) -> TrainingState:
    """Read the update count and the wall-clock training time, summed over resumptions."""
    state = _load(path)
    return TrainingState(
        updates=state["optimizer_history"][-1]["num_updates"],
        seconds=float(state["extra_state"].get("previous_training_time", 0)),  # may be a tensor
    )


def numbered(folder: Path) -> list[Path]:
    """The checkpoints of epochs and of update intervals, oldest first."""
    order = {}
    for path in folder.glob("checkpoint*.pt"):
        if match := _NUMBERED.fullmatch(path.name):
            order[path] = (int(match[1] or match[2]), float(match[3] or "inf"))
    return sorted(order, key=order.__getitem__)


def average(paths: Sequence[Path], out: Path) -> None:
    """Write the last checkpoint with the mean of all their weights and no optimizer state."""
    import torch

    state = _load(paths[-1])
    weights = state["model"]
    sums = {
        name: value.to(torch.float64, copy=True)
        for name, value in weights.items()
        if value.is_floating_point()
    }
    for path in paths[:-1]:
        other = _load(path)["model"]
        for name, total in sums.items():
            total += other[name]
    for name, total in sums.items():
        weights[name] = (total / len(paths)).to(weights[name].dtype)
    state.pop("last_optimizer_state", None)
    with atomic_path(out) as scratch, scratch.open("wb") as stream:
        torch.save(state, stream)


def _load(path: Path) -> dict[str, Any]:
    import torch

    from fairseq_ot._checkpoint_globals import allow_checkpoint_globals

    with _loading:
        allow_checkpoint_globals()
        try:
            return torch.load(path, map_location="cpu", mmap=True)
        except (RuntimeError, pickle.UnpicklingError) as error:
            raise UserError(f"{path} is damaged or is no fairseq checkpoint; replace it") from error
