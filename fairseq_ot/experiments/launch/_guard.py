"""Run one command, and end it with all its descendants when the runner goes away.

Started as a script, with the standard library only. Its standard input is a pipe that the runner
holds and never writes to, so end-of-file means that the runner was killed or wants the command
stopped. The runner's own signal handlers could not do this: SIGKILL skips them. Descriptors that
the guard inherited, the folder's lock among them, pass on to the command.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

# torchrun gives its workers sessions of their own, and needs time to end them itself.
GRACE_SECONDS = 45


def _signal_group(child: subprocess.Popen, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def _stop_when_orphaned(child: subprocess.Popen) -> None:
    os.read(0, 1)
    _signal_group(child, signal.SIGTERM)
    threading.Event().wait(GRACE_SECONDS)
    _signal_group(child, signal.SIGKILL)


def main(argv: list[str]) -> int:
    try:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, start_new_session=True, close_fds=False
        )
    except OSError as error:
        print(f"cannot start {argv[0]!r}: {error.strerror}", file=sys.stderr)
        return 127
    signal.signal(signal.SIGTERM, lambda number, _: _signal_group(child, number))
    threading.Thread(target=_stop_when_orphaned, args=(child,), daemon=True).start()
    status = child.wait()
    _signal_group(child, signal.SIGKILL)  # data loaders that it left behind
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
