"""OT between the predictive distributions of two passes over the reference.

With the identity for a plan, this is R-Drop (Liang et al. 2021).
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import Sample
from fairseq_ot.criterions.flags import Cost, IPOTConfig, Reduction, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.noise import clean_lprobs, doubled, dropping_words
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.decoding.words import Words
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Term, Tokens
from fairseq_ot.objectives.comparison import SYMMETRIC_KL

logger = logging.getLogger(__name__)

Features: Any = ChoiceEnum(["distribution"])
_KL = "to --ot-features distribution, whose cost is the symmetric KL"


@dataclass
class ConsistencyConfig(IPOTConfig):
    ot_weight: float = option(1.0, "weight of the term; 0 gives stock training", 0)
    ot_reduction: Reduction = option("token", "count each sentence's OT once, or once per token")
    ot_teacher: bool = option(False, "make the second pass without noise or gradient")
    ot_word_dropout: float = option(0.0, "probability of zeroing an input token's embedding", 0, 1)
    # Stored configs hold these.
    ot_features: Features = option("distribution")
    ot_cost: Cost = option("cosine", unused=_KL)
    ot_center: bool = option(False, unused=_KL)
    ot_layer: int = option(-1, unused=_KL)
    ot_temperature: float = option(1.0, unused="to consistency, which samples nothing")
    ot_detach_reference: bool = option(False, unused="to consistency, which has --ot-teacher")


@dataclass
class TwoPasses(Pass):
    partner: Tensor


@register_criterion("consistency", dataclass=ConsistencyConfig)
class ConsistencyCriterion(OTCriterion):
    """Asks the model for the same predictions whatever its dropout."""

    _has_compared = False

    def check_task(self) -> None:
        self.targets.require_in_order()
        self.targets.require_sentences()

    def run(self, model: Any, sample: Sample) -> Pass:
        noise = dropping_words(model, self.cfg.ot_word_dropout * model.training)
        if not (model.training and self.objective.has_started):
            with noise:
                return super().run(model, sample)
        if self.cfg.ot_teacher:
            partner = clean_lprobs(model, sample["net_input"])
            with noise:
                return TwoPasses(**vars(super().run(model, sample)), partner=partner)
        # One call on a doubled batch, since DistributedDataParallel expects one for each backward.
        with noise:
            both = super().run(model, doubled(sample) | {"net_input": doubled(sample["net_input"])})
        first, second = both.words.lprobs.unflatten(0, (-1, 2)).unbind(1)
        base = both.loss / 2, {key: value / 2 for key, value in both.logs.items()}
        half = replace(both, mask=both.mask[::2], words=Words(lambda: first), score=lambda: base)
        return TwoPasses(**vars(half), partner=second)

    def terms(self, run: Pass) -> list[Term]:
        if not isinstance(run, TwoPasses):  # Without noise, as in validation, the term is 0.
            return []
        if not self._has_compared and torch.allclose(run.words.lprobs, run.partner):
            fault = "the two passes agree, so the term is 0; raise --dropout or --ot-word-dropout"
            if self.start.is_new_run and not self.cfg.ot_word_dropout:  # which may miss a batch
                raise TrainingError(fault)
            logger.warning(fault)
        self._has_compared = True
        partner = Tokens(run.partner, run.mask)
        return [Term(run.distributions(), partner, self.comparison(SYMMETRIC_KL))]
