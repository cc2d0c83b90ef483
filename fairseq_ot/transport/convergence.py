"""Learn whether a solver converged, without making the host wait for a GPU."""

import atexit
import threading
import warnings
from collections import deque

import torch
from torch import Tensor


class ConvergenceWarning(RuntimeWarning):
    """A transport plan missed its marginals, so a loss and its gradient are approximate."""


class HostFlag:
    """A bool on its way from its device to the host. Only from CUDA is it ever late."""

    def __init__(self, flag: Tensor) -> None:
        self._event = None
        if flag.is_cuda:
            self._flag = torch.empty((), dtype=torch.bool, device="cpu", pin_memory=True)
            self._flag.copy_(flag, non_blocking=True)
            self._event = torch.cuda.current_stream(flag.device).record_event()
        else:
            self._flag = flag

    def has_arrived(self) -> bool:
        return self._event is None or self._event.query()

    def read(self) -> bool:
        """The value, waiting for it if need be."""
        if self._event is not None and not self._event.query():
            self._event.synchronize()
        return bool(self._flag.tolist())


_pending: deque[tuple[HostFlag, str]] = deque()
_lock = threading.Lock()


def warn_unless_converged(converged: Tensor, message: str) -> None:
    """Warn the caller's caller. From CUDA, the warning comes at a later call or at exit."""
    if converged.is_cuda and torch.cuda.is_current_stream_capturing():
        return  # A replay runs no Python that could warn.
    flag = HostFlag(converged.all())
    if not converged.is_cuda:
        _warn_if_false(flag, message)
        return
    with _lock:
        _pending.append((flag, message))
        while _pending and _pending[0][0].has_arrived():
            _warn_if_false(*_pending.popleft())


@atexit.register
def flush_warnings() -> None:
    """Wait for the GPU, and give the warnings that are still due."""
    while _pending:
        _warn_if_false(*_pending.popleft())


def _warn_if_false(flag: HostFlag, message: str) -> None:
    if not flag.read():
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
