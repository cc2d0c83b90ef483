"""Teacher-forcing OT (Chen et al. 2019; TFOT and TFOT-c in Li et al. 2020)."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion

from fairseq_ot.criterions.flags import Features, IPOTConfig, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.objectives import Term


@dataclass
class TFOTConfig(IPOTConfig):
    ot_features: Features = option("embedding", "compare hidden states, or averaged embeddings")
    ot_temperature: float = option(1.0, "temperature of the predictions; 0 is greedy", 0)
    ot_source_weight: float = option(0.0, "weight of a second term, on the source's embeddings", 0)

    def check(self) -> None:
        super().check()
        if self.ot_grad_share:
            self.refuse("with --ot-grad-share, which weighs one term", "ot_source_weight")
        if self.ot_plan == "identity":
            self.refuse("to --ot-plan identity", "ot_source_weight")
        if self.ot_features == "hidden":
            self.refuse("to --ot-features hidden", "ot_source_weight")
        else:
            self.refuse("to --ot-features embedding", "ot_layer", "ot_temperature")


@register_criterion("tfot", dataclass=TFOTConfig)
class TFOTCriterion(OTCriterion):
    """OT between the teacher-forced predictions and the reference."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        self.objective.weight += self.cfg.ot_source_weight

    def terms(self, run: Pass) -> list[Term]:
        cfg, comparison = self.cfg, self.comparison()
        if cfg.ot_features == "hidden":
            return [Term(run.reread(cfg.ot_temperature).states(), run.states(), comparison)]
        predicted = run.averaged_embeddings()
        share = cfg.ot_source_weight / (self.objective.weight or 1)
        terms = [Term(predicted, run.reference_embeddings(), comparison, 1 - share)]
        if share:
            terms.append(Term(predicted, run.source_embeddings(), comparison, share))
        return terms
