"""Scoring the outputs against the references, with significance against the baseline."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.corpora.text import read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.breakdown import bleu_by_length, most_different
from fairseq_ot.evaluation.diversity import measure_diversity
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.evaluation.significance import signature, significance
from fairseq_ot.evaluation.statistics import SystemScores
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.paths import expand_home
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.results import Comparison, OtherSamples, Results, Row

# Names for a side that only look like language codes, and would turn ROUGE's stemming off.
_ROLE_NAMES = ("tgt", "trg")


def score_translations(
    context: Context, runs: Sequence[Run], corpus: PreparedCorpus, results: Results
) -> list[Example]:
    """Add rows, comparisons and signatures to `results`. Return the last split's examples."""
    for split in context.recipe.splits:
        sources = list(read_lines(corpus.sources(split)))
        references = list(read_lines(corpus.references(split)))
        scorer = Scorer([references], _options(context.recipe, corpus))
        scores = {run.label: _score(scorer, context, run, split, references) for run in runs}
        for run in runs:
            own = scores[run.label]
            bins = bleu_by_length(own, sources)
            results.rows.append(Row(run.method, run.seed, split, own.scores, run.swept, None, bins))
        results.comparisons += _compare(runs, scores, split)
        results.signatures |= scorer.signatures
    if results.comparisons:
        results.signatures["significance"] = signature(len(context.recipe.seeds))
    return _examples(context, runs, scores, sources, references)


def score_samples(
    context: Context, runs: Sequence[Run], corpus: PreparedCorpus, results: Results
) -> None:
    """Add a row per model, inverse temperature and split, and the outside systems' points."""
    sampling = context.recipe.sample
    references = {s: list(read_lines(corpus.references(s))) for s in context.recipe.splits}
    for run in runs:
        for alpha in sorted(sampling.inverse_temperatures):
            path = context.folder.model(run).samples(alpha)
            samples = [corpus.decode(line) for line in _read_exactly(path, sampling.count)]
            for split, lines in references.items():
                diversity = measure_diversity(samples, lines)
                row = Row(run.method, run.seed, split, diversity.scores, run.swept, alpha)
                results.rows.append(row)
                results.signatures[f"diversity ({split})"] = diversity.signature
    for label, samples in read_other_systems(context.recipe).items():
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


def _options(recipe: Recipe, corpus: PreparedCorpus) -> ScoreOptions:
    options = recipe.score
    if options.language is None and recipe.data.target not in _ROLE_NAMES:
        with contextlib.suppress(UserError):  # a side may be called `title` or `answer`
            options = dataclasses.replace(options, language=recipe.data.target)
    if options.tokenize is None and corpus.tokenized_references:
        options = dataclasses.replace(options, tokenize="none")
    return options


def _read_exactly(path: Path, count: int) -> list[str]:
    lines = list(read_lines(path))
    if len(lines) != count:
        raise UserError(f"{path} has {len(lines):,} lines, not {count:,}; delete it and run again")
    return lines


def _outputs(context: Context, run: Run, split: str, count: int) -> list[str]:
    return _read_exactly(context.folder.model(run).hypotheses(split), count)


def _score(
    scorer: Scorer, context: Context, run: Run, split: str, references: list[str]
) -> SystemScores:
    return scorer.score(_outputs(context, run, split, len(references)))


def _compare(runs: Sequence[Run], scores: dict[str, SystemScores], split: str) -> list[Comparison]:
    def seeds_of(system: str) -> list[SystemScores]:
        return [scores[run.label] for run in runs if run.system == system]

    baseline = seeds_of(runs[0].system)
    return [
        Comparison(run.method, split, significance(seeds_of(run.system), baseline), run.swept)
        for run in _challengers(runs)
    ]


def _challengers(runs: Sequence[Run]) -> list[Run]:
    """The first seed of every system but the baseline."""
    return [run for run in runs[1:] if run.seed == runs[0].seed]


def _examples(
    context: Context,
    runs: Sequence[Run],
    scores: dict[str, SystemScores],
    sources: list[str],
    references: list[str],
) -> list[Example]:
    split = context.recipe.splits[-1]
    baseline = _outputs(context, runs[0], split, len(references))
    examples = []
    for run in _challengers(runs):
        outputs = _outputs(context, run, split, len(references))
        examples += [
            Example(
                method=run.method,
                seed=run.seed,
                split=split,
                line=gap.index + 1,
                source=sources[gap.index],
                reference=references[gap.index],
                output=outputs[gap.index],
                baseline_output=baseline[gap.index],
                metric=gap.metric,
                score=gap.score,
                baseline_score=gap.baseline_score,
                swept=run.swept,
            )
            for gap in most_different(scores[run.label], scores[runs[0].label])
        ]
    return examples
