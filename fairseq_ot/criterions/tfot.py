"""Teacher-forcing OT (Chen et al. 2019; TFOT and TFOT-c in Li et al. 2020)."""

from dataclasses import dataclass

import torch
from fairseq.criterions import register_criterion

from fairseq_ot.criterions.base import option
from fairseq_ot.criterions.ipot import IPOTConfig, IPOTCriterion
from fairseq_ot.criterions.ot import (
    Batch,
    Features,
    Term,
    features_option,
    require_comparable_embeddings,
    require_source,
)
from fairseq_ot.decoding.states import Tokens


@dataclass
class TFOTConfig(IPOTConfig):
    ot_features: Features = features_option("embedding")
    ot_source_weight: float = option(
        0.0, "weight of a second OT term, between the predictions and the source's embeddings"
    )


@register_criterion("tfot", dataclass=TFOTConfig)
class TFOTCriterion(IPOTCriterion):
    """OT between the teacher-forced predictions and the reference."""

    config_type = TFOTConfig

    def check_flags(self) -> None:
        super().check_flags()
        self.require("ot_source_weight", 0)
        if self.cfg.ot_grad_share:
            self.refuse_if_set("ot_source_weight", "with --ot-grad-share, which weighs one term")
        if self.cfg.ot_plan == "identity":
            self.refuse_if_set("ot_source_weight", "to --ot-plan identity")
        if self.uses_hidden_states:
            self.refuse_if_set("ot_source_weight", "to --ot-features hidden")
            self.require_shifted_inputs()
        else:
            self.refuse_if_set("ot_temperature", "to tfot on embeddings, which samples nothing")

    @property
    def reruns_decoder(self) -> bool:
        return self.uses_hidden_states

    @property
    def total_weight(self) -> float:
        return self.cfg.ot_weight + self.cfg.ot_source_weight

    def check_model(self, batch: Batch) -> None:
        super().check_model(batch)
        if self.cfg.ot_source_weight:
            require_source(batch, "--ot-source-weight", "leave it out")
            require_comparable_embeddings(batch)

    def terms(self, batch: Batch) -> list[Term]:
        if self.uses_hidden_states:
            predicted = self.scored(self._states_after_predictions(batch))
        else:
            predicted = self.scored(batch.averaged(batch.lprobs, batch.mask))
        terms = [Term(self.cfg.ot_weight, predicted, self.reference(batch))]
        if self.cfg.ot_source_weight:
            source = batch.forward.source_embeddings()
            terms.append(Term(self.cfg.ot_source_weight, predicted, source))
        return terms

    def _states_after_predictions(self, batch: Batch) -> Tokens:
        """One prediction per reference position (equation 3), read by the decoder in one pass."""
        given = batch.forward.inputs[:, : self.ignore_prefix_size + 1]
        predictions = self.draw(batch, self.past_prefix(batch.lprobs.detach())[:, :-1])
        inputs = torch.cat([given, predictions], 1).masked_fill(~batch.mask, self.padding_idx)
        return Tokens(batch.forward.reread(inputs, self.cfg.ot_layer), batch.mask)
