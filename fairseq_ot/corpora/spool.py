"""A list of rows that lives on disk."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from fairseq_ot.corpora.config import Row


class Spool:
    """Append rows, whose text has no tab or line feed, then read them as often as needed.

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
