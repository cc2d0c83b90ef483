"""What a log of `fairseq-train` says, in one reading: curves, times, warnings, a divergence.

It may be in fairseq's `simple` or `json` format, and come from the runner, from a user's own
command or Hydra's, or from `--log-file`, whose lines have no time and no logger's name.
"""

import functools
import itertools
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from fairseq_ot.experiments.launch.supervisor import CPU_SECONDS, STARTED, read_end
from fairseq_ot.experiments.store.logged_flags import CONFIGURATION, logged_training
from fairseq_ot.log_keys import DIAGNOSTICS
from fairseq_ot.reporting.results import Curve, Training

Step = dict[str, float]
"""One of fairseq's records, by its keys without their prefix. Values may be NaN or infinite."""

_JSON = re.compile(r'\{"[^{]*\}(?=\s*$)')
_SIMPLE_INNER = re.compile(r"epoch (\d+): +\d+ / \d+ (\w+=.*)")
_SIMPLE_END = re.compile(r"epoch (\d+) \| (?:valid on '(.*?)' subset \| )?(.*)")
_DONE = re.compile(r"done training in (\d+\.\d) seconds")
_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_RESUMED = re.compile(r"Loaded checkpoint .* @ (\d+) updates\)")
_WARNING = re.compile(
    r"(?:\| WARNING \| fairseq_ot[\w.]* \||\[fairseq_ot[\w.]*\]\[WARNING\] -) (.*)"
)
_CHUNKED = re.compile(r"(?:\| INFO \| |\[)fairseq_ot[\w.]*(?: \| |\]\[INFO\]).*in chunks")
_STARTS = re.compile(r"the criterion starts at update (\d+);")
_FADES = re.compile(r"the term fades out by update (\d+);")
_ENDS_EARLY = "--patience has run out, so the term ends here"
_FINETUNES = re.compile(r"fine-tuning, so the term begins at ([\d.e-]+) of the gradient;")
_SKIPPED = re.compile(r"\| WARNING \| .* \| ([\d,]+) samples have invalid sizes and will be skip")
_FALLBACK = re.compile(r"RuntimeWarning: transport on .*? uses (.*?);")
_OVERFLOW = re.compile(r"FloatingPointError: (?!Fatal error: gradients are inconsistent)")
# Beyond this many bits a token, fairseq itself gives the perplexity as infinite.
_HOPELESS_LOSS = 1024
_IDLE_SHARE = 0.02
# What a record is of, unless it is of a validation set.
_INNER, _EPOCH = "train_inner", "train"
_CURVES = ("nll_loss", "bleu")
_EVERY_STEP = ("ot_moved", "ot_dropped")


@dataclass
class TrainingLog:
    """Records are by update. Of those that a resumed run repeated, the last is kept.

    A validation also has the `seconds` of training before it. `overflowed` says that fairseq ended
    the latest attempt because the gradients were not finite. `lost_batches` ran out of memory, and
    were skipped. `attempts` holds the CPU seconds of each, or None for one that was cut off.
    `seconds` is the wall-clock time of all the training, or 0 if the log shows only a part of it.
    `flags` are those of the latest attempt, and `ended` says that it ran to its end. The criterion
    itself chose the updates `term_start` and `term_end`, and the `finetune_share` that set its λ.
    """

    steps: dict[int, Step] = field(default_factory=dict)
    validations: dict[int, Step] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    attempts: list[float | None] = field(default_factory=list)
    transport_fallback: str | None = None
    chunked_loss: bool = False
    overflowed: bool = False
    lost_batches: int = 0
    seconds: float = 0.0
    ended: bool = False
    flags: dict[str, Any] = field(default_factory=dict)
    term_start: int | None = None
    term_end: int | None = None
    finetune_share: float | None = None

    @property
    def effective_flags(self) -> dict[str, Any]:
        """`flags`, with what the criterion chose wherever they left the choice to it."""
        flags = dict(self.flags)
        if flags.get("ot-start-update", 0) is None:
            flags["ot-start-update"] = self.term_start
        if flags.get("ot-fade-updates", 0) is None and self.term_end:
            flags["ot-fade-updates"] = self.term_end - (flags.get("ot-start-update") or 0)
        if flags and self.finetune_share:
            flags |= {"ot-weight": None, "ot-grad-share": self.finetune_share}
        return flags

    def training(self, method: str, seed: int) -> Training:
        """As far as the log alone can tell."""
        # The log repeats a measurement until the next one.
        groups = itertools.groupby(self.steps.values(), lambda s: list(map(s.get, DIAGNOSTICS)))
        return Training(
            method,
            seed,
            self.seconds,
            updates=max([*self.steps, *self.validations], default=0),
            curves=_curves(self.validations.values(), _CURVES),
            diagnostics=_curves([next(group) for _, group in groups], DIAGNOSTICS)
            | _curves(self.steps.values(), _EVERY_STEP),
            warnings=self.warnings,
            diverged_at=self.diverged_at,
            chunked_loss=self.chunked_loss,
        )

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
    return next((step for tag, step in records if tag == _INNER), {})


@functools.lru_cache(maxsize=64)
def _read(path: Path, *stamp: int) -> TrainingLog:
    with path.open(encoding="utf-8", errors="replace") as lines:
        return parse_log(lines)


