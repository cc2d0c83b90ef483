"""Each source state predicts the words that OT matches it with, and one head looks at them.

    loss = cross-entropy + λ Σ P · (C − α log A)

C and the plan P are those of `objectives/lexical.py`, with a mass of 1 for each target token.
A is the first cross-attention head of the last decoder layer.
"""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from fairseq_ot.criterions.flags import Cost, OptionalInt, OTConfig, Reduction, option
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.criterions.schedule import FADE_EPOCHS
from fairseq_ot.decoding.lexical import guided_attention, lexical_sides
from fairseq_ot.decoding.passes import Pass
from fairseq_ot.objectives import Lexical, Term

Plan: Any = ChoiceEnum(["transport", "one-sided"])
_LIKELIHOOD = "to lexical_ot, whose cost is the likelihood of a word"
_DEFAULT = Lexical()


@dataclass
class LexicalOTConfig(OTConfig):
    ot_weight: float = option(0.5, "weight of the term at first; 0 gives stock training", 0)
    ot_fade_updates: OptionalInt = option(
        None,
        "updates over which λ falls to 0; 0 keeps it (default: half of the run, and at most "
        f"{FADE_EPOCHS} epochs)",
        0,
        was=0,
    )
    ot_finetune_share: float = option(
        0.1,
        "the --ot-grad-share of a run that starts from a trained model; 0 keeps the weight",
        0,
        was=0.0,
    )
    ot_attention_weight: float = option(
        _DEFAULT.attention_weight, "weight of the attention's part within the term", 0
    )
    ot_position_weight: float = option(_DEFAULT.position_weight, "cost of matching far places", 0)
    ot_position_length: int = option(
        _DEFAULT.position_length,
        "under this many source tokens, the position weight shrinks in proportion; 0 keeps it",
        0,
        was=0,
    )
    ot_summary_ratio: float = option(
        _DEFAULT.summary_ratio,
        "a source over this many times as long as its target may leave tokens out; 0 lets none",
        0,
        was=0.0,
    )
    ot_epsilon: float = option(_DEFAULT.epsilon, "weight of the plan's entropy", above=0)
    ot_tolerance: float = option(_DEFAULT.tolerance, "marginal error of a solved plan", above=0)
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
        if self.given & {"ot_weight", "ot_grad_share"} and self.ot_finetune_share:
            self.refuse("with --ot-weight or --ot-grad-share, which set λ", "ot_finetune_share")


def lexical_terms(run: Pass, lexical: Lexical = _DEFAULT) -> list[Term]:
    """The terms of `lexical_ot`, for any criterion to add to its own."""
    source, table = lexical_sides(run.forward)
    attention = guided_attention(run.forward) if lexical.attention_weight else None
    return lexical.terms(source, run.target, run.mask, table, attention)


@register_criterion("lexical_ot", dataclass=LexicalOTConfig)
class LexicalOTCriterion(OTCriterion):
    """OT between the encoder's states and the reference's words."""

    def check_task(self) -> None:
        self.targets.require_in_order()
        super().check_task()

    def terms(self, run: Pass) -> list[Term]:
        cfg = self.cfg
        weights = cfg.ot_attention_weight, cfg.ot_position_weight, cfg.ot_position_length
        plan = cfg.ot_summary_ratio, cfg.ot_epsilon, cfg.ot_tolerance, cfg.ot_plan == "one-sided"
        return lexical_terms(run, Lexical(*weights, *plan))
