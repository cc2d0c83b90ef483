"""A rollout whose gradient also reaches the choice of its tokens.

A drawn token's one-hot vector becomes one_hot + p − stop_gradient(p), with p the distribution that
it was drawn from. The value stays, and the gradient of the next input flows into p, and from there
back through all earlier steps. That needs every step's graph, so the tape cannot serve it.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fairseq_ot.decoding.states import ForwardPass, embedding_table
from fairseq_ot.decoding.steppers import RecurrentStepper
from fairseq_ot.decoding.transformer import TransformerStepper


class StraightThroughStepper(RecurrentStepper):
    """`was_drawn()` says which of the latest step's tokens are the model's own, as (n,) bool."""

    def __init__(
        self,
        forward: ForwardPass,
        rows: Tensor,
        width: int,
        *,
        temperature: float,
        was_drawn: Callable[[], Tensor],
    ) -> None:
        super().__init__(forward, rows, width)
        self._table = embedding_table(forward.decoder)
        self._temperature, self._was_drawn = temperature or 1, was_drawn

    @staticmethod
    def supports(decoder: nn.Module) -> bool:
        """The decoders whose caches are known to be right in training mode."""
        return RecurrentStepper.supports(decoder) or TransformerStepper.supports(decoder)

    def step(self, prefix: Tensor) -> Tensor:
        if not self._features:
            return super().step(prefix)
        zero = self._zero_with_gradient(len(prefix)).unsqueeze(1)
        with self._table.register_forward_hook(lambda _, __, fed: fed + zero.to(fed.dtype)):
            return super().step(prefix)

    def _zero_with_gradient(self, count: int) -> Tensor:
        """(p − stop_gradient(p)) @ embeddings, (count, D), for the tokens about to be fed."""
        logits = self._decoder.output_layer(self._features[-1][:count]).float()
        logits[:, self._decoder.dictionary.pad()] = -torch.inf
        table = self._table.weight.detach()[: logits.size(1)]
        averaged = (logits / self._temperature).softmax(1).to(table.dtype) @ table
        return (averaged - averaged.detach()) * self._was_drawn()[:count, None]
