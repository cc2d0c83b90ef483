"""Decode step by step without a graph, then get the graph of one parallel pass almost free.

Backpropagating through T small steps is slow, and a second, parallel pass repeats every matrix
product. So the steps record the result of each linear layer and each dropout mask. The parallel
pass then runs the same code over all tokens at once, but takes those from the tape: only its
backward pass multiplies matrices. Its states are the very ones that chose the tokens.

Tokens lie on the tape in the order of decoding: step 0 of every sentence, then step 1 of those
that were still running, and so on.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Linear(NamedTuple):
    """The parameters of a linear layer, in the type that it computes in."""

    weight: Tensor
    bias: Tensor


class Tape:
    """One buffer per call site. The sites are told apart by their order within a step."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._buffers: list[Tensor] = []
        self._site = 0
        self._span = slice(0, 0)
        self._replaying = False

    def begin_step(self, count: int) -> None:
        """Record `count` more tokens."""
        self._site, self._span = 0, slice(self._span.stop, self._span.stop + count)

    def begin_replay(self) -> None:
        """Play back all recorded tokens at once."""
        self._site, self._span, self._replaying = 0, slice(0, self._span.stop), True

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        """x @ weightᵀ + bias, for x of shape (tokens, features)."""
        x = x.to(layer.weight.dtype)
        result = self._slot(x, layer.bias.shape)
        if self._replaying:
            return _KnownProduct.apply(x, layer.weight, layer.bias, result)
        return torch.addmm(layer.bias, x, layer.weight.t(), out=result)

    def noise(self, like: Tensor, shape: tuple[int, ...], dropout: Any) -> Tensor | None:
        """The factors (tokens, *shape) that a FairseqDropout applies; None if it is idle."""
        if dropout.p == 0 or not dropout.training:
            return None
        noise = self._slot(like, shape)
        if self._replaying:
            return noise
        keep = 1 - dropout.p
        # On a CPU this is three times as fast as `bernoulli_`.
        return torch.lt(torch.rand(noise.shape, device=noise.device), keep, out=noise).div_(
            keep or 1
        )

    def dropout(self, x: Tensor, dropout: Any) -> Tensor:
        noise = self.noise(x, x.shape[1:], dropout)
        return x if noise is None else x * noise

    def _slot(self, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        if self._site == len(self._buffers):
            self._buffers.append(like.new_empty(self._capacity, *shape))
        self._site += 1
        return self._buffers[self._site - 1][self._span]


class _KnownProduct(torch.autograd.Function):
    """A linear layer whose result is known already."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, result: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return result.view_as(result)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, wants_bias, _ = ctx.needs_input_grad
        return (
            grad @ weight if wants_x else None,
            grad.t() @ x if wants_weight else None,
            grad.sum(0) if wants_bias else None,
            None,
        )
