"""Each source state predicts the words that OT matches it with, and one head looks at them.

    loss = cross-entropy + λ Σ P · (C − α log A)

C and the plan P are those of `objectives/lexical.py`, with a mass of 1 for each target token.
A is the first cross-attention head of the last decoder layer.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum
from torch.nn import functional

from fairseq_ot.criterions.flags import Cost, OTConfig, Reduction, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.lexical import lexical_sides, log_attention
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.objectives import Term, Tokens
from fairseq_ot.objectives.lexical import Matcher, Vocabulary
from fairseq_ot.transport.losses import TransportLoss

Plan: Any = ChoiceEnum(["transport", "one-sided"])
_LIKELIHOOD = "to lexical_ot, whose cost is the likelihood of a word"


@dataclass
class LexicalOTConfig(OTConfig):
    ot_weight: float = option(0.5, "weight of the term; 0 gives stock training", 0)
    ot_attention_weight: float = option(0.6, "weight of the attention's part within the term", 0)
    ot_position_weight: float = option(Matcher.position_weight, "cost of matching far places", 0)
    ot_epsilon: float = option(Matcher.epsilon, "weight of the plan's entropy", above=0)
    ot_tolerance: float = option(Matcher.tolerance, "marginal error of a solved plan", above=0)
    ot_plan: Plan = option("transport", "one-sided drops the source's marginal, to show OT's part")
    ot_reduction: Reduction = option("token", "count each sentence's OT once, or once per token")
    ot_cost: Cost = option("cosine", unused=_LIKELIHOOD)
    ot_center: bool = option(False, unused=_LIKELIHOOD)
    ot_detach_reference: bool = option(False, unused=_LIKELIHOOD)
    ot_layer: int = option(-1, unused="to lexical_ot, which reads the encoder's final states")

    def check(self) -> None:
        super().check()
        if self.ot_plan == "one-sided":
            self.refuse("to --ot-plan one-sided, which solves nothing", "ot_tolerance")


@register_criterion("lexical_ot", dataclass=LexicalOTConfig)
class LexicalOTCriterion(OTCriterion):
    """OT between the encoder's states and the reference's words."""

    def check_task(self) -> None:
        self.targets.require_in_order()
        super().check_task()

    def terms(self, run: Pass) -> list[Term]:
        cfg, one_sided = self.cfg, self.cfg.ot_plan == "one-sided"
        source, table = lexical_sides(run.forward)
        words = Tokens(functional.embedding(run.target, table), run.mask)
        matcher = Matcher(cfg.ot_position_weight, cfg.ot_epsilon, cfg.ot_tolerance, one_sided)
        match = partial(matcher, vocabulary=Vocabulary.of_batch(table, run.target, run.mask))
        own = match(source, words)

        def predicting(source: Tokens, partner: Tokens) -> TransportLoss:
            matching = own if partner is words else match(source, partner)  # for the diagnostics
            return matching.total(matching.costs)

        def attending(source: Tokens, partner: Tokens) -> TransportLoss:
            return own.total(-log_attention(run.forward))

        lengths = run.mask.sum(1)
        terms = [Term(source, words, predicting, 1.0, lengths)]
        if cfg.ot_attention_weight:
            terms.append(Term(source, words, attending, cfg.ot_attention_weight, lengths))
        return terms
