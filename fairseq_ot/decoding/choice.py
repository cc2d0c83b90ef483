"""Choosing the next token from logits."""

import torch
from torch import Tensor

_BLOCK = 64
_FEW_WORDS = 2000
_BELOW_ONE = 1 - 2**-24


def draw_tokens(
    logits: Tensor, temperature: float, pad: int, uniform: Tensor | None = None
) -> Tensor:
    """One token per row of (..., V) logits, from softmax(logits / temperature); 0 is greedy.

    Padding is never drawn: a decoder would mask it as a key, and later positions would shift.
    `uniform` (..., 1) gives the random numbers, which are otherwise drawn here.
    """
    logits = logits.detach().to(torch.float32, copy=True)
    logits[..., pad] = -torch.inf
    if temperature == 0:
        return logits.argmax(-1)
    if temperature != 1:
        # Past these bounds float32 would hold 0 or ∞, and the draw would be from NaN.
        logits.sub_(logits.amax(-1, keepdim=True)).div_(min(max(temperature, 1e-30), 1e30))
    # Inverting the distribution function takes one random number a row; `multinomial` takes V.
    probs = logits.softmax(-1)
    if uniform is None:
        uniform = torch.rand(*probs.shape[:-1], 1, device=probs.device)
    invert = _invert_by_blocks if probs.is_cpu and probs.size(-1) > _FEW_WORDS else _invert
    return invert(probs, uniform).squeeze(-1)


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    """The index at which the running sum passes this share of the total. It overwrites weights."""
    cumulative = weights.cumsum_(-1)
    index = torch.searchsorted(cumulative, uniform * cumulative[..., -1:], right=True)
    return index.clamp_(max=weights.size(-1) - 1)


def _invert_by_blocks(weights: Tensor, uniform: Tensor) -> Tensor:
    """Find the block, then the place in it: a CPU vectorises sums, but not running sums."""
    size = weights.size(-1)
    whole = size - size % _BLOCK
    blocks = weights[..., :whole].unflatten(-1, (-1, _BLOCK)).sum(-1)
    sums = torch.cat([blocks, weights[..., whole:].sum(-1, keepdim=True)], -1)
    cumulative = sums.clone()
    block = _invert(cumulative, uniform)
    excess = cumulative.gather(-1, block) - uniform * cumulative[..., -1:]
    within = (1 - excess / sums.gather(-1, block)).clamp_(0, _BELOW_ONE)
    members = block * _BLOCK + torch.arange(_BLOCK)
    inner = weights.gather(-1, members.clamp(max=size - 1)).masked_fill_(members >= size, 0)
    return (block * _BLOCK + _invert(inner, within)).clamp_(max=size - 1)
