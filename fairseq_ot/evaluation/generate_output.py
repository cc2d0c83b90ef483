"""Hypotheses from what `fairseq-generate` or `fairseq-interactive` printed."""

import re
from collections.abc import Iterable

from fairseq_ot.errors import UserError

# D-id <tab> log-probability <tab> text. An editor may have trimmed the tab before empty text.
_HYPOTHESIS = re.compile(r"([HD])-(\d{1,9})\t(?:-?(?:[\d.]+(?:e[-+]?\d+)?|inf)|nan)(?:\t(.*))?")
_SOURCE = re.compile(r"S-(\d{1,9})(?:\t|$)")


def is_generate_output(lines: Iterable[str]) -> bool:
    return any(_HYPOTHESIS.fullmatch(line) for line in lines)


def parse_generate_output(lines: Iterable[str], name: str, count: int | None = None) -> list[str]:
    """The best hypothesis of each sentence, in corpus order. `name` is the file's, for errors.

    Detokenized `D-` lines are used if there are any, else `H-` lines. Ids must run from 0 without
    a gap, to `count` − 1 if `count` is given.
    """
    found: dict[str, dict[int, str]] = {"H": {}, "D": {}, "S": {}}
    for line in lines:
        if match := _HYPOTHESIS.fullmatch(line):
            found[match[1]].setdefault(int(match[2]), match[3] or "")  # n-best lists start best
        elif match := _SOURCE.match(line):
            if int(match[1]) in found["S"]:
                raise UserError(
                    f"{name} translates sentence {match[1]} twice; keep one run's output per file"
                )
            found["S"][int(match[1])] = line
    hypotheses = found["D"] or found["H"]
    if not hypotheses:
        raise UserError(f"{name} has no H- or D- lines; check that fairseq-generate succeeded")

    needed = 1 + max(index for lines_by_id in found.values() for index in lines_by_id)
    if count is not None and needed > count:
        raise UserError(
            f"{name} has sentence ids up to {needed - 1:,}, but there are {count:,} references; "
            "check that both are of the same test set"
        )
    needed = count or needed
    if len(hypotheses) < needed:
        first = next(index for index in range(needed) if index not in hypotheses)
        raise UserError(
            f"{name} lacks {needed - len(hypotheses):,} of {needed:,} sentences, first id {first}; "
            "let fairseq-generate finish, join all shards, and do not skip long inputs"
        )
    return [hypotheses[index] for index in range(needed)]
