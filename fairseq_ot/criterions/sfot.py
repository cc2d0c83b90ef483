"""Student-forcing OT (Li et al. 2020)."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from fairseq_ot.criterions.flags import IPOTConfig, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.passes import Pass, Predictions
from fairseq_ot.objectives import Term, Tokens
from fairseq_ot.objectives.comparison import SYMMETRIC_KL

# For each choice of features: the sample's side, the reference's, and a cost if it has its own.
_VIEWS = {
    "hidden": (Predictions.states, Pass.states, None),
    "embedding": (Predictions.averaged_embeddings, Pass.reference_embeddings, None),
    "distribution": (Predictions.distributions, Pass.distributions, SYMMETRIC_KL),
}
Features: Any = ChoiceEnum(list(_VIEWS))


@dataclass
class SFOTConfig(IPOTConfig):
    ot_features: Features = option("hidden", "compare states, averaged embeddings or distributions")
    ot_temperature: float = option(1.0, "temperature of the samples in training; 0 is greedy", 0)
    ot_reference_share: float = option(0.0, "probability of feeding the reference's token", 0, 1)
    ot_rollout_share: float = option(1.0, "share of each batch to roll out", high=1, above=0)
    ot_straight_through: bool = option(False, "also train the choice of the sample's tokens")

    def check(self) -> None:
        super().check()
        if self.ot_features != "hidden":
            self.refuse(f"to --ot-features {self.ot_features}", "ot_layer")
        if self.ot_features == "distribution":
            self.refuse("to distributions, whose cost is the symmetric KL", "ot_cost", "ot_center")


@register_criterion("sfot", dataclass=SFOTConfig)
class SFOTCriterion(OTCriterion):
    """OT between one free-running sample and the reference."""

    def terms(self, run: Pass) -> list[Term]:
        cfg, rows = self.cfg, None
        of_sample, of_reference, cost = _VIEWS[cfg.ot_features]
        reference, share = of_reference(run), cfg.ot_rollout_share if run.training else 1
        if share < 1:  # Each row is in with that probability, and their number hardly varies.
            count = int(len(run.target) * share + torch.rand(()).item())
            if count == 0:
                return []
            rows = torch.randperm(len(run.target), device=run.target.device)[:count]
            reference = Tokens(*(each.index_select(0, rows) for each in reference))
        sample = run.sample(
            cfg.ot_temperature,
            rows=rows,
            reference_share=cfg.ot_reference_share,
            straight_through=cfg.ot_straight_through,
        )
        lengths = reference.mask.sum(1)
        return [Term(of_sample(sample), reference, self.comparison(cost), 1 / share, lengths)]
