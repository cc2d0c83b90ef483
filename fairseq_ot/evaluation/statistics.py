"""Per-sentence statistics, from which any subset or shuffle of a test set is scored cheaply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Statistics:
    """One metric's view of one system.

    `values` is (sentences, K). Its rows add up: `combine` turns the K column sums over any
    sentences into their score, on a 0–100 scale. `score_each` does so for (R, K) sums at once.
    """

    values: np.ndarray
    combine: Callable[[list[float]], float]
    score_each: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of_mean(cls, sentence_scores: np.ndarray) -> "Statistics":
        """Statistics of a metric that is the mean of (sentences,) scores."""
        values = np.stack([sentence_scores, np.ones_like(sentence_scores)], axis=1)
        return cls(values.astype(np.float64), lambda sums: sums[0] / sums[1], _ratios)

    @property
    def score(self) -> float:
        return self.combine(self.values.sum(axis=0).tolist())


@dataclass(frozen=True)
class SystemScores:
    """One system's statistics by score name, such as bleu, rouge1 or rougeLsum."""

    statistics: dict[str, Statistics]

    @property
    def scores(self) -> dict[str, float]:
        return {name: statistics.score for name, statistics in self.statistics.items()}

    def on(self, sentences: Sequence[int]) -> "SystemScores":
        """The same system on a part of the test set."""
        rows = list(sentences)
        return SystemScores(
            {name: replace(own, values=own.values[rows]) for name, own in self.statistics.items()}
        )


def _ratios(sums: np.ndarray) -> np.ndarray:
    return sums[:, 0] / sums[:, 1]
