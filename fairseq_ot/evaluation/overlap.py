"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.statistics import Statistics


class SacreMetric:
    """A sacreBLEU metric with its references cached.

    sacreBLEU offers per-sentence statistics only through two underscored methods, which its own
    significance tests use and which have been stable since 2.0.
    """

    def __init__(self, name: str, metric: BLEU | CHRF) -> None:
        self._name = name
        self._metric = metric
        self.signature = str(metric.get_signature())

    def statistics(self, hypotheses: Sequence[str]) -> dict[str, Statistics]:
        values = self._metric._extract_corpus_statistics(hypotheses, None)
        each = _bleu_of_each if isinstance(self._metric, BLEU) else _chrf_of_each
        return {self._name: Statistics(np.array(values, dtype=np.float64), self._combine, each)}

    def _combine(self, sums: list) -> float:
        return self._metric._compute_score_from_stats(sums).score


def bleu(references: Sequence[Sequence[str]], options: ScoreOptions) -> SacreMetric:
    try:
        metric = BLEU(
            lowercase=options.lowercase,
            tokenize=options.tokenizer,
            force=True,
            references=references,
        )
    except RuntimeError as error:
        extra = options.tokenizer.removesuffix("-mecab")
        raise UserError(
            f"BLEU needs MeCab for this language; run `pip install 'sacrebleu[{extra}]'`, "
            "or choose the tokenizer char (--tokenize, or score.tokenize in a recipe)"
        ) from error
    return SacreMetric("bleu", metric)


def chrf(references: Sequence[Sequence[str]], options: ScoreOptions) -> SacreMetric:
    return SacreMetric("chrf", CHRF(lowercase=options.lowercase, references=references))


# A significance test scores 20,000 shuffles for each seed, and sacreBLEU takes them one at a time.
def _bleu_of_each(sums: np.ndarray) -> np.ndarray:
    """Columns: the output's length, the reference's, and the matches and the n-grams by order."""
    length, wanted, matches, ngrams = sums[:, 0], sums[:, 1], sums[:, 2:6], sums[:, 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(axis=1))
    precision = np.log(smoothed / np.maximum(ngrams, 1)).mean(axis=1)
    brevity = np.minimum(1 - wanted / np.maximum(length, 1), 0)
    return 100 * np.exp(precision + brevity) * (matches.any(axis=1) & ngrams.all(axis=1))


def _chrf_of_each(sums: np.ndarray) -> np.ndarray:
    """Columns, for each order in turn: the output's n-grams, the reference's, and the matches."""
    ours, theirs, matches = sums[:, 0::3], sums[:, 1::3], sums[:, 2::3]
    orders = np.maximum(((ours > 0) & (theirs > 0)).sum(axis=1), 1)
    precision, recall = ((matches / np.maximum(n, 1)).sum(axis=1) / orders for n in (ours, theirs))
    weight = CHRF.BETA**2
    return 100 * (1 + weight) * precision * recall / np.maximum(weight * precision + recall, 1e-300)
