"""Reading fairseq's logs: progress, curves, warnings and the reason for a failure."""

import difflib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_ot.hints import hint

_RECORD = re.compile(r"\| (train_inner|train|valid) \| (\{.*\})\s*$")
_WARNING = re.compile(r"\| WARNING \| fairseq_ot[\w.]* \| (.*)")
_REJECTION = re.compile(r"^usage: (.*?)^\S+(?: \S+)?: error: (.*?)$", re.MULTILINE | re.DOTALL)
_FLAG = re.compile(r"(?<![\w-])--[\w-]+")
_BAD_CHOICE = re.compile(r"(.*invalid choice: '(.*)') \(choose from (.*)\)")
_WORD = re.compile(r"[^\s',]+")
_END_BYTES = 1 << 16
_TAIL_LINES = 20
_TAIL_WIDTH = 400


def read_end(log: Path, start: int = 0) -> str:
    """The last 64 KiB of a log, from no earlier than byte `start`."""
    with log.open("rb") as stream:
        stream.seek(max(start, stream.seek(0, os.SEEK_END) - _END_BYTES))
        return stream.read().decode("utf-8", errors="replace")


def last_lines(output: str) -> str:
    """What is worth showing of a failed command's output."""
    lines = [line[:_TAIL_WIDTH] for line in output.split("\n") if line.strip()]
    return "\n".join(lines[-_TAIL_LINES:])


def rejected_arguments(output: str) -> str | None:
    """argparse's complaint, if any, with the nearest flag of its usage text for an unknown one."""
    match = _REJECTION.search(output)
    if match is None:
        return None
    usage, complaint = match.groups()
    if complaint.startswith("unrecognized arguments"):
        for flag in _FLAG.findall(complaint):
            for near in difflib.get_close_matches(flag, _FLAG.findall(usage), n=1, cutoff=0.8):
                return f"{complaint} (did you mean {near}?)"
    if choice := _BAD_CHOICE.fullmatch(complaint):
        return f"{choice[1]} ({hint(choice[2], _WORD.findall(choice[3]))})"[:_TAIL_WIDTH]
    return complaint[:_TAIL_WIDTH]


def latest_step(log: Path) -> dict[str, float]:
    """The newest mid-epoch record: `update` (in epochs), `num_updates`, `nll_loss` and so on."""
    steps = list(_records(read_end(log).split("\n"), "train_inner"))
    return steps[-1] if steps else {}


def history(log: Path, *tags: str) -> list[dict[str, float]]:
    """The records with these tags, by update. Of those that a resumed run repeated, the last."""
    with log.open(encoding="utf-8", errors="replace") as lines:
        by_update = {record["num_updates"]: record for record in _records(lines, *tags)}
    return [by_update[update] for update in sorted(by_update)]


def criterion_warnings(log: Path) -> list[str]:
    with log.open(encoding="utf-8", errors="replace") as lines:
        return list(dict.fromkeys(match[1] for line in lines if (match := _WARNING.search(line))))


def _records(lines: Iterable[str], *tags: str) -> Iterator[dict[str, float]]:
    for line in lines:
        match = _RECORD.search(line)
        if match is None or match[1] not in tags:
            continue
        try:
            record = json.loads(match[2])
        except ValueError:  # two processes wrote at once
            continue
        yield {
            key.removeprefix(f"{match[1]}_"): float(value)
            for key, value in record.items()
            if _is_finite(value)
        }


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False
