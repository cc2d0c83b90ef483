"""From the `Inputs` of a recipe to a `PreparedCorpus`, whose files fairseq-preprocess reads.

The text is streamed through scratch files: read, cleared of scored sentences, tokenized, learnt
from, and encoded. Memory depends on the vocabulary and the scored sets, never on the training set.
"""

import dataclasses
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.config import SCORED_SPLITS, SPLITS, DataConfig
from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.text import sha256
from fairseq_ot.corpora.inputs import Inputs
from fairseq_ot.corpora.prepared import (
    ENCODED_FILES,
    FORMAT,
    MANIFEST,
    SET_MANIFEST,
    PreparedCorpus,
    find_unseen,
    leak_warning,
    row_writer,
)
from fairseq_ot.corpora.scored import as_released, scored_rows, tidy, write_scored
from fairseq_ot.corpora.selection import (
    FAULTS,
    Key,
    Overlap,
    Spool,
    evenly,
    hold_out,
    length_fault,
    sentence_key,
)
from fairseq_ot.corpora.sources.binarized import Binarized, BinaryReader
from fairseq_ot.corpora.sources.download import Update
from fairseq_ot.corpora.sources.source import Source
from fairseq_ot.corpora.tokens.codec import SENTENCE_MARK, Codec
from fairseq_ot.corpora.tokens.dictionaries import Coverage, conventions_of, copy_dictionaries
from fairseq_ot.corpora.tokens.subwords import adopt_models, learn_models
from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path, write_text

Progress = Callable[[str], None]

_PROGRESS_EVERY = 10_000


def prepare_corpus(
    config: DataConfig,
    out_dir: Path,
    data_dir: Path | None = None,
    progress: Progress | None = None,
    *,
    read_binary: BinaryReader | None = None,
) -> PreparedCorpus:
    """Read, clean and encode a corpus into `out_dir`, which appears only when it is complete.

    `data_dir` holds a named corpus, which is otherwise downloaded, or is where relative paths
    start. `progress` is given short status lines. An earlier corpus in `out_dir` is replaced.
    `config.binarized` needs `read_binary`, since this package does without fairseq.
    """
    inputs = Inputs(config, data_dir)
    return prepare_splits(inputs, out_dir, progress, read_binary, config.more_test_names)


def prepare_splits(
    inputs: Inputs,
    out_dir: Path,
    progress: Progress | None = None,
    read_binary: BinaryReader | None = None,
    more_tests: Iterable[str] = (),
) -> PreparedCorpus:
    """`prepare_corpus`, with only the named sets of `more_tests`. `add_test` adds others later."""
    report = progress or (lambda status: None)

    def task(name: str) -> AbstractContextManager[Update]:
        report(name)
        return nullcontext(lambda status, share: report(f"{name}: {status}"))

    out_dir = Path(out_dir).absolute()
    if out_dir.exists() and any(out_dir.iterdir()) and not (out_dir / MANIFEST).exists():
        raise UserError(f"{out_dir} holds other files; prepare the corpus in a new folder")
    more = {name: inputs.source(f"more_tests.{name}") for name in more_tests}
    paths = [*inputs.subword_models, *inputs.dictionaries]
    inputs.download(task)
    for source in (*inputs.splits.values(), *more.values()):
        paths += source.files
        if isinstance(source, Binarized):
            source.reader = read_binary
    if any(path.resolve().is_relative_to(out_dir.resolve()) for path in paths):
        raise UserError(f"{out_dir} holds the input files; prepare the corpus in a new folder")
    with atomic_path(out_dir) as folder:
        folder.mkdir()
        _write_json(folder / MANIFEST, _Preparation(inputs, folder, report).run())
        for name in more:
            add_test(PreparedCorpus.load(folder), inputs, name)
        if out_dir.exists():
            shutil.rmtree(out_dir)
    return PreparedCorpus.load(out_dir)


