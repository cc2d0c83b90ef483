"""What a `train.log` says, in one reading: curves, times, warnings, a divergence."""

import functools
import json
import math
import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from fairseq_ot.experiments.launch.supervisor import CPU_SECONDS, STARTED, read_end

Step = dict[str, float]
"""One of fairseq's records, by its keys without their prefix. Values may be NaN or infinite."""

_RECORD = re.compile(r"\| (train_inner|train|valid) \| (\{.*\})\s*$")
_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_RESUMED = re.compile(r"\| Loaded checkpoint .* @ (\d+) updates\)")
_WARNING = re.compile(r"\| WARNING \| fairseq_ot[\w.]* \| (.*)")
_CHUNKED = re.compile(r"\| INFO \| fairseq_ot[\w.]* \| .*in chunks")
_SKIPPED = re.compile(r"\| WARNING \| .* \| ([\d,]+) samples have invalid sizes and will be skip")
_FALLBACK = re.compile(r"RuntimeWarning: transport on .*? uses (.*?);")
_OVERFLOW = re.compile(r"FloatingPointError: (?!Fatal error: gradients are inconsistent)")
# Beyond this many bits a token, fairseq itself gives the perplexity as infinite.
_HOPELESS_LOSS = 1024
_IDLE_SHARE = 0.02


@dataclass
class TrainingLog:
    """Records are by update. Of those that a resumed run repeated, the last is kept.

    A validation also has the `seconds` of training before it. `overflowed` says that fairseq ended
    the latest attempt because the gradients were not finite. `lost_batches` ran out of memory, and
    were skipped. `attempts` holds the CPU seconds of each, or None for one that was cut off.
    """

    steps: dict[int, Step] = field(default_factory=dict)
    validations: dict[int, Step] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    attempts: list[float | None] = field(default_factory=list)
    transport_fallback: str | None = None
    chunked_loss: bool = False
    overflowed: bool = False
    lost_batches: int = 0

    @property
    def cpu_seconds(self) -> float | None:
        return None if None in self.attempts else sum(filter(None, self.attempts))

    @property
    def diverged_at(self) -> int | None:
        """The update by which the loss had left all bounds, unless it came back."""
        records = sorted([*self.steps.items(), *self.validations.items()], key=lambda pair: pair[0])
        lost = None
        for update, record in reversed(records):
            if not _is_lost(record):
                break
            lost = update
        if lost is None and self.overflowed:
            return records[-1][0] + 1 if records else 1
        return lost

    @property
    def idle_from(self) -> int | None:
        """Where the schedule ran out, if much of the training came after that."""
        idle = [update for update, step in self.steps.items() if step.get("lr") == 0]
        return min(idle) if idle and min(idle) < (1 - _IDLE_SHARE) * max(idle) else None


def read_log(path: Path) -> TrainingLog:
    """An absent file reads as an empty one."""
    if not path.exists():
        return TrainingLog()
    status = path.stat()
    return _read(path, status.st_size, status.st_mtime_ns)


def latest_step(path: Path) -> Step:
    """The newest mid-epoch record, from the end of a log that may be being written."""
    lines = read_end(path).split("\n") if path.exists() else []
    records = filter(None, map(_record, reversed(lines)))
    return next((step for tag, step in records if tag == "train_inner"), {})


@functools.lru_cache(maxsize=64)
def _read(path: Path, *stamp: int) -> TrainingLog:
    log = TrainingLog()
    began, before = None, 0.0  # when this attempt began to train, and the seconds of earlier ones
    with path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if record := _record(line):
                tag, step = record
                if tag == "valid" and began and (now := _time(line)):
                    step["seconds"] = before + (now - began).total_seconds()
                (log.validations if tag == "valid" else log.steps)[int(step["num_updates"])] = step
            elif line.startswith(STARTED):
                log.attempts.append(None)
                log.overflowed, began, before = False, None, 0.0
            elif "| begin training epoch" in line:
                began = began or _time(line)
            elif match := _RESUMED.search(line):
                before = log.validations.get(int(match[1]), {}).get("seconds", 0.0)
            else:
                _note(log, line)
    log.steps = dict(sorted(log.steps.items()))
    log.validations = dict(sorted(log.validations.items()))
    log.warnings = list(dict.fromkeys(log.warnings))
    return log


def _note(log: TrainingLog, line: str) -> None:
    if line.startswith(CPU_SECONDS):
        log.attempts[-1:] = [float(line.removeprefix(CPU_SECONDS))]
    elif match := _WARNING.search(line):
        log.warnings.append(match[1])
    elif match := _SKIPPED.search(line):
        log.warnings.append(f"fairseq skipped {match[1]} example(s) as too long")
    elif match := _FALLBACK.search(line):
        log.transport_fallback = match[1]
    log.overflowed |= bool(_OVERFLOW.search(line))
    log.chunked_loss |= bool(_CHUNKED.search(line))
    log.lost_batches += "| attempting to recover from OOM" in line


def _time(line: str) -> datetime | None:
    match = _TIME.search(line)
    return datetime.fromisoformat(match[0]) if match else None


def _is_lost(step: Step) -> bool:
    loss = step.get("loss", 0)
    return not (math.isfinite(loss) and step.get("nll_loss", loss) < _HOPELESS_LOSS)


def _record(line: str) -> tuple[str, Step] | None:
    match = _RECORD.search(line)
    if match is None:
        return None
    try:
        values = json.loads(match[2])
    except ValueError:  # two processes wrote at once
        return None
    step = {}
    for key, value in values.items():
        try:
            step[key.removeprefix(f"{match[1]}_")] = float(value)
        except (TypeError, ValueError):
            continue
    return (match[1], step) if "num_updates" in step else None
