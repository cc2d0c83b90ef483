"""fairseq's commands in processes of their own, without seconds of imports for each.

The processes are forked from a server that has imported fairseq, but not the plugin.
"""

import multiprocessing
import os
import pkgutil
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

TRAIN = "fairseq_cli.train:cli_main"
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["fairseq_cli.train", "torch._dynamo", "pytest"])
_SECONDS = 600


def command(entry, *words, check=True):
    """Call the function `module:name` with `words` for its command line."""
    return side_by_side(entry, [words], check)[0]


def two_workers(folder, *words):
    """`fairseq-train` on two processes. Returns the first one's log."""
    folder.mkdir(exist_ok=True)
    flags = ["--distributed-world-size=2", "--distributed-no-spawn", "--distributed-backend=gloo"]
    flags += ["--distributed-init-method", f"file://{folder}/meeting"]
    lines = [[*words, *flags, "--distributed-rank", rank] for rank in (0, 1)]
    return side_by_side(TRAIN, lines)[0].stdout


def side_by_side(entry, lines, check=True):
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{folder}/{number}" for number in range(len(lines))]
        processes = [
            _CONTEXT.Process(target=_main, args=(entry, list(map(str, words)), name))
            for words, name in zip(lines, names, strict=True)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(_SECONDS)
        finally:
            for process in filter(_CONTEXT.Process.is_alive, processes):
                process.kill()
        results = [
            CompletedProcess(
                entry, each.exitcode, *(Path(f"{name}.{fd}").read_text() for fd in "12")
            )
            for each, name in zip(processes, names, strict=True)
        ]
    for result in results:
        assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return results


def _main(entry, words, name):
    for fd in (1, 2):
        os.dup2(os.open(f"{name}.{fd}", os.O_WRONLY | os.O_CREAT), fd)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    sys.argv[1:] = words
    assert "fairseq_ot" not in sys.modules
    pkgutil.resolve_name(entry)()


def train_as_on_two_gpus():
    """fairseq spawns one worker for each GPU that it counts."""
    import torch

    torch.cuda.device_count = lambda: 2
    pkgutil.resolve_name(TRAIN)()


def generate_unchecked():
    """Without the plugin, a user's own fairseq needs torch's check off for any checkpoint."""
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    pkgutil.resolve_name("fairseq_cli.generate:cli_main")()
