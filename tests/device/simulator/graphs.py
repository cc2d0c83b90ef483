"""CUDA graphs for the simulated device: operators on fixed addresses, replayed without Python.

As on a real card, a capture computes nothing, keeps no outside tensor alive, bakes in every number
and host tensor, and is spoilt by a host wait. It is harsher in two ways, so that a fault always
shows: reading freed memory raises, and a replay first overwrites all the memory of its pool.
"""

import contextlib
import weakref
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.device.simulator import ledger

STATE = SimpleNamespace(graph=None, sync_mode=0, generator_is_stuck=False, free_bytes=2**36)


class Address:
    """Where a tensor's numbers lay at the capture."""

    def __init__(self, tensor):
        self._storage, self._dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        if (storage := self._storage()) is None:
            raise RuntimeError("a replay reads memory that was freed")
        return torch.empty(0, dtype=self._dtype).set_(storage, *self._layout)


class Pool:
    def __init__(self):
        self.storages = {}

    def overwrite(self):
        """With NaN, and with −1 for integers."""
        for storage in self.storages.values():
            storage.fill_(255)


class CUDAGraph:
    def __init__(self):
        self._calls, self._before, self._pool, self.is_spoilt = [], {}, None, False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if STATE.graph is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        self._pool, self._random, STATE.graph = pool or Pool(), torch.get_rng_state(), self

    def capture_end(self):
        STATE.graph = None
        with _disable_current_modes():
            for storage, numbers in self._before.values():
                storage.copy_(numbers)
            self._pool.overwrite()
        self._before.clear()
        torch.set_rng_state(self._random)
        if self.is_spoilt:
            STATE.generator_is_stuck = True  # pytorch issues 171263 and 172390
            raise RuntimeError("operation failed due to a previous error during capture")

    def run(self, function, args, kwargs, resident, written=True, launches=True):
        """Call it on host tensors, of which those in `resident` stand for the device's."""
        storages = {id(each): each for each in (tensor.untyped_storage() for tensor in resident)}
        for key, storage in storages.items() if written else ():
            if key not in self._pool.storages and key not in self._before:
                self._before[key] = storage, storage.clone()
        result = function(*args, **kwargs)
        for tensor in tree_leaves(result):
            if torch.is_tensor(tensor) and id(storage := tensor.untyped_storage()) not in storages:
                self._pool.storages[id(storage)] = storage

        def kept(tensor):
            is_read = tensor.numel() and id(tensor.untyped_storage()) in storages
            return Address(tensor) if is_read else tensor.clone()

        if launches:
            inputs = tree_map_only(torch.Tensor, kept, (args, kwargs))
            outputs = tree_leaves(tree_map_only(torch.Tensor, Address, result))
            self._calls.append((function, inputs, outputs))
        return result

    def replay(self):
        if STATE.graph is not None:
            raise RuntimeError("cannot prepare for replay during capturing stage")
        ledger.note_launch("graph")
        with _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
            self._pool.overwrite()
            for function, inputs, outputs in self._calls:
                args, kwargs = tree_map_only(Address, Address.tensor, inputs)
                results = tree_leaves(function(*args, **kwargs))
                for address, result in zip(outputs, results, strict=True):
                    place = address.tensor() if isinstance(address, Address) else None
                    if place is not None and place.data_ptr() != result.data_ptr():
                        place.copy_(result)


@contextlib.contextmanager
def graph(cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    cuda_graph.capture_begin(pool, capture_error_mode)
    try:
        yield
    finally:
        cuda_graph.capture_end()


def wait(reason, torch_sees_it=True):
    """The host waits for the device, unless it may not."""
    if torch_sees_it and STATE.sync_mode in (2, "error"):
        raise RuntimeError(f"called a synchronizing CUDA operation: {reason}")
    if STATE.graph is not None:
        STATE.graph.is_spoilt = True
        raise RuntimeError(f"operation not permitted when stream is capturing: {reason}")
    ledger.note_wait(reason)


def _synchronize(device=None):
    if STATE.graph is not None:
        wait("synchronize", torch_sees_it=False)


_GENERATOR = SimpleNamespace(
    clone_state=object, graphsafe_set_state=lambda _: setattr(STATE, "generator_is_stuck", False)
)
TORCH_CUDA = {
    "CUDAGraph": CUDAGraph,
    "graph": graph,
    "Stream": object,
    "graph_pool_handle": Pool,
    "default_generators": (_GENERATOR,),
    "is_current_stream_capturing": lambda: STATE.graph is not None,
    "get_sync_debug_mode": lambda: STATE.sync_mode,
    "set_sync_debug_mode": lambda mode: setattr(STATE, "sync_mode", mode),
    "mem_get_info": lambda device=None: (STATE.free_bytes, 2**36),
    "synchronize": _synchronize,
}
