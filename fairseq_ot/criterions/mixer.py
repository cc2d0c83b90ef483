"""MIXER (Ranzato et al. 2016): cross-entropy on a shrinking prefix, REINFORCE on the rest."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ot.criterions.base import Moment, Sample, log_mean
from fairseq_ot.criterions.baseline import BaselineCriterion, begin_decoding
from fairseq_ot.criterions.flags import Config, option
from fairseq_ot.criterions.rewards import REWARDS, RewardName, reward_option, words_of
from fairseq_ot.decoding.rollout.loop import Rollout, roll_out
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.states import ForwardPass
from fairseq_ot.objectives.monitor import Logs, log_total


@dataclass
class MIXERConfig(Config):
    reward: RewardName = reward_option()
    mixer_start_update: int = option(10_000, "updates of plain cross-entropy before REINFORCE", 0)
    mixer_interval: int = option(1000, "updates from one step of the schedule to the next", 1)
    mixer_delta: int = option(2, "final tokens that each step hands over to REINFORCE", 0)


@register_criterion("mixer", dataclass=MIXERConfig)
class MIXERCriterion(BaselineCriterion):
    """The baseline is the reward of the greedy continuation (Rennie et al. 2017).

    The paper learns a regressor, which would put parameters of ours into the checkpoint.
    """

    def check_task(self) -> None:
        super().check_task()
        self.targets.require_sentences(ending_at_eos=True)

    def sampled_tokens(self) -> int:
        """How many of a reference's last tokens, EOS included, are sampled at this update."""
        late = self.num_updates - self.cfg.mixer_start_update
        return 0 if late < 0 else self.cfg.mixer_delta * (1 + late // self.cfg.mixer_interval)

    def moment(self) -> Moment:
        return Moment(self.sampled_tokens() == 0, self.sampled_tokens())

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target = sample["target"]
        if self.sampled_tokens() == 0:
            return self.teacher_forced(model, sample, target)
        lengths = target.ne(self.padding_idx).sum(1, keepdim=True)
        prefix_lengths = lengths - (self.sampled_tokens() if self.held is None else self.held)
        positions = torch.arange(target.size(1), device=target.device)
        given = positions < prefix_lengths.clamp(min=self.targets.given)

        forward = begin_decoding(model, sample)
        rollout, reward = self._complete(forward, target, given, temperature=1)
        with torch.no_grad():
            _, baseline = self._complete(forward, target, given, temperature=0)

        words = self.words(forward, rollout.tokens, rollout.states, trained=given)
        lprobs = words.lprobs
        loss, logs = self.partial_cross_entropy(words, rollout, sample)
        # Padding is never drawn, so a token's true probability is p / (1 − p(pad)).
        wanted = torch.stack([rollout.tokens, torch.full_like(target, self.padding_idx)], -1)
        chosen, pad = lprobs.gather(-1, wanted).unbind(-1)
        chosen = chosen - (-pad.expm1()).clamp(min=1e-6).log()
        sample_lprob = chosen.masked_fill(given | ~rollout.mask, 0).sum(1)
        loss = loss - ((reward - baseline) * sample_lprob).sum()
        return loss, logs | {"reward": reward.sum(), "rewarded": lengths.ne(0).sum()}

    def teacher_forced(
        self, model: Any, sample: Sample, target: Tensor, inputs: Tensor | None = None
    ) -> tuple[Tensor, Logs]:
        loss, logs = super().teacher_forced(model, sample, target, inputs)
        return loss, logs | {"reward": loss.new_zeros(()), "rewarded": target.new_zeros(())}

    def _complete(
        self, forward: ForwardPass, target: Tensor, given: Tensor, temperature: float
    ) -> tuple[Rollout, Tensor]:
        """Continue from the `given` reference tokens, and reward the whole sentence."""
        policy = Draw(target, self.padding_idx, temperature, given)
        rollout = roll_out(forward, target.ne(self.padding_idx), policy)
        dictionary, start = forward.decoder.dictionary, self.targets.given
        sides = (words_of(side[:, start:], dictionary) for side in (rollout.tokens, target))
        return rollout, REWARDS[self.cfg.reward].score(*sides).float()

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)
        if log_total(logging_outputs, "rewarded"):
            log_mean(logging_outputs, "reward", "rewarded", digits=4)
