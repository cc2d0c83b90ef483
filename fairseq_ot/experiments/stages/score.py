"""Scoring the finished models' outputs into `results.json`, and making the report from that."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_ot.corpora import PreparedCorpus, read_lines
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.diversity import check_samples, measure_diversity
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scripts import uncut_script
from fairseq_ot.evaluation.systems import check_references, check_scorers
from fairseq_ot.experiments.launch.supervisor import read_end
from fairseq_ot.experiments.recipe.schema import Recipe
from fairseq_ot.experiments.repeats import repeat_share
from fairseq_ot.experiments.stages.describe import describe
from fairseq_ot.experiments.stages.generate import read_translations
from fairseq_ot.experiments.store.folder import Record, RunFolder
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.files import expand_home
from fairseq_ot.languages import language_code
from fairseq_ot.reporting import Results, write_report
from fairseq_ot.reporting.examples import Example, load_examples, save_examples
from fairseq_ot.reporting.results import Decoding, Ensembles, OtherSamples, Row
from fairseq_ot.reporting.scoring import Output, Split, add_scores
from fairseq_ot.reporting.systems import VALID, system_name

# By fairseq's own clock, which leaves out loading the model and printing.
_SPEED = re.compile(r"\| Translated .* \(([\d.]+) sentences/s")


def score(study: Study, corpus: PreparedCorpus, data: Record) -> Results:
    """A model that is not finished, or that diverged, is named and costs no other scores."""
    folder, ended = study.folder, _ended_models(study)
    results, examples = describe(study, ended, corpus, data), []
    if waiting := [model.label for model in study.models if model not in ended]:
        results.warnings.append(f"not finished yet, and so left out: {', '.join(waiting)}")
    with study.display.task("Scoring"):
        scored = [model for model in ended if not model.divergence]
        if scored and study.recipe.is_language_model:
            _score_samples(study.recipe, scored, corpus, results)
        elif scored:
            examples = _score_translations(study.recipe, scored, corpus, results)
            _score_ensembles(study, corpus, results)
    save_examples(examples, folder.examples)
    results.save(folder.results)
    asked_for = {model.root for model in study.all_models}
    if others := {model.root for model in Model.recorded(folder, study.marker)} - asked_for:
        names = sorted(str(root.relative_to(folder.root)) for root in others)
        study.display.say(f"Kept, but not asked for and so not in the tables: {', '.join(names)}")
    return results


def report(folder: RunFolder) -> Results:
    if not folder.results.exists():
        raise UserError(f"{folder.root} has no results yet; add score to --stages")
    results = Results.load(folder.results)
    write_report(results, folder.root, load_examples(folder.examples))
    return results


def check_metrics(recipe: Recipe) -> None:
    """Load each scorer, as the score stage will."""
    if not recipe.is_language_model:
        try:
            check_scorers(options_for(recipe))
        except UserError as error:
            raise UserError(f"score.metrics: {error}") from error


def check_texts(recipe: Recipe, corpus: PreparedCorpus) -> None:
    """Refuse references, or other systems' samples, whose scores would mean nothing."""
    for split in recipe.scored_splits:
        lines = list(read_lines(corpus.references(split)))
        named = {f"the {split} reference": lines}
        if not recipe.is_language_model:
            check_references(named, options_for(recipe, lines))
        elif not recipe.score.as_given:
            check_samples(read_other_systems(recipe), named)


def read_other_systems(recipe: Recipe) -> dict[str, list[str]]:
    """`sample.count` sentences of each, since Self-BLEU grows with the size of the set."""
    systems = {}
    for label, name in recipe.sample.other_systems.items():
        lines = [line for line in read_lines(expand_home(name)) if line.strip()]
        if len(lines) < 2:
            raise UserError(f"{name} has {len(lines)} sample(s); give two or more, one per line")
        if len(lines) < recipe.sample.count and not recipe.score.as_given:
            raise UserError(
                f"{name} has {len(lines):,} samples against our {recipe.sample.count:,}, which "
                "would flatter its Self-BLEU; give more, or lower sample.count"
            )
        systems[label] = lines[: recipe.sample.count]
    return systems


def _ended_models(study: Study) -> list[Model]:
    for model in study.models:
        if not model.divergence and (change := model.stale_outputs):
            raise UserError(
                f"the outputs of {model.label} are stale: {change}; add generate to --stages"
            )
    if ended := [model for model in study.models if model.divergence or study.is_done(model)]:
        return ended
    stages = "generate" if any(model.is_trained for model in study.models) else "train and generate"
    raise UserError(f"no model has its outputs yet; add {stages} to --stages")


