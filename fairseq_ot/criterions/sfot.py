"""Student-forcing OT (Li et al. 2020)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from fairseq_ot.criterions.base import Sample
from fairseq_ot.criterions.baseline import begin_decoding
from fairseq_ot.criterions.flags import IPOTConfig, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.passes import Pass, Predictions
from fairseq_ot.decoding.rollout.joint import JointPass, read_with_sample
from fairseq_ot.decoding.rollout.loop import steps_all_rows
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.rollout.steppers import RecurrentStepper
from fairseq_ot.decoding.states import ForwardPass, decoder_inputs
from fairseq_ot.decoding.words import Words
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

    def read_reference(self, model: Any, sample: Sample) -> tuple[ForwardPass, Words]:
        target, pad = sample["target"], self.padding_idx
        if not self._samples_on_the_way(model, target):
            return super().read_reference(model, sample)
        if not RecurrentStepper.fits(begun := begin_decoding(model, sample)):
            return super().read_reference(model, sample)
        self.targets.require_shifted()
        given, inputs = self.targets.given_mask(target), decoder_inputs(sample["net_input"])
        draw = Draw(target, pad, self.cfg.ot_temperature, given, self.cfg.ot_reference_share)
        forward = read_with_sample(begun, inputs, self.targets.sentence(target != pad), draw)
        return forward, self.words(forward, target)

    def terms(self, run: Pass) -> list[Term]:
        cfg, rows, scale = self.cfg, None, 1.0
        of_sample, of_reference, cost = _VIEWS[cfg.ot_features]
        reference = of_reference(run)
        if run.training and cfg.ot_rollout_share < 1:
            count, scale = self._rolled_out(len(run.target))
            if count == 0:
                return []
            rows = torch.randperm(len(run.target), device=run.target.device)[:count]
            reference = Tokens(*(each.index_select(0, rows) for each in reference))
        if isinstance(run.forward, JointPass):
            _, mask, states = run.forward.sample
            sample = Predictions(run.forward, cfg, mask & run.mask, vectors=states)
        else:
            sample = run.sample(
                cfg.ot_temperature,
                rows=rows,
                reference_share=cfg.ot_reference_share,
                straight_through=cfg.ot_straight_through,
            )
        lengths = reference.mask.sum(1)
        return [Term(of_sample(sample), reference, self.comparison(cost), scale, lengths)]

    def _rolled_out(self, sentences: int) -> tuple[int, float]:
        """How many to roll out, and the factor that makes up for the others."""
        share = self.cfg.ot_rollout_share
        if self.held is not None:  # A graph's shapes cannot be left to chance.
            count = math.ceil(sentences * share)
            return count, sentences / count
        # Each row is in with that probability, and their number hardly varies.
        return int(sentences * share + torch.rand(()).item()), 1 / share

    def _samples_on_the_way(self, model: Any, target: torch.Tensor) -> bool:
        """Whether the reference and the sample are decoded in one loop."""
        cfg = self.cfg
        return (
            steps_all_rows(target)
            and RecurrentStepper.supports(getattr(model, "decoder", None))
            and type(self).terms is SFOTCriterion.terms
            and (model.training and self.objective.is_active)
            and (cfg.ot_rollout_share == 1 and not cfg.ot_straight_through and cfg.ot_layer == -1)
        )
