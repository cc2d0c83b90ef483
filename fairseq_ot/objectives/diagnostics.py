"""What the OT term is doing, measured on one micro-batch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairseq_ot.objectives.comparison import SYMMETRIC_KL, Term
from fairseq_ot.objectives.tokens import Tokens, mean_cosine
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

    def measure(
        self,
        term: Term | None,
        total: Tensor,
        base: Tensor,
        model: nn.Module | None,
        passes: int = 1,
    ) -> None:
        """Survives a lack of memory: a trainer would drop the batch and have the next measured."""
        self.tries = 1.0
        try:
            if term is not None:
                self._measure_states(term, passes)
            if model is not None and total.requires_grad:
                squares = [_squared_gradient(loss, model) for loss in (total, base)]
                if all(map(math.isfinite, squares)):  # Half precision may overflow.
                    self.ot_gradient, self.ce_gradient = squares
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            self.out_of_memory = 1.0

    @torch.no_grad()
    def _measure_states(self, term: Term, passes: int) -> None:
        """How alike each side's vectors are, and whether OT tells a partner from its neighbour."""
        predicted, partner, compare = term[:3]
        if (count := len(predicted.mask)) <= passes:
            return
        sums, are_logarithms = [], getattr(compare, "cost", None) == SYMMETRIC_KL
        for vectors, mask in (predicted, partner):
            side = Tokens(vectors.exp() if are_logarithms else vectors, mask)
            sums.append(count * mean_cosine(side).item())
        neighbour = Tokens(partner.vectors.roll(passes, 0), partner.mask.roll(passes, 0))
        sums += [compare(predicted, side).value.sum().item() for side in (partner, neighbour)]
        if all(map(math.isfinite, sums)):
            self.sentences = float(count)
            self.cosine, self.partner_cosine, self.own, self.other = sums


def _squared_gradient(loss: Tensor, model: nn.Module) -> float:
    """One more backward pass, which touches neither `.grad` nor DDP's hooks."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with without_autocast(loss.device):
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        norms = [each.float().norm() for each in gradients if each is not None]
        return torch.stack(norms).norm().item() ** 2
