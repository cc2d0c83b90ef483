"""The answer of a run in plain sentences: what helped, by how much, how surely, at what cost."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fairseq_ot.evaluation.significance import LEVEL, paired_t
from fairseq_ot.reporting import temperature
from fairseq_ot.reporting.gaps import (
    Cost,
    Gap,
    score_gap,
    training_cost,
    unseen_part,
    used_bootstrap,
)
from fairseq_ot.reporting.results import Results, Row
from fairseq_ot.reporting.systems import (
    baseline_name,
    by_split_and_system,
    control_name,
    is_validation,
    listed,
    mean_of,
    plain_rows,
    score_keys,
    system_name,
)
from fairseq_ot.reporting.table import p_value_text, score_name
from fairseq_ot.reporting.tables import SMOKE_NOTICE, unofficial_facts

# Two trainings whose updates differ by less than this share are equally long.
_SAME_LENGTH = 0.02
# A model that repeats one common word scores a few tenths.
_LEAST_BLEU = 1


def verdict(results: Results) -> list[str]:
    """Short paragraphs: the answer, then each system from best to worst, then their limits."""
    question = _Question.of(results)
    answer = question.answer() if question else ["No model has scores."]
    return [SMOKE_NOTICE] * results.smoke + answer


@dataclass
class _Question:
    """Whether any system beats the baseline by the score `key` on `split`.

    Both are fixed before any score is looked at: the first metric, and the test set.
    """

    results: Results
    splits: dict[str, dict[str, list[Row]]]
    split: str
    key: str

    @classmethod
    def of(cls, results: Results) -> "_Question | None":
        sampled = temperature.chosen_rows(results)
        splits = by_split_and_system(plain_rows(results) or sampled)
        if not splits:
            return None
        split = min(splits, key=lambda name: (name != "test", is_validation(name)))
        keys = score_keys(row.scores for rows in splits[split].values() for row in rows)
        if sampled:
            keys = [temperature.deciding_score(results)]
        return cls(results, splits, split, keys[0]) if keys else None

    @property
    def systems(self) -> dict[str, list[Row]]:
        return self.splits[self.split]

    @property
    def baseline(self) -> str:
        return baseline_name(self.results) or ""

    def answer(self) -> list[str]:
        gaps = {
            name: gap
            for name in self.systems
            if name != self.baseline and (gap := self._gap(name, self.baseline, self.split))
        }
        gaps = dict(sorted(gaps.items(), key=lambda item: -item[1].size))
        doubts = {name: self._doubt(gap, gaps.values()) for name, gap in gaps.items()}
        paragraphs = [
            self._untrained(),
            self._headline(gaps, doubts),
            *(" ".join(self._finding(name, gap, doubts[name])) for name, gap in gaps.items()),
            " ".join(self._limits(gaps)),
        ]
        return list(filter(None, paragraphs))

    def _gap(self, name: str, against: str, split: str, key: str | None = None) -> Gap | None:
        ours, theirs = (self.splits[split].get(each, []) for each in (name, against))
        return score_gap(self.results, ours, theirs, key or self.key)

    def _number(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}.{3 if self.key.startswith('bleu_f1') else 2}f}"

    def _level(self, name: str) -> str:
        return f"{self._number(mean_of(self.systems[name], self.key))} {score_name(self.key)}"

    def _untrained(self) -> str:
        best = max(mean_of(rows, self.key) for rows in self.systems.values())
        if self.results.smoke or self.key != "bleu" or not best < _LEAST_BLEU:
            return ""
        return (
            f"Every system scores under {_LEAST_BLEU} BLEU, so none has learned the task. Train "
            "for longer, or on more text, before you rely on what follows."
        )

    def _headline(self, gaps: dict[str, Gap], doubts: dict[str, str | None]) -> str:
        if not gaps:
            levels = listed(f"{name} scores {self._level(name)}" for name in self.systems)
            lack = "other method" if self.baseline in self.systems else "scored baseline"
            return f"On {self.split}, {levels}. There is no {lack} to compare with."
        ahead = [n for n, gap in gaps.items() if gap.size > 0 and (gap.p is None or gap.p < LEVEL)]
        sure = [name for name in ahead if not doubts[name] and self._is_settled(name, gaps[name])]
        baseline = f"the baseline, {self.baseline} ({self._level(self.baseline)})"
        if len(sure) > 1:
            return f"On {self.split}, {len(sure)} methods beat {baseline}: {listed(sure)}."
        if sure:
            return f"On {self.split}, {sure[0]} beats {baseline}."
        if ahead:
            verb = "is" if len(ahead) == 1 else "are"
            return (
                f"On {self.split}, {listed(ahead)} {verb} ahead of {baseline}, but this run does "
                "not settle it."
            )
        return f"On {self.split}, no method is shown to beat {baseline}."

    def _is_settled(self, name: str, gain: Gap) -> bool:
        """Marked on several seeds, and owed neither to longer training nor to seen sentences."""
        cost = training_cost(self.results, name, self.baseline)
        if cost and cost.updates[0] > (1 + _SAME_LENGTH) * cost.updates[1]:
            return False
        if self.systems[name][0].unseen:
            unseen = self._unseen_gap(name)
            if not (unseen and _is_marked(unseen) and unseen.size > 0):
                return False
        return _is_marked(gain) and len(gain.by_seed) > 1

    def _unseen_gap(self, name: str) -> Gap | None:
        part = unseen_part(self.results)
        systems = by_split_and_system(part.rows).get(self.split, {})
        return score_gap(part, systems.get(name, []), systems.get(self.baseline, []), self.key)

    def _doubt(self, gap: Gap, family: Iterable[Gap]) -> str | None:
        """Why a marked gap is still not to be trusted. Several are corrected by Holm's method."""
        if gap.p is None:
            return None
        sides = 2 if used_bootstrap(self.results) else 1
        if sides * gap.p >= LEVEL:
            return "the lenient test of version 0.1 leaves in doubt"
        rising = sorted(each.p for each in family if each.p is not None)
        corrected = max((len(rising) - rank) * p for rank, p in enumerate(rising) if p <= gap.p)
        if sides * corrected >= LEVEL:
            return f"one of {len(rising)} methods could reach by luck"
        return None

    def _finding(self, name: str, gap: Gap, doubt: str | None) -> Iterator[str]:
        metric, evidence = score_name(self.key), _evidence(gap)
        size = self._number(abs(gap.size))
        size = f"{size if float(size) else f'less than {size[:-1]}1'} {metric}"
        if not _is_marked(gap):
            signed = f"{self._number(gap.size, '+')} {metric}"
            if gap.p is None:
                yield f"{name} scores {signed} against {gap.against} ({evidence})."
            else:
                yield f"{name} cannot be told from {gap.against}: {signed} ({evidence})."
            if gap.threshold:
                yield f"Only a gap over {self._number(gap.threshold)} would have counted."
        elif doubt or len(gap.by_seed) == 1 or (gap.size > 0 and not self._is_settled(name, gap)):
            side = "above" if gap.size > 0 else "below"
            reason = f", a p that {doubt}" if doubt else ""
            yield f"{name} scores {size} {side} {gap.against} ({evidence}){reason}."
        else:
            verb = "beats" if gap.size > 0 else "loses to"
            yield f"{name} {verb} {gap.against} by {size} ({evidence})."
        if unseen := self._unseen_gap(name):
            size = self._number(unseen.size, "+")
            yield f"On the unseen sentences, the gap is {size} ({_evidence(unseen)})."
        yield from self._against_control(name, gap)
        if _is_marked(gap):
            yield from self._elsewhere(name, gap)
        if cost := training_cost(self.results, name, self.baseline):
            yield _time(cost, self.baseline)
            yield from _unequal_lengths(cost, gap)

    def _against_control(self, name: str, whole: Gap) -> Iterator[str]:
        control = control_name(self.results, self.systems[name][0])
        if control is None or control == self.baseline:
            return
        if not (gap := self._gap(name, control, self.split)):
            return
        start = f"Against its control, {control}, the gap is {self._number(gap.size, '+')}"
        if gap.p is not None and not _is_marked(gap):
            yield f"{start}, which cannot be told from 0 ({_evidence(gap)})."
        elif 0 < gap.size < whole.size and len(gap.by_seed) == len(whole.by_seed):
            yield f"{start} ({_evidence(gap)}): {gap.size / whole.size:.0%} of the gain survives."
        else:
            yield f"{start} ({_evidence(gap)})."
        if cost := training_cost(self.results, name, control):
            yield from _unequal_lengths(cost, gap)

    def _elsewhere(self, name: str, whole: Gap) -> Iterator[str]:
        """Whether the other test sets repeat a marked gap, and whether any metric reverses it."""
        same: list[str] = []
        unsure: list[str] = []
        reverse: list[str] = []
        for split in self.splits:
            if split == self.split or is_validation(split):
                continue
            if gap := self._gap(name, self.baseline, split):
                agrees = gap.size * whole.size > 0
                (unsure if not _is_marked(gap) else same if agrees else reverse).append(split)
        for key in self.systems[name][0].scores:
            gap = self._gap(name, self.baseline, self.split, key)
            if gap and _is_marked(gap) and gap.size * whole.size < 0:
                reverse.append(score_name(key))
        findings = {"holds on": same, "is within chance on": unsure, "is reversed on": reverse}
        if parts := [f"{verb} {listed(names)}" for verb, names in findings.items() if names]:
            yield f"The gap from {self.baseline} {'; it '.join(parts)}."

    def _limits(self, gaps: dict[str, Gap]) -> Iterator[str]:
        results, rows = self.results, next(iter(self.systems.values()))
        if any(len(gap.by_seed) == 1 for gap in gaps.values()):
            yield (
                "A gap on one seed is between two models, not two methods: another seed may "
                "reverse it, so run three before you rely on it."
            )
        if gaps and len({frozenset(row.seed for row in own) for own in self.systems.values()}) > 1:
            yield (
                "The systems' seeds differ. A gap is taken on the seeds that both sides have, if "
                "any, and so need not be the difference of their means."
            )
        if lost := [f"{system_name(r)} seed {r.seed}" for r in results.trainings if r.diverged_at]:
            yield f"Training diverged for {listed(lost)}, and the scores leave that out."
        if unseen := rows[0].unseen:
            yield (
                f"{unseen.total - unseen.sentences:,} of the {unseen.total:,} {self.split} "
                "sentences occur in the training text."
            )
        if rows[0].inverse_temperature is not None:
            yield "Each system samples at the temperature that was best in validation."
        if is_validation(self.split):
            yield "No test set was scored, so a choice among these methods still needs one."
        if gaps and results.first_stages:
            yield "Times leave out the first stage, which all methods share."
        if gaps and used_bootstrap(results):
            yield "These p-values are from the paired bootstrap of version 0.1."
        if unofficial_facts(results):
            yield "This is not the official corpus, so published scores are not comparable."


