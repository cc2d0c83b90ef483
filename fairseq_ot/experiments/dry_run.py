"""`--dry-run`: what a run would cost, what it lacks, and the commands that it would start."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from fairseq_ot.corpora import megabytes
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.command import Command
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.stages import check, distill, prepare, train
from fairseq_ot.experiments.store import decodings
from fairseq_ot.experiments.store.folder import stored_lines
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.installation.environment import fairseq_version

# By `data.subwords`, for an estimate before the corpus is read.
_USUAL_VOCABULARIES = {"sentencepiece": 8_000, "bpe": 8_000, "mbert": 30_000, "none": 30_000}


def dry_run(study: Study) -> Iterator[str]:
    """Lines for a shell, and after them an error if an input is missing. Nothing is written."""
    train.check_plugin(study)
    vocabulary, parsed = _vocabulary(study), {}
    if fairseq_version() and (study.recipe.has_own_flags or study.to_train()):
        parsed = check.check_flags(study, vocabulary)
    needs = study.inputs.needs()
    will_prepare = study.wants("prepare") and not study.folder.prepared.exists()
    sentences = [
        _models(study),
        *filter(None, [study.history_note(), study.jobs_advice()]),
        *(needs.lines() if will_prepare else ["Nothing will be downloaded."]),
        *_disk(study, parsed, vocabulary, needs.prepared_bytes * will_prepare),
    ]
    yield from ("# " + " ".join(sentence.split()) for sentence in sentences)
    yield from _commands(study)

    problems = needs.problems if will_prepare else []
    # An earlier command of the user's may be about to make the models.
    for message in [*check.missing_models(study), *problems[1:]]:
        study.display.warn(message)
    if problems:
        raise UserError(problems[0])


def _models(study: Study) -> str:
    training = study.to_train()
    firsts = sum(model.is_first_stage for model in training)
    text = f"{len(training) - firsts} model(s) will be trained"
    text += f", after {firsts} first stage(s)" if firsts else ""
    if precisions := dict.fromkeys(model.precision_name for model in training):
        text += f", in {' or '.join(precisions)} precision on this machine"
    systems = {model.system for model in study.models}
    return f"{text}. The recipe has {len(study.models)} model(s) of {len(systems)} system(s)."


def _vocabulary(study: Study) -> int:
    for path in filter(Path.exists, study.folder.dictionaries.values()):
        return sum(1 for _ in stored_lines(path))
    return study.recipe.data.vocab_size or _USUAL_VOCABULARIES[study.recipe.data.subwords]


def _disk(
    study: Study, parsed: dict[str, check.Parsed], vocabulary: int, data_bytes: int
) -> Iterator[str]:
    counts = {m: (parsed[m.system].parameters or 0) if parsed else 0 for m in study.to_train()}
    total = data_bytes + sum(count * _bytes_per_parameter(m) for m, count in counts.items())
    root = study.folder.root
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    lack = ", which is too little" if total > free else ""
    yield f"In all, the run writes roughly {megabytes(total)}; {megabytes(free)} is free{lack}."
    if not all(counts.values()):
        yield "That leaves out the checkpoints of models that cannot be measured without data."
    elif counts:
        yield (
            f"That is for checkpoints of up to {max(counts.values()) / 1e6:,.1f} million "
            f"parameters, with a vocabulary of about {vocabulary:,}."
        )


def _bytes_per_parameter(model: Model) -> int:
    """Over all the checkpoints that it keeps. Adam stores two numbers beside each weight."""
    flags = model.keeping_flags | model.flags
    has_state = flags.get("optimizer") != "sgd" and not flags.get("no-save-optimizer-state")
    epochs = 0 if flags.get("no-epoch-checkpoints") else flags.get("keep-last-epochs", 0)
    intervals = flags["keep-interval-updates"]
    best = max(0, flags.get("keep-best-checkpoints", 0))
    kept = 2 + best + max(0, epochs) + max(0, intervals) * ("save-interval-updates" in flags)
    return 4 * (kept * (3 if has_state else 1) + bool(model.averaged))


def _commands(study: Study) -> Iterator[str]:
    """Those of a fresh run."""
    folder, slot = study.folder, study.slots(len(study.models))[0]
    if study.wants("prepare"):
        yield f"\n# First the corpus is read, cleaned and cut into tokens, in {str(folder.text)!r}"
        yield from (command.line() for command in prepare.commands(study))
        if teacher := study.recipe.distill_from:
            yield f"# The run in {teacher.run!r} then translates the training sources"
            yield distill.command(study).line()
    for model in study.all_models if study.wants("train") else study.models:
        own = slot.for_flags(model.flags)
        if study.wants("train", "generate"):
            yield f"\n# {model.root.relative_to(folder.root)}"
        if study.wants("train"):
            yield train.command(study, model, own).line(own)
        if study.wants("generate") and not model.is_first_stage:
            if count := model.averaged:
                yield f"# The last {count} checkpoints are averaged into average.pt"
            if trials := decodings.trials(study.recipe, model):
                yield from (trial.generate("valid", own).line(own) for trial in trials)
                yield "# The values that are best for this method's seeds replace those below"
            yield from (command.line(own) for command in _generation(study, model, own))
    for ensemble in study.ensembles if study.wants("generate") else ():
        own = slot.for_flags(ensemble.flags)
        yield f"\n# {ensemble.root.relative_to(folder.root)}"
        yield from (ensemble.generate(split, own).line(own) for split in study.recipe.scored_splits)


def _generation(study: Study, model: Model, slot: Slot) -> Iterator[Command]:
    if model.is_autoregressive:
        yield model.measure_exposure(slot)
    if study.recipe.is_language_model:
        yield model.sample(study.recipe.sample.inverse_temperatures, slot)
    else:
        yield from (model.generate(split, slot) for split in study.recipe.scored_splits)
