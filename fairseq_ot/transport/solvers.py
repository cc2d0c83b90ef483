"""The solvers, on a batch of cost matrices."""

import torch
from torch import Tensor

from fairseq_ot.transport.ipot import IPOT_TOLERANCE, ipot
from fairseq_ot.transport.problem import Solution, checked_mask, working_dtype
from fairseq_ot.transport.sinkhorn import sinkhorn


def solve_ipot(
    costs: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    step: float = 0.5,
    iterations: int = 50,
    x_mass: Tensor | None = None,
    y_mass: Tensor | None = None,
) -> Solution:
    costs, a, b, live = _problem(costs, x_mask, y_mask, x_mass, y_mass)
    plan = ipot(costs.detach(), a, b, step, iterations)
    return _solution(costs, a, b, live, plan, (plan * costs.detach()).sum((1, 2)), IPOT_TOLERANCE)


def solve_sinkhorn(
    costs: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    epsilon: float = 0.05,
    tolerance: float = 1e-4,
    x_mass: Tensor | None = None,
    y_mass: Tensor | None = None,
) -> Solution:
    costs, a, b, live = _problem(costs, x_mask, y_mask, x_mass, y_mass)
    return _solution(costs, a, b, live, *sinkhorn(costs.detach(), a, b, epsilon, tolerance), tolerance)


def _problem(costs, x_mask, y_mask, x_mass, y_mass):
    x_mask = checked_mask("x_mask", x_mask, costs, 1)
    y_mask = checked_mask("y_mask", y_mask, costs, 2)
    costs = torch.where(x_mask[:, :, None] & y_mask[:, None, :], costs, 0).to(working_dtype(costs))
    a = (x_mask if x_mass is None else x_mass * x_mask).to(costs.dtype)
    b = (y_mask if y_mass is None else y_mass * y_mask).to(costs.dtype)
    return costs, a / a.sum(1, True), b / b.sum(1, True), x_mask.any(1) & y_mask.any(1)


def _solution(costs, a, b, live, plan, value, tolerance):
    error = ((plan.sum(2) - a).abs().sum(1) + (plan.sum(1) - b).abs().sum(1)).where(live, 0)
    plan = plan.where(live[:, None, None], 0)
    value = value.where(live, 0) + (plan * (costs - costs.detach())).sum((1, 2))
    return Solution(plan, value, error, error <= tolerance)
