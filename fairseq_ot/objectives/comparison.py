"""How two sides are compared, and the terms that are made of such comparisons."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from fairseq_ot.objectives.tokens import Tokens, centred, paired_rows
from fairseq_ot.transport.costs import Cost
from fairseq_ot.transport.losses import TransportLoss, kl_loss, transport_loss
from fairseq_ot.transport.problem import Identity, InputError, Ipot, Method

SYMMETRIC_KL = "symmetric_kl"


@dataclass(frozen=True)
class Comparison:
    """`cost` is as in `cost_matrix`, or "symmetric_kl" between log-probabilities.

    `center` subtracts each side's mean over the batch. `detach` gives the partner no gradient.
    """

    method: Method | Identity = field(default_factory=Ipot)
    cost: Cost = "cosine"
    center: bool = False
    detach: bool = False

    def __call__(self, predicted: Tokens, partner: Tokens) -> TransportLoss:
        if self.detach:
            partner = Tokens(partner.vectors.detach(), partner.mask)
        x, y = predicted, partner
        if self.center:
            rows = paired_rows(x, y)
            x, y = centred(x, rows), centred(y, rows)
        if self.cost != SYMMETRIC_KL:
            return transport_loss(x.vectors, y.vectors, x.mask, y.mask, self.cost, self.method)
        if self.center:
            raise InputError("distributions cannot be centred; leave out --ot-center")
        return kl_loss(x.vectors, y.vectors, x.mask, y.mask, self.method)


class Term(NamedTuple):
    """scale · Σ over sentences of comparison(predicted, partner).

    The token reduction counts a sentence `lengths` times; by default, once per predicted token.
    A term that `spans_passes` compares the passes of a doubled batch, so it has each sentence once.
    """

    predicted: Tokens
    partner: Tokens
    comparison: Callable[[Tokens, Tokens], TransportLoss]
    scale: float = 1.0
    lengths: Tensor | None = None
    spans_passes: bool = False
