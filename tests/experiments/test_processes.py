import os
import signal
import subprocess
import sys

import pytest

from fairseq_ot.experiments.store.folder import RunFolder

# The command and its child both hold the folder's lock, and would for a minute.
RUNNER = """
import sys
from pathlib import Path
from fairseq_ot.experiments.store.folder import RunFolder
from fairseq_ot.experiments.launch import command
from fairseq_ot.experiments.launch.supervisor import Supervisor

out = Path(sys.argv[1])
command.program = lambda tool: ["sh", "-c", "sleep 60 & echo started$$; wait"]
def tell():
    print((out / "log").read_text().split()[-1], flush=True)
with RunFolder(out).claim() as lock:
    supervisor = Supervisor(print)
    supervisor.locks = [lock]
    supervisor.run("sleeping", command.Command("sleep", None, {}), out / "log", None, tell)
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_commands_end_with_the_runner(tmp_path, number):
    argv = [sys.executable, "-c", RUNNER, str(tmp_path)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as runner:
        started = next(line for line in runner.stdout if line.startswith("started"))
        runner.send_signal(number)
    command = int(started.removeprefix("started"))
    with RunFolder(tmp_path).claim(), pytest.raises(ProcessLookupError):
        os.kill(command, 0)
