"""How a rollout chooses its tokens."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ot.decoding.choice import draw_tokens


class Step(NamedTuple):
    """What a policy sees when it chooses the token at `position` for n sentences."""

    position: int | Tensor
    """In a captured step, a tensor of one entry."""
    rows: Tensor
    """(n,) their rows in the batch."""
    history: Tensor
    """(n, position) the tokens chosen so far. In a captured step, other columns follow them."""
    logits: Tensor
    """(n, V), without gradient."""

    def column(self, table: Tensor) -> Tensor:
        """This position's entries, (n,), of a table that begins with these sentences."""
        if isinstance(self.position, int):
            return table[: len(self.logits), self.position]
        return table.index_select(1, self.position)[:, 0]


Policy = Callable[[Step], Tensor]
Guide = Callable[[Step, Tensor, Tensor, Tensor | None], Tensor]
"""Draws in the model's place, given the references, which tokens are guided, and random numbers."""

_TABLES = ("target", "given", "guided", "uniform")


@dataclass(frozen=True)
class Draw:
    """The policy of every criterion: a token is drawn from the model, or is the reference's.

    It is made of tables, with a row for each decoded sentence and a column for each position. So
    a graph can run it on any batch, which it could not do with a closure.
    """

    target: Tensor
    pad: int
    temperature: float = 1.0
    given: Tensor | None = None
    """True where the reference's token is taken."""
    reference_share: float | Tensor = 0.0
    """The probability of taking it elsewhere."""
    guide: Guide | None = None
    guided: Tensor | None = None
    uniform: Tensor | None = None
    """The draws' random numbers, if they were made ahead."""
    own: list[Tensor] | None = None
    """If there is a list, each step adds which of its tokens were drawn."""

    @property
    def tables(self) -> dict[str, Tensor]:
        return {name: table for name in _TABLES if (table := getattr(self, name)) is not None}

    @property
    def rule(self) -> Hashable:
        """All that decides its operators, once it is drawn ahead."""
        return self.pad, self.temperature, self.guide, tuple(self.tables)

    def with_tables(self, change: Callable[[str, Tensor], Tensor]) -> "Draw":
        tables: dict = {name: change(name, table) for name, table in self.tables.items()}
        return replace(self, **tables)

    def drawn_ahead(self) -> "Draw":
        """With the random numbers of all steps, in two launches."""
        shape, device = self.target.shape, self.target.device
        uniform = torch.rand(shape, device=device) if self.temperature else None
        return replace(
            self, given=self._mixed(self.given, shape), reference_share=0, uniform=uniform
        )

    def __call__(self, step: Step) -> Tensor:
        uniform = None if self.uniform is None else step.column(self.uniform)[:, None]
        if self.guide is None or self.guided is None:
            drawn = draw_tokens(step.logits, self.temperature, self.pad, uniform)
        else:
            target = self.target[: len(step.logits)]
            drawn = self.guide(step, target, step.column(self.guided), uniform)
        given = self._mixed(None if self.given is None else step.column(self.given), drawn.shape)
        if self.own is not None:
            self.own.append(torch.ones_like(drawn, dtype=torch.bool) if given is None else ~given)
        return drawn if given is None else torch.where(given, step.column(self.target), drawn)

    def _mixed(self, given: Tensor | None, shape: torch.Size) -> Tensor | None:
        if not (isinstance(self.reference_share, Tensor) or self.reference_share):
            return given
        taken = torch.rand(shape, device=self.target.device) < self.reference_share
        return taken if given is None else given | taken


def fed_tokens(chosen: Tensor, pad: int, eos: int) -> Tensor:
    """A finished sentence may be handed its reference's padding, which a decoder would mask."""
    return chosen.long().masked_fill(chosen == pad, eos)
