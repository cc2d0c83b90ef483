"""fairseq's checkpoint files, without fairseq: repair after a kill, progress, and averaging."""

import re
import shutil
import threading
import zipfile
from collections.abc import Callable, Sequence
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


@dataclass(frozen=True)
class Vocabulary:
    """What a checkpoint says of its dictionaries: by side, their sizes and their languages."""

    sizes: dict[str, int]
    languages: dict[str, str | None]
    data: Path | None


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
    history, extra = state.get("optimizer_history"), state.get("extra_state") or {}
    return TrainingState(  # A published checkpoint may have been stripped of both.
        updates=history[-1].get("num_updates", 0) if history else 0,
        seconds=float(extra.get("previous_training_time", 0)),  # may be a tensor
    )


def keep_place(path: Path, update_freq: int) -> None:
    """Let a training go on at the same update of its epoch, with that many batches an update.

    fairseq stores the place as a count of batches, so with smaller ones it would fall back.
    """
    state = _load(path)
    place = (state.get("extra_state") or {}).get("train_iterator") or {}
    if place.get("iterations_in_epoch"):
        schedule = state["cfg"]["optimization"]
        if (before := schedule["update_freq"][0]) != update_freq:
            place["iterations_in_epoch"] = place["iterations_in_epoch"] // before * update_freq
            schedule["update_freq"] = [update_freq]
            _save(state, path)


def check_readable(path: Path) -> None:
    _load(path)


def vocabulary(path: Path) -> Vocabulary:
    """A side whose embeddings are not one plain table has no size."""
    state = _load(path)
    task = state["cfg"]["task"] if state.get("cfg") else state.get("args")

    def setting(name: str) -> Any:
        return task.get(name) if isinstance(task, dict) else getattr(task, name, None)

    tables = {"source": "encoder.embed_tokens.weight", "target": "decoder.embed_tokens.weight"}
    weights, data = state["model"], setting("data")
    return Vocabulary(
        sizes={side: len(weights[name]) for side, name in tables.items() if name in weights},
        languages={side: setting(f"{side}_lang") for side in tables},
        data=Path(data) if isinstance(data, str) else None,
    )


def numbered(folder: Path) -> list[Path]:
    """The checkpoints of epochs and of update intervals, oldest first."""
    order = {}
    for path in folder.glob("checkpoint*.pt"):
        if match := _NUMBERED.fullmatch(path.name):
            order[path] = (int(match[1] or match[2]), float(match[3] or "inf"))
    return sorted(order, key=order.__getitem__)


def in_order(folder: Path) -> list[Path]:
    """The numbered checkpoints, and the last one too if training ended between two of those."""
    paths, last = numbered(folder), folder / LAST
    if not last.exists() or (
        paths and training_state(paths[-1]).updates == training_state(last).updates
    ):
        return paths
    return [*paths, last]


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
    _save(state, out)


def convert(path: Path, out: Path, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Write what `change` makes of a checkpoint's content."""
    _save(change(_load(path)), out)


def _save(state: dict[str, Any], path: Path) -> None:
    import torch

    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        torch.save(state, stream)


def _load(path: Path) -> dict[str, Any]:
    import torch

    from fairseq_ot.installation._checkpoint_globals import allow_checkpoint_globals

    with _loading:
        allow_checkpoint_globals()
        refusal = UserError(f"{path} is damaged or is no fairseq checkpoint; replace it")
        try:  # Checkpoints from before torch 1.6 are no zip files, and cannot be mapped.
            state = torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path))
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # Bytes that are no checkpoint fail in many ways.
            raise refusal from error
    if not (isinstance(state, dict) and "model" in state):
        raise refusal
    return state
