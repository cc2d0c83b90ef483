"""Transport between source states and target words, at the cost of predicting the word.

    C[i, j] = −log softmax(E hᵢ)[yⱼ]

Here hᵢ is a source state, yⱼ a target word, and E the output embeddings.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ot.objectives.tokens import Tokens
from fairseq_ot.transport.losses import TransportLoss
from fairseq_ot.transport.problem import Sinkhorn, working_dtype
from fairseq_ot.transport.solvers import solve


class Vocabulary(NamedTuple):
    """The words of a softmax: `embeddings` (K, D), and `bias` (K,), which is −inf for a filler."""

    embeddings: Tensor
    bias: Tensor

    @classmethod
    def of_batch(cls, table: Tensor, words: Tensor, mask: Tensor) -> "Vocabulary":
        """The distinct real `words` (B, T). The whole table would cost a second output layer."""
        counts = torch.zeros(len(table), device=table.device)
        present = counts.index_add_(0, words.flatten(), mask.flatten().float()) > 0
        # To learn their number, a GPU's host would have to wait. It takes a bound instead.
        size = int(present.sum()) if table.is_cpu else min(len(table), words.numel())
        kept, rows = present.float().topk(max(size, 1), sorted=False)
        return cls(table.index_select(0, rows), kept.log())

    def costs(self, states: Tensor, words: Tensor) -> Tensor:
        """C (B, S, T), from the states (B, S, D) and the words' embeddings (B, T, D)."""
        dtype = working_dtype(states)
        # The least finite bias keeps a batch without any word from making NaN.
        bias = self.bias.to(dtype).clamp(min=torch.finfo(dtype).min)
        normalizers = (states @ self.embeddings.t() + bias).logsumexp(2, keepdim=True)
        return normalizers - (states @ words.transpose(1, 2)).to(dtype)


class Matching(NamedTuple):
    """`costs` and `plan` are (B, S, T). The plan sums to 1, and has no gradient."""

    costs: Tensor
    plan: Tensor
    converged: Tensor

    def total(self, costs: Tensor) -> TransportLoss:
        """Σ plan · costs for each pair."""
        return TransportLoss((self.plan * costs).sum((1, 2)), self.converged)


@dataclass(frozen=True)
class Matcher:
    """The entropic plan for C + position_weight · |i/S − j/T|, with equal masses.

    `one_sided` drops the source's marginal: each target word spreads over the source by a softmax.
    """

    position_weight: float = 4.0
    epsilon: float = 1.0
    tolerance: float = 1e-3
    one_sided: bool = False

    def __call__(self, source: Tokens, target: Tokens, vocabulary: Vocabulary) -> Matching:
        pairs = source.mask[:, :, None] & target.mask[:, None, :]
        costs = vocabulary.costs(source.vectors, target.vectors).where(pairs, 0)
        guided = costs.detach() + self.position_weight * distances(source.mask, target.mask)
        if self.one_sided:
            shares = (guided / -self.epsilon).masked_fill(~pairs, -math.inf).softmax(1)
            plan = (shares / target.mask.sum(1)[:, None, None]).where(pairs, 0)
            return Matching(costs, plan, pairs.new_ones(len(pairs)))
        method = Sinkhorn(self.epsilon, self.tolerance)
        solution = solve(guided, source.mask, target.mask, None, None, method)
        return Matching(costs, solution.plan, solution.converged)


def distances(x_mask: Tensor, y_mask: Tensor) -> Tensor:
    """|i/S − j/T| (B, S, T), where i and j count the real tokens from 1."""
    x, y = (mask.cumsum(1) / mask.sum(1, keepdim=True).clamp(min=1) for mask in (x_mask, y_mask))
    return (x[:, :, None] - y[:, None, :]).abs()
