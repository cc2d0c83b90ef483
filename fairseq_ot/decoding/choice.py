"""Choosing the next token from logits."""

import torch
from torch import Tensor


def draw_tokens(logits: Tensor, temperature: float, pad: int) -> Tensor:
    """One token per row of (..., V) logits, from softmax(logits / temperature); 0 is greedy.

    Padding is never drawn: a decoder would mask it as a key, and later positions would shift.
    """
    logits = logits.detach().to(torch.float32, copy=True)
    logits[..., pad] = -torch.inf
    if temperature == 0:
        return logits.argmax(-1)
    if temperature != 1:
        logits.sub_(logits.amax(-1, keepdim=True)).div_(temperature)
    # Inverting the distribution function takes one random number a row; `multinomial` takes V.
    cumulative = logits.softmax(-1).cumsum_(-1)
    total = cumulative[..., -1:]
    index = torch.searchsorted(cumulative, torch.rand_like(total) * total, right=True)
    return index.squeeze(-1).clamp_(max=logits.size(-1) - 1)


def mix_tokens(chosen: Tensor, reference: Tensor, reference_share: float) -> Tensor:
    """Each of `chosen`, replaced by its `reference` token with the given probability."""
    if reference_share == 0:
        return chosen
    return torch.where(keeps_own(chosen, reference_share), chosen, reference)


def keeps_own(chosen: Tensor, reference_share: float) -> Tensor:
    """The coin of `mix_tokens`: True where a token of `chosen` stays."""
    if reference_share == 0:
        return torch.ones_like(chosen, dtype=torch.bool)
    return torch.rand(chosen.shape, device=chosen.device) >= reference_share
