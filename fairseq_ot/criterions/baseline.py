"""What the SFOT paper's four baselines share. They change training; validation stays stock."""

from typing import Any

from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Sample
from fairseq_ot.decoding.rollout.loop import Rollout
from fairseq_ot.decoding.states import ForwardPass, decoder_inputs, require_rerunnable, run_model
from fairseq_ot.decoding.words import Words
from fairseq_ot.objectives.monitor import Logs


class BaselineCriterion(Criterion):
    rolls_out = True

    def check_task(self) -> None:
        self.targets.require_in_order()
        self.targets.require_shifted()

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        raise NotImplementedError

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        if self.rolls_out:
            require_rerunnable(model)
        if model.training:
            return self.train_loss(model, sample)
        return self.teacher_forced(model, sample, sample["target"])

    def teacher_forced(
        self, model: Any, sample: Sample, target: Tensor, inputs: Tensor | None = None
    ) -> tuple[Tensor, Logs]:
        """Cross-entropy at `target` after reading `inputs`, by default the reference."""
        forward = run_model(model, sample["net_input"], inputs, logits=False)
        return self.cross_entropy(self.words(forward, target))

    def partial_cross_entropy(
        self, words: Words, rollout: Rollout, sample: Sample
    ) -> tuple[Tensor, Logs]:
        """Cross-entropy at a rollout's trained tokens; the logged `nll_loss` is over all."""
        loss, logs = self.cross_entropy(words)
        mask = self.targets.compared(rollout.mask)
        per_token = words.cross_entropy().nll.where(mask, 0).sum() / mask.sum().clamp(min=1)
        return loss, logs | {"nll_loss": per_token * sample["ntokens"]}


def begin_decoding(model: Any, sample: Sample) -> ForwardPass:
    """The encoder and the start token alone: a rollout needs no more of a teacher-forced pass."""
    net_input = sample["net_input"]
    return run_model(model, net_input, decoder_inputs(net_input)[:, :1], logits=False)
