"""From the corpus as distributed to fairseq's binary files."""

import dataclasses
import filecmp
import itertools
import shutil
from pathlib import Path

from fairseq_ot.corpora import (
    DICTIONARY_FILES,
    DataConfig,
    Inputs,
    PreparedCorpus,
    add_test,
    prepare_corpus,
)
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands
from fairseq_ot.experiments.binary import read_binary
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.folder import Record, RunFolder, difference, read_record, write_record
from fairseq_ot.experiments.plan import given
from fairseq_ot.experiments.schema import Flags, Recipe

INPUTS = "hash of the input files"
_VOCABULARY = "hash of the subword model and the dictionaries"
# The flags of fairseq-preprocess that do more than shape the dictionaries.
_BINARIZING_FLAGS = ("workers", "dataset-impl", "task", "user-dir")


def prepare(context: Context, data_dir: Path | None) -> None:
    """Reuse the prepared data if neither its settings nor the input files have changed."""
    config = context.recipe.data
    if not _is_prepared(context, data_dir):
        needs = Inputs(config, data_dir).needs()
        if needs.problems:
            raise UserError(needs.problems[0])
        if needs.downloads:
            Inputs(config, data_dir).download(context.display.task)
        _prepare_corpus(context, data_dir)
    else:
        Inputs(config, data_dir).renew_subword_model(context.folder.text)
    for name in config.more_test_names:
        _prepare_more_test(context, name, data_dir)


def prepared_data(context: Context) -> tuple[PreparedCorpus, Record]:
    """The prepared corpus and its record, provided that they are what the recipe describes.

    The record holds what decides training, and so nothing of `data.more_tests`.
    """
    recipe, folder = context.recipe, context.folder
    record = read_record(folder.prepared)
    if record is None:
        raise UserError(f"{folder.root} has no prepared data; add prepare to --stages")
    if change := difference(record, _record(recipe, record)):
        raise _mismatch(context, change)
    corpus = PreparedCorpus.load(folder.text, recipe.data.more_test_names)
    for name in recipe.data.more_test_names:
        if not _has_more_test(context, corpus, name):
            raise UserError(f"data.more_tests.{name} is not prepared; add prepare to --stages")
    return corpus, record


def planned_commands(recipe: Recipe, folder: RunFolder) -> list[list[str]]:
    """The calls of fairseq-preprocess in a fresh run."""
    more = (_more_test_command(recipe, folder, name) for name in recipe.data.more_test_names)
    return [_corpus_command(recipe, folder), *more]


def _is_prepared(context: Context, data_dir: Path | None) -> bool:
    if (old := read_record(context.folder.prepared)) is None:
        return False
    change = difference(old, _record(context.recipe, _current_hashes(context, data_dir, old)))
    if change is None:
        return True
    if context.folder.models_with_work():
        raise _mismatch(context, change)
    context.display.say(f"Preparing again, since nothing is trained yet and {change}")
    context.folder.prepared.unlink()
    return False


def _prepare_corpus(context: Context, data_dir: Path | None) -> None:
    recipe, folder = context.recipe, context.folder
    if folder.binary.is_dir():  # fairseq-preprocess refuses to run twice
        shutil.rmtree(folder.binary)
    config = dataclasses.replace(recipe.data, more_tests={})
    with context.display.task("Preparing the corpus") as update:
        corpus = prepare_corpus(
            config, folder.text, data_dir, lambda s: update(s, None), read_binary=read_binary
        )
        context.display.say(_counts(corpus))
        _warn(context, [*corpus.warnings, *corpus.leak_warnings.values()])
        own = _own_dictionaries(recipe, folder)
        if own and recipe.preprocess.get("joined-dictionary") and not _equal(own[0], own[-1]):
            raise UserError(
                "preprocess.joined-dictionary is set, but the source and the target have different "
                "dictionaries; set it, and train.share-all-embeddings, to false"
            )
        update("fairseq-preprocess", None)
        _preprocess(context, _corpus_command(recipe, folder))
    # fairseq-preprocess rewrites them without the marks that let a token be listed twice.
    for path, copy in zip(own, _dictionaries(recipe, folder), strict=False):
        shutil.copyfile(path, copy)
    write_record(folder.prepared, _record(recipe, _hashes(config, data_dir)))


def _prepare_more_test(context: Context, name: str, data_dir: Path | None) -> None:
    recipe, folder = context.recipe, context.folder
    corpus = PreparedCorpus.load(folder.text, [name])
    if _has_more_test(context, corpus, name):
        try:
            if (
                Inputs(recipe.data, data_dir).origin_of_test(name, folder.text)
                == corpus.more_tests[name]
            ):
                return
        except UserError:
            context.display.say(f"The files of {name} were not found; reusing the prepared ones")
            return
    with context.display.task(f"Preparing the test set {name}"):
        add_test(corpus, Inputs(recipe.data, data_dir), name)
        corpus, known = PreparedCorpus.load(folder.text, [name]), corpus.manifest["warnings"]
        context.display.say(f"Examples: {corpus.sizes[name]:,} {name}")
        _warn(context, [*corpus.warnings[len(known) :], corpus.leak_warnings.get(name, "")])
        if read_record(_marker(folder, name)) != _content(corpus, name):
            _marker(folder, name).unlink(missing_ok=True)
            _set_outputs_aside(context, name)
            _binarize_more_test(context, name)
            write_record(_marker(folder, name), _content(corpus, name))


