"""OT between the predictive distributions of two passes over the reference.

With the identity for a plan, this is R-Drop (Liang et al. 2021).
"""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from torch import Tensor

from fairseq_ot.criterions.base import Sample
from fairseq_ot.criterions.flags import Cost, IPOTConfig, Reduction, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.noise import DoubledPass, clean_lprobs, dropping_words
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.objectives import Term, Tokens
from fairseq_ot.objectives.comparison import SYMMETRIC_KL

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

    def check(self) -> None:
        super().check()
        if self.ot_teacher:
            self.refuse("with --ot-teacher, whose second pass has no dropout", "rdrop_weight")


@dataclass
class TaughtPass(Pass):
    teacher: Tensor


@register_criterion("consistency", dataclass=ConsistencyConfig)
class ConsistencyCriterion(OTCriterion):
    """Asks the model for the same predictions whatever its dropout."""

    def check_task(self) -> None:
        self.targets.require_in_order()
        self.targets.require_sentences()

    def reads_twice(self) -> bool:
        return super().reads_twice() or (self.objective.is_active and not self.cfg.ot_teacher)

    def run(self, model: Any, sample: Sample) -> Pass:
        is_taught = model.training and self.objective.is_active and self.cfg.ot_teacher
        teacher = clean_lprobs(model, sample["net_input"]) if is_taught else None
        with dropping_words(model, self.cfg.ot_word_dropout * model.training):
            run = super().run(model, sample)
        return run if teacher is None else TaughtPass(**vars(run), teacher=teacher)

    def terms(self, run: Pass) -> list[Term]:
        if isinstance(run, TaughtPass):
            first, second = run.distributions(), Tokens(run.teacher, run.mask)
        elif isinstance(run, DoubledPass):
            first, second = run.twins
        else:  # Without noise, as in validation, the term is 0.
            return []
        self.require_noise(first, second)
        is_doubled = isinstance(run, DoubledPass)
        return [Term(first, second, self.comparison(SYMMETRIC_KL), spans_passes=is_doubled)]
