"""The answer of a run in plain sentences: what helped, by how much, how surely, at what cost."""

import math
from collections.abc import Iterable, Iterator

from fairseq_ot.evaluation.significance import LEVEL, paired_t
from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.gaps import (
    Cost,
    Gap,
    ensemble_part,
    score_gap,
    training_cost,
    training_lengths,
    unseen_part,
    used_bootstrap,
)
from fairseq_ot.reporting.limits import divergences, limits
from fairseq_ot.reporting.results import Results
from fairseq_ot.reporting.settings import confounders, tried_decodings
from fairseq_ot.reporting.systems import VALID, by_split_and_system, grouped, listed, mean_of
from fairseq_ot.reporting.table import p_value_text, score_name
from fairseq_ot.reporting.tables import SMOKE_NOTICE

# Two trainings whose updates differ by less than this share are equally long.
_SAME_LENGTH = 0.02
# A model that repeats one common word scores a few tenths.
_LEAST_BLEU = 1


def verdict(results: Results) -> list[str]:
    """Short paragraphs: the answer, then each method from best to worst, then their limits.

    The answer is about the settings that validation chose, and names what speaks against it.
    """
    choice = Choice(results)
    if choice.key:
        answer = _Question(choice).answer()
    elif any(row.inverse_temperature is not None for row in results.rows):
        answer = ["No temperature can be chosen without validation scores; add valid to splits."]
    else:
        answer = [" ".join(["No model has scores.", *divergences(choice)])]
    return [SMOKE_NOTICE] * results.smoke + answer


