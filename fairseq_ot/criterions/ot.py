"""The base loss plus λ · Σ OT, for a subclass that says only what is compared."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from fairseq import metrics
from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Moment, Sample, log_mean
from fairseq_ot.criterions.flags import OTConfig, flag
from fairseq_ot.criterions.schedule import Schedule
from fairseq_ot.decoding.noise import DoubledPass, doubled
from fairseq_ot.decoding.parallel import record_parallel
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.decoding.states import is_checkpointed, log_probabilities
from fairseq_ot.decoding.words import Words
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Comparison, Identity, Objective, Term, Tokens
from fairseq_ot.objectives.comparison import SYMMETRIC_KL
from fairseq_ot.objectives.diagnostics import Probe
from fairseq_ot.objectives.monitor import Logs, log_total
from fairseq_ot.patches.checkpoints import Saved
from fairseq_ot.transport.costs import Cost

logger = logging.getLogger(__name__)

_RDROP = Comparison(Identity(), SYMMETRIC_KL)


class OTCriterion(Criterion):
    """Write `terms`, and register the class with a config: see docs/library.md."""

    _has_compared = False

    def __init__(self, cfg: Any, task: Any) -> None:
        if not issubclass(getattr(type(self), "__dataclass") or object, OTConfig):
            raise TrainingError(
                f"register {type(self).__name__} with dataclass=OTConfig or a child"
            )
        super().__init__(cfg, task)
        cfg, self._can_measure = self.cfg, True
        # fairseq-validate builds us from a checkpoint's config. Only a whole one has sentence_avg.
        if self.run_config is not None and "sentence_avg" in self.run_config.criterion:
            cfg.follow(self.run_config.criterion)
        schedule = cfg.ot_start_update, cfg.ot_grad_share, cfg.ot_diagnostics_interval
        fade = cfg.ot_fade_updates or 0
        self.objective = Objective(cfg.ot_weight, cfg.ot_reduction, *schedule, fade_updates=fade)
        self.monitor = self.objective.monitor
        self.start: Schedule = Schedule(cfg, self.objective)
        if self.targets.is_parallel:
            cfg.refuse("to non-autoregressive models", "rdrop_weight")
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

    def record(self) -> dict[str, Any]:
        return super().record() | self.start.state

    def resume(self, saved: Saved) -> bool:
        before = self.cfg.objective_flags()
        saved = replace(saved, flags=self.cfg.follow(saved.flags))
        for name, value in self.cfg.objective_flags().items():
            if value != before[name] and self.run_config is not None:
                self.run_config.criterion[name] = value  # for the checkpoints to come
                logger.info("keeping %s %g, as %s was trained", flag(name), value, saved.path)
        self.start.restore(saved.record, saved.flags.get("ot_fade_updates"))
        return super().resume(saved)

    def moment(self) -> Moment:
        objective, weight = self.objective, self.objective.current_weight
        kind = objective.is_active, bool(weight), self.reads_twice()
        return Moment(kind, weight, objective.step_logs(Probe()), objective.is_measured)

    def reads_twice(self) -> bool:
        """Whether this training update runs each sentence twice, with different noise."""
        return bool(self.cfg.rdrop_weight)

    def run(self, model: Any, sample: Sample) -> Pass:
        """The model's own pass, with the loss that stock fairseq would give it."""
        if model.training and self.reads_twice():
            # In one call, since DistributedDataParallel expects one for each backward.
            return DoubledPass.of(self._run(model, doubled(sample)))
        return self._run(model, sample)

    def _run(self, model: Any, sample: Sample) -> Pass:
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
        # First, since it needs the whole distributions, which the terms can then share.
        rdrop = self._rdrop(run)
        if model.training and not self.has_trained:
            self._try_out(run)
        # Validation always has the terms, so that its logs are one function of the weights.
        terms = self.terms(run) if self.objective.is_active or not run.training else []
        total, logs = self._add(run, terms, run.training)
        if rdrop is not None:
            total, logs["rdrop_loss"] = total + self.cfg.rdrop_weight * rdrop, rdrop.detach()
        # fairseq picks the best checkpoint by the validation loss, so the terms stay out of that.
        return total if run.training else run.loss, logs | {"ot_total": total.detach()}

    def require_noise(self, first: Tokens, second: Tokens) -> None:
        """Refuse two passes that agree. Only the first that are compared are looked at."""
        if not self._has_compared and torch.allclose(first.vectors, second.vectors):
            fault = "the two passes agree, so comparing them adds nothing; raise --dropout"
            # Word dropout may miss a batch.
            if self.start.is_new_run and not getattr(self.cfg, "ot_word_dropout", 0):
                raise TrainingError(fault)
            logger.warning(fault)
        self._has_compared = True

    def _rdrop(self, run: Pass) -> Tensor | None:
        """The symmetric KL between the two passes, summed over tokens (Liang et al. 2021)."""
        if not (self.cfg.rdrop_weight and isinstance(run, DoubledPass)):
            return None
        first, second = run.twins
        self.require_noise(first, second)
        return (_RDROP(first, second).value * first.mask.sum(1)).sum()

    def _add(self, run: Pass, terms: list[Term], training: bool) -> tuple[Tensor, Logs]:
        measured = run.forward.model if self._can_measure else None
        passes = 2 if isinstance(run, DoubledPass) else 1
        loss, logs = self.objective(
            run.loss, terms, measured, training, passes=passes, held_weight=self.held
        )
        if terms and run.training:
            self.cfg.refuse(f"here: {type(self).__name__} never reads it", *self.cfg.unread)
        return loss, run.logs | logs

    def _try_out(self, run: Pass) -> None:
        """Refuse at the first step what would fail once a delayed term starts."""
        # fairseq's activation checkpointing allows one backward pass, and only by `backward`.
        self._can_measure = not any(map(is_checkpointed, run.forward.model.modules()))
        if self.objective.grad_share and not self._can_measure:
            self.start.refuse_share("cannot measure gradients under --checkpoint-activations")
        if not self.objective.is_active:
            run.score()  # As on any other step before the start, whatever the terms ask for.
            devices = [run.target.device] if run.target.is_cuda else []
            with torch.no_grad(), torch.random.fork_rng(devices):
                self._add(run, self.terms(run), training=False)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)
        for name in ("ot_loss", "ot_unconverged"):
            log_mean(logging_outputs, name, "ot_sentences", digits=4)
        if any("rdrop_loss" in logs for logs in logging_outputs):
            log_mean(logging_outputs, "rdrop_loss", "ntokens", math.log(2), digits=4)
        keys = "ot_weighted", "ot_total", "sample_size"
        term, total, size = (log_total(logging_outputs, key) for key in keys)
        metrics.log_scalar("ot_term", term / (size or 1) / math.log(2), size, round=4)
        metrics.log_scalar("ot_share", term / total if total else 0.0, abs(total), round=6)
