"""From the models' outputs on one split to the rows, comparisons and examples of `Results`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fairseq_ot.evaluation.breakdown import bleu_by_length, most_different
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.significance import signature, significance
from fairseq_ot.evaluation.statistics import SystemScores
from fairseq_ot.evaluation.systems import score_systems
from fairseq_ot.reporting.choice import Choice
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.results import Comparison, Decoding, Results, Row, Unseen
from fairseq_ot.reporting.systems import first_baseline, grouped, paired, system_name


@dataclass
class Split:
    """`unseen` says of each sentence whether the training text lacks it, if that is known.

    `files` holds all the references by their files' names, if they and the outputs are a user's.
    Any odd form of such text is refused, where that of our own outputs is the model's doing.
    """

    name: str
    sources: Sequence[str] | None
    references: Sequence[str]
    unseen: Sequence[bool] | None = None
    files: Mapping[str, Sequence[str]] | None = None

    @property
    def unseen_lines(self) -> list[int] | None:
        """Their indices, or None unless the split overlaps the training text."""
        if self.unseen is None or all(self.unseen):
            return None
        return [i for i, new in zip(range(len(self.references)), self.unseen, strict=True) if new]


@dataclass
class Output:
    """One model's sentences. `with_repeats` are the same before repeats were removed, if any."""

    method: str
    seed: int
    lines: Sequence[str]
    swept: dict[str, Any] = field(default_factory=dict)
    decoding: Decoding | None = None
    with_repeats: Sequence[str] | None = None
    file: str | None = None

    @property
    def label(self) -> str:
        return self.file or f"{system_name(self)} seed {self.seed}"


def add_scores(
    results: Results,
    split: Split,
    outputs: Sequence[Output],
    options: ScoreOptions,
    device: str | None = None,
) -> list[Example]:
    """Score a split into `results`, whose `baseline` and `methods` say what to compare.

    Score the validation split first, since it chooses the settings. A metric that fails on our own
    outputs is left out, and named in `results.failures`. Returns the sentences on which each
    system's first seed differs most from the baseline's, if the split has its sources.
    """
    references = split.files or {f"the {split.name} reference": split.references}
    texts = {output.label: output.lines for output in outputs}
    scored = score_systems(texts, references, options, keep_going=not split.files, device=device)
    for metric, text in scored.signatures.items():
        if results.signatures.setdefault(metric, text) != text:
            results.signatures[f"{metric} ({split.name})"] = text
    results.warnings += [f"on {split.name}, {warning}" for warning in scored.warnings]
    results.failures += [each for each in scored.failures if each not in results.failures]

    scores, systems = scored.systems, grouped(outputs, system_name)
    for output in outputs:
        row = _row(output, scores[output.label], split, options)
        first = next(each for each in systems[system_name(output)] if each.lines == output.lines)
        row.same_as = None if first is output else first.seed
        if output.with_repeats is not None and "bleu" in row.scores:
            only = replace(options, metrics=["bleu"])
            raw = score_systems({"": output.with_repeats}, references, only, keep_going=True)
            bleu = raw.systems[""].scores["bleu"]
            row.decoding = replace(row.decoding or Decoding(), bleu_with_repeats=bleu)
        results.rows.append(row)

    choice, examples, most_seeds = Choice(results), [], 0
    for name, seeds in systems.items():
        # Until validation has chosen, any of the baseline's settings may be the one to beat.
        for baseline in choice.contenders.get(results.baseline or "", []):
            if name != baseline and (pairs := paired(seeds, systems.get(baseline, []))):
                against = None if baseline == first_baseline(results) else baseline
                results.comparisons.append(_compare(pairs, scores, split, against))
                most_seeds = max(most_seeds, len(pairs))
                if baseline == choice.baseline:
                    examples += _examples(*pairs[0], scores, split)
        control = choice.control(seeds[0])
        if control and (pairs := paired(seeds, systems.get(control, []))):
            results.control_comparisons.append(_compare(pairs, scores, split, control))
            most_seeds = max(most_seeds, len(pairs))
    if most_seeds:
        results.signatures["significance"] = signature(most_seeds)
    return examples


def _row(output: Output, scores: SystemScores, split: Split, options: ScoreOptions) -> Row:
    # In the order that they were asked for, since the first decides the verdict.
    all_scores = scores.scores
    asked = {k: v for each in options.metrics for k, v in all_scores.items() if k.startswith(each)}
    row = Row(output.method, output.seed, split.name, asked | all_scores, output.swept)
    row.by_length = bleu_by_length(scores, split.sources) if split.sources else []
    row.decoding = output.decoding
    if (lines := split.unseen_lines) is not None:
        row.unseen = Unseen(
            len(lines), len(split.references), scores.on(lines).scores if lines else {}
        )
    return row


def _compare(
    pairs: list[tuple[Output, Output]],
    scores: dict[str, SystemScores],
    split: Split,
    against: str | None,
) -> Comparison:
    sides = [[scores[output.label] for output in side] for side in zip(*pairs, strict=True)]
    whole, ours = significance(*sides), pairs[0][0]
    p_values = {name: outcome.p for name, outcome in whole.items()}
    comparison = Comparison(ours.method, split.name, p_values, ours.swept, against)
    comparison.thresholds = {name: outcome.threshold for name, outcome in whole.items()}
    if lines := split.unseen_lines:
        part = significance(*([seed.on(lines) for seed in side] for side in sides))
        comparison.unseen_p_values = {name: outcome.p for name, outcome in part.items()}
    return comparison


def _examples(
    ours: Output, theirs: Output, scores: dict[str, SystemScores], split: Split
) -> list[Example]:
    if not split.sources:
        return []
    return [
        Example(
            method=ours.method,
            seed=ours.seed,
            split=split.name,
            line=gap.index + 1,
            source=split.sources[gap.index],
            reference=split.references[gap.index],
            output=ours.lines[gap.index],
            baseline_output=theirs.lines[gap.index],
            metric=gap.metric,
            score=gap.score,
            baseline_score=gap.baseline_score,
            swept=ours.swept,
        )
        for gap in most_different(scores[ours.label], scores[theirs.label])
    ]