def _score_translations(
    recipe: Recipe,
    models: Sequence[Model],
    corpus: PreparedCorpus,
    results: Results,
    **changes: Any,
) -> list[Example]:
    """Returns examples from the last of `splits`. `changes` are made to each `Output`."""
    examples = {}
    device = "cpu" if recipe.train.get("cpu") else None
    for name in sorted(recipe.scored_splits, key=lambda name: name != VALID):
        sources, references = (
            list(read_lines(path)) for path in (corpus.sources(name), corpus.references(name))
        )
        outputs = [_output(model, name, corpus.sizes[name]) for model in models]
        outputs = [dataclasses.replace(output, **changes) for output in outputs]
        split = Split(name, sources, references, corpus.unseen(name))
        examples[name] = add_scores(
            results, split, outputs, options_for(recipe, references), device
        )
    return examples[recipe.splits[-1]]


def _score_ensembles(study: Study, corpus: PreparedCorpus, results: Results) -> None:
    """They are compared with one another alone, and each counts as one model."""
    done = [each for each in study.ensembles if study.is_done(each)]
    if waiting := [each.label for each in study.ensembles if not study.is_done(each)]:
        results.warnings.append(f"not decoded yet, and so left out: {', '.join(waiting)}")
    if done:
        own = Results([], baseline=results.baseline)
        _score_translations(study.recipe, done, corpus, own, seed=0)
        names = dict.fromkeys(map(system_name, own.rows))
        members = {n: [m.seed for m in each.members] for n, each in zip(names, done, strict=True)}
        results.ensembles = Ensembles(members, own.rows, own.comparisons)
        results.failures += [each for each in own.failures if each not in results.failures]


def _output(model: Model, split: str, count: int) -> Output:
    lines = _read_exactly(model.hypotheses(split), count)
    output = Output(model.method, model.seed, lines, model.swept, Decoding())
    if (log := model.generation_log(split)).exists():
        speed = _SPEED.search(read_end(log))
        share = repeat_share(read_translations(model, split, count))
        output.decoding = Decoding(float(speed[1]) if speed else None, share)
    if (raw := model.hypotheses(split, with_repeats=True)).exists():
        output.with_repeats = _read_exactly(raw, count)
    return output


def _score_samples(
    recipe: Recipe, models: Sequence[Model], corpus: PreparedCorpus, results: Results
) -> None:
    """Add a row per model, inverse temperature and split, and the outside systems' points."""
    sampling = recipe.sample
    references = {each: list(read_lines(corpus.references(each))) for each in recipe.scored_splits}
    for model in models:
        for alpha in sorted(sampling.inverse_temperatures):
            samples = list(map(corpus.decode, _read_exactly(model.samples(alpha), sampling.count)))
            for split, lines in references.items():
                diversity = measure_diversity(samples, lines, as_given=recipe.score.as_given)
                row = Row(model.method, model.seed, split, diversity.scores, model.swept, alpha)
                results.rows.append(row)
                results.signatures[f"diversity ({split})"] = diversity.signature
    others = read_other_systems(recipe)
    for label, samples in others.items():
        if len(samples) < sampling.count:
            results.notes.append(
                f"{label} has {len(samples):,} samples against our {sampling.count:,}, and fewer "
                "samples give a lower Self-BLEU."
            )
        for split, lines in references.items():
            scores = measure_diversity(samples, lines, as_given=recipe.score.as_given).scores
            results.other_samples.append(OtherSamples(label, split, scores))


def options_for(recipe: Recipe, references: Sequence[str] = ()) -> ScoreOptions:
    """Where `score` leaves them open, the language and the tokenization follow `data`."""
    options, data = recipe.score, recipe.data
    if options.language is None and language_code(data.target or ""):  # `tgt` names no language
        options = dataclasses.replace(options, language=data.target)
    if options.tokenize is None and data.references == "tokenized" and not uncut_script(references):
        options = dataclasses.replace(options, tokenize="none")
    return options


def _read_exactly(path: Path, count: int) -> list[str]:
    lines = list(read_lines(path))
    if len(lines) != count:
        raise UserError(f"{path} has {len(lines):,} lines, not {count:,}; delete it and run again")
    return lines
