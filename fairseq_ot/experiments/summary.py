"""The parts of `results.json` that are not scores: trainings, the paper's figures, provenance."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.conventions import precision_name
from fairseq_ot.experiments.divergence import CURE, divergence
from fairseq_ot.experiments.folder import Record, read_record
from fairseq_ot.experiments.plan import Run, first_stages
from fairseq_ot.experiments.recipes import parse_value
from fairseq_ot.experiments.schema import HELD_OUT, Paper
from fairseq_ot.experiments.stages.distill import TARGETS
from fairseq_ot.experiments.stages.prepare import INPUTS
from fairseq_ot.experiments.stages.train import PLUGIN, training_versions
from fairseq_ot.experiments.training_log import read_training_log
from fairseq_ot.installation.environment import installed_version
from fairseq_ot.log_keys import DIAGNOSTICS
from fairseq_ot.reporting.results import Curve, Exposure, PaperScores, Results, Training

_CURVES = ("nll_loss", "bleu")
_SCORERS = ("sacrebleu", "rouge-score", "bert-score")


def describe(
    context: Context, runs: Sequence[Run], corpus: PreparedCorpus, data: Record, smoke: bool
) -> Results:
    """Results without rows. `data` is the prepared data's record."""
    recipe = context.recipe
    records = [read_record(context.folder.model(run).trained) or {} for run in runs]
    leaks = corpus.leak_warnings
    notes = [note for note in recipe.notes.values() if note]
    notes += [warning for warning in corpus.warnings if warning not in leaks.values()]
    if recipe.paper and not corpus.is_official:
        sizes = ", ".join(f"{count:,} {split}" for split, count in corpus.sizes.items())
        notes.append(f"This run used {sizes} examples, which is not the corpus's whole release.")
    hashes = {"inputs": data[INPUTS], **corpus.hashes}
    settings = _settings(context, corpus, runs[0].precision)
    if recipe.distill_from:
        teacher = (read_record(context.folder.distilled.settings) or {})["teacher"]
        settings["distill_from"] |= teacher
        hashes["distilled train.tgt"] = data[TARGETS]
        notes.append(
            f"The training targets are translations by {teacher['method']} seed {teacher['seed']} "
            f"of {recipe.distill_from.run}. The validation and test references are the corpus's."
        )
    whole = ["test"] if recipe.data.max_valid else HELD_OUT
    comparable = whole if corpus.is_official and not smoke else []
    return Results(
        rows=[],
        title=recipe.title,
        baseline=runs[0].method,
        smoke=smoke,
        notes=notes,
        warnings=[
            *(leaks[split] for split in recipe.scored_splits if split in leaks),
            *_plugin_warnings(records),
        ],
        failures=[
            f"{message}, so it is not scored; {CURE}"
            for run in runs
            if (message := divergence(context.folder, run))
        ],
        trainings=[_training(context, *pair) for pair in zip(runs, records, strict=True)],
        papers=paper_scores(recipe.paper, recipe.scored_splits, comparable) if recipe.paper else [],
        versions=_versions(records),
        data_hashes=hashes,
        settings=settings,
        first_stages=[
            _training(context, run, record)
            for run in first_stages(runs)
            if (record := read_record(context.folder.model(run).trained))
        ],
    )


def paper_scores(
    paper: Paper, splits: Sequence[str], comparable: Sequence[str]
) -> list[PaperScores]:
    """Flatten the recipe's tables. A system is `METHOD`, or `METHOD FLAG=VALUE` in a sweep.

    `comparable` names the splits on which our scores can be set against them.
    """
    entries = []
    for table, systems in paper.tables.items():
        for system, by_split in systems.items():
            method, *settings = system.split(" ")
            pairs = (setting.partition("=") for setting in settings if setting)
            swept = {flag: parse_value(value) for flag, _, value in pairs}
            entries += [
                PaperScores(
                    paper.name,
                    table,
                    paper.convention,
                    method,
                    split,
                    scores,
                    swept,
                    split in comparable,
                )
                for split, scores in by_split.items()
                if split in splits
            ]
    return entries


def _training(context: Context, run: Run, record: Record) -> Training:
    model = context.folder.model(run)
    log = read_training_log(model.log)
    last = log.steps[-1] if log.steps else {}  # all there is of a training that broke off
    seconds = record.get("seconds", last.get("wall", 0.0))
    updates = record.get("updates", int(last.get("num_updates", 0)))
    training = Training(run.method, run.seed, seconds, updates, {}, run.swept)
    training.transport_backend = record.get("transport_backend")
    training.precision = precision_name(run)
    training.diverged_at = log.diverged_at
    training.curves = _curves(log.validations, _CURVES)
    # The log repeats a measurement until the next one.
    groups = itertools.groupby(log.steps, lambda step: [step.get(key) for key in DIAGNOSTICS])
    training.diagnostics = _curves([next(group) for _, group in groups], DIAGNOSTICS)
    training.warnings = log.warnings
    if model.exposure.exists():
        training.exposure = Exposure.load(model.exposure)
    return training


def _plugin_warnings(records: Sequence[Record]) -> list[str]:
    if len({record[PLUGIN] for record in records if PLUGIN in record}) < 2:
        return []
    return [
        "the code in user_dir changed between the trainings of these models; if that changed what "
        "a method does, delete its models and run again"
    ]


def _curves(records: list[dict[str, float]], measures: Sequence[str]) -> dict[str, Curve]:
    return {
        measure: Curve([int(p["num_updates"]) for p in points], [p[measure] for p in points])
        for measure in measures
        if (points := [each for each in records if math.isfinite(each.get(measure, math.nan))])
    }


def _versions(records: Sequence[Record]) -> dict[str, str]:
    """What trained the models, which may differ between them, and what scores them now."""
    known = [record["versions"] for record in records if record] or [training_versions()]
    trained = {
        name: ", ".join(sorted({versions.get(name, "unknown") for versions in known}))
        for name in known[0]
    }
    return trained | {name: version for name in _SCORERS if (version := installed_version(name))}


def _settings(context: Context, corpus: PreparedCorpus, precision: str) -> Record:
    recipe = context.recipe
    settings = dataclasses.asdict(recipe)
    unused = ("generate", "score") if recipe.is_language_model else ("sample",)
    for key in ("title", "notes", "paper", *unused):
        del settings[key]
    settings["method_flags"] = {method: recipe.method_flags[method] for method in recipe.methods}
    settings["precision"] = precision
    if recipe.user_dir:
        settings["user_dir"] = Path(recipe.user_dir).name
    return settings | {"corpus": corpus.manifest}
