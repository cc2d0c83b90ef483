"""Translating the held-out sets, or sampling from a language model; and the exposure gap."""

from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.supervisor import CommandFailed
from fairseq_ot.experiments.repeats import remove_repeats
from fairseq_ot.experiments.store import checkpoints
from fairseq_ot.experiments.store.decodings import Ensemble
from fairseq_ot.experiments.store.folder import (
    read_record,
    set_aside,
    stored_lines,
    write_lines,
    write_record,
)
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study


def generate(study: Study, model: Model, slot: Slot, corpus: PreparedCorpus) -> None:
    require_trained(model)
    check_checkpoints(model)
    average = _own_average(model)
    if (kept := begin_outputs(study, model)) and average:
        (kept / average.name).rename(average)
    make_average(model, model.average)
    if model.is_autoregressive and not model.exposure.exists():
        _measure_exposure(study, model, slot)
    if study.recipe.is_language_model:
        _sample(study, model, slot)
    else:
        for split in study.missing_outputs(model):
            translate(study, model, slot, corpus, split)


def generate_together(study: Study, ensemble: Ensemble, slot: Slot, corpus: PreparedCorpus) -> None:
    """Once its members are decoded, and so have their averages."""
    for member in ensemble.members:
        check_checkpoints(member)
        make_average(member, member.average)
    begin_outputs(study, ensemble)
    for split in study.missing_outputs(ensemble):
        translate(study, ensemble, slot, corpus, split)


def require_trained(model: Model) -> None:
    if not model.is_trained:
        raise UserError(f"{model.label} is not trained yet; add train to --stages")


def begin_outputs(study: Study, model: Model) -> Path | None:
    """Record how its outputs are made. Returns where any that were made otherwise have gone."""
    kept = set_outputs_aside(study, model, change) if (change := model.stale_outputs) else None
    write_record(model.output_settings, model.decoding)
    return kept


def set_outputs_aside(study: Study, model: Model, reason: str) -> Path | None:
    if not model.outputs.exists():
        return None
    kept = set_aside(model.outputs, "old-outputs-{}")
    study.display.say(f"Moved the outputs of {model.label} to {kept}, since {reason}")
    return kept


def make_average(model: Model, path: Path) -> None:
    """If it is decoded from an average, and `path` does not hold that yet."""
    if model.averaged and not path.exists():
        own = _own_average(model)
        last = [own] if own else checkpoints.in_order(model.checkpoints)[-model.averaged :]
        checkpoints.average(last, path)


def read_translations(model: Model, split: str, count: int) -> list[str]:
    """In corpus order, as the model's tokens with spaces between them."""
    log = model.generation_log(split)
    return parse_generate_output(stored_lines(log), str(log), count)


def check_checkpoints(model: Model) -> None:
    """Before anything is moved aside for outputs that could not be made."""
    if average := _own_average(model):
        checkpoints.check_readable(average)
        return
    count = model.averaged
    kept = checkpoints.in_order(model.checkpoints) if count else []
    if len(kept) < count:
        raise UserError(
            f"average_last is {count}, but {model.label} kept {len(kept)} checkpoint(s); "
            f"lower it, or delete {model.root} to train again (train.keep-last-epochs keeps more)"
        )
    if not count and not model.checkpoint.exists():
        raise UserError(
            f"{model.label} has no {checkpoints.BEST}, so it was deleted or validation gave NaN; "
            f"see {model.log_file}, and delete {model.root} to train again"
        )
    for path in kept[-count:] or [model.checkpoint]:
        checkpoints.check_readable(path)


def _own_average(model: Model) -> Path | None:
    """The one among its outputs, if that is of as many checkpoints as are now asked for."""
    is_alike = (read_record(model.output_settings) or {}).get("average_last") == model.averaged
    return model.average if is_alike and model.average.exists() else None


def _measure_exposure(study: Study, model: Model, slot: Slot) -> None:
    """The scores do not need it, so a model that cannot be rolled out does not end the run."""
    command, log = model.measure_exposure(slot), model.outputs / "exposure.log"
    try:
        with study.display.task(f"Measuring the exposure gap of {model.label}"):
            study.supervisor.run(f"measuring {model.label}", command, log, slot)
    except CommandFailed:
        study.display.say(f"The report will lack the exposure gap of {model.label}; see {log}")


def translate(study: Study, model: Model, slot: Slot, corpus: PreparedCorpus, split: str) -> None:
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
