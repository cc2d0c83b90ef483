"""The output layer, its softmax and what is made of them, a chunk of tokens at a time.

Autograd would keep several tokens × vocabulary tensors for the backward pass. Here none outlives
its chunk. A gradient is made in one of two ways:

- Early, in the forward pass, while the chunk is at hand. The backward pass only scales it, and
  there are as many matrix products as in stock fairseq.
- Late, from logits that are computed again. Averaged embeddings need this, since their gradient is
  not known earlier. So does float16: its loss scaler multiplies after the forward pass, and a
  gradient that was made before would have underflowed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_ot.transport.problem import without_autocast

# A CPU's chunk stays in its cache. A GPU wants few launches.
_CPU_ELEMENTS = 2**21
_ELEMENTS = 2**25
# Each chunk reads all the weights, so smaller ones would cost more time than they save memory.
_LEAST_TOKENS = 256

Observer = Callable[[slice, Tensor], None]
"""Is shown each chunk's tokens and their logits, which it must neither change nor keep."""


class Labels(NamedTuple):
    """The right word of each token, and whether that token has a loss."""

    target: Tensor
    scored: Tensor
    smoothing: float

    def shares(self, words: int) -> tuple[float, float]:
        """The weights of −log p(target) and of each −log p(word), as fairseq smooths labels."""
        spread = self.smoothing / (words - 1)
        return 1 - self.smoothing - spread, spread

    def loss(self, nll: Tensor, totals: Tensor, words: int) -> Tensor:
        """The summed loss, given each token's −log p(target) and Σ log p(word)."""
        right, spread = self.shares(words)
        loss = right * nll.where(self.scored, 0).sum()
        return loss - spread * totals.where(self.scored, 0).sum() if spread else loss


class Result(NamedTuple):
    loss: Tensor | None
    """The label-smoothed cross-entropy, summed over the scored tokens."""
    nll: Tensor | None
    """(N,) −log p(target), without a gradient."""
    averages: Tensor | None
    """(N, E) Σ p(word) · table[word]."""


def chunked_softmax(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Labels | None = None,
    table: Tensor | None = None,
    observers: Sequence[Observer] = (),
) -> Result:
    """What `labels` and a (V, E) `table` ask of p = softmax(states @ weightᵀ + bias).

    `states` is (N, D) and `weight` is (V, D). All the tensors have the type of the products, and
    the softmax is in float32 at least.
    """
    is_early = torch.is_grad_enabled() and table is None and states.dtype != torch.float16
    return Result(*_Softmax.apply(states, weight, bias, table, labels, observers, is_early))


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        table: Tensor | None,
        labels: Labels | None,
        observers: Sequence[Observer],
        is_early: bool,
    ) -> tuple[Tensor | None, ...]:
        chunks, gradients = _Chunks(states, weight, bias), None
        picked, totals = chunks.like.new_empty(2, len(states))
        averages = None if table is None else states.new_empty(len(states), table.size(1))
        if is_early and labels is not None and any(ctx.needs_input_grad):
            gradients = _Gradients(chunks, None, labels, None, ctx.needs_input_grad)
        with without_autocast(states.device):
            for rows, logits, wide in chunks:
                for observe in observers:
                    observe(rows, logits)
                if labels is None and table is None:
                    continue
                torch.log_softmax(logits, 1, wide.dtype, out=wide)
                if labels is not None:
                    torch.gather(wide, 1, labels.target[rows, None], out=picked[rows, None])
                    if labels.smoothing:
                        torch.sum(wide, 1, out=totals[rows])
                if table is not None and averages is not None:
                    torch.mm(torch.exp(wide, out=logits), table, out=averages[rows])
                if gradients is not None:
                    gradients.add(rows, wide.exp_(), logits)

        ctx.set_materialize_grads(False)
        ctx.labels, ctx.is_early = labels, gradients is not None
        ctx.save_for_backward(*(gradients.sums if gradients else (states, weight, bias, table)))
        if labels is None:
            return None, None, averages
        ctx.mark_non_differentiable(nll := -picked)
        return labels.loss(nll, totals, len(weight)), nll, averages

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, to_loss: Tensor | None, _: None, to_averages: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if to_loss is None and to_averages is None:
            return (None,) * 7
        # Autograd gives each gradient the type of its input.
        if ctx.is_early:
            sums = (None if each is None else each * to_loss for each in ctx.saved_tensors)
            return *sums, None, None, None
        states, weight, bias, table = ctx.saved_tensors
        chunks = _Chunks(states, weight, bias)
        labels = None if to_loss is None else ctx.labels
        table = None if to_averages is None else table
        gradients = _Gradients(chunks, table, labels, to_loss, ctx.needs_input_grad)
        with without_autocast(states.device):
            for rows, logits, wide in chunks:
                torch.softmax(logits, 1, wide.dtype, out=wide)
                gradients.add(rows, wide, logits, to_averages)
        return *gradients.sums, None, None, None


