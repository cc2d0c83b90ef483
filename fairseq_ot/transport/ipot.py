"""IPOT in plain PyTorch: the definition that the kernels are tested against."""

import math

import torch
from torch import Tensor

# Costs of more than this many steps are all alike, and their sums must not overflow.
LARGEST_EXPONENT = 1e25


def ipot(costs: Tensor, a: Tensor, b: Tensor, step: float, iterations: int) -> Tensor:
    """The plan of the inexact proximal point method (Xie et al. 2018), with one inner sweep.

    From P = 1 and σ = 1, with A = exp(−C / step), each iteration computes

        Q = A ⊙ P,   δ = a / (Q σ),   σ = b / (Qᵀ δ),   P = diag(δ) Q diag(σ).

    This is done on logarithms, since A underflows for large costs and P after many iterations.

    Args:
        costs: (B, N, M), finite. Each row's least cost should be 0, for accuracy.
        a, b: (B, N) and (B, M) masses that sum to 1; 0 marks padding.
    """
    a, b = a[:, :, None], b[:, None, :]
    log_a, log_b = a.log(), b.log()
    log_kernel = -(costs / step).clamp(max=LARGEST_EXPONENT)
    log_sigma = torch.zeros_like(b)
    log_plan = torch.zeros_like(costs)
    for _ in range(iterations):
        # The padding's logarithms are kept finite, and hidden from one sum at a time.
        log_q = log_kernel + log_plan
        guess = (log_q + log_sigma).masked_fill(b == 0, -math.inf)
        rows_scaled = log_q - guess.logsumexp(2, keepdim=True) + log_a
        log_sigma = (log_b - rows_scaled.logsumexp(1, keepdim=True)).masked_fill(b == 0, 0)
        # This is rows_scaled + log_sigma, in a form that survives huge exponents.
        log_plan = (rows_scaled.log_softmax(1) + log_b).masked_fill((a == 0) | (b == 0), 0)
    return log_plan.exp().masked_fill((a == 0) | (b == 0), 0)
