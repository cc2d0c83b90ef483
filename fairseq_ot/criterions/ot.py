"""Cross-entropy plus λ · Σ OT: all that the OT criterions have in common."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from fairseq import metrics
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions import diagnostics
from fairseq_ot.criterions.base import Criterion, Logs, Sample, log_total, option
from fairseq_ot.criterions.monitor import Monitor, step_logs
from fairseq_ot.decoding.embeddings import averaged_embeddings
from fairseq_ot.decoding.geometry import centred
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, Tokens, embedding_table, run_model
from fairseq_ot.errors import TrainingError
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.losses import TransportLoss, transport_loss
from fairseq_ot.transport.problem import Method

# fairseq inspects these types at run time, to build the flags.
Features: Any = ChoiceEnum(["hidden", "embedding"])
Reduction: Any = ChoiceEnum(["sentence", "token"])
Cost: Any = ChoiceEnum(list(COSTS))


def weight_option(default: float) -> Any:
    return option(default, "weight of the OT term; 0 gives stock training")


def reduction_option(default: str) -> Any:
    return option(default, "count each sentence's OT once, or once for each of its target tokens")


def features_option(default: str) -> Any:
    return option(default, "compare hidden states, or probability-averaged embeddings")


@dataclass
class OTConfig(LabelSmoothedCrossEntropyCriterionConfig):
    ot_weight: float = weight_option(0.1)
    ot_reduction: Reduction = reduction_option("sentence")
    ot_features: Features = features_option("hidden")
    ot_cost: Cost = option("cosine", "ground cost between two token vectors")
    ot_layer: int = option(
        FINAL_LAYER, "Transformer layer whose states are compared, from 1; -1 is the final features"
    )
    ot_start_update: int = option(0, "train this many updates before adding the OT term")
    ot_detach_reference: bool = option(
        False, "send no gradient into the side that the predictions are compared with"
    )
    ot_center: bool = option(False, "subtract each side's mean over the batch before comparing")
    ot_grad_share: float = option(
        0.0, "set the weight so that the term's gradient is this share of the cross-entropy's"
    )
    ot_diagnostics_interval: int = option(
        200, "updates between measurements of what the term is doing; 0 turns them off"
    )


@dataclass
class Batch:
    """The teacher-forced pass over one batch, and the token vectors that it offers."""

    forward: ForwardPass
    target: Tensor
    mask: Tensor
    lprobs: Tensor

    def states(self, layer: int) -> Tokens:
        """The decoder's states after reading the reference."""
        return Tokens(self.forward.decoder_states(layer), self.mask)

    def reference_embeddings(self) -> Tokens:
        return Tokens(embedding_table(self.forward.decoder)(self.target), self.mask)

    def averaged(self, lprobs: Tensor, mask: Tensor) -> Tokens:
        """The target embeddings, averaged under each position's distribution."""
        table = embedding_table(self.forward.decoder).weight
        if lprobs.size(-1) < len(table):  # --output-dictionary-size
            table = table[: lprobs.size(-1)]
        return Tokens(averaged_embeddings(lprobs, table, mask), mask)


class Term(NamedTuple):
    """weight · Σ OT(predicted, partner), whose sentences are the `rows` of the batch."""

    weight: float
    predicted: Tokens
    partner: Tokens
    rows: Tensor | slice = slice(None)


