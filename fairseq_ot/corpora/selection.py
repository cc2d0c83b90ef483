"""Choosing examples: those that fit, those that are held out, and those that would leak.

An example leaks if its source is a scored source, or its target a scored reference. The second
is usually the same sentence in other words: "I'm tired" for "I am tired".
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.errors import UserError

T = TypeVar("T")

FAULTS = ("empty", "too_long", "ratio")
STOCK_ANSWER = 10
"""A target that more training examples share is a label or a stock answer, and so no leak."""

Key = Callable[[str], str]

# Where in its stretch of the file each split takes an example. In a sorted file, neighbours are
# near copies, so validation and test keep apart.
_OFFSETS = {"test": 0.25, "valid": 0.75}


class Spool:
    """A list on disk. Append rows, whose text has no tab or line feed, then read them at will.

    The file has no name, so it vanishes even if the process is killed.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=folder)  # noqa: SIM115
        self.count = 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def append(self, row: Row) -> None:
        self._file.write("\t".join(row) + "\n")
        self.count += 1

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        for line in self._file:
            yield tuple(line[:-1].split("\t"))


class Overlap:
    """Which of the scored `sources` and `references`, given as keys, the `training` rows hold."""

    def __init__(
        self, sources: set[str], references: set[str], training: Iterable[Row], key: Key
    ) -> None:
        self.sources: set[str] = set()
        self._key = key
        by_source = 0
        counts: Counter[str] = Counter()
        by_target: Counter[str] = Counter()
        for row in training:
            if (source := key(row[0])) in sources:
                self.sources.add(source)
                by_source += 1
            if references and (target := key(row[-1])) in references:
                counts[target] += 1
                by_target[target] += source not in sources
        self.references = {target for target, count in counts.items() if count <= STOCK_ANSWER}
        # The number of training rows that leak.
        self.count = by_source + sum(by_target[target] for target in self.references)

    def holds(self, row: Row) -> bool:
        return self._key(row[0]) in self.sources or self._key(row[-1]) in self.references


def sentence_key(text: str) -> str:
    """Equal for tidy sentences that differ only in case and spacing, and so in tokenization."""
    return text.replace(" ", "").casefold()


def hold_out(split: str, size: int, rows: Spool, taken: set[str], key: Key) -> list[Row]:
    """Choose `size` evenly spaced rows whose sources' keys are new, and add those to `taken`.

    A row with a taken key passes its turn to the next. Turns left at the end go to the first rows.
    """
    chosen: dict[int, Row] = {}
    for step in (rows.count / size, 0):
        for index, row in enumerate(rows):
            if index >= int((len(chosen) + _OFFSETS[split]) * step) and key(row[0]) not in taken:
                taken.add(key(row[0]))
                chosen[index] = row
                if len(chosen) == size:
                    return [chosen[index] for index in sorted(chosen)]
    raise UserError(
        f"data.{split} is {size:,}, but the {rows.count:,} examples of data.train have only "
        f"{len(chosen):,} different sentences to give; hold out fewer"
    )


def length_fault(lengths: Sequence[int], max_length: int, max_ratio: float | None) -> str | None:
    """Which of `FAULTS` unfits an example with these side lengths for training, if any."""
    shortest, longest = min(lengths), max(lengths)
    if shortest == 0:
        return "empty"
    if longest > max_length:
        return "too_long"
    if max_ratio is not None and longest > max_ratio * shortest:
        return "ratio"
    return None


def evenly(items: Iterable[T], count: int, limit: int | None) -> Iterator[T]:
    """Keep `limit` of the `count` items, evenly spaced.

    Corpora are sorted by date or by origin, so their first lines are no fair sample.
    """
    if limit is None or limit >= count:
        return iter(items)
    return (item for index, item in enumerate(items) if index * limit % count < limit)
