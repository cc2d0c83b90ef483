"""The Triton path, with the interface of `reference`, for float32.

Sentence-sized problems are bound by launches, not by arithmetic. So a loss is one matrix product
for the inner products of all tokens, one kernel for all terms and iterations, and one product for
the gradients. Nothing is read back to the host.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from fairseq_ot.transport import reference
from fairseq_ot.transport.costs import product_dtype
from fairseq_ot.transport.kernels.triton_kernels import (
    long_loss_kernel,
    long_solve_kernel,
    loss_kernel,
    solve_kernel,
)
from fairseq_ot.transport.problem import Ipot, Method, Sinkhorn, without_autocast

# The side of the tile that holds a problem, and the warps whose registers hold the tile. At 128, a
# program spills as much with 8 or 32 warps, but 32 spill inside the innermost loops.
WARPS = {32: 4, 64: 8, 128: 16}
# Lengths are padded to a multiple of this. Triton then sees aligned rows and gives each thread a
# patch of the tile. Otherwise it gives each a strip of one column, and runs out of registers.
_ALIGNMENT = 16
# A larger problem, or an unbalanced one, is swept in strips of whole rows. These are their widths.
WIDTHS = (128, 256, 512, 1024, 2048, 4096)
_STRIP_CELLS, _STRIP_WARPS = 8192, 16
# With more inner products than this, PyTorch makes the costs, and only those that are needed.
_MOST_PRODUCTS = 2**25


class Variant(NamedTuple):
    """What Triton compiles a kernel for. The `cost` is None where the costs are given."""

    method: str
    cost: str | None
    block: int
    in_strips: bool

    def constants(self) -> dict[str, object]:
        """The kernel's arguments of type `constexpr`."""
        constants: dict[str, object] = {"BLOCK": self.block}
        if self.cost is not None:
            constants["COST"] = self.cost
        if self.in_strips:
            return constants | {"METHOD": self.method, "ROWS": _STRIP_CELLS // self.block}
        return constants | {"IPOT": self.method == "ipot"}

    def options(self) -> dict[str, object]:
        return compiler_options(self.block, self.in_strips)


def variants(shape: tuple[int, ...], cost: str | None, method: Method) -> list[Variant]:
    """The kernels that (B, N, M) problems need, one for each launch. None suits the widest."""
    batch, n, m = shape
    name = "ipot" if isinstance(method, Ipot) else "sinkhorn"
    if method.unbalanced is not None:
        name = "unbalanced"
    elif max(n, m) <= max(WARPS):
        return [Variant(name, cost, min(block for block in WARPS if block >= max(n, m)), False)]
    sides = [m, n] if method.debias else [m]
    if max(sides) > max(WIDTHS):
        return []
    if cost is not None and batch * (n + m) ** 2 > _MOST_PRODUCTS:
        plain = replace(method, debias=False) if isinstance(method, Sinkhorn) else method
        shapes = [(n, m), (n, n), (m, m)] if method.debias else [(n, m)]
        return [each for sizes in shapes for each in variants((batch, *sizes), None, plain)]
    return [Variant(name, cost, min(w for w in WIDTHS if w >= side), True) for side in sides]


def solve(costs: Tensor, a: Tensor, b: Tensor, method: Method) -> tuple[Tensor, Tensor, Tensor]:
    batch, rows, columns = costs.shape
    a, b = (pad(mass, (0, -mass.shape[1] % _ALIGNMENT)).contiguous() for mass in (a, b))
    n, m = a.shape[1], b.shape[1]
    costs = pad(costs, (0, m - columns, 0, n - rows)).contiguous()
    (variant,) = variants((batch, n, m), None, method)
    plan = torch.zeros_like(costs) if variant.in_strips else torch.empty_like(costs)
    value, error = costs.new_empty(batch), costs.new_empty(batch)
    tensors, numbers = (costs, a, b, plan, value, error), (n, m, *_settings(method))
    if variant.in_strips:
        scratch = torch.empty_like(a, dtype=torch.float64), torch.empty_like(a)
        _launch(long_solve_kernel, (batch,), variant, *tensors, *scratch, *numbers, _price(method))
    else:
        _launch(solve_kernel, (batch,), variant, *tensors, *numbers)
    return plan[:, :rows, :columns].contiguous(), value, error


def loss(
    x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, cost: str, method: Method
) -> tuple[Tensor, Tensor]:
    kernels = variants((*x_mask.shape, y_mask.size(1)), cost, method)
    if kernels[0].cost is None:
        return reference.loss(x, y, x_mask, y_mask, cost, method, solve)
    return _Loss.apply(x, y, x_mask, y_mask, cost, method, kernels)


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
        kernels: list[Variant],
    ) -> tuple[Tensor, Tensor]:
        batch, terms = x.shape[0], 3 if method.debias else 1
        n, m = (side.shape[1] + -side.shape[1] % _ALIGNMENT for side in (x, y))
        both_have_tokens = x_mask.any(1, keepdim=True) & y_mask.any(1, keepdim=True)
        mask = (_join(x_mask, y_mask) & both_have_tokens).contiguous()
        padding = ~mask.unsqueeze(2)
        with without_autocast(x.device):
            z = _join(x, y).masked_fill_(padding, 0)
            z = z.to(product_dtype(cost, x.dtype, x.device))
            gram = torch.bmm(z, z.mT).contiguous()

        weights, scales = torch.zeros_like(gram), gram.new_zeros(batch, terms, 2, n + m)
        values, errors = x.new_empty(batch, terms), x.new_empty(batch, terms)
        tensors = gram, mask, weights, scales, values, errors
        numbers, order_weight = (n, m, *_settings(method)), float(method.order_weight)
        if kernels[0].in_strips:
            a = x.new_empty(batch, terms, n + m)
            scratch = (
                *(mask.cumsum(1, dtype=torch.int32), x.new_empty(gram.shape)),
                *(x.new_zeros(gram.shape), a, torch.empty_like(a, dtype=torch.float64)),
                torch.empty_like(a),
            )
            arguments = *tensors, *scratch, *numbers, _price(method), order_weight, terms
            for first, variant in enumerate(kernels):
                grid = batch, len(range(first, terms, 2))
                _launch(long_loss_kernel, grid, variant, *arguments, first)
        else:
            _launch(loss_kernel, (batch, terms), kernels[0], *tensors, *numbers, order_weight)

        ctx.save_for_backward(z, padding, weights, scales)
        ctx.lengths = x.shape[1], n, y.shape[1]
        error = errors.amax(1)
        ctx.mark_non_differentiable(error)
        return values.sum(1), error

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        z, padding, weights, scales = ctx.saved_tensors
        (x_length, y_start, y_length), (x_wanted, y_wanted) = ctx.lengths, ctx.needs_input_grad[:2]
        wanted = slice(0 if x_wanted else y_start, y_start + y_length if y_wanted else x_length)
        with without_autocast(z.device):
            gradient = torch.bmm((weights + weights.mT)[:, wanted], z)
            gradient.addcmul_(scales.sum((1, 2))[:, wanted, None], z[:, wanted])
            gradient = gradient.mul_(upstream.reshape(-1, 1, 1)).masked_fill_(padding[:, wanted], 0)
        gradient = gradient.to(upstream.dtype)
        x_gradient = gradient[:, :x_length] if x_wanted else None
        y_gradient = gradient[:, -y_length:] if y_wanted else None
        return x_gradient, y_gradient, None, None, None, None, None


def _join(x: Tensor, y: Tensor) -> Tensor:
    """x and y end to end along the tokens, each padded with zeros to an aligned length."""
    zeros = x.new_zeros(x.shape[0], _ALIGNMENT, *x.shape[2:])
    x_filler, y_filler = (zeros.narrow(1, 0, -side.shape[1] % _ALIGNMENT) for side in (x, y))
    return torch.cat([x, x_filler, y, y_filler], 1)


def compiler_options(block: int, in_strips: bool = False) -> dict[str, object]:
    # Fused, a product would no longer cancel exactly against its own maximum.
    return {"num_warps": _STRIP_WARPS if in_strips else WARPS[block], "enable_fp_fusion": False}


def _launch(kernel: Any, grid: tuple[int, ...], variant: Variant, *arguments: Any) -> None:
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **variant.constants(), **variant.options())


def _settings(method: Method) -> tuple[float, float, int]:
    """The temperature, the tolerance and the number of iterations."""
    if isinstance(method, Ipot):
        return method.step, method.tolerance, int(method.iterations)
    return method.epsilon, float(method.tolerance), 0


def _price(method: Method) -> float:
    """ρ. A balanced kernel counts it among the sizes that set its roundoff, and so gets 0."""
    return float(method.unbalanced or 0)
