"""A base loss plus λ times the terms: the weight, the delay, and when to measure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_ot.objectives.comparison import Term
from fairseq_ot.objectives.diagnostics import Probe
from fairseq_ot.objectives.monitor import Logs, Monitor, step_logs
from fairseq_ot.transport.problem import InputError


@dataclass
class Objective:
    """The criterions' flags of the same names. Keep `update` at the number of updates made."""

    weight: float = 0.1
    reduction: str = "sentence"
    start_update: int = 0
    grad_share: float = 0.0
    diagnostics_interval: int = 200
    update: int = 0
    monitor: Monitor = field(default_factory=Monitor)

    def __post_init__(self) -> None:
        if self.reduction not in ("sentence", "token"):
            raise InputError(f"reduction must be 'sentence' or 'token', not {self.reduction!r}")
        for name in ("weight", "start_update", "grad_share", "diagnostics_interval"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be finite and 0 or more, not {getattr(self, name)}")
        if self.grad_share and not self.diagnostics_interval:
            raise InputError("grad_share needs a diagnostics_interval of at least 1")

    @property
    def has_started(self) -> bool:
        """Whether this update's loss has the terms."""
        return bool(self.weight or self.grad_share) and self.update >= self.start_update

    def __call__(
        self, base: Tensor, terms: Sequence[Term], model: nn.Module | None, training: bool = True
    ) -> tuple[Tensor, Logs]:
        """The loss, and sums for `monitor.observe`. Both `base` and the loss are sums over tokens.

        Gradients are measured on the parameters of `model`, if there is one. Every step has the
        same keys and types, since trainers add them up by those of the first micro-batch.
        """
        if self.grad_share and model is None:
            raise InputError("grad_share needs the model whose gradients it is to measure")
        terms = terms if self.has_started or not training else []
        losses = [term.comparison(term.predicted, term.partner) for term in terms]
        total = zero = base.new_zeros(())
        for term, (values, _) in zip(terms, losses, strict=True):
            if self.reduction == "token":
                lengths = term.predicted.mask.sum(1) if term.lengths is None else term.lengths
                values = values * lengths
            if term.scale:
                total = total + term.scale * values.sum()

        weight, probe = self.weight, Probe()
        if training and terms and self._is_measured():
            probe.measure(terms[0], total, base, model)
        if self.grad_share:  # A moving λ would make validation losses incomparable.
            weight = self.monitor.weight_for(self.grad_share) if training else 0.0
        weighted = weight * total if weight else zero
        logs: Logs = {"ot_weighted": weighted.detach(), "ot_loss": zero, "ot_unconverged": zero}
        logs["ot_sentences"] = len(losses[0].value) if losses else 0
        if losses:
            logs["ot_loss"] = losses[0].value.detach().sum()
            missed = pad_sequence([~loss.converged for loss in losses]).any(1)
            logs["ot_unconverged"] = missed.sum().to(zero.dtype)
        if training and self.diagnostics_interval:
            logs |= step_logs(probe, self.update, float(weight * self.has_started))
        return base + weighted, logs

    def _is_measured(self) -> bool:
        """Every interval; and for λ's sake at the term's updates 1, 2, 4, ..., when all changes."""
        interval, count = self.diagnostics_interval, self.update + 1 - self.start_update
        is_early = count < interval and count.bit_count() == 1
        if self.grad_share and (is_early or "tried" not in self.monitor.memory):
            return True
        return interval > 0 and (self.update + 1) % interval == 0
