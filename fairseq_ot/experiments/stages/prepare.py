"""From the corpus as distributed to fairseq's binary files."""

import filecmp
import logging
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from fairseq_ot.corpora import (
    DICTIONARY_FILES,
    SPECIAL_SYMBOLS,
    PreparedCorpus,
    add_test,
    prepare_splits,
    read_dictionary,
)
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.command import LANGUAGES, Command
from fairseq_ot.experiments.recipe.flags import given
from fairseq_ot.experiments.recipe.schema import Flags
from fairseq_ot.experiments.store.folder import (
    Record,
    difference,
    read_record,
    set_aside,
    write_record,
)
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study

INPUTS = "hash of the input files"
_VOCABULARY = "hash of the subword model and the dictionaries"
# The flags of fairseq-preprocess that do more than shape the dictionaries.
_BINARIZING_FLAGS = ("workers", "dataset-impl", "task")
_SCRATCH = ".partial-test"


def prepare(study: Study) -> None:
    """Reuse the prepared data if neither its settings nor the input files have changed."""
    if _is_prepared(study):
        study.inputs.renew_subword_model(study.folder.text)
    else:
        for problem in study.inputs.needs().problems:
            raise UserError(problem)
        study.inputs.download(study.display.task)
        _prepare_corpus(study)
    for name in study.recipe.data.more_test_names:
        _prepare_more_test(study, name)


def prepared_data(study: Study) -> tuple[PreparedCorpus, Record]:
    """The prepared corpus and its record, provided that they are what the recipe describes.

    The record holds what decides training, and so nothing of `data.more_tests`.
    """
    folder, names = study.folder, study.recipe.data.more_test_names
    record = read_record(folder.prepared)
    if record is None:
        raise UserError(f"{folder.root} has no prepared data; add prepare to --stages")
    if change := difference(record, _record(study, record)):
        raise _mismatch(study, change)
    corpus = PreparedCorpus.load(folder.text, names)
    for name in names:
        if not _has_more_test(study, corpus, name):
            raise UserError(f"data.more_tests.{name} is not prepared; add prepare to --stages")
    return corpus, record


def commands(study: Study) -> list[Command]:
    """The calls of fairseq-preprocess in a fresh run: the corpus's, then each further set's."""
    flags, own = study.recipe.preprocess, _given_dictionaries(study)
    if own:  # With a joined dictionary, fairseq refuses to be given two.
        flags = flags | _dictionary_flags(own[:1] if flags.get("joined-dictionary") else own)
    files = {split: study.folder.text / split for split in ("train", "valid", "test")}
    more = (_more_test_command(study, name) for name in study.recipe.data.more_test_names)
    return [command(study, files, study.folder.binary, flags), *more]


def command(
    study: Study, prefixes: dict[str, Path], out: Path, flags: Flags | None = None
) -> Command:
    """One call of fairseq-preprocess. Without `flags`, it takes the corpus's dictionaries."""
    recipe = study.recipe
    if flags is None:
        flags = {flag: recipe.preprocess.get(flag) for flag in _BINARIZING_FLAGS}
        flags |= _dictionary_flags(_dictionaries(study))
    sides, suffix = ({"only-source": True}, ".tgt") if recipe.is_language_model else (LANGUAGES, "")
    files = {f"{split}pref": f"{prefix}{suffix}" for split, prefix in prefixes.items()}
    return Command("preprocess", None, {**sides, **files, "destdir": out, **flags})


def binarize(study: Study, command: Command) -> None:
    shutil.rmtree(command.flags["destdir"], ignore_errors=True)  # it refuses to run twice
    study.supervisor.run("fairseq-preprocess", command, study.folder.data / "preprocess.log")


def symbols(dictionary: Path) -> list[str]:
    """In the order of their ids."""
    return [*SPECIAL_SYMBOLS, *read_dictionary(dictionary)]


def read_binary(prefix: Path, dictionary: Path) -> Iterator[str]:
    """The tokens of each sentence in PREFIX.bin and PREFIX.idx."""
    # Unless logging has a handler, importing fairseq makes every library print its INFO lines.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        from fairseq.data import indexed_dataset
    finally:
        logging.root.removeHandler(handler)
    known, end = symbols(dictionary), SPECIAL_SYMBOLS.index("</s>")
    cure = f"it is damaged, or was not made with {dictionary}; run fairseq-preprocess again"
    try:
        # fairseq's guess for its older format would cache the whole file before it reads a line.
        kind = str(indexed_dataset.infer_dataset_impl(str(prefix))).replace("cached", "lazy")
        dataset = indexed_dataset.make_dataset(str(prefix), kind, fix_lua_indexing=True)
        for index in range(len(dataset)):
            ids = dataset[index].tolist()
            yield " ".join([known[number] for number in (ids[:-1] if ids[-1:] == [end] else ids)])
    except (AssertionError, IndexError, KeyError, TypeError, ValueError, struct.error):
        raise UserError(f"cannot read {prefix}.bin: {cure}") from None


def _is_prepared(study: Study) -> bool:
    if (old := read_record(study.folder.prepared)) is None:
        return False
    change = difference(old, _record(study, old))
    if (change := change or difference(old, _record(study, _current_hashes(study, old)))) is None:
        return True
    if Model.recorded(study.folder):
        raise _mismatch(study, change)
    study.display.say(f"Preparing again, since nothing is trained yet and {change}")
    study.folder.prepared.unlink()
    return False


