"""A criterion with a cost of its own: states should match in content, and in place.

As in work on speech translation, each state gets its relative position as one more coordinate.

    fairseq-train DATA ... --user-dir examples/position_ot --criterion position_ot
"""

from dataclasses import dataclass

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ot.criterions import OTCriterion, Pass, SinkhornConfig, option
from fairseq_ot.objectives import Term, Tokens
from fairseq_ot.transport import cost_matrix


@dataclass
class PositionConfig(SinkhornConfig):
    position_weight: float = option(1.0, "price of moving a token across its sentence", low=0)
    ot_cost: str = option("cosine", unused="to position_ot, which has its own cost")


def with_position(side: Tokens) -> Tokens:
    position = side.mask.cumsum(1) / side.mask.sum(1, keepdim=True).clamp(min=1)
    return Tokens(torch.cat([side.vectors, position[:, :, None]], 2), side.mask)


@register_criterion("position_ot", dataclass=PositionConfig)
class PositionCriterion(OTCriterion):
    def terms(self, run: Pass) -> list[Term]:
        x, y = with_position(run.states()), with_position(run.source_states())
        return [Term(x, y, self.comparison(cost=self.cost))]

    def cost(self, x: Tensor, y: Tensor) -> Tensor:
        apart = x[:, :, -1:] - y[:, :, -1:].mT
        return cost_matrix(x[:, :, :-1], y[:, :, :-1]) + self.cfg.position_weight * apart.square()
