"""Order-agnostic training of non-autoregressive models: see docs/criterions.md."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Moment, Sample, log_mean
from fairseq_ot.criterions.flags import Config, OptionalInt, Plan, diagnostics_interval, option
from fairseq_ot.decoding.parallel import ParallelPass, run_parallel
from fairseq_ot.decoding.states import is_checkpointed, log_probabilities
from fairseq_ot.objectives.diagnostics import Probe
from fairseq_ot.objectives.monitor import Logs, Monitor, step_logs
from fairseq_ot.transport.order_agnostic import (
    ITERATIONS,
    MAX_NGRAMS,
    STEP,
    Matching,
    match,
    token_costs,
)

_IN_ORDER = "to non-autoregressive models"


@dataclass
class OrderAgnosticConfig(Config):
    ot_floor: float = option(
        0.065, "matched words under this probability add nothing to the loss", 0, 0.99
    )
    ot_ngrams: int = option(
        2, "match runs of 1 to this many words, to keep the local word order", 1, MAX_NGRAMS
    )
    ot_ce_share: float = option(
        0.1, "share of ordinary cross-entropy; 1 gives stock nat_loss", 0, 1
    )
    ot_plan: Plan = option("transport", "identity moves no word, to show what OT adds")
    ot_step: float = option(STEP, "IPOT's proximal step", above=0)
    ot_iterations: int = option(ITERATIONS, "IPOT's iterations", 1)
    ot_start_update: OptionalInt = option(
        None,
        "train this many updates with cross-entropy alone first (default: none when fine-tuning, "
        "else half of the run)",
        0,
    )
    ot_diagnostics_interval: int = diagnostics_interval()
    glancing: float = option(
        0.0, "reference words shown to the decoder for each that it misses", 0, 1
    )
    ignore_prefix_size: int = option(0, unused=_IN_ORDER)
    report_accuracy: bool = option(False, unused=_IN_ORDER, harmless=True)

    def check(self) -> None:
        if self.ot_ce_share == 1:
            matching = "ot_floor", "ot_ngrams", "ot_plan", "ot_step", "ot_iterations"
            self.refuse("to --ot-ce-share 1, which matches nothing", *matching, "ot_start_update")
        if self.ot_plan == "identity":
            self.refuse("to --ot-plan identity, which solves nothing", "ot_step", "ot_iterations")


@register_criterion("order_agnostic", dataclass=OrderAgnosticConfig)
class OrderAgnosticCriterion(Criterion):
    """`nat_loss`, with each position scored against the reference word that OT gives it."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        self.monitor = Monitor()
        if self.cfg.ot_ce_share == 1:  # Nothing is matched, so there is nothing to wait for.
            self.start.resume(0)

    def check_task(self) -> None:
        self.targets.require_parallel()

    @property
    def matching(self) -> Matching:
        cfg = self.cfg
        is_identity = cfg.ot_plan == "identity"
        return Matching(cfg.ot_floor, cfg.ot_ngrams, cfg.ot_step, cfg.ot_iterations, is_identity)

    def moment(self) -> Moment:
        share, interval = self._share(training=True), self.cfg.ot_diagnostics_interval
        if not interval:
            return Moment(share)
        is_due = bool(share) and (self.num_updates + 1) % interval == 0
        return Moment(share, logs=step_logs(Probe(), self.num_updates, share), is_measured=is_due)

    def _share(self, training: bool) -> float:
        """Validation always has the matching, so that its loss is one function of the weights."""
        has_started = self.num_updates >= self.start.update or not training
        return 1 - self.cfg.ot_ce_share if has_started else 0.0

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        run = run_parallel(model, sample, self.cfg.glancing if model.training else 0.0)
        lprobs = log_probabilities(run.logits)
        costs = token_costs(lprobs, run.target)
        own = costs.diagonal(dim1=1, dim2=2)
        nll = own.where(run.scored, 0).sum()

        share = self._share(model.training)
        words, change, counts = nll, None, nll.new_zeros(len(_COUNTS))
        if share:
            matched = match(costs, run.target, run.movable, self.matching)
            change = matched.value.sum() - own.where(run.movable, 0).sum()
            words = nll + share * change
            by_sentence = (
                *(matched.value.detach(), matched.moved, matched.dropped, run.movable.sum(1)),
                *(~matched.converged, run.has_target),
            )
            counts = torch.stack([count.to(nll.dtype) for count in by_sentence]).sum(1)
        loss, logs = run.loss(lprobs, words, nll)
        if share and not model.training:
            logs["loss"] = self._measure(costs, run) + run.length_weight * logs["length"]
        if model.training and self.cfg.ot_diagnostics_interval:
            is_due = self.moment().is_measured
            probe = Probe.blank(is_due)
            if change is not None and is_due and not any(map(is_checkpointed, model.modules())):
                term = (1 - run.smoothing) * change  # what the loss has over nat_loss, at share 1
                probe.measure(None, term, loss - share * term, model)
            logs |= step_logs(probe, self.num_updates, share)
        return loss, logs | dict(zip(_COUNTS, counts, strict=True))

    def _measure(self, costs: Tensor, run: ParallelPass) -> Tensor:
        """The words' validation loss: matched, with none that costs more than one at the floor.

        Cross-entropy rises as the model improves. The training loss would not do either, since it
        makes a word under the floor free, and so favours a model that knows nothing.
        """
        capped = costs.detach().clamp(max=self.matching.largest_kept_cost)
        return match(capped, run.target, run.movable, replace(self.matching, floor=0)).value.sum()

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)
        log_mean(logging_outputs, "ot_loss", "ot_tokens", math.log(2))
        log_mean(logging_outputs, "ot_moved", "ot_tokens")
        log_mean(logging_outputs, "ot_dropped", "ot_tokens")
        log_mean(logging_outputs, "ot_unconverged", "ot_sentences")


_COUNTS = ("ot_loss", "ot_moved", "ot_dropped", "ot_tokens", "ot_unconverged", "ot_sentences")
