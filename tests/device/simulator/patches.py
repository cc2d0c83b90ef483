"""Make torch, and the Triton path, take the simulated device for a real one."""

import contextlib
from types import SimpleNamespace

import torch
import torch._dynamo  # A dispatch mode would import it later, and it rejects a patched torch.cuda.
from torch.utils._python_dispatch import _disable_current_modes

from tests.device.simulator.graphs import STATE, TORCH_CUDA, wait
from tests.device.simulator.ledger import note_launch
from tests.device.simulator.operators import fused_attention
from tests.device.simulator.tensors import DeviceTensor, Dispatcher

KERNELS = "loss_kernel", "solve_kernel", "long_loss_kernel", "long_solve_kernel"
_CARD = SimpleNamespace(name="simulated device", major=9, minor=0, total_memory=2**36)
_EVENT = SimpleNamespace(query=lambda: True, synchronize=lambda: wait("an event"))
_ANSWERS = {
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "current_device": 0,
    "current_stream": SimpleNamespace(record_event=lambda: _EVENT),
    "device_of": contextlib.nullcontext(),
    "get_device_capability": (_CARD.major, _CARD.minor),
    "get_device_name": _CARD.name,
    "get_device_properties": _CARD,
    "max_memory_allocated": 0,
    "memory_allocated": 0,
    "memory_reserved": 0,
    "stream": contextlib.nullcontext(),
}
# Random numbers come from the host's generator.
_IGNORED = (
    "_lazy_init empty_cache set_device reset_peak_memory_stats manual_seed "
    "manual_seed_all get_rng_state set_rng_state"
)


def install():
    from fairseq_ot.objectives import diagnostics

    diagnostics.Generator = lambda _: torch.Generator()
    _interpret_triton()
    for name, answer in (dict.fromkeys(_IGNORED.split()) | _ANSWERS).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    vars(torch.cuda).update(TORCH_CUDA)
    torch.accelerator.is_available = lambda: False  # or data loaders would pin their batches
    torch.backends.cudnn.enabled = False
    torch.nn.functional.scaled_dot_product_attention = fused_attention
    torch.nn.Module._apply = _swapping(torch.nn.Module._apply)
    # Otherwise torch.tensor(..., device="cuda") would go past the dispatcher.
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    Dispatcher().__enter__()


def _swapping(apply):
    """A parameter can change its class only by a swap, which also keeps tied weights tied."""

    def swapping(*args, **kwargs):
        before = torch.__future__.get_swap_module_params_on_conversion()
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            return apply(*args, **kwargs)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(before)

    return swapping


def _interpret_triton():
    from fairseq_ot.transport import kernels
    from fairseq_ot.transport.kernels import gpu

    for name in KERNELS:
        setattr(gpu, name, Interpreted(getattr(gpu, name)))
    # The self-check runs in a thread of its own, which the dispatcher does not reach.
    kernels.find_fault = lambda *_: None


class Interpreted:
    """A Triton kernel that runs on the numbers behind its tensors."""

    def __init__(self, kernel):
        self._kernel = kernel

    def __getitem__(self, grid):
        def launch(*args, **options):
            if any(type(each) is torch.Tensor for each in args):
                raise ValueError("a Triton kernel was given a tensor on the host")
            note_launch("triton")
            args = [each.numbers if isinstance(each, DeviceTensor) else each for each in args]
            with _disable_current_modes():
                if STATE.graph is None:
                    self._kernel[grid](*args, **options)
                else:
                    STATE.graph.run(
                        self._kernel[grid], args, options, filter(torch.is_tensor, args)
                    )

        return launch
