"""What the OT term is doing, measured on one micro-batch."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.decoding.geometry import mean_cosine
from fairseq_ot.decoding.states import Tokens, is_checkpointed
from fairseq_ot.transport.losses import TransportLoss
from fairseq_ot.transport.problem import without_autocast


@dataclass
class Probe:
    """Sums that the trainer adds up over micro-batches and workers. All 0 if nothing was measured.

    The first two are squared norms of gradients; the four after `sentences` are summed over them.
    """

    ot_gradient: float = 0.0
    ce_gradient: float = 0.0
    sentences: float = 0.0
    cosine: float = 0.0
    partner_cosine: float = 0.0
    own: float = 0.0
    other: float = 0.0
    tries: float = 0.0
    out_of_memory: float = 0.0

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Survive a lack of memory. The trainer would drop the batch and have the next measured."""
        self.tries = 1.0
        try:
            yield
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            self.out_of_memory = 1.0


def can_measure_gradients(model: Any) -> bool:
    """fairseq's activation checkpointing allows one backward pass, and only by `backward`."""
    return not any(map(is_checkpointed, model.modules()))


def measure_gradients(probe: Probe, model: Any, term: Tensor, cross_entropy: Tensor) -> None:
    """Two more backward passes, which touch neither `.grad` nor DDP's hooks."""
    if not (term.requires_grad and can_measure_gradients(model)):
        return
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with without_autocast(term.device):
        squares = [_squared_norm(loss, parameters) for loss in (term, cross_entropy)]
    if all(map(math.isfinite, squares)):  # Half precision may overflow.
        probe.ot_gradient, probe.ce_gradient = squares


@torch.no_grad()
def measure_states(
    probe: Probe,
    predicted: Tokens,
    partner: Tokens,
    own: TransportLoss,
    compare: Callable[[Tokens, Tokens], TransportLoss],
    as_vectors: Callable[[Tokens], Tokens],
) -> None:
    """How alike each side's vectors are, and whether OT tells a partner from its neighbour."""
    count = len(predicted.mask)
    if count < 2:
        return
    neighbour = Tokens(partner.vectors.roll(1, 0), partner.mask.roll(1, 0))
    sums = [count * mean_cosine(as_vectors(side)).item() for side in (predicted, partner)]
    sums += [loss.value.sum().item() for loss in (own, compare(predicted, neighbour))]
    if all(map(math.isfinite, sums)):
        probe.sentences = float(count)
        probe.cosine, probe.partner_cosine, probe.own, probe.other = sums


def _squared_norm(loss: Tensor, parameters: list[Tensor]) -> float:
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
    norms = [each.float().norm() for each in gradients if each is not None]
    return torch.stack(norms).norm().item() ** 2
