"""The Sinkhorn divergence between source and prediction (Li, Jauregi Unanue and Piccardi)."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from fairseq_ot.criterions.base import OptionalFloat, option
from fairseq_ot.criterions.ot import (
    Batch,
    OTConfig,
    OTCriterion,
    Term,
    require_comparable_embeddings,
    require_equal_widths,
    require_source,
)
from fairseq_ot.decoding.states import Tokens
from fairseq_ot.transport.problem import UNBALANCED_RANGE, Sinkhorn

Against: Any = ChoiceEnum(["source", "reference"])


@dataclass
class SinkhornDivergenceConfig(OTConfig):
    ot_against: Against = option("source", "what the predictions' embeddings are compared with")
    ot_no_debias: bool = option(False, "leave out the two symmetric terms: the Sinkhorn distance")
    ot_epsilon: float = option(0.05, "weight of the entropy, in units of the cost")
    ot_tolerance: float = option(1e-4, "L1 error of the marginals at which a sentence is solved")
    ot_unbalanced: OptionalFloat = option(
        None, "price of leaving a token unmatched, in units of the cost (default: match them all)"
    )


@register_criterion("sinkhorn_divergence", dataclass=SinkhornDivergenceConfig)
class SinkhornDivergenceCriterion(OTCriterion):
    """The divergence between encoder and decoder states, or between embeddings."""

    config_type = SinkhornDivergenceConfig

    def check_flags(self) -> None:
        super().check_flags()
        self.require("ot_epsilon", 0, above=True)
        self.require("ot_tolerance", 0, above=True)
        if self.cfg.ot_unbalanced is not None:
            self.require("ot_unbalanced", *UNBALANCED_RANGE)
        if self.uses_hidden_states:
            reason = "to --ot-features hidden, where the decoder's states are the reference's"
            self.refuse_if_set("ot_against", reason)

    @property
    def method(self) -> Sinkhorn:
        cfg = self.cfg
        return Sinkhorn(cfg.ot_epsilon, cfg.ot_tolerance, not cfg.ot_no_debias, cfg.ot_unbalanced)

    def check_model(self, batch: Batch) -> None:
        super().check_model(batch)
        if self.cfg.ot_against == "reference":
            return
        cure = "use tfot, sfot, or --ot-features embedding --ot-against reference"
        require_source(batch, "sinkhorn_divergence against the source", cure)
        if not self.uses_hidden_states:
            require_comparable_embeddings(batch)
            return
        layer = self.cfg.ot_layer
        require_equal_widths(
            "states",
            batch.forward.encoder_states(layer).vectors.size(-1),
            batch.states(layer).vectors.size(-1),
            "make them equal (a bidirectional LSTM's are twice its hidden size), or use "
            "--ot-features embedding",
        )

    def terms(self, batch: Batch) -> list[Term]:
        return [Term(self.cfg.ot_weight, *self._sides(batch))]

    def _sides(self, batch: Batch) -> tuple[Tokens, Tokens]:
        if self.uses_hidden_states:
            layer = self.cfg.ot_layer
            return self.scored(batch.states(layer)), batch.forward.encoder_states(layer)
        predicted = self.scored(batch.averaged(batch.lprobs, batch.mask))
        if self.cfg.ot_against == "source":
            return predicted, batch.forward.source_embeddings()
        return predicted, self.scored(batch.reference_embeddings())
