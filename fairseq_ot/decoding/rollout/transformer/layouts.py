"""The order of a rollout's tokens: step 0 of every sentence, then step 1 of those still running.

Linear layers take tokens packed in that order, as (tokens, ...). Attention takes them padded, as
(sentences, steps, ...).
"""

from typing import Protocol

import torch
from torch import Tensor


class Layout(Protocol):
    def pad(self, tokens: Tensor) -> Tensor: ...

    def pack(self, padded: Tensor) -> Tensor: ...


class OneStep:
    """One token of each sentence."""

    def pad(self, tokens: Tensor) -> Tensor:
        return tokens.unsqueeze(1)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.squeeze(1)


def all_steps(counts: list[int]) -> Layout:
    """The layout of a whole rollout, whose step t decoded the first `counts[t]` sentences."""
    return _Full(len(counts)) if counts[0] == counts[-1] else _Ragged(counts)


class _Full:
    def __init__(self, steps: int) -> None:
        self._steps = steps

    def pad(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(0, (self._steps, -1)).transpose(0, 1)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.transpose(0, 1).flatten(0, 1)


class _Ragged:
    """Only a rollout on the CPU drops sentences, so the index stays there."""

    def __init__(self, counts: list[int]) -> None:
        self._shape = counts[0], len(counts)
        position, row = (torch.arange(counts[0]) < torch.tensor(counts)[:, None]).nonzero().T
        self._index = row * len(counts) + position

    def pad(self, tokens: Tensor) -> Tensor:
        padded = tokens.new_zeros(self._shape[0] * self._shape[1], *tokens.shape[1:])
        return padded.index_copy_(0, self._index, tokens).unflatten(0, self._shape)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._index)
