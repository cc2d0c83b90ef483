"""What a patch is, and how it is switched off."""

import functools
import os
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

# A list of groups, with commas between them, or "all".
SWITCH = "FAIRSEQ_OT_PATCHES_OFF"
# The one group that stays on. Its patches act only under a criterion of ours, or in a recipe.
NEEDED = "needed"
# Where a target begins so, it is a method of the one task that a criterion of ours is built for.
TASK = "task."

_switched_off: ContextVar[tuple[str, ...]] = ContextVar("patches_off", default=())


class Patch(NamedTuple):
    """`replacement` is called in place of `target`, with fairseq's function before the arguments.

    A patch of the task gets the criterion too, after that function.
    """

    target: str
    replacement: Callable[..., Any]
    group: str
    reason: str

    @property
    def is_on(self) -> bool:
        return self.group == NEEDED or {"all", self.group}.isdisjoint(groups_off())

    def install(self) -> None:
        owner, _, name = self.target.rpartition(".")
        self.install_on(pkgutil.resolve_name(owner), name)

    def install_on(self, owner: Any, name: str, *given: Any) -> None:
        stock = getattr(owner, name)

        @functools.wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not self.is_on:
                return stock(*args, **kwargs)
            return self.replacement(stock, *given, *args, **kwargs)

        setattr(owner, name, patched)


def groups_off() -> list[str]:
    return [*os.environ.get(SWITCH, "").replace(",", " ").split(), *_switched_off.get()]


@contextmanager
def switched_off(*groups: str) -> Iterator[None]:
    """fairseq's own code in place of these groups, for a test or a benchmark to compare with."""
    token = _switched_off.set((*_switched_off.get(), *groups))
    try:
        yield
    finally:
        _switched_off.reset(token)


stock_optimizers = functools.partial(switched_off, "optimizer")
