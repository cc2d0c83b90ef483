"""The type in which every origin of text meets the preparation."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_ot.corpora.files.columns import Row


class Source(ABC):
    """One split's files, all found when it is made. Iterating streams its examples.

    Reading fills in `warnings` and `dropped`, and may take back `official`.
    """

    # Whether the rows are the model's tokens already.
    segmented = False
    # Whether this is a split of a published corpus, whole.
    official = False

    def __init__(self, files: Iterable[Path]) -> None:
        self.files = list(files)
        self.warnings: list[str] = []
        # The examples that were left out, by reason.
        self.dropped: Counter[str] = Counter()

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...
