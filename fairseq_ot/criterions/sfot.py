"""Student-forcing OT (Li et al. 2020)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import log_probabilities, option
from fairseq_ot.criterions.ipot import IPOTConfig, IPOTCriterion
from fairseq_ot.criterions.ot import Batch, Term
from fairseq_ot.decoding.choice import keeps_own
from fairseq_ot.decoding.rollout import Step, roll_out
from fairseq_ot.decoding.states import Tokens
from fairseq_ot.decoding.straight_through import StraightThroughStepper
from fairseq_ot.errors import TrainingError

Features: Any = ChoiceEnum(["hidden", "embedding", "distribution"])


@dataclass
class SFOTConfig(IPOTConfig):
    ot_features: Features = option(
        "hidden", "compare hidden states, probability-averaged embeddings, or distributions"
    )
    ot_reference_share: float = option(
        0.0, "probability of feeding the reference's token in place of the sampled one"
    )
    ot_rollout_share: float = option(
        1.0, "roll out this random share of each batch, rescaled so that the term stays unbiased"
    )
    ot_straight_through: bool = option(
        False, "also train the choice of the sample's tokens, by the straight-through estimator"
    )


@register_criterion("sfot", dataclass=SFOTConfig)
class SFOTCriterion(IPOTCriterion):
    """OT between one free-running sample and the reference."""

    config_type = SFOTConfig

    def check_flags(self) -> None:
        super().check_flags()
        self.require("ot_reference_share", 0, 1)
        self.require("ot_rollout_share", 0, 1, above=True)
        self.require_shifted_inputs()
        if self.cfg.ot_straight_through:
            self.refuse_if_set("ot_layer", "with --ot-straight-through")

    @property
    def reruns_decoder(self) -> bool:
        return True

    def check_model(self, batch: Batch) -> None:
        super().check_model(batch)
        decoder = batch.forward.decoder
        if self.cfg.ot_straight_through and not StraightThroughStepper.supports(decoder):
            raise TrainingError(
                "--ot-straight-through needs an LSTM, or a stock Transformer without LayerDrop, "
                "quantization noise or --checkpoint-activations; leave it out"
            )

    def terms(self, batch: Batch) -> list[Term]:
        share = self.cfg.ot_rollout_share if batch.forward.model.training else 1
        rows = _random_rows(len(batch.target), share).to(batch.target.device)
        if len(rows) == 0:
            return []
        reference = self.reference(batch)
        if share < 1:
            reference = Tokens(reference.vectors.index_select(0, rows), reference.mask[rows])
        sample = self.scored(self._sample(batch, rows))
        return [Term(self.cfg.ot_weight / share, sample, reference, rows)]

    def _sample(self, batch: Batch, rows: Tensor) -> Tokens:
        # Validation is deterministic, so it mixes in no reference tokens at random.
        share = self.cfg.ot_reference_share
        if not batch.forward.model.training and share < 1:
            share = 0

        own: list[Tensor] = []

        def policy(step: Step) -> Tensor:
            drawn = self.draw(batch, step.logits)
            own.append(keeps_own(drawn, share) & (step.position >= self.ignore_prefix_size))
            return drawn.where(own[-1], batch.target[step.rows, step.position])

        stepper = None
        if self.cfg.ot_straight_through and batch.forward.model.training:
            stepper = partial(
                StraightThroughStepper, temperature=self.cfg.ot_temperature, was_drawn=own.pop
            )
        layer = self.cfg.ot_layer
        sample = roll_out(
            batch.forward, batch.mask, policy, rows=rows, layer=layer, stepper_type=stepper
        )
        if self.uses_hidden_states:
            return Tokens(sample.states, sample.mask)
        lprobs = log_probabilities(batch.forward.decoder.output_layer(sample.states))
        if self.uses_distributions:
            return Tokens(lprobs, sample.mask)
        return batch.averaged(lprobs, sample.mask)


def _random_rows(size: int, share: float) -> Tensor:
    """Rows that include each of `size` with probability `share`, their number hardly varying."""
    if share == 1:
        return torch.arange(size)
    count = int(size * share + torch.rand(()).item())
    return torch.randperm(size)[:count]
