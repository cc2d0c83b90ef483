"""What a `train.log` says, in one reading: curves, warnings, a divergence, a slower backend."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_ot.experiments.logs import read_end

Step = dict[str, float]
"""One of fairseq's records, by its keys without their prefix. Values may be NaN or infinite."""

_RECORD = re.compile(r"\| (train_inner|train|valid) \| (\{.*\})\s*$")
_WARNING = re.compile(r"\| WARNING \| fairseq_ot[\w.]* \| (.*)")
_SKIPPED = re.compile(r"\| WARNING \| .* \| ([\d,]+) samples have invalid sizes and will be skip")
_FALLBACK = re.compile(r"RuntimeWarning: transport on .*? uses (.*?);")
_OVERFLOW = re.compile(r"FloatingPointError: (?!Fatal error: gradients are inconsistent)")
# Beyond this many bits a token, fairseq itself gives the perplexity as infinite.
_HOPELESS_LOSS = 1024


@dataclass
class TrainingLog:
    """Records are in the order of their updates. Of those that a resumed run repeated, the last.

    `overflowed` says that fairseq ended the latest attempt because the gradients were not finite.
    """

    steps: list[Step] = field(default_factory=list)
    validations: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    transport_fallback: str | None = None
    overflowed: bool = False

    @property
    def diverged_at(self) -> int | None:
        """The update by which the loss had left all bounds, unless it came back."""
        records = sorted(self.steps + self.validations, key=lambda step: step["num_updates"])
        lost = None
        for record in reversed(records):
            if not _is_lost(record):
                break
            lost = int(record["num_updates"])
        if lost is None and self.overflowed:
            return int(records[-1]["num_updates"]) + 1 if records else 1
        return lost


def read_training_log(path: Path) -> TrainingLog:
    """An absent file reads as an empty one."""
    log = TrainingLog()
    if not path.exists():
        return log
    steps: dict[float, Step] = {}
    validations: dict[float, Step] = {}
    warnings: dict[str, None] = {}
    with path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if record := _record(line):
                tag, step = record
                (validations if tag == "valid" else steps)[step["num_updates"]] = step
            elif match := _WARNING.search(line):
                warnings[match[1]] = None
            elif match := _SKIPPED.search(line):
                warnings[f"fairseq skipped {match[1]} example(s) as too long"] = None
            elif match := _FALLBACK.search(line):
                log.transport_fallback = match[1]
            elif _OVERFLOW.search(line):
                log.overflowed = True
            elif line.startswith("$ "):  # the command line of the next attempt
                log.overflowed = False
    log.steps = [steps[update] for update in sorted(steps)]
    log.validations = [validations[update] for update in sorted(validations)]
    log.warnings = list(warnings)
    return log


def latest_step(path: Path) -> Step:
    """The newest mid-epoch record, from the end of a log that is being written."""
    records = filter(None, map(_record, reversed(read_end(path).split("\n"))))
    return next((step for tag, step in records if tag == "train_inner"), {})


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
