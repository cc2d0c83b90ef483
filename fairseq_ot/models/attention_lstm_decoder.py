"""An LSTM decoder with Luong's attention on top, or GNMT's after the bottom layer."""

from argparse import Namespace
from typing import Any, NamedTuple

import torch
from fairseq.models import FairseqIncrementalDecoder
from torch import Tensor, nn

ATTENTIONS = ("luong", "scaled_luong", "gnmt")

EncoderOut = tuple[Tensor, Tensor, Tensor, Tensor]
"""States (S, B, 2H), final hiddens and cells (2 · layers, B, H), and padding (S, B)."""


class _State(NamedTuple):
    """Everything that one step hands to the next, batch first."""

    memory: Tensor
    keys: Tensor
    padding: Tensor
    feed: Tensor
    hiddens: Tensor
    cells: Tensor


class LuongScore(nn.Module):
    """g · queryᵀ key, where g is learned from `start` if `scaled`, and stays there otherwise."""

    def __init__(self, scaled: bool, start: float) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(start)) if scaled else start

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        return self.gain * (query.unsqueeze(1) @ keys.transpose(1, 2)).squeeze(1)


class NormedBahdanauScore(nn.Module):
    """g · (v / ‖v‖)ᵀ tanh(key + W query + b)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.direction = nn.Parameter(torch.ones(width))
        self.gain = nn.Parameter(torch.tensor(width**-0.5))

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        direction = self.gain * self.direction / self.direction.norm()
        return (keys + self.query(query).unsqueeze(1)).tanh() @ direction


class AttentionLSTMDecoder(FairseqIncrementalDecoder):
    """Luong: the top layer attends, and W [state; context] is both output and next input feed.

    GNMT: the bottom layer attends, every layer reads the context, and the upper ones are residual.
    """

    def __init__(self, args: Namespace, dictionary: Any) -> None:
        super().__init__(dictionary)
        width, memory = args.decoder_hidden_size, 2 * args.encoder_hidden_size
        self.gnmt = args.attention == "gnmt"
        self.feed_size = memory if self.gnmt else width
        self.embed_tokens = nn.Embedding(len(dictionary), args.decoder_embed_dim, dictionary.pad())
        self.dropout = nn.Dropout(args.dropout)
        upper_input = width + memory if self.gnmt else width
        inputs = [args.decoder_embed_dim + self.feed_size] + [upper_input] * (
            args.decoder_layers - 1
        )
        self.layers = nn.ModuleList(nn.LSTMCell(size, width) for size in inputs)
        self.key_projection = nn.Linear(memory, width, bias=False)
        if self.gnmt:
            self.score: nn.Module = NormedBahdanauScore(width)
        else:
            self.score = LuongScore(args.attention == "scaled_luong", args.attention_gain)
            self.combine = nn.Linear(width + memory, width, bias=False)
        self.output_projection = nn.Linear(width, len(dictionary), bias=False)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, dict[str, list[Tensor]]]:
        features, extra = self.extract_features(prev_output_tokens, encoder_out, incremental_state)
        return self.output_layer(features), extra

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: EncoderOut,
        incremental_state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, dict[str, list[Tensor]]]:
        """Features (B, T, H), and the attention weights (B, T, S) as fairseq expects them."""
        state = self.get_incremental_state(incremental_state, "state")
        if state is None:
            state = self._initial_state(encoder_out)
        else:
            prev_output_tokens = prev_output_tokens[:, -1:]
        outputs, weights = [], []
        for embedding in self.embed_tokens(prev_output_tokens).unbind(1):
            output, weight, state = self._step(embedding, state)
            outputs.append(output)
            weights.append(weight)
        self.set_incremental_state(incremental_state, "state", state)
        return _in_time(outputs), {"attn": [_in_time(weights)]}

    def output_layer(self, features: Tensor) -> Tensor:
        return self.output_projection(features)

    def reorder_incremental_state(
        self, incremental_state: dict[str, Any], new_order: Tensor
    ) -> None:
        state = self.get_incremental_state(incremental_state, "state")
        if state is not None:
            state = _State(*(part.index_select(0, new_order) for part in state))
            self.set_incremental_state(incremental_state, "state", state)

    def _initial_state(self, encoder_out: EncoderOut) -> _State:
        """Each direction of each encoder layer starts one decoder layer, if their shapes agree."""
        memory, hiddens, cells, padding = (part.transpose(0, 1) for part in encoder_out)
        shape = (len(memory), len(self.layers), self.key_projection.out_features)
        if hiddens.shape != shape:
            hiddens = cells = memory.new_zeros(shape)
        memory = memory.contiguous()
        feed = memory.new_zeros(len(memory), self.feed_size)
        return _State(memory, self.key_projection(memory), padding, feed, hiddens, cells)

    def _step(self, embedding: Tensor, state: _State) -> tuple[Tensor, Tensor, _State]:
        previous = zip(state.hiddens.unbind(1), state.cells.unbind(1), strict=True)
        x, feed = embedding, state.feed
        hiddens, cells = [], []
        for depth, (layer, before) in enumerate(zip(self.layers, previous, strict=True)):
            inputs = torch.cat([x, feed], 1) if depth == 0 or self.gnmt else x
            hidden, cell = layer(self.dropout(inputs), before)
            hiddens.append(hidden)
            cells.append(cell)
            x = x + hidden if self.gnmt and depth > 0 else hidden
            if self.gnmt and depth == 0:
                feed, weights = self._attend(x, state)
        if not self.gnmt:
            context, weights = self._attend(x, state)
            x = feed = self.combine(torch.cat([x, context], 1))
        state = state._replace(
            feed=feed, hiddens=torch.stack(hiddens, 1), cells=torch.stack(cells, 1)
        )
        return x, weights, state

    def _attend(self, query: Tensor, state: _State) -> tuple[Tensor, Tensor]:
        weights = self.score(query, state.keys).masked_fill(state.padding, -torch.inf).softmax(1)
        return (weights.unsqueeze(1) @ state.memory).squeeze(1), weights


def _in_time(steps: list[Tensor]) -> Tensor:
    """Stacked along dimension 1. A single step, as in decoding, needs no copy."""
    return steps[0].unsqueeze(1) if len(steps) == 1 else torch.stack(steps, 1)
