"""What every criterion of ours shares: the update count, flag checks and the cross-entropy."""

import functools
import math
from dataclasses import field, fields
from enum import Enum
from typing import Any, ClassVar, Optional

import torch
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    label_smoothed_nll_loss,
)
from torch import Tensor

from fairseq_ot.criterions.resume import run_config, warn_of_changed_flags
from fairseq_ot.decoding.states import require_rerunnable
from fairseq_ot.errors import TrainingError

Sample = dict[str, Any]
Logs = dict[str, Any]
Result = tuple[Tensor, int, Logs]

# fairseq cannot make a flag of a field whose type is written `float | None`.
OptionalFloat = Optional[float]  # noqa: UP045
OptionalInt = Optional[int]  # noqa: UP045


def option(default: Any, help: str) -> Any:
    """A config field with its help text."""
    return field(default=default, metadata={"help": help})


class Criterion(LabelSmoothedCrossEntropyCriterion):
    """Label-smoothed cross-entropy that knows the trainer's update count.

    A criterion has no parameters, so its checkpoints decode without the plugin.
    """

    config_type: ClassVar[type]

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        # A plain dataclass: omegaconf takes tens of microseconds for each lookup.
        self.cfg = self.config_type(
            **{f.name: _plain(getattr(cfg, f.name)) for f in fields(self.config_type)}
        )
        self.num_updates = 0
        self._run_config = run_config(cfg)
        self._has_trained = False
        self._check_run()
        self.check_flags()
        self._follow_updates(task)

    @property
    def reruns_decoder(self) -> bool:
        """Whether the decoder runs again after the model's own forward pass."""
        return False

    def check_flags(self) -> None:
        """Refuse settings that cannot work, whatever the model."""

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        """The loss, summed over sentences, and the log entries other than the batch's sizes."""
        raise NotImplementedError

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> Result:
        if not reduce:
            raise TrainingError(f"{type(self).__name__} has no per-token loss; use reduce=True")
        if self.reruns_decoder:
            require_rerunnable(model)
        if model.training and not self._has_trained:
            self._has_trained = True
            warn_of_changed_flags(self.cfg, self._run_config)
        loss, logs = self.compute(model, sample)
        nsentences = sample["target"].size(0)
        sample_size = nsentences if self.sentence_avg else sample["ntokens"]
        sizes = {"ntokens": sample["ntokens"], "nsentences": nsentences, "sample_size": sample_size}
        return loss, sample_size, {"loss": loss.data, **sizes, **logs}

    def set_num_updates(self, num_updates: int) -> None:
        """Called for you under fairseq's trainer; call it yourself in a loop of your own."""
        self.num_updates = num_updates

    def see_optimizer(self, optimizer: Any) -> None:
        """Called before each training step under fairseq's trainer."""

    def cross_entropy(self, lprobs: Tensor, target: Tensor) -> tuple[Tensor, Logs]:
        """The summed loss of (B, T, V) `lprobs` at the (B, T) `target` tokens that are not pad."""
        # Not flattened: behind a view, an OT term's gradient could not be added to in place.
        lprobs, target = self.past_prefix(lprobs), self.past_prefix(target)
        loss, nll_loss = label_smoothed_nll_loss(lprobs, target, self.eps, self.padding_idx)
        logs = {"nll_loss": nll_loss.data}
        if self.report_accuracy:
            real = target.ne(self.padding_idx)
            logs["n_correct"] = (lprobs.argmax(-1).eq(target) & real).sum().item()
            logs["total"] = real.sum().item()
        return loss, logs

    def past_prefix(self, by_position: Tensor) -> Tensor:
        """(B, T, ...) without the positions that --ignore-prefix-size leaves out."""
        # Even a slice of everything would cost a copy in the backward pass.
        return by_position[:, self.ignore_prefix_size :] if self.ignore_prefix_size else by_position

    def keep_prefix(self, position: int, chosen: Tensor, reference: Tensor) -> Tensor:
        """An ignored prefix, such as a language tag, is given to the model and never sampled."""
        return reference if position < self.ignore_prefix_size else chosen

    def require(
        self, name: str, low: float, high: float = math.inf, *, above: bool = False
    ) -> None:
        """Refuse a setting outside [low, high], or (low, high] if it must be `above` low."""
        value = getattr(self.cfg, name)
        if math.isfinite(value) and (value > low if above else value >= low) and value <= high:
            return
        wanted = f"above {low:g}" if above else f"at least {low:g}"
        limit = f" and at most {high:g}" if math.isfinite(high) else ""
        raise TrainingError(f"{_flag(name)} is {value:g}; give a finite value {wanted}{limit}")

    def refuse_if_set(self, name: str, reason: str) -> None:
        """Refuse a flag that would have no effect."""
        if getattr(self.cfg, name) != getattr(self.config_type, name):
            raise TrainingError(f"{_flag(name)} does not apply {reason}; leave it out")

    def task_setting(self, name: str) -> Any:
        """A setting of the task, old-style or not; None if it has no such setting."""
        settings = getattr(self.task, "args", None) or getattr(self.task, "cfg", None)
        return _plain(getattr(settings, name, None))

    def require_shifted_inputs(self) -> None:
        """Refuse batches whose decoder input is not a start token and then the target."""
        for name in ("left_pad_target", "add_bos_token"):
            if self.task_setting(name) in (True, "True"):
                raise TrainingError(
                    f"this criterion feeds the decoder its own tokens, which {_flag(name)} "
                    "would put out of place; leave that flag out"
                )

    def require_sentences(self) -> None:
        """Refuse a language-modelling task whose samples are not single sentences."""
        if self.task_setting("sample_break_mode") not in (None, "eos"):
            raise TrainingError("this criterion works on sentences; add --sample-break-mode eos")

    def _check_run(self) -> None:
        run = self._run_config
        if run is not None and run.distributed_training.ddp_backend == "fully_sharded":
            raise TrainingError(
                "this criterion reads parameters that --ddp-backend fully_sharded frees after "
                "the forward pass; use pytorch_ddp"
            )

    def _follow_updates(self, task: Any) -> None:
        """fairseq tells the task and the model the update count, but never the criterion.

        Counting calls would be wrong under --update-freq and after a resume.
        """
        train_step = task.train_step

        @functools.wraps(train_step)
        def counting(
            sample: Sample,
            model: Any,
            criterion: Any,
            optimizer: Any,
            update_num: int,
            *args: Any,
            **kwargs: Any,
        ) -> Result:
            self.set_num_updates(update_num)
            self.see_optimizer(optimizer)
            try:
                return train_step(sample, model, criterion, optimizer, update_num, *args, **kwargs)
            except TrainingError as error:
                # The trainer would take an Exception for a crash, and save the whole model.
                raise SystemExit(error.code) from None

        task.train_step = counting


def log_total(logs: list[Logs], key: str) -> float:
    return float(sum(log.get(key, 0) for log in logs))


def log_probabilities(logits: Tensor) -> Tensor:
    """In float32, as fairseq's own are."""
    return logits.log_softmax(-1, dtype=torch.float32)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value
