"""Entropic transport in plain PyTorch: the definition that the kernels are tested against."""

import torch
from torch import Tensor


def sinkhorn(
    costs: Tensor, a: Tensor, b: Tensor, epsilon: float, tolerance: float
) -> tuple[Tensor, Tensor]:
    """The plan and the value of min ⟨P, C⟩ + ε KL(P ‖ a⊗b)."""
    log_a, log_b = a.log()[:, :, None], b.log()[:, None, :]
    logits = -costs / epsilon
    g = torch.zeros_like(log_b)
    for _ in range(500):
        f = -(logits + g + log_b).logsumexp(2, keepdim=True)
        previous, g = g, -(logits + f + log_a).logsumexp(1, keepdim=True)
        if not ((b * (previous - g).expm1()[:, 0].abs()).nansum(1) > tolerance / 2).any():
            break
    value = epsilon * ((a * f[:, :, 0]).sum(1) + (b * g[:, 0]).sum(1))
    return (logits + f + g + log_a + log_b).exp(), value