def add_test(corpus: PreparedCorpus, inputs: Inputs, name: str) -> None:
    """Write the set `name` of `more_tests`. Unusable files leave an earlier one in place."""
    config, codec, source = inputs.config, corpus.codec, inputs.source(f"more_tests.{name}")
    if not (rows := scored_rows(name, source, corpus.config)):
        files = " and ".join(map(str, source.files))
        raise UserError(f"no examples were found in {files}; correct data.more_tests.{name}")
    if config.corpus:
        rows = as_released(name, rows, codec)
    path = corpus.folder / SET_MANIFEST.format(name)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=corpus.folder) as scratch:
        kept = evenly(rows, len(rows), config.max_test)
        size = write_scored(Path(scratch), name, kept, codec, source)
        written = sorted(Path(scratch).iterdir())
        manifest = {
            "format": FORMAT,
            "origin": inputs.origin_of_test(name, corpus.folder),
            "size": size,
            "leaks": find_unseen(Path(scratch), [name], corpus.folder, codec)[name].count(False),
            "warnings": list(dict.fromkeys(source.warnings)),
            "outputs": {file.name: sha256(file) for file in written},
        }
        path.unlink(missing_ok=True)
        for file in written:
            file.replace(corpus.folder / file.name)
    _write_json(path, manifest)


