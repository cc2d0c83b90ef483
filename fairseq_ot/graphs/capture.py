"""Capturing a function as a CUDA graph, and carrying on without graphs when that goes wrong."""

import gc
import logging
import math
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.errors import TrainingError

logger = logging.getLogger(__name__)

# Relative errors allowed between a graph and the eager code. float32's products may run in TF32.
_ALLOWED = {torch.float16: 2e-2, torch.bfloat16: 8e-2}
_ALLOWED_OTHERWISE = 1e-2
# An eager step cannot use the graphs' memory, and needs about as much again.
_FREE_FOR_EACH_HELD = 1.25

_SPOILT: list[Any] = []
_wanted = ContextVar("cuda_graphs", default=True)


@contextmanager
def without_graphs() -> Iterator[None]:
    """The rollouts in this block launch their operators one by one."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def may_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda and _wanted.get() and not torch.cuda.is_current_stream_capturing()


def bucket(size: int, steps: int, least: int = 1) -> int:
    """`size` rounded up to one of `steps` evenly spaced sizes in its octave."""
    unit = max((1 << (size - 1).bit_length()) // (2 * steps), 1)
    return max(math.ceil(size / unit) * unit, least)


class Graphs(dict[Hashable, Any]):
    """The graphs of one task, by what they depend on.

    They share their memory, so a replay may overwrite whatever another has allocated. A captured
    function must write its results into tensors that existed before.
    """

    def __init__(self, what: str, most: int) -> None:
        self._what, self._most = what, most
        self.has_failed = False
        self._place: tuple[Any, Any] | None = None
        self._held = 0

    @property
    def has_room(self) -> bool:
        return not self.has_failed and len(self) < self._most

    def capture(self, function: Callable[[], object], spare_bytes: int = 0) -> Any:
        """The graph of a function that has run before; None if that failed, or would not fit."""
        # The stream is theirs alone, since cuBLAS puts a stream's workspace into the first pool.
        self._place = self._place or (torch.cuda.graph_pool_handle(), torch.cuda.Stream())
        graph, state, errors = torch.cuda.CUDAGraph(), _generator().clone_state(), list[str]()
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        try:
            with _capturing(graph, *self._place):
                try:
                    function()
                except Exception as error:  # Models, Triton and CUDA raise many types.
                    errors.append(_in_a_line(error))
        except RuntimeError as error:
            errors.append(_in_a_line(error))
            _recover(graph, state, errors[0])
        if errors:
            return self.give_up(f"capturing failed ({errors[0]})")
        self._held += max(torch.cuda.memory_reserved() - before, 0)
        if torch.cuda.mem_get_info()[0] < _FREE_FOR_EACH_HELD * self._held + spare_bytes:
            return self.give_up("its graphs would leave too little memory")
        return graph

    def agree(self, found: Tensor, expected: Tensor, dtype: torch.dtype, name: str) -> bool:
        """Whether a graph's result is the eager one, for products in `dtype`. If not, give up."""
        found, expected = found.float(), expected.float()
        error, size = (found - expected).norm().item(), expected.norm().item()
        if error <= _ALLOWED.get(dtype, _ALLOWED_OTHERWISE) * size:
            return True
        self.give_up(f"a graph's {name} is off by {error / (size or 1):.1%}")
        return False

    def give_up(self, cause: str) -> None:
        logger.warning("%s runs without CUDA graphs from now on, since %s", self._what, cause)
        self.has_failed = True
        self.clear()

    def clear(self) -> None:
        super().clear()
        self._place, self._held = None, 0  # A pool ends with its last graph.


def _recover(graph: Any, state: Any, cause: str) -> None:
    """After a capture that CUDA itself has ended, which torch before 2.13 does not clear up."""
    _generator().graphsafe_set_state(state)  # The old state would refuse every draw.
    _SPOILT.append(graph)  # The allocator still points at it.
    try:
        torch.cuda.empty_cache()
    except RuntimeError:
        raise TrainingError(
            f"capturing a CUDA graph failed ({cause}), and this torch cannot go on after that; "
            "add --no-cuda-graphs"
        ) from None


def _in_a_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.160}"


def _generator() -> Any:
    return torch.cuda.default_generators[torch.cuda.current_device()]


@contextmanager
def _capturing(graph: Any, pool: Any, stream: Any) -> Iterator[None]:
    with ExitStack() as stack:
        if gc.isenabled():  # Collecting an old graph would spoil the capture.
            gc.disable()
            stack.callback(gc.enable)
        # After a spoilt capture, torch would stay on its capturing stream.
        stack.enter_context(torch.cuda.stream(torch.cuda.current_stream()))
        # fairseq pins memory in another thread, which the default mode forbids.
        stack.enter_context(
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local")
        )
        # A host wait that reached CUDA would spoil the capture. This way torch refuses it first.
        stack.callback(_set_sync_mode, torch.cuda.get_sync_debug_mode())
        _set_sync_mode("error")
        yield


def _set_sync_mode(mode: int | str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode(mode)
