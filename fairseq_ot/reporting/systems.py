"""Grouping a run's records by system, across seeds."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any, Protocol, TypeVar

from fairseq_ot.reporting.results import Results, Row

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

VALID = "valid"
"""The one split that may choose anything. Every other is a test set, whatever its name."""


class OfSystem(Protocol):
    method: str
    swept: dict[str, Any]


class OfSeed(Protocol):
    seed: int


S = TypeVar("S", bound=OfSeed)


def system_name(record: OfSystem) -> str:
    """Such as `sfot-c (ot-weight 0.1)`. Records of one system, and no others, share it."""
    return name_of(record.method, record.swept)


def name_of(method: str, swept: dict[str, Any]) -> str:
    values = ", ".join(f"{key} {value_text(swept[key])}" for key in sorted(swept))
    return f"{method} ({values})" if values else method


def value_text(value: Any) -> str:
    """A recipe may write 1 in one place and 1.0 in another."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def method_flags(results: Results, method: str) -> dict[str, Any]:
    """The flags that set a method apart, where the results have the recipe's settings."""
    return results.settings.get("method_flags", {}).get(method) or {}


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_split_and_system(rows: Iterable[Row]) -> dict[str, dict[str, list[Row]]]:
    splits = grouped(rows, lambda row: row.split)
    return {split: grouped(each, system_name) for split, each in splits.items()}


def plain_rows(results: Results) -> list[Row]:
    """The rows that are not part of a temperature sweep."""
    return [row for row in results.rows if row.inverse_temperature is None]


def first_baseline(results: Results) -> str | None:
    return next((system_name(row) for row in results.rows if row.method == results.baseline), None)


def paired(ours: Iterable[S], theirs: Iterable[S]) -> list[tuple[S, S]]:
    """Two systems' records side by side, on the seeds that both have."""
    by_seed = {record.seed: record for record in theirs}
    return [(record, by_seed[record.seed]) for record in ours if record.seed in by_seed]


def score_keys(scores: Iterable[dict[str, float]]) -> list[str]:
    return list(dict.fromkeys(key for each in scores for key in each))


def values_of(rows: Sequence[Row], key: str) -> list[float]:
    return [row.scores[key] for row in rows if key in row.scores]


def mean_of(rows: Sequence[Row], key: str) -> float:
    """NaN where no row has the score; plots leave a gap there."""
    return fmean(values_of(rows, key) or [float("nan")])
