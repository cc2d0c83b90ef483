"""What the simulated device was asked to do."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Ledger:
    launches: Counter = field(default_factory=Counter)
    """By operator. Views and bare allocations launch nothing."""
    waits: Counter = field(default_factory=Counter)
    """By the package that made the host wait, the place in it, and the reason."""

    def waits_in(self, package):
        return {key[1:]: count for key, count in self.waits.items() if key[0] == package}


_OPEN = []


@contextmanager
def counting():
    _OPEN.append(Ledger())
    try:
        yield _OPEN[-1]
    finally:
        _OPEN.pop()


def note_launch(name):
    if _OPEN:
        _OPEN[-1].launches[name] += 1


def note_wait(reason):
    if _OPEN:
        _OPEN[-1].waits[(*_caller(), reason)] += 1


def _caller():
    """The innermost frame that is not torch's or the simulator's."""
    frame = sys._getframe()
    while (name := frame.f_globals["__name__"]).startswith((__package__, "torch.")):
        frame = frame.f_back
    return name.partition(".")[0], f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
