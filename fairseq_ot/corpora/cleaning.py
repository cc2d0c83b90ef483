"""Choosing which examples to keep, one at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

FAULTS = ("empty", "too_long", "ratio")


def length_fault(lengths: Sequence[int], max_length: int, max_ratio: float | None) -> str | None:
    """Which of `FAULTS` unfits an example with these side lengths for training, if any."""
    shortest, longest = min(lengths), max(lengths)
    if shortest == 0:
        return "empty"
    if longest > max_length:
        return "too_long"
    if max_ratio is not None and longest > max_ratio * shortest:
        return "ratio"
    return None


def evenly(items: Iterable[T], count: int, limit: int | None) -> Iterator[T]:
    """Keep `limit` of the `count` items, evenly spaced.

    Corpora are sorted by date or by origin, so their first lines are no fair sample.
    """
    if limit is None or limit >= count:
        return iter(items)
    return (item for index, item in enumerate(items) if index * limit % count < limit)
