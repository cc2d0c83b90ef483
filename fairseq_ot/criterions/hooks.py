"""Every patch of fairseq's training command, each with its reason."""

import argparse
from collections.abc import Callable
from functools import wraps
from typing import Any

from fairseq import checkpoint_utils, metrics, options
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer
from torch.multiprocessing import ProcessExitedException

from fairseq_ot.criterions import resume
from fairseq_ot.criterions.start import Start
from fairseq_ot.errors import ending_in_one_line


def follow_trainer(ours: Any, task: Any) -> None:
    """The trainer reaches a criterion only through its task, so that is where we listen."""
    train_step, reduce_metrics = task.train_step, task.reduce_metrics
    post_validate = getattr(task, "post_validate", None)

    @wraps(train_step)
    def counting(
        sample: Any, model: Any, criterion: Any, optimizer: Any, update_num: int, *a: Any, **k: Any
    ) -> Any:
        # fairseq tells the task and the model the update count, but never the criterion. Counting
        # calls would be wrong under --update-freq and after a resume.
        ours.set_num_updates(update_num)
        ours.start.before_step(update_num)
        # It saves no criterion that lacks parameters, restores no task's state for training, and
        # resets its meters at each epoch. That leaves the optimizer to carry λ over a resume.
        if ours.monitor is not None:
            ours.monitor.store_in(optimizer)
        try:
            # The trainer would take a refusal for a crash, and save the whole model.
            with ending_in_one_line(always=True):
                return train_step(sample, model, criterion, optimizer, update_num, *a, **k)
        except StopIteration as error:
            # After NaN gradients it repeats the step under a detector, which trips over any
            # Transformer's encoder. That error would hide the true one.
            raise error.__context__ or error from None

    @wraps(reduce_metrics)
    def observing(logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        reduce_metrics(logging_outputs, criterion)
        # The sums over all workers go to the criterion's class, and λ lives in the instance.
        if criterion is ours and ours.monitor is not None:
            for name, value in ours.monitor.observe(logging_outputs).items():
                metrics.log_scalar(name, value, 0)  # At the weight 0, the latest value is shown.

    def validated(model: Any, stats: dict[str, Any], meters: Any) -> None:
        if post_validate is not None:
            post_validate(model, stats, meters)
        ours.start.after_validation(stats)

    task.train_step, task.reduce_metrics, task.post_validate = counting, observing, validated


def _ours(trainer: Trainer) -> Any:
    """The trainer's criterion; None if it is not one of ours."""
    criterion = trainer.get_criterion()
    return criterion if isinstance(getattr(criterion, "start", None), Start) else None


def _with_record(state_dict: Callable[..., Any]) -> Callable[..., Any]:
    """The trainer saves nothing of a criterion that has no parameters."""

    @wraps(state_dict)
    def saving(trainer: Trainer) -> dict[str, Any]:
        state = state_dict(trainer)
        if (ours := _ours(trainer)) is not None:
            state["extra_state"][resume.KEY] = resume.record(ours)
        return state

    return saving


def _checking_resume(load: Callable[..., Any]) -> Callable[..., Any]:
    """The trainer resumes under any flags, and compares new scores with the stored best."""

    @wraps(load)
    def loading(
        trainer: Trainer, path: str, reset_optimizer: bool = False, *a: Any, **k: Any
    ) -> Any:
        ours, is_stale = _ours(trainer), False
        saved = None if ours is None else resume.Saved.read(path, trainer)
        if saved is not None and reset_optimizer:  # fine-tuning
            ours.start.resume(0)
        elif saved is not None:
            with ending_in_one_line():
                is_stale = saved.resume(ours) or not saved.has_comparable_best(trainer)
        extra_state = load(trainer, path, reset_optimizer, *a, **k)
        if is_stale and "best" in extra_state:
            resume.measure_best_again(trainer, extra_state)
        return extra_state

    return loading


def _planning_start(load: Callable[..., Any]) -> Callable[..., Any]:
    """Only once a run has loaded its checkpoint and its data is its length known."""

    @wraps(load)
    def loading(cfg: Any, trainer: Trainer, **kwargs: Any) -> Any:
        extra_state, batches = load(cfg, trainer, **kwargs)
        if (ours := _ours(trainer)) is not None:
            with ending_in_one_line():
                ours.start.plan(trainer.cfg, trainer.get_num_updates(), batches)
        return extra_state, batches

    return loading


def _without_second_traceback(call_main: Callable[..., None]) -> Callable[..., None]:
    """A spawned worker that exits by itself has said why. Its parent would add a traceback."""

    @wraps(call_main)
    def calling(*args: Any, **kwargs: Any) -> None:
        try:
            call_main(*args, **kwargs)
        except ProcessExitedException as error:
            if error.exit_code != 1:
                raise
            raise SystemExit(1) from None

    return calling


def _with_criterions_help(parse: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq prints its help, and exits, before it has added the chosen criterion's flags."""

    @wraps(parse)
    def parsing(parser: argparse.ArgumentParser, input_args: Any = None, *a: Any, **k: Any) -> Any:
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("-h", "--help", action="store_true")
        early.add_argument("--criterion", nargs="?")
        asked, _ = early.parse_known_args(input_args)
        if asked.help and asked.criterion in CRITERION_REGISTRY:
            group = parser.add_argument_group(f"--criterion {asked.criterion}")
            CRITERION_REGISTRY[asked.criterion].add_args(group)
        return parse(parser, input_args, *a, **k)

    return parsing


options.parse_args_and_arch = _with_criterions_help(options.parse_args_and_arch)
Trainer.state_dict = _with_record(Trainer.state_dict)
Trainer.load_checkpoint = _checking_resume(Trainer.load_checkpoint)
checkpoint_utils.load_checkpoint = _planning_start(checkpoint_utils.load_checkpoint)
distributed_utils.call_main = _without_second_traceback(distributed_utils.call_main)
