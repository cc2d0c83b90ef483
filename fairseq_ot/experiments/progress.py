"""Telling the user what is going on, on standard error: bars on a terminal, else plain lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

Update = Callable[[str, float | None], None]
"""Takes a status, and the share that is done if it is known."""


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

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def task(self, name: str) -> Iterator[Update]:
        """Show a bar for the length of the block. A log gets a line at each tenth instead."""
        self.say(name)
        bar = self.bars.add_task(name, total=None, status="")
        tenths = 0

        def update(status: str, done: float | None) -> None:
            nonlocal tenths
            self.bars.update(bar, status=status, completed=done, total=None if done is None else 1)
            if self.bars.disable and done is not None and tenths < int(done * 10) < 10:
                tenths = int(done * 10)
                self.say(f"{name}: {done:.0%}, {status}")

        try:
            yield update
        finally:
            self.bars.remove_task(bar)
