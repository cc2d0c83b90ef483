"""The fast rollout of fairseq's stock Transformer decoder.

It computes what `TransformerDecoder.extract_features` does, with the decoder's own parameters,
but on a tape (see `tape.py`), with a preallocated key/value cache, and with the cross-attention
keys and values of the teacher-forced pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from fairseq.models.transformer import TransformerDecoder, TransformerDecoderBase
from fairseq.modules.transformer_layer import TransformerDecoderLayer, TransformerDecoderLayerBase
from torch import Tensor, nn
from torch.nn import functional

from fairseq_ot.decoding.embeddings import product_dtype
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, is_checkpointed
from fairseq_ot.decoding.steppers import Stepper
from fairseq_ot.decoding.tape import Linear, Tape

# Options of a decoder layer that this path does not compute.
_EXTRAS = ("attn_ln", "c_attn", "ffn_layernorm", "w_resid")


class TransformerStepper(Stepper):
    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        decoder = self._decoder = forward.decoder
        self._tape = Tape(len(rows) * width)
        self._layers = [_Layer(layer, self._tape, forward, rows, width) for layer in decoder.layers]
        self._counts: list[int] = []
        self._positions = None
        if decoder.embed_positions is not None:
            unpadded = rows.new_full((1, width), decoder.dictionary.eos())
            self._positions = decoder.embed_positions(unpadded)[0]

    @staticmethod
    def supports(decoder: Any) -> bool:
        return (
            type(decoder) in (TransformerDecoder, TransformerDecoderBase)
            and not decoder.decoder_layerdrop
            and not decoder.cross_self_attention
            and all(_is_plain(layer) for layer in decoder.layers)
        )

    @torch.no_grad()
    def step(self, prefix: Tensor) -> Tensor:
        self._counts.append(len(prefix))
        self._tape.begin_step(len(prefix))
        return self._run(prefix[:, -1], _OneStep(len(prefix), prefix.size(1) - 1), FINAL_LAYER)

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        layout = _AllSteps(self._counts, inputs.device)
        self._tape.begin_replay()
        return layout.pad(self._run(inputs[layout.row, layout.position], layout, layer))

    def _run(self, tokens: Tensor, layout: "_Layout", depth: int) -> Tensor:
        """The states (tokens, D) at the output of layer `depth`."""
        decoder = self._decoder
        x = _optional(decoder.project_in_dim, decoder.embed_scale * decoder.embed_tokens(tokens))
        if self._positions is not None:
            x = x + self._positions[layout.position]
        x = self._tape.dropout(_optional(decoder.layernorm_embedding, x), decoder.dropout_module)
        for number, layer in enumerate(self._layers, start=1):
            x = layer.run(x, layout)
            if number == depth:
                return x
        return _optional(decoder.project_out_dim, _optional(decoder.layer_norm, x))


class _OneStep:
    """The tokens at one position of the first `count` sentences."""

    def __init__(self, count: int, position: int) -> None:
        self.count, self.position = count, position

    def pad(self, tokens: Tensor) -> Tensor:
        return tokens.unsqueeze(1)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.squeeze(1)


class _AllSteps:
    """All decoded tokens, in the order of the tape. `pad` makes them (sentences, steps, ...)."""

    def __init__(self, counts: list[int], device: torch.device) -> None:
        self.count, self.steps = counts[0], len(counts)
        decoded = torch.arange(self.count) < torch.tensor(counts).unsqueeze(1)
        self.position, self.row = decoded.nonzero().to(device).unbind(1)
        self._index = self.row * self.steps + self.position

    def pad(self, tokens: Tensor) -> Tensor:
        padded = tokens.new_zeros(self.count * self.steps, *tokens.shape[1:])
        return padded.index_copy_(0, self._index, tokens).unflatten(0, (self.count, self.steps))

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._index)


_Layout = _OneStep | _AllSteps


class _Layer:
    """One decoder layer over packed tokens."""

    def __init__(
        self, layer: Any, tape: Tape, forward: ForwardPass, rows: Tensor, width: int
    ) -> None:
        self._layer, self._tape = layer, tape
        own, cross = layer.self_attn, layer.encoder_attn
        self._qkv = _join(own.q_proj, own.k_proj, own.v_proj)
        self._own_out, self._fc1, self._fc2 = map(_join, (own.out_proj, layer.fc1, layer.fc2))
        self._cache = self._qkv.weight.new_empty(2, len(rows), own.num_heads, width, own.head_dim)
        if cross is not None:
            self._query, self._cross_out = _join(cross.q_proj), _join(cross.out_proj)
            self._source_keys, self._source_values = (
                _heads(forward.projections[projection].transpose(0, 1), cross).index_select(0, rows)
                for projection in (cross.k_proj, cross.v_proj)
            )
            self._source_mask = ~forward.encoder_out["encoder_padding_mask"][0][rows, None, None]

    def run(self, x: Tensor, layout: _Layout) -> Tensor:
        layer = self._layer
        x = self._block(x, layout, layer.self_attn_layer_norm, self._self_attention)
        if layer.encoder_attn is not None:
            x = self._block(x, layout, layer.encoder_attn_layer_norm, self._cross_attention)
        return self._block(x, layout, layer.final_layer_norm, self._feed_forward)

    def _block(
        self, x: Tensor, layout: _Layout, norm: nn.Module, body: Callable[[Tensor, _Layout], Tensor]
    ) -> Tensor:
        before = self._layer.normalize_before
        x = x + self._tape.dropout(
            body(norm(x) if before else x, layout), self._layer.dropout_module
        )
        return x if before else norm(x)

    def _feed_forward(self, x: Tensor, layout: _Layout) -> Tensor:
        x = self._layer.activation_fn(self._tape.linear(x, self._fc1))
        x = self._tape.dropout(x, self._layer.activation_dropout_module)
        return self._tape.linear(x, self._fc2)

    def _self_attention(self, x: Tensor, layout: _Layout) -> Tensor:
        module = self._layer.self_attn
        joint = layout.pad(self._tape.linear(x, self._qkv))
        query, keys, values = (_heads(part, module) for part in joint.chunk(3, dim=-1))
        if isinstance(layout, _OneStep):
            cache = self._cache[:, : layout.count, :, : layout.position + 1]
            cache[0, :, :, -1:], cache[1, :, :, -1:] = keys, values
            keys, values, mask = cache[0], cache[1], None
        else:
            mask = torch.ones(layout.steps, layout.steps, dtype=torch.bool, device=x.device).tril_()
        noise = self._tape.noise(
            query, (module.num_heads, self._cache.size(3)), module.dropout_module
        )
        return self._tape.linear(_attend(query, keys, values, mask, noise, layout), self._own_out)

    def _cross_attention(self, x: Tensor, layout: _Layout) -> Tensor:
        module = self._layer.encoder_attn
        query = _heads(layout.pad(self._tape.linear(x, self._query)), module)
        keys, values, mask = (
            part[: layout.count]
            for part in (self._source_keys, self._source_values, self._source_mask)
        )
        noise = self._tape.noise(query, (module.num_heads, keys.size(2)), module.dropout_module)
        return self._tape.linear(_attend(query, keys, values, mask, noise, layout), self._cross_out)


def _attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    noise: Tensor | None,
    layout: _Layout,
) -> Tensor:
    """Attention of (sentences, heads, steps, width) tensors, as packed tokens."""
    # The fused CPU kernel is slow for a single query.
    if noise is None and (query.size(2) > 1 or query.device.type != "cpu"):
        context = functional.scaled_dot_product_attention(query, keys, values, mask)
    else:
        scores = query * query.size(-1) ** -0.5 @ keys.transpose(2, 3)
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        weights = scores.softmax(-1, dtype=torch.promote_types(scores.dtype, torch.float32))
        if noise is not None:
            weights = weights * layout.pad(noise).transpose(1, 2)[..., : keys.size(2)]
        context = weights.to(values.dtype) @ values
    return layout.pack(context.transpose(1, 2).flatten(2))


def _heads(x: Tensor, attention: Any) -> Tensor:
    """(sentences, steps, heads · width) as (sentences, heads, steps, width)."""
    return x.unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(1, 2)


def _join(*layers: Any) -> Linear:
    """Linear layers that read the same input, as one."""
    dtype = product_dtype(layers[0].weight)
    if len(layers) == 1:
        return Linear(layers[0].weight.to(dtype), layers[0].bias.to(dtype))
    weights, biases = zip(*((layer.weight, layer.bias) for layer in layers), strict=True)
    return Linear(torch.cat(weights).to(dtype), torch.cat(biases).to(dtype))


def _optional(module: nn.Module | None, x: Tensor) -> Tensor:
    return x if module is None else module(x)


def _is_plain(layer: Any) -> bool:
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
