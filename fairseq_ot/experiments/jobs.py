"""Working through the runs, several at once."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot

T = TypeVar("T")


def run_jobs(
    context: Context, runs: Sequence[T], slots: Sequence[Slot], work: Callable[[T, Slot], None]
) -> None:
    """Do `work` for every run, in one thread per slot.

    After a failure no further run starts, since it would probably fail in the same way. Those
    under way may have hours behind them, and finish. An interrupt stops them all.
    """
    waiting: queue.SimpleQueue[T | None] = queue.SimpleQueue()
    for item in [*runs, *[None] * len(slots)]:
        waiting.put(item)
    failures: list[Exception] = []

    def serve(slot: Slot) -> None:
        while not failures and (run := waiting.get()):
            try:
                work(run, slot)
            except Exception as error:
                failures.append(error)
                if isinstance(error, UserError) and len(slots) > 1:
                    context.display.say(f"{error}\nThe other jobs under way will finish first.")

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            list(pool.map(serve, slots))
        except BaseException:
            context.supervisor.stop()
            raise
    if failures:
        raise failures[0]
