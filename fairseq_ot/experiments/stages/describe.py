"""The parts of `results.json` that are not scores: trainings, the paper's figures, provenance."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_ot.corpora import SCORED_SPLITS, UNOFFICIAL, PreparedCorpus
from fairseq_ot.experiments.recipe.flags import as_flags, finetune_from, switched
from fairseq_ot.experiments.recipe.loading import parse_system
from fairseq_ot.experiments.recipe.schema import Paper
from fairseq_ot.experiments.repeats import EVERY_REPEAT
from fairseq_ot.experiments.stages import distill, prepare, train
from fairseq_ot.experiments.store import decodings, plugin
from fairseq_ot.experiments.store.folder import Record, read_record
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.installation.environment import installed_version
from fairseq_ot.reporting.results import Exposure, Method, PaperScores, Results, Training

_SCORERS = ("sacrebleu", "rouge-score", "bert-score")


def describe(
    study: Study, models: Sequence[Model], corpus: PreparedCorpus, data: Record
) -> Results:
    """Results without rows, for those `models`. `data` is the prepared data's record."""
    recipe, firsts = study.recipe, [model for model in study.first_stages if model.is_trained]
    leaks, choice = corpus.leak_warnings, decodings.choice_note(recipe, study.models)
    results = Results(
        rows=[],
        title=recipe.title,
        baseline=study.models[0].method,
        methods={
            name: Method(recipe.descriptions.get(name) or "", recipe.controls.get(name))
            for name in recipe.methods
        },
        smoke=recipe.is_smoke,
        notes=[note for note in [*recipe.notes.values(), study.history_note(), choice] if note],
        warnings=[warning for model in [*firsts, *models] for warning in _doubts(model)],
        failures=[
            f"{model.divergence}, so it is not scored; {train.DIVERGENCE_CURE}"
            for model in models
            if model.divergence
        ],
        trainings=list(map(_training, models)),
        first_stages=list(map(_training, firsts)),
        versions=_versions(models),
        data_hashes={"inputs": data[prepare.INPUTS], **corpus.hashes},
        settings=_settings(study) | {"corpus": corpus.manifest},
    )
    results.warnings += filter(None, [study.graphs_warning()])
    for warning in corpus.warnings:
        if warning.startswith(UNOFFICIAL):
            results.unofficial.append(warning.removeprefix(UNOFFICIAL))
        elif warning not in leaks.values():
            results.notes.append(warning)
    if recipe.is_language_model:  # translations get a score on the unseen part instead
        results.warnings += [leaks[split] for split in recipe.scored_splits if split in leaks]
    if recipe.paper:
        whole = ["test"] if recipe.data.max_valid else SCORED_SPLITS
        comparable = whole if corpus.is_official and not recipe.is_smoke else []
        results.papers = paper_scores(recipe.paper, recipe.scored_splits, comparable)
    if recipe.paper and not corpus.is_official:
        sizes = ", ".join(f"{count:,} {split}" for split, count in corpus.sizes.items())
        results.unofficial.append(f"this run used {sizes} examples")
    if scores := decodings.trial_scores(recipe, study.models):
        results.settings["trials"] = {
            name: [{"flags": flags, "valid": score} for flags, score in each]
            for name, each in scores.items()
        }
    if recipe.distill_from:
        teacher = (read_record(study.folder.teacher) or {})["teacher"]
        results.settings["distill_from"] |= teacher
        results.data_hashes["distilled train.tgt"] = data[distill.TARGETS]
        results.notes.append(
            f"The training targets are translations by {teacher['method']} seed {teacher['seed']} "
            f"of {recipe.distill_from.run}. The validation and test references are the corpus's."
        )
    return results


