"""Patches of the task that a criterion of ours, `ours`, was built for."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from fairseq import checkpoint_utils, metrics

from fairseq_ot.errors import ending_in_one_line
from fairseq_ot.graphs.update import Updates

# The model for which each criterion has been given graphs, or none.
_CHOSEN: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def replay_graphs(
    stock: Callable[..., Any],
    ours: Any,
    sample: Any,
    model: Any,
    criterion: Any,
    optimizer: Any,
    update_num: int,
    ignore_grad: bool = False,
    **kwargs: Any,
) -> Any:
    def eager(model: Any) -> Any:
        return stock(sample, model, criterion, optimizer, update_num, ignore_grad, **kwargs)

    if criterion is ours and _CHOSEN.get(ours) != id(model):
        _CHOSEN[ours], ours.updates = id(model), Updates.if_wanted(model, ours, sample)
    if criterion is not ours or ours.updates is None:
        return eager(model)
    return ours.updates.train_step(eager, sample, optimizer, ignore_grad)


def count_updates(
    stock: Callable[..., Any],
    ours: Any,
    sample: Any,
    model: Any,
    criterion: Any,
    optimizer: Any,
    update_num: int,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Counting calls would be wrong under --update-freq and after a resume."""
    ours.set_num_updates(update_num)
    with ending_in_one_line(always=True):
        if ours.start.before_step(update_num):
            vars(checkpoint_utils.save_checkpoint).pop("best", None)
    # fairseq saves no criterion that lacks parameters, restores no task's state for training, and
    # resets its meters at each epoch. That leaves the optimizer to carry λ over a resume.
    if ours.monitor is not None:
        ours.monitor.store_in(optimizer)
    try:
        # The trainer would take a refusal for a crash, and save the whole model.
        with ending_in_one_line(always=True):
            return stock(sample, model, criterion, optimizer, update_num, *args, **kwargs)
    except StopIteration as error:
        # After NaN gradients it repeats the step under a detector, which trips over any
        # Transformer's encoder. That error would hide the true one.
        raise error.__context__ or error from None


def observe_logs(
    stock: Callable[..., None], ours: Any, logging_outputs: list[dict[str, Any]], criterion: Any
) -> None:
    """The sums go to the criterion's class, and λ lives in the instance."""
    stock(logging_outputs, criterion)
    if criterion is ours and ours.monitor is not None:
        for name, value in ours.monitor.observe(logging_outputs).items():
            metrics.log_scalar(name, value, 0)  # At the weight 0, the latest value is shown.


def observe_validation(
    stock: Callable[..., None], ours: Any, model: Any, stats: dict[str, Any], meters: Any
) -> None:
    stock(model, stats, meters)
    ours.start.after_validation(stats)