class _Preparation:
    def __init__(self, inputs: Inputs, folder: Path, progress: Progress) -> None:
        self._inputs = inputs
        self._config = inputs.config
        self._folder = folder
        self._progress = progress
        self._sources = inputs.splits
        self._train = self._sources["train"]
        # Without a valid split, a named corpus holds out every nth training example.
        self._every = inputs.release.hold_out_every if inputs.release else 0
        is_moses = self._config.tokenizer == "moses"
        conventions = dataclasses.replace(inputs.conventions, standard_codes=is_moses)
        self._codec = Codec(self._config, conventions, folder)
        self._sizes: Counter[str] = Counter()
        # Whether the training and the test set are as they were given.
        self._whole = True

    def run(self) -> dict[str, Any]:
        """Write the files, and return the manifest."""
        config, known = self._config, self._adopt_vocabulary()
        with ExitStack() as stack:
            raw, words = (stack.enter_context(Spool(self._folder)) for _ in range(2))
            scored = self._read(raw)
            if self._train.segmented and not known:
                self._follow({token for row in raw for token in " ".join(row).split()})
            self._tokenize(self._capped("train", *self._hold_out(raw, scored)), words)
            self._progress("learning the vocabulary")
            has_model = config.subword_model or any(s.segmented for s in self._sources.values())
            if config.subwords in ("none", "mbert") or not has_model:
                learn_models(config, self._folder, words, known)
            if known and self._codec.conventions.spells_marks:
                self._refuse_unknown_mark(raw, known[-1])
            self._write_training(words, Coverage(known))
        for split in SCORED_SPLITS:
            self._write_scored(split, scored[split])
        return self._manifest()

    def _adopt_vocabulary(self) -> list[set[str]]:
        """Copy the user's subword model and dictionaries. Return each side's tokens, if given."""
        if models := self._inputs.subword_models:
            adopt_models(self._config, self._folder, models)
        if not (dictionaries := self._inputs.dictionaries):
            return []
        known = copy_dictionaries(dictionaries, self._folder)
        self._follow(set().union(*known))
        return known

    def _follow(self, tokens: set[str]) -> None:
        conventions = conventions_of(tokens, self._config, self._codec.conventions)
        self._codec = Codec(self._config, conventions, self._folder)

    def _read(self, raw: Spool) -> dict[str, list[Row]]:
        """Fill `raw`, and return the scored splits. They come first, to report a fault at once."""
        scored: dict[str, list[Row]] = {split: [] for split in SCORED_SPLITS}
        for split in (split for split in ("test", "valid") if split in self._sources):
            self._progress(f"reading {split}")
            scored[split] = scored_rows(split, self._sources[split], self._config)
            self._refuse_empty(split, len(scored[split]))
        if self._config.drops_leaks and not self._config.corpus:
            self._refuse_one_set_for_both(scored)
        every, segmented = self._every, self._train.segmented
        for number, row in enumerate(self._reported(self._train, "reading train"), 1):
            if not all(row := tidy(row, segmented, self._config)):
                self._train.dropped["empty"] += 1
            elif every and number % every == 0:
                scored["valid"].append(row)
            else:
                raw.append(row)
        self._refuse_empty("train", raw.count)
        return scored

    def _refuse_one_set_for_both(self, scored: dict[str, list[Row]]) -> None:
        valid, test = (self._keys(scored, [split], 0) for split in SCORED_SPLITS)
        if 2 * len(valid & test) > min(len(valid), len(test)):
            raise UserError(
                f"data.valid and data.test share {len(valid & test):,} sentences, so checkpoints "
                "would be chosen on the test set; give data.valid other files or a number to hold "
                "out, or set data.drop_leaks: false to keep the data as given"
            )

    def _hold_out(self, raw: Spool, scored: dict[str, list[Row]]) -> tuple[Iterable[Row], int]:
        """Fill the splits that are given as numbers. Return the rows left to train on, counted."""
        config, key = self._config, self._key("train")
        taken = self._keys(scored, SCORED_SPLITS, 0)
        for split, size in config.held_out.items():
            scored[split] = hold_out(split, size, raw, taken, key)
        sources = taken if config.drops_leaks else self._keys(scored, config.held_out, 0)
        if not sources:
            return raw, raw.count
        has_references = config.drops_leaks and config.source
        references = self._keys(scored, SCORED_SPLITS, -1) if has_references else set()
        overlap = Overlap(sources, references, self._reported(raw, "looking for leaks"), key)
        if overlap.count == raw.count:
            cure = "make them smaller" if config.held_out else "give them other files or numbers"
            raise UserError(
                "no training examples are left once the sentences of data.valid and data.test are "
                f"taken out; {cure}, or set data.drop_leaks: false to train on what is scored"
            )
        if leaking := overlap.count - sum(config.held_out.values()):
            self._train.dropped["leaking"] = leaking
            self._whole = False
        rows = (row for row in raw if not overlap.holds(row)) if overlap.count else raw
        return rows, raw.count - overlap.count

    def _keys(self, scored: dict[str, list[Row]], splits: Iterable[str], side: int) -> set[str]:
        sentences = ((self._key(split), row[side]) for split in splits for row in scored[split])
        return {key(sentence) for key, sentence in sentences if sentence}

    def _key(self, split: str) -> Key:
        if self._source(split).segmented:
            return lambda tokens: sentence_key(self._codec.joined(tokens))
        return sentence_key

    def _source(self, split: str) -> Source:
        return self._sources.get(split, self._train)

    def _capped(self, split: str, rows: Iterable[Row], count: int) -> Iterator[Row]:
        limit = getattr(self._config, f"max_{split}")
        # Fewer validation examples leave the test scores comparable with published ones.
        self._whole &= split == "valid" or limit is None or limit >= count
        return evenly(rows, count, limit)

    def _tokenize(self, rows: Iterator[Row], words: Spool) -> None:
        tokenize, cut = self._codec.words, self._config.cut_length or sys.maxsize
        is_raw = self._codec.changes_words and not self._train.segmented
        for row in self._reported(rows, "tokenizing"):
            if is_raw:
                row = tuple([tokenize(text, side) for side, text in enumerate(row)])
            # What has too many words has too many pieces, and should not shape the vocabulary.
            if self._fits([min(side.count(" ") + bool(side), cut) for side in row], None):
                words.append(row)
        self._refuse_empty("train", words.count)

    def _refuse_unknown_mark(self, rows: Spool, known: set[str]) -> None:
        if any(f" {SENTENCE_MARK} " in row[-1] for row in rows) and not self._train.segmented:
            pieces = self._codec.pieces(self._codec.words(SENTENCE_MARK, -1), -1)
            if not known.issuperset(pieces):
                raise UserError(
                    f"data.dictionary cannot write {SENTENCE_MARK}, which parts a summary's "
                    "sentences; set data.sentence_marks: false, and do without ROUGE-Lsum"
                )

    def _write_training(self, words: Spool, coverage: Coverage) -> None:
        config, split, size = self._config, self._codec.pieces, 0
        with row_writer(self._folder, ENCODED_FILES[-self._codec.sides :], "train") as write:
            for row in self._reported(words, "encoding"):
                if self._train.segmented:
                    pieces = [side.split() for side in row]
                else:
                    pieces = [split(text, side) for side, text in enumerate(row)]
                if config.cut_length:
                    pieces = [side[: config.cut_length] for side in pieces]
                if self._fits(map(len, pieces), config.max_ratio):
                    write(map(" ".join, pieces))
                    coverage.see(pieces)
                    size += 1
        self._train.warnings += coverage.warnings()
        self._sizes["train"] = size
        self._refuse_empty("train", size)
        too_long = self._train.dropped["too_long"]
        if too_long > size and config.max_length == DataConfig.max_length:
            raise UserError(
                f"{too_long:,} training examples have over {config.max_length} tokens, and only "
                f"{size:,} would be left; set data.max_length, or cut them with data.cut_length"
            )

    def _write_scored(self, split: str, given: list[Row]) -> None:
        rows = self._reported(self._capped(split, given, len(given)), f"encoding {split}")
        # A named corpus cleans what it holds out as it cleans the rest.
        if split == "valid" and self._every:
            encode, ratio = self._codec.encode, self._config.max_ratio
            rows = (row for row in rows if self._fits(map(len, encode(row)), ratio))
        source = self._source(split)
        self._sizes[split] = write_scored(self._folder, split, rows, self._codec, source)
        self._refuse_empty(split, self._sizes[split])

    def _fits(self, lengths: Iterable[int], max_ratio: float | None) -> bool:
        if fault := length_fault(list(lengths), self._config.most_tokens, max_ratio):
            self._train.dropped[fault] += 1
        return fault is None

    def _reported(self, rows: Iterable[Row], activity: str) -> Iterator[Row]:
        for number, row in enumerate(rows):
            if number % _PROGRESS_EVERY == 0:
                self._progress(f"{activity}: {number:,} lines" if number else activity)
            yield row

    def _refuse_empty(self, split: str, size: int) -> None:
        if not size:
            source = self._source(split)
            files = ", ".join(map(str, source.files)) or self._config.corpus
            dropped = ", ".join(f"{count:,} {fault}" for fault, count in source.dropped.items())
            raise UserError(
                f"no {split} examples are left from {files}{dropped and f' (dropped: {dropped})'}; "
                "check the files, data.max_length and data.max_ratio"
            )

    def _manifest(self) -> dict[str, Any]:
        folder, codec, sizes, sources = self._folder, self._codec, self._sizes, self._sources
        leaks = dict.fromkeys(SCORED_SPLITS, 0)
        if not self._config.drops_leaks:
            unseen = find_unseen(folder, SCORED_SPLITS, folder, codec)
            leaks = {split: unseen[split].count(False) for split in SCORED_SPLITS}
        warnings = [warning for source in sources.values() for warning in source.warnings]
        if leaks["test"]:
            warnings.append(leak_warning("test", leaks["test"], sizes["test"]))
        dropped = sum(self._train.dropped[fault] for fault in FAULTS)
        if dropped > 0.2 * (dropped + sizes["train"]):
            warnings.append(
                f"{dropped:,} training examples were dropped as empty, too long or unequal in "
                f"length, and {sizes['train']:,} kept"
            )
        settled = {"drop_leaks": self._config.drops_leaks, "cut_scored": self._config.cuts_scored}
        config = dataclasses.asdict(self._config) | settled
        del config["more_tests"]  # each has a manifest of its own
        return {
            "format": FORMAT,
            "config": config,
            "conventions": dataclasses.asdict(codec.conventions),
            "official": self._whole and all(source.official for source in sources.values()),
            "sizes": {split: sizes[split] for split in SPLITS},
            "dropped": dict.fromkeys(FAULTS, 0) | self._train.dropped,
            "leaks": leaks,
            "warnings": list(dict.fromkeys(warnings)),
            "inputs": {s: self._inputs.describe(each) for s, each in sources.items() if each.files},
            "outputs": {path.name: sha256(path) for path in sorted(folder.iterdir())},
        }


def _write_json(path: Path, manifest: dict[str, Any]) -> None:
    write_text(path, json.dumps(manifest, indent=2, ensure_ascii=False, default=str) + "\n")
