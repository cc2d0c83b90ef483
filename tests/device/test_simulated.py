"""Runs this folder's other tests on the simulated device, which needs a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif("tests.device.simulator" in sys.modules, reason="this is that process")
@pytest.mark.parametrize(
    "files",
    ["test_steps.py", "test_launches.py test_optimizer.py test_commands.py test_benchmarks.py"],
)
def test_on_the_simulated_device(files):
    if sys.platform != "linux" or torch.version.cuda or torch.version.hip:
        message = "the simulated device needs Linux and a CPU build of torch"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "tests.device.simulator"]
    command = [sys.executable, "-m", "pytest", *options, *(HERE / name for name in files.split())]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert re.search(r"\d+ passed", done.stdout) and "skipped" not in done.stdout
