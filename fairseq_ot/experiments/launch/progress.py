"""Telling the user what is going on, on standard error: bars on a terminal, else plain lines."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fairseq_ot.reporting.tables import duration_text

Update = Callable[[str, float | None], None]
"""Takes a status, and the share that is done if it is known."""

_SECONDS_TO_FIRST_LINE = 60
_SECONDS_BETWEEN_LINES = 1800


class TimeLeft:
    """An estimate from the pace since the work was first seen to move.

    That leaves out the start-up, and whatever a resumed training had done before.
    """

    def __init__(self) -> None:
        self._done: float | None = None
        self._start: tuple[float, float] | None = None
        self._end: float | None = None

    def seconds(self, done: float, now: float) -> float | None:
        if self._done is not None and done != self._done:
            if self._start is None or done < self._done:
                self._start, self._end = (done, now), None
            else:
                first, then = self._start
                self._end = now + (now - then) * (1 - done) / (done - first)
        self._done = done
        return None if self._end is None else max(0.0, self._end - now)


class Display:
    """May be used from several threads."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._lock = threading.Lock()
        self.expect({})

    def expect(self, parts: Mapping[str, tuple[float, float]]) -> None:
        """Name the tasks that make up the whole study, each with its size and its share done."""
        self._parts, self._whole = dict(parts), TimeLeft()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    @contextmanager
    def task(self, name: str, part: str | None = None) -> Iterator[Update]:
        """Show a bar for the length of the block. A log gets a line at each tenth instead.

        Where tenths take long, it also gets one after a minute, and then every half hour.
        `part` is the task's name in `expect`.
        """
        self.say(name)
        bar = self.bars.add_task(name, total=None, status="")
        tenths, left, due = 0, TimeLeft(), time.monotonic() + _SECONDS_TO_FIRST_LINE

        def update(status: str, done: float | None) -> None:
            nonlocal tenths, due
            now = time.monotonic()
            seconds = None if done is None else left.seconds(done, now)
            if seconds is not None:
                status += f", about {duration_text(seconds)} left"
            if done is not None and (whole := self._advance(part, done, now)) is not None:
                # The last model runs alone, so the study's pace falls below what it was.
                status += f", {duration_text(max(whole, seconds or 0))} left for the whole study"
            self.bars.update(bar, status=status, completed=done, total=None if done is None else 1)
            if not self.bars.disable or done is None:
                return
            if tenths < int(done * 10) < 10 or (seconds is not None and now > due):
                tenths = int(done * 10)
                due = due if seconds is None else now + _SECONDS_BETWEEN_LINES
                self.say(f"{name}: {done:.0%}, {status}")

        try:
            yield update
        finally:
            self.bars.remove_task(bar)
            self._advance(part, 1, time.monotonic())

    def _advance(self, part: str | None, done: float, now: float) -> float | None:
        """The seconds left for all parts, if there are several."""
        if part is None or part not in self._parts or len(self._parts) < 2:
            return None
        with self._lock:
            size, before = self._parts[part]
            self._parts[part] = (size, max(before, min(1, done)))
            parts = self._parts.values()
            share = sum(size * done for size, done in parts) / sum(size for size, _ in parts)
            return self._whole.seconds(share, now)
