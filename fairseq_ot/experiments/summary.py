"""The parts of `results.json` that are not scores: trainings, the paper's figures, provenance."""

import dataclasses
import itertools
from collections.abc import Sequence

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.experiments import logs
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.folder import Record, read_record
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.recipes import parse_value
from fairseq_ot.experiments.schema import HELD_OUT, Paper
from fairseq_ot.experiments.stages.prepare import INPUTS
from fairseq_ot.installation.environment import installed_version
from fairseq_ot.reporting.results import Curve, Exposure, PaperScores, Results, Training

_CURVES = ("nll_loss", "bleu")
_DIAGNOSTICS = ("ot_grad_share", "ot_cosine", "ot_partner_cosine", "ot_own", "ot_other")
_SCORERS = ("sacrebleu", "rouge-score", "bert-score")


def describe(
    context: Context, runs: Sequence[Run], corpus: PreparedCorpus, data: Record, smoke: bool
) -> Results:
    """Results without rows. `data` is the prepared data's record."""
    recipe = context.recipe
    records = [read_record(context.folder.model(run).trained) or {} for run in runs]
    notes = [note for note in recipe.notes.values() if note] + corpus.warnings
    if recipe.paper and not corpus.is_official:
        sizes = ", ".join(f"{count:,} {split}" for split, count in corpus.sizes.items())
        notes.append(f"This run used {sizes} examples, which is not the corpus's whole release.")
    whole = ["test"] if recipe.data.max_valid else HELD_OUT
    comparable = whole if corpus.is_official and not smoke else []
    return Results(
        rows=[],
        title=recipe.title,
        baseline=runs[0].method,
        smoke=smoke,
        notes=notes,
        trainings=[_training(context, *pair) for pair in zip(runs, records, strict=True)],
        papers=paper_scores(recipe.paper, recipe.splits, comparable) if recipe.paper else [],
        versions=_versions(records),
        data_hashes={"inputs": data[INPUTS], **corpus.manifest["outputs"]},
        settings=_settings(context, corpus),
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
    training = Training(run.method, run.seed, record["seconds"], record["updates"], {}, run.swept)
    if model.log.exists():
        training.curves = _curves(logs.history(model.log, "valid"), _CURVES)
        steps = logs.history(model.log, "train_inner", "train")
        # The log repeats a measurement until the next one.
        groups = itertools.groupby(steps, lambda step: [step.get(key) for key in _DIAGNOSTICS])
        measured = [next(group) for _, group in groups]
        training.diagnostics = _curves(measured, _DIAGNOSTICS)
        training.warnings = logs.criterion_warnings(model.log)
    if model.exposure.exists():
        training.exposure = Exposure.load(model.exposure)
    return training


def _curves(records: list[dict[str, float]], measures: Sequence[str]) -> dict[str, Curve]:
    return {
        measure: Curve([int(p["num_updates"]) for p in points], [p[measure] for p in points])
        for measure in measures
        if (points := [record for record in records if measure in record])
    }


def _versions(records: Sequence[Record]) -> dict[str, str]:
    """What trained the models, which may differ between them, and what scores them now."""
    trained = {
        name: ", ".join(sorted({record["versions"].get(name, "unknown") for record in records}))
        for name in records[0]["versions"]
    }
    return trained | {name: version for name in _SCORERS if (version := installed_version(name))}


def _settings(context: Context, corpus: PreparedCorpus) -> Record:
    recipe = context.recipe
    settings = dataclasses.asdict(recipe)
    unused = ("generate", "score") if recipe.is_language_model else ("sample",)
    for key in ("title", "notes", "paper", *unused):
        del settings[key]
    settings["method_flags"] = {method: recipe.method_flags[method] for method in recipe.methods}
    return settings | {"corpus": corpus.manifest}
