"""Scheduled sampling (Bengio et al. 2015)."""

import math
from dataclasses import dataclass, replace
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import Logs, OptionalFloat, OptionalInt, Sample, option
from fairseq_ot.criterions.baseline import BaselineCriterion, begin_decoding, rollout_lprobs
from fairseq_ot.decoding.choice import draw_tokens, mix_tokens
from fairseq_ot.decoding.rollout import Step, roll_out

# Each schedule's flags, with their defaults.
_FLAGS_OF_SCHEDULE: dict[str, dict[str, float]] = {
    "inverse_sigmoid": {"ss_k": 1000.0},
    "linear": {"ss_rate": 0.3, "ss_updates": 10_000},
    "constant": {"ss_rate": 0.3},
}
Schedule: Any = ChoiceEnum(list(_FLAGS_OF_SCHEDULE))


@dataclass
class ScheduledSamplingConfig(LabelSmoothedCrossEntropyCriterionConfig):
    ss_schedule: Schedule = option(
        "inverse_sigmoid", "how the probability of feeding the model's own token grows"
    )
    ss_k: OptionalFloat = option(
        None, "inverse_sigmoid: it is 1 - k / (k + exp(update / k)) (default: 1000)"
    )
    ss_rate: OptionalFloat = option(
        None, "constant: the probability; linear: its final value (default: 0.3)"
    )
    ss_updates: OptionalInt = option(
        None, "linear: the updates that it takes to reach --ss-rate (default: 10000)"
    )


@register_criterion("scheduled_sampling", dataclass=ScheduledSamplingConfig)
class ScheduledSamplingCriterion(BaselineCriterion):
    """Cross-entropy at the reference, with some inputs replaced by the model's own samples."""

    config_type = ScheduledSamplingConfig

    def check_flags(self) -> None:
        super().check_flags()
        cfg, defaults = self.cfg, _FLAGS_OF_SCHEDULE[self.cfg.ss_schedule]
        ranges = {"ss_k": (1, math.inf), "ss_rate": (0, 1), "ss_updates": (1, math.inf)}
        for name, (low, high) in ranges.items():
            if name not in defaults:
                self.refuse_if_set(name, f"to --ss-schedule {cfg.ss_schedule}")
            elif getattr(cfg, name) is not None:
                self.require(name, low, high)

    def own_token_rate(self) -> float:
        """The probability of feeding a sampled token at this update."""
        defaults = _FLAGS_OF_SCHEDULE[self.cfg.ss_schedule]
        cfg = replace(
            self.cfg, **{k: v for k, v in defaults.items() if getattr(self.cfg, k) is None}
        )
        if cfg.ss_schedule == "constant":
            return cfg.ss_rate
        if cfg.ss_schedule == "linear":
            return cfg.ss_rate * min(1, self.num_updates / cfg.ss_updates)
        # The formula of --ss-k, in a form that cannot overflow.
        return 1 / (1 + cfg.ss_k * math.exp(-self.num_updates / cfg.ss_k))

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target, rate = sample["target"], self.own_token_rate()
        if rate == 0:
            return self.teacher_forced(model, sample, target)

        def policy(step: Step) -> Tensor:
            reference = target[step.rows, step.position]
            chosen = mix_tokens(draw_tokens(step.logits, 1, self.padding_idx), reference, 1 - rate)
            return self.keep_prefix(step.position, chosen, reference)

        forward = begin_decoding(model, sample)
        rollout = roll_out(forward, target.ne(self.padding_idx), policy, stop_at_eos=False)
        return self.cross_entropy(rollout_lprobs(forward, rollout), target)
