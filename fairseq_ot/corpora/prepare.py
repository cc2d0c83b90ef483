"""From a recipe's `data:` section to files for `fairseq-preprocess`.

The text is streamed three times: tokenized into scratch files, read to learn the subwords, and
encoded. Memory depends on the vocabulary and the test set, never on the number of training pairs.
"""

import dataclasses
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.binarized import BinaryReader
from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.corpora.cleaning import FAULTS, evenly, length_fault
from fairseq_ot.corpora.codec import Codec
from fairseq_ot.corpora.config import SPLITS, DataConfig, Row, held_out_sizes, more_test_names
from fairseq_ot.corpora.leaks import LeakCounter, hold_out, leak_warning, sentence_key
from fairseq_ot.corpora.more_tests import add_test
from fairseq_ot.corpora.origins import check_data, open_corpus
from fairseq_ot.corpora.own import open_more_test
from fairseq_ot.corpora.prepared import ENCODED_FILES, FORMAT, MANIFEST, PreparedCorpus
from fairseq_ot.corpora.reading import Reading
from fairseq_ot.corpora.spool import Spool
from fairseq_ot.corpora.subwords import SCHEMES, WholeWords, adopt_model
from fairseq_ot.corpora.vocabulary import Coverage, conventions_of, copy_dictionaries
from fairseq_ot.corpora.writing import row_writer, scored_rows, tidy, write_scored
from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path

_PROGRESS_EVERY = 10_000


def prepare_corpus(
    config: DataConfig,
    out_dir: Path,
    data_dir: Path | None = None,
    progress: Callable[[str], None] | None = None,
    *,
    read_binary: BinaryReader | None = None,
) -> PreparedCorpus:
    """Read, clean and encode a corpus into `out_dir`, which appears only when it is complete.

    `data_dir` holds a named corpus, which is otherwise downloaded, or is where relative paths
    start. `progress` is given short status lines. An earlier corpus in `out_dir` is replaced.
    `config.binarized` needs `read_binary`, since this package does without fairseq.
    """
    check_data(config)
    out_dir = Path(out_dir).absolute()
    if out_dir.exists() and any(out_dir.iterdir()) and not (out_dir / MANIFEST).exists():
        raise UserError(f"{out_dir} holds other files; prepare the corpus in a new folder")
    report = progress or (lambda status: None)
    more = {name: open_more_test(config, name, data_dir) for name in more_test_names(config)}
    reading = open_corpus(config, data_dir, report, read_binary)
    inputs = (path for each in (reading, *more.values()) for path in each.inputs)
    if any(path.resolve().is_relative_to(out_dir.resolve()) for path in inputs):
        raise UserError(f"{out_dir} holds the input files; prepare the corpus in a new folder")
    with atomic_path(out_dir) as folder:
        folder.mkdir()
        manifest = _Preparation(config, reading, folder, report).run()
        text = json.dumps(manifest, indent=2, ensure_ascii=False, default=str)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
        for name in more:
            add_test(PreparedCorpus.load(folder), config, name, data_dir)
        if out_dir.exists():
            shutil.rmtree(out_dir)
    return PreparedCorpus.load(out_dir)


