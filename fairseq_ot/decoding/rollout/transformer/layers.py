"""The equations of fairseq's stock Transformer decoder layer, with that layer's own parameters.

Every way to run a rollout shares them. A `Route` holds what differs between those ways.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from fairseq.modules.transformer_layer import TransformerDecoderLayer, TransformerDecoderLayerBase
from torch import Tensor, nn
from torch.nn import functional

from fairseq_ot.decoding.rollout.transformer.attention import Memory, attend
from fairseq_ot.decoding.rollout.transformer.dropout import Site
from fairseq_ot.decoding.rollout.transformer.layouts import Layout
from fairseq_ot.decoding.states import is_checkpointed

# Options of a decoder layer that are not computed here.
_EXTRAS = ("attn_ln", "c_attn", "ffn_layernorm", "w_resid")


class Linear(NamedTuple):
    """The parameters of a linear layer, in the type that it computes in."""

    weight: Tensor
    bias: Tensor


def multiply(x: Tensor, layer: Linear) -> Tensor:
    return functional.linear(x, layer.weight, layer.bias)


class Route(NamedTuple):
    """How a group of tokens passes through the layers."""

    layout: Layout
    linear: Callable[[Tensor, Linear], Tensor]
    remember: Callable[[int, Tensor], Memory]
    """Given a layer's number and these tokens' keys and values, stacked: what they attend to."""
    sources: Sequence[Memory]
    """By layer; empty for a language model."""
    noise: Mapping[Site, Tensor]


class Layer:
    """One decoder layer over packed tokens (tokens, D).

    Its products are in `dtype`. Run it with autocast off, which would add casts of its own.
    """

    def __init__(self, number: int, layer: Any, dtype: torch.dtype) -> None:
        self._number, self._dtype = number, dtype
        self._activation, self._normalize_before = layer.activation_fn, layer.normalize_before
        own, cross = layer.self_attn, layer.encoder_attn
        self._own_heads = (3, own.num_heads, own.head_dim)
        self._norms = {"own": layer.self_attn_layer_norm, "feed-forward": layer.final_layer_norm}
        groups = {
            "own in": [own.q_proj, own.k_proj, own.v_proj],
            "own out": [own.out_proj],
        }
        if cross is not None:
            self._source_heads = (cross.num_heads, cross.head_dim)
            self._norms["source"] = layer.encoder_attn_layer_norm
            groups |= {"source in": [cross.q_proj], "source out": [cross.out_proj]}
        groups |= {"widen": [layer.fc1], "narrow": [layer.fc2]}
        # In the order of their use.
        self.linears = {name: _join(group, dtype) for name, group in groups.items()}

    def run(self, x: Tensor, route: Route) -> Tensor:
        x = self._block("own", self._own_attention, x, route)
        if route.sources:
            x = self._block("source", self._source_attention, x, route)
        return self._block("feed-forward", self._feed_forward, x, route)

    def _block(
        self, name: str, body: Callable[[Tensor, Route], Tensor], x: Tensor, route: Route
    ) -> Tensor:
        norm, before = self._norms[name], self._normalize_before
        change = body((norm(x) if before else x).to(self._dtype), route)
        noise = route.noise.get((self._number, name))
        x = x + change if noise is None else torch.addcmul(x, change, noise)
        return x if before else norm(x)

    def _own_attention(self, x: Tensor, route: Route) -> Tensor:
        joint = route.layout.pad(route.linear(x, self.linears["own in"]))
        query, keys_values = joint.unflatten(2, self._own_heads).split_with_sizes([1, 2], 2)
        memory = route.remember(self._number, keys_values.permute(2, 0, 3, 1, 4))
        context = self._attend("own weights", query.squeeze(2), memory, route)
        return route.linear(context, self.linears["own out"])

    def _source_attention(self, x: Tensor, route: Route) -> Tensor:
        query = route.layout.pad(route.linear(x, self.linears["source in"]))
        query = query.unflatten(2, self._source_heads)
        context = self._attend("source weights", query, route.sources[self._number], route)
        return route.linear(context, self.linears["source out"])

    def _attend(self, site: str, query: Tensor, memory: Memory, route: Route) -> Tensor:
        """From a (sentences, steps, heads, head width) query to packed tokens."""
        noise = route.noise.get((self._number, site))
        if noise is not None:
            noise = route.layout.pad(noise).transpose(1, 2)
        context = attend(query.transpose(1, 2), memory, noise)
        return route.layout.pack(context.transpose(1, 2)).flatten(1)

    def _feed_forward(self, x: Tensor, route: Route) -> Tensor:
        x = self._activation(route.linear(x, self.linears["widen"]))
        noise = route.noise.get((self._number, "activation"))
        return route.linear(x if noise is None else x * noise, self.linears["narrow"])


def is_plain(layer: Any) -> bool:
    """Whether `Layer` computes what this module does."""
    if type(layer) not in (TransformerDecoderLayer, TransformerDecoderLayerBase):
        return False
    if is_checkpointed(layer):  # Its user wants the general path's smaller memory.
        return False
    attentions = [module for module in (layer.self_attn, layer.encoder_attn) if module is not None]
    # A pre-hook rewrites a weight before each use, as quantization noise and pruning do.
    linears = [module for module in layer.modules() if hasattr(module, "in_features")]
    return (
        all(getattr(layer, extra, None) is None for extra in _EXTRAS)
        and all(type(linear) is nn.Linear and not linear._forward_pre_hooks for linear in linears)
        and not any(a.use_xformers or a.add_zero_attn or a.bias_k is not None for a in attentions)
    )


def _join(layers: list[Any], dtype: torch.dtype) -> Linear:
    """Linear layers that read the same input, as one."""
    if len(layers) == 1:
        return Linear(layers[0].weight.to(dtype), layers[0].bias.to(dtype))
    weights, biases = zip(*((layer.weight, layer.bias) for layer in layers), strict=True)
    return Linear(torch.cat(weights).to(dtype), torch.cat(biases).to(dtype))
