"""How long a run is, and whether its schedule leaves it a learning rate."""

import copy
import logging
import math
from collections.abc import Sized
from typing import Any

from fairseq_ot.errors import TrainingError

logger = logging.getLogger(__name__)

_SAMPLES = 200
# A rate below this share of --lr counts as 0: float32 weights would hardly move.
_IDLE = 1e-6


def run_length(optimization: Any, batches: Sized) -> float:
    """The updates that a run with these batches in an epoch is to make; infinite if unlimited."""
    *early, late = optimization.update_freq
    frequencies = [*early, *[late] * optimization.max_epoch][: optimization.max_epoch]
    by_epochs = sum(math.ceil(len(batches) / each) for each in frequencies)
    return min(optimization.max_update or math.inf, by_epochs or math.inf)


def check_rates(schedule: Any, run: Any, done: int, batches: Sized) -> None:
    """Refuse a run whose rate would be 0 for most of the updates after those that are `done`."""
    limits = run.optimization
    length = run_length(limits, batches)
    stops_when_idle = run.checkpoint.patience > 0 or limits.stop_min_lr >= 0
    if stops_when_idle or math.isinf(length):
        return
    idle, share = _idle(schedule, limits, batches, done, int(length))
    if share <= 0.1:
        return
    has_total = hasattr(schedule, "total_num_update")
    message = (
        f"the learning rate would be 0 or next to it from update {idle[0]:,} on, for {share:.0%} "
        f"of the updates up to {int(length):,}; "
        + (f"set --total-num-update to {int(length)}" if has_total else "let it decay more slowly")
        + ", or train for less long"
    )
    if share > 0.5:
        raise TrainingError(message)
    logger.warning(message)


def check_start(schedule: Any, limits: Any, batches: Sized, start: int) -> None:
    """Refuse a criterion that would start once the rate is 0, and so would train nothing."""
    length = run_length(limits, batches)
    end = 2 * start + _SAMPLES if math.isinf(length) else int(length)
    if _idle(schedule, limits, batches, start, end)[1] == 1:
        raise TrainingError(
            f"the learning rate is 0 or next to it by update {start:,}, where the criterion "
            "starts, so the model would be trained by cross-entropy alone; start it sooner, or "
            "let the rate decay more slowly"
        )


def _idle(
    schedule: Any, limits: Any, batches: Sized, first: int, end: int
) -> tuple[list[int], float]:
    """Of an even sample of the updates up to `end`, those without a rate, and their share."""
    if first >= end or not _can_be_rehearsed(schedule):
        return [], 0
    updates = range(first, end, math.ceil((end - first) / _SAMPLES))
    rates = _rehearse(schedule, updates, math.ceil(len(batches) / limits.update_freq[-1]))
    least = _IDLE * max(limits.lr)
    # A warm-up may begin at 0.
    idle = [update for update, rate in zip(updates, rates, strict=True) if rate < least and update]
    return idle, len(idle) / len(updates)


def _can_be_rehearsed(schedule: Any) -> bool:
    """A user's schedule may do anything when it is called, and pass_through has several rates."""
    module = type(schedule).__module__
    return module.startswith(("fairseq.", "fairseq_ot.")) and not module.endswith("pass_through")


class _Rate:
    """What a schedule needs of an optimizer."""

    def __init__(self, rate: float) -> None:
        self._rate = rate

    def get_lr(self) -> float:
        return self._rate

    def set_lr(self, rate: float) -> None:
        self._rate = rate


def _rehearse(schedule: Any, updates: range, per_epoch: int) -> list[float]:
    """The rates of these updates, from a copy of the schedule."""
    schedule, rates, epoch = copy.copy(schedule), [], -1
    schedule.optimizer = _Rate(schedule.optimizer.get_lr())
    for update in updates:
        if update // per_epoch != epoch:
            epoch = update // per_epoch
            schedule.step_update(epoch * per_epoch)
            schedule.step_begin_epoch(epoch + 1)
        rates.append(schedule.step_update(update))
    return rates
