"""Say that a solver did not converge, without making the host wait for a GPU."""

import warnings

from torch import Tensor


class ConvergenceWarning(RuntimeWarning):
    """A transport plan missed its marginals, so a loss and its gradient are approximate."""


def warn_unless_converged(converged: Tensor, message: str) -> None:
    if not converged.all():
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
