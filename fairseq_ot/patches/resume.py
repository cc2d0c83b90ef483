"""Patches that make a resumed run the one that was broken off, whatever its criterion."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq.distributed.utils import all_reduce
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from fairseq_ot.errors import TrainingError, ending_in_one_line
from fairseq_ot.patches.best import measure_best_again, score_meaning, score_settings
from fairseq_ot.patches.checkpoints import Saved, from_first_worker, section
from fairseq_ot.schedules.rates import check_rates

logger = logging.getLogger(__name__)

# The key, in a checkpoint's extra state, of what fairseq leaves out of a run.
RUN = "fairseq_ot_run"
FORMAT = 1


def save_run(stock: Callable[..., Any], trainer: Trainer) -> dict[str, Any]:
    state, plateau = stock(trainer), _plateau(trainer)
    state["extra_state"][RUN] = {
        "format": FORMAT,
        "meaning": getattr(trainer, "score_meaning", None),
        "limits": _limits(trainer.cfg),
        "patience": dict(_patience()),
        "bad_epochs": plateau.num_bad_epochs if plateau else 0,
        "rate": trainer.get_lr(),
    }
    return state


def implied_run(saved: Saved, cfg: Any) -> dict[str, Any]:
    """The record for a checkpoint from before there was one."""
    old, new = (
        (score_settings(each), section(each, "task").get("data")) for each in (saved.cfg, cfg)
    )
    return {"meaning": score_meaning(cfg) if old == new else None, "limits": _limits(saved.cfg)}


def resume_run(
    stock: Callable[..., Any],
    trainer: Trainer,
    filename: str,
    reset_optimizer: bool = False,
    reset_lr_scheduler: bool = False,
    optimizer_overrides: Any = None,
    reset_meters: bool = False,
) -> Any:
    # Now, since the files may change while the run goes on with what it has read.
    trainer.score_meaning = score_meaning(trainer.cfg)
    extra_state = stock(
        trainer, filename, reset_optimizer, reset_lr_scheduler, optimizer_overrides, reset_meters
    )
    _patience().clear()
    if reset_optimizer or (run := (extra_state or {}).get(RUN)) is None:
        return extra_state
    if run.get("format", FORMAT) > FORMAT:
        with ending_in_one_line():
            raise TrainingError(f"a later fairseq_ot wrote {filename}; upgrade to resume it")
    if not trainer.get_num_updates():
        _go_on_without_optimizer(trainer, run, reset_lr_scheduler)
    if from_first_worker(trainer, lambda: run["meaning"] == trainer.score_meaning):
        patience = run.get("patience")
        if not reset_lr_scheduler:
            _resume_schedule(trainer, run, extra_state)
    else:
        patience = None
        if "best" in extra_state:
            measure_best_again(trainer, extra_state)
    if not reset_meters:
        _patience().update(patience or {})
    best = Path(trainer.cfg.checkpoint.save_dir, f"checkpoint_best{trainer.checkpoint_suffix}.pt")
    # In a new --save-dir, a score without its checkpoint could keep any from being written.
    if not from_first_worker(trainer, best.is_file):
        extra_state.pop("best", None)
    return extra_state


def require_shared_checkpoint(
    stock: Callable[..., Any],
    trainer: Trainer,
    filename: str,
    reset_optimizer: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Each worker looks for the file itself, and only those that find it wait for its contents."""
    if trainer.data_parallel_world_size > 1:
        # A worker that sees nothing to resume may be about to fine-tune, which resets.
        own = PathManager.isfile(filename), reset_optimizer
        name, first = from_first_worker(trainer, lambda: (filename, own))
        odd = torch.tensor(float(own != first), device=trainer.device)
        if all_reduce(odd, trainer.data_parallel_process_group).item():
            with ending_in_one_line():
                raise TrainingError(
                    f"only some of the workers see {name}; put --save-dir on a file system that "
                    "all nodes share, or copy the checkpoint to each node"
                )
    return stock(trainer, filename, reset_optimizer, *args, **kwargs)


def end_if_finished(stock: Callable[..., Any], cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    loaded, limits = stock(cfg, trainer, **kwargs), trainer.cfg.optimization
    if 0 < limits.max_update <= trainer.get_num_updates():
        reason = "--max-update"
    elif 0 < cfg.patience <= _patience().get("num_runs", 0):
        reason = "--patience"
    else:
        return loaded
    logger.info("this run has already ended by %s; raise that to train on", reason)
    limits.max_epoch = -1  # The only limit that fairseq looks at before an update.
    return loaded


def refuse_idle_schedule(
    stock: Callable[..., Any], cfg: Any, trainer: Trainer, **kwargs: Any
) -> Any:
    """A run is checked when it begins, and when it is given another length."""
    extra_state, batches = stock(cfg, trainer, **kwargs)
    done, limits = trainer.get_num_updates(), _limits(trainer.cfg)
    if not done or extra_state.get(RUN, {}).get("limits", limits) != limits:
        with ending_in_one_line():
            check_rates(trainer.lr_scheduler, trainer.cfg, done, batches)
    return extra_state, batches


def _go_on_without_optimizer(trainer: Trainer, run: dict[str, Any], reset_schedule: bool) -> None:
    """fairseq would count from 0 again: a delayed term would stop, and the warm-up start over."""
    if not (last := trainer._optim_history[-1])["num_updates"]:
        return
    logger.warning(
        "the checkpoint has no optimizer state, so the run goes on from update %d with the "
        "optimizer's averages at 0, and will differ from an unbroken one",
        last["num_updates"],
    )
    if not reset_schedule:
        trainer.lr_scheduler.load_state_dict(last["lr_scheduler_state"])
        if _plateau(trainer) and "rate" in run:  # It keeps its rate in the optimizer alone.
            trainer.optimizer.set_lr(run["rate"])
    trainer.set_num_updates(last["num_updates"])


def _resume_schedule(trainer: Trainer, run: dict[str, Any], extra_state: dict[str, Any]) -> None:
    """fairseq saves before it shows the schedule an epoch's score, and without the bad epochs."""
    if plateau := _plateau(trainer):
        plateau.num_bad_epochs = run.get("bad_epochs", 0)
        place = extra_state["train_iterator"]
        if not place["iterations_in_epoch"]:
            trainer.lr_step(place["epoch"] - 1, extra_state.get("val_loss"))


def _plateau(trainer: Trainer) -> ReduceLROnPlateau | None:
    inner = getattr(trainer.lr_scheduler, "lr_scheduler", None)
    return inner if isinstance(inner, ReduceLROnPlateau) else None


def _limits(cfg: Any) -> list[int]:
    return [section(cfg, "optimization").get(name) for name in ("max_update", "max_epoch")]


def _patience() -> dict[str, Any]:
    """The training command keeps its count on a function, and may be run as a script."""
    for name in ("__main__", "fairseq_cli.train"):
        if function := getattr(sys.modules.get(name), "should_stop_early", None):
            return vars(function)
    return {}
