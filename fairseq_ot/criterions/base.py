"""What every criterion of ours shares: its flags, the update count and the cross-entropy."""

import logging
import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from fairseq import metrics
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from torch import Tensor

from fairseq_ot.criterions.resume import record, resume, run_config
from fairseq_ot.criterions.start import Start
from fairseq_ot.decoding.chunks import Labels
from fairseq_ot.decoding.rollout.transformer.attention import keep_cudnn_attention_off
from fairseq_ot.decoding.states import ForwardPass, run_model
from fairseq_ot.decoding.targets import Targets
from fairseq_ot.decoding.words import Words, predicted_words
from fairseq_ot.errors import TrainingError, ending_in_one_line
from fairseq_ot.graphs.capture import without_graphs
from fairseq_ot.objectives.monitor import Logs, Monitor, log_total
from fairseq_ot.patches.table import follow_task

logger = logging.getLogger(__name__)

Sample = dict[str, Any]


class Moment(NamedTuple):
    """All that a training step takes from the number of the update. A replay runs no Python."""

    kind: Hashable = None
    """Steps of one kind run the same operators."""
    number: float = 0.0
    """What moves between them, such as λ. A captured step reads it from `Criterion.held`."""
    logs: Logs = {}  # noqa: RUF012
    """The step's logs that are not tensors, and that move too."""
    is_measured: bool = False
    """Whether it takes diagnostics, which make the host wait."""


class Criterion(LabelSmoothedCrossEntropyCriterion):
    """It has no parameters, so it adds none to a checkpoint."""

    monitor: Monitor | None = None
    held: Tensor | None = None
    """`Moment.number` on the device, during a step that may be captured."""
    updates: Any = None
    """The graphs that stand in for the task's training step, if any do."""
    _has_chunked = False
    # What the patches of the trainer look for, and call.
    is_from_fairseq_ot, record, resume = True, record, resume

    def __init__(self, cfg: Any, task: Any) -> None:
        # `register_criterion` leaves the config's class under this name.
        self.cfg = own = getattr(type(self), "__dataclass").checked(cfg)
        super().__init__(
            task, own.sentence_avg, own.label_smoothing, own.ignore_prefix_size, own.report_accuracy
        )
        self.targets = Targets(task, own.ignore_prefix_size)
        self.run_config = run = run_config(cfg)
        self.num_updates, self.has_trained, self.start = 0, False, Start(own)
        if run is not None and run.distributed_training.ddp_backend == "fully_sharded":
            raise TrainingError(
                "this criterion reads parameters that --ddp-backend fully_sharded frees after "
                "the forward pass; use pytorch_ddp"
            )
        self.check_task()
        if self.targets.is_parallel:
            unused = ["ignore_prefix_size", "report_accuracy"] + ["sentence_avg"] * own.sentence_avg
            own.refuse("to non-autoregressive models", *unused)
        keep_cudnn_attention_off()
        follow_task(self, task)

    @classmethod
    def build_criterion(cls, cfg: Any, task: Any) -> "Criterion":
        with ending_in_one_line():
            return cls(cfg, task)

    def check_task(self) -> None:
        """Refuse a task that the criterion cannot work on, whatever the model."""

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        """The loss, summed over sentences, and the log entries other than the batch's sizes."""
        raise NotImplementedError

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> tuple[Tensor, Any, Logs]:
        if not reduce:
            raise TrainingError(f"{type(self).__name__} has no per-token loss; use reduce=True")
        with without_graphs() if self.cfg.no_cuda_graphs else nullcontext():
            loss, logs = self.compute(model, sample)
        self.has_trained |= model.training
        sentences = sample.get("real_sentences", len(sample["target"]))  # Graphs add spare rows.
        sizes = {"ntokens": sample["ntokens"], "nsentences": sentences}
        sizes["sample_size"] = sizes["nsentences" if self.sentence_avg else "ntokens"]
        logs = {"loss": loss.data, **sizes, **logs}
        return loss, logs["sample_size"], logs

    def set_num_updates(self, num_updates: int) -> None:
        """Called for you under fairseq's trainer; call it yourself in a loop of your own."""
        self.num_updates = num_updates

    def moment(self) -> Moment:
        return Moment()

    @contextmanager
    def holding(self, number: Tensor) -> Iterator[None]:
        self.held = number
        try:
            yield
        finally:
            self.held = None

    def read_reference(self, model: Any, sample: Sample) -> tuple[ForwardPass, Words]:
        """The model's teacher-forced pass, and what it predicts."""
        forward = run_model(model, sample["net_input"], logits=False)
        return forward, self.words(forward, model.get_targets(sample, forward.net_output))

    def words(
        self,
        forward: ForwardPass,
        target: Tensor,
        states: Tensor | None = None,
        trained: Tensor | None = None,
    ) -> Words:
        """What a pass, or other `states` of its decoder, predict of a (B, T) `target`.

        Padding and an ignored prefix have no loss. `trained` leaves out more.
        """
        real = target.ne(self.padding_idx)
        scored = real if trained is None else real & trained
        if self.ignore_prefix_size:
            scored = scored.clone()
            scored[:, : self.ignore_prefix_size].zero_()
        if forward.output_layer is not None and not self._has_chunked:
            self._has_chunked = True
            logger.info("the output layer and its loss are taken in chunks where the terms allow")
        labels = Labels(target, scored, self.eps)
        return predicted_words(
            forward, real, labels, states=states, wants_best=self.report_accuracy
        )

    def cross_entropy(self, words: Words) -> tuple[Tensor, Logs]:
        """The summed loss, with the logs of `label_smoothed_cross_entropy`."""
        assert words.labels is not None
        (loss, nll, best), (target, scored, _) = words.cross_entropy(), words.labels
        logs = {"nll_loss": nll.where(scored, 0).sum()}
        if best is not None:
            logs |= {"n_correct": (best.eq(target) & scored).sum(), "total": scored.sum()}
        return loss, logs

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        _fetch(logging_outputs)
        if any("length" in logs for logs in logging_outputs):  # a non-autoregressive model's
            for name in ("loss", "nll_loss", "length"):
                log_mean(logging_outputs, name, "sample_size", math.log(2))
        else:
            super().reduce_metrics(logging_outputs)


def _fetch(logs: list[Logs]) -> None:
    """Turn a GPU's scalars into numbers, with one wait. Each meter would launch and wait itself."""
    places = [
        (each, name)
        for each in logs
        for name, value in each.items()
        if isinstance(value, Tensor) and value.is_cuda and not value.dim()
    ]
    if places:
        numbers = torch.stack([each[name].double() for each, name in places]).tolist()
        for (each, name), number in zip(places, numbers, strict=True):
            each[name] = number


def log_mean(logs: list[Logs], name: str, per: str, unit: float = 1.0, digits: int = 3) -> None:
    """Show one sum over another. A step whose `per` is 0 stays out of the averages."""
    count = log_total(logs, per)
    metrics.log_scalar(name, log_total(logs, name) / (count or 1) / unit, count, round=digits)
