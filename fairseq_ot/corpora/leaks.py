"""Keeping the sentences that are scored out of the training set, and counting those that are in."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.spool import Spool
from fairseq_ot.errors import UserError

# Where in its stretch of the file each split takes an example. In a sorted file, neighbours are
# near copies, so validation and test keep apart.
_OFFSETS = {"test": 0.25, "valid": 0.75}


def sentence_key(text: str) -> str:
    """Equal for sentences that differ only in case and spacing, and so in tokenization."""
    return "".join(text.split()).casefold()


def hold_out(
    split: str, size: int, rows: Spool, taken: set[str], key: Callable[[Row], str]
) -> list[Row]:
    """Choose `size` evenly spaced rows whose keys are new, and add those to `taken`.

    A row with a taken key passes its turn to the next. Turns left at the end go to the first rows.
    """
    chosen: dict[int, Row] = {}
    for step in (rows.count / size, 0):
        for index, row in enumerate(rows):
            if index >= int((len(chosen) + _OFFSETS[split]) * step) and key(row) not in taken:
                taken.add(key(row))
                chosen[index] = row
                if len(chosen) == size:
                    return [chosen[index] for index in sorted(chosen)]
    raise UserError(
        f"data.{split} is {size:,}, but the {rows.count:,} examples of data.train have only "
        f"{len(chosen):,} different sentences to give; hold out fewer"
    )


class LeakCounter:
    """Counts, for each scored split, the examples whose key is also a training example's."""

    def __init__(self, keys: Mapping[str, Iterable[str]]) -> None:
        self._unseen = {split: Counter(split_keys) for split, split_keys in keys.items()}
        self.counts = dict.fromkeys(keys, 0)

    def see(self, training_key: str) -> None:
        for split, unseen in self._unseen.items():
            self.counts[split] += unseen.pop(training_key, 0)


def leak_warning(split: str, leaks: int, size: int) -> str:
    return f"{leaks:,} of the {size:,} {split} sentences also occur in the training set"
