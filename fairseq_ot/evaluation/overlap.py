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
        return {self._name: Statistics(np.array(values, dtype=np.float64), self._combine)}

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
            "or choose the tokenizer `char`"
        ) from error
    return SacreMetric("bleu", metric)


def chrf(references: Sequence[Sequence[str]], options: ScoreOptions) -> SacreMetric:
    return SacreMetric("chrf", CHRF(lowercase=options.lowercase, references=references))
