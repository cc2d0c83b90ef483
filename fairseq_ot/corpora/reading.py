"""What every kind of corpus hands to the preparation."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_ot.corpora.config import Row


@dataclass(frozen=True)
class Conventions:
    """How a corpus is written, and how it is customarily tokenized."""

    # The release is tokenized already, so it is never tokenized again.
    tokenized: bool = False
    # Moses also normalises punctuation and splits at hyphens.
    aggressive: bool = False
    # The word that stands for a rare one.
    unknown: str = "<unk>"


@dataclass
class Reading:
    """A corpus about to be streamed. Reading its splits may change the last three fields."""

    splits: dict[str, Iterable[Row]] = field(default_factory=dict)
    files: dict[str, list[Path]] = field(default_factory=dict)
    conventions: Conventions = Conventions()
    # Without a valid split, every nth training example is held out for one.
    hold_out_every: int = 0
    # Whether this is a published corpus, whole.
    official: bool = False
    # Training examples that were left out, by reason.
    dropped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
