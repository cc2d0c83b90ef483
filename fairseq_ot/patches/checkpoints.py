"""What a checkpoint says of its training, and whether its best score can still be compared."""

import copy
import logging
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq import metrics
from fairseq.distributed import utils as distributed_utils

logger = logging.getLogger(__name__)

# The key of our record in a checkpoint's extra state. Version 0.1.0 wrote none, and its validation
# `loss` was the training loss, term included.
KEY = "fairseq_ot"


@dataclass
class Saved:
    """How a checkpoint was trained."""

    path: str
    criterion: str
    flags: dict[str, Any]
    metric: tuple[str, bool]
    record: dict[str, Any]

    @classmethod
    def read(cls, path: str, trainer: Any) -> "Saved | None":
        """None if there is no such file."""
        found = _from_first_worker(trainer, lambda: _describe(Path(path)))
        return found and cls(path, *found)

    def has_comparable_best(self, trainer: Any) -> bool:
        """Under unchanged flags. Version 0.1.0 also let a checkpoint before the start be best."""
        saving = trainer.cfg.checkpoint
        if self.metric != (saving.best_checkpoint_metric, saving.maximize_best_checkpoint_metric):
            return False
        is_delayed = trainer.get_criterion().start.update > 0
        return bool(self.record) or not (self.metric[0] == "loss" or is_delayed)


def measure_best_again(trainer: Any, extra_state: dict[str, Any]) -> None:
    """Validate the best checkpoints under today's measure, wherever their old scores are kept.

    Merely forgetting the score would let the next checkpoint overwrite a better one.
    """
    saving, suffix = trainer.cfg.checkpoint, trainer.checkpoint_suffix
    folder, prefix = Path(saving.save_dir), f"checkpoint.best_{saving.best_checkpoint_metric}_"
    logger.info("the stored best score had another meaning, so it is measured again")
    current = copy.deepcopy(trainer.get_model().state_dict())
    best = _validate(trainer, folder / f"checkpoint_best{suffix}.pt")
    names = _from_first_worker(trainer, lambda: [p.name for p in folder.glob(f"{prefix}*.pt")])
    for name in names:  # --keep-best-checkpoints ranks them by their names, with a digit for ties.
        if (score := _validate(trainer, folder / name)) is None or trainer.data_parallel_rank:
            continue
        free = (folder / f"{prefix}{score:.3f}{tie}{suffix}.pt" for tie in range(len(names)))
        (folder / name).rename(next(p for p in free if p.name == name or not p.exists()))
    trainer.get_model().load_state_dict(current)

    del extra_state["best"]
    if best is not None:
        extra_state["best"] = best
    schedule = trainer.lr_scheduler.state_dict()
    if schedule.get("best") is not None:  # reduce_lr_on_plateau waits for a better one.
        worst = -math.inf if saving.maximize_best_checkpoint_metric else math.inf
        trainer.lr_scheduler.load_state_dict(schedule | {"best": worst if best is None else best})


def _validate(trainer: Any, path: Path) -> float | None:
    """The score of a checkpoint's weights; None if it is missing, or is from before the start."""
    start = trainer.get_criterion().start.update
    # A run that is still waiting keeps its best, until the start drops it.
    earliest = start + 1 if trainer.get_num_updates() > start else 0

    def read() -> dict[str, Any] | None:
        state = _open(path)
        counts = state is not None and state["optimizer_history"][-1]["num_updates"] >= earliest
        return state["model"] if state and counts else None

    if (weights := _from_first_worker(trainer, read)) is None:
        return None
    cfg = trainer.cfg
    trainer.get_model().load_state_dict(weights, model_cfg=cfg.model)
    batches = trainer.get_valid_iterator(cfg.dataset.valid_subset.split(",")[0])
    limit = math.inf if cfg.dataset.max_valid_steps is None else cfg.dataset.max_valid_steps
    if cfg.dataset.fixed_validation_seed is not None:
        torch.manual_seed(cfg.dataset.fixed_validation_seed)
    with metrics.aggregate(new_root=True) as meters:
        for step, sample in enumerate(batches.next_epoch_itr(False, set_dataset_epoch=False)):
            if step > limit:
                break
            trainer.valid_step(sample)
    return meters.get_smoothed_values()[cfg.checkpoint.best_checkpoint_metric]


def _describe(path: Path) -> list[Any] | None:
    if (state := _open(path)) is None:
        return None
    cfg = state.get("cfg") or {}
    saving = cfg.get("checkpoint") or {}
    metric = saving.get("best_checkpoint_metric"), saving.get("maximize_best_checkpoint_metric")
    criterion = state.get("optimizer_history", [{}])[-1].get("criterion_name")
    return [criterion, cfg.get("criterion"), metric, state.get("extra_state", {}).get(KEY, {})]


def _open(path: Path) -> dict[str, Any] | None:
    """As fairseq opens it, but mapped, so that a tensor is read only if it is used."""
    if not path.is_file():
        return None
    return torch.load(path, map_location="cpu", mmap=zipfile.is_zipfile(path))


def _from_first_worker(trainer: Any, read: Any) -> Any:
    """Only the first worker need see the checkpoints' folder."""
    found = None if trainer.data_parallel_rank else read()
    if trainer.data_parallel_world_size == 1:
        return found
    group = trainer.data_parallel_process_group
    return distributed_utils.broadcast_object(found, 0, group, trainer.device)
