"""Decode step by step without a graph, then get the graph of one parallel pass almost free.

Backpropagating through T small steps is slow, and a second, parallel pass repeats every matrix
product. So the steps record the result of each linear layer. The parallel pass then runs the same
code over all tokens at once, with the same dropout, but takes those results from the tape: only its
backward pass multiplies matrices. Its states are the very ones that chose the tokens.

Tokens lie on the tape in the order of `layouts.py`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.decoding.rollout.transformer.layers import Linear


class Tape:
    """One buffer per linear layer. The layers are told apart by their order within a step."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._buffers: list[Tensor] = []
        self._transposed: list[Tensor] = []
        self._site = 0
        self._span = slice(0, 0)

    @classmethod
    def of(cls, results: Sequence[Tensor]) -> "Tape":
        """A rewound tape that holds these results, one (tokens, width) tensor for each layer."""
        tape = cls(len(results[0]))
        tape._buffers, tape._span = list(results), slice(0, len(results[0]))
        return tape

    def begin_step(self, count: int) -> None:
        """Record `count` more tokens."""
        self._site, self._span = 0, slice(self._span.stop, self._span.stop + count)

    def record(self, x: Tensor, layer: Linear) -> Tensor:
        """x @ weightᵀ + bias, for x of shape (tokens, features)."""
        site = self._site
        if site == len(self._buffers):
            self._buffers.append(x.new_empty(self._capacity, len(layer.bias)))
            self._transposed.append(layer.weight.t())
        return torch.addmm(layer.bias, x, self._transposed[site], out=self._next_result())

    def rewind(self) -> None:
        """Play back all recorded tokens at once."""
        self._site, self._span = 0, slice(0, self._span.stop)

    def replay(self, x: Tensor, layer: Linear) -> Tensor:
        """What `record` gave, now with a gradient."""
        return _KnownProduct.apply(x, layer.weight, layer.bias, self._next_result())

    def _next_result(self) -> Tensor:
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
