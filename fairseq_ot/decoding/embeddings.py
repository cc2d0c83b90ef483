"""Probability-averaged embeddings: the differentiable stand-in for a predicted token."""

from typing import Any

import torch
from torch import Tensor

_CHUNK_ELEMENTS = 2**24


def averaged_embeddings(lprobs: Tensor, table: Tensor, mask: Tensor) -> Tensor:
    """Σ_v p(v) · table[v] at each real position, and 0 elsewhere.

    Args:
        lprobs: (B, T, V) log-probabilities.
        table: (V, D) embeddings.
        mask: (B, T), True at real positions.

    Returns:
        (B, T, D), in the precision that the model's own products use.
    """
    rows = mask.flatten().nonzero().squeeze(1)
    table = table.to(product_dtype(table))
    return _Average.apply(lprobs, table, rows).unflatten(0, mask.shape)


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type in which a linear layer with this weight computes, under autocast or not."""
    device = weight.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return weight.dtype


class _Average(torch.autograd.Function):
    """exp(lprobs) @ table on chosen rows, a chunk at a time.

    Autograd would store the probabilities, a second tokens × vocabulary tensor. Here they are
    recomputed from the log-probabilities, which the cross-entropy keeps anyway.
    """

    @staticmethod
    def forward(ctx: Any, lprobs: Tensor, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(lprobs, table, rows)
        lprobs = lprobs.flatten(0, 1)
        result = table.new_zeros(len(lprobs), table.size(1))
        for chunk in _chunks(rows, lprobs):
            result[chunk] = lprobs.index_select(0, chunk).exp_().to(table.dtype) @ table
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        lprobs, table, rows = ctx.saved_tensors
        # Autograd adds the cross-entropy's gradient to this one in place only if it is no view.
        grad_lprobs, grad_table = lprobs.new_zeros(lprobs.shape), torch.zeros_like(table)
        lprobs = lprobs.flatten(0, 1)
        for chunk in _chunks(rows, lprobs):
            probs, upstream = lprobs.index_select(0, chunk).exp_(), grad.index_select(0, chunk)
            grad_table.addmm_(probs.to(table.dtype).t(), upstream)
            grad_lprobs.flatten(0, 1).index_copy_(0, chunk, probs.mul_(upstream @ table.t()))
        return grad_lprobs, grad_table, None


def _chunks(rows: Tensor, lprobs: Tensor) -> tuple[Tensor, ...]:
    return rows.split(max(1, _CHUNK_ELEMENTS // lprobs.size(1)))
