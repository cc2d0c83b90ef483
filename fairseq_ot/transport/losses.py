"""The losses with their convergence flags, for callers that log those themselves."""

from typing import NamedTuple

from torch import Tensor

from fairseq_ot.transport.costs import cost_matrix, order_bonus
from fairseq_ot.transport.problem import check_ipot_settings, check_positive, checked_pair
from fairseq_ot.transport.solvers import solve_ipot, solve_sinkhorn


class TransportLoss(NamedTuple):
    """Each pair's loss, (B,), and whether its solvers converged, (B,) bool."""

    value: Tensor
    converged: Tensor


def ipot_loss(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None,
    y_mask: Tensor | None,
    *,
    cost: str,
    step: float,
    iterations: int,
    order_weight: float,
) -> TransportLoss:
    """`ipot_distance`, returning its convergence flags instead of warning."""
    check_ipot_settings(step, iterations, order_weight)
    x_mask, y_mask = checked_pair(x, y, x_mask, y_mask)
    costs = cost_matrix(x, y, x_mask, y_mask, cost=cost)
    costs = costs - order_weight * order_bonus(x_mask, y_mask, costs.dtype)
    solution = solve_ipot(costs, x_mask, y_mask, step=step, iterations=iterations)
    return TransportLoss(solution.value, solution.converged)


def sinkhorn_loss(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None,
    y_mask: Tensor | None,
    *,
    cost: str,
    epsilon: float,
    tolerance: float,
    debias: bool,
) -> TransportLoss:
    """`sinkhorn_divergence` if `debias`, else `sinkhorn_distance`, with flags and no warning."""
    check_positive("epsilon", epsilon)
    check_positive("tolerance", tolerance)
    x_mask, y_mask = checked_pair(x, y, x_mask, y_mask)
    live = (x_mask.any(1) & y_mask.any(1))[:, None]
    x_mask, y_mask = x_mask & live, y_mask & live
    pairs = [(x, y, x_mask, y_mask), (x, x, x_mask, x_mask), (y, y, y_mask, y_mask)]
    cross, *own = (
        solve_sinkhorn(cost_matrix(*p, cost=cost), *p[2:], epsilon=epsilon, tolerance=tolerance)
        for p in pairs[: 3 if debias else 1]
    )
    value, converged = cross.value, cross.converged
    for term in own:
        value, converged = value - term.value / 2, converged & term.converged
    return TransportLoss(value, converged)
