"""The solvers, on a batch of cost matrices."""

import torch
from torch import Tensor

from fairseq_ot.transport.kernels import backend_for
from fairseq_ot.transport.problem import (
    InputError,
    Ipot,
    Method,
    Sinkhorn,
    Solution,
    check_batch,
    check_size,
    checked_mask,
    never_compiled,
    solving_dtype,
    working_dtype,
)
from fairseq_ot.transport.reference import Envelope, masses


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
    """Approach the exact transport plan by IPOT. The value is ⟨P, C⟩.

    Args:
        costs: (B, N, M), of any sign. A pair with a real cost that is not finite gives NaN.
        x_mask, y_mask: (B, N) and (B, M) bool, True at real tokens.
        step, iterations: as in `ipot_distance`.
        x_mass, y_mass: (B, N) and (B, M) weights, 0 or more, which are scaled to sum to 1 over
            each sentence's real tokens. Equal by default. They get no gradient.

    Returns:
        A `Solution`, converged if its marginal error is at most 0.1. Nothing is warned of.

    >>> solve_ipot(torch.tensor([[[1.0, 0.0], [0.0, 1.0]]])).plan.round(decimals=3)
    tensor([[[0.0000, 0.5000],
             [0.5000, 0.0000]]])
    """
    return solve(costs, x_mask, y_mask, x_mass, y_mass, Ipot(step, iterations))


def solve_sinkhorn(
    costs: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    epsilon: float = 0.05,
    tolerance: float = 1e-4,
    unbalanced: float | None = None,
    x_mass: Tensor | None = None,
    y_mass: Tensor | None = None,
) -> Solution:
    """Solve min ⟨P, C⟩ + ε KL(P ‖ a⊗b). The arguments and the result are as in `solve_ipot`.

    A solution is converged if its marginal error is at most `tolerance`. `unbalanced` is as in
    `sinkhorn_distance`.

    >>> solution = solve_sinkhorn(torch.zeros(1, 2, 1), x_mass=torch.tensor([[3.0, 1.0]]))
    >>> solution.plan.flatten(), solution.converged
    (tensor([0.7500, 0.2500]), tensor([True]))
    """
    method = Sinkhorn(epsilon, tolerance, unbalanced=unbalanced)
    return solve(costs, x_mask, y_mask, x_mass, y_mass, method)


@never_compiled
def solve(
    costs: Tensor,
    x_mask: Tensor | None,
    y_mask: Tensor | None,
    x_mass: Tensor | None,
    y_mass: Tensor | None,
    method: Method,
) -> Solution:
    """One problem for each pair. It is the caller who applies an order reward, or debiases."""
    check_batch("costs", costs, "(batch, rows, columns)")
    check_size(*costs.shape)
    dtype = solving_dtype(method, costs)
    a = _checked_masses("x_mass", x_mass, checked_mask("x_mask", x_mask, costs, 1), dtype)
    b = _checked_masses("y_mass", y_mass, checked_mask("y_mask", y_mask, costs, 2), dtype)
    backend = backend_for(costs.device, dtype, costs.shape, None, method)
    results = backend.solve(costs.detach().to(dtype), a, b, method)
    plan, value, error = (result.to(working_dtype(costs)) for result in results)
    return Solution(plan, Envelope.apply(costs, plan, value), error, error <= method.tolerance)


def _checked_masses(name: str, mass: Tensor | None, mask: Tensor, dtype: torch.dtype) -> Tensor:
    if mass is None:
        return masses(mask, dtype)
    if not isinstance(mass, Tensor) or mass.shape != mask.shape or mass.device != mask.device:
        raise InputError(f"{name} must be a tensor of shape {tuple(mask.shape)} on {mask.device}")
    mass = mass.detach().to(dtype).where(mask, 0)
    if not ((mass >= 0).all() & mass.sum(1).isfinite().all()):
        raise InputError(f"{name} must be finite and not negative at every real token")
    mass = masses(mass, dtype)
    # Tokens that weigh next to nothing are left out, before their logarithms do harm.
    return mass.masked_fill(mass < torch.finfo(dtype).eps ** 2, 0)
