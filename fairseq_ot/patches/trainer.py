"""Patches of fairseq's trainer that its criterions and recipes need."""

import functools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.trainer import Trainer

from fairseq_ot.errors import STOP_WHEN_OUT_OF_MEMORY, TrainingError, ending_in_one_line
from fairseq_ot.patches.checkpoints import KEY, Saved, section
from fairseq_ot.patches.resume import RUN, implied_run

# The trainers, with a criterion of ours, that the running command has planned a start for.
_planned: ContextVar[list[Trainer]] = ContextVar("planned")


def _ours(trainer: Trainer) -> Any:
    """The trainer's criterion; None if it is not one of ours."""
    criterion = trainer.get_criterion()
    return criterion if getattr(criterion, "is_from_fairseq_ot", False) else None


def save_record(stock: Callable[..., Any], trainer: Trainer) -> dict[str, Any]:
    state = stock(trainer)
    if (ours := _ours(trainer)) is not None:
        state["extra_state"][KEY] = ours.record()
    return state


def check_resume(
    stock: Callable[..., Any],
    trainer: Trainer,
    filename: str,
    reset_optimizer: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    ours, is_stale = _ours(trainer), False
    saved = None if ours is None else Saved.read(filename, trainer)
    if saved is not None and reset_optimizer:  # fine-tuning
        ours.start.resume(0)
    elif saved is not None:
        with ending_in_one_line():
            is_stale = ours.resume(saved)
    extra_state = stock(trainer, filename, reset_optimizer, *args, **kwargs)
    if saved is not None and not reset_optimizer:
        run = extra_state.get(RUN) or implied_run(saved, trainer.cfg)
        extra_state[RUN] = run | {"meaning": None} if is_stale else run
    return extra_state


def plan_start(stock: Callable[..., Any], cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
    extra_state, batches = stock(cfg, trainer, **kwargs)
    if (ours := _ours(trainer)) is not None:
        with ending_in_one_line():
            ours.start.plan(trainer.cfg, trainer.get_num_updates(), batches)
            ours.start.require_rate(trainer.lr_scheduler, trainer.cfg, batches)
        _planned.get([]).append(trainer)
    return extra_state, batches


def fail_before_start(
    stock: Callable[..., None], cfg: Any, main: Callable[..., None], **kwargs: Any
) -> None:
    chosen = CRITERION_REGISTRY.get(section(cfg, "criterion").get("_name"))
    is_ours = getattr(chosen, "is_from_fairseq_ot", False)
    stock(cfg, functools.partial(_run_to_the_end, main) if is_ours else main, **kwargs)


def _run_to_the_end(main: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """In each worker."""
    _planned.set([])
    main(*args, **kwargs)
    for trainer in _planned.get():
        with ending_in_one_line():
            _ours(trainer).start.after_run(trainer.get_num_updates())


def stop_when_out_of_memory(
    stock: Callable[..., Any], trainer: Trainer, samples: Any, raise_oom: bool = False
) -> Any:
    """The hungrier method would lose its longest sentences. No checkpoint may hold that loss."""
    if not os.environ.get(STOP_WHEN_OUT_OF_MEMORY):
        return stock(trainer, samples, raise_oom)
    try:
        return stock(trainer, samples, raise_oom=True)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        with ending_in_one_line(always=True):
            raise TrainingError("a batch ran out of memory") from None
