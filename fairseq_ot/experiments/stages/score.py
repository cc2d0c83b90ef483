"""Scoring the outputs against the references, with significance against the baseline."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus, read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.breakdown import bleu_by_length, most_different
from fairseq_ot.evaluation.diversity import check_samples, measure_diversity
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.significance import signature, significance
from fairseq_ot.evaluation.statistics import SystemScores
from fairseq_ot.evaluation.systems import check_scorers, score_systems
from fairseq_ot.experiments import outputs
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.languages import language_code
from fairseq_ot.paths import expand_home
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.results import Comparison, Decoding, OtherSamples, Results, Row

Scores = dict[str, SystemScores]
"""By the run's label."""


def check_metrics(recipe: Recipe) -> None:
    """Load each scorer, as the score stage will."""
    if not recipe.is_language_model:
        try:
            check_scorers(_options(recipe))
        except UserError as error:
            raise UserError(f"score.metrics: {error}") from error


def score_translations(
    context: Context, runs: Sequence[Run], baseline: str, corpus: PreparedCorpus, results: Results
) -> list[Example]:
    """Add rows, comparisons and signatures to `results`. Return examples from the last of `splits`.

    `baseline` names a system. A metric that fails is left out, and named in `results.failures`.
    """
    recipe, examples = context.recipe, []
    options = _options(recipe)
    if options.tokenize is None and corpus.tokenized_references:
        options = dataclasses.replace(options, tokenize="none")
    device = "cpu" if recipe.train.get("cpu") else None
    for split in recipe.scored_splits:
        sources = list(read_lines(corpus.sources(split)))
        references = list(read_lines(corpus.references(split)))
        texts = {run.label: _outputs(context, run, split, len(references)) for run in runs}
        named = {f"the {split} reference": references}
        scored = score_systems(texts, named, options, keep_going=True, device=device)
        for run in runs:
            own = scored.systems[run.label]
            bins = bleu_by_length(own, sources)
            row = Row(run.method, run.seed, split, own.scores, run.swept, None, bins)
            row.decoding = _decoding(context, run, split, references, options)
            results.rows.append(row)
        results.comparisons += _compare(runs, baseline, scored.systems, split)
        results.signatures |= scored.signatures
        results.warnings += [f"on {split}, {warning}" for warning in scored.warnings]
        results.failures += [each for each in scored.failures if each not in results.failures]
        if split == recipe.splits[-1]:
            examples = _examples(runs, baseline, scored.systems, split, sources, references, texts)
    if results.comparisons:
        results.signatures["significance"] = signature(len(recipe.seeds))
    return examples


def score_samples(
    context: Context, runs: Sequence[Run], corpus: PreparedCorpus, results: Results
) -> None:
    """Add a row per model, inverse temperature and split, and the outside systems' points."""
    sampling = context.recipe.sample
    references = {s: list(read_lines(corpus.references(s))) for s in context.recipe.scored_splits}
    for run in runs:
        for alpha in sorted(sampling.inverse_temperatures):
            path = context.folder.model(run).samples(alpha)
            samples = [corpus.decode(line) for line in _read_exactly(path, sampling.count)]
            for split, lines in references.items():
                diversity = measure_diversity(samples, lines)
                row = Row(run.method, run.seed, split, diversity.scores, run.swept, alpha)
                results.rows.append(row)
                results.signatures[f"diversity ({split})"] = diversity.signature
    others = read_other_systems(context.recipe)
    named = {f"the {split} reference": lines for split, lines in references.items()}
    check_samples(others, named)
    for label, samples in others.items():
        if len(samples) < sampling.count:
            results.notes.append(
                f"{label} has {len(samples):,} samples against our {sampling.count:,}, and fewer "
                "samples give a lower Self-BLEU."
            )
        for split, lines in references.items():
            scores = measure_diversity(samples, lines).scores
            results.other_samples.append(OtherSamples(label, split, scores))


def read_other_systems(recipe: Recipe) -> dict[str, list[str]]:
    """At most `sample.count` sentences of each, since Self-BLEU grows with the size of the set."""
    systems = {}
    for label, name in recipe.sample.other_systems.items():
        lines = [line for line in read_lines(expand_home(name)) if line.strip()]
        if len(lines) < 2:
            raise UserError(f"{name} has {len(lines)} sample(s); give two or more, one per line")
        systems[label] = lines[: recipe.sample.count]
    return systems


def _options(recipe: Recipe) -> ScoreOptions:
    """A side may also be called `tgt` or `title`, which names no language."""
    if recipe.score.language is None and language_code(recipe.data.target or ""):
        return dataclasses.replace(recipe.score, language=recipe.data.target)
    return recipe.score


def _read_exactly(path: Path, count: int) -> list[str]:
    lines = list(read_lines(path))
    if len(lines) != count:
        raise UserError(f"{path} has {len(lines):,} lines, not {count:,}; delete it and run again")
    return lines


def _outputs(context: Context, run: Run, split: str, count: int) -> list[str]:
    return _read_exactly(context.folder.model(run).hypotheses(split), count)


def _decoding(
    context: Context, run: Run, split: str, references: list[str], options: ScoreOptions
) -> Decoding:
    model, decoding, count = context.folder.model(run), Decoding(), len(references)
    if (log := model.generation_log(split)).exists():
        decoding.sentences_per_second = outputs.sentences_per_second(log)
        decoding.repeat_share = outputs.repeat_share(outputs.read_translations(log, count))
    if (raw := model.hypotheses_with_repeats(split)).exists():
        bleu = Scorer([references], dataclasses.replace(options, metrics=["bleu"]))
        decoding.bleu_with_repeats = bleu.score(_read_exactly(raw, count)).scores["bleu"]
    return decoding


def _pairs(runs: Sequence[Run], baseline: str) -> list[list[tuple[Run, Run]]]:
    """For each other system, its runs beside the baseline's, on the seeds that both have."""
    theirs = {run.seed: run for run in runs if run.system == baseline}
    systems: dict[str, list[tuple[Run, Run]]] = {}
    for run in runs:
        if run.system != baseline and run.seed in theirs:
            systems.setdefault(run.system, []).append((run, theirs[run.seed]))
    return list(systems.values())


def _compare(runs: Sequence[Run], baseline: str, scores: Scores, split: str) -> list[Comparison]:
    comparisons = []
    for pairs in _pairs(runs, baseline):
        ours, theirs = ([scores[run.label] for run in side] for side in zip(*pairs, strict=True))
        run = pairs[0][0]
        p_values = {name: each.p for name, each in significance(ours, theirs).items()}
        comparisons.append(Comparison(run.method, split, p_values, run.swept))
    return comparisons


def _examples(
    runs: Sequence[Run],
    baseline: str,
    scores: Scores,
    split: str,
    sources: list[str],
    references: list[str],
    texts: dict[str, list[str]],
) -> list[Example]:
    """From each system's first seed."""
    return [
        Example(
            method=run.method,
            seed=run.seed,
            split=split,
            line=gap.index + 1,
            source=sources[gap.index],
            reference=references[gap.index],
            output=texts[run.label][gap.index],
            baseline_output=texts[other.label][gap.index],
            metric=gap.metric,
            score=gap.score,
            baseline_score=gap.baseline_score,
            swept=run.swept,
        )
        for (run, other), *_ in _pairs(runs, baseline)
        for gap in most_different(scores[run.label], scores[other.label])
    ]
