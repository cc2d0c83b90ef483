"""Cross-entropy plus λ · Σ OT: all that the three OT criterions have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from fairseq import metrics
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Logs, Sample, option
from fairseq_ot.decoding.embeddings import averaged_embeddings
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, Tokens, embedding_table, run_model
from fairseq_ot.errors import TrainingError
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.losses import TransportLoss

# fairseq inspects these types at run time, to build the flags.
Features: Any = ChoiceEnum(["hidden", "embedding"])
Reduction: Any = ChoiceEnum(["sentence", "token"])
Cost: Any = ChoiceEnum(list(COSTS))


def features_option(default: str) -> Any:
    return option(default, "compare hidden states, or probability-averaged embeddings")


@dataclass
class OTConfig(LabelSmoothedCrossEntropyCriterionConfig):
    ot_weight: float = option(0.1, "weight of the OT term; 0 gives stock training")
    ot_reduction: Reduction = option(
        "sentence", "count each sentence's OT once, or once for each of its target tokens"
    )
    ot_features: Features = features_option("hidden")
    ot_cost: Cost = option("cosine", "ground cost between two token vectors")
    ot_layer: int = option(
        FINAL_LAYER, "Transformer layer whose states are compared, from 1; -1 is the final features"
    )
    ot_start_update: int = option(0, "train this many updates before adding the OT term")
    ot_detach_reference: bool = option(
        False, "send no gradient into the side that the predictions are compared with"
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
    """weight · Σ OT over the sentences `rows` of the batch."""

    weight: float
    loss: TransportLoss
    rows: Tensor | slice = slice(None)


class OTCriterion(Criterion):
    """A subclass says which token vectors are compared, and by which solver."""

    def check_flags(self) -> None:
        cfg = self.cfg
        self.require("ot_weight", 0)
        self.require("ot_start_update", 0)
        self.require_sentences()
        if cfg.ot_layer != FINAL_LAYER:
            self.require("ot_layer", 1)
        if not self.uses_hidden_states:
            self.refuse_if_set("ot_layer", "to --ot-features embedding")

    @property
    def uses_hidden_states(self) -> bool:
        return self.cfg.ot_features == "hidden"

    @property
    def is_weighted(self) -> bool:
        return self.cfg.ot_weight > 0

    def check_model(self, batch: Batch) -> None:
        """Refuse a model that the term cannot work on, even while the term is still delayed."""
        if self.uses_hidden_states:
            batch.states(self.cfg.ot_layer)
        else:
            embedding_table(batch.forward.decoder)

    def terms(self, batch: Batch) -> list[Term]:
        """The OT terms of a batch. The first is the one that the logs show as `ot_loss`."""
        raise NotImplementedError

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        forward = run_model(model, sample["net_input"])
        target = model.get_targets(sample, forward.net_output)
        lprobs = model.get_normalized_probs(forward.net_output, log_probs=True)
        loss, logs = self.cross_entropy(lprobs, target)
        batch = Batch(forward, target, target.ne(self.padding_idx), lprobs)
        self.check_model(batch)
        # Validation always has the term, so that its loss is one function of the weights.
        started = self.is_weighted and self.num_updates >= self.cfg.ot_start_update
        terms = self.terms(batch) if started or not model.training else []
        weighted = self._weighted_sum(terms, batch)
        return loss + weighted, logs | _term_logs(terms, weighted)

    def compare(
        self, solver: Callable[..., TransportLoss], predicted: Tokens, other: Tokens
    ) -> TransportLoss:
        """OT between the model's side and the side that it should match."""
        vectors = other.vectors.detach() if self.cfg.ot_detach_reference else other.vectors
        return solver(predicted.vectors, vectors, predicted.mask, other.mask, cost=self.cfg.ot_cost)

    def scored(self, tokens: Tokens) -> Tokens:
        """Target-side vectors without the ignored prefix."""
        return Tokens(self.past_prefix(tokens.vectors), self.past_prefix(tokens.mask))

    def _weighted_sum(self, terms: list[Term], batch: Batch) -> Tensor:
        total = batch.lprobs.new_zeros(())
        for term in terms:
            values = term.loss.value
            if self.cfg.ot_reduction == "token":
                values = values * self.past_prefix(batch.mask)[term.rows].sum(1)
            if term.weight:
                total = total + term.weight * values.sum()
        return total

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        super().reduce_metrics(logging_outputs)

        def total(key: str) -> float:
            return float(sum(log.get(key, 0) for log in logging_outputs))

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


def _term_logs(terms: list[Term], weighted: Tensor) -> Logs:
    """Every key on every step: the trainer sums only the keys of the first micro-batch.

    The types stay the same too, because workers sum tensors and numbers in separate buffers.
    """
    zero = weighted.new_zeros(())
    logs = {"ot_weighted": weighted.detach(), "ot_loss": zero, "ot_unconverged": zero}
    if terms:
        converged = torch.stack([term.loss.converged for term in terms]).all(0)
        logs["ot_loss"] = terms[0].loss.value.detach().sum()
        logs["ot_unconverged"] = (~converged).sum().to(zero.dtype)
    return {**logs, "ot_sentences": len(terms[0].loss.value) if terms else 0}
