"""Whether a gap would hold on other sentences (approximate randomization) and with other seeds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fairseq_ot.evaluation.statistics import Statistics, SystemScores

LEVEL = 0.05
TRIALS = 10_000
SEED = 12345  # sacreBLEU's, as is the number of trials, so that both draw the same shuffles
_DRAWS_PER_BLOCK = 1 << 20


class Outcome(NamedTuple):
    """A two-sided p-value, and the size of gap past which it would be under `LEVEL`."""

    p: float
    threshold: float


def signature(seeds: int) -> str:
    """Names what `significance` does for systems of up to this many seeds."""
    across = f"|across-seeds:paired-t|seeds:{seeds}" if seeds > 1 else ""
    return f"test:paired-ar|trials:{TRIALS}|seed:{SEED}{across}"


def significance(
    systems: Sequence[SystemScores], baselines: Sequence[SystemScores]
) -> dict[str, Outcome]:
    """By score name. Both sides hold one entry per seed, in the same order.

    Luck in the sentences and luck in the seeds can each fake a gap. So with several seeds a gap
    must pass a test of each, and the larger p-value counts. That never marks equal methods more
    often than the test that faces the greater noise.
    """
    outcomes = randomization(systems, baselines)
    if len(systems) == 1:
        return outcomes
    pairs = list(zip(systems, baselines, strict=True))
    for name, sentences in outcomes.items():
        seeds = paired_t([ours.scores[name] - theirs.scores[name] for ours, theirs in pairs])
        outcomes[name] = Outcome(*map(max, sentences, seeds))
    return outcomes


def paired_t(gaps: Sequence[float]) -> Outcome:
    """Student's test that the seeds' gaps have the mean 0."""
    from scipy.special import stdtr, stdtrit  # a third of a second that one seed does not need

    mean, error = abs(np.mean(gaps)), np.std(gaps, ddof=1) / len(gaps) ** 0.5
    if error == 0:
        return Outcome(float(mean == 0), 0.0)
    freedom = len(gaps) - 1
    p, critical = 2 * stdtr(freedom, -mean / error), stdtrit(freedom, 1 - LEVEL / 2)
    return Outcome(float(p), float(critical * error))


def randomization(
    systems: Sequence[SystemScores], baselines: Sequence[SystemScores]
) -> dict[str, Outcome]:
    """Approximate randomization of the gap between the two sides' means over seeds.

    A trial swaps the sides' outputs for each sentence with probability 1/2, in all seeds together,
    since seeds of one method agree on which sentences are hard. With d the observed gap and d* a
    trial's, p = (1 + #{|d*| ≥ |d|}) / (1 + trials). sacreBLEU has > for ≥, and so gives its
    smallest p to outputs that differ in one sentence or in none; here they get 1.
    """
    pairs = {
        name: [
            (ours.statistics[name], theirs.statistics[name])
            for ours, theirs in zip(systems, baselines, strict=True)
        ]
        for name in systems[0].statistics
    }
    size = len(next(iter(systems[0].statistics.values())).values)
    changes = [theirs.values - ours.values for seeds in pairs.values() for ours, theirs in seeds]
    columns = np.hstack(changes)
    # The first row swaps nothing, and gives the observed gap.
    moved = np.vstack([0 * columns[:1], *(swaps @ columns for swaps in _swaps(size))])
    parts = iter(np.hsplit(moved, np.cumsum([change.shape[1] for change in changes])))

    outcomes = {}
    for name, seeds in pairs.items():
        gaps = np.abs(np.mean([_gaps(*pair, next(parts)) for pair in seeds], axis=0))
        # The slack keeps rounding from breaking an exact tie.
        p = np.mean(gaps >= gaps[0] - 1e-10)
        outcomes[name] = Outcome(float(p), float(np.quantile(gaps[1:], 1 - LEVEL)))
    return outcomes


def _gaps(ours: Statistics, theirs: Statistics, moved: np.ndarray) -> np.ndarray:
    """`moved` is (trials, K): what each trial's swaps add to our sums, and take from theirs."""
    our_sums, their_sums = ours.values.sum(axis=0), theirs.values.sum(axis=0)
    return ours.score_each(our_sums + moved) - theirs.score_each(their_sums - moved)


def _swaps(size: int) -> Iterator[np.ndarray]:
    """Yield the (trials, size) choices of sentences to swap, in blocks, so memory stays flat."""
    generator = np.random.default_rng(SEED)
    rows = max(1, _DRAWS_PER_BLOCK // size)
    # NumPy draws 32 choices at a time, so only such blocks equal sacreBLEU's one large draw.
    step = 32 * max(1, rows // 32)
    for start in range(0, TRIALS, step):
        block = generator.integers(2, size=(min(step, TRIALS - start), size), dtype=bool)
        for first in range(0, len(block), rows):
            yield block[first : first + rows].astype(np.float64)
