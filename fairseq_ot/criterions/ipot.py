"""What the criterions that solve by IPOT share: the plan, the order penalty and sampling."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import OptionalFloat, option
from fairseq_ot.criterions.ot import Batch, OTConfig, OTCriterion
from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.states import Tokens
from fairseq_ot.transport.costs import cost_matrix
from fairseq_ot.transport.distributions import symmetric_kl_matrix
from fairseq_ot.transport.losses import TransportLoss, identity_loss, ipot_loss
from fairseq_ot.transport.problem import Ipot

HIDDEN_ORDER_WEIGHT = 0.1

Plan: Any = ChoiceEnum(["transport", "identity"])


@dataclass
class IPOTConfig(OTConfig):
    ot_plan: Plan = option("transport", "identity compares equal positions, to show what OT adds")
    ot_step: float = option(0.5, "IPOT's proximal step; the plan sharpens by exp(-cost / step)")
    ot_iterations: int = option(50, "IPOT's iterations")
    ot_order_weight: OptionalFloat = option(
        None, "reward for matching nearby positions (default: 0.1 for hidden, else 0)"
    )
    ot_temperature: float = option(1.0, "temperature of the samples in training; 0 is greedy")


class IPOTCriterion(OTCriterion):
    def check_flags(self) -> None:
        super().check_flags()
        self.require("ot_step", 0, above=True)
        self.require("ot_iterations", 1)
        self.require("ot_temperature", 0)
        if self.cfg.ot_order_weight is not None:
            self.require("ot_order_weight", 0)
        if self.cfg.ot_plan == "identity":
            for name in ("ot_step", "ot_iterations", "ot_order_weight"):
                self.refuse_if_set(name, "to --ot-plan identity, which solves nothing")
        if self.uses_distributions:
            for name in ("ot_cost", "ot_center"):
                self.refuse_if_set(name, "to distributions, whose cost is the symmetric KL")

    @property
    def uses_distributions(self) -> bool:
        """If so, the compared vectors are log-probabilities."""
        return self.cfg.ot_features == "distribution"

    @property
    def method(self) -> Ipot:
        cfg = self.cfg
        order_weight = cfg.ot_order_weight
        if order_weight is None:
            order_weight = HIDDEN_ORDER_WEIGHT if self.uses_hidden_states else 0.0
        return Ipot(cfg.ot_step, cfg.ot_iterations, order_weight)

    def distance(self, x: Tokens, y: Tokens) -> TransportLoss:
        is_identity = self.cfg.ot_plan == "identity"
        if self.uses_distributions:
            costs = symmetric_kl_matrix(x.vectors, y.vectors)
        elif is_identity:
            costs = cost_matrix(x.vectors, y.vectors, x.mask, y.mask, cost=self.cfg.ot_cost)
        else:
            return super().distance(x, y)
        if is_identity:
            return identity_loss(costs, x.mask, y.mask)
        return ipot_loss(costs, x.mask, y.mask, self.method)

    def as_vectors(self, side: Tokens) -> Tokens:
        return Tokens(side.vectors.exp(), side.mask) if self.uses_distributions else side

    def reference(self, batch: Batch) -> Tokens:
        """The reference's side of the comparison."""
        if self.uses_distributions:
            return self.scored(Tokens(batch.lprobs, batch.mask))
        hidden = self.uses_hidden_states
        return self.scored(
            batch.states(self.cfg.ot_layer) if hidden else batch.reference_embeddings()
        )

    def draw(self, batch: Batch, logits: Tensor) -> Tensor:
        """Sampled in training, greedy in validation."""
        temperature = self.cfg.ot_temperature if batch.forward.model.training else 0
        return draw_tokens(logits, temperature, self.padding_idx)
