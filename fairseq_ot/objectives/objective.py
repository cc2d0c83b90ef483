"""A base loss plus λ times the terms: the weight, the delay, the fade, and when to measure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_ot.objectives.comparison import Term
from fairseq_ot.objectives.diagnostics import Probe
from fairseq_ot.objectives.monitor import Logs, Monitor, step_logs
from fairseq_ot.objectives.tokens import paired_rows
from fairseq_ot.transport.problem import InputError


@dataclass
class Objective:
    """The criterions' flags of the same names. Keep `update` at the number of updates made.

    `is_active`, `is_measured` and `current_weight` are all that changes from update to update.
    """

    weight: float = 0.1
    reduction: str = "sentence"
    start_update: int = 0
    grad_share: float = 0.0
    diagnostics_interval: int = 200
    fade_updates: int = field(default=0, kw_only=True)
    update: int = 0
    monitor: Monitor = field(default_factory=Monitor)

    def __post_init__(self) -> None:
        if self.reduction not in ("sentence", "token"):
            raise InputError(f"reduction must be 'sentence' or 'token', not {self.reduction!r}")
        for name in _NUMBERS:
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and 0 or more, not {getattr(self, name)}")
        if self.grad_share and not self.diagnostics_interval:
            raise InputError("grad_share needs a diagnostics_interval of at least 1")

    @property
    def strength(self) -> float:
        """The part of λ in force: 0 before the start, 1 at it, and 0 again once it has faded."""
        if (count := self.update - self.start_update) < 0:
            return 0.0
        return max(0.0, 1 - count / self.fade_updates) if self.fade_updates else 1.0

    @property
    def is_active(self) -> bool:
        """Whether this training update computes the terms."""
        return bool((self.weight or self.grad_share) and self.strength)

    @property
    def is_measured(self) -> bool:
        """Every interval; and for λ's sake at the term's updates 1, 2, 4, ..., when all changes."""
        if not self.is_active:
            return False
        interval, count = self.diagnostics_interval, self.update + 1 - self.start_update
        is_early = count < interval and count.bit_count() == 1
        if self.grad_share and (is_early or "tried" not in self.monitor.memory):
            return True
        return interval > 0 and (self.update + 1) % interval == 0

    @property
    def current_weight(self) -> float:
        """λ in this training update."""
        if not self.is_active:
            return 0.0
        whole = self.monitor.weight_for(self.grad_share) if self.grad_share else self.weight
        return whole * self.strength

    def __call__(
        self,
        base: Tensor,
        terms: Sequence[Term],
        model: nn.Module | None,
        training: bool = True,
        *,
        passes: int = 1,
        held_weight: Tensor | None = None,
    ) -> tuple[Tensor, Logs]:
        """The loss, and sums for `monitor.observe`. Both `base` and the loss are sums over tokens.

        Gradients are measured on the parameters of `model`, if there is one. If the batch holds
        each sentence `passes` times in a row, the terms are divided by that number. An update's
        micro-batches log the same keys and types, since trainers add them up by those of the first.
        A CUDA graph gives `current_weight` as a tensor, `held_weight`, or it would be baked in.
        """
        if self.grad_share and model is None:
            raise InputError("grad_share needs the model whose gradients it is to measure")
        terms = terms if self.is_active or not training else []
        losses = [term.comparison(term.predicted, term.partner) for term in terms]
        total = zero = base.new_zeros(())
        for term, (values, _) in zip(terms, losses, strict=True):
            if self.reduction == "token":
                lengths = term.predicted.mask.sum(1) if term.lengths is None else term.lengths
                values = values * lengths
            if term.scale:
                total = total + term.scale / (1 if term.spans_passes else passes) * values.sum()

        probe = Probe.blank(self.is_measured)
        if training and terms and self.is_measured:
            probe.measure(terms[0], total, base, model, 1 if terms[0].spans_passes else passes)
        # A moving λ would make validation losses incomparable.
        weight = self.current_weight if training else 0.0 if self.grad_share else self.weight
        weighted = (weight if held_weight is None else held_weight) * total if weight else zero
        logs: Logs = dict.fromkeys(("ot_loss", "ot_unconverged", "ot_sentences"), zero)
        logs["ot_weighted"] = weighted.detach()
        if losses:
            missed = pad_sequence([~loss.converged for loss in losses]).any(1)
            logs["ot_loss"] = losses[0].value.detach().sum()
            logs["ot_unconverged"] = missed.sum(dtype=zero.dtype)
            logs["ot_sentences"] = paired_rows(*terms[0][:2]).sum(dtype=zero.dtype)
        if training:
            logs |= self.step_logs(probe)
        return base + weighted if weight else base, logs

    def step_logs(self, probe: Probe) -> Logs:
        """The logs of a training step that are plain numbers."""
        if not self.diagnostics_interval:
            return {}
        return step_logs(probe, self.update, self.current_weight, self.strength)


_NUMBERS = "weight", "start_update", "grad_share", "diagnostics_interval", "fade_updates"
