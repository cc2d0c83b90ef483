"""This machine's NVIDIA GPUs, whether torch can use them, and which build of torch could.

Run as a module, it prints that build for scripts/setup.sh, before torch is installed.
"""

import os
import subprocess
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_ot.errors import UserError

# torch tries cuDNN's attention first for half precision on an H100 or a B200. That builds a plan
# for each new batch size and pair of lengths, forward and backward, and an epoch has hundreds.
# The kernels next in line need none. Releases of torch differ in which name they read.
WITHOUT_CUDNN_ATTENTION = {"TORCH_CUDNN_SDPA_PREFERRED": "0", "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}

_CUDA_12_DRIVER, _CUDA_13_DRIVER = 525, 580


class Gpu(NamedTuple):
    """A GPU as the driver describes it."""

    name: str
    driver: int
    capability: float | None
    """None under a driver too old to say."""


def find_gpus() -> list[Gpu]:
    """Those that nvidia-smi lists, whatever torch makes of them."""
    rows = _ask_driver("name,driver_version")
    capabilities = _ask_driver("compute_cap") if rows else []
    gpus = []
    for index, row in enumerate(rows):
        name, _, driver = row.rpartition(", ")
        capability = _number(capabilities[index]) if index < len(capabilities) else None
        if major := _number(driver.partition(".")[0]):
            gpus.append(Gpu(name, int(major), capability))
    return gpus


def torch_backend(gpus: Sequence[Gpu]) -> str | None:
    """uv's name for a build of torch that runs these GPUs; None if the default, CUDA 13, does.

    uv's own `auto` goes by the driver alone, and so gives a V100 a build without kernels for it.
    """
    if not gpus:
        return None
    driver, capabilities = gpus[0].driver, [gpu.capability or 0 for gpu in gpus]
    if driver < _CUDA_12_DRIVER:
        return "cu118"
    if min(capabilities) < 7.5:
        return "cu126"
    if driver < _CUDA_13_DRIVER:
        return "cu126" if max(capabilities) < 10 else "cu129"
    return None


def require_usable_gpus() -> str:
    """Refuse a GPU that torch cannot use, or say in words what it will use.

    fairseq would train on the CPU without a word, or fail in its first kernel. This takes no
    memory on any GPU.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "none, since CUDA_VISIBLE_DEVICES hides them"
    import torch

    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return _with_kernels()
        counted = torch.cuda.device_count()
    causes = [str(each.message) for each in complaints if "CUDA init" in str(each.message)]
    if causes:
        raise _refusal(" ".join(causes[0].split()).partition(". ")[0])
    if not (counted or find_gpus()):
        return "none"
    if not (counted or torch.version.cuda):
        raise _refusal("it is built without CUDA")
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise _refusal(f"it finds no working device with CUDA_VISIBLE_DEVICES={visible}")
    raise _refusal("it cannot start CUDA with this driver")


def _with_kernels() -> str:
    """The names of the GPUs, each of which torch must have been compiled for."""
    import torch

    built = torch.cuda.get_arch_list() if torch.version.cuda else []
    names = []
    for index in range(torch.cuda.device_count()):
        try:
            major, minor = torch.cuda.get_device_capability(index)
            names.append(torch.cuda.get_device_name(index))
        except RuntimeError as error:
            raise _refusal(" ".join(str(error).split()).partition(". ")[0]) from error
        if built and not any(_runs_on(code, 10 * major + minor) for code in built):
            raise _refusal(f"it has no kernels for compute capability {major}.{minor}")
    return ", ".join(names)


def _runs_on(code: str, capability: int) -> bool:
    """Machine code (sm_80) serves its own generation; PTX (compute_80) all later ones too."""
    kind, _, number = code.partition("_")
    oldest = int(number.rstrip("af"))
    return oldest <= capability and (kind == "compute" or oldest // 10 == capability // 10)


def _refusal(cause: str) -> UserError:
    import torch

    gpus = find_gpus()
    what = f"the {gpus[0].name} with driver {gpus[0].driver}" if gpus else "this machine's GPU"
    backend = torch_backend(gpus) or "auto"
    return UserError(
        f"torch {torch.__version__} cannot use {what} ({cause}); install a build that can with "
        f"`uv pip install --reinstall-package torch --torch-backend {backend} torch`, or set "
        "CUDA_VISIBLE_DEVICES= to work on the CPU"
    )


def _ask_driver(fields: str) -> list[str]:
    """A line for each GPU, and none without a driver."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.splitlines()


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:  # such as "[N/A]"
        return None


if __name__ == "__main__":
    print(torch_backend(find_gpus()) or "")
