"""From the corpus as distributed to fairseq's binary files."""

import dataclasses
import shutil
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus, prepare_corpus
from fairseq_ot.corpora.origins import fingerprint_data
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.folder import Record, difference, read_record, write_record
from fairseq_ot.experiments.plan import given
from fairseq_ot.experiments.schema import Recipe

INPUTS = "hash of the input files"


def prepare(context: Context, data_dir: Path | None) -> None:
    """Reuse the prepared data if neither its settings nor the input files have changed."""
    recipe, folder = context.recipe, context.folder
    if (old := read_record(folder.prepared)) is not None:
        change = difference(old, _record(recipe, _current_inputs(context, data_dir, old)))
        if change is None:
            return
        if folder.models_with_work():
            raise _mismatch(context, change)
        context.display.say(f"Preparing again, since nothing is trained yet and {change}")
        folder.prepared.unlink()

    for leftover in [*folder.data.glob(".partial-*"), folder.binary]:
        if leftover.is_dir():  # fairseq-preprocess refuses to run twice
            shutil.rmtree(leftover)
    with context.display.task("Preparing the corpus") as update:
        corpus = prepare_corpus(recipe.data, folder.text, data_dir, lambda s: update(s, None))
        context.display.say(_counts(corpus))
        for warning in corpus.warnings:
            context.display.say(f"warning: {warning}")
        update("fairseq-preprocess", None)
        log = folder.data / "preprocess.log"
        context.supervisor.run("fairseq-preprocess", commands.preprocess(recipe, folder), log, {})
    write_record(folder.prepared, _record(recipe, fingerprint_data(recipe.data, data_dir)))


def prepared_data(context: Context) -> tuple[PreparedCorpus, Record]:
    """The prepared corpus and its record, provided that they are what the recipe describes."""
    record = read_record(context.folder.prepared)
    if record is None:
        raise UserError(f"{context.folder.root} has no prepared data; add prepare to --stages")
    if change := difference(record, _record(context.recipe, record[INPUTS])):
        raise _mismatch(context, change)
    return PreparedCorpus.load(context.folder.text), record


def _counts(corpus: PreparedCorpus) -> str:
    kept, dropped = (
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
        for counts in (corpus.sizes, corpus.manifest["dropped"])
    )
    return f"Examples: {kept}" + (f"; dropped: {dropped}" if dropped else "")


def _record(recipe: Recipe, inputs: str) -> Record:
    """Defaults are left out, so that a key added by a later version changes nothing."""
    data = {
        field.name: getattr(recipe.data, field.name)
        for field in dataclasses.fields(recipe.data)
        if getattr(recipe.data, field.name) != field.default
    }
    flags = given(recipe.preprocess | {"workers": None})
    return {"data": data, "preprocess": flags, INPUTS: inputs}


def _current_inputs(context: Context, data_dir: Path | None, old: Record) -> str:
    """The raw files may be deleted once they are prepared."""
    if difference(old, _record(context.recipe, old[INPUTS])):
        return old[INPUTS]
    if context.recipe.data.corpus and data_dir is None:  # no files were named to compare
        return old[INPUTS]
    try:
        return fingerprint_data(context.recipe.data, data_dir)
    except UserError:
        context.display.say(f"The input files were not found; reusing {context.folder.text}")
        return old[INPUTS]


def _mismatch(context: Context, change: str) -> UserError:
    return UserError(
        f"{context.folder.root} was prepared with other data: {change}; "
        "undo the change, or choose another --out"
    )
