"""The GPU benchmark of training steps still runs, so that its first real run finds no typo."""

import json
import runpy
import sys
import warnings
from pathlib import Path

import pytest
import torch

from tests.device.cases import ON_CUDA

pytestmark = ON_CUDA
BENCHMARKS = Path(__file__).parents[2] / "scripts" / "benchmarks"


def test_it_times_each_criterion_and_goes_on_past_a_failure(monkeypatch, tmp_path):
    rows, criterions = tmp_path / "rows", ["raml --raml-temperature -1", "raml"]
    flags = ["--tiny", "--precision", "fp16", "--rows", str(rows), "--criterions", *criterions]
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(sys, "argv", ["gpu_steps.py", *flags])
    monkeypatch.setattr("logging.disable", lambda level: None)
    with warnings.catch_warnings(), pytest.raises(SystemExit, match="1 measurement"):
        runpy.run_path(str(BENCHMARKS / "gpu_steps.py"), run_name="__main__")
    refused, timed = map(json.loads, rows.read_text().splitlines())
    assert "--raml-temperature" in refused["error"]
    assert timed["over stock"] == pytest.approx(timed["ms"] / timed["stock ms"])
    assert timed["eager ms"] > 0


def test_the_peak_survives_the_reset_with_which_fairseq_ends_a_step(monkeypatch):
    peaks = []
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", peaks.clear)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 0)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: max(peaks, default=0))

    def step():
        peaks.append(3 * 2**20)
        torch.cuda.reset_peak_memory_stats()

    monkeypatch.syspath_prepend(BENCHMARKS)
    assert runpy.run_path(str(BENCHMARKS / "gpu_common.py"))["peak_mebibytes"](step) == 3