class _Chunks:
    """Yields each chunk's rows, its logits, and as much room again in the softmax's type.

    All chunks share that memory: on a CPU, fresh pages would cost more than the softmax does.
    """

    def __init__(self, states: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.states, self.weight, self.bias = states, weight, bias
        self.like = states.new_empty(0, dtype=torch.promote_types(states.dtype, torch.float32))

    def __iter__(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        count, words = len(self.states), len(self.weight)
        most = max((_CPU_ELEMENTS if self.states.is_cpu else _ELEMENTS) // words, _LEAST_TOKENS)
        size = math.ceil(count / math.ceil(count / most)) if count else 1
        narrow, wide = (each.new_empty(size, words) for each in (self.states, self.like))
        for start in range(0, max(count, 1), size):
            rows = slice(start, start + size)
            states = self.states[rows]
            logits = narrow[: len(states)]
            if self.bias is None:
                torch.mm(states, self.weight.t(), out=logits)
            else:
                torch.addmm(self.bias, states, self.weight.t(), out=logits)
            yield rows, logits, wide[: len(states)]


class _Gradients:
    """Those of the states, the weight, the bias and the table, added up over the chunks."""

    def __init__(
        self,
        chunks: _Chunks,
        table: Tensor | None,
        labels: Labels | None,
        scale: Tensor | None,
        wanted: Sequence[bool],
    ) -> None:
        self._chunks, self._table, self._wanted = chunks, table, wanted
        self.sums: list[Tensor | None] = [None] * 4
        if wanted[0]:
            self.sums[0] = chunks.states.new_empty(chunks.states.shape)
        self._labels = labels
        if labels is not None:
            counts = labels.scored[:, None].to(chunks.like.dtype)
            self._counts = counts if scale is None else counts * scale
            right, spread = labels.shares(len(chunks.weight))
            self._right, self._spread = torch.full_like(counts, -right), self._counts * -spread

    def add(
        self, rows: slice, probs: Tensor, room: Tensor, to_averages: Tensor | None = None
    ) -> None:
        """Take in a chunk. This overwrites its `probs`, and the `room` that held its logits."""
        # At the target, p − 1 cancels where the model is sure. That comes before any rounding.
        target = None if self._labels is None else self._labels.target[rows, None]
        if self._table is not None and to_averages is not None:
            wide = self._through_averages(rows, probs, room, to_averages[rows], self._table)
            if target is None:
                to_logits = wide.to(room.dtype)
            else:
                wide.scatter_add_(1, target, self._right[rows] * self._counts[rows])
                to_logits = torch.add(wide, self._spread[rows], out=room)
        else:
            assert target is not None
            probs.scatter_add_(1, target, self._right[rows])
            to_logits = torch.addcmul(self._spread[rows], probs, self._counts[rows], out=room)
        if self.sums[0] is not None:
            torch.mm(to_logits, self._chunks.weight, out=self.sums[0][rows])
        if self._wanted[1]:
            self._add_product(1, to_logits.t(), self._chunks.states[rows])
        if self._wanted[2]:
            self._add_sum(2, to_logits.sum(0, dtype=probs.dtype))

    def _through_averages(
        self, rows: slice, probs: Tensor, room: Tensor, to_averages: Tensor, table: Tensor
    ) -> Tensor:
        """p · (g − Σ p g + c), with g the gradient of p, and c the weight of a token's loss."""
        is_narrow = room.dtype != probs.dtype
        if self._wanted[3]:
            self._add_product(3, (room.copy_(probs) if is_narrow else probs).t(), to_averages)
        to_probs = torch.mm(to_averages, table.t(), out=room)
        weighted = probs * to_probs if is_narrow else to_probs.mul_(probs)
        offsets = -weighted.sum(1, keepdim=True)
        if self._labels is not None:
            offsets += self._counts[rows]
        return weighted.addcmul_(probs, offsets)

    def _add_product(self, index: int, a: Tensor, b: Tensor) -> None:
        total = self.sums[index]
        if total is not None and a.dtype == self._chunks.like.dtype:
            total.addmm_(a, b)
        else:
            self._add_sum(index, a @ b)

    def _add_sum(self, index: int, part: Tensor) -> None:
        """In the softmax's type: a sum in 16 bits would lose a little with each chunk."""
        total = self.sums[index]
        self.sums[index] = part if total is None else total.to(self._chunks.like.dtype).add_(part)
