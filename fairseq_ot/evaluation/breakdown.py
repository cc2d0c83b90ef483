"""Where a score comes from: by sentence length, and sentence by sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ot.evaluation.scripts import uncut_script
from fairseq_ot.evaluation.statistics import SystemScores

_MAX_BINS = 7
_MIN_SENTENCES = 20
# Best first, as judges of a single sentence.
_SENTENCE_METRICS = ("chrf", "rougeL", "bertscore", "bleu")


@dataclass(frozen=True)
class LengthBin:
    """Corpus BLEU of the sentences of `shortest` to `longest` words, both included."""

    shortest: int
    longest: int
    sentences: int
    bleu: float


@dataclass(frozen=True)
class Difference:
    """Both systems' scores on the sentence at `index`, which counts from 0."""

    index: int
    metric: str
    score: float
    baseline_score: float


def bleu_by_length(system: SystemScores, sentences: Sequence[str]) -> list[LengthBin]:
    """Group by the word count of `sentences`, the sources or the references; empty without BLEU.

    The bins depend on `sentences` alone, so all systems share them. There are none for a script
    whose spaces do not part words.
    """
    if "bleu" not in system.statistics or uncut_script(sentences):
        return []
    bleu = system.statistics["bleu"]
    lengths = np.array([len(sentence.split()) for sentence in sentences])
    bins = []
    for shortest, longest in _length_ranges(lengths):
        inside = bleu.values[(lengths >= shortest) & (lengths <= longest)]
        score = bleu.combine(inside.sum(axis=0).tolist())
        bins.append(LengthBin(shortest, longest, len(inside), score))
    return bins


def _length_ranges(lengths: np.ndarray) -> list[tuple[int, int]]:
    """Ranges of a round width. One too thin to give a stable BLEU joins its neighbour."""
    usual = np.quantile(lengths, 0.99)
    width = next((w for w in (2, 5, 10, 20, 50, 100) if w * _MAX_BINS >= usual), 200)
    ranges = []
    shortest = int(lengths.min())
    for longest in range(width, width * _MAX_BINS, width):
        inside = np.count_nonzero((lengths >= shortest) & (lengths <= longest))
        if min(inside, np.count_nonzero(lengths > longest)) >= _MIN_SENTENCES:
            ranges.append((shortest, longest))
            shortest = longest + 1
    return [*ranges, (shortest, int(lengths.max()))]


def most_different(
    system: SystemScores, baseline: SystemScores, count: int = 3
) -> list[Difference]:
    """The `count` largest gains, then the `count` largest losses: never one side alone."""
    metric = next(name for name in _SENTENCE_METRICS if name in system.statistics)
    ours, theirs = (
        each.score_each(each.values)
        for each in (system.statistics[metric], baseline.statistics[metric])
    )
    gain = ours - theirs
    gains = [i for i in np.argsort(-gain, kind="stable")[:count] if gain[i] > 0]
    losses = [i for i in np.argsort(gain, kind="stable")[:count] if gain[i] < 0]
    return [Difference(int(i), metric, float(ours[i]), float(theirs[i])) for i in gains + losses]
