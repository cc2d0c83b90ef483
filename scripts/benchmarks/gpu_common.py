"""What the GPU benchmarks share: the device, its memory, and results that survive a failure."""

import argparse
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from unittest import mock

import torch
from timing import print_table

Row = dict[str, object]
Job = tuple[Row, Callable[[], Iterable[Row]]]
"""What names a measurement, and the function that makes its rows."""


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds `device` to the arguments."""
    parser.add_argument("--rows", type=Path, metavar="FILE", help="gets a line of JSON a result")
    parser.add_argument("--tiny", action="store_true", help="only to see it run; needs no GPU")
    args = parser.parse_args()
    if not (torch.cuda.is_available() or args.tiny):
        sys.exit("PyTorch sees no CUDA device; losses.py and training_step.py measure the CPU")
    args.device = "cuda" if torch.cuda.is_available() else "cpu"
    return args


def finished(call: Callable[[], object]) -> Callable[[], object]:
    """`call`, returning only when the GPU has done its work."""

    def waiting() -> object:
        result = call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    return waiting


def peak_mebibytes(call: Callable[[], object]) -> float | None:
    """The most GPU memory that `call` adds."""
    if not torch.cuda.is_available():
        return None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with mock.patch("torch.cuda.reset_peak_memory_stats"):  # fairseq's trainer ends a step with it.
        call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def report(jobs: Iterable[Job], columns: Mapping[str, str], file: Path | None) -> None:
    """Print each row in the format of its `columns`. Exit with 1 at the end if any job failed."""
    failed = []

    def rows() -> Iterable[Row]:
        for name, measure in jobs:
            try:
                yield from (name | row for row in measure())
            except (Exception, SystemExit):  # A criterion refuses a model by SystemExit.
                failed.append(name | {"error": traceback.format_exc(limit=-6)})
                yield failed[-1]

    def shown(row: Row) -> list[str]:
        if file:
            with file.open("a", encoding="utf-8") as lines:
                print(json.dumps(row), file=lines)
        return ["" if row.get(k) is None else format(row[k], form) for k, form in columns.items()]

    print_table(list(columns), map(shown, rows()))
    if failed:
        sys.exit(f"{len(failed)} measurement(s) failed. The first:\n{failed[0]['error']}")
