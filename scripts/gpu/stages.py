"""Run commands side by side, each until its deadline, and keep what came of them."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_KEPT_CHARACTERS = 6000


@dataclass(frozen=True)
class Stage:
    """Its commands run one after the other, up to the first that fails."""

    name: str
    commands: Sequence[Sequence[object]]
    until: float
    """The reading of `time.monotonic` at which it is stopped."""
    environment: Mapping[str, str] = field(default_factory=dict)


def rows_file(name: str, work: Path) -> Path:
    """Where a benchmark writes a line of JSON for each result, so that a stop loses none."""
    return work / f"{name}.jsonl"


def run_stage(stage: Stage, work: Path, running: set[int]) -> dict[str, Any]:
    """`running` holds the process groups that have been started and not yet ended."""
    start, status = time.monotonic(), "passed"
    log, rows = work / f"{stage.name}.log", rows_file(stage.name, work)
    rows.write_text("", encoding="utf-8")
    with log.open("wb") as output:
        for command in stage.commands:
            if (status := _run(stage, command, output, running)) != "passed":
                break
    return {
        "status": status,
        "seconds": round(time.monotonic() - start, 1),
        "rows": list(map(json.loads, rows.read_text(encoding="utf-8").splitlines())),
        "output": log.read_text(encoding="utf-8", errors="replace")[-_KEPT_CHARACTERS:],
    }


def end_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _run(stage: Stage, command: Sequence[object], output: Any, running: set[int]) -> str:
    try:
        process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **stage.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        output.write(str(error).encode())
        return "failed"
    running.add(process.pid)
    try:
        return "failed" if process.wait(stage.until - time.monotonic()) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        end_group(process.pid)  # Its children too, or they would disturb the next stage's timings.
        process.wait()
        running.discard(process.pid)
