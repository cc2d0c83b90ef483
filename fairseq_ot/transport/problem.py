"""What every solver takes and returns, and the checks on it."""

import contextlib
import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from fairseq_ot.errors import UserError

# 1 GiB in float32, or 16 pairs of documents of 4,096 tokens.
MAX_COST_ENTRIES = 2**28

# A smaller step or ε is raised to this, so that float32 can hold its inverse.
_LEAST_TEMPERATURE = 1e-30
_LARGEST_SINGLE_EPSILON = 20
# Beyond these, float64 cannot resolve the unbalanced problem.
UNBALANCED_RANGE = (1e-6, 1e6)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class InputError(UserError, ValueError):
    """An argument that cannot be used. To a calling library it is an ordinary ValueError."""


class Solution(NamedTuple):
    """The solutions of a batch of transport problems.

    Attributes:
        plan: (B, N, M), the mass moved from token i to token j; 0 in the padding.
        value: (B,), the objective. Its gradient with respect to the costs is the plan.
        marginal_error: (B,), the L1 distance of the plan's row and column sums from the masses.
        converged: (B,) bool, whether that error is within the solver's tolerance.
    """

    plan: Tensor
    value: Tensor
    marginal_error: Tensor
    converged: Tensor


@dataclass(frozen=True)
class Ipot:
    """IPOT's settings. It makes a fixed number of iterations, so its tolerance only labels."""

    step: float = 0.5
    iterations: int = 50
    order_weight: float = 0.0

    debias: ClassVar[bool] = False
    tolerance: ClassVar[float] = 0.1
    unbalanced: ClassVar[None] = None

    def __post_init__(self) -> None:
        check_ipot_settings(self.step, self.iterations, self.order_weight)
        object.__setattr__(self, "step", max(float(self.step), _LEAST_TEMPERATURE))


@dataclass(frozen=True)
class Sinkhorn:
    """The settings of entropic transport; `debias` makes it the Sinkhorn divergence.

    `unbalanced` is ρ, the price of missing the marginals; None is an infinite one.
    """

    epsilon: float = 0.05
    tolerance: float = 1e-4
    debias: bool = False
    unbalanced: float | None = None

    order_weight: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        check_positive("epsilon", self.epsilon)
        check_positive("tolerance", self.tolerance)
        rho, (low, high) = self.unbalanced, UNBALANCED_RANGE
        is_number = isinstance(rho, numbers.Real) and not isinstance(rho, bool)
        if rho is not None and not (is_number and low <= rho <= high):
            raise InputError(f"unbalanced must be None or from {low:g} to {high:g}, not {rho!r}")
        object.__setattr__(self, "epsilon", max(float(self.epsilon), _LEAST_TEMPERATURE))


Method = Ipot | Sinkhorn


@dataclass(frozen=True)
class Identity:
    """No transport: the k-th real token of one side meets the k-th of the other.

    The loss is the mean cost of these pairs, as far as the shorter side goes. It is the control
    that shows what solving for a plan adds.
    """


def solving_dtype(method: Method, *tensors: Tensor) -> torch.dtype:
    """The working type, widened if ε is so large that it would magnify float32's roundoff."""
    if isinstance(method, Sinkhorn) and method.epsilon > _LARGEST_SINGLE_EPSILON:
        return widest_dtype(tensors[0].device)
    return working_dtype(*tensors)


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any of the tensors is, otherwise float32: half precision is too coarse."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def widest_dtype(device: torch.device) -> torch.dtype:
    """float64, where the device has it."""
    return torch.float32 if device.type == "mps" else torch.float64


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Keep autocast from running the products in half precision."""
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def never_compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep torch.compile out: it would unroll the solvers, and cannot follow raw addresses.

    `torch.compiler.disable` alone would import the compiler, which takes seconds, for everyone.
    """

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        chosen = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return chosen(*arguments, **keywords)

    return call


def check_positive(name: str, value: float) -> None:
    if not (isinstance(value, numbers.Real) and 0 < value < math.inf):
        raise InputError(f"{name} must be a positive, finite number, not {value!r}")


def check_ipot_settings(step: float, iterations: int, order_weight: float = 0.0) -> None:
    check_positive("step", step)
    if not (isinstance(iterations, numbers.Integral) and 0 < iterations < 2**31):
        raise InputError(f"iterations must be a positive integer, not {iterations!r}")
    if not (isinstance(order_weight, numbers.Real) and 0 <= order_weight < math.inf):
        raise InputError(f"order_weight must be a finite number, 0 or more, not {order_weight!r}")


def check_batch(name: str, tensor: Tensor, layout: str) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise InputError(f"{name} must be a floating-point tensor, not {_describe(tensor)}")
    if tensor.dim() != 3:
        raise InputError(f"{name} must have the shape {layout}, not {tuple(tensor.shape)}")


def check_size(batch: int, rows: int, columns: int) -> None:
    if batch * rows * columns > MAX_COST_ENTRIES:
        raise InputError(
            f"a cost tensor of {batch} x {rows} x {columns} is past the limit of "
            f"{MAX_COST_ENTRIES:,} entries; use a smaller batch or shorter sequences"
        )


def checked_mask(name: str, mask: Tensor | None, tokens: Tensor, dim: int = 1) -> Tensor:
    """The mask for dimension `dim` of `tokens`; all True if none is given."""
    shape = (tokens.shape[0], tokens.shape[dim])
    if mask is None:
        return torch.ones(shape, dtype=torch.bool, device=tokens.device)
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        raise InputError(
            f"{name} must be a bool tensor, True at real tokens, not {_describe(mask)}"
        )
    if mask.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {tuple(mask.shape)}")
    if mask.device != tokens.device:
        raise InputError(f"{name} is on {mask.device}; move it to {tokens.device}, with the data")
    return mask


def real_pairs(x_mask: Tensor, y_mask: Tensor) -> Tensor:
    """(B, N, M) bool: True where both tokens are real."""
    return x_mask[:, :, None] & y_mask[:, None, :]


def checked_pair(
    x: Tensor, y: Tensor, x_mask: Tensor | None, y_mask: Tensor | None, all_pairs: bool = True
) -> tuple[Tensor, Tensor]:
    """Check two batches of sequences against each other, and return their masks."""
    check_batch("x", x, "(batch, tokens, width)")
    check_batch("y", y, "(batch, tokens, width)")
    if x.shape[0] != y.shape[0] or x.shape[2] != y.shape[2]:
        raise InputError(
            "x and y must have the same batch size and width, as (batch, tokens, width), "
            f"but their shapes are {tuple(x.shape)} and {tuple(y.shape)}"
        )
    if x.shape[2] == 0:
        raise InputError("x and y have width 0; each token needs at least one feature")
    if x.device != y.device:
        raise InputError(f"x is on {x.device} and y on {y.device}; move them to one device")
    if all_pairs:
        check_size(x.shape[0], x.shape[1], y.shape[1])
    return checked_mask("x_mask", x_mask, x), checked_mask("y_mask", y_mask, y)


def _describe(value: object) -> str:
    return str(value.dtype) if isinstance(value, Tensor) else type(value).__name__
