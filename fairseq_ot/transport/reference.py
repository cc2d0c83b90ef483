"""The PyTorch path, for any device and size. Each kernel offers these same two functions."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fairseq_ot.transport.costs import cost_matrix, order_bonus
from fairseq_ot.transport.ipot import ipot
from fairseq_ot.transport.problem import Ipot, Method, real_pairs, widest_dtype
from fairseq_ot.transport.sinkhorn import sinkhorn
from fairseq_ot.transport.unbalanced import unbalanced_sinkhorn

Solver = Callable[[Tensor, Tensor, Tensor, Method], tuple[Tensor, Tensor, Tensor]]


def solve(costs: Tensor, a: Tensor, b: Tensor, method: Method) -> tuple[Tensor, Tensor, Tensor]:
    """The plan, the value and the marginal error, without gradients.

    Args:
        costs: (B, N, M), float32 or float64.
        a, b: (B, N) and (B, M) masses that sum to 1, or are all 0; 0 marks padding.
    """
    if costs.numel() == 0:
        return torch.zeros_like(costs), costs.new_zeros(len(costs)), costs.new_zeros(len(costs))
    real = real_pairs(a > 0, b > 0)
    costs = costs.detach().where(real, 0)
    empty, broken = ~real.flatten(1).any(1), ~costs.isfinite().flatten(1).all(1)

    # A pair with an empty side or a non-finite cost is replaced by a trivial one.
    trivial = (empty | broken)[:, None]
    a, b = a.masked_fill(trivial, 1 / a.shape[1]), b.masked_fill(trivial, 1 / b.shape[1])
    costs = costs.masked_fill(trivial[:, :, None], 0)
    if method.unbalanced is None:
        plan, value = _solve_balanced(costs, a, b, method)
        error = (plan.sum(2) - a).abs().sum(1) + (plan.sum(1) - b).abs().sum(1)
    else:
        settings = method.epsilon, method.unbalanced, method.tolerance
        plan, value, error = unbalanced_sinkhorn(costs, a, b, *settings)

    plan = plan.masked_fill(broken[:, None, None], math.nan).where(real, 0)
    value, error = (t.masked_fill(broken, math.nan).masked_fill(empty, 0) for t in (value, error))
    return plan, value, error


def loss(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor,
    y_mask: Tensor,
    cost: str,
    method: Method,
    solve: Solver = solve,
) -> tuple[Tensor, Tensor]:
    """The differentiable value and the largest marginal error of its terms, both (B,)."""
    x_mask, y_mask = x_mask & y_mask.any(1, keepdim=True), y_mask & x_mask.any(1, keepdim=True)
    value, error = _term(x, y, x_mask, y_mask, cost, method, solve)
    if method.debias:
        for side, mask in (x, x_mask), (y, y_mask):
            own_value, own_error = _term(side, side, mask, mask, cost, method, solve)
            value, error = value - own_value / 2, error.maximum(own_error)
    return value, error


def masses(weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Masks or weights, (B, N), scaled to sum to 1; rows of zeros stay so."""
    weights = weights.to(dtype)
    totals = weights.sum(1, keepdim=True)
    return weights / totals.masked_fill(totals == 0, 1)


class Envelope(torch.autograd.Function):
    """Make the plan the gradient of the value with respect to the costs.

    For entropic transport that is exact, by the envelope theorem, and no iterate need be kept.
    """

    @staticmethod
    def forward(ctx: Any, costs: Tensor, plan: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(plan)
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (plan,) = ctx.saved_tensors
        return upstream[:, None, None] * plan, None, None


def _term(
    x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, cost: str, method: Method, solve: Solver
) -> tuple[Tensor, Tensor]:
    costs = cost_matrix(x, y, x_mask, y_mask, cost=cost)
    if method.order_weight:
        costs = costs - method.order_weight * order_bonus(x_mask, y_mask, costs.dtype)
    plan, value, error = solve(costs, masses(x_mask, x.dtype), masses(y_mask, x.dtype), method)
    return Envelope.apply(costs, plan, value), error


def _solve_balanced(costs: Tensor, a: Tensor, b: Tensor, method: Method) -> tuple[Tensor, Tensor]:
    # A constant taken off a row changes no plan, and leaves less to round.
    minima = costs.masked_fill(b[:, None, :] == 0, math.inf).amin(2, keepdim=True)
    real = real_pairs(a > 0, b > 0)
    if isinstance(method, Ipot):
        plan = ipot((costs - minima).where(real, 0), a, b, method.step, method.iterations)
        return plan, (plan * costs).sum((1, 2))
    reduced = (costs.to(widest_dtype(costs.device)) - minima).where(real, 0)
    plan, value = sinkhorn(reduced, a, b, method.epsilon, method.tolerance)
    return plan, value + (a * minima[:, :, 0]).sum(1)
