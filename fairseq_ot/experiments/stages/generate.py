"""Translating the held-out sets, or sampling from a language model; and the exposure gap."""

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.supervisor import CommandFailed
from fairseq_ot.experiments.repeats import remove_repeats
from fairseq_ot.experiments.store import checkpoints
from fairseq_ot.experiments.store.folder import set_aside, stored_lines, write_lines, write_record
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study


def generate(study: Study, model: Model, slot: Slot, corpus: PreparedCorpus) -> None:
    if not model.is_trained:
        raise UserError(f"{model.label} is not trained yet; add train to --stages")
    count, change = model.averaged, model.stale_outputs
    if change or not (count and model.average.exists()):
        _check_checkpoints(model, count)
    else:
        checkpoints.check_readable(model.average)
    if change:
        set_outputs_aside(study, model, change)
    write_record(model.output_settings, model.decoding)
    if count and not model.average.exists():
        checkpoints.average(checkpoints.in_order(model.checkpoints)[-count:], model.average)
    if model.is_autoregressive and not model.exposure.exists():
        _measure_exposure(study, model, slot)
    if study.recipe.is_language_model:
        _sample(study, model, slot)
    else:
        for split in study.missing_outputs(model):
            _translate(study, model, slot, corpus, split)


def set_outputs_aside(study: Study, model: Model, reason: str) -> None:
    if model.outputs.exists():
        kept = set_aside(model.outputs, "old-outputs-{}")
        study.display.say(f"Moved the outputs of {model.label} to {kept}, since {reason}")


def read_translations(model: Model, split: str, count: int) -> list[str]:
    """In corpus order, as the model's tokens with spaces between them."""
    log = model.generation_log(split)
    return parse_generate_output(stored_lines(log), str(log), count)


def _check_checkpoints(model: Model, count: int) -> None:
    """Before anything is moved aside for outputs that could not be made."""
    kept = checkpoints.in_order(model.checkpoints) if count else []
    if len(kept) < count:
        raise UserError(
            f"average_last is {count}, but {model.label} kept {len(kept)} checkpoint(s); "
            f"lower it, or delete {model.root} to train again"
        )
    if not count and not model.checkpoint.exists():
        raise UserError(
            f"{model.label} has no {checkpoints.BEST}, so it was deleted or validation gave NaN; "
            f"see {model.log_file}, and delete {model.root} to train again"
        )
    for path in kept[-count:] or [model.checkpoint]:
        checkpoints.check_readable(path)


def _measure_exposure(study: Study, model: Model, slot: Slot) -> None:
    """The scores do not need it, so a model that cannot be rolled out does not end the run."""
    command, log = model.measure_exposure(slot), model.outputs / "exposure.log"
    try:
        with study.display.task(f"Measuring the exposure gap of {model.label}"):
            study.supervisor.run(f"measuring {model.label}", command, log, slot)
    except CommandFailed:
        study.display.say(f"The report will lack the exposure gap of {model.label}; see {log}")


def _translate(study: Study, model: Model, slot: Slot, corpus: PreparedCorpus, split: str) -> None:
    command, log = model.generate(split, slot), model.generation_log(split)
    log.unlink(missing_ok=True)
    with study.display.task(f"Generating {split} with {model.label}"):
        study.supervisor.run(f"generating with {model.label}", command, log, slot)
    lines = read_translations(model, split, corpus.sizes[split])
    if rule := model.decoding.get("remove_repeats"):
        write_lines(model.hypotheses(split, with_repeats=True), map(corpus.decode, lines))
        pairs = zip(lines, stored_lines(study.folder.tokens(split, "source")), strict=True)
        lines = [remove_repeats(line, source, corpus, rule) for line, source in pairs]
    write_lines(model.hypotheses(split), map(corpus.decode, lines))


def _sample(study: Study, model: Model, slot: Slot) -> None:
    command, log = model.sample(study.missing_outputs(model), slot), model.outputs / "sample.log"
    total = len(study.recipe.sample.inverse_temperatures)
    with study.display.task(f"Sampling from {model.label}") as update:

        def watch() -> None:
            done = total - len(study.missing_outputs(model))
            update(f"{done} of {total} temperatures", done / total)

        study.supervisor.run(f"sampling from {model.label}", command, log, slot, watch)
