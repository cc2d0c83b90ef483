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
    # The model's tokens hold Moses's escapes, such as &apos;.
    escaped: bool = False
    # Moses is told `en` for `eng` or `en-GB`. Version 0.1.0 gave it the side's name as it was.
    standard_codes: bool = False


@dataclass
class Reading:
    """A corpus about to be streamed. Reading its splits may change the last three fields."""

    splits: dict[str, Iterable[Row]] = field(default_factory=dict)
    files: dict[str, list[Path]] = field(default_factory=dict)
    # The splits whose rows are the model's tokens already.
    segmented: set[str] = field(default_factory=set)
    # The user's own, if any. There is a dictionary for each side.
    subword_model: Path | None = None
    dictionaries: list[Path] = field(default_factory=list)
    conventions: Conventions = Conventions()
    # Without a valid split, every nth training example is held out for one.
    hold_out_every: int = 0
    # Whether this is a published corpus, whole.
    official: bool = False
    # Training examples that were left out, by reason.
    dropped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> set[Path]:
        """Every file that is read."""
        texts = (path for paths in self.files.values() for path in paths)
        return {*texts, *self.dictionaries, *filter(None, [self.subword_model])}
