"""Reward-augmented maximum likelihood (Norouzi et al. 2016), with substitutions as its edits."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ot.criterions.base import Sample
from fairseq_ot.criterions.baseline import BaselineCriterion
from fairseq_ot.criterions.flags import Config, option
from fairseq_ot.decoding.states import decoder_inputs
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives.monitor import Logs


@dataclass
class RAMLConfig(Config):
    raml_temperature: float = option(
        0.85, "references are edited in proportion to exp(reward / temperature); 0 edits none", 0
    )


@register_criterion("raml", dataclass=RAMLConfig)
class RAMLCriterion(BaselineCriterion):
    """Cross-entropy on an edited reference, drawn in proportion to exp(reward / τ).

    Each word has K substitutes, and each substitution is rewarded with −(1 + ln K). The ln K keeps
    τ in one range for all vocabularies: at −1, the sheer number of substitutes would have nearly
    every word replaced. So P(e edits in m words) ∝ C(m, e) · Kᵉ · exp(−e (1 + ln K) / τ), which is
    binomial: the words can be edited independently.
    """

    rolls_out = False

    def edit(self, target: Tensor, dictionary: Any) -> Tensor:
        """(B, T) `target` with some words replaced. Special symbols stay."""
        if self.cfg.raml_temperature == 0:
            return target
        # The words lie between the special symbols and fairseq's fillers, which tags follow.
        first = dictionary.nspecial
        end = min(len(dictionary), dictionary.indices.get("madeupword0000", len(dictionary)))
        substitutes = end - first - 1
        if substitutes < 1:
            raise TrainingError("raml substitutes words; give it a dictionary of at least two")
        odds = substitutes * math.exp(-(1 + math.log(substitutes)) / self.cfg.raml_temperature)
        edited = torch.rand(target.shape, device=target.device) < odds / (1 + odds)
        edited &= self.targets.sentence(target.ne(self.padding_idx))
        edited &= (target >= first) & (target < end)
        edited[:, : self.targets.given] = False
        shifted = target - first + torch.randint_like(target, 1, substitutes + 1)
        return torch.where(edited, first + shifted % (substitutes + 1), target)

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target = self.edit(sample["target"], model.decoder.dictionary)
        given = decoder_inputs(sample["net_input"])
        inputs = torch.cat([given[:, :1], target[:, :-1]], 1)
        inputs = inputs.masked_fill(given.eq(self.padding_idx), self.padding_idx)
        return self.teacher_forced(model, sample, target, inputs)
