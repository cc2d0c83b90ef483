"""Sequence-level distillation: a finished run's translations become the training targets."""

import itertools
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus, sha256
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments.launch.command import LANGUAGES, Command
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe.schema import RENAMED, Teacher
from fairseq_ot.experiments.repeats import STUTTERS, remove_repeats
from fairseq_ot.experiments.stages import prepare
from fairseq_ot.experiments.store import checkpoints
from fairseq_ot.experiments.store.folder import (
    SIDES,
    Record,
    difference,
    read_record,
    stored_lines,
    write_lines,
    write_record,
)
from fairseq_ot.experiments.store.model import MOST_ADDED_TOKENS, Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.files import expand_home

TARGETS = "hash of the distilled targets"

# A killed run loses one part for each job, and each part costs one start of fairseq.
_SENTENCES_A_PART = 8_000
_MAX_PARTS = 64


def open_teacher(teacher: Teacher) -> Model:
    try:
        model = Model.finished(teacher.run, teacher.method, teacher.seed)
        checkpoints.check_readable(model.checkpoint)
        return model
    except UserError as error:
        raise UserError(f"distill_from: {error}") from error


def distill(study: Study, source: Teacher, corpus: PreparedCorpus) -> None:
    folder = study.folder
    if folder.distillation.exists() and not expand_home(source.run).exists():
        study.display.say(f"{source.run} was not found; reusing {folder.distilled}")
        return
    teacher = open_teacher(source)
    settings, old = _settings(study, teacher, corpus), read_record(folder.teacher)
    if old and RENAMED.get(old["teacher"]["method"]) == teacher.system:
        old["teacher"]["method"] = teacher.system
    if old is not None and (change := difference(old, settings)):
        if Model.recorded(folder):
            raise UserError(
                f"{folder.root} was distilled from another teacher: {change}; "
                "undo the change, or choose another --out"
            )
        study.display.say(f"Distilling again, since nothing is trained yet and {change}")
        shutil.rmtree(folder.distilled)
    if folder.distillation.exists():
        return
    write_record(folder.teacher, settings)
    count = min(_MAX_PARTS, math.ceil(corpus.sizes["train"] / _SENTENCES_A_PART))
    parts = [folder.distilled / f"part-{number + 1}-of-{count}.txt" for number in range(count)]
    study.for_each(
        [part for part in parts if not part.exists()],
        lambda part, slot: _translate_part(study, teacher, parts, part, slot),
    )
    _write_targets(study, teacher, corpus, parts)
    shutil.copyfile(folder.tokens("train", "source"), folder.distilled / "train.src")
    with study.display.task("Preparing the distilled targets"):
        prepare.binarize(study, command(study))
    write_record(folder.distillation, {TARGETS: sha256(folder.distilled_targets)})
    for part in parts:
        part.unlink()


def distilled_data(study: Study) -> Record:
    """What distillation adds to the record of the data that a model is trained on."""
    record = read_record(study.folder.distillation) if study.recipe.distill_from else {}
    if record is None:
        raise UserError(f"{study.folder.root} has no distilled targets; add prepare to --stages")
    return record


def command(study: Study) -> Command:
    """With the references' dictionaries, so that the models read `folder.binary` too."""
    folder = study.folder
    prefixes = {"train": folder.distilled / "train", "valid": folder.text / "valid"}
    return prepare.command(study, prefixes, folder.distilled_binary)


def _settings(study: Study, teacher: Model, corpus: PreparedCorpus) -> Record:
    theirs = PreparedCorpus.load(teacher.folder.text, []).hashes
    names = (study.folder.tokens("train", side).name for side in SIDES)
    if any(corpus.hashes[name] != theirs[name] for name in names):
        raise UserError(
            f"distill_from: {teacher.folder.root} has other training text or other subwords than "
            "this run; give both recipes the same `data` section and files, and for a teacher from "
            "version 0.1.0 set data.drop_leaks to false"
        )
    return {
        "teacher": {
            "method": teacher.system,
            "seed": teacher.seed,
            "hash of the checkpoint": sha256(teacher.checkpoint),
            "generate": LANGUAGES | teacher.decoding_flags,
            "remove_repeats": bool(teacher.decoding.get("remove_repeats")),
        },
        "data": read_record(study.folder.prepared),
    }


def _translate_part(
    study: Study, teacher: Model, parts: Sequence[Path], part: Path, slot: Slot
) -> None:
    index, log = parts.index(part), part.with_suffix(".log")
    log.unlink(missing_ok=True)
    slot = slot.for_flags(teacher.flags)
    flags = {
        "skip-invalid-size-inputs-valid-test": True,
        # fairseq-generate shards by these, in one process. It ignores --num-shards and --shard-id.
        "distributed-world-size": len(parts),
        "distributed-rank": index,
    }
    generate = teacher.generate("train", slot).with_flags(flags)
    name = f"{teacher.label}, part {index + 1} of {len(parts)}"
    with study.display.task(f"Translating the training sources with {name}"):
        study.supervisor.run(f"distilling from {name}", generate, log, slot)
    write_lines(part, (line for line in stored_lines(log) if line.startswith("D-")))
    log.unlink()


def _write_targets(
    study: Study, teacher: Model, corpus: PreparedCorpus, parts: Sequence[Path]
) -> None:
    """Where the teacher says nothing, the reference stays: no model trains on an empty target."""
    folder, rule = study.folder, teacher.decoding.get("remove_repeats") and STUTTERS
    lines = itertools.chain(*map(stored_lines, parts), _blanks_for_long_pairs(teacher))
    translations = parse_generate_output(lines, str(folder.distilled), corpus.sizes["train"])
    texts = (stored_lines(folder.tokens("train", side)) for side in SIDES)
    targets = (
        remove_repeats(translation, source, corpus, rule) or reference
        for translation, source, reference in zip(translations, *texts, strict=True)
    )
    write_lines(folder.distilled_targets, targets)
    if empty := translations.count(""):
        study.display.say(
            f"{empty:,} reference(s) stay, where the pair is too long for the teacher or its "
            "translation is empty"
        )


def _blanks_for_long_pairs(teacher: Model) -> Iterator[str]:
    """Empty translations, as fairseq would print them, of the pairs that it may have skipped."""
    for side in SIDES:
        limit = teacher.decoding_flags.get(f"max-{side}-positions", 1024) - MOST_ADDED_TOKENS
        lines = enumerate(stored_lines(teacher.folder.tokens("train", side)))
        yield from (f"D-{index}\t0\t" for index, line in lines if len(line.split()) > limit)
