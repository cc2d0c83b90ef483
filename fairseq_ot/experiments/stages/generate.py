"""Translating the held-out sets, or sampling from a language model; and the exposure gap."""

import itertools
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import checkpoints, commands, outputs
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import Record, difference, read_record, write_record
from fairseq_ot.experiments.plan import Run, given
from fairseq_ot.experiments.processes import CommandFailed
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.files import write_text


def generate(context: Context, run: Run, slot: Slot, corpus: PreparedCorpus) -> None:
    recipe, model = context.recipe, context.folder.model(run)
    if not model.trained.exists():
        raise UserError(f"{run.label} is not trained yet; add train to --stages")
    change = _change(context, run)
    if change or not (recipe.average_last and model.average.exists()):
        _check_checkpoints(context, run)
    else:
        checkpoints.check_readable(model.average)
    if change:
        set_outputs_aside(context, run, change)
    write_record(model.output_settings, _settings(recipe, run))
    if recipe.average_last and not model.average.exists():
        kept = checkpoints.in_order(model.checkpoints)
        checkpoints.average(kept[-recipe.average_last :], model.average)
    if run.is_autoregressive and not model.exposure.exists():
        _measure_exposure(context, run, slot)
    if recipe.is_language_model:
        _sample(context, run, slot)
    else:
        for split in _missing(context, run):
            _translate(context, run, slot, corpus, split)


def is_done(context: Context, run: Run) -> bool:
    """Whether the model is trained and has every output, made with the recipe's settings."""
    trained = context.folder.model(run).trained.exists()
    return trained and not _change(context, run) and not _missing(context, run)


def check_outputs(context: Context, run: Run) -> None:
    """Refuse to score outputs that are missing or were made with other settings."""
    if change := _change(context, run):
        raise UserError(f"the outputs of {run.label} are stale: {change}; add generate to --stages")
    if not context.folder.model(run).trained.exists():
        raise UserError(f"{run.label} is not trained yet; add train and generate to --stages")
    if _missing(context, run):
        raise UserError(f"{run.label} lacks outputs; add generate to --stages")


def set_outputs_aside(context: Context, run: Run, reason: str) -> None:
    """Keep old outputs under another name, and say so."""
    folder = context.folder.model(run).outputs
    if folder.exists():
        names = (folder.with_name(f"old-outputs-{number}") for number in itertools.count(1))
        kept = folder.rename(next(name for name in names if not name.exists()))
        context.display.say(f"Moved the outputs of {run.label} to {kept}, since {reason}")


def _settings(recipe: Recipe, run: Run) -> Record:
    if recipe.is_language_model:
        how = {"sample": {"count": recipe.sample.count, "max_length": recipe.sample.max_length}}
    else:
        how = {"generate": given(commands.generation_flags(recipe, run))}
    repeats = given({"remove_repeats": recipe.remove_repeats})
    return {"average_last": recipe.average_last, **how, **repeats}


def _change(context: Context, run: Run) -> str | None:
    old = read_record(context.folder.model(run).output_settings)
    return None if old is None else difference(old, _settings(context.recipe, run))


def _missing(context: Context, run: Run) -> list:
    """The splits, or a language model's inverse temperatures, that have no output yet."""
    recipe, model = context.recipe, context.folder.model(run)
    if recipe.is_language_model:
        return [a for a in recipe.sample.inverse_temperatures if not model.samples(a).exists()]
    return [split for split in recipe.scored_splits if not model.hypotheses(split).exists()]


def _check_checkpoints(context: Context, run: Run) -> None:
    """Before anything is moved aside for outputs that could not be made."""
    model, wanted = context.folder.model(run), context.recipe.average_last
    kept = checkpoints.in_order(model.checkpoints) if wanted else []
    if len(kept) < wanted:
        raise UserError(
            f"average_last is {wanted}, but {run.label} kept {len(kept)} checkpoint(s); "
            f"lower it, or delete {model.root} to train again"
        )
    if not wanted and not (model.checkpoints / checkpoints.BEST).exists():
        raise UserError(
            f"{run.label} has no {checkpoints.BEST}, so it was deleted or validation gave NaN; "
            f"see {model.log}, and delete {model.root} to train again"
        )
    for path in kept[-wanted:] or [model.checkpoints / checkpoints.BEST]:
        checkpoints.check_readable(path)


def _measure_exposure(context: Context, run: Run, slot: Slot) -> None:
    """The scores do not need it, so a model that cannot be rolled out does not end the run."""
    argv = commands.exposure(context.recipe, context.folder, run)
    log = context.folder.model(run).outputs / "exposure.log"
    try:
        with context.display.task(f"Measuring the exposure gap of {run.label}"):
            context.supervisor.run(f"measuring {run.label}", argv, log, slot.environment())
    except CommandFailed:
        context.display.say(f"The report will lack the exposure gap of {run.label}; see {log}")


def _translate(context: Context, run: Run, slot: Slot, corpus: PreparedCorpus, split: str) -> None:
    model = context.folder.model(run)
    log = model.generation_log(split)
    log.unlink(missing_ok=True)
    argv = commands.generate(context.recipe, context.folder, run, split)
    with context.display.task(f"Generating {split} with {run.label}"):
        context.supervisor.run(f"generating with {run.label}", argv, log, slot.environment())
    translations = outputs.read_translations(log, corpus.sizes[split])
    if context.recipe.remove_repeats:
        _write_decoded(model.hypotheses_with_repeats(split), translations, corpus)
        translations = [outputs.without_repeats(line) for line in translations]
    _write_decoded(model.hypotheses(split), translations, corpus)


def _write_decoded(path: Path, translations: list[str], corpus: PreparedCorpus) -> None:
    write_text(path, "".join(f"{corpus.decode(line)}\n" for line in translations))


def _sample(context: Context, run: Run, slot: Slot) -> None:
    argv = commands.sample(context.recipe, context.folder, run, _missing(context, run))
    log = context.folder.model(run).outputs / "sample.log"
    total = len(context.recipe.sample.inverse_temperatures)
    with context.display.task(f"Sampling from {run.label}") as update:

        def watch() -> None:
            done = total - len(_missing(context, run))
            update(f"{done} of {total} temperatures", done / total)

        context.supervisor.run(f"sampling from {run.label}", argv, log, slot.environment(), watch)