class _Preparation:
    def __init__(
        self, config: DataConfig, reading: Reading, folder: Path, progress: Callable[[str], None]
    ) -> None:
        self._config = config
        self._reading = reading
        self._folder = folder
        self._progress = progress
        if config.tokenizer == "moses":
            reading.conventions = dataclasses.replace(reading.conventions, standard_codes=True)
        self._codec = Codec(config, reading.conventions, folder)
        self._held_out = held_out_sizes(config)
        self._segmented = set(reading.segmented)
        if "train" in self._segmented:
            self._segmented |= set(self._held_out)
        self._sizes: Counter[str] = Counter()
        self._leaks: dict[str, int] = {}
        self._whole = True

    def run(self) -> dict[str, Any]:
        """Write the files, and return the manifest."""
        known = self._adopt_vocabulary()
        with ExitStack() as stack:
            raw = {split: stack.enter_context(Spool(self._folder)) for split in SPLITS}
            self._read(raw)
            if "train" in self._segmented and not known:
                self._follow({token for row in raw["train"] for token in " ".join(row).split()})
            if barred := self._hold_out(raw):
                with raw["train"] as whole:
                    raw["train"] = stack.enter_context(Spool(self._folder))
                    self._drop_leaks(whole, barred, raw["train"])
            words = stack.enter_context(Spool(self._folder))
            self._tokenize_training(raw, words)
            self._learn(words, known)
            self._write_training(words, Coverage(known))
            for split in ("valid", "test"):
                self._write_scored(split, self._capped_rows(split, raw[split]))
        for split in SPLITS:
            self._refuse_empty(split, self._sizes[split])
        return self._manifest()

    def _adopt_vocabulary(self) -> list[set[str]]:
        """Copy the user's subword model and dictionaries. Return each side's tokens, if given."""
        if self._reading.subword_model:
            adopt_model(self._config, self._reading.subword_model, self._folder)
        if not self._reading.dictionaries:
            return []
        known = copy_dictionaries(self._reading.dictionaries, self._folder)
        self._follow(set().union(*known))
        return known

    def _follow(self, tokens: set[str]) -> None:
        self._reading.conventions = conventions_of(tokens, self._config, self._reading.conventions)
        self._codec = Codec(self._config, self._reading.conventions, self._folder)

    def _read(self, raw: dict[str, Spool]) -> None:
        """The small splits come first, so that a fault in them is reported at once."""
        for split in ("test", "valid"):
            segmented = split in self._segmented
            for row in scored_rows(split, self._rows(split), self._reading.warnings, segmented):
                raw[split].append(row)
        every = self._reading.hold_out_every
        for number, row in enumerate(self._rows("train"), 1):
            if not all(row := tidy(row, "train" in self._segmented)):
                self._reading.dropped["empty"] += 1
            else:
                raw["valid" if every and number % every == 0 else "train"].append(row)
        for split in SPLITS:
            if split not in self._held_out:
                self._refuse_empty(split, raw[split].count)

    def _hold_out(self, raw: dict[str, Spool]) -> set[str]:
        """Fill the splits that are given as numbers. Return the keys that training must lack."""
        given = {key for split in ("valid", "test") for key in map(self._key(split), raw[split])}
        taken = set(given)
        for split, size in self._held_out.items():
            for row in hold_out(split, size, raw["train"], taken, self._key("train")):
                raw[split].append(row)
        return taken if self._config.drop_leaks else taken - given

    def _drop_leaks(self, rows: Spool, barred: set[str], kept: Spool) -> None:
        key = self._key("train")
        for row in rows:
            if key(row) not in barred:
                kept.append(row)
        if not kept.count:
            raise UserError(
                "no training examples are left once the valid and test sentences are taken out; "
                "make data.valid and data.test smaller than data.train"
            )
        if leaking := rows.count - kept.count - sum(self._held_out.values()):
            self._reading.dropped["leaking"] = leaking
            self._whole = False

    def _key(self, split: str) -> Callable[[Row], str]:
        if split in self._segmented:
            return lambda row: sentence_key(self._codec.joined(row[0]))
        return lambda row: sentence_key(row[0])

    def _rows(self, split: str) -> Iterator[Row]:
        return self._reported(iter(self._reading.splits.get(split, ())), f"reading {split}")

    def _capped_rows(self, split: str, rows: Spool) -> Iterator[Row]:
        limit = getattr(self._config, f"max_{split}")
        # Fewer validation examples leave the test scores comparable with published ones.
        self._whole &= split == "valid" or limit is None or limit >= rows.count
        return evenly(rows, rows.count, limit)

    def _tokenize_training(self, raw: dict[str, Spool], words: Spool) -> None:
        scored = {split: self._capped_rows(split, raw[split]) for split in ("valid", "test")}
        leaks = LeakCounter({split: map(self._key(split), rows) for split, rows in scored.items()})
        key = self._key("train")
        for row in self._reported(self._capped_rows("train", raw["train"]), "tokenizing"):
            leaks.see(key(row))
            if "train" not in self._segmented:
                row = tuple(self._codec.words(text, side) for side, text in enumerate(row))
            # What has too many words has too many pieces, and should not shape the vocabulary.
            if self._fits([side.split()[: self._config.cut_length] for side in row], None):
                words.append(row)
        self._refuse_empty("train", words.count)
        self._leaks = leaks.counts

    def _learn(self, words: Spool, known: list[set[str]]) -> None:
        config = self._config
        self._progress("learning the vocabulary")
        if config.subwords == "none" and known:
            WholeWords.store([sorted(tokens) for tokens in known], self._folder)
        elif config.subwords in ("none", "mbert") or not (config.subword_model or self._segmented):
            SCHEMES[config.subwords].learn(words, words.count, self._folder, config)

    def _write_training(self, words: Spool, coverage: Coverage) -> None:
        with row_writer(self._folder, ENCODED_FILES[-self._codec.sides :], "train") as write:
            for row in self._reported(iter(words), "encoding"):
                if "train" in self._segmented:
                    pieces = [side.split() for side in row]
                else:
                    pieces = [self._codec.pieces(text, side) for side, text in enumerate(row)]
                pieces = [side[: self._config.cut_length] for side in pieces]
                if self._fits(pieces, self._config.max_ratio):
                    write(tuple(map(" ".join, pieces)))
                    coverage.see(pieces)
                    self._sizes["train"] += 1
        self._reading.warnings += coverage.warnings()

    def _write_scored(self, split: str, rows: Iterator[Row]) -> None:
        rows = self._reported(rows, f"encoding {split}")
        # A named corpus cleans what it holds out as it cleans the rest.
        if split == "valid" and self._reading.hold_out_every:
            rows = (r for r in rows if self._fits(self._codec.encode(r), self._config.max_ratio))
        self._sizes[split] = write_scored(
            self._folder, split, rows, self._codec, self._reading.warnings, split in self._segmented
        )

    def _fits(self, tokens: list[list[str]], max_ratio: float | None) -> bool:
        lengths = [len(side) for side in tokens]
        if fault := length_fault(lengths, self._config.max_length, max_ratio):
            self._reading.dropped[fault] += 1
        return fault is None

    def _reported(self, rows: Iterator[Row], activity: str) -> Iterator[Row]:
        for number, row in enumerate(rows):
            if number % _PROGRESS_EVERY == 0:
                self._progress(f"{activity}: {number:,} lines" if number else activity)
            yield row

    def _refuse_empty(self, split: str, size: int) -> None:
        if size:
            return
        origin = split if split in self._reading.splits else "train"
        files = ", ".join(str(path) for path in self._reading.files.get(origin, ()))
        dropped = ", ".join(f"{n:,} {fault}" for fault, n in self._reading.dropped.items())
        detail = f" (dropped: {dropped})" if dropped and origin == "train" else ""
        raise UserError(
            f"no {split} examples are left from {files or self._config.corpus}{detail}; "
            "check the files, data.max_length and data.max_ratio"
        )

    def _manifest(self) -> dict[str, Any]:
        reading = self._reading
        if leaks := self._leaks["test"]:
            reading.warnings.append(leak_warning("test", leaks, self._sizes["test"]))
        dropped = sum(reading.dropped[fault] for fault in FAULTS)
        if dropped > 0.2 * (dropped + self._sizes["train"]):
            reading.warnings.append(
                f"{dropped:,} training examples were dropped as empty, too long or unequal in "
                f"length, and {self._sizes['train']:,} kept"
            )
        digests = {path: sha256(path) for path in reading.inputs}
        config = dataclasses.asdict(self._config)
        del config["more_tests"]  # each has a manifest of its own
        return {
            "format": FORMAT,
            "config": config,
            "conventions": dataclasses.asdict(reading.conventions),
            "official": reading.official and self._whole,
            "sizes": {split: self._sizes[split] for split in SPLITS},
            "dropped": dict.fromkeys(FAULTS, 0) | reading.dropped,
            "leaks": self._leaks,
            "warnings": list(dict.fromkeys(reading.warnings)),
            "inputs": {
                split: [{"name": path.name, "sha256": digests[path]} for path in paths]
                for split, paths in reading.files.items()
            },
            "outputs": {path.name: sha256(path) for path in sorted(self._folder.iterdir())},
        }
