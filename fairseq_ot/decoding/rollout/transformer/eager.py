"""The fast rollouts of fairseq's stock Transformer decoder. Neither makes the host wait."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.rollout.steppers import Stepper
from fairseq_ot.decoding.rollout.transformer.attention import Memory
from fairseq_ot.decoding.rollout.transformer.dropout import INPUT
from fairseq_ot.decoding.rollout.transformer.graphed import decode_by_graph
from fairseq_ot.decoding.rollout.transformer.layers import Linear, Route, multiply
from fairseq_ot.decoding.rollout.transformer.layouts import OneStep
from fairseq_ot.decoding.rollout.transformer.stack import Stack
from fairseq_ot.decoding.rollout.transformer.tape import Tape
from fairseq_ot.decoding.states import ForwardPass


class _StackStepper(Stepper):
    supports = staticmethod(Stack.supports)

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        self._stack = Stack(forward, rows, width)
        self._sources = self._stack.sources
        self._counts: list[int] = []

    def _advance(self, prefix: Tensor, linear: Callable[[Tensor, Linear], Tensor]) -> Tensor:
        count = prefix.size(0)
        if self._sources and count < self._sources[0].keys.size(0):
            self._sources = [source.first(count) for source in self._sources]
        noise = self._stack.noise_of(sum(self._counts), count)
        self._counts.append(count)
        route = Route(OneStep(), linear, self._remember, self._sources, noise)
        return self._stack.run(self._stack.embed_last(prefix, noise.get(INPUT)), route)

    @abstractmethod
    def _remember(self, number: int, keys_values: Tensor) -> Memory:
        """See `Route.remember`."""


class TransformerStepper(_StackStepper):
    """Steps without a graph, on a tape (see `tape.py`), with a preallocated cache."""

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        super().__init__(forward, rows, width)
        self._tape = Tape(len(rows) * width)
        self._caches = self._stack.new_caches(len(rows), width)

    def decode_all(self, first: Tensor, draw: Draw) -> Tensor | None:
        if (result := decode_by_graph(self._stack, first, draw)) is None:
            return None
        sequence, self._tape = result
        self._counts = [len(first)] * draw.target.size(1)
        return sequence

    @torch.no_grad()
    def step(self, prefix: Tensor) -> Tensor:
        self._tape.begin_step(prefix.size(0))
        return self._advance(prefix, self._tape.record)

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        self._caches.clear()
        self._tape.rewind()
        return self._stack.read_all(inputs, self._counts, self._tape.replay, layer)

    def _remember(self, number: int, keys_values: Tensor) -> Memory:
        steps = len(self._counts)
        cache = self._caches[number].narrow(1, 0, self._counts[-1]).narrow(3, 0, steps)
        cache.narrow(3, steps - 1, 1).copy_(keys_values)
        keys, values = cache.unbind()
        return Memory(keys, values)


class UnrolledTransformerStepper(_StackStepper):
    """Steps that keep their graph and are the states, so that a step can feed a later one."""

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        super().__init__(forward, rows, width)
        self._caches = self._stack.new_caches(len(rows), 0)
        self._features: list[Tensor] = []

    def step(self, prefix: Tensor) -> Tensor:
        self._features.append(self._advance(prefix.clone(), multiply))
        return self._features[-1]

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        return pad_sequence(self._features)

    def _remember(self, number: int, keys_values: Tensor) -> Memory:
        cache, count = self._caches[number], self._counts[-1]
        # Even a slice of everything would cost a copy in the backward pass.
        cache = cache[:, :count] if count < cache.size(1) else cache
        self._caches[number] = torch.cat([cache, keys_values], 3)
        keys, values = self._caches[number].unbind()
        return Memory(keys, values)
