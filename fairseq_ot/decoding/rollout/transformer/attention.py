"""Attention for a rollout: of one token or of all, with dropout factors that are given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# CUDA's fused attention copies a mask at each call unless its rows are aligned to this.
_MASK_ALIGNMENT = 16


class Memory(NamedTuple):
    """What is attended to: keys and values of shape (sentences, heads, length, head width)."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None = None
    """(sentences, 1, 1, length), added to the scores."""
    causal: bool = False

    def first(self, count: int) -> "Memory":
        """That of the first `count` sentences."""
        mask = None if self.mask is None else self.mask[:count]
        return Memory(self.keys[:count], self.values[:count], mask, self.causal)


def additive_mask(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    """A `Memory.mask` that hides the positions where the (sentences, length) `hidden` is True."""
    count, length = hidden.shape
    mask = hidden.new_zeros(count, 1, 1, length + -length % _MASK_ALIGNMENT, dtype=dtype)
    return mask[..., :length].masked_fill_(hidden[:, None, None], -torch.inf)


def attend(query: Tensor, memory: Memory, noise: Tensor | None) -> Tensor:
    """The context of a (sentences, heads, steps, head width) query, in the same shape.

    `noise` multiplies the attention weights. It may be longer than the memory.
    """
    keys, values, mask, causal = memory
    # The fused CPU kernel is slow for a single query.
    if noise is None and (query.size(2) > 1 or not query.is_cpu):
        return functional.scaled_dot_product_attention(query, keys, values, mask, is_causal=causal)
    scores = query * query.size(3) ** -0.5 @ keys.mT
    if causal:
        mask = scores.new_full(scores.shape[2:], -torch.inf).triu_(1)
    weights = (scores if mask is None else scores + mask).softmax(3)
    if noise is not None:
        weights = weights * noise[..., : keys.size(2)]
    return weights @ values


def keep_cudnn_attention_off() -> None:
    """For the whole process, unless the user has asked for it, or has left torch no other kernel.

    torch tries it first for half precision on an H100 or a later GPU of that class. It builds a
    plan for each new shape, which takes a second or two, and an epoch has hundreds.
    """
    switches = torch.backends.cuda
    is_asked = any(os.environ.get(f"TORCH_CUDNN_SDPA_{x}") == "1" for x in ("PREFERRED", "ENABLED"))
    if switches.mem_efficient_sdp_enabled() and not is_asked:
        switches.enable_cudnn_sdp(False)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Even if it was asked for: every step of a rollout has a new shape."""
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)
