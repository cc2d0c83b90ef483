"""Per-sentence statistics, from which any subset or resample of a test set is scored cheaply."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Statistics:
    """One metric's view of one system.

    `values` is (sentences, K). Its rows add up: `combine` turns the K column sums over any
    sentences into their score, on a 0–100 scale.
    """

    values: np.ndarray
    combine: Callable[[list[float]], float]

    @classmethod
    def of_mean(cls, sentence_scores: np.ndarray) -> "Statistics":
        """Statistics of a metric that is the mean of (sentences,) scores."""
        values = np.stack([sentence_scores, np.ones_like(sentence_scores)], axis=1)
        return cls(values.astype(np.float64), _ratio)

    @property
    def score(self) -> float:
        return self.combine(self.values.sum(axis=0).tolist())

    def score_each(self, sums: np.ndarray) -> np.ndarray:
        """Score (R, K) column sums; gives (R,)."""
        return np.array([self.combine(row) for row in sums.tolist()])


@dataclass(frozen=True)
class SystemScores:
    """One system's statistics by score name, such as bleu, rouge1 or rougeLsum."""

    statistics: dict[str, Statistics]

    @property
    def scores(self) -> dict[str, float]:
        return {name: statistics.score for name, statistics in self.statistics.items()}


def _ratio(sums: list[float]) -> float:
    return sums[0] / sums[1]
