"""What a decoder's output layer makes of its states, worked out when it is first asked for.

Which way is cheapest depends on what else is wanted. So a criterion asks for its terms first and
for the cross-entropy last, which then comes out of whatever those needed.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.chunks import Labels, Observer, chunked_softmax
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, log_probabilities, product_dtype


class CrossEntropy(NamedTuple):
    loss: Tensor
    """Label-smoothed, and summed over the scored tokens."""
    nll: Tensor
    """(B, T) −log p(target) at the real tokens, without a gradient."""
    best: Tensor | None
    """(B, T) the likeliest words, if they were asked for."""


class Words:
    """A distribution over the vocabulary at each of (B, T) positions, held as a whole."""

    def __init__(
        self, lprobs: Callable[[], Tensor], labels: Labels | None = None, wants_best: bool = False
    ) -> None:
        self._lprobs, self.labels, self._wants_best = lprobs, labels, wants_best
        # Whoever asks first may do so under `no_grad`, and all get the same result.
        self._has_graph = torch.is_grad_enabled()
        self._cross_entropy: CrossEntropy | None = None

    @cached_property
    def lprobs(self) -> Tensor:
        """(B, T, V) log-probabilities."""
        with torch.set_grad_enabled(self._has_graph):
            return self._lprobs()

    def cross_entropy(self) -> CrossEntropy:
        if self._cross_entropy is None:
            labels, lprobs = self.labels, self.lprobs
            assert labels is not None
            with torch.set_grad_enabled(self._has_graph):
                nll = -lprobs.gather(2, labels.target[:, :, None])[:, :, 0]
                loss = labels.loss(nll, lprobs.sum(2), lprobs.size(2))
            best = lprobs.argmax(2) if self._wants_best else None
            self._cross_entropy = CrossEntropy(loss, nll.detach(), best)
        return self._cross_entropy

    def averages(self, table: Tensor) -> Tensor:
        """(B, T, E) Σ p(word) · table[word]. A longer table's last words are never predicted."""
        dtype, table = product_dtype(table), _first(table, self.lprobs.size(2))
        return self.lprobs.exp().to(dtype) @ table.to(dtype)

    def draw(self, temperature: float, pad: int, uniform: Tensor) -> Tensor:
        """(B, T) words, each by its number of the (B, T) `uniform`: see `draw_tokens`."""
        return draw_tokens(self.lprobs, temperature, pad, uniform[:, :, None])


class ChunkedWords(Words):
    """The same from a plain linear layer, with no (B, T, V) tensor unless `lprobs` is read.

    Only the `real` positions mean anything.
    """

    def __init__(
        self,
        states: Tensor,
        layer: tuple[Tensor, Tensor | None],
        real: Tensor,
        labels: Labels | None,
        wants_best: bool,
    ) -> None:
        (weight, bias), dtype = layer, product_dtype(layer[0])
        inputs = states.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
        super().__init__(lambda: log_probabilities(functional.linear(*inputs)), labels, wants_best)
        self._states, self._weight, self._bias = inputs
        self._shape = real.shape
        self._rows = real.flatten().nonzero().squeeze(1) if _skips_padding(real) else None

    @property
    def _is_whole(self) -> bool:
        return "lprobs" in vars(self)

    def cross_entropy(self) -> CrossEntropy:
        if self._cross_entropy is None and not self._is_whole:
            self._pass_over_chunks()
        return super().cross_entropy()

    def averages(self, table: Tensor) -> Tensor:
        if self._is_whole:
            return super().averages(table)
        averages = self._pass_over_chunks(_first(table, len(self._weight)).to(self._weight.dtype))
        assert averages is not None
        return self._unpack(averages)

    def draw(self, temperature: float, pad: int, uniform: Tensor) -> Tensor:
        if self._is_whole:
            return super().draw(temperature, pad, uniform)
        uniform, drawn = self._pack(uniform)[:, None], list[Tensor]()

        def draw(rows: slice, logits: Tensor) -> None:
            drawn.append(draw_tokens(logits, temperature, pad, uniform[rows]))

        self._pass_over_chunks(observers=[draw])
        return self._unpack(torch.cat(drawn))

    def _pass_over_chunks(
        self, table: Tensor | None = None, observers: Sequence[Observer] = ()
    ) -> Tensor | None:
        """The averages of a `table`. The first pass finds the cross-entropy on the way."""
        labels, best = self.labels if self._cross_entropy is None else None, list[Tensor]()
        if labels is not None:
            labels = Labels(self._pack(labels.target), self._pack(labels.scored), labels.smoothing)
            if self._wants_best:
                observers = [*observers, lambda _, logits: best.append(logits.argmax(1))]
        with torch.set_grad_enabled(self._has_graph):
            loss, nll, averages = chunked_softmax(
                self._pack(self._states), self._weight, self._bias, labels, table, observers
            )
        if loss is not None and nll is not None:
            likeliest = self._unpack(torch.cat(best)) if best else None
            self._cross_entropy = CrossEntropy(loss, self._unpack(nll), likeliest)
        return averages

    def _pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self._rows is None else flat.index_select(0, self._rows)

    def _unpack(self, packed: Tensor) -> Tensor:
        if self._rows is not None:
            zeros = packed.new_zeros(self._shape.numel(), *packed.shape[1:])
            packed = zeros.index_copy_(0, self._rows, packed)
        return packed.unflatten(0, self._shape)


def predicted_words(
    forward: ForwardPass,
    real: Tensor,
    labels: Labels | None = None,
    *,
    states: Tensor | None = None,
    wants_best: bool = False,
) -> Words:
    """Those of a forward pass, or of the (B, T, D) `states` that a rereading or rollout gave."""
    if forward.output_layer is not None:
        states = forward.decoder_states(FINAL_LAYER) if states is None else states
        return ChunkedWords(states, forward.output_layer, real, labels, wants_best)
    return Words(lambda: forward.lprobs(states), labels, wants_best)


def _skips_padding(real: Tensor) -> bool:
    """Finding the real rows would make the host wait for a GPU, which computes the padding too."""
    return real.is_cpu


def _first(table: Tensor, words: int) -> Tensor:
    """For --output-dictionary-size. Even a slice of everything would copy its gradient."""
    return table[:words] if words < len(table) else table
