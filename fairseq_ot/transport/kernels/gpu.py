"""The Triton path, with the interface of `reference`, for float32.

Sentence-sized problems are bound by launches, not by arithmetic. So a loss is one matrix product
for the inner products of all tokens, one kernel for all terms and iterations, and one product for
the gradients. Nothing is read back to the host.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from fairseq_ot.transport.costs import product_dtype
from fairseq_ot.transport.kernels.triton_kernels import loss_kernel, solve_kernel
from fairseq_ot.transport.problem import Ipot, Method, without_autocast

# The side of the tile that holds a problem, and the warps whose registers hold the tile. At 128, a
# program spills as much with 8 or 32 warps, but 32 spill inside the innermost loops.
WARPS = {32: 4, 64: 8, 128: 16}
# Lengths are padded to a multiple of this. Triton then sees aligned rows and gives each thread a
# patch of the tile. Otherwise it gives each a strip of one column, and runs out of registers.
_ALIGNMENT = 16


def solve(costs: Tensor, a: Tensor, b: Tensor, method: Method) -> tuple[Tensor, Tensor, Tensor]:
    batch, rows, columns = costs.shape
    a, b = (pad(mass, (0, -mass.shape[1] % _ALIGNMENT)).contiguous() for mass in (a, b))
    n, m = a.shape[1], b.shape[1]
    costs = pad(costs, (0, m - columns, 0, n - rows)).contiguous()
    plan, value, error = torch.empty_like(costs), costs.new_empty(batch), costs.new_empty(batch)
    tensors = costs, a, b, plan, value, error
    with torch.cuda.device_of(costs):
        solve_kernel[(batch,)](*tensors, n, m, *_settings(method), **_constants(n, m, method))
    return plan[:, :rows, :columns].contiguous(), value, error


def loss(
    x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, cost: str, method: Method
) -> tuple[Tensor, Tensor]:
    return _Loss.apply(x, y, x_mask, y_mask, cost, method)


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
        with torch.cuda.device_of(x):
            loss_kernel[(batch, terms)](
                *(gram, mask, weights, scales, values, errors),
                *(n, m, *_settings(method), float(method.order_weight)),
                COST=cost,
                **_constants(n, m, method),
            )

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
        return x_gradient, y_gradient, None, None, None, None


def _join(x: Tensor, y: Tensor) -> Tensor:
    """x and y end to end along the tokens, each padded with zeros to an aligned length."""
    zeros = x.new_zeros(x.shape[0], _ALIGNMENT, *x.shape[2:])
    x_filler, y_filler = (zeros.narrow(1, 0, -side.shape[1] % _ALIGNMENT) for side in (x, y))
    return torch.cat([x, x_filler, y, y_filler], 1)


def block_for(n: int, m: int) -> int | None:
    """The side of the smallest tile that holds an n × m problem, if any does."""
    return min((block for block in WARPS if block >= max(n, m)), default=None)


def compiler_options(block: int) -> dict[str, object]:
    # Fused, a product would no longer cancel exactly against its own maximum.
    return {"num_warps": WARPS[block], "enable_fp_fusion": False}


def _settings(method: Method) -> tuple[float, float, int]:
    """The temperature, the tolerance and the number of iterations."""
    if isinstance(method, Ipot):
        return method.step, method.tolerance, int(method.iterations)
    return method.epsilon, float(method.tolerance), 0


def _constants(n: int, m: int, method: Method) -> dict[str, object]:
    block = block_for(n, m)
    assert block is not None
    return {"IPOT": isinstance(method, Ipot), "BLOCK": block, **compiler_options(block)}
