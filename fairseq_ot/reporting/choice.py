"""What a run is judged on, and which of each method's settings speaks for it."""

import math
from collections.abc import Sequence

from fairseq_ot.reporting import temperature
from fairseq_ot.reporting.results import Results, Row
from fairseq_ot.reporting.systems import (
    VALID,
    OfSystem,
    by_split_and_system,
    first_baseline,
    grouped,
    mean_of,
    plain_rows,
    score_keys,
    system_name,
)


class Choice:
    """The `split` and the score `key` that decide, and the settings that validation chooses.

    The split and the key are fixed before any score is looked at. Either is empty if there is none.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        sampled = temperature.chosen_rows(results)
        self.splits = by_split_and_system(plain_rows(results) or sampled)
        # A further test set decides only if the recipe's `splits` asks for it in place of test.
        asked = [name for name in results.settings.get("splits", []) if name != VALID]
        self.split = next(
            (s for s in ("test", *asked, VALID, *self.splits) if s in self.splits), ""
        )
        self.systems = self.splits.get(self.split, {})
        keys = score_keys(row.scores for rows in self.systems.values() for row in rows)
        self.key = temperature.deciding_score(results) if sampled else next(iter(keys), "")
        self.tried = grouped(self.systems, lambda name: self.systems[name][0].method)
        """Each method's systems."""
        valid = self.splits.get(VALID, {})
        self.contenders = {
            method: [self._best(names, valid)] if valid.keys() >= set(names) else names
            for method, names in self.tried.items()
        }
        """Each method's chosen system, or all of them if there are no validation scores."""

    @property
    def baseline(self) -> str | None:
        """Without validation scores it is the best, so that a gain must hold against them all."""
        names = self.contenders.get(self.results.baseline or "")
        return self._best(names, self.systems) if names else first_baseline(self.results)

    @property
    def chosen(self) -> list[str]:
        """The systems that validation preferred to others of their methods."""
        return [
            names[0]
            for method, names in self.contenders.items()
            if len(names) < len(self.tried[method])
        ]

    def control(self, system: OfSystem) -> str | None:
        """A chosen system meets its control's chosen one. Any other meets it at its own values."""
        method = self.results.methods.get(system.method)
        if not (method and method.control in self.tried and method.control != system.method):
            return None
        theirs = self.contenders[method.control]
        if len(theirs) == 1 and self.contenders.get(system.method) == [system_name(system)]:
            return theirs[0]
        fitting = [
            name
            for name in self.tried[method.control]
            if all(system.swept.get(k, v) == v for k, v in self.systems[name][0].swept.items())
        ]
        return self._best(fitting, self.splits.get(VALID, self.systems)) if fitting else None

    def diverged(self, system: str) -> list[int]:
        """The seeds that the system's scores leave out."""
        runs = self.results.trainings
        return [run.seed for run in runs if run.diverged_at and system_name(run) == system]

    def _best(self, names: Sequence[str], systems: dict[str, list[Row]]) -> str:
        """By the mean over the seeds that all have, if any. The first wins a tie."""
        shared = set.intersection(*({row.seed for row in systems.get(n, [])} for n in names))

        def level(name: str) -> float:
            rows = [row for row in systems.get(name, []) if row.seed in shared or not shared]
            mean = mean_of(rows, self.key)
            return -math.inf if math.isnan(mean) else mean

        return max(names, key=level)
