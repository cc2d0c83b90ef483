"""Whether a gap would hold on other sentences (sacreBLEU's bootstrap) and with other seeds."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairseq_ot.evaluation.statistics import SystemScores

RESAMPLES = 2000
SEED = 12345  # sacreBLEU's, so that both draw the same resamples
_DRAWS_PER_BLOCK = 1 << 18


def signature(seeds: int) -> str:
    """Names what `significance` does for systems of this many seeds."""
    across = f"|across-seeds:paired-t|seeds:{seeds}" if seeds > 1 else ""
    return f"test:paired-bootstrap|resamples:{RESAMPLES}|seed:{SEED}{across}"


def significance(
    systems: Sequence[SystemScores], baselines: Sequence[SystemScores]
) -> dict[str, float]:
    """P-values by score name. Both sides hold one entry per seed, in the same order.

    With several seeds a gap must pass both tests, so its p-value is the larger one.
    """
    p_values = paired_bootstrap(systems, baselines)
    if len(systems) == 1:
        return p_values
    pairs = list(zip(systems, baselines, strict=True))
    return {
        name: max(p, _paired_t([ours.scores[name] - base.scores[name] for ours, base in pairs]))
        for name, p in p_values.items()
    }


def _paired_t(gaps: Sequence[float]) -> float:
    """The two-sided p-value of Student's test that the seeds' gaps have the mean 0."""
    from scipy.special import stdtr  # a third of a second that one seed does not need

    mean, error = abs(np.mean(gaps)), np.std(gaps, ddof=1) / len(gaps) ** 0.5
    if error == 0:
        return float(mean == 0)
    return float(2 * stdtr(len(gaps) - 1, -mean / error))


def paired_bootstrap(
    systems: Sequence[SystemScores], baselines: Sequence[SystemScores]
) -> dict[str, float]:
    """P-values, by score name, for the gap between the mean of `systems` and that of `baselines`.

    Each side holds one entry per seed. With d the observed gap and d* the gap on a resample of the
    sentences, p = (1 + #{|d*| − mean|d*| ≥ |d|}) / (1 + resamples). sacreBLEU has > for ≥, which
    calls two identical outputs significantly different; here they get 1.

    Only sentences are resampled: the test says nothing of how other seeds would have turned out.
    """
    runs = [*systems, *baselines]
    names = list(runs[0].statistics)
    size = len(runs[0].statistics[names[0]].values)
    if size == 1:
        return dict.fromkeys(names, 1.0)  # every resample is the test set itself

    blocks: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for counts in _resample_counts(size):
        for name in names:
            each = [run.statistics[name] for run in runs]
            blocks[name].append(np.array([one.score_each(counts @ one.values) for one in each]))

    p_values = {}
    for name in names:
        observed = _gap(np.array([run.statistics[name].score for run in runs]), len(systems))
        resampled = _gap(np.concatenate(blocks[name], axis=1), len(systems))
        # The slack keeps rounding in the means from breaking an exact tie.
        extreme = np.count_nonzero(resampled - resampled.mean() >= observed - 1e-10)
        p_values[name] = (1 + int(extreme)) / (1 + RESAMPLES)
    return p_values


def _gap(scores: np.ndarray, systems: int) -> np.ndarray:
    return np.abs(scores[:systems].mean(axis=0) - scores[systems:].mean(axis=0))


def _resample_counts(size: int) -> Iterator[np.ndarray]:
    """Yield (resamples, size) blocks: how often each sentence is drawn. Memory stays flat."""
    generator = np.random.default_rng(SEED)
    step = max(1, _DRAWS_PER_BLOCK // size)
    for start in range(0, RESAMPLES, step):
        draws = generator.integers(size, size=(min(step, RESAMPLES - start), size))
        yield np.array([np.bincount(row, minlength=size) for row in draws], dtype=np.float64)
