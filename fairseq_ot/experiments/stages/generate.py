"""Translating the held-out sets, or sampling from a language model; and the exposure gap."""

import itertools

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments import checkpoints, commands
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
    if change or not commands.chosen_checkpoint(recipe, model).exists():
        _check_checkpoints(context, run)
    if change:
        set_outputs_aside(context, run, change)
    write_record(model.output_settings, _settings(recipe))
    if recipe.average_last and not model.average.exists():
        kept = checkpoints.numbered(model.checkpoints)
        checkpoints.average(kept[-recipe.average_last :], model.average)
    if not model.exposure.exists():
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
    outputs = context.folder.model(run).outputs
    if outputs.exists():
        names = (outputs.with_name(f"old-outputs-{number}") for number in itertools.count(1))
        kept = outputs.rename(next(name for name in names if not name.exists()))
        context.display.say(f"Moved the outputs of {run.label} to {kept}, since {reason}")


def _settings(recipe: Recipe) -> Record:
    if recipe.is_language_model:
        how = {"sample": {"count": recipe.sample.count, "max_length": recipe.sample.max_length}}
    else:
        how = {"generate": given(recipe.generate)}
    return {"average_last": recipe.average_last, **how}


def _change(context: Context, run: Run) -> str | None:
    old = read_record(context.folder.model(run).output_settings)
    return None if old is None else difference(old, _settings(context.recipe))


def _missing(context: Context, run: Run) -> list:
    """The splits, or a language model's inverse temperatures, that have no output yet."""
    recipe, model = context.recipe, context.folder.model(run)
    if recipe.is_language_model:
        return [a for a in recipe.sample.inverse_temperatures if not model.samples(a).exists()]
    return [split for split in recipe.splits if not model.hypotheses(split).exists()]


def _check_checkpoints(context: Context, run: Run) -> None:
    model, wanted = context.folder.model(run), context.recipe.average_last
    if (kept := len(checkpoints.numbered(model.checkpoints))) < wanted:
        raise UserError(
            f"average_last is {wanted}, but {run.label} kept {kept} numbered checkpoint(s); "
            f"lower it, or delete {model.root} to train again"
        )
    if not wanted and not (model.checkpoints / checkpoints.BEST).exists():
        raise UserError(
            f"{run.label} has no {checkpoints.BEST}, so it was deleted or validation gave NaN; "
            f"see {model.log}, and delete {model.root} to train again"
        )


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
    log = model.outputs / f"generate-{split}.log"
    log.unlink(missing_ok=True)
    argv = commands.generate(context.recipe, context.folder, run, split)
    with context.display.task(f"Generating {split} with {run.label}"):
        context.supervisor.run(f"generating with {run.label}", argv, log, slot.environment())
    with log.open(encoding="utf-8", errors="replace", newline="\n") as stream:
        lines = (line.rstrip("\n") for line in stream)
        hypotheses = parse_generate_output(lines, str(log), corpus.sizes[split])
    write_text(model.hypotheses(split), "".join(f"{corpus.decode(h)}\n" for h in hypotheses))


def _sample(context: Context, run: Run, slot: Slot) -> None:
    argv = commands.sample(context.recipe, context.folder, run, _missing(context, run))
    log = context.folder.model(run).outputs / "sample.log"
    total = len(context.recipe.sample.inverse_temperatures)
    with context.display.task(f"Sampling from {run.label}") as update:

        def watch() -> None:
            done = total - len(_missing(context, run))
            update(f"{done} of {total} temperatures", done / total)

        context.supervisor.run(f"sampling from {run.label}", argv, log, slot.environment(), watch)
