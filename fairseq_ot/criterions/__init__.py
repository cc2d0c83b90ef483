"""The criterions, and what it takes to write one. Checkpoints store their class names."""

from fairseq_ot.criterions import (  # noqa: F401
    consistency,
    cross_entropy,
    lexical_ot,
    mixer,
    order_agnostic,
    raml,
    scheduled_sampling,
    sfot,
    sinkhorn_divergence,
    spg,
    tfot,
)
from fairseq_ot.criterions.flags import IPOTConfig, OTConfig, SinkhornConfig, option
from fairseq_ot.criterions.lexical_ot import lexical_terms
from fairseq_ot.criterions.ot import OTCriterion
from fairseq_ot.decoding.passes import Pass

__all__ = [
    "IPOTConfig",
    "OTConfig",
    "OTCriterion",
    "Pass",
    "SinkhornConfig",
    "lexical_terms",
    "option",
]
