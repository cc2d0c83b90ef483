"""PyTorch's own OpenMP threads, which native/module.c asks for to run the CPU kernel on.

After each parallel operator they spin for milliseconds, waiting for the next. A sentence-sized
batch takes no longer than that, so threads of our own would find their cores taken.
"""

import ctypes
import functools
import multiprocessing
import os

import torch

_FIRST_PROCESS = os.getpid()


def pool_address() -> int:
    """That of GOMP_parallel, or 0 where the kernel must start threads of its own.

    A forked process has lost the pool's threads, and would wait for them for ever.
    """
    may_be_forked = os.getpid() != _FIRST_PROCESS or multiprocessing.parent_process() is not None
    return 0 if may_be_forked else _find_pool()


@functools.cache
def _find_pool() -> int:
    """Looking through torch's library finds the OpenMP that it uses, whatever else is loaded."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    uses_openmp = "parallel backend: OpenMP" in torch.__config__.parallel_info()
    return (ctypes.cast(entry, ctypes.c_void_p).value or 0) if entry and uses_openmp else 0
