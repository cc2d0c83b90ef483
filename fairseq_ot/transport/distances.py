"""The three public losses.

In each, x is (B, N, D) and y is (B, M, D). The masks are bool, True at real tokens; padding may
be anywhere and hold anything. Real tokens have equal mass, and a pair with an empty side gives 0.
The result is (B,), in float64 for float64 input and in float32 otherwise. Gradients hold the plan
fixed (the envelope theorem), so memory does not grow with the number of iterations.
"""

from torch import Tensor

from fairseq_ot.transport.convergence import warn_unless_converged
from fairseq_ot.transport.costs import Cost
from fairseq_ot.transport.losses import transport_loss
from fairseq_ot.transport.problem import Ipot, Sinkhorn

# Constant texts, so that Python shows each once per calling line and not at every training step.
_IPOT_MISSED = (
    f"IPOT did not converge for some pairs (marginal error above {Ipot.tolerance}); "
    "raise step or iterations, and check that the input is finite"
)
_SINKHORN_MISSED = (
    "Sinkhorn did not converge for some pairs (marginal error above the tolerance); "
    "raise epsilon or tolerance, and check that the input is finite"
)


def ipot_distance(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    cost: Cost = "cosine",
    step: float = 0.5,
    iterations: int = 50,
    order_weight: float = 0.0,
) -> Tensor:
    """⟨P, C⟩ for the plan P that IPOT reaches, which tends to the exact transport cost.

    Args:
        x, y: (B, N, D) and (B, M, D) token vectors.
        x_mask, y_mask: (B, N) and (B, M) bool, True at real tokens.
        cost: "cosine" (1 − cos), "sqeuclidean" (½‖x − y‖²), "euclidean", or a function, as in
            `cost_matrix`.
        step: each iteration multiplies the plan by exp(−C / step) and rescales it.
        iterations: how many such steps are made.
        order_weight: β, which takes β / ((i/n − j/m)² + 1) off the cost between token i of n and
            token j of m, and so favours plans that keep the word order.

    Returns:
        (B,) distances. A `ConvergenceWarning` says if a plan is far from its marginals.

    >>> import torch
    >>> words = torch.eye(3)[None]
    >>> round(ipot_distance(words, words, order_weight=0.1).item(), 4)
    -0.1
    """
    loss = transport_loss(x, y, x_mask, y_mask, cost, Ipot(step, iterations, order_weight))
    warn_unless_converged(loss.converged, _IPOT_MISSED)
    return loss.value


def sinkhorn_distance(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    cost: Cost = "cosine",
    epsilon: float = 0.05,
    tolerance: float = 1e-4,
    unbalanced: float | None = None,
) -> Tensor:
    """Entropic transport, OT(x, y) = min ⟨P, C⟩ + ε KL(P ‖ a⊗b) over plans with marginals a, b.

    Args:
        x, y: (B, N, D) and (B, M, D) token vectors.
        x_mask, y_mask: (B, N) and (B, M) bool, True at real tokens.
        cost: "cosine" (1 − cos), "sqeuclidean" (½‖x − y‖²), "euclidean", or a function, as in
            `cost_matrix`.
        epsilon: ε, in the units of the cost. A larger one blurs the plan.
        tolerance: the bound on the L1 error of the plan's marginals.
        unbalanced: ρ, in the units of the cost. If given, the marginals are free, at the price
            ρ KL(P1 ‖ a) + ρ KL(Pᵀ1 ‖ b): a token with no partner within a few ρ is left out.

    Returns:
        (B,) distances. A `ConvergenceWarning` says if the tolerance was missed.

    A sentence is not at distance 0 from itself, but at up to ε log n:

    >>> import torch
    >>> words = torch.eye(3)[None]
    >>> round(sinkhorn_distance(words, words).item(), 4)
    0.0549
    """
    loss = transport_loss(
        x, y, x_mask, y_mask, cost, Sinkhorn(epsilon, tolerance, False, unbalanced)
    )
    warn_unless_converged(loss.converged, _SINKHORN_MISSED)
    return loss.value


def sinkhorn_divergence(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    cost: Cost = "cosine",
    epsilon: float = 0.05,
    tolerance: float = 1e-4,
    unbalanced: float | None = None,
) -> Tensor:
    """OT(x, y) − ½ OT(x, x) − ½ OT(y, y), where OT is `sinkhorn_distance`, with its arguments.

    The two symmetric terms remove the entropic bias: the divergence is 0 between a sentence and
    any reordering of it, and positive otherwise.

    >>> import torch
    >>> words = torch.eye(3)[None]
    >>> sinkhorn_divergence(words, words.flip(1)).abs().item() < 1e-6
    True
    """
    loss = transport_loss(
        x, y, x_mask, y_mask, cost, Sinkhorn(epsilon, tolerance, True, unbalanced)
    )
    warn_unless_converged(loss.converged, _SINKHORN_MISSED)
    return loss.value
