"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.characters import CharacterNgrams
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.statistics import Statistics

# The n-grams of one character of a reference take about 400 bytes in chrF.
_BLOCK_CHARACTERS = 50_000

References = Sequence[Sequence[str]]


class SacreMetric:
    """A sacreBLEU metric, which holds the n-grams of one block of references at a time.

    sacreBLEU offers per-sentence statistics only through underscored methods, which its own
    significance tests use and which have been stable since 2.0.
    """

    def __init__(self, name: str, metric: BLEU | CHRF, references: References) -> None:
        self._name = name
        self._metric = metric
        self._references = references
        self._hold(slice(1))  # the signature counts the references
        self.signature = str(metric.get_signature())

    def statistics(self, systems: Sequence[Sequence[str]]) -> list[dict[str, Statistics]]:
        shape = (
            len(self._references[0]),
            len(self._metric._extract_corpus_statistics([""], None)[0]),
        )
        values = [np.empty(shape) for _ in systems]
        for block in _blocks(self._references):
            count = self._counter(block)
            for own, hypotheses in zip(values, systems, strict=True):
                own[block] = count(hypotheses[block])
        each = _bleu_of_each if isinstance(self._metric, BLEU) else _chrf_of_each
        return [{self._name: Statistics(own, self._combine, each)} for own in values]

    def _counter(self, block: slice) -> Callable[[Sequence[str]], Any]:
        """Gives the statistics of each of a block's outputs."""
        metric = self._metric
        if isinstance(metric, CHRF) and len(self._references) == 1:
            cased = metric._preprocess_segment
            ngrams = CharacterNgrams(list(map(cased, self._references[0][block])), metric.order)
            return lambda lines: ngrams.statistics(list(map(cased, lines)))
        self._hold(block)
        return lambda lines: metric._extract_corpus_statistics(lines, None)

    def _hold(self, block: slice) -> None:
        streams = [stream[block] for stream in self._references]
        self._metric._ref_cache = self._metric._cache_references(streams)

    def _combine(self, sums: list) -> float:
        return self._metric._compute_score_from_stats(sums).score


def bleu(references: References, options: ScoreOptions) -> SacreMetric:
    try:
        metric = BLEU(lowercase=options.lowercase, tokenize=options.tokenizer, force=True)
    except RuntimeError as error:
        extra = options.tokenizer.removesuffix("-mecab")
        raise UserError(
            f"BLEU needs MeCab for this language; run `pip install 'sacrebleu[{extra}]'`, "
            "or choose the tokenizer char (--tokenize, or score.tokenize in a recipe)"
        ) from error
    return SacreMetric("bleu", metric, references)


def chrf(references: References, options: ScoreOptions) -> SacreMetric:
    return SacreMetric("chrf", CHRF(lowercase=options.lowercase), references)


def _blocks(references: References) -> Iterator[slice]:
    start = size = 0
    for end, lines in enumerate(zip(*references, strict=True), 1):
        size += sum(len(line) + 1 for line in lines)
        if size >= _BLOCK_CHARACTERS or end == len(references[0]):
            yield slice(start, end)
            start, size = end, 0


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
