"""Optimal transport between padded batches of token vectors. Needs PyTorch and nothing else."""

from fairseq_ot.transport.convergence import ConvergenceWarning
from fairseq_ot.transport.costs import cost_matrix
from fairseq_ot.transport.distances import ipot_distance, sinkhorn_distance, sinkhorn_divergence
from fairseq_ot.transport.order_agnostic import order_agnostic_loss
from fairseq_ot.transport.problem import Solution
from fairseq_ot.transport.solvers import solve_ipot, solve_sinkhorn

__all__ = [
    "ConvergenceWarning",
    "Solution",
    "cost_matrix",
    "ipot_distance",
    "order_agnostic_loss",
    "sinkhorn_distance",
    "sinkhorn_divergence",
    "solve_ipot",
    "solve_sinkhorn",
]
