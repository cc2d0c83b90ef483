"""How far one system is from another, in score and in training time, on the seeds of both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fairseq_ot.reporting.results import Comparison, Ensembles, Results, Row, Training
from fairseq_ot.reporting.systems import first_baseline, paired, system_name


@dataclass(frozen=True)
class Gap:
    """A system's score less that of the system `against`.

    `by_seed` is empty if they share no seed, and `size` is then between all their seeds' means.
    `p` is None if the gap was not tested, and `threshold` if the test gave none.
    """

    against: str
    size: float
    by_seed: list[float]
    p: float | None
    threshold: float | None


def score_gap(results: Results, ours: Sequence[Row], theirs: Sequence[Row], key: str) -> Gap | None:
    """Between two systems' rows of one split; None if either lacks the score."""
    ours, theirs = ([row for row in side if key in row.scores] for side in (ours, theirs))
    if not (ours and theirs):
        return None
    by_seed = [a.scores[key] - b.scores[key] for a, b in paired(ours, theirs)]
    means = [fmean(row.scores[key] for row in side) for side in (ours, theirs)]
    size = fmean(by_seed) if by_seed else means[0] - means[1]
    against, test = system_name(theirs[0]), _comparison(results, ours[0], theirs[0])
    if test is None:
        return Gap(against, size, by_seed, None, None)
    return Gap(against, size, by_seed, test.p_values.get(key), test.thresholds.get(key))


def _comparison(results: Results, ours: Row, theirs: Row) -> Comparison | None:
    wanted, baseline = (ours.split, system_name(ours), system_name(theirs)), first_baseline(results)
    for each in results.comparisons + results.control_comparisons:
        if (each.split, system_name(each), each.against or baseline) == wanted:
            return each
    return None


def used_bootstrap(results: Results) -> bool:
    """Version 0.1 made its p-values with a bootstrap that is one-sided in either direction."""
    return "paired-bootstrap" in results.signatures.get("significance", "")


def unseen_part(results: Results) -> Results:
    """The same results on the sentences that are not in the training text, where some are."""

    def tests(comparisons: list[Comparison]) -> list[Comparison]:
        return [replace(each, p_values=each.unseen_p_values, thresholds={}) for each in comparisons]

    return replace(
        results,
        rows=[replace(row, scores=row.unseen.scores) for row in results.rows if row.unseen],
        comparisons=tests(results.comparisons),
        control_comparisons=tests(results.control_comparisons),
    )


def ensemble_part(results: Results) -> Results:
    """The ensembles as results of their own, in which each system has one model."""
    own = results.ensembles or Ensembles({}, [])
    return Results(own.rows, baseline=results.baseline, comparisons=own.comparisons)


@dataclass(frozen=True)
class Cost:
    """One system's training beside another's.

    `ratios` are of time, one for each shared seed, by the `clock` that all of them recorded.
    `chunked` is 1 if only ours had the chunked loss, whose saving then hides part of its term's
    cost, −1 if only theirs had it, and otherwise 0.
    """

    ratios: list[float]
    clock: str
    updates: tuple[float, float]
    chunked: int

    @property
    def ratio(self) -> float:
        return fmean(self.ratios)

    @property
    def per_update(self) -> float:
        return self.ratio * self.updates[1] / self.updates[0]


def training_cost(results: Results, system: str, against: str | None) -> Cost | None:
    """None unless both have a training that ran to its end, and whose time is known."""
    pairs = [(a, b) for a, b in _finished(results, system, against) if a.seconds and b.seconds]
    if not pairs:
        return None
    on_cpu = all(run.cpu_seconds for pair in pairs for run in pair)

    def seconds(run: Training) -> float:
        return run.cpu_seconds if on_cpu and run.cpu_seconds else run.seconds

    return Cost(
        [seconds(a) / seconds(b) for a, b in pairs],
        "CPU" if on_cpu else "wall-clock",
        _mean_updates(pairs),
        pairs[0][0].chunked_loss - pairs[0][1].chunked_loss,
    )


def training_lengths(results: Results, system: str, against: str) -> tuple[float, float] | None:
    """The mean updates of each, or None unless both have a training that ran to its end."""
    return _mean_updates(pairs) if (pairs := _finished(results, system, against)) else None


def _finished(results: Results, *names: str | None) -> list[tuple[Training, Training]]:
    ended = [run for run in results.trainings if run.updates and not run.diverged_at]
    ours, theirs = ([run for run in ended if system_name(run) == name] for name in names)
    return paired(ours, theirs) or list(zip(ours, theirs, strict=False))


def _mean_updates(pairs: list[tuple[Training, Training]]) -> tuple[float, float]:
    return fmean(a.updates for a, _ in pairs), fmean(b.updates for _, b in pairs)
