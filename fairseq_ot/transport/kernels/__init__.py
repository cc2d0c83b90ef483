"""The fast paths, and the choice between them and the PyTorch path."""

import functools
import importlib
import os
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import torch

from fairseq_ot.transport import reference

_SWITCH = "FAIRSEQ_OT_NO_KERNELS"


class _Choice(NamedTuple):
    """The module that serves a device, why, and whether that is a fault worth a warning."""

    backend: ModuleType
    reason: str
    faulty: bool = False


def backend_for(device: torch.device, dtype: torch.dtype, shape: Sequence[int]) -> ModuleType:
    """The module whose `solve` and `loss` suit (B, N, M) problems of this type on this device."""
    if 0 in shape or device.type != "cpu" or _switched_off():
        return reference
    choice = _cpu_choice()
    if choice.faulty:
        warnings.warn(
            f"transport on {device} runs on {choice.reason}", RuntimeWarning, stacklevel=1
        )
    return choice.backend


def describe_backends() -> dict[str, str]:
    """Which path runs on the CPU and on CUDA, and why; with the cure, if one is broken."""
    if _switched_off():
        return dict.fromkeys(("cpu", "cuda"), f"the PyTorch path, since {_SWITCH} is set")
    return {"cpu": _cpu_choice().reason, "cuda": "the PyTorch path"}


def _switched_off() -> bool:
    return os.environ.get(_SWITCH, "") not in ("", "0")


@functools.cache
def _cpu_choice() -> _Choice:
    try:
        cpu = importlib.import_module(f"{__name__}.cpu")
    except ImportError as error:
        reason = (
            f"the slower PyTorch path, since the compiled kernel is missing ({error}); "
            "install a C compiler and Python's headers, then reinstall fairseq-ot"
        )
        return _Choice(reference, reason, faulty=True)
    return _Choice(cpu, f"the compiled kernel ({cpu.instruction_set})")
