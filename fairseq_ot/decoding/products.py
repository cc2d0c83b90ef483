"""Large float32 matrix products on a CPU, without a gradient.

PyTorch would give them to MKL, which has half of oneDNN's speed on an AMD EPYC.
"""

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's set-up for a new shape costs more than it saves.
_LARGE = 2**27
# The steps of a rollout repeat their shapes, and so share the set-up.
_LARGE_IF_REPEATED = 2**23


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b."""
    if _suits_onednn(a, b, _LARGE):
        return torch.ops.mkldnn._linear_pointwise(a, b.t(), None, "none", [], "")
    return a @ b


def repeated_product(a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> Tensor:
    """a @ b + bias, written to `out`, for a shape that will come again."""
    if _suits_onednn(a, b, _LARGE_IF_REPEATED):
        return out.copy_(torch.ops.mkldnn._linear_pointwise(a, b.t(), bias, "none", [], ""))
    return torch.addmm(bias, a, b, out=out)


def _suits_onednn(a: Tensor, b: Tensor, least: int) -> bool:
    return (
        a.is_cpu
        and a.dtype == b.dtype == torch.float32
        and a.numel() * b.size(1) >= least
        and not torch.is_grad_enabled()
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
