"""How a task lays out its targets: which tokens are the model's to choose, and in what order."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.tasks.denoising import DenoisingTask
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask
from torch import Tensor

from fairseq_ot.decoding.states import NOT_IN_ORDER
from fairseq_ot.errors import TrainingError


@dataclass
class Targets:
    task: Any
    ignored: int
    """Leading tokens without a loss: --ignore-prefix-size."""

    def __post_init__(self) -> None:
        # speech_to_text keeps its settings in a file.
        speech = getattr(getattr(self.task, "data_cfg", None), "config", {})
        framed = speech.get("prepend_bos_and_append_tgt_lang_tag")
        has_bos = framed or self._setting("prepend_bos") or isinstance(self.task, DenoisingTask)
        has_tag = any(target for _, target in (self._setting("langtoks") or {}).values())
        has_tag = has_tag and not self._setting("lang_tok_replacing_bos_eos")
        # Leading tokens that decoding forces, such as a language tag, are never sampled or edited.
        self.given = max(self.ignored, int(bool(has_bos or has_tag)))
        is_mbart = isinstance(self.task, TranslationFromPretrainedBARTTask)
        self.has_closing_tag = bool(is_mbart or framed or self._setting("add_lang_token"))
        self.is_parallel = hasattr(self.task, "inject_noise")

    def sentence(self, real: Tensor) -> Tensor:
        """The (B, T) mask of real tokens, less a language tag that follows the EOS."""
        return real & (real.flip(1).cumsum(1).flip(1) > 1) if self.has_closing_tag else real

    def compared(self, real: Tensor) -> Tensor:
        """`sentence`, less the ignored prefix."""
        mask = self.sentence(real)
        return mask & (mask.cumsum(1) > self.ignored) if self.ignored else mask

    def given_mask(self, target: Tensor) -> Tensor | None:
        """True at the tokens of a (B, T) `target` that are given; None if there are none."""
        if not self.given:
            return None
        return (torch.arange(target.size(1), device=target.device) < self.given).expand_as(target)

    def require_in_order(self) -> None:
        """Refuse the task of the non-autoregressive models."""
        if self.is_parallel:
            raise TrainingError(NOT_IN_ORDER)

    def require_shifted(self) -> None:
        """Refuse batches whose decoder input is not a start token and then the target."""
        for name in ("left_pad_target", "add_bos_token"):
            if self._setting(name) in (True, "True"):
                raise TrainingError(
                    f"this criterion feeds the decoder its own tokens, which "
                    f"--{name.replace('_', '-')} would put out of place; leave that flag out"
                )

    def require_sentences(self, *, ending_at_eos: bool = False) -> None:
        """Refuse a language-modelling task whose samples are not single sentences."""
        if self._setting("sample_break_mode") not in (None, "eos"):
            raise TrainingError("this criterion works on sentences; add --sample-break-mode eos")
        if ending_at_eos and self.has_closing_tag:
            raise TrainingError(
                "this criterion's samples end at EOS, so the model would not learn the language "
                "tag that this task puts after it; use sfot, scheduled_sampling or raml"
            )

    def require_parallel(self) -> None:
        """Refuse a task that does not hide words for a model to predict all at once."""
        if self._setting("noise") not in ("full_mask", "random_mask"):
            raise TrainingError(
                "to train a non-autoregressive model with this criterion, add --task "
                "translation_lev, with --noise full_mask (or random_mask for CMLM)"
            )

    def _setting(self, name: str) -> Any:
        """A setting of the task, old-style or not; None if it has no such setting."""
        settings = getattr(self.task, "args", None) or getattr(self.task, "cfg", None)
        value = getattr(settings, name, None)
        return getattr(value, "value", value)
