"""What every criterion of ours shares: its flags, the update count and the cross-entropy."""

import math
from typing import Any

from fairseq import metrics
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    label_smoothed_nll_loss,
)
from torch import Tensor

from fairseq_ot.criterions.hooks import follow_trainer
from fairseq_ot.criterions.resume import run_config, warn_of_changed_flags
from fairseq_ot.decoding.targets import Targets
from fairseq_ot.errors import TrainingError, ending_in_one_line
from fairseq_ot.objectives.monitor import Logs, Monitor, log_total

Sample = dict[str, Any]


class Criterion(LabelSmoothedCrossEntropyCriterion):
    """It has no parameters, so it adds none to a checkpoint."""

    monitor: Monitor | None = None

    def __init__(self, cfg: Any, task: Any) -> None:
        # `register_criterion` leaves the config's class under this name.
        self.cfg = own = getattr(type(self), "__dataclass").checked(cfg)
        super().__init__(
            task, own.sentence_avg, own.label_smoothing, own.ignore_prefix_size, own.report_accuracy
        )
        self.targets = Targets(task, own.ignore_prefix_size)
        self.run_config = run = run_config(cfg)
        self.num_updates, self.has_trained = 0, False
        if run is not None and run.distributed_training.ddp_backend == "fully_sharded":
            raise TrainingError(
                "this criterion reads parameters that --ddp-backend fully_sharded frees after "
                "the forward pass; use pytorch_ddp"
            )
        self.check_task()
        if self.targets.is_parallel:
            unused = ["ignore_prefix_size", "report_accuracy"] + ["sentence_avg"] * own.sentence_avg
            own.refuse("to non-autoregressive models", *unused)
        follow_trainer(self, task)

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
        if model.training and not self.has_trained:
            warn_of_changed_flags(vars(self.cfg), self.run_config)
        loss, logs = self.compute(model, sample)
        self.has_trained |= model.training
        sizes = {"ntokens": sample["ntokens"], "nsentences": sample["target"].size(0)}
        sizes["sample_size"] = sizes["nsentences" if self.sentence_avg else "ntokens"]
        logs = {"loss": loss.data, **sizes, **logs}
        return loss, logs["sample_size"], logs

    def set_num_updates(self, num_updates: int) -> None:
        """Called for you under fairseq's trainer; call it yourself in a loop of your own."""
        self.num_updates = num_updates

    def cross_entropy(self, lprobs: Tensor, target: Tensor) -> tuple[Tensor, Logs]:
        """The summed loss of (B, T, V) `lprobs` at the (B, T) `target` tokens that are not pad."""
        # Behind any view, even of everything, a term's gradient could not be added to in place.
        if skip := self.ignore_prefix_size:
            lprobs, target = lprobs[:, skip:], target[:, skip:]
        loss, nll_loss = label_smoothed_nll_loss(lprobs, target, self.eps, self.padding_idx)
        logs = {"nll_loss": nll_loss.data}
        if self.report_accuracy:
            real = target.ne(self.padding_idx)
            logs |= {"n_correct": (lprobs.argmax(-1).eq(target) & real).sum(), "total": real.sum()}
        return loss, logs

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Logs]) -> None:
        if any("length" in logs for logs in logging_outputs):  # a non-autoregressive model's
            for name in ("loss", "nll_loss", "length"):
                log_mean(logging_outputs, name, "sample_size", math.log(2))
        else:
            super().reduce_metrics(logging_outputs)


def log_mean(logs: list[Logs], name: str, per: str, unit: float = 1.0, digits: int = 3) -> None:
    """Show one sum over another. A step whose `per` is 0 stays out of the averages."""
    count = log_total(logs, per)
    metrics.log_scalar(name, log_total(logs, name) / (count or 1) / unit, count, round=digits)
