"""Every patch of fairseq's trainer, each with its reason."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from fairseq import metrics
from fairseq.distributed import utils as distributed_utils
from torch.multiprocessing import ProcessExitedException

from fairseq_ot.errors import ending_in_one_line


def follow_trainer(ours: Any, task: Any) -> None:
    """The trainer reaches a criterion only through its task, so that is where we listen."""
    train_step, reduce_metrics = task.train_step, task.reduce_metrics

    @wraps(train_step)
    def counting(
        sample: Any, model: Any, criterion: Any, optimizer: Any, update_num: int, *a: Any, **k: Any
    ) -> Any:
        # fairseq tells the task and the model the update count, but never the criterion. Counting
        # calls would be wrong under --update-freq and after a resume.
        ours.set_num_updates(update_num)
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

    task.train_step, task.reduce_metrics = counting, observing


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


distributed_utils.call_main = _without_second_traceback(distributed_utils.call_main)
