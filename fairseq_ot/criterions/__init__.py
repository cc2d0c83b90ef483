"""The criterions. Checkpoints store their class names, so those names never change."""

from fairseq_ot.criterions import (  # noqa: F401
    consistency,
    mixer,
    raml,
    scheduled_sampling,
    sfot,
    sinkhorn_divergence,
    spg,
    tfot,
)

__all__: list[str] = []
