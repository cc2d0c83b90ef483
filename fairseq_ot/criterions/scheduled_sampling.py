"""Scheduled sampling (Bengio et al. 2015)."""

import math
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import Moment, Sample
from fairseq_ot.criterions.baseline import BaselineCriterion, begin_decoding
from fairseq_ot.criterions.flags import Config, OptionalFloat, OptionalInt, option
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.objectives.monitor import Logs

_FLAGS_OF_SCHEDULE = {
    "inverse_sigmoid": {"ss_k"},
    "linear": {"ss_rate", "ss_updates"},
    "constant": {"ss_rate"},
}
Schedule: Any = ChoiceEnum(list(_FLAGS_OF_SCHEDULE))


@dataclass
class ScheduledSamplingConfig(Config):
    ss_schedule: Schedule = option(
        "inverse_sigmoid", "how the probability of feeding the model's own token grows"
    )
    ss_k: OptionalFloat = option(
        None, "inverse_sigmoid: it is 1 - k / (k + exp(update / k)) (default: 1000)", 1
    )
    ss_rate: OptionalFloat = option(
        None, "constant: the probability; linear: its final value (default: 0.3)", 0, 1
    )
    ss_updates: OptionalInt = option(
        None, "linear: the updates that it takes to reach --ss-rate (default: 10000)", 1
    )

    def check(self) -> None:
        others = {"ss_k", "ss_rate", "ss_updates"} - _FLAGS_OF_SCHEDULE[self.ss_schedule]
        self.refuse(f"to --ss-schedule {self.ss_schedule}", *others)


@register_criterion("scheduled_sampling", dataclass=ScheduledSamplingConfig)
class ScheduledSamplingCriterion(BaselineCriterion):
    """Cross-entropy at the reference, with some inputs replaced by the model's own samples."""

    def own_token_rate(self) -> float:
        """The probability of feeding a sampled token at this update."""
        cfg = self.cfg
        k, rate = cfg.ss_k or 1000, 0.3 if cfg.ss_rate is None else cfg.ss_rate
        if cfg.ss_schedule == "constant":
            return rate
        if cfg.ss_schedule == "linear":
            return rate * min(1, self.num_updates / (cfg.ss_updates or 10_000))
        # The formula of --ss-k, in a form that cannot overflow.
        return 1 / (1 + k * math.exp(-self.num_updates / k))

    def moment(self) -> Moment:
        return Moment(self.own_token_rate() == 0, self.own_token_rate())

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target, rate = sample["target"], self.own_token_rate()
        if rate == 0:
            return self.teacher_forced(model, sample, target)
        given, share = (
            self.targets.given_mask(target),
            1 - (rate if self.held is None else self.held),
        )
        policy = Draw(target, self.padding_idx, given=given, reference_share=share)
        forward = begin_decoding(model, sample)
        rollout = roll_out(forward, target.ne(self.padding_idx), policy, stop_at_eos=False)
        return self.cross_entropy(self.words(forward, target, rollout.states))
