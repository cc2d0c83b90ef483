"""Sequence-level distillation: a finished run's translations become the training targets."""

import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus, sha256
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments import checkpoints, commands
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.finished import FinishedModel, open_model
from fairseq_ot.experiments.folder import Record, difference, read_record, write_record
from fairseq_ot.experiments.jobs import run_jobs
from fairseq_ot.experiments.outputs import printed_lines
from fairseq_ot.experiments.plan import given
from fairseq_ot.experiments.schema import Teacher
from fairseq_ot.files import write_text
from fairseq_ot.paths import expand_home

TARGETS = "hash of the distilled targets"

# A killed run loses one part for each job, and each part costs one start of fairseq.
_SENTENCES_A_PART = 8_000
_MAX_PARTS = 64
_TRAINING_FILES = ("train.src", "train.tgt")


def open_teacher(teacher: Teacher) -> FinishedModel:
    try:
        model = open_model(teacher.run, teacher.method, teacher.seed)
        checkpoints.check_readable(model.checkpoint)
        return model
    except UserError as error:
        raise UserError(f"distill_from: {error}") from error


def distill(
    context: Context, source: Teacher, corpus: PreparedCorpus, slots: Callable[[int], list[Slot]]
) -> None:
    """Do the parts that are not done. `slots` shares the machine between that many of them."""
    folder = context.folder.distilled
    if folder.finished.exists() and not expand_home(source.run).exists():
        context.display.say(f"{source.run} was not found; reusing {folder.root}")
        return
    teacher = open_teacher(source)
    settings = _settings(context, teacher, corpus)
    old = read_record(folder.settings)
    if old is not None and (change := difference(old, settings)):
        if context.folder.models_with_work():
            raise UserError(
                f"{context.folder.root} was distilled from another teacher: {change}; "
                "undo the change, or choose another --out"
            )
        context.display.say(f"Distilling again, since nothing is trained yet and {change}")
        shutil.rmtree(folder.root)
    if folder.finished.exists():
        return
    write_record(folder.settings, settings)
    count = min(_MAX_PARTS, math.ceil(corpus.sizes["train"] / _SENTENCES_A_PART))
    parts = [folder.root / f"part-{number + 1}-of-{count}.txt" for number in range(count)]
    if missing := [part for part in parts if not part.exists()]:
        run_jobs(
            context,
            missing,
            slots(len(missing)),
            lambda part, slot: _translate_part(context, teacher, parts, part, slot),
        )
    _write_targets(context, teacher, corpus, parts)
    _binarize(context)
    write_record(folder.finished, {TARGETS: sha256(folder.targets)})
    for part in parts:
        part.unlink()


def distilled_data(context: Context) -> Record:
    """What distillation adds to the record of the data that a model is trained on."""
    if context.recipe.distill_from is None:
        return {}
    record = read_record(context.folder.distilled.finished)
    if record is None:
        raise UserError(f"{context.folder.root} has no distilled targets; add prepare to --stages")
    return record


def _settings(context: Context, teacher: FinishedModel, corpus: PreparedCorpus) -> Record:
    ours, theirs = (
        {name: each.manifest["outputs"][name] for name in _TRAINING_FILES}
        for each in (corpus, teacher.corpus)
    )
    if ours != theirs:
        raise UserError(
            f"distill_from: {teacher.folder.root} has other training text or other subwords than "
            "this run; give both recipes the same `data` section and files"
        )
    return {
        "teacher": {
            "method": teacher.system,
            "seed": teacher.seed,
            "hash of the checkpoint": sha256(teacher.checkpoint),
            "generate": given(teacher.flags | {"user-dir": None}),
            "remove_repeats": teacher.remove_repeats,
        },
        "data": read_record(context.folder.prepared),
    }


def _part_command(teacher: FinishedModel, index: int, count: int) -> list[str]:
    flags = {
        **teacher.flags,
        "path": teacher.checkpoint,
        "gen-subset": "train",
        # fairseq-generate shards by these, in one process. It ignores --num-shards and --shard-id.
        "distributed-world-size": count,
        "distributed-rank": index,
    }
    return [*commands.program("generate"), str(teacher.folder.binary), *commands.arguments(flags)]


def _translate_part(
    context: Context, teacher: FinishedModel, parts: Sequence[Path], part: Path, slot: Slot
) -> None:
    index, log = parts.index(part), part.with_suffix(".log")
    log.unlink(missing_ok=True)
    argv = _part_command(teacher, index, len(parts))
    name = f"{teacher.system} seed {teacher.seed}, part {index + 1} of {len(parts)}"
    with context.display.task(f"Translating the training sources with {name}"):
        context.supervisor.run(f"distilling from {name}", argv, log, slot.environment())
    write_text(part, "".join(f"{line}\n" for line in printed_lines(log) if line.startswith("D-")))
    log.unlink()


def _write_targets(
    context: Context, teacher: FinishedModel, corpus: PreparedCorpus, parts: Sequence[Path]
) -> None:
    """Where the teacher says nothing, the reference stays: no model trains on an empty target."""
    folder = context.folder
    lines = (line for part in parts for line in printed_lines(part))
    translations = parse_generate_output(lines, str(folder.distilled.root), corpus.sizes["train"])
    pairs = zip(translations, printed_lines(folder.text / "train.tgt"), strict=True)
    targets = (teacher.cleaned(translation) or reference for translation, reference in pairs)
    write_text(folder.distilled.targets, "".join(f"{target}\n" for target in targets))
    if empty := translations.count(""):
        context.display.warn(f"{empty:,} translations are empty; their references stay")


def _binarize(context: Context) -> None:
    folder = context.folder.distilled
    if folder.binary.exists():  # fairseq-preprocess refuses to run twice
        shutil.rmtree(folder.binary)
    shutil.copyfile(context.folder.text / "train.src", folder.targets.with_suffix(".src"))
    argv = commands.preprocess_distilled(context.recipe, context.folder)
    with context.display.task("Preparing the distilled targets"):
        context.supervisor.run("fairseq-preprocess", argv, folder.root / "preprocess.log", {})