class OTCriterion(Criterion):
    """A subclass says which token vectors are compared, and by which solver."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        self.monitor = Monitor()
        # Our own `reduce_metrics` is called on the class, so the sums reach the monitor this way.
        reduce_metrics = task.reduce_metrics

        def observing(logging_outputs: list[Logs], criterion: Any) -> None:
            reduce_metrics(logging_outputs, criterion)
            if criterion is self:
                self.monitor.observe(logging_outputs)

        task.reduce_metrics = observing

    def see_optimizer(self, optimizer: Any) -> None:
        self.monitor.store_in(optimizer)

    def check_flags(self) -> None:
        cfg = self.cfg
        self.require("ot_weight", 0)
        self.require("ot_start_update", 0)
        self.require_sentences()
        if cfg.ot_layer != FINAL_LAYER:
            self.require("ot_layer", 1)
        if not self.uses_hidden_states:
            self.refuse_if_set("ot_layer", f"to --ot-features {cfg.ot_features}")
        self.require("ot_grad_share", 0)
        self.require("ot_diagnostics_interval", 1 if cfg.ot_grad_share else 0)
        if cfg.ot_grad_share:
            self.refuse_if_set("ot_weight", "with --ot-grad-share, which sets it")
            if self._run_config is not None and self._run_config.optimization.use_bmuf:
                self.refuse_if_set("ot_grad_share", "with --use-bmuf, whose workers share no logs")

    @property
    def uses_hidden_states(self) -> bool:
        return self.cfg.ot_features == "hidden"

    @property
    def total_weight(self) -> float:
        """λ as the flags give it, summed over the terms."""
        return self.cfg.ot_weight

    @property
    def has_started(self) -> bool:
        """Whether this update's loss has the term."""
        return self.total_weight > 0 and self.num_updates >= self.cfg.ot_start_update

    @property
    def method(self) -> Method:
        raise NotImplementedError

    def check_model(self, batch: Batch) -> None:
        """Refuse a model that the term cannot work on, even while the term is still delayed."""
        if self.uses_hidden_states:
            batch.states(self.cfg.ot_layer)
        elif self.cfg.ot_features == "embedding":
            embedding_table(batch.forward.decoder)
        if self.cfg.ot_grad_share and not diagnostics.can_measure_gradients(batch.forward.model):
            raise TrainingError(
                "--ot-grad-share cannot measure gradients under --checkpoint-activations; "
                "use --ot-weight"
            )

    def terms(self, batch: Batch) -> list[Term]:
        """The OT terms of a batch. The first is the one that the logs show as `ot_loss`."""
        raise NotImplementedError

    def teacher_forced(self, model: Any, sample: Sample) -> tuple[Batch, Tensor, Logs]:
        """The pass over the reference, with its cross-entropy and logs."""
        forward = run_model(model, sample["net_input"])
        target = model.get_targets(sample, forward.net_output)
        lprobs = model.get_normalized_probs(forward.net_output, log_probs=True)
        batch = Batch(forward, target, target.ne(self.padding_idx), lprobs)
        return batch, *self.cross_entropy(lprobs, target)

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        batch, cross_entropy, logs = self.teacher_forced(model, sample)
        self.check_model(batch)
        # Validation always has the term, so that its loss is one function of the weights.
        terms = self.terms(batch) if self.has_started or not model.training else []
        losses = [self.compare(term.predicted, term.partner) for term in terms]
        weighted, weight = self._weighted_sum(terms, losses, batch), self.total_weight

        probe = diagnostics.Probe()
        if model.training and terms and self._is_measured():
            with probe.trying():
                sides = terms[0].predicted, terms[0].partner
                diagnostics.measure_states(probe, *sides, losses[0], self.compare, self.as_vectors)
                diagnostics.measure_gradients(probe, model, weighted / weight, cross_entropy)
        if self.cfg.ot_grad_share:
            # A moving λ would make validation losses incomparable.
            weight = self.monitor.weight_for(self.cfg.ot_grad_share) if model.training else 0.0
            weighted = weighted * (weight / self.total_weight)
        if model.training and self.cfg.ot_diagnostics_interval:
            logs |= step_logs(probe, self.num_updates, weight * self.has_started)
        return cross_entropy + weighted, logs | _term_logs(losses, weighted)

    def compare(self, predicted: Tokens, partner: Tokens) -> TransportLoss:
        """OT between the model's side and the side that it should match."""
        if self.cfg.ot_detach_reference:
            partner = Tokens(partner.vectors.detach(), partner.mask)
        x, y = (centred(side) if self.cfg.ot_center else side for side in (predicted, partner))
        return self.distance(x, y)

    def distance(self, x: Tokens, y: Tokens) -> TransportLoss:
        return transport_loss(x.vectors, y.vectors, x.mask, y.mask, self.cfg.ot_cost, self.method)

    def as_vectors(self, side: Tokens) -> Tokens:
        """A side as the diagnostics' cosine should see it."""
        return side

    def scored(self, tokens: Tokens) -> Tokens:
        """Target-side vectors without the ignored prefix."""
        return Tokens(self.past_prefix(tokens.vectors), self.past_prefix(tokens.mask))

    def _is_measured(self) -> bool:
        """Every interval; and for λ's sake at the term's updates 1, 2, 4, ..., when all changes."""
        interval, share = self.cfg.ot_diagnostics_interval, self.cfg.ot_grad_share
        count = self.num_updates + 1 - self.cfg.ot_start_update
        is_early = count < interval and count.bit_count() == 1
        if share and (is_early or not self.monitor.has_tried):
            return True
        return interval > 0 and (self.num_updates + 1) % interval == 0

    def _weighted_sum(self, terms: list[Term], losses: list[TransportLoss], batch: Batch) -> Tensor:
        total = batch.lprobs.new_zeros(())
        for term, loss in zip(terms, losses, strict=True):
            values = loss.value
            if self.cfg.ot_reduction == "token":
                values = values * self.past_prefix(batch.mask)[term.rows].sum(1)
            if term.weight:
                total = total + term.weight * values.sum()
        return total

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)
        total = partial(log_total, logging_outputs)
        solved, loss = total("ot_sentences"), total("loss")
        for name in ("ot_loss", "ot_unconverged"):
            # A weight of 0 keeps steps without the term out of the averages.
            metrics.log_scalar(name, total(name) / (solved or 1), solved, round=4)
        share = total("ot_weighted") / loss if loss else 0.0
        metrics.log_scalar("ot_share", share, abs(loss), round=6)


def require_source(batch: Batch, what: str, cure: str) -> None:
    if batch.forward.source is None:
        raise TrainingError(f"{what} needs an encoder, and a language model has none; {cure}")


def require_equal_widths(what: str, encoder: int, decoder: int, cure: str) -> None:
    if encoder != decoder:
        raise TrainingError(
            f"OT needs equal widths, but the {what} are {encoder} wide in the encoder and "
            f"{decoder} in the decoder; {cure}"
        )


def require_comparable_embeddings(batch: Batch) -> None:
    model: Any = batch.forward.model
    widths = (embedding_table(coder).embedding_dim for coder in (model.encoder, model.decoder))
    cure = "give --encoder-embed-dim and --decoder-embed-dim the same value"
    require_equal_widths("embeddings", next(widths), next(widths), cure)


def _term_logs(losses: list[TransportLoss], weighted: Tensor) -> Logs:
    """Every key on every step: the trainer sums only the keys of the first micro-batch.

    The types stay the same too, because workers sum tensors and numbers in separate buffers.
    """
    zero = weighted.new_zeros(())
    logs = {"ot_weighted": weighted.detach(), "ot_loss": zero, "ot_unconverged": zero}
    if losses:
        converged = torch.stack([loss.converged for loss in losses]).all(0)
        logs["ot_loss"] = losses[0].value.detach().sum()
        logs["ot_unconverged"] = (~converged).sum().to(zero.dtype)
    return {**logs, "ot_sentences": len(losses[0].value) if losses else 0}
