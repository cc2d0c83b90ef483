"""MIXER (Ranzato et al. 2016): cross-entropy on a shrinking prefix, REINFORCE on the rest."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq import metrics
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from torch import Tensor

from fairseq_ot.criterions.base import Logs, Sample, option
from fairseq_ot.criterions.baseline import BaselineCriterion, begin_decoding, rollout_lprobs
from fairseq_ot.criterions.rewards import REWARDS, RewardName, reward_option, words_of
from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.rollout import Rollout, Step, roll_out
from fairseq_ot.decoding.states import ForwardPass


@dataclass
class MIXERConfig(LabelSmoothedCrossEntropyCriterionConfig):
    reward: RewardName = reward_option()
    mixer_start_update: int = option(10_000, "updates of plain cross-entropy before REINFORCE")
    mixer_interval: int = option(1000, "updates from one step of the schedule to the next")
    mixer_delta: int = option(2, "final tokens that each step hands over to REINFORCE")


@register_criterion("mixer", dataclass=MIXERConfig)
class MIXERCriterion(BaselineCriterion):
    """The baseline is the reward of the greedy continuation (Rennie et al. 2017).

    The paper learns a regressor, which would put parameters of ours into the checkpoint.
    """

    config_type = MIXERConfig

    def check_flags(self) -> None:
        super().check_flags()
        self.require_sentences()
        self.require("mixer_start_update", 0)
        self.require("mixer_interval", 1)
        self.require("mixer_delta", 0)

    def sampled_tokens(self) -> int:
        """How many of a reference's last tokens, EOS included, are sampled at this update."""
        late = self.num_updates - self.cfg.mixer_start_update
        return 0 if late < 0 else self.cfg.mixer_delta * (1 + late // self.cfg.mixer_interval)

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target = sample["target"]
        if self.sampled_tokens() == 0:
            return self.teacher_forced(model, sample, target)
        prefix_lengths = target.ne(self.padding_idx).sum(1, keepdim=True) - self.sampled_tokens()
        positions = torch.arange(target.size(1), device=target.device)
        given = positions < prefix_lengths.clamp(min=self.ignore_prefix_size)

        forward = begin_decoding(model, sample)
        rollout, reward = self._complete(forward, target, given, temperature=1)
        with torch.no_grad():
            _, baseline = self._complete(forward, target, given, temperature=0)

        lprobs = rollout_lprobs(forward, rollout)
        loss, logs = self.partial_cross_entropy(lprobs, rollout, given, sample)
        # Padding is never drawn, so a token's true probability is p / (1 − p(pad)).
        wanted = torch.stack([rollout.tokens, torch.full_like(target, self.padding_idx)], -1)
        chosen, pad = lprobs.gather(-1, wanted).unbind(-1)
        chosen = chosen - (-pad.expm1()).clamp(min=1e-6).log()
        sample_lprob = chosen.masked_fill(given | ~rollout.mask, 0).sum(1)
        loss = loss - ((reward - baseline) * sample_lprob).sum()
        return loss, logs | {"reward": reward.sum(), "rewarded": len(reward)}

    def teacher_forced(
        self, model: Any, sample: Sample, target: Tensor, inputs: Tensor | None = None
    ) -> tuple[Tensor, Logs]:
        loss, logs = super().teacher_forced(model, sample, target, inputs)
        return loss, logs | {"reward": loss.new_zeros(()), "rewarded": 0}

    def _complete(
        self, forward: ForwardPass, target: Tensor, given: Tensor, temperature: float
    ) -> tuple[Rollout, Tensor]:
        """Continue from the `given` reference tokens, and reward the whole sentence."""

        def policy(step: Step) -> Tensor:
            drawn = draw_tokens(step.logits, temperature, self.padding_idx)
            place = (step.rows, step.position)
            return torch.where(given[place], target[place], drawn)

        rollout = roll_out(forward, target.ne(self.padding_idx), policy)
        dictionary = forward.decoder.dictionary
        sides = (words_of(self.past_prefix(side), dictionary) for side in (rollout.tokens, target))
        return rollout, REWARDS[self.cfg.reward].score(*sides).float()

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)
        if count := float(sum(log["rewarded"] for log in logging_outputs)):
            reward = float(sum(log["reward"] for log in logging_outputs))
            metrics.log_scalar("reward", reward / count, count, round=4)
