"""Long sentences in the sets that are validated and decoded, at which fairseq would stop."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import mbart
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.outputs import printed_lines
from fairseq_ot.experiments.schema import Flags

_SIDES = {"source": "src", "target": "tgt"}
# Besides the end of the sentence, a task may add its start and a language tag.
_ADDED_TOKENS = 3
# These tasks add a start or a language tag, and cannot truncate.
_MARKING_TASKS = ("translation_lev", mbart.TASK)


def room_for_longest(limit: object, folder: RunFolder, split: str) -> int | None:
    """A token limit for batches that holds the split's longest sentence, if `limit` may not."""
    paths = (folder.text / f"{split}.{suffix}" for suffix in _SIDES.values())
    return room_for(limit, max(_longest(path)[0] for path in paths))


def room_for(limit: object, tokens: int) -> int | None:
    """A token limit for batches that holds a sentence of this length, if `limit` may not."""
    needed = tokens + _ADDED_TOKENS
    return needed if isinstance(limit, int) and needed > limit else None


def added_positions(flags: Flags) -> int:
    """How many positions the task adds to a sentence, its end included."""
    return 1 + (flags.get("task") in _MARKING_TASKS) + bool(flags.get("prepend-bos"))


def check_positions(flags: Flags, folder: RunFolder, splits: Sequence[str]) -> None:
    """Refuse a sentence that is too long for a command with these flags."""
    adds_token, added = flags.get("task") in _MARKING_TASKS, added_positions(flags)
    for side, suffix in _SIDES.items():
        flag, can_truncate = f"max-{side}-positions", side == "source" and not adds_token
        if not isinstance(flags.get(flag), int) or (can_truncate and flags.get("truncate-source")):
            continue
        for split in splits:
            tokens, line = _longest(folder.text / f"{split}.{suffix}")
            if (needed := tokens + added) > flags[flag]:
                section = "train" if split == "valid" else "generate"
                cure = f"set {section}.truncate-source to true" if can_truncate else "shorten it"
                raise UserError(
                    f"the {side} in line {line:,} of {split} needs {needed:,} positions, but "
                    f"train.{flag} is {flags[flag]:,}; raise that, or {cure}"
                )


def _longest(path: Path) -> tuple[int, int]:
    """The count of tokens, and the line. Before the corpus is prepared, both are 0."""
    lines = printed_lines(path) if path.exists() else ()
    counts = ((len(line.split()), number) for number, line in enumerate(lines, start=1))
    return max(counts, default=(0, 0))