def _is_marked(gap: Gap) -> bool:
    return gap.p is not None and gap.p < LEVEL


def _evidence(gap: Gap) -> str:
    count = len(gap.by_seed)
    seeds = {0: "no seed in common", 1: "one seed"}.get(count, f"{count} seeds")
    if gap.p is not None:
        return f"{p_value_text(gap.p)}, {seeds}"
    if count > 1 and math.isfinite(gap.size):
        return f"{p_value_text(paired_t(gap.by_seed).p)} over {seeds}; sentences not tested"
    return f"not tested, {seeds}"


def _time(cost: Cost, baseline: str) -> str:
    least, most = min(cost.ratios), max(cost.ratios)
    # Other work on the machine can swamp the difference, which a mean would hide.
    ratio = f"{cost.ratio:.2f}×" if most - least <= 0.1 else f"between {least:.2f}× and {most:.2f}×"
    text = f"Training took {ratio} the {cost.clock} time of {baseline}"
    if cost.chunked > 0:
        return f"{text}, after a saving from the chunked loss: the term itself costs more."
    if cost.chunked < 0:
        return f"{text}, which alone has the saving of the chunked loss."
    return f"{text}."


def _unequal_lengths(cost: Cost, gap: Gap) -> Iterator[str]:
    ours, theirs = cost.updates
    if not math.isclose(ours, theirs, rel_tol=_SAME_LENGTH):
        lengths = f"It trained for {ours:,.0f} updates and {gap.against} for {theirs:,.0f}"
        if (ours - theirs) * gap.size < 0:
            yield f"{lengths}, so the longer training is the one behind."
        else:
            yield f"{lengths}, so that gap is not the method's alone."
