"""Transport between source states and target words, at the cost of predicting the word.

    C[i, j] = −log softmax(E hᵢ)[yⱼ]

Here hᵢ is a source state, yⱼ a target word, and E the output embeddings.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_ot.objectives.comparison import Term
from fairseq_ot.objectives.tokens import Tokens
from fairseq_ot.transport.losses import TransportLoss
from fairseq_ot.transport.problem import InputError, Sinkhorn, working_dtype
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
class Lexical:
    """Σ P · (C − attention_weight · log A). The fields are the flags of `lexical_ot`.

    P is the entropic plan for C + position_weight · |i/S − j/T|. Each target token has the same
    mass, and the source tokens take equal shares. But a pair with S > summary_ratio · T is a
    summary: a source token then takes at most one word, and positions count T/S as much. They
    count at most S / position_length as much, since a short pair's places are all close.

    `one_sided` drops the source's marginal: each target word spreads over the source by a softmax.
    """

    attention_weight: float = 0.6
    position_weight: float = 4.0
    position_length: int = 32
    summary_ratio: float = 1.5
    epsilon: float = 1.0
    tolerance: float = 1e-3
    one_sided: bool = False

    def __post_init__(self) -> None:
        for name in ("attention_weight", "position_weight", "position_length", "summary_ratio"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and 0 or more, not {getattr(self, name)}")
        Sinkhorn(self.epsilon, self.tolerance)  # It checks them.

    def terms(
        self,
        source: Tokens,
        target: Tensor,
        mask: Tensor,
        table: Tensor,
        attention: Tensor | None = None,
    ) -> list[Term]:
        """The terms of a batch, for the `token` reduction.

        Args:
            source: the encoder's final states.
            target, mask: (B, T) token ids, and True at the real ones. The others may be anything.
            table: (V, D) the output embeddings.
            attention: (B, T, S) the weights of one cross-attention head. Without them, that part
                is left out.
        """
        if source.vectors.size(-1) != table.size(-1):
            raise InputError(
                f"the source states are {source.vectors.size(-1)} wide and the output embeddings "
                f"{table.size(-1)}; give them one width"
            )
        target, lengths = target.where(mask, 0), mask.sum(1)
        words = Tokens(functional.embedding(target, table), mask)
        vocabulary = Vocabulary.of_batch(table, target, mask)
        own = self.match(source, words, vocabulary)

        def predicting(source: Tokens, partner: Tokens) -> TransportLoss:
            # The diagnostics ask about another pair's words too.
            matching = own if partner is words else self.match(source, partner, vocabulary)
            return matching.total(matching.costs)

        terms = [Term(source, words, predicting, 1.0, lengths)]
        if attention is not None and self.attention_weight:
            # The floor keeps the gradient within the weights' own type, and the padding finite.
            floored = attention.to(working_dtype(attention)) + torch.finfo(attention.dtype).eps
            attending = own.total(-floored.log().transpose(1, 2))
            terms.append(Term(source, words, lambda *_: attending, self.attention_weight, lengths))
        return terms

    def match(self, source: Tokens, target: Tokens, vocabulary: Vocabulary) -> Matching:
        pairs = source.mask[:, :, None] & target.mask[:, None, :]
        costs = vocabulary.costs(source.vectors, target.vectors).where(pairs, 0)
        s, t = source.mask.sum(1, keepdim=True), target.mask.sum(1, keepdim=True)
        # A summary is filled up to its source's length with blanks, which take what it leaves out.
        is_summary = (s > (self.summary_ratio or math.inf) * t) & (t > 0)
        filled = s.maximum(t).where(is_summary, t)
        word_share = (t / filled.clamp(min=1))[:, :, None]
        reach = word_share.minimum(s[:, :, None] / (self.position_length or 1))
        places = self.position_weight * reach * distances(source.mask, target.mask)
        guided = (costs.detach() + places).where(pairs, 0)
        if self.one_sided:
            shares = (guided / -self.epsilon).masked_fill(~pairs, -math.inf).softmax(1)
            plan = (shares / t[:, :, None]).where(pairs, 0)
            return Matching(costs, plan, pairs.new_ones(len(pairs)))
        # Blanks stand in the padding, and cost every source token the same.
        room = 0, max(0, pairs.size(1) - pairs.size(2)) if self.summary_ratio else 0
        is_word = functional.pad(target.mask, room)
        columns = is_word | ((~is_word).cumsum(1) <= filled - t)
        method = Sinkhorn(self.epsilon, self.tolerance)
        solution = solve(functional.pad(guided, room), source.mask, columns, None, None, method)
        plan = (solution.plan[:, :, : pairs.size(2)] / word_share).where(pairs, 0)
        return Matching(costs, plan, solution.converged)


def distances(x_mask: Tensor, y_mask: Tensor) -> Tensor:
    """|i/S − j/T| (B, S, T), where i and j count the real tokens from 1."""
    x, y = (mask.cumsum(1) / mask.sum(1, keepdim=True).clamp(min=1) for mask in (x_mask, y_mask))
    return (x[:, :, None] - y[:, None, :]).abs()
