"""The losses with their convergence flags, for callers that log those themselves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ot.transport.costs import Cost, check_cost, cost_matrix, order_bonus
from fairseq_ot.transport.distributions import symmetric_kl_matrix, symmetric_kl_pairs
from fairseq_ot.transport.kernels import backend_for
from fairseq_ot.transport.problem import (
    Identity,
    Ipot,
    Method,
    check_size,
    checked_pair,
    never_compiled,
    solving_dtype,
    working_dtype,
)
from fairseq_ot.transport.solvers import solve

_Matrix = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class TransportLoss(NamedTuple):
    """Each pair's loss, (B,), and whether its solvers converged, (B,) bool."""

    value: Tensor
    converged: Tensor


@never_compiled
def transport_loss(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None,
    y_mask: Tensor | None,
    cost: Cost,
    method: Method | Identity,
) -> TransportLoss:
    """The loss that `method` defines, with flags in place of a warning."""
    check_cost(cost)
    x_mask, y_mask = checked_pair(x, y, x_mask, y_mask, not isinstance(method, Identity))
    if isinstance(method, Identity):
        x, y, both = _paired(x, y, x_mask, y_mask)
        # Each pair of tokens becomes a pair of one-token sentences.
        x, y, real = (each.flatten(0, 1).unsqueeze(1) for each in (x, y, both))
        return _mean(cost_matrix(x, y, real, real, cost=cost).view_as(both), both)
    (batch, n), m = x_mask.shape, y_mask.shape[1]
    if method.debias:
        check_size(batch, max(n, m), max(n, m))
    dtype = solving_dtype(method, x, y)
    if callable(cost):
        matrix = partial(cost_matrix, cost=cost)
        value, converged = _solved(matrix, x.to(dtype), y.to(dtype), x_mask, y_mask, method)
        return TransportLoss(value.to(working_dtype(x, y)), converged)
    backend = backend_for(x.device, dtype, (batch, n, m), cost, method)
    value, error = backend.loss(x.to(dtype), y.to(dtype), x_mask, y_mask, cost, method)
    return TransportLoss(value.to(working_dtype(x, y)), error <= method.tolerance)


def kl_loss(
    log_p: Tensor, log_q: Tensor, p_mask: Tensor, q_mask: Tensor, method: Method | Identity
) -> TransportLoss:
    """`transport_loss` between log-probabilities, at the symmetric KL cost.

    The padding must be finite: replacing it would copy both (B, T, V) tensors.
    """
    if isinstance(method, Identity):
        log_p, log_q, both = _paired(log_p, log_q, p_mask, q_mask)
        return _mean(symmetric_kl_pairs(log_p, log_q), both)
    return _solved(lambda p, q, *_: symmetric_kl_matrix(p, q), log_p, log_q, p_mask, q_mask, method)


def _solved(
    matrix: _Matrix, x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, method: Method
) -> TransportLoss:
    """The loss on costs that PyTorch computes. The kernels still find the plans."""
    plain: Method
    if isinstance(method, Ipot):
        plain = replace(method, order_weight=0.0)
    else:
        plain = replace(method, debias=False)

    def term(x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor) -> TransportLoss:
        costs = matrix(x, y, x_mask, y_mask)
        if method.order_weight:
            costs = costs - method.order_weight * order_bonus(x_mask, y_mask, costs.dtype)
        solution = solve(costs, x_mask, y_mask, None, None, plain)
        return TransportLoss(solution.value, solution.converged)

    value, converged = term(x, y, x_mask, y_mask)
    if method.debias:
        for side, mask, other_mask in (x, x_mask, y_mask), (y, y_mask, x_mask):
            mask = mask & other_mask.any(1, keepdim=True)
            own = term(side, side, mask, mask)
            value, converged = value - own.value / 2, converged & own.converged
    return TransportLoss(value, converged)


def _paired(x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x, y with its k-th real token where x has its own, and the mask of those pairs."""
    if x_mask is y_mask:
        return x, y, x_mask
    batch, width = y_mask.shape
    if width == 0:
        return x[:, :0], y, y_mask
    rank = x_mask.cumsum(1)
    place = torch.searchsorted(y_mask.cumsum(1), rank)
    rows = place.clamp(max=width - 1) + width * torch.arange(batch, device=y.device)[:, None]
    return x, y.flatten(0, 1).index_select(0, rows.flatten()).view_as(x), x_mask & (place < width)


def _mean(costs: Tensor, mask: Tensor) -> TransportLoss:
    value = costs.where(mask, 0).sum(1) / mask.sum(1).clamp(min=1)
    return TransportLoss(value, torch.ones_like(value, dtype=torch.bool))
