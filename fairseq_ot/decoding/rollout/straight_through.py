"""A rollout whose gradient also reaches the choice of its tokens.

A drawn token's one-hot vector becomes one_hot + p − stop_gradient(p), with p the distribution that
it was drawn from. The value stays, and the gradient of the next input flows into p, and from there
back through all earlier steps. That needs every step's graph, so the tape cannot serve it.
"""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from fairseq_ot.decoding.rollout.steppers import RecurrentStepper, Stepper
from fairseq_ot.decoding.rollout.transformer.eager import UnrolledTransformerStepper
from fairseq_ot.decoding.states import ForwardPass, embedding_table


class StraightThroughStepper(Stepper):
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
        self._decoder = forward.decoder
        is_recurrent = RecurrentStepper.supports(forward.decoder)
        stepper_type = RecurrentStepper if is_recurrent else UnrolledTransformerStepper
        self._stepper = stepper_type(forward, rows, width)
        self._latest: Tensor | None = None
        self._table = embedding_table(forward.decoder)
        self._temperature, self._was_drawn = temperature or 1, was_drawn

    @classmethod
    def fits(cls, forward: ForwardPass) -> bool:
        """The decoders whose caches are known to be right in training mode."""
        return RecurrentStepper.fits(forward) or UnrolledTransformerStepper.fits(forward)

    def step(self, prefix: Tensor) -> Tensor:
        with ExitStack() as hooks:
            if self._latest is not None:
                zero = self._zero_with_gradient(self._latest[: len(prefix)])

                def add_zero(module: nn.Module, args: object, fed: Tensor) -> Tensor:
                    return fed + zero.to(fed.dtype).view_as(fed)

                hooks.enter_context(self._table.register_forward_hook(add_zero))
            self._latest = self._stepper.step(prefix)
        return self._latest

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        return self._stepper.states(inputs, layer)

    def _zero_with_gradient(self, features: Tensor) -> Tensor:
        """(p − stop_gradient(p)) @ embeddings, (n, D), for the tokens about to be fed."""
        logits = self._decoder.output_layer(features).float()
        logits[:, self._decoder.dictionary.pad()] = -torch.inf
        table = self._table.weight.detach()[: logits.size(1)]
        averaged = (logits / self._temperature).softmax(1).to(table.dtype) @ table
        return (averaged - averaged.detach()) * self._was_drawn()[: len(features), None]
