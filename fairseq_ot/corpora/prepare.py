"""From a recipe's `data:` section to files for `fairseq-preprocess`.

The text is streamed three times: tokenized into scratch files, read to learn the subwords, and
encoded. Memory depends on the vocabulary and the test set, never on the number of training pairs.
"""

import dataclasses
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.corpora.cleaning import FAULTS, evenly, length_fault
from fairseq_ot.corpora.codec import Codec
from fairseq_ot.corpora.config import SPLITS, DataConfig, Row, languages
from fairseq_ot.corpora.origins import check_data, open_corpus
from fairseq_ot.corpora.prepared import (
    ENCODED_FILES,
    FORMAT,
    MANIFEST,
    READABLE_FILES,
    PreparedCorpus,
)
from fairseq_ot.corpora.reading import Reading
from fairseq_ot.corpora.spool import Spool
from fairseq_ot.corpora.subwords import SCHEMES
from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path

# fairseq's models take 1,024 positions by default, and refuse a longer valid or test line.
_MODEL_POSITIONS = 1022
_PROGRESS_EVERY = 10_000


def prepare_corpus(
    config: DataConfig,
    out_dir: Path,
    data_dir: Path | None = None,
    progress: Callable[[str], None] | None = None,
) -> PreparedCorpus:
    """Read, clean and encode a corpus into `out_dir`, which appears only when it is complete.

    `data_dir` holds a named corpus, which is otherwise downloaded, or is where relative paths
    start. `progress` is given short status lines. An earlier corpus in `out_dir` is replaced.
    """
    check_data(config)
    out_dir = Path(out_dir).absolute()
    if out_dir.exists() and any(out_dir.iterdir()) and not (out_dir / MANIFEST).exists():
        raise UserError(f"{out_dir} holds other files; prepare the corpus in a new folder")
    report = progress or (lambda status: None)
    reading = open_corpus(config, data_dir, report)
    if any(path.resolve().is_relative_to(out_dir.resolve()) for path in _inputs(reading)):
        raise UserError(f"{out_dir} holds the input files; prepare the corpus in a new folder")
    with atomic_path(out_dir) as folder:
        folder.mkdir()
        manifest = _Preparation(config, reading, folder, report).run()
        text = json.dumps(manifest, indent=2, ensure_ascii=False, default=str)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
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
        self._codec = Codec(config, reading.conventions, folder)
        self._sides = len(languages(config))
        self._sizes: Counter[str] = Counter()
        self._capped = False

    def run(self) -> dict[str, Any]:
        """Write the files, and return the manifest."""
        with ExitStack() as stack:
            raw = {split: stack.enter_context(Spool(self._folder)) for split in SPLITS}
            self._read(raw)
            words = stack.enter_context(Spool(self._folder))
            self._tokenize_training(raw, words)
            self._progress("learning the vocabulary")
            SCHEMES[self._config.subwords].learn(words, words.count, self._folder, self._config)
            self._write_training(words)
            for split in ("valid", "test"):
                self._write_evaluation(split, self._capped_rows(split, raw[split]))
        for split in SPLITS:
            self._refuse_empty(split, self._sizes[split])
        return self._manifest()

    def _read(self, raw: dict[str, Spool]) -> None:
        """The small splits come first, so that a fault in them is reported at once."""
        for split in ("test", "valid"):
            blank = 0
            for row in self._rows(split):
                if any(row):
                    raw[split].append(row)
                else:
                    blank += 1
            if blank:
                self._reading.warnings.append(f"skipped {blank:,} wholly blank {split} lines")
        every = self._reading.hold_out_every
        for number, row in enumerate(self._rows("train"), 1):
            if not all(row):
                self._reading.dropped["empty"] += 1
            else:
                raw["valid" if every and number % every == 0 else "train"].append(row)
        for split in SPLITS:
            self._refuse_empty(split, raw[split].count)

    def _rows(self, split: str) -> Iterator[Row]:
        rows = iter(self._reading.splits.get(split, ()))
        for row in self._reported(rows, f"reading {split}"):
            yield tuple(" ".join(side.split()) for side in row)

    def _capped_rows(self, split: str, rows: Spool) -> Iterator[Row]:
        limit = getattr(self._config, f"max_{split}")
        # Fewer validation examples leave the test scores comparable with published ones.
        self._capped |= split != "valid" and limit is not None and limit < rows.count
        return evenly(rows, rows.count, limit)

    def _tokenize_training(self, raw: dict[str, Spool], words: Spool) -> None:
        tests = Counter(row[0].casefold() for row in self._capped_rows("test", raw["test"]))
        seen = 0
        for row in self._reported(self._capped_rows("train", raw["train"]), "tokenizing"):
            seen += tests.pop(row[0].casefold(), 0)
            tokenized = self._words(row)
            # What has too many words has too many pieces, and should not shape the vocabulary.
            if self._fits([side.split() for side in tokenized], max_ratio=None):
                words.append(tokenized)
        self._refuse_empty("train", words.count)
        if seen:
            total = seen + tests.total()
            self._reading.warnings.append(
                f"{seen:,} of the {total:,} test sentences also occur in the training set"
            )

    def _write_training(self, words: Spool) -> None:
        with self._writer(ENCODED_FILES, "train") as write:
            for row in self._reported(iter(words), "encoding"):
                pieces = self._pieces(row)
                if self._fits(pieces, self._config.max_ratio):
                    write(tuple(map(" ".join, pieces)))
                    self._sizes["train"] += 1

    def _write_evaluation(self, split: str, rows: Iterator[Row]) -> None:
        """Only examples held out from training are cleaned. Others keep their line, at any cost."""
        held_out = split not in self._reading.splits
        limit = max(_MODEL_POSITIONS, self._config.max_length)
        cut = 0
        with (
            self._writer(ENCODED_FILES, split) as write_encoded,
            self._writer(READABLE_FILES, split) as write_readable,
        ):
            for row in self._reported(rows, f"encoding {split}"):
                pieces = self._pieces(self._words(row))
                if held_out and not self._fits(pieces, self._config.max_ratio):
                    continue
                cut += any(len(side) > limit for side in pieces)
                write_encoded(tuple(" ".join(side[:limit]) for side in pieces))
                write_readable(tuple(self._codec.readable(text, at) for at, text in enumerate(row)))
                self._sizes[split] += 1
        if cut:
            self._reading.warnings.append(
                f"the model sees only the first {limit:,} tokens of {cut:,} {split} examples; "
                "their references are whole"
            )

    def _words(self, row: Row) -> Row:
        return tuple(self._codec.words(text, side) for side, text in enumerate(row))

    def _pieces(self, words: Row) -> list[list[str]]:
        return [self._codec.pieces(text, side) for side, text in enumerate(words)]

    def _fits(self, tokens: list[list[str]], max_ratio: float | None) -> bool:
        lengths = [len(side) for side in tokens]
        if fault := length_fault(lengths, self._config.max_length, max_ratio):
            self._reading.dropped[fault] += 1
        return fault is None

    @contextmanager
    def _writer(self, patterns: tuple[str, str], split: str) -> Iterator[Callable[[Row], None]]:
        with ExitStack() as stack:
            paths = (self._folder / pattern.format(split) for pattern in patterns[-self._sides :])
            files = [
                stack.enter_context(p.open("w", encoding="utf-8", newline="\n")) for p in paths
            ]

            def write(row: Row) -> None:
                for file, text in zip(files, row, strict=True):
                    file.write(text + "\n")

            yield write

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
        dropped = sum(reading.dropped.values())
        if dropped > 0.2 * (dropped + self._sizes["train"]):
            reading.warnings.append(
                f"{dropped:,} training examples were dropped as empty, too long or unequal in "
                f"length, and {self._sizes['train']:,} kept"
            )
        digests = {path: sha256(path) for path in _inputs(reading)}
        return {
            "format": FORMAT,
            "config": dataclasses.asdict(self._config),
            "conventions": dataclasses.asdict(reading.conventions),
            "official": reading.official and not self._capped,
            "sizes": {split: self._sizes[split] for split in SPLITS},
            "dropped": {fault: reading.dropped[fault] for fault in FAULTS},
            "warnings": reading.warnings,
            "inputs": {
                split: [{"name": path.name, "sha256": digests[path]} for path in paths]
                for split, paths in reading.files.items()
            },
            "outputs": {path.name: sha256(path) for path in sorted(self._folder.iterdir())},
        }


def _inputs(reading: Reading) -> set[Path]:
    return {path for paths in reading.files.values() for path in paths}
