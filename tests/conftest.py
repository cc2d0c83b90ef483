import os
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

import pytest

# Tests run in parallel, and so do the processes that they start: one thread each.
os.environ.setdefault("OMP_NUM_THREADS", "1")

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="one case of each test that is not slow")


def pytest_collection_modifyitems(config, items):
    # The longest test goes first, or the other workers would end up waiting for it.
    items.sort(key=lambda item: item.name != "test_on_the_simulated_device")
    if config.getoption("--quick"):
        firsts = {}
        for item in items:
            if not item.get_closest_marker("slow"):
                firsts.setdefault(item.nodeid.partition("[")[0], item)
        items[:] = firsts.values()


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpus samples, which may not be redistributed with the project."""
    folder = Path(os.environ.get("FAIRSEQ_OT_TEST_CORPORA", ROOT.parent / "shared" / "corpora"))
    if not folder.is_dir():
        message = f"no corpus samples in {folder}; set FAIRSEQ_OT_TEST_CORPORA"
        is_required = os.environ.get("CI") and not os.environ.get("FAIRSEQ_OT_WITHOUT_CORPORA")
        (pytest.fail if is_required else pytest.skip)(message)
    return folder


@pytest.fixture(scope="session")
def warm_server():
    script = str(ROOT / "tests" / "warm_fairseq.py")
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONUTF8": "1"}
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        argv = [sys.executable, "-u", script, "serve", f"{folder}/socket"]
        with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, env=environment) as server:
            server.stdout.readline()
            yield [sys.executable, "-I", "-S", script, "call", f"{folder}/socket"]


@pytest.fixture
def warm_fairseq(warm_server, monkeypatch):
    """The runner's commands are forks of one process that has imported fairseq, on the CPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    program = "fairseq_ot.experiments.launch.command.program"
    monkeypatch.setattr(program, lambda tool: [*warm_server, tool])
