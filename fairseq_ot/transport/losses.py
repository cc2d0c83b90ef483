"""The losses with their convergence flags, for callers that log those themselves."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ot.transport.costs import check_cost, order_bonus
from fairseq_ot.transport.kernels import backend_for
from fairseq_ot.transport.problem import (
    Ipot,
    Method,
    check_size,
    checked_pair,
    never_compiled,
    solving_dtype,
    working_dtype,
)
from fairseq_ot.transport.solvers import solve_ipot


class TransportLoss(NamedTuple):
    """Each pair's loss, (B,), and whether its solvers converged, (B,) bool."""

    value: Tensor
    converged: Tensor


@never_compiled
def transport_loss(
    x: Tensor, y: Tensor, x_mask: Tensor | None, y_mask: Tensor | None, cost: str, method: Method
) -> TransportLoss:
    """The loss that `method` defines, with flags in place of a warning."""
    check_cost(cost)
    x_mask, y_mask = checked_pair(x, y, x_mask, y_mask)
    (batch, n), m = x_mask.shape, y_mask.shape[1]
    if method.debias:
        check_size(batch, max(n, m), max(n, m))
    dtype = solving_dtype(method, x, y)
    backend = backend_for(x.device, dtype, (batch, n, m), cost, method)
    value, error = backend.loss(x.to(dtype), y.to(dtype), x_mask, y_mask, cost, method)
    return TransportLoss(value.to(working_dtype(x, y)), error <= method.tolerance)


def ipot_loss(costs: Tensor, x_mask: Tensor, y_mask: Tensor, method: Ipot) -> TransportLoss:
    """`transport_loss` for (B, N, M) costs that the caller has computed."""
    if method.order_weight:
        costs = costs - method.order_weight * order_bonus(x_mask, y_mask, costs.dtype)
    solution = solve_ipot(costs, x_mask, y_mask, step=method.step, iterations=method.iterations)
    return TransportLoss(solution.value, solution.converged)


def identity_loss(costs: Tensor, x_mask: Tensor, y_mask: Tensor) -> TransportLoss:
    """The mean cost between equal positions, over those that both sides have."""
    paired = costs.diagonal(dim1=1, dim2=2)
    both = x_mask[:, : paired.size(1)] & y_mask[:, : paired.size(1)]
    value = paired.where(both, 0).sum(1) / both.sum(1).clamp(min=1)
    return TransportLoss(value, torch.ones_like(value, dtype=torch.bool))