def paper_scores(
    paper: Paper, splits: Sequence[str], comparable: Sequence[str]
) -> list[PaperScores]:
    """Flatten the recipe's tables. On the `comparable` splits, ours can be set against them."""
    entries = []
    for table, systems in paper.tables.items():
        for system, by_split in systems.items():
            method, swept = parse_system(system)
            origin = (paper.name, table, paper.convention, method)
            entries += [
                PaperScores(*origin, split, scores, swept, split in comparable)
                for split, scores in by_split.items()
                if split in splits
            ]
    return entries


def _training(model: Model) -> Training:
    """A training that broke off has no record, and only its log."""
    record, logged = model.outcome, model.log.training(model.method, model.seed)
    return dataclasses.replace(
        logged,
        seconds=record.get("seconds", logged.seconds),
        cpu_seconds=record.get("cpu_seconds"),
        updates=record.get("updates", logged.updates),
        swept=model.swept,
        exposure=Exposure.load(model.exposure) if model.exposure.exists() else None,
        transport_backend=record.get("transport_backend"),
        precision=model.precision_name,
    )


def _doubts(model: Model) -> Iterator[str]:
    """Only a folder from version 0.1.0 can have lost batches, or models of other code."""
    log, copy = model.log, plugin.installed_copy(model.folder.plugins)
    again = f"delete {model.root.relative_to(model.folder.root)} to train it again"
    if log.lost_batches:
        yield f"{model.label} skipped {log.lost_batches:,} batch(es) for lack of memory; {again}"
    if log.idle_from:
        yield (
            f"{model.label} trained at a rate of 0 from update {log.idle_from:,} on; give "
            "max-update in place of total-num-update"
        )
    code = model.outcome.get(train.PLUGIN)
    if code and copy and code != plugin.code_hash(copy):
        yield f"{model.label} was trained with other code than user_dir now holds; {again}"


def _versions(models: Sequence[Model]) -> dict[str, str]:
    """What trained the models, which may differ between them, and what scores them now."""
    known = [model.outcome["versions"] for model in models if model.outcome] or [train.versions()]
    trained = {
        name: ", ".join(sorted({versions.get(name, "unknown") for versions in known}))
        for name in known[0]
    }
    return trained | {name: version for name in _SCORERS if (version := installed_version(name))}


def _model_settings(study: Study, model: Model) -> Record:
    """One model's effective flags. A first stage is not decoded."""
    began = model.first_stage or model
    return {
        "method": model.method,
        "swept": model.swept,
        "seed": model.seed,
        "finetune_from": finetune_from(study.recipe, began.system, began.seed),
        "train": model.effective_training,
        "decoding": {} if model.is_first_stage else model.effective_decoding,
    }


def _settings(study: Study) -> Record:
    """The recipe as it was run: a method's flags are all those in which it differs from `train`."""
    recipe = study.recipe
    settings = dataclasses.asdict(recipe)
    unused = ("generate", "score") if recipe.is_language_model else ("sample",)
    for key in ("layers", "title", "notes", "paper", "controls", "descriptions", *unused):
        del settings[key]
    shared = as_flags(recipe.train)

    def particular(model: Model) -> Record:
        names = (flag for flag in shared | model.flags if flag not in model.swept)
        return switched(
            {f: model.flags.get(f) for f in names if model.flags.get(f) != shared.get(f)}
        )

    settings["method_flags"] = {model.method: particular(model) for model in study.models}
    settings["first_stage"] = next(map(particular, study.first_stages), {})
    settings["models"] = [_model_settings(study, m) for m in study.all_models if m.is_trained]
    settings["precision"], settings["cuda_graphs"] = study.precision, study.cuda_graphs
    settings["user_dir"] = recipe.user_dir and Path(recipe.user_dir).name
    decoding = study.models[0].decoding
    settings |= {key: decoding[key] for key in ("average_last", "generate") if key in decoding}
    if swept := recipe.sweep_generate:
        settings["generate"] = {k: v for k, v in decoding["generate"].items() if k not in swept}
    if rule := decoding.get("remove_repeats"):
        settings["repeats_removed"] = "all" if rule is EVERY_REPEAT else rule
    return settings
