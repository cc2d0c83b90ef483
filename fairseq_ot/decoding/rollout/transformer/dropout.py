"""A rollout's dropout, drawn once for all its steps."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Site = tuple[int, str]
"""A place with dropout: the number of a layer, from 0, and a name within it."""

INPUT: Site = (-1, "input")
# Each 64 random bits serve four units, since drawing is the larger part of dropout on a CPU.
_LEVELS = 2**16


def draw_noise(
    decoder: Any, tokens: int, width: int, source_length: int, like: Tensor
) -> dict[Site, Tensor]:
    """The factors (tokens, ...) of each active site, with the type and device of `like`."""
    noise = {}
    for site, dropout, shape in _sites(decoder, width, source_length):
        kept = round((1 - dropout.p) * _LEVELS)
        if dropout.training and kept < _LEVELS:
            noise[site] = _factors(like.new_empty(tokens, *shape), kept)
    return noise


def _sites(decoder: Any, width: int, source_length: int) -> Iterator[tuple[Site, Any, list[int]]]:
    """Each site with its FairseqDropout, and the shape of one token's factors."""
    yield INPUT, decoder.dropout_module, [decoder.embed_dim]
    for number, layer in enumerate(decoder.layers):
        attentions = ("own", layer.self_attn, width), ("source", layer.encoder_attn, source_length)
        for name, module, length in attentions:
            if module is not None:
                yield (number, f"{name} weights"), module.dropout_module, [module.num_heads, length]
                yield (number, name), layer.dropout_module, [layer.embed_dim]
        yield (number, "activation"), layer.activation_dropout_module, [layer.fc1.out_features]
        yield (number, "feed-forward"), layer.dropout_module, [layer.embed_dim]


def _factors(out: Tensor, kept: int) -> Tensor:
    """Fill `out` with 0, or with probability kept / _LEVELS with the inverse of that."""
    words = out.new_empty(math.ceil(out.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: out.numel()].view(out.shape)
    return torch.lt(draws, kept - _LEVELS // 2, out=out).mul_(_LEVELS / (kept or 1))
