"""The fast paths, and the choice between them and the PyTorch path."""

import functools
import importlib
import os
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch

from fairseq_ot.transport import reference
from fairseq_ot.transport.kernels import pool  # noqa: F401  (it must load before any fork)
from fairseq_ot.transport.kernels.self_check import find_fault
from fairseq_ot.transport.problem import Method

_SWITCH = "FAIRSEQ_OT_NO_KERNELS"
_TRITON_DEVICES = ("cuda",)
# On older cards, Triton's compiler can abort the process where it should raise.
_OLDEST_CARD = (7, 0)


class _Choice(NamedTuple):
    """The module that serves a device, and why."""

    backend: ModuleType
    reason: str


# A device on which one Triton kernel has failed tries no others.
_given_up: dict[torch.device, _Choice] = {}


def backend_for(
    device: torch.device, dtype: torch.dtype, shape: Sequence[int], cost: str | None, method: Method
) -> ModuleType:
    """The module whose `loss`, or with no cost whose `solve`, suits these (B, N, M) problems."""
    if 0 in shape or _switched_off():
        return reference
    if device.type in _TRITON_DEVICES:
        gpu = _load_triton().backend if dtype == torch.float32 else reference
        kernels = [] if gpu is reference else gpu.variants(tuple(shape), cost, method)
        are_right = all(_checked_triton(device, each).backend is gpu for each in kernels)
        return gpu if kernels and are_right else reference
    is_compiled = device.type == "cpu" and method.unbalanced is None
    return _load_compiled().backend if is_compiled else reference


def describe_backends(devices: Sequence[str] = ("cpu", "cuda")) -> dict[str, str]:
    """Which path runs on the CPU and on CUDA, and why; with the cure, if one is broken."""
    if _switched_off():
        return dict.fromkeys(devices, f"the PyTorch path, since {_SWITCH} is set")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return {d: _load_compiled().reason if d == "cpu" else _describe_cuda() for d in devices}


def _describe_cuda() -> str:
    if not torch.cuda.is_available():
        return "none, since PyTorch sees no CUDA device"
    gpu, reason = _load_triton()
    if gpu is reference:
        return reason
    device = torch.device("cuda", torch.cuda.current_device())
    kernels = (gpu.Variant(name, "cosine", min(gpu.WARPS), False) for name in ("ipot", "sinkhorn"))
    choices = [_checked_triton(device, kernel) for kernel in kernels]
    return next((choice for choice in choices if choice.backend is reference), choices[0]).reason


def _switched_off() -> bool:
    return os.environ.get(_SWITCH, "") not in ("", "0")


def _fall_back(device: object, cause: str, cure: str) -> _Choice:
    """The choices below are cached, so each warns once."""
    reason = f"the slower PyTorch path, since {cause}; {cure}"
    # With no file to quote from, Python prints it as one line.
    warnings.warn_explicit(f"transport on {device} uses {reason}", RuntimeWarning, __name__, 0)
    return _Choice(reference, reason)


@functools.cache
def _load_compiled() -> _Choice:
    try:
        cpu = importlib.import_module(f"{__name__}.cpu")
    except ImportError as error:
        cure = "install a C compiler and Python's headers, then reinstall fairseq-ot"
        return _fall_back("the CPU", f"the compiled kernel is missing ({error})", cure)
    return _Choice(cpu, f"the compiled kernel ({cpu.instruction_set})")


@functools.cache
def _load_triton() -> _Choice:
    try:
        gpu = importlib.import_module(f"{__name__}.gpu")
    except Exception as error:  # A Triton that does not suit this PyTorch fails in many ways.
        cure = "install the version of triton that your PyTorch was built for"
        return _fall_back("CUDA", f"Triton cannot be loaded ({error})", cure)
    longest = max(gpu.WIDTHS)
    return _Choice(gpu, f"Triton kernels up to {longest:,} tokens a side, the PyTorch path beyond")


@functools.cache
def _checked_triton(device: torch.device, variant: Any) -> _Choice:
    """Triton compiles each `gpu.Variant` anew, so each is checked."""
    if device not in _given_up and (fault := _triton_fault(device, variant)):
        _given_up[device] = _fall_back(device, *fault)
    return _given_up.get(device, _load_triton())


def _triton_fault(device: torch.device, variant: Any) -> tuple[str, str] | None:
    """The cause and the cure, if this kernel cannot be used."""
    is_real = device.type == "cuda" and torch.cuda.is_available()
    if is_real and torch.cuda.get_device_capability(device) < _OLDEST_CARD:
        return "Triton cannot compile for this GPU", "it needs compute capability 7.0 or more"
    if fault := find_fault(_load_triton().backend, device, variant):
        cure = "check that Triton suits your PyTorch and GPU, and that it finds a C compiler"
        return f"a Triton kernel failed its self-check ({fault})", cure
    return None
