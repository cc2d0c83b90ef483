"""Finding before the first update what would otherwise end a run hours later."""

from collections.abc import Iterator, Sequence

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands, conventions, finetuning, lengths, preflight
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.progress import Display
from fairseq_ot.experiments.request import Request
from fairseq_ot.experiments.stages import distill, generate, score


def check_flags(
    request: Request, display: Display, vocabulary: int | None = None
) -> dict[str, int | None]:
    """Ask fairseq's parsers. Given a vocabulary's size, return each system's parameter count."""
    calls = preflight.calls_of(request.recipe, request.folder)
    parsed = preflight.check_calls(calls, request.plugin, vocabulary)
    for warning in preflight.idle_flags(calls, parsed):
        display.warn(warning)
    pairs = zip(calls, parsed, strict=False)
    return {call.system: each.parameters for call, each in pairs if call.system}


def missing_models(request: Request, runs: list[Run]) -> Iterator[str]:
    """An error's message for the teacher, and for each starting checkpoint, that is not there."""
    teacher, folder = request.recipe.distill_from, request.folder
    if teacher and request.wants("prepare") and not folder.distilled.finished.exists():
        try:
            distill.open_teacher(teacher)
        except UserError as error:
            yield str(error)
    fresh = (run for run in request.to_train(runs) if not folder.model(run).has_work())
    for start in dict.fromkeys(run.finetune_from for run in fresh):
        if start and not start.is_file():
            yield f"{start} is not a file; mend finetune_from"


def check_before_preparing(request: Request, runs: list[Run]) -> None:
    for message in missing_models(request, runs):
        raise UserError(message)
    training = request.to_train(runs)
    for run in training:
        conventions.check_hardware(run)
    if request.wants("score"):
        score.read_other_systems(request.recipe)
        if training:
            score.check_metrics(request.recipe)


def check_prepared(
    request: Request, context: Context, runs: Sequence[Run], training: Sequence[Run]
) -> None:
    """What can be known once the tokens are. `training` are the runs that will be trained."""
    recipe, folder = context.recipe, context.folder
    starting = {run.finetune_from: run for run in training if not folder.model(run).has_work()}
    for start, run in starting.items():
        if start:
            finetuning.check_dictionaries(start, run.flags, folder)
    if recipe.is_language_model:
        return
    for run in {run.system: run for run in training}.values():
        if not run.flags.get("skip-invalid-size-inputs-valid-test"):
            lengths.check_positions(run.flags, folder, ["valid"])
    undecoded = {run.system: run for run in runs if not generate.is_done(context, run)}
    for run in undecoded.values() if request.wants("generate") else []:
        flags = commands.decoding_flags(run.flags, commands.generation_flags(recipe, run), None)
        lengths.check_positions(flags, folder, recipe.scored_splits)
