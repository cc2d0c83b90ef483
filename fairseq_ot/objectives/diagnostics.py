"""What the OT term is doing, measured on one micro-batch."""

import math
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from fairseq_ot.objectives.comparison import SYMMETRIC_KL, Term
from fairseq_ot.objectives.tokens import Tokens, mean_cosine
from fairseq_ot.transport.problem import without_autocast

# The norm of a sum of sketches is off by about 1 / √(2 · SKETCH), or 6%. A prime spreads a
# matrix's column over all of a sketch's numbers, and a few columns may hold most of a gradient.
SKETCH = 127


@dataclass
class Probe:
    """Sums that the trainer adds up over micro-batches and workers. All 0 if nothing was measured.

    `gradients` holds a `sketch` of the term's and then one of the base loss's, in an update that is
    measured. The four after `sentences` are summed over the sentences.
    """

    gradients: list[float] = field(default_factory=list)
    sentences: float = 0.0
    cosine: float = 0.0
    partner_cosine: float = 0.0
    own: float = 0.0
    other: float = 0.0
    tries: float = 0.0
    out_of_memory: float = 0.0

    @classmethod
    def blank(cls, is_measured: bool) -> "Probe":
        """All micro-batches of an update must log the same keys, even one that measures nothing."""
        return cls([0.0] * 2 * SKETCH * is_measured)

    @property
    def ratio(self) -> float | None:
        """The norm of the term's gradient over that of the base loss, if that was measured."""
        term, base = math.hypot(*self.gradients[:SKETCH]), math.hypot(*self.gradients[SKETCH:])
        return term / base if base else None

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
                gradients = sketch(total, model) + sketch(base, model)
                if all(map(math.isfinite, gradients)):  # Half precision may overflow.
                    self.gradients = gradients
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


def sketch(loss: Tensor, model: nn.Module) -> list[float]:
    """The gradient, folded with fixed random signs into a few numbers, and scaled to its own norm.

    Sketches add up as gradients do (Charikar et al. 2002), so the logs give the norm of a whole
    update's. A sum of norms would grow with the number of micro-batches, since noise cancels
    between them. This is one more backward pass, which touches neither `.grad` nor DDP's hooks.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with without_autocast(loss.device):
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        folded, norms, generator = [], [], Generator(loss.device)
        for seed, gradient in enumerate(gradients):
            if gradient is not None:
                flat = gradient.to_dense().flatten().float()
                flat = functional.pad(flat, (0, -len(flat) % SKETCH))
                coins = torch.empty_like(flat).random_(2, generator=generator.manual_seed(seed))
                folded.append(coins.sub_(0.5).mul_(flat).view(-1, SKETCH).sum(0))
                norms.append(flat.norm())
        whole, norm = torch.stack(folded).sum(0).cpu().double(), torch.stack(norms).norm().item()
        return (functional.normalize(whole, dim=0, eps=1e-300) * norm).tolist()
