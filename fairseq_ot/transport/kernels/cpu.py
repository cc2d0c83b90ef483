"""The compiled CPU kernel in native/, with the interface of `reference`.

It takes one pair at a time, at the pair's own length, from the token vectors to the plan and back
to the gradients. So padding costs nothing, and the work stays in the processor's cache.
"""

import importlib
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.problem import Ipot, Method

_native = importlib.import_module("fairseq_ot.transport.kernels._native")

INSTRUCTION_SETS: tuple[str, ...] = _native.instruction_sets()
instruction_set = INSTRUCTION_SETS[0]

_SOLVE, _FORWARD, _BACKWARD = range(3)
# A thread is started only for this many multiplications, which take longer than starting it.
_WORK_PER_THREAD = 4_000_000


class _Side(NamedTuple):
    """The tensors of `Side` in native/job.h, which gives their shapes."""

    mask: Tensor
    mass: Tensor | None = None
    vectors: Tensor | None = None
    gradient: Tensor | None = None
    own_weights: Tensor | None = None


class _Buffers(NamedTuple):
    """The other tensors of `Job` in native/job.h."""

    costs: Tensor | None = None
    plan: Tensor | None = None
    weights: Tensor | None = None
    value: Tensor | None = None
    error: Tensor | None = None
    upstream: Tensor | None = None


def solve(costs: Tensor, a: Tensor, b: Tensor, method: Method) -> tuple[Tensor, Tensor, Tensor]:
    plan = costs.new_zeros(costs.shape)
    value, error = costs.new_empty(len(costs)), costs.new_empty(len(costs))
    x, y = (_Side((mass > 0).contiguous(), mass.contiguous()) for mass in (a, b))
    buffers = _Buffers(costs.contiguous(), plan, value=value, error=error)
    _run(_SOLVE, costs.dtype, COSTS[0], method, x, y, buffers)
    return plan, value, error


def loss(
    x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, cost: str, method: Method
) -> tuple[Tensor, Tensor]:
    x, y = (side if side.stride(2) == 1 else side.contiguous() for side in (x, y))
    if not torch.is_grad_enabled():
        x, y = x.detach(), y.detach()
    return _Loss.apply(x, y, x_mask.contiguous(), y_mask.contiguous(), cost, method)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        y: Tensor,
        x_mask: Tensor,
        y_mask: Tensor,
        cost: str,
        method: Method,
    ) -> tuple[Tensor, Tensor]:
        (batch, n), m = x_mask.shape, y_mask.shape[1]
        x_wanted, y_wanted = ctx.needs_input_grad[:2]
        weights = x.new_empty(batch, n * m) if x_wanted or y_wanted else None
        x_weights = x.new_empty(batch, n * n) if x_wanted and method.debias else None
        y_weights = x.new_empty(batch, m * m) if y_wanted and method.debias else None
        value, error = x.new_empty(batch), x.new_empty(batch)

        x_side = _Side(x_mask, vectors=x, own_weights=x_weights)
        y_side = _Side(y_mask, vectors=y, own_weights=y_weights)
        buffers = _Buffers(weights=weights, value=value, error=error)
        _run(_FORWARD, x.dtype, cost, method, x_side, y_side, buffers)

        ctx.save_for_backward(x, y, x_mask, y_mask, weights, x_weights, y_weights)
        ctx.settings = cost, method
        ctx.mark_non_differentiable(error)
        return value, error

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # Hooks on saved tensors, as for offloading, may hand them back in another layout.
        x, y, x_mask, y_mask, weights, x_weights, y_weights = ctx.saved_tensors
        x, y = (side if side.stride(2) == 1 else side.contiguous() for side in (x, y))
        x_gradient = _empty_gradient(x) if ctx.needs_input_grad[0] else None
        y_gradient = _empty_gradient(y) if ctx.needs_input_grad[1] else None

        x_side = _Side(x_mask, None, x, x_gradient, x_weights)
        y_side = _Side(y_mask, None, y, y_gradient, y_weights)
        buffers = _Buffers(weights=weights, upstream=upstream.contiguous())
        cost, method = ctx.settings
        _run(_BACKWARD, x.dtype, cost, method, x_side, y_side, buffers)
        return x_gradient, y_gradient, None, None, None, None


def _empty_gradient(vectors: Tensor) -> Tensor:
    """In the input's layout where the kernel can write that, so that autograd need not copy it."""
    gradient = torch.empty_like(vectors)
    return gradient if gradient.stride(2) == 1 else vectors.new_empty(vectors.shape)


def _run(
    task: int, dtype: torch.dtype, cost: str, method: Method, x: _Side, y: _Side, buffers: _Buffers
) -> None:
    batch, n = x.mask.shape
    width = 0 if x.vectors is None else x.vectors.shape[2]
    if isinstance(method, Ipot):
        settings = (method.iterations, False, method.step, method.order_weight, 0.0, 0.0)
    else:
        settings = (0, method.debias, 0.0, 0.0, method.epsilon, method.tolerance)
    sides = _side_fields(x), _side_fields(y)
    job = (task, COSTS.index(cost), batch, width, *sides, settings, *map(_address, buffers))

    # A solver makes on the order of a hundred multiplications per cost.
    work = batch * n * y.mask.shape[1] * (width + 100)
    threads = min(torch.get_num_threads(), batch, 1 + work // _WORK_PER_THREAD)
    _native.run(job, dtype == torch.float64, instruction_set, threads, _allocate)


def _allocate(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu")


def _side_fields(side: _Side) -> tuple[object, ...]:
    return (
        side.mask.shape[1],
        _address(side.mask),
        _address(side.mass),
        _token_fields(side.vectors),
        _token_fields(side.gradient),
        _address(side.own_weights),
    )


def _token_fields(tensor: Tensor | None) -> tuple[int, ...]:
    return (0, 0, 0) if tensor is None else (tensor.data_ptr(), *tensor.stride()[:2])


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
