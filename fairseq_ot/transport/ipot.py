"""IPOT in plain PyTorch: the definition that the kernels are tested against."""

import math

import torch
from torch import Tensor

# IPOT runs a fixed number of iterations. It counts as converged when the L1 error of its
# marginals is no more than this.
IPOT_TOLERANCE = 0.1


def ipot(costs: Tensor, a: Tensor, b: Tensor, step: float, iterations: int) -> Tensor:
    """The plan after `iterations` proximal steps of one Sinkhorn sweep each."""
    log_kernel = -costs / step
    log_a, log_b = a.log()[:, :, None], b.log()[:, None, :]
    log_plan = torch.zeros_like(costs)
    log_sigma = torch.zeros_like(log_b).masked_fill(log_b == -math.inf, -math.inf)
    for _ in range(iterations):
        log_q = log_kernel + log_plan
        log_delta = log_a - (log_q + log_sigma).logsumexp(2, keepdim=True)
        log_sigma = log_b - (log_q + log_delta).logsumexp(1, keepdim=True)
        log_plan = (log_q + log_delta + log_sigma).nan_to_num(math.nan, neginf=0)
    return log_plan.exp() * (a[:, :, None] * b[:, None, :] > 0)
