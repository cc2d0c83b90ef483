"""`--dry-run`: what a run would cost, what it lacks, and the commands that it would start."""

import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence

from fairseq_ot.corpora import Inputs, megabytes
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands, conventions, readiness
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.outputs import printed_lines
from fairseq_ot.experiments.plan import FIRST_STAGE, Run, first_stages
from fairseq_ot.experiments.progress import Display
from fairseq_ot.experiments.request import Request
from fairseq_ot.experiments.stages import prepare
from fairseq_ot.installation.environment import fairseq_version

# By `data.subwords`, for an estimate before the corpus is read.
_USUAL_VOCABULARIES = {"sentencepiece": 8_000, "bpe": 8_000, "mbert": 30_000, "none": 30_000}


def dry_run(request: Request) -> Iterator[str]:
    """Lines for a shell, and after them an error if an input is missing. Nothing is written."""
    runs, folder, display = request.runs(), request.folder, Display()
    training, vocabulary = request.to_train(runs), _vocabulary(request)
    parameters = {}
    if fairseq_version() and (request.check_flags or training):
        parameters = readiness.check_flags(request, display, vocabulary)
    needs = Inputs(request.recipe.data, request.data_dir).needs()
    will_prepare = request.wants("prepare") and not folder.prepared.exists()
    sentences = [
        _models(runs, training),
        *filter(None, [request.jobs_advice(sum(run.method != FIRST_STAGE for run in training))]),
        *(needs.lines() if will_prepare else ["Nothing will be downloaded."]),
        *_disk(request, training, parameters, vocabulary, needs.prepared_bytes * will_prepare),
    ]
    yield from map(_comment, sentences)
    yield from _commands(request, runs)

    # An earlier command of the user's may be about to make these.
    for message in readiness.missing_models(request, runs):
        display.warn(message)
    if problems := needs.problems if will_prepare else []:
        for problem in problems[1:]:
            display.warn(problem)
        raise UserError(problems[0])


def _models(runs: Sequence[Run], training: Sequence[Run]) -> str:
    systems, seeds = len({run.system for run in runs}), len({run.seed for run in runs})
    firsts = sum(run.method == FIRST_STAGE for run in training)
    text = f"{len(training) - firsts} model(s) will be trained"
    text += f", after {firsts} first stage(s)" if firsts else ""
    if training:
        precisions = dict.fromkeys(map(conventions.precision_name, training))
        text += f", in {' or '.join(precisions)} precision on this machine"
    return f"{text}. The recipe has {systems} system(s) x {seeds} seed(s)."


def _vocabulary(request: Request) -> int:
    for path in sorted(request.folder.binary.glob("dict.*txt")):
        return sum(1 for _ in printed_lines(path))
    data = request.recipe.data
    return data.vocab_size or _USUAL_VOCABULARIES[data.subwords]


def _disk(
    request: Request,
    training: Sequence[Run],
    parameters: Mapping[str, int | None],
    vocabulary: int,
    data_bytes: int,
) -> Iterator[str]:
    counts = [parameters.get(run.system) or 0 for run in training]
    total = data_bytes + sum(
        count * _bytes_per_parameter(run, request.recipe.average_last)
        for run, count in zip(training, counts, strict=True)
    )
    root = request.folder.root
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    lack = ", which is too little" if total > free else ""
    yield f"In all, the run writes roughly {megabytes(total)}; {megabytes(free)} is free{lack}."
    if not all(counts):
        yield "That leaves out the checkpoints of models that cannot be measured without data."
    elif counts:
        yield (
            f"That is for checkpoints of up to {max(counts) / 1e6:,.1f} million parameters, with a "
            f"vocabulary of about {vocabulary:,}."
        )


def _bytes_per_parameter(run: Run, average_last: int) -> int:
    """Over all the checkpoints that a run keeps. Adam stores two numbers beside each weight."""
    average_last = 0 if run.method == FIRST_STAGE else average_last
    has_state = run.flags.get("optimizer") != "sgd" and not run.flags.get("no-save-optimizer-state")
    epochs = run.flags.get("keep-last-epochs", average_last) if average_last > 1 else 0
    intervals = run.flags.get("keep-interval-updates", max(1, average_last))
    best = max(0, run.flags.get("keep-best-checkpoints", 0))
    kept = 2 + best + max(0, epochs) + max(0, intervals) * ("save-interval-updates" in run.flags)
    return 4 * (kept * (3 if has_state else 1) + bool(average_last))


def _commands(request: Request, runs: Sequence[Run]) -> Iterator[str]:
    """Those of a fresh run."""
    recipe, folder = request.recipe, request.folder
    slot = request.slots(len(runs))[0]
    if request.wants("prepare"):
        yield f"\n# First the corpus is read, cleaned and cut into tokens, in {str(folder.text)!r}"
        yield from map(shlex.join, prepare.planned_commands(recipe, folder))
        if teacher := recipe.distill_from:
            yield f"# The run in {teacher.run!r} then translates the training sources"
            yield shlex.join(commands.preprocess_distilled(recipe, folder))
    for run in [*(first_stages(runs) if request.wants("train") else []), *runs]:
        own = slot.for_flags(run.flags)
        if request.wants("train", "generate"):
            yield f"\n# {run.subfolder}"
        if request.wants("train"):
            argv = commands.train(recipe, folder, run, own)
            yield _line(argv, own, commands.precision_variables(run))
        if request.wants("generate") and run.method != FIRST_STAGE:
            yield from _generation_lines(request, run, own)


def _generation_lines(request: Request, run: Run, slot: Slot) -> Iterator[str]:
    recipe, folder = request.recipe, request.folder
    if recipe.average_last:
        yield f"# The last {recipe.average_last} checkpoints are averaged into average.pt"
    calls = [commands.exposure(recipe, folder, run)] if run.is_autoregressive else []
    if recipe.is_language_model:
        calls.append(commands.sample(recipe, folder, run, recipe.sample.inverse_temperatures))
    else:
        calls += [commands.generate(recipe, folder, run, split) for split in recipe.scored_splits]
    yield from (_line(argv, slot, {}) for argv in calls)


def _line(argv: Sequence[str], slot: Slot, variables: Mapping[str, str]) -> str:
    """With the variables that change what the command computes."""
    variables = {**variables, **({"CUDA_VISIBLE_DEVICES": ""} if slot.hides_gpus else {})}
    return "".join(f"{name}={value} " for name, value in variables.items()) + shlex.join(argv)


def _comment(sentence: str) -> str:
    return "# " + " ".join(sentence.split())
