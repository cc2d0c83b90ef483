"""OT between the predictive distributions of two passes over the reference.

With the identity for a plan, this is R-Drop (Liang et al. 2021).
"""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import Logs, Sample, option
from fairseq_ot.criterions.ipot import IPOTConfig, IPOTCriterion
from fairseq_ot.criterions.ot import Batch, Reduction, Term, reduction_option, weight_option
from fairseq_ot.decoding.noise import clean_lprobs, doubled, dropping_words
from fairseq_ot.decoding.states import Tokens

logger = logging.getLogger(__name__)

Features: Any = ChoiceEnum(["distribution"])


@dataclass
class ConsistencyConfig(IPOTConfig):
    ot_weight: float = weight_option(1.0)
    ot_reduction: Reduction = reduction_option("token")
    ot_features: Features = option("distribution", "this criterion compares distributions")
    ot_teacher: bool = option(
        False, "make the second pass without noise or gradient, in place of training on both"
    )
    ot_word_dropout: float = option(
        0.0, "probability of zeroing an input token's embedding in a pass that is trained on"
    )


@dataclass
class TwoPasses(Batch):
    partner_lprobs: Tensor


@register_criterion("consistency", dataclass=ConsistencyConfig)
class ConsistencyCriterion(IPOTCriterion):
    """Asks the model for the same predictions whatever its dropout."""

    config_type = ConsistencyConfig
    _has_compared = False

    def check_flags(self) -> None:
        super().check_flags()
        self.require("ot_word_dropout", 0, 1)
        self.refuse_if_set("ot_temperature", "to consistency, which samples nothing")
        self.refuse_if_set("ot_detach_reference", "to consistency, which has --ot-teacher")

    def teacher_forced(self, model: Any, sample: Sample) -> tuple[Batch, Tensor, Logs]:
        if not model.training:
            return super().teacher_forced(model, sample)
        if not self.has_started:
            return self._noisy(model, sample)
        if self.cfg.ot_teacher:
            partner = clean_lprobs(model, sample["net_input"])
            batch, loss, logs = self._noisy(model, sample)
            return TwoPasses(**vars(batch), partner_lprobs=partner), loss, logs
        # One call on a doubled batch, since DistributedDataParallel expects one for each backward.
        twice = {"net_input": doubled(sample["net_input"]), **doubled({"target": sample["target"]})}
        both, loss, logs = self._noisy(model, twice)
        first, second = both.lprobs.unflatten(0, (-1, 2)).unbind(1)
        batch = TwoPasses(both.forward, both.target[::2], both.mask[::2], first, second)
        return batch, loss / 2, {key: value / 2 for key, value in logs.items()}

    def terms(self, batch: Batch) -> list[Term]:
        if not isinstance(batch, TwoPasses):  # Without noise, as in validation, the term is 0.
            return []
        first, second = (
            self.scored(Tokens(lprobs, batch.mask))
            for lprobs in (batch.lprobs, batch.partner_lprobs)
        )
        if not self._has_compared and torch.allclose(first.vectors, second.vectors):
            logger.warning(
                "the two passes agree, so the second is wasted; raise "
                "--dropout or --ot-word-dropout"
            )
        self._has_compared = True
        return [Term(self.cfg.ot_weight, first, second)]

    def _noisy(self, model: Any, sample: Sample) -> tuple[Batch, Tensor, Logs]:
        with dropping_words(model, self.cfg.ot_word_dropout):
            return super().teacher_forced(model, sample)
