"""Sharing this machine's GPUs or cores between the jobs that run at once."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

# With the least compute capability that has tensor cores for it.
GPU_PRECISIONS = {"mixed": (7, 0), "tf32": (8, 0)}
# By default glibc gives a step's large tensors back to the system, and faults them in again.
_KEEP_MEMORY = {
    "MALLOC_TOP_PAD_": str(1 << 28),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 31),
}


@dataclass(frozen=True)
class Slot:
    """What one job may use.

    fairseq's --cpu is not enough where there is a GPU: clipping gradients moves their norm to it,
    and fails. So a slot for work on the CPU `hides_gpus`.
    """

    gpus: tuple[str, ...]
    threads: int
    hides_gpus: bool = False

    def for_flags(self, flags: Mapping[str, Any]) -> "Slot":
        """The slot for every command of a model with these training flags."""
        return replace(self, gpus=(), hides_gpus=True) if flags.get("cpu") else self

    def environment(self, processes: int = 1, trains: bool = False) -> dict[str, str]:
        """Variables that keep `processes` inside the slot. The user's own settings win."""
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, self.threads // processes))
        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus or self.hides_gpus else {}
        is_tuned = any(map(os.environ.get, [*_KEEP_MEMORY, "GLIBC_TUNABLES"]))
        memory = _KEEP_MEMORY if trains and not self.gpus and not is_tuned else {}
        return {"OMP_NUM_THREADS": threads, **gpus, **memory}


def share(gpus: Sequence[str], cores: int, jobs: int) -> list[Slot]:
    """Equal slots for `jobs` jobs. With fewer GPUs than jobs, several jobs use one GPU."""
    each = max(1, len(gpus) // jobs) if gpus else 0
    return [
        Slot(
            gpus=tuple(gpus[(job * each + offset) % len(gpus)] for offset in range(each)),
            threads=max(1, cores // jobs),
        )
        for job in range(jobs)
    ]


def visible_gpus() -> list[str]:
    """The GPUs of this process, as a child's CUDA_VISIBLE_DEVICES must name them."""
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def least_capability() -> tuple[int, int]:
    """The compute capability of the oldest visible GPU, or (0, 0) without one."""
    if not (gpus := visible_gpus()):
        return 0, 0
    import torch

    return min(torch.cuda.get_device_capability(index) for index in range(len(gpus)))


def supports(precision: str) -> bool:
    return precision == "float32" or least_capability() >= GPU_PRECISIONS[precision]


def usable_cores() -> int:
    """The cores that this process may run on, which under a scheduler are not all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
