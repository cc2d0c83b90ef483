"""A rollout's whole step with fixed shapes and addresses, which a GPU can replay as one graph.

Sentences and lengths are padded to a `Shape`. The cache has its full length from the start and is
masked past the position, which is a tensor. All random numbers were drawn before.
"""

import copy
import math
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_ot.decoding.rollout.policy import Draw, Step, fed_tokens
from fairseq_ot.decoding.rollout.transformer.attention import Memory
from fairseq_ot.decoding.rollout.transformer.dropout import INPUT
from fairseq_ot.decoding.rollout.transformer.layers import Layer, Linear, Route, multiply
from fairseq_ot.decoding.rollout.transformer.layouts import OneStep
from fairseq_ot.decoding.rollout.transformer.stack import Stack
from fairseq_ot.decoding.rollout.transformer.tape import Tape
from fairseq_ot.decoding.states import without_cached_casts


class Shape(NamedTuple):
    rows: int
    length: int
    source_length: int


class Workspace:
    """Memory that keeps its address from one rollout to the next. All shapes share it."""

    def __init__(self) -> None:
        self._memory: dict[Hashable, Tensor] = {}
        self.moves = 0
        """How often some of it has grown, and so changed its address."""

    def empty(self, name: Hashable, like: Tensor, *sizes: int) -> Tensor:
        count, key = math.prod(sizes), (name, like.dtype)
        if key not in self._memory or len(self._memory[key]) < count:
            self.moves += self._memory.pop(key, None) is not None
            self._memory[key] = like.new_empty(count)
        return self._memory[key][:count].view(sizes)

    def padded(self, name: Hashable, given: Tensor, *sizes: int, filler: float = 0) -> Tensor:
        """All of it is written: a mask does not hide a NaN that an earlier rollout left."""
        held = self.empty(name, given, *sizes).fill_(filler)
        _corner(held, given.shape).copy_(given)
        return held


class StaticSteps:
    """One rollout, copied into a workspace. Each `step` decodes a token of each sentence."""

    @torch.no_grad()
    def __init__(
        self, space: Workspace, shape: Shape, stack: Stack, first: Tensor, draw: Draw
    ) -> None:
        (rows, length, _), like = shape, stack.like
        self._stack, self._count = stack, len(first)
        self._layers = [_held(space, number, layer) for number, layer in enumerate(stack.layers)]
        self._sources = _sources(space, shape, stack)
        self._caches = [
            space.empty(("cache", number), like, 2, rows, heads, length, width).zero_()
            for number, (heads, width) in enumerate(stack.heads)
        ]
        self._positions = stack.positions
        if stack.positions is not None:
            self._positions = space.padded("at", stack.positions, length, stack.positions.size(1))
        self._widths = [len(each.bias) for layer in stack.layers for each in layer.linears.values()]
        self._tape = space.empty("tape", like, length, rows, sum(self._widths))
        self._tokens = space.padded("tokens", first, rows, length + 1)
        self._position = space.empty("position", first, 1).zero_()
        self._draw = draw.with_tables(
            lambda name, table: space.padded(
                name, table, rows, length, filler=draw.pad * (name == "target")
            )
        )
        # The dropout of all sites lies side by side, so that a step fetches it at once.
        keys = {"own weights": length, "source weights": shape.source_length}
        self._sites = {
            site: (*factors.shape[1:-1], keys.get(site[1], factors.size(-1)))
            for site, factors in stack.noise.items()
        }
        width = sum(map(math.prod, self._sites.values()))
        self._noise = space.empty("noise", like, length, rows, width).zero_()
        for site, held in self._by_site(self._noise).items():
            factors = stack.noise[site].unflatten(0, (-1, self._count))
            _corner(held, factors.shape).copy_(factors)

    def rewind(self) -> None:
        self._position.zero_()

    def forget(self) -> None:
        """Erase what the steps have written, so that a later one that writes nothing shows."""
        for each in self._tape, self._tokens[:, 1:], *self._caches:
            each.zero_()

    def sequence(self, steps: int) -> Tensor:
        """The start token and the chosen ones, (n, 1 + steps)."""
        return self._tokens[: self._count, : 1 + steps].clone()

    def results(self, steps: int) -> Tensor:
        """Those of all linear layers, side by side, (steps · n, widths)."""
        results = self._tape[:steps, : self._count]
        return results.clone(memory_format=torch.contiguous_format).flatten(0, 1)

    def tape(self, steps: int) -> Tape:
        return Tape.of(self.results(steps).split(self._widths, 1))

    @torch.no_grad()
    def step(self) -> None:
        stack, position, tokens = self._stack, self._position, self._tokens
        later = torch.arange(self._tape.size(0), device=position.device) > position
        mask = stack.like.new_zeros(1, 1, 1, len(later)).masked_fill_(later, -math.inf)
        results: list[Tensor] = []

        def linear(x: Tensor, layer: Linear) -> Tensor:
            results.append(multiply(x, layer))
            return results[-1]

        def remember(number: int, keys_values: Tensor) -> Memory:
            keys, values = self._caches[number].index_copy_(3, position, keys_values).unbind()
            return Memory(keys, values, mask)

        noise = self._by_site(self._noise.index_select(0, position)[0]) if self._sites else {}
        place = None if self._positions is None else self._positions.index_select(0, position)
        # A graph would keep the address of a cached cast, which autocast frees.
        with without_cached_casts():
            x = stack.embed(tokens.index_select(1, position)[:, 0], place, noise.get(INPUT))
            route = Route(OneStep(), linear, remember, self._sources, noise)
            logits = stack.decoder.output_layer(stack.run(x, route, layers=self._layers))
            chosen = self._draw(Step(position, tokens[:, 0], tokens[:, 1:], logits))
        self._tape.index_copy_(0, position, torch.cat(results, 1)[None])
        fed = fed_tokens(chosen, self._draw.pad, stack.decoder.dictionary.eos())
        tokens.index_copy_(1, position.add_(1), fed[:, None])

    def _by_site(self, noise: Tensor) -> dict:
        parts = noise.split([*map(math.prod, self._sites.values())], -1) if self._sites else ()
        pairs = zip(self._sites.items(), parts, strict=True)
        return {site: part.unflatten(-1, sizes) for (site, sizes), part in pairs}


def _corner(tensor: Tensor, sizes: torch.Size) -> Tensor:
    return tensor[tuple(map(slice, sizes))]


def _held(space: Workspace, number: int, layer: Layer) -> Layer:
    def held(name: Hashable, tensor: Tensor) -> Tensor:
        # A joined or cast weight is made anew for each rollout. A parameter stays in place.
        if isinstance(tensor, nn.Parameter):
            return tensor
        return space.empty((number, name), tensor, *tensor.shape).copy_(tensor)

    layer = copy.copy(layer)
    layer.linears = {
        name: Linear(held((name, "weight"), weight), held((name, "bias"), bias))
        for name, (weight, bias) in layer.linears.items()
    }
    return layer


def _sources(space: Workspace, shape: Shape, stack: Stack) -> list[Memory]:
    if not stack.sources:
        return []
    given, rows, length = stack.sources[0].mask, shape.rows, shape.source_length
    assert given is not None
    mask = space.padded("source mask", given, rows, 1, 1, length, filler=-math.inf)
    mask[len(given) :].zero_()  # A spare row that saw nothing would be NaN.

    def padded(name: Hashable, part: Tensor) -> Tensor:
        return space.padded(name, part, rows, part.size(1), length, part.size(3))

    return [
        Memory(padded(("keys", n), each.keys), padded(("values", n), each.values), mask)
        for n, each in enumerate(stack.sources)
    ]
