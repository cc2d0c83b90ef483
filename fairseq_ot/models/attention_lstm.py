"""The model, its bidirectional encoder and the SFOT paper's three sizes."""

import math
import warnings
from argparse import ArgumentParser, Namespace
from typing import Any

import torch
from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    register_model,
    register_model_architecture,
)
from torch import Tensor, nn
from torch.nn import functional

from fairseq_ot.errors import TrainingError, ending_in_one_line
from fairseq_ot.models.attention_lstm_decoder import ATTENTIONS, AttentionLSTMDecoder, EncoderOut

INIT_RANGE = 0.1
FORGET_BIAS = 1.0

# What padding adds to the input, forget, candidate and output gates. It saturates them in any type.
_AT_PADDING = (-1e4, 1e4, 0.0, 0.0)
# The inputs grow by this many features, which keeps their rows aligned.
_FLAG_WIDTH = 8
_SIDES = ("encoder", "decoder")
_SIZES = ("embed_dim", "hidden_size", "layers")


@register_model("attention_lstm")
class AttentionLSTMModel(FairseqEncoderDecoderModel):
    """A bidirectional LSTM encoder and an attentional LSTM decoder, after tensorflow/nmt."""

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("--dropout", type=float, help="dropout on the input of each LSTM layer")
        parser.add_argument("--attention", choices=list(ATTENTIONS), help="the decoder's attention")
        parser.add_argument(
            "--attention-gain",
            type=float,
            help="factor of Luong's scores, which scaled_luong goes on to learn (default: 1)",
        )
        for side in _SIDES:
            parser.add_argument(f"--{side}-embed-dim", type=int, help="width of the embeddings")
            parser.add_argument(f"--{side}-hidden-size", type=int, help="units in each direction")
            parser.add_argument(f"--{side}-layers", type=int, help="number of layers")

    @classmethod
    @ending_in_one_line()
    def build_model(cls, args: Namespace, task: Any) -> "AttentionLSTMModel":
        iwslt15(args)
        sizes = (getattr(args, f"{side}_{size}") for side in _SIDES for size in _SIZES)
        if min(sizes) < 1 or not 0 <= args.dropout < 1:
            raise TrainingError(
                "give sizes and layers of at least 1, and --dropout from 0 to below 1"
            )
        if not 0 < args.attention_gain < math.inf:
            raise TrainingError("give --attention-gain a number above 0")
        if args.attention == "gnmt" and args.attention_gain != 1:
            raise TrainingError("--attention-gain does not apply to --attention gnmt; drop it")
        model = cls(
            BidirectionalEncoder(args, task.source_dictionary),
            AttentionLSTMDecoder(args, task.target_dictionary),
        )
        _initialize(model)
        return model


class BidirectionalEncoder(FairseqEncoder):
    """Its output has the layout of stock `lstm`'s: time first, and padding at the end."""

    def __init__(self, args: Namespace, dictionary: Any) -> None:
        super().__init__(dictionary)
        self.embed_tokens = nn.Embedding(len(dictionary), args.encoder_embed_dim, dictionary.pad())
        self.dropout = nn.Dropout(args.dropout)
        sizes = args.encoder_embed_dim, args.encoder_hidden_size, args.encoder_layers
        self.lstm = nn.LSTM(*sizes, bidirectional=True)  # It only holds the weights.

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> EncoderOut:
        # As bytes, since CUDA sorts no booleans before torch 2.6.
        padding, order = src_tokens.eq(self.dictionary.pad()).byte().sort(dim=1, stable=True)
        x, padding = self.embed_tokens(src_tokens.gather(1, order).t()), padding.t().bool()
        last = (len(x) - 1 - padding.sum(0))[None, :, None].expand(1, -1, self.lstm.hidden_size)
        hiddens, cells = [], []
        for depth in range(self.lstm.num_layers):
            x, final_cells = self._layer(depth, self.dropout(x), padding)
            forward, backward = x.chunk(2, 2)
            hiddens += [forward.gather(0, last), backward[:1]]
            cells.append(final_cells)
        return x.masked_fill(padding[:, :, None], 0), torch.cat(hiddens), torch.cat(cells), padding

    def _layer(self, depth: int, x: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """One layer's states, and the cells with which its two directions end.

        Packing the sentences would need their lengths on the host, which no CUDA graph can give.
        So padding gets a feature that closes the input gate and opens the forget gate. A cell
        then passes through it unchanged, and the backward direction starts from zero.
        """
        size, weights = self.lstm.hidden_size, []
        gates = x.new_zeros(4, size, _FLAG_WIDTH)
        for gate, shift in zip(gates, _AT_PADDING, strict=True):
            gate[:, 0].fill_(shift)
        for direction in "", "_reverse":
            names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            first, *others = (getattr(self.lstm, f"{name}_l{depth}{direction}") for name in names)
            weights += [torch.cat([first, gates.flatten(0, 1).to(first)], 1), *others]
        flags = functional.pad(padding[:, :, None].to(x.dtype), (0, _FLAG_WIDTH - 1))
        x, zeros = torch.cat([x, flags], 2), x.new_zeros(2, x.size(1), size)
        # A CPU's autocast would ask oneDNN for bfloat16, which most processors lack.
        with warnings.catch_warnings(), torch.autocast("cpu", enabled=False):
            warnings.filterwarnings("ignore", "RNN module weights")  # cuDNN copies them together.
            settings = True, 1, 0.0, torch.is_grad_enabled(), True, False
            states, _, cells = torch.lstm(x, (zeros, zeros), weights, *settings)
        return states, cells

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.index_select(1, new_order) for part in encoder_out)


@torch.no_grad()
def _initialize(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if "bias" in name:
            parameter.zero_()
        elif parameter.dim() > 0:  # The attentions' scalar gains keep their own start.
            parameter.uniform_(-INIT_RANGE, INIT_RANGE)
        if "bias_hh" in name:
            parameter.chunk(4)[1].fill_(FORGET_BIAS)


def _set_defaults(args: Namespace, attention: str, width: int, layers: tuple[int, int]) -> None:
    defaults: dict[str, Any] = {"attention": attention, "attention_gain": 1.0, "dropout": 0.2}
    for side, count in zip(_SIDES, layers, strict=True):
        defaults |= {f"{side}_embed_dim": width, f"{side}_hidden_size": width}
        defaults[f"{side}_layers"] = count
    for name, value in defaults.items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)


@register_model_architecture("attention_lstm", "attention_lstm_iwslt15")
def iwslt15(args: Namespace) -> None:
    _set_defaults(args, "scaled_luong", width=512, layers=(1, 2))


@register_model_architecture("attention_lstm", "attention_lstm_wmt16")
def wmt16(args: Namespace) -> None:
    _set_defaults(args, "gnmt", width=1024, layers=(2, 4))


@register_model_architecture("attention_lstm", "attention_lstm_gigaword")
def gigaword(args: Namespace) -> None:
    _set_defaults(args, "luong", width=256, layers=(1, 1))