class _Question:
    """Whether any method beats the baseline by the score `key` on `split`."""

    def __init__(self, choice: Choice) -> None:
        self.choice, self.results = choice, choice.results
        self.splits, self.split, self.key = choice.splits, choice.split, choice.key
        self.baseline = choice.baseline or ""
        self.systems = {
            name: choice.systems[name]
            for method, names in choice.contenders.items()
            for name in names
            if method != self.results.baseline or name == self.baseline
        }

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
            " ".join([self._headline(gaps, doubts), *self._objections(gaps)]),
            *(" ".join(self._finding(name, gap, doubts[name])) for name, gap in gaps.items()),
            " ".join(limits(self.choice, list(gaps.values()))),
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
        ahead = [name for name, gap in gaps.items() if _is_ahead(gap)]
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

    def _objections(self, gaps: dict[str, Gap]) -> Iterator[str]:
        """What would change the mind of someone who read only the headline."""
        yield from divergences(self.choice)
        ahead = [name for name, gap in gaps.items() if _is_ahead(gap)]
        for name in gaps:
            others = self._other_gaps(name)
            sign, side = (-1, "behind") if name in ahead else (1, "ahead of")
            if name not in ahead:  # to have led in validation is no reason to doubt the test
                others.pop(VALID, None)
            if places := [
                at for at, gap in others.items() if _is_marked(gap) and sign * gap.size > 0
            ]:
                yield f"But on {listed(places)}, {name} is significantly {side} the baseline."
        for name in ahead:
            gap = self._control_gap(name)
            if gap and not _is_ahead(gap):
                how = "is behind" if _is_marked(gap) else "is not shown to be ahead of"
                yield f"{name} {how} its control, {gap.against}."
        for name in ahead:
            if (
                (gap := self._part_gap(ensemble_part(self.results), name))
                and _is_marked(gap)
                and gap.size < 0
            ):
                yield f"But the ensemble of {name} is significantly behind the baseline's."
        unlike = grouped(ahead, lambda name: tuple(confounders(self.choice, name, self.baseline)))
        for flags, names in unlike.items():
            if flags:
                verb = "differs" if len(names) == 1 else "differ"
                yield f"{listed(names)} also {verb} from the baseline in {listed(flags)}."
        if any(map(self._is_picked, ahead)):
            yield f"The swept settings are both picked and judged on {self.split}."
        if copied := [name for name in [*ahead, self.baseline] if ahead and self._is_copied(name)]:
            yield f"The seeds of {listed(copied)} wrote the same text, and count as one."
        if any(not training_lengths(self.results, name, self.baseline) for name in ahead):
            yield "How long each system trained is not known."

    def _is_picked(self, name: str) -> bool:
        """Whether it is one of several settings, with no other split to have chosen it."""
        tried = self.choice.tried[self.systems[name][0].method]
        if self.split == VALID:
            return len(tried) > 1 or bool(tried_decodings(self.results))
        return len(tried) > 1 and name not in self.choice.chosen

    def _is_copied(self, name: str) -> bool:
        _, *later = self.systems[name]
        return bool(later) and all(row.same_as is not None for row in later)

    def _is_settled(self, name: str, gain: Gap) -> bool:
        """Marked on several seeds, and not owed to a selection, longer training or seen text."""
        if self._is_picked(name) or self.choice.diverged(name):
            return False
        if self._is_copied(name) or self._is_copied(self.baseline):
            return False
        updates = training_lengths(self.results, name, self.baseline)
        if updates and updates[0] > (1 + _SAME_LENGTH) * updates[1]:
            return False
        if self.systems[name][0].unseen:
            unseen = self._part_gap(unseen_part(self.results), name)
            if not (unseen and _is_marked(unseen) and unseen.size > 0):
                return False
        return _is_marked(gain) and len(gain.by_seed) > 1

    def _part_gap(self, part: Results, name: str) -> Gap | None:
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
        if unseen := self._part_gap(unseen_part(self.results), name):
            size = self._number(unseen.size, "+")
            yield f"On the unseen sentences, the gap is {size} ({_evidence(unseen)})."
        yield from self._as_ensemble(name)
        if unlike := confounders(self.choice, name, self.baseline).items():
            values = listed(f"{flag} ({ours} against {theirs})" for flag, (ours, theirs) in unlike)
            yield f"The two also differ in {values}."
        yield from self._against_control(name, gap)
        if _is_marked(gap):
            yield from self._elsewhere(name, gap)
        if cost := training_cost(self.results, name, self.baseline):
            yield _time(cost, self.baseline)
        yield from _unequal_lengths(self.results, name, gap)

    def _as_ensemble(self, name: str) -> Iterator[str]:
        """An ensemble is one model, and so adds no seed to the evidence."""
        gap = self._part_gap(ensemble_part(self.results), name)
        if gap and (own := self.results.ensembles):
            ours, theirs = (len(own.members[each]) for each in (name, self.baseline))
            test = "not tested" if gap.p is None else p_value_text(gap.p)
            yield (
                f"Between an ensemble of its {ours} seeds and one of the baseline's {theirs}, the "
                f"gap is {self._number(gap.size, '+')} ({test}, one pair of models)."
            )

    def _control_gap(self, name: str) -> Gap | None:
        control = self.choice.control(self.systems[name][0])
        if control is None or control == self.baseline:
            return None
        return self._gap(name, control, self.split)

    def _against_control(self, name: str, whole: Gap) -> Iterator[str]:
        if not (gap := self._control_gap(name)):
            return
        control = gap.against
        start = f"Against its control, {control}, the gap is {self._number(gap.size, '+')}"
        if gap.p is not None and not _is_marked(gap):
            yield f"{start}, which cannot be told from 0 ({_evidence(gap)})."
        elif 0 < gap.size < whole.size and len(gap.by_seed) == len(whole.by_seed):
            yield f"{start} ({_evidence(gap)}): {gap.size / whole.size:.0%} of the gain survives."
        else:
            yield f"{start} ({_evidence(gap)})."
        yield from _unequal_lengths(self.results, name, gap)

    def _other_gaps(self, name: str) -> dict[str, Gap]:
        """From the baseline on the other splits, and by the other scores. The keys name them."""
        gaps = {s: self._gap(name, self.baseline, s) for s in self.splits if s != self.split}
        if self.systems[name][0].inverse_temperature is None:  # where more is always better
            for key in self.systems[name][0].scores:
                if key != self.key:
                    gaps[score_name(key)] = self._gap(name, self.baseline, self.split, key)
        return {place: gap for place, gap in gaps.items() if gap}

    def _elsewhere(self, name: str, whole: Gap) -> Iterator[str]:
        """Whether the other test sets repeat a marked gap, and whether anything reverses it."""
        same: list[str] = []
        unsure: list[str] = []
        reverse: list[str] = []
        for place, gap in self._other_gaps(name).items():
            if _is_marked(gap) and gap.size * whole.size < 0:
                reverse.append(place)
            elif place in self.splits and place != VALID:
                (same if _is_marked(gap) else unsure).append(place)
        findings = {"holds on": same, "is within chance on": unsure, "is reversed on": reverse}
        if parts := [f"{verb} {listed(names)}" for verb, names in findings.items() if names]:
            yield f"The gap from {self.baseline} {'; it '.join(parts)}."


def _is_ahead(gap: Gap) -> bool:
    return gap.size > 0 and (gap.p is None or gap.p < LEVEL)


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


def _unequal_lengths(results: Results, name: str, gap: Gap) -> Iterator[str]:
    ours, theirs = training_lengths(results, name, gap.against) or (0, 0)
    if not math.isclose(ours, theirs, rel_tol=_SAME_LENGTH):
        lengths = f"It trained for {ours:,.0f} updates and {gap.against} for {theirs:,.0f}"
        if (ours - theirs) * gap.size < 0:
            yield f"{lengths}, so the longer training is the one behind."
        else:
            yield f"{lengths}, so that gap is not the method's alone."
