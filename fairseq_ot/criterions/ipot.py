"""What `tfot` and `sfot` share: the IPOT solver, the order penalty and sampling."""

from dataclasses import dataclass

from torch import Tensor

from fairseq_ot.criterions.base import OptionalFloat, option
from fairseq_ot.criterions.ot import Batch, OTConfig, OTCriterion
from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.states import Tokens
from fairseq_ot.transport.problem import Ipot

HIDDEN_ORDER_WEIGHT = 0.1


@dataclass
class IPOTConfig(OTConfig):
    ot_step: float = option(0.5, "IPOT's proximal step; the plan sharpens by exp(-cost / step)")
    ot_iterations: int = option(50, "IPOT's iterations")
    ot_order_weight: OptionalFloat = option(
        None, "reward for matching nearby positions (default: 0.1 for hidden, 0 for embedding)"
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

    @property
    def method(self) -> Ipot:
        cfg = self.cfg
        order_weight = cfg.ot_order_weight
        if order_weight is None:
            order_weight = HIDDEN_ORDER_WEIGHT if self.uses_hidden_states else 0.0
        return Ipot(cfg.ot_step, cfg.ot_iterations, order_weight)

    def reference(self, batch: Batch) -> Tokens:
        """The reference's side of the comparison."""
        hidden = self.uses_hidden_states
        return self.scored(
            batch.states(self.cfg.ot_layer) if hidden else batch.reference_embeddings()
        )

    def draw(self, batch: Batch, logits: Tensor) -> Tensor:
        """Sampled in training, greedy in validation."""
        temperature = self.cfg.ot_temperature if batch.forward.model.training else 0
        return draw_tokens(logits, temperature, self.padding_idx)
