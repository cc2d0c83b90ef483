"""Patches of fairseq's optimizers. The arithmetic is in `fairseq_ot.optim`."""

import functools
from collections.abc import Callable
from typing import Any

import fairseq


def where_it_applies(ours: Callable[..., Any]) -> Callable[..., Any]:
    """Call `ours`, and fairseq's method if that returns NotImplemented.

    Only in the fairseq that `setup` builds: a user's own may have changed these methods.
    """

    @functools.wraps(ours)
    def replacement(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = ours(*args, **kwargs) if "+ot" in fairseq.__version__ else NotImplemented
        return stock(*args, **kwargs) if result is NotImplemented else result

    return replacement
