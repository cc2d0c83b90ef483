"""A batch's token vectors, and where they lie when taken together."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Tokens(NamedTuple):
    """One vector per token: `vectors` is (B, T, D), and `mask` (B, T) is True at real tokens."""

    vectors: Tensor
    mask: Tensor


def paired_rows(x: Tokens, y: Tokens) -> Tensor:
    """(B,) True where both sides have a token. Any other row is padding, and counts for nothing."""
    return x.mask.any(1) & y.mask.any(1)


def centred(tokens: Tokens, rows: Tensor) -> Tokens:
    """The vectors less their mean over the real tokens of `rows` (B,), in float32 or more."""
    tokens = Tokens(tokens.vectors, tokens.mask & rows[:, None])
    real = _real_vectors(tokens)
    return Tokens(real - real.sum((0, 1)) / tokens.mask.sum().clamp(min=1), tokens.mask)


def mean_cosine(tokens: Tokens) -> Tensor:
    """Over all pairs of distinct real tokens in the batch; 0 if there is no such pair."""
    units = functional.normalize(_real_vectors(tokens), dim=-1)
    count = tokens.mask.sum()
    # ‖Σ u‖² is the sum over all pairs, each token with itself included.
    pairs = units.sum((0, 1)).square().sum() - units.square().sum()
    return pairs / (count * (count - 1)).clamp(min=1)


def _real_vectors(tokens: Tokens) -> Tensor:
    vectors = tokens.vectors.to(torch.promote_types(tokens.vectors.dtype, torch.float32))
    return vectors.where(tokens.mask.unsqueeze(-1), 0)
