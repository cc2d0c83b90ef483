"""The Sinkhorn divergence between source and prediction (Li, Jauregi Unanue and Piccardi)."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from fairseq_ot.criterions.flags import Features, SinkhornConfig, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.objectives import Term

_PARTNERS = {"source": Pass.source_embeddings, "reference": Pass.reference_embeddings}
Against: Any = ChoiceEnum(list(_PARTNERS))


@dataclass
class SinkhornDivergenceConfig(SinkhornConfig):
    ot_features: Features = option("hidden", "compare hidden states, or averaged embeddings")
    ot_against: Against = option("source", "what the predictions' embeddings are compared with")

    def check(self) -> None:
        super().check()
        other = "ot_against" if self.ot_features == "hidden" else "ot_layer"
        self.refuse(f"to --ot-features {self.ot_features}", other)


@register_criterion("sinkhorn_divergence", dataclass=SinkhornDivergenceConfig)
class SinkhornDivergenceCriterion(OTCriterion):
    """The divergence between encoder and decoder states, or between embeddings."""

    def terms(self, run: Pass) -> list[Term]:
        if self.cfg.ot_features == "hidden":
            return [Term(run.states(), run.source_states(), self.comparison())]
        partner = _PARTNERS[self.cfg.ot_against](run)
        return [Term(run.averaged_embeddings(), partner, self.comparison())]