@dataclass
class _Attempt:
    """One call of fairseq-train, which `resumed` after so many updates.

    `before` is the seconds of training up to there, or None if the log does not show them.
    """

    before: float | None = 0.0
    resumed: int = 0
    began: datetime | None = None

    def total(self, own_seconds: float) -> float:
        return 0.0 if self.before is None else self.before + own_seconds


def parse_log(lines: Iterable[str]) -> TrainingLog:
    log, attempt, subset = TrainingLog(), _Attempt(), None
    for line in lines:
        if record := _record(line):
            tag, step = record
            if not (attempt.began or log.steps or log.validations) and step.get("epoch", 1) > 1:
                attempt.before = None
            is_step = tag in (_INNER, _EPOCH)
            if attempt.began and (now := _time(line)):
                log.seconds = attempt.total((now - attempt.began).total_seconds())
                if not is_step and attempt.before is not None:
                    step["seconds"] = log.seconds
            elif "wall" in step:
                log.seconds = attempt.total(step["wall"])
            if is_step:
                log.steps[int(step["num_updates"])] = step
            elif tag == (subset := subset or tag):  # fairseq keeps the best on the first
                log.validations[int(step["num_updates"])] = step
        elif line.startswith(STARTED):
            log.attempts.append(None)
            log.overflowed, log.ended, attempt = False, False, _Attempt()
        elif CONFIGURATION in line:
            log.flags, log.overflowed, log.ended = logged_training(line), False, False
            log.finetune_share = None
            # A log without times does not say where it resumed either.
            attempt = _Attempt(0.0 if _time(line[:80]) or not log.steps else None)
        elif match := _RESUMED.search(line):
            attempt.resumed = int(match[1])
            # The runner's log is whole, so any updates that it lacks are a pretrained model's.
            unseen = 0.0 if log.attempts or not attempt.resumed else None
            attempt.before = log.validations.get(attempt.resumed, {}).get("seconds", unseen)
        elif "begin training epoch" in line and not attempt.began and (now := _time(line)):
            attempt.began = now
            for records in (log.steps, log.validations):  # what was not saved is trained again
                for update in [update for update in records if update > attempt.resumed]:
                    del records[update]
        elif match := _DONE.search(line):
            log.ended, log.seconds = True, attempt.total(float(match[1]))
        else:
            _note(log, line)
    log.steps = dict(sorted(log.steps.items()))
    log.validations = dict(sorted(log.validations.items()))
    log.warnings = list(dict.fromkeys(log.warnings))
    if log.flags.get("criterion") == "cross_entropy":  # which logs no nll_loss beside its loss
        for step in log.validations.values():
            step.setdefault("nll_loss", step.get("loss", math.nan))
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
    elif match := _STARTS.search(line):
        log.term_start = int(match[1])
    elif match := _FADES.search(line):
        log.term_end = int(match[1])
    elif _ENDS_EARLY in line:
        log.term_end = max([*log.steps, *log.validations], default=None)
    elif match := _FINETUNES.search(line):
        log.finetune_share = float(match[1])
    log.overflowed |= bool(_OVERFLOW.search(line))
    log.chunked_loss |= bool(_CHUNKED.search(line))
    log.lost_batches += " attempting to recover from OOM" in line


def _time(line: str) -> datetime | None:
    match = _TIME.search(line)
    return datetime.fromisoformat(match[0]) if match else None


def _is_lost(step: Step) -> bool:
    loss = step.get("loss", 0)
    return not (math.isfinite(loss) and step.get("nll_loss", loss) < _HOPELESS_LOSS)


def _record(line: str) -> tuple[str, Step] | None:
    """What it is of, and its numbers."""
    if "num_updates" not in line or not (found := _fields(line)):
        return None
    step = {}
    for key, value in found[1].items():
        try:
            step[key] = float(value)
        except (TypeError, ValueError):
            continue
    return (found[0], step) if math.isfinite(step.get("num_updates", math.nan)) else None


def _fields(line: str) -> tuple[str, dict[str, Any]] | None:
    if match := _JSON.search(line):
        try:
            values = json.loads(match[0])
        except ValueError:  # two processes wrote at once
            return None
        # At the end of an epoch, each key starts with the name of the set.
        prefix = next((k for k in values if k.endswith("num_updates")), "").removesuffix(
            "num_updates"
        )
        return prefix[:-1] or _INNER, {k.removeprefix(prefix): v for k, v in values.items()}
    if match := _SIMPLE_INNER.search(line):
        return _INNER, _pairs(f"epoch={match[1]}, {match[2]}", ", ", "=")
    if match := _SIMPLE_END.search(line):
        return match[2] or _EPOCH, _pairs(f"epoch {match[1]} | {match[3]}", " | ", " ")
    return None


def _pairs(text: str, between: str, within: str) -> dict[str, Any]:
    return dict(pair.partition(within)[::2] for pair in text.split(between))


def _curves(records: Iterable[Step], measures: Sequence[str]) -> dict[str, Curve]:
    records, curves = list(records), {}
    for measure in measures:
        if points := [each for each in records if math.isfinite(each.get(measure, math.nan))]:
            curves[measure] = Curve(
                [int(point["num_updates"]) for point in points],
                [point[measure] for point in points],
                [p["seconds"] for p in points] if all("seconds" in p for p in points) else [],
            )
    return curves
