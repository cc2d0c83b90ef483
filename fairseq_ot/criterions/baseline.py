"""What the SFOT paper's four baselines share. They change training; validation stays stock."""

from typing import Any

from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Logs, Sample, log_probabilities
from fairseq_ot.decoding.rollout import Rollout
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, decoder_inputs, run_model


class BaselineCriterion(Criterion):
    def check_flags(self) -> None:
        self.require_shifted_inputs()

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        raise NotImplementedError

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        if model.training:
            return self.train_loss(model, sample)
        return self.teacher_forced(model, sample, sample["target"])

    def teacher_forced(
        self, model: Any, sample: Sample, target: Tensor, inputs: Tensor | None = None
    ) -> tuple[Tensor, Logs]:
        """Cross-entropy at `target` after reading `inputs`, by default the reference."""
        net_output = run_model(model, sample["net_input"], inputs).net_output
        return self.cross_entropy(model.get_normalized_probs(net_output, log_probs=True), target)

    def partial_cross_entropy(
        self, lprobs: Tensor, target: Tensor, trained: Tensor, sample: Sample
    ) -> tuple[Tensor, Logs]:
        """Cross-entropy at the `trained` positions, with `nll_loss` logged per such position."""
        loss, logs = self.cross_entropy(lprobs, target.masked_fill(~trained, self.padding_idx))
        logs["nll_loss"] = logs["nll_loss"] * sample["ntokens"] / trained.sum().clamp(min=1)
        return loss, logs


def begin_decoding(model: Any, sample: Sample) -> ForwardPass:
    """The encoder and the start token alone: a rollout needs no more of a teacher-forced pass."""
    net_input = sample["net_input"]
    forward = run_model(model, net_input, decoder_inputs(net_input)[:, :1])
    forward.decoder_states(FINAL_LAYER)  # Refuses a decoder that cannot be rolled out.
    return forward


def rollout_lprobs(forward: ForwardPass, rollout: Rollout) -> Tensor:
    """(B, T, V) log-probabilities along a rollout, with gradients."""
    return log_probabilities(forward.decoder.output_layer(rollout.states))