def _has_more_test(context: Context, corpus: PreparedCorpus, name: str) -> bool:
    return (
        name in corpus.more_tests
        and corpus.more_tests[name]["setting"] == context.recipe.data.more_tests[name]
        and read_record(_marker(context.folder, name)) == _content(corpus, name)
    )


def _marker(folder: RunFolder, name: str) -> Path:
    """Written when the set is binarized, and no model has outputs of an earlier one."""
    return folder.binary / f"{name}.json"


def _content(corpus: PreparedCorpus, name: str) -> Record:
    return {file: digest for file, digest in corpus.hashes.items() if file.startswith(f"{name}.")}


def _set_outputs_aside(context: Context, name: str) -> None:
    for model in context.folder.models_with_work():
        for path in (model.hypotheses(name), model.hypotheses_with_repeats(name)):
            if path.exists():
                names = (path.with_suffix(f".old-{number}.txt") for number in itertools.count(1))
                kept = path.rename(next(each for each in names if not each.exists()))
                context.display.say(f"Moved the outputs for {name} to {kept}, since it changed")


def _binarize_more_test(context: Context, name: str) -> None:
    """fairseq-preprocess calls any test set `test`, so it writes elsewhere."""
    folder = context.folder
    shutil.rmtree(_scratch(folder), ignore_errors=True)
    _preprocess(context, _more_test_command(context.recipe, folder, name))
    for path in _scratch(folder).glob("test.*"):
        path.replace(folder.binary / (name + path.name.removeprefix("test")))
    shutil.rmtree(_scratch(folder))


def _scratch(folder: RunFolder) -> Path:
    return folder.data / ".partial-test"


def _preprocess(context: Context, argv: list[str]) -> None:
    context.supervisor.run("fairseq-preprocess", argv, context.folder.data / "preprocess.log", {})


def _corpus_command(recipe: Recipe, folder: RunFolder) -> list[str]:
    flags = recipe.preprocess
    if own := _own_dictionaries(recipe, folder):
        # With a joined dictionary, fairseq refuses to be given two.
        flags = flags | _dictionary_flags(own[:1] if flags.get("joined-dictionary") else own)
    return commands.preprocess(dataclasses.replace(recipe, preprocess=flags), folder)


def _more_test_command(recipe: Recipe, folder: RunFolder, name: str) -> list[str]:
    flags = {
        **{flag: recipe.preprocess.get(flag) for flag in _BINARIZING_FLAGS},
        **_dictionary_flags(_dictionaries(recipe, folder)),
        "trainpref": None,
        "validpref": None,
        "testpref": folder.text / (f"{name}.tgt" if recipe.is_language_model else name),
        "destdir": _scratch(folder),
    }
    return commands.preprocess(dataclasses.replace(recipe, preprocess=flags), folder)


def _dictionary_flags(paths: list[Path]) -> Flags:
    return {"tgtdict": None} | dict(zip(("srcdict", "tgtdict"), paths, strict=False))


def _dictionaries(recipe: Recipe, folder: RunFolder) -> list[Path]:
    names = ["dict.txt"] if recipe.is_language_model else DICTIONARY_FILES
    return [folder.binary / name for name in names]


def _own_dictionaries(recipe: Recipe, folder: RunFolder) -> list[Path]:
    if not (recipe.data.dictionary or recipe.data.binarized):
        return []
    return [folder.text / name for name in DICTIONARY_FILES[recipe.is_language_model :]]


def _equal(first: Path, second: Path) -> bool:
    return filecmp.cmp(first, second, shallow=False)


def _warn(context: Context, warnings: list[str]) -> None:
    for warning in filter(None, dict.fromkeys(warnings)):
        context.display.warn(warning)


def _counts(corpus: PreparedCorpus) -> str:
    kept, dropped = (
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
        for counts in (corpus.sizes, corpus.manifest["dropped"])
    )
    return f"Examples: {kept}" + (f"; dropped: {dropped}" if dropped else "")


def _record(recipe: Recipe, hashes: Record) -> Record:
    """Defaults are left out, so that a key added by a later version changes nothing."""
    data = (recipe.data.following(hashes["data"]) if "data" in hashes else recipe.data).record()
    flags = given(recipe.preprocess | {"workers": None})
    digests = {key: hashes[key] for key in (INPUTS, _VOCABULARY) if hashes.get(key)}
    return {"data": data, "preprocess": flags, **digests}


def _hashes(config: DataConfig, data_dir: Path | None) -> Record:
    inputs = Inputs(config, data_dir)
    return {INPUTS: inputs.digest(), _VOCABULARY: inputs.vocabulary_digest()}


def _current_hashes(context: Context, data_dir: Path | None, old: Record) -> Record:
    """The raw files may be deleted once they are prepared."""
    config = context.recipe.data
    if difference(old, _record(context.recipe, old)):
        return old
    try:
        hashes = old | _hashes(config, data_dir)
    except UserError:
        context.display.say(f"The input files were not found; reusing {context.folder.text}")
        return old
    if config.corpus and data_dir is None:  # no files of the corpus were named to compare
        hashes[INPUTS] = old[INPUTS]
    return hashes


def _mismatch(context: Context, change: str) -> UserError:
    is_test = change.startswith("data.test ")
    cure = "name the new set in data.more_tests" if is_test else "choose another --out"
    return UserError(
        f"{context.folder.root} was prepared with other data: {change}; undo the change, "
        f"{'and' if is_test else 'or'} {cure}"
    )
