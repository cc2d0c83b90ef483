"""Whether the checkpoint in `finetune_from` was trained with this run's dictionaries.

A checkpoint holds no dictionary, only one embedding a token. The tokens can be compared where the
checkpoint's own dictionaries are found.
"""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ot.corpora import SPECIAL_SYMBOLS, read_dictionary
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import checkpoints
from fairseq_ot.experiments.binary import read_symbols
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.schema import Flags

# Other tasks add tokens of their own, such as language tags.
_PLAIN_TASKS = ("translation", "translation_lev", "language_modeling")
_CURE = "set data.dictionary and data.subword_model to those of the checkpoint"


def check_dictionaries(start: Path, flags: Flags, folder: RunFolder) -> None:
    """`flags` are those of the training that begins with the checkpoint `start`."""
    trained_on = checkpoints.vocabulary(start)
    for side, ours in read_symbols(folder.binary).items():
        if (rows := trained_on.sizes.get(side)) is None:
            continue
        is_plain = flags.get("task", "translation") in _PLAIN_TASKS
        if rows < len(ours) or (is_plain and rows > len(ours)):
            raise UserError(
                f"{start} has embeddings for {rows:,} {side} tokens, but this run's dictionary "
                f"has {len(ours):,}; {_CURE}"
            )
        candidates = _own_dictionaries(start, trained_on, side)
        known = next((each for each in candidates if each.is_file()), None)
        theirs = [*SPECIAL_SYMBOLS, *read_dictionary(known)] if known else []
        if len(theirs) == len(ours) and theirs != ours:
            index = next(i for i, symbol in enumerate(ours) if symbol != theirs[i])
            raise UserError(
                f"{start} was trained with {known}, whose token {index:,} is {theirs[index]!r} "
                f"where this run has {ours[index]!r}; {_CURE}"
            )


def _own_dictionaries(start: Path, trained_on: checkpoints.Vocabulary, side: str) -> Iterator[Path]:
    """Those of its run folder, those published beside it, and those in its recorded data folder."""
    names = [f"dict.{trained_on.languages.get(side)}.txt", "dict.txt"]
    for parent in start.parents:
        if (parent / "run.json").is_file() and start.parent.name in ("checkpoints", "outputs"):
            yield from (parent / "data" / "bin" / name for name in names)
    yield from (start.with_name(name) for name in names)
    for path in [trained_on.data / name for name in names] if trained_on.data else []:
        if path.is_file() and path.stat().st_mtime <= start.stat().st_mtime:  # not made anew
            yield path
