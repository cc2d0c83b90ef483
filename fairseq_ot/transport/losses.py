"""The losses with their convergence flags, for callers that log those themselves."""

from typing import NamedTuple

from torch import Tensor

from fairseq_ot.transport.costs import check_cost
from fairseq_ot.transport.kernels import backend_for
from fairseq_ot.transport.problem import (
    Method,
    check_size,
    checked_pair,
    never_compiled,
    solving_dtype,
    working_dtype,
)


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
