"""Running commands, several at once, so that they log to a file and never outlive the runner."""

import difflib
import os
import queue
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from fairseq_ot.errors import UserError, hint
from fairseq_ot.experiments.launch.command import Command
from fairseq_ot.experiments.launch.devices import Slot

T = TypeVar("T")

# In a log, these begin the lines before and after a command's own output.
STARTED, CPU_SECONDS = "$ ", "# CPU seconds: "

_GUARD = Path(__file__).with_name("_guard.py")
_POLL_SECONDS = 0.5
_REJECTION = re.compile(r"^usage: (.*?)^\S+(?: \S+)?: error: (.*?)$", re.MULTILINE | re.DOTALL)
_OWN_ERROR = re.compile(r"^(?:\[rank\d+\]: ?)?fairseq[-_]ot: error: (.*)", re.MULTILINE)
_FLAG = re.compile(r"(?<![\w-])--[\w-]+")
_BAD_CHOICE = re.compile(r"(.*invalid choice: '(.*)') \(choose from (.*)\)")
_WORD = re.compile(r"[^\s',]+")
_END_BYTES = 1 << 16
_TAIL_LINES = 20
_TAIL_WIDTH = 400


class CommandFailed(UserError):
    """A command exited with an error. `tail` is the end of its log, if that adds anything."""

    def __init__(self, message: str, tail: str) -> None:
        super().__init__(message)
        self.tail = tail


class Stopped(Exception):
    """The runner is shutting down, and ended the command."""


class Supervisor:
    """May be used from any thread. Commands inherit `locks`, which so hold until all have ended."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.locks: list[int] = []
        self._say = say
        self._stopping = threading.Event()

    def run(
        self,
        what: str,
        command: Command,
        log: Path,
        slot: Slot | None = None,
        on_poll: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `command`, appending its output to `log`. `what` names it in an error."""
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab", buffering=0) as output:
            output.write(os.fsencode(f"\n{STARTED}{shlex.join(command.argv)}\n"))
            start = output.tell()
            # Leaving this block closes the guard's input, which ends a command still running.
            with subprocess.Popen(
                [sys.executable, "-I", "-S", str(_GUARD), *command.argv],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=command.environment(slot),
                pass_fds=self.locks,
                start_new_session=True,
            ) as guard:
                seconds = self._wait(guard, on_poll)
            failure = guard.returncode and _failure(what, guard.returncode, log, start)
            output.write(f"\n{CPU_SECONDS}{seconds:.2f}\n".encode())
        if failure:
            raise failure

    def each(
        self, items: Sequence[T], slots: Sequence[Slot], work: Callable[[T, Slot], None]
    ) -> None:
        """Do `work` for every item, in one thread for each slot.

        After a failure no further item starts, since it would probably fail in the same way. Those
        under way may have hours behind them, and finish. An interrupt stops them all.
        """
        waiting: queue.SimpleQueue[T | None] = queue.SimpleQueue()
        for item in [*items, *[None] * len(slots)]:
            waiting.put(item)
        failures: list[Exception] = []

        def serve(slot: Slot) -> None:
            while not failures and (item := waiting.get()):
                try:
                    work(item, slot)
                except Exception as error:
                    failures.append(error)
                    if isinstance(error, UserError) and len(slots) > 1:
                        self._say(f"{error}\nThe other jobs under way will finish first.")

        with ThreadPoolExecutor(len(slots)) as pool:
            try:
                list(pool.map(serve, slots))
            except BaseException:
                self._stopping.set()
                raise
        if failures:
            raise failures[0]

    def _wait(self, guard: subprocess.Popen, on_poll: Callable[[], None]) -> float:
        """The CPU seconds of the guard and all that it started, which `Popen.wait` lacks."""
        due = time.monotonic() + _POLL_SECONDS
        while not self._stopping.wait(0.01):
            ended, status, usage = os.wait4(guard.pid, os.WNOHANG)
            if ended:
                guard.returncode = os.waitstatus_to_exitcode(status)
                return usage.ru_utime + usage.ru_stime
            if time.monotonic() > due:
                on_poll()
                due = time.monotonic() + _POLL_SECONDS
        raise Stopped


def read_end(log: Path, start: int = 0) -> str:
    """The last 64 KiB of a log, from no earlier than byte `start`."""
    with log.open("rb") as stream:
        stream.seek(max(start, stream.seek(0, os.SEEK_END) - _END_BYTES))
        return stream.read().decode("utf-8", errors="replace")


def last_lines(output: str) -> str:
    """What is worth showing of a failed command's output."""
    lines = [line[:_TAIL_WIDTH] for line in output.split("\n") if line.strip()]
    return "\n".join(lines[-_TAIL_LINES:])


def rejected_arguments(output: str) -> str | None:
    """argparse's complaint, if any, with the nearest flag of its usage text for an unknown one."""
    match = _REJECTION.search(output)
    if match is None:
        return None
    usage, complaint = match.groups()
    if complaint.startswith("unrecognized arguments"):
        for flag in _FLAG.findall(complaint):
            for near in difflib.get_close_matches(flag, _FLAG.findall(usage), n=1, cutoff=0.8):
                return f"{complaint} (did you mean {near}?)"
    if choice := _BAD_CHOICE.fullmatch(complaint):
        return f"{choice[1]} ({hint(choice[2], _WORD.findall(choice[3]))})"[:_TAIL_WIDTH]
    return complaint[:_TAIL_WIDTH]


def _failure(what: str, status: int, log: Path, start: int) -> CommandFailed:
    output = read_end(log, start)
    if rejection := rejected_arguments(output):
        return CommandFailed(f"{what} failed: {rejection}; mend the recipe or --set", tail="")
    if ours := _OWN_ERROR.search(output):  # amid whatever torchrun adds
        return CommandFailed(f"{what} failed: {ours[1][:_TAIL_WIDTH]}", tail="")
    cause = " (killed, perhaps for lack of memory)" if status == 137 else ""
    return CommandFailed(
        f"{what} failed with status {status}{cause}; see {log}, mend the cause and run again",
        tail=last_lines(output),
    )
