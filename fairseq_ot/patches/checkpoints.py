"""Reading a checkpoint without loading it into the trainer."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils

# The key of our record in a checkpoint's extra state. Version 0.1.0 wrote none, and its validation
# `loss` was the training loss, term included.
KEY = "fairseq_ot"


@dataclass
class Saved:
    """How a checkpoint was trained."""

    path: str
    criterion: str
    flags: dict[str, Any]  # the criterion's
    cfg: dict[str, Any]
    record: dict[str, Any]

    @classmethod
    def read(cls, path: str, trainer: Any) -> "Saved | None":
        """None if there is no such file."""
        found = from_first_worker(trainer, lambda: _describe(Path(path)))
        return found and cls(path, *found)


def section(cfg: Any, name: str) -> Any:
    """A part of a run's configuration, or of a stored one, as a mapping."""
    found = cfg.get(name) or {}
    return found if hasattr(found, "keys") else vars(found)


def open_checkpoint(path: Path) -> dict[str, Any] | None:
    """As fairseq opens it, but mapped, so that a tensor is read only if it is used."""
    if not path.is_file():
        return None
    return torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path))


def from_first_worker(trainer: Any, read: Callable[[], Any]) -> Any:
    """Only the first worker need see the checkpoints' folder."""
    found = None if trainer.data_parallel_rank else read()
    if trainer.data_parallel_world_size == 1:
        return found
    group = trainer.data_parallel_process_group
    return distributed_utils.broadcast_object(found, 0, group, trainer.device)


def _describe(path: Path) -> list[Any] | None:
    if (state := open_checkpoint(path)) is None:
        return None
    names = ("checkpoint", "criterion", "dataset", "optimization", "task")
    cfg = {name: dict(section(state.get("cfg") or {}, name)) for name in names}
    criterion = state.get("optimizer_history", [{}])[-1].get("criterion_name")
    return [criterion, cfg["criterion"], cfg, state.get("extra_state", {}).get(KEY, {})]
