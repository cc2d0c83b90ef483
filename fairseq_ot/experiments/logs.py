"""Finding the reason for a failure at the end of a command's log."""

import difflib
import os
import re
from pathlib import Path

from fairseq_ot.hints import hint

_REJECTION = re.compile(r"^usage: (.*?)^\S+(?: \S+)?: error: (.*?)$", re.MULTILINE | re.DOTALL)
_OWN_ERROR = re.compile(r"^(?:\[rank\d+\]: ?)?fairseq[-_]ot: error: (.*)", re.MULTILINE)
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


def own_refusal(output: str) -> str | None:
    """The one-line error of a criterion or of a command of ours, amid whatever torchrun adds."""
    match = _OWN_ERROR.search(output)
    return match[1][:_TAIL_WIDTH] if match else None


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
