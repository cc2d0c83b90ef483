"""The base loss plus λ · Σ OT, for a subclass that says only what is compared."""

import math
from functools import partial
from typing import Any

import torch
from fairseq import metrics
from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Sample, log_mean
from fairseq_ot.criterions.flags import OTConfig
from fairseq_ot.decoding.parallel import record_parallel
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.decoding.states import is_checkpointed, log_probabilities
from fairseq_ot.decoding.words import Words
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Comparison, Identity, Objective, Term
from fairseq_ot.objectives.monitor import Logs, log_total
from fairseq_ot.transport.costs import Cost


class OTCriterion(Criterion):
    """Write `terms`, and register the class with a config: see docs/library.md."""

    def __init__(self, cfg: Any, task: Any) -> None:
        if not issubclass(getattr(type(self), "__dataclass") or object, OTConfig):
            raise TrainingError(
                f"register {type(self).__name__} with dataclass=OTConfig or a child"
            )
        super().__init__(cfg, task)
        cfg, self._can_measure = self.cfg, True
        schedule = cfg.ot_start_update, cfg.ot_grad_share, cfg.ot_diagnostics_interval
        self.objective = Objective(cfg.ot_weight, cfg.ot_reduction, *schedule)
        self.monitor = self.objective.monitor
        if self.run_config is not None and self.run_config.optimization.use_bmuf:
            cfg.refuse("with --use-bmuf, whose workers share no logs", "ot_grad_share")

    def terms(self, run: Pass) -> list[Term]:
        """The OT terms of a batch. The logs and the diagnostics describe the first."""
        raise NotImplementedError

    def comparison(self, cost: Cost | None = None) -> Comparison:
        """The comparison that the flags describe. A `cost` takes the place of --ot-cost."""
        cfg = self.cfg
        method = Identity() if cfg.ot_plan == "identity" else cfg.solver()
        cost = cfg.ot_cost if cost is None else cost
        return Comparison(method, cost, cfg.ot_center, cfg.ot_detach_reference)

    def check_task(self) -> None:
        self.targets.require_sentences()
        if self.targets.is_parallel:
            self.targets.require_parallel()

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = self.objective.update = num_updates

    def run(self, model: Any, sample: Sample) -> Pass:
        """The model's own pass, with the loss that stock fairseq would give it."""
        if not self.targets.is_parallel:
            forward, words = self.read_reference(model, sample)
            assert words.labels is not None
            target, score = words.labels.target, partial(self.cross_entropy, words)
            mask = self.targets.compared(target.ne(self.padding_idx))
            return Pass(forward, self.cfg, mask, self.targets, target, words, score)
        forward, parallel = record_parallel(model, sample)
        target, lprobs = parallel.target, log_probabilities(parallel.logits)
        nll = -lprobs.gather(2, target[:, :, None])[:, :, 0].where(parallel.scored, 0).sum()
        words, base = Words(lambda: lprobs), parallel.loss(lprobs, nll, nll)
        return Pass(forward, self.cfg, parallel.movable, self.targets, target, words, lambda: base)

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        run = self.run(model, sample)
        if model.training and not self.has_trained:
            self._try_out(run)
        # Validation always has the terms, so that its logs are one function of the weights.
        terms = self.terms(run) if self.objective.has_started or not run.training else []
        total, logs = self._add(run, terms, run.training)
        # fairseq picks the best checkpoint by the validation loss, so the terms stay out of that.
        return total if run.training else run.loss, logs | {"ot_total": total.detach()}

    def _add(self, run: Pass, terms: list[Term], training: bool) -> tuple[Tensor, Logs]:
        measured = run.forward.model if self._can_measure else None
        loss, logs = self.objective(run.loss, terms, measured, training)
        if terms and run.training:
            self.cfg.refuse(f"here: {type(self).__name__} never reads it", *self.cfg.unread)
        return loss, run.logs | logs

    def _try_out(self, run: Pass) -> None:
        """Refuse at the first step what would fail once a delayed term starts."""
        # fairseq's activation checkpointing allows one backward pass, and only by `backward`.
        self._can_measure = not any(map(is_checkpointed, run.forward.model.modules()))
        if self.objective.grad_share and not self._can_measure:
            raise TrainingError(
                "--ot-grad-share cannot measure gradients under --checkpoint-activations; "
                "use --ot-weight"
            )
        if not self.objective.has_started:
            run.score()  # As on any other step before the start, whatever the terms ask for.
            devices = [run.target.device] if run.target.is_cuda else []
            with torch.no_grad(), torch.random.fork_rng(devices):
                self._add(run, self.terms(run), training=False)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)
        for name in ("ot_loss", "ot_unconverged"):
            log_mean(logging_outputs, name, "ot_sentences", digits=4)
        keys = "ot_weighted", "ot_total", "sample_size"
        term, total, size = (log_total(logging_outputs, key) for key in keys)
        metrics.log_scalar("ot_term", term / (size or 1) / math.log(2), size, round=4)
        metrics.log_scalar("ot_share", term / total if total else 0.0, abs(total), round=6)
