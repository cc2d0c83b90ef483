"""A stock Transformer decoder, made ready for one rollout."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from fairseq.models.transformer import TransformerDecoder, TransformerDecoderBase
from torch import Tensor, nn

from fairseq_ot.decoding.rollout.transformer.attention import Memory, additive_mask
from fairseq_ot.decoding.rollout.transformer.dropout import INPUT, Site, draw_noise
from fairseq_ot.decoding.rollout.transformer.layers import Layer, Linear, Route, is_plain
from fairseq_ot.decoding.rollout.transformer.layouts import all_steps
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, product_dtype


class Stack:
    """What `TransformerDecoder.extract_features` computes, for the sentences `rows`.

    It holds what all steps share: the joined weights, the dropout, and the cross-attention keys
    and values, which it takes from the teacher-forced pass.
    """

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        decoder = self.decoder = forward.decoder
        weight = decoder.layers[0].fc1.weight
        self.state_dtype, dtype = weight.dtype, product_dtype(weight)
        self.like = weight.new_empty(0, dtype=dtype)
        self.layers = [Layer(number, layer, dtype) for number, layer in enumerate(decoder.layers)]
        attentions = (layer.self_attn for layer in decoder.layers)
        self.heads = [(attention.num_heads, attention.head_dim) for attention in attentions]
        self.sources = _sources(forward, rows, dtype)
        self.source_length = self.sources[0].keys.size(2) if self.sources else 0
        self.noise = draw_noise(decoder, len(rows) * width, width, self.source_length, self.like)
        self.positions = None
        if decoder.embed_positions is not None:
            unpadded = rows.new_full((1, width), decoder.dictionary.eos())
            self.positions = decoder.embed_positions(unpadded)[0]

    @staticmethod
    def supports(decoder: Any) -> bool:
        return (
            type(decoder) in (TransformerDecoder, TransformerDecoderBase)
            and not decoder.decoder_layerdrop
            and not decoder.cross_self_attention
            and len(decoder.layers) > 0
            and all(is_plain(layer) for layer in decoder.layers)
        )

    def new_caches(self, count: int, length: int) -> list[Tensor]:
        """By layer, room for the keys and values (2, count, heads, length, head width)."""
        return [self.like.new_empty(2, count, heads, length, width) for heads, width in self.heads]

    def noise_of(self, start: int, count: int) -> dict[Site, Tensor]:
        """The dropout factors of `count` tokens, in the order of decoding."""
        return {site: factors[start : start + count] for site, factors in self.noise.items()}

    def embed_last(self, prefix: Tensor, noise: Tensor | None) -> Tensor:
        """The first layer's input (n, D) for the last tokens of (n, t + 1) prefixes."""
        positions = None if self.positions is None else self.positions[prefix.size(1) - 1]
        return self.embed(prefix[:, -1], positions, noise)

    def run(
        self, x: Tensor, route: Route, depth: int = FINAL_LAYER, layers: list[Layer] | None = None
    ) -> Tensor:
        """From the first layer's input to the states (tokens, D) of layer `depth`."""
        with self.without_autocast():
            for number, layer in enumerate(layers or self.layers, start=1):
                x = layer.run(x, route)
                if number == depth:
                    return x
        return self.features(x)

    def features(self, x: Tensor) -> Tensor:
        """From the last layer's output to what the output layer reads."""
        return _optional(self.decoder.project_out_dim, _optional(self.decoder.layer_norm, x))

    def read_all(
        self,
        inputs: Tensor,
        counts: list[int],
        linear: Callable[[Tensor, Linear], Tensor],
        depth: int,
    ) -> Tensor:
        """One parallel pass over what was fed in steps of `counts` sentences: (n, steps, D)."""
        layout, noise = all_steps(counts), self.noise_of(0, sum(counts))
        positions = self.positions
        if positions is not None:
            positions = layout.pack(positions[: len(counts)].expand(counts[0], -1, -1))
        tokens = layout.pack(inputs[: counts[0], : len(counts)])
        sources = self.sources
        if counts[0] < len(inputs):
            sources = [source.first(counts[0]) for source in sources]
        route = Route(layout, linear, _among_themselves, sources, noise)
        return layout.pad(self.run(self.embed(tokens, positions, noise.get(INPUT)), route, depth))

    def without_autocast(self) -> AbstractContextManager[Any]:
        if self.like.dtype == self.state_dtype:
            return nullcontext()
        return torch.autocast(self.like.device.type, enabled=False)

    def embed(self, tokens: Tensor, positions: Tensor | None, noise: Tensor | None) -> Tensor:
        """The first layer's input, given the embeddings of the tokens' positions."""
        decoder = self.decoder
        # The projection has no bias, so the scale may come after it.
        x = _optional(decoder.project_in_dim, decoder.embed_tokens(tokens))
        scale = decoder.embed_scale
        x = scale * x if positions is None else torch.add(positions, x, alpha=scale)
        x = _optional(decoder.layernorm_embedding, x).to(self.state_dtype)
        return x if noise is None else x * noise


def _sources(forward: ForwardPass, rows: Tensor, dtype: torch.dtype) -> list[Memory]:
    attentions = [layer.encoder_attn for layer in forward.decoder.layers]
    if attentions[0] is None:
        return []
    mask = additive_mask(forward.encoder_out["encoder_padding_mask"][0][rows], dtype)

    def by_head(attention: Any, projection: nn.Module) -> Tensor:
        heads = forward.projections[projection].unflatten(2, (attention.num_heads, -1))
        return heads.permute(1, 2, 0, 3).index_select(0, rows)

    return [Memory(by_head(a, a.k_proj), by_head(a, a.v_proj), mask) for a in attentions]


def _among_themselves(number: int, keys_values: Tensor) -> Memory:
    keys, values = keys_values.unbind()
    return Memory(keys, values, causal=True)


def _optional(module: nn.Module | None, x: Tensor) -> Tensor:
    return x if module is None else module(x)