def _prepare_corpus(study: Study) -> None:
    folder, own = study.folder, _given_dictionaries(study)
    with study.display.task("Preparing the corpus") as update:
        corpus = prepare_splits(study.inputs, folder.text, lambda s: update(s, None), read_binary)
        study.display.say("\n".join([_counts(corpus), *corpus.first_example()]))
        _warn(study, [*corpus.warnings, *corpus.leak_warnings.values()])
        is_joined = study.recipe.preprocess.get("joined-dictionary")
        if own and is_joined and not filecmp.cmp(own[0], own[-1], shallow=False):
            raise UserError(
                "preprocess.joined-dictionary is set, but the source and the target have different "
                "dictionaries; set it, and train.share-all-embeddings, to false"
            )
        update("fairseq-preprocess", None)
        binarize(study, commands(study)[0])
    # fairseq-preprocess rewrites them without the marks that let a token be listed twice.
    for path, copy in zip(own, _dictionaries(study), strict=False):
        shutil.copyfile(path, copy)
    write_record(folder.prepared, _record(study, _hashes(study)))


def _prepare_more_test(study: Study, name: str) -> None:
    folder, marker = study.folder, _marker(study, name)
    corpus = PreparedCorpus.load(folder.text, [name])
    if _has_more_test(study, corpus, name):
        try:
            if study.inputs.origin_of_test(name, folder.text) == corpus.more_tests[name]:
                return
        except UserError:
            study.display.say(f"The files of {name} were not found; reusing the prepared ones")
            return
    with study.display.task(f"Preparing the test set {name}"):
        add_test(corpus, study.inputs, name)
        corpus, known = PreparedCorpus.load(folder.text, [name]), corpus.manifest["warnings"]
        study.display.say(f"Examples: {corpus.sizes[name]:,} {name}")
        _warn(study, [*corpus.warnings[len(known) :], corpus.leak_warnings.get(name, "")])
        if read_record(marker) == _content(corpus, name):
            return
        marker.unlink(missing_ok=True)
        for model in Model.recorded(folder):
            for path in filter(Path.exists, (model.hypotheses(name), model.hypotheses(name, True))):
                kept = set_aside(path, f"{name}.old-{{}}.txt")
                study.display.say(f"Moved the outputs for {name} to {kept}, since it changed")
        binarize(study, _more_test_command(study, name))
        for path in (folder.data / _SCRATCH).glob("test.*"):
            path.replace(folder.binary / (name + path.name.removeprefix("test")))
        shutil.rmtree(folder.data / _SCRATCH)
        write_record(marker, _content(corpus, name))


def _more_test_command(study: Study, name: str) -> Command:
    """fairseq-preprocess calls any test set `test`, so it writes elsewhere."""
    return command(study, {"test": study.folder.text / name}, study.folder.data / _SCRATCH)


def _has_more_test(study: Study, corpus: PreparedCorpus, name: str) -> bool:
    return (
        name in corpus.more_tests
        and corpus.more_tests[name]["setting"] == study.recipe.data.more_tests[name]
        and read_record(_marker(study, name)) == _content(corpus, name)
    )


def _marker(study: Study, name: str) -> Path:
    """Written when the set is binarized, and no model has outputs of an earlier one."""
    return study.folder.binary / f"{name}.json"


def _content(corpus: PreparedCorpus, name: str) -> Record:
    return {file: digest for file, digest in corpus.hashes.items() if file.startswith(f"{name}.")}


def _dictionary_flags(paths: list[Path]) -> Flags:
    return {"tgtdict": None} | dict(zip(("srcdict", "tgtdict"), paths, strict=False))


def _dictionaries(study: Study) -> list[Path]:
    """Where fairseq-preprocess puts them. Unlike `RunFolder.dictionaries`, it is known before."""
    names = ["dict.txt"] if study.recipe.is_language_model else DICTIONARY_FILES
    return [study.folder.binary / name for name in names]


def _given_dictionaries(study: Study) -> list[Path]:
    """The prepared copies of the user's, if there are any."""
    recipe = study.recipe
    names = DICTIONARY_FILES[recipe.is_language_model :]
    is_given = recipe.data.dictionary or recipe.data.binarized
    return [study.folder.text / name for name in names] if is_given else []


def _warn(study: Study, warnings: list[str]) -> None:
    for warning in filter(None, dict.fromkeys(warnings)):
        study.display.warn(warning)


def _counts(corpus: PreparedCorpus) -> str:
    kept, dropped = (
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
        for counts in (corpus.sizes, corpus.manifest["dropped"])
    )
    return f"Examples: {kept}" + (f"; dropped: {dropped}" if dropped else "")


def _record(study: Study, hashes: Record) -> Record:
    flags = given(study.recipe.preprocess | {"workers": None})
    digests = {key: hashes[key] for key in (INPUTS, _VOCABULARY) if hashes.get(key)}
    return {"data": study.recipe.data.record(), "preprocess": flags, **digests}


def _hashes(study: Study) -> Record:
    return {INPUTS: study.inputs.digest(), _VOCABULARY: study.inputs.vocabulary_digest()}


def _current_hashes(study: Study, old: Record) -> Record:
    """The raw files may be deleted once they are prepared."""
    try:
        hashes = _hashes(study)
    except UserError:
        study.display.say(f"The input files were not found; reusing {study.folder.text}")
        return old
    if study.recipe.data.corpus and study.inputs.data_dir is None:  # none were named to compare
        hashes[INPUTS] = old[INPUTS]
    return hashes


def _mismatch(study: Study, change: str) -> UserError:
    is_test = change.startswith("data.test ")
    cure = "and name the new set in data.more_tests" if is_test else "or choose another --out"
    return UserError(
        f"{study.folder.root} was prepared with other data: {change}; undo the change, {cure}"
    )
