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
def test_on_the_simulated_device():
    if sys.platform != "linux" or torch.version.cuda or torch.version.hip:
        message = "the simulated device needs Linux and a CPU build of torch"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "tests.device.simulator"]
    command = [sys.executable, "-m", "pytest", *options, f"--ignore={__file__}", HERE]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert re.search(r"\d+ passed", done.stdout) and "skipped" not in done.stdout
