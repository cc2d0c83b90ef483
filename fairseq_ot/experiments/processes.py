"""Starting commands so that they log to a file and never outlive the runner."""

import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import logs

_GUARD = Path(__file__).with_name("_guard.py")
_POLL_SECONDS = 0.5


class CommandFailed(UserError):
    """A command exited with an error. `tail` is the end of its log, if that adds anything."""

    def __init__(self, message: str, tail: str) -> None:
        super().__init__(message)
        self.tail = tail


class Stopped(Exception):
    """The runner is shutting down, and ended the command."""


class Supervisor:
    """Runs commands, from any thread. Each inherits `lock`, so it is held until all have ended."""

    def __init__(self, lock: int) -> None:
        self._lock = lock
        self._stopping = threading.Event()

    def stop(self) -> None:
        """End the running commands and refuse new ones."""
        self._stopping.set()

    def run(
        self,
        what: str,
        argv: Sequence[str],
        log: Path,
        environment: Mapping[str, str],
        on_poll: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `argv`, appending its output to `log`. `what` names it in an error."""
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab", buffering=0) as output:
            output.write(os.fsencode(f"\n$ {shlex.join(argv)}\n"))
            start = output.tell()
            # Leaving this block closes the guard's input, which ends a command still running.
            with subprocess.Popen(
                [sys.executable, "-I", "-S", str(_GUARD), *argv],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", **environment},
                pass_fds=[self._lock],
                start_new_session=True,
            ) as guard:
                status = self._wait(guard, on_poll)
        if status != 0:
            raise _failure(what, status, log, start)

    def _wait(self, guard: subprocess.Popen, on_poll: Callable[[], None]) -> int:
        while not self._stopping.is_set():
            try:
                return guard.wait(_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                on_poll()
        raise Stopped


def _failure(what: str, status: int, log: Path, start: int) -> CommandFailed:
    output = logs.read_end(log, start)
    if rejection := logs.rejected_arguments(output):
        return CommandFailed(f"{what} failed: {rejection}; mend the recipe or --set", tail="")
    if refusal := logs.own_refusal(output):
        return CommandFailed(f"{what} failed: {refusal}", tail="")
    cause = " (killed, perhaps for lack of memory)" if status == 137 else ""
    return CommandFailed(
        f"{what} failed with status {status}{cause}; see {log}, mend the cause and run again",
        tail=logs.last_lines(output),
    )
