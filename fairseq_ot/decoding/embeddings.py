"""Probability-averaged embeddings: the differentiable stand-in for a predicted token."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.decoding.products import product

# A CPU's block stays in its cache, and malloc reuses its memory. A GPU wants few launches.
_CPU_BLOCK_ELEMENTS = 2**21
_BLOCK_ELEMENTS = 2**24


def averaged_embeddings(lprobs: Tensor, table: Tensor, mask: Tensor) -> Tensor:
    """Σ_v p(v) · table[v] at each real position, and 0 elsewhere.

    Args:
        lprobs: (B, T, V) log-probabilities.
        table: (V, D) embeddings.
        mask: (B, T), True at real positions.

    Returns:
        (B, T, D), in the precision that the model's own products use.
    """
    # Finding the real rows would make the host wait for a GPU, which computes the padding too.
    rows = mask.flatten().nonzero().squeeze(1) if mask.is_cpu else None
    averages = _Average.apply(lprobs, table.to(product_dtype(table)), rows)
    return averages.unflatten(0, mask.shape).where(mask.unsqueeze(-1), 0)


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type in which a linear layer with this weight computes, under autocast or not."""
    device = weight.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return weight.dtype


class _Average(torch.autograd.Function):
    """exp(lprobs) @ table, on all rows or on chosen ones, a block of the vocabulary at a time.

    Autograd would store the probabilities, a second tokens × vocabulary tensor. Here they are
    recomputed from the log-probabilities, which the cross-entropy keeps anyway.
    """

    @staticmethod
    def forward(ctx: Any, lprobs: Tensor, table: Tensor, rows: Tensor | None) -> Tensor:
        ctx.save_for_backward(lprobs, table, rows)
        lprobs = lprobs.flatten(0, 1)
        total = lprobs.new_zeros(len(lprobs if rows is None else rows), table.size(1))
        for words, probs in _blocks(lprobs, rows):
            total += product(probs.to(table.dtype), table[words])
        if rows is not None:
            total = total.new_zeros(len(lprobs), table.size(1)).index_copy_(0, rows, total)
        return total.to(table.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        lprobs, table, rows = ctx.saved_tensors
        # Autograd adds the cross-entropy's gradient to this one in place only if it is no view.
        allocate = lprobs.new_empty if rows is None else lprobs.new_zeros
        grad_lprobs, grad_table = allocate(lprobs.shape), torch.empty_like(table)
        grad = grad if rows is None else grad.index_select(0, rows)
        by_feature, by_row = grad.t().contiguous(), grad_lprobs.flatten(0, 1)
        for words, probs in _blocks(lprobs.flatten(0, 1), rows):
            grad_table[words] = product(by_feature, probs.to(table.dtype)).t()
            by_word = product(grad, table[words].t())
            if rows is None:
                torch.mul(probs, by_word, out=by_row[:, words])
            else:
                by_row[:, words].index_copy_(0, rows, probs.mul_(by_word))
        return grad_lprobs, grad_table, None


def _blocks(lprobs: Tensor, rows: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    """Each block of words, with its probabilities in the rows."""
    elements = _BLOCK_ELEMENTS if rows is None else _CPU_BLOCK_ELEMENTS
    width = 1 << (elements // max(1, len(lprobs)) | 1).bit_length() - 1
    for start in range(0, lprobs.size(1), width):
        words = slice(start, start + width)
        block = lprobs[:, words]
        yield words, block.exp() if rows is None else block.index_select(0, rows).exp_()
