"""Reward-augmented maximum likelihood (Norouzi et al. 2016), with substitutions as its edits."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from torch import Tensor

from fairseq_ot.criterions.base import Logs, Sample, option
from fairseq_ot.criterions.baseline import BaselineCriterion
from fairseq_ot.decoding.states import decoder_inputs
from fairseq_ot.errors import TrainingError


@dataclass
class RAMLConfig(LabelSmoothedCrossEntropyCriterionConfig):
    raml_temperature: float = option(
        0.85, "references are edited in proportion to exp(reward / temperature); 0 edits none"
    )


@register_criterion("raml", dataclass=RAMLConfig)
class RAMLCriterion(BaselineCriterion):
    """Cross-entropy on an edited reference, drawn in proportion to exp(reward / τ).

    Each word has K substitutes, and each substitution is rewarded with −(1 + ln K). The ln K keeps
    τ in one range for all vocabularies: at −1, the sheer number of substitutes would have nearly
    every word replaced. So P(e edits in m words) ∝ C(m, e) · Kᵉ · exp(−e (1 + ln K) / τ), which is
    binomial: the words can be edited independently.
    """

    config_type = RAMLConfig

    def __init__(self, cfg: RAMLConfig, task: Any) -> None:
        super().__init__(cfg, task)
        dictionary = task.target_dictionary
        # Special symbols come first in a dictionary, and fairseq's fillers last.
        self.first_word = dictionary.nspecial
        words = dictionary.symbols[self.first_word :]
        self.word_count = sum(not word.startswith("madeupword") for word in words)
        if self.word_count < 2:
            raise TrainingError("raml substitutes words; give it a dictionary of at least two")

    def check_flags(self) -> None:
        super().check_flags()
        self.require("raml_temperature", 0)

    def edit(self, target: Tensor) -> Tensor:
        """(B, T) `target` with some words replaced. Special symbols stay."""
        if self.cfg.raml_temperature == 0:
            return target
        substitutes = self.word_count - 1
        odds = substitutes * math.exp(-(1 + math.log(substitutes)) / self.cfg.raml_temperature)
        edited = torch.rand(target.shape, device=target.device) < odds / (1 + odds)
        edited &= target >= self.first_word
        edited[:, : self.ignore_prefix_size] = False
        shifted = target - self.first_word + torch.randint_like(target, 1, self.word_count)
        return torch.where(edited, self.first_word + shifted % self.word_count, target)

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target = self.edit(sample["target"])
        inputs = torch.cat([decoder_inputs(sample["net_input"])[:, :1], target[:, :-1]], 1)
        inputs = inputs.masked_fill(target.eq(self.padding_idx), self.padding_idx)
        return self.teacher_forced(model, sample, target, inputs)
