"""A rollout's step with fixed shapes and addresses, which a GPU can replay as one CUDA graph.

Sentences and lengths are padded to a `Shape`. The cache has its full length from the start and is
masked past the position, which is a tensor.
"""

import copy
import math
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_ot.decoding.rollout.transformer.attention import Memory
from fairseq_ot.decoding.rollout.transformer.dropout import INPUT, Site
from fairseq_ot.decoding.rollout.transformer.layers import Layer, Linear, Route, multiply
from fairseq_ot.decoding.rollout.transformer.layouts import OneStep
from fairseq_ot.decoding.rollout.transformer.stack import Stack


class Shape(NamedTuple):
    """`length` holds both the source and the target."""

    rows: int
    length: int


class Inputs(NamedTuple):
    """All that `step` reads. Between steps, `x`, `position` and `noise` are written in place."""

    layers: list[Layer]
    caches: list[Tensor]
    sources: list[Memory]
    x: Tensor
    position: Tensor
    noise: Tensor
    """(rows, factors): the dropout of all `sites`, side by side."""
    sites: list[tuple[Site, tuple[int, ...]]]


def step(inputs: Inputs) -> tuple[Tensor, Tensor, list[int]]:
    """The last layer's output; the results of all linear layers, side by side; and their widths."""
    x, position, caches = inputs.x, inputs.position, inputs.caches
    later = torch.arange(caches[0].size(3), device=x.device) > position
    mask = caches[0].new_zeros(1, 1, 1, later.size(0)).masked_fill(later, -math.inf)
    results: list[Tensor] = []

    def linear(x: Tensor, layer: Linear) -> Tensor:
        results.append(multiply(x, layer))
        return results[-1]

    def remember(number: int, keys_values: Tensor) -> Memory:
        cache = caches[number].index_copy_(3, position, keys_values)
        return Memory(cache[0], cache[1], mask)

    noise, start = {}, 0
    for site, shape in inputs.sites:
        noise[site] = inputs.noise.narrow(1, start, math.prod(shape)).unflatten(1, shape)
        start += math.prod(shape)
    route = Route(OneStep(), linear, remember, inputs.sources, noise)
    for layer in inputs.layers:
        x = layer.run(x, route)
    return x, torch.cat(results, 1), [result.size(1) for result in results]


class Workspace:
    """Memory that keeps its address from one rollout to the next. All shapes share it."""

    def __init__(self) -> None:
        self._memory: dict[Hashable, Tensor] = {}
        self._views: dict[Hashable, dict[tuple[int, ...], Tensor]] = {}

    @torch.no_grad()
    def load(self, stack: Stack, shape: Shape) -> tuple[Inputs, Tensor]:
        """The inputs of a rollout's steps, and all its tokens' rows of `Inputs.noise`."""
        like, (rows, length) = stack.like, shape
        caches = [
            self._zeros(("cache", number), like, 2, rows, heads, length, width)
            for number, (heads, width) in enumerate(stack.heads)
        ]
        layers = [self._layer(number, layer) for number, layer in enumerate(stack.layers)]
        noise = {site: _lengthened(f, length) for site, f in stack.noise.items() if site != INPUT}
        sites = [(site, tuple(factors.shape[1:])) for site, factors in noise.items()]
        joined = torch.cat([f.flatten(1) for f in noise.values()], 1) if noise else like[:, None]
        inputs = Inputs(
            layers,
            caches,
            self._sources(stack, shape),
            self._zeros("x", like.to(stack.state_dtype), rows, stack.decoder.embed_dim),
            self._zeros("position", like.long(), 1),
            self._zeros("noise", like, rows, joined.size(1)),
            sites,
        )
        return inputs, joined

    def _layer(self, number: int, layer: Layer) -> Layer:
        def held(name: Hashable, tensor: Tensor) -> Tensor:
            # A joined or cast weight is made anew for each rollout. A parameter stays in place.
            if isinstance(tensor, nn.Parameter):
                return tensor
            return self._buffer((number, name), tensor, *tensor.shape).copy_(tensor)

        layer = copy.copy(layer)
        layer.linears = {
            name: Linear(held((name, "weight"), weight), held((name, "bias"), bias))
            for name, (weight, bias) in layer.linears.items()
        }
        return layer

    def _sources(self, stack: Stack, shape: Shape) -> list[Memory]:
        if not stack.sources:
            return []
        (count, _, length, _), given_mask = stack.sources[0].keys.shape, stack.sources[0].mask
        assert given_mask is not None
        mask = self._zeros("source mask", stack.like, shape.rows, 1, 1, shape.length)
        mask[..., length:] = -math.inf
        mask[:count, ..., :length] = given_mask

        def padded(name: Hashable, given: Tensor) -> Tensor:
            sizes = shape.rows, given.size(1), shape.length, given.size(3)
            buffer = self._zeros(name, given, *sizes)
            buffer[:count, :, :length] = given
            return buffer

        return [
            Memory(padded(("keys", n), each.keys), padded(("values", n), each.values), mask)
            for n, each in enumerate(stack.sources)
        ]

    def _zeros(self, name: Hashable, like: Tensor, *sizes: int) -> Tensor:
        """A mask does not hide a NaN that an earlier rollout left here."""
        return self._buffer(name, like, *sizes).zero_()

    def _buffer(self, name: Hashable, like: Tensor, *sizes: int) -> Tensor:
        count = math.prod(sizes)
        if name not in self._memory or self._memory[name].numel() < count:
            self._memory[name], self._views[name] = like.new_empty(count), {}
        views = self._views[name]
        if sizes not in views:
            # Detached, it is no view to the compiler, which would also guard on the base's size.
            views[sizes] = self._memory[name][:count].view(sizes).detach()
            # Without a guard, a new address costs a new recording but no new compilation.
            torch._dynamo.mark_static_address(views[sizes], guard=False)
        return views[sizes]


def _lengthened(factors: Tensor, length: int) -> Tensor:
    """Only the factors of attention weights, (tokens, heads, keys), depend on the length."""
    return functional.pad(factors, (0, length - factors.size(2))) if factors.dim() == 3 else factors
