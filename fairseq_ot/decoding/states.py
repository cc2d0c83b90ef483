"""Run a fairseq model once, and keep the states that its `forward` throws away."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.models import BaseFairseqModel, FairseqDecoder, FairseqIncrementalDecoder
from fairseq.models.lstm import LSTMDecoder
from fairseq.models.nat import FairseqNATDecoder
from fairseq.models.transformer import TransformerDecoderBase
from fairseq.modules import LayerDropModuleList
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairseq_ot.errors import TrainingError
from fairseq_ot.models.attention_lstm_decoder import AttentionLSTMDecoder
from fairseq_ot.objectives import Tokens

FINAL_LAYER = -1
"""The layer number of the features that the output layer reads, after any final norm."""

_OUTPUT_LAYERS = {
    TransformerDecoderBase: "output_projection",
    LSTMDecoder: "fc_out",
    AttentionLSTMDecoder: "output_projection",
}
_UNWRITTEN_FEATURES = (FairseqDecoder.extract_features, FairseqIncrementalDecoder.extract_features)
NOT_IN_ORDER = (
    "this needs a model that writes one word after another; a non-autoregressive one trains "
    "with --task translation_lev and order_agnostic, tfot on embeddings, or sinkhorn_divergence"
)


@dataclass
class ForwardPass:
    """What one call of the model computed. `source` and `encoder_out` are None without encoder."""

    model: nn.Module
    inputs: Tensor
    source: Tensor | None
    net_output: Any = None
    features: Tensor | None = None
    encoder_out: Any = None
    projections: dict[nn.Module, Tensor] = field(default_factory=dict)
    """The output of each cross-attention key and value projection, for a rollout to reuse."""
    heads: Tensor | None = None
    """The cross-attention weights (H, B, T, S) of a Transformer's last layer, in float32."""
    output_layer: tuple[Tensor, Tensor | None] | None = None
    """The output layer's weight and bias, if the call left it out: `net_output` has no logits."""

    @property
    def decoder(self) -> Any:
        return self.model.decoder

    def decoder_states(self, layer: int) -> Tensor:
        """(B, T, D). The state at position t is the one that predicts target token t."""
        if self.features is None:
            raise _hidden_states_error(self.decoder)
        if layer != FINAL_LAYER and any(map(_drops_layers, self.model.modules())):
            raise TrainingError("under LayerDrop a layer may be skipped; leave out --ot-layer")
        return _select_layer(self.features, self.net_output[1], layer)

    def reread(self, inputs: Tensor, layer: int) -> Tensor:
        """The decoder's states (B, T, D) after reading other `inputs` for the same sources."""
        return read_states(self.decoder, inputs, self.encoder_out, layer)

    def encoder_states(self, layer: int) -> Tokens:
        """The encoder's states, with the encoder's own mask: LSTMs move the padding to the end."""
        out = self.encoder_out
        if isinstance(out, dict) and out.keys() >= {"encoder_padding_mask", "encoder_states"}:
            states = _layer_output(out["encoder_out"][0], out["encoder_states"], layer)
            states, padding = states.transpose(0, 1), out["encoder_padding_mask"]
            # A speech encoder gives no mask for a batch without padding.
            mask = ~padding[0] if padding else states.new_ones(states.shape[:2], dtype=torch.bool)
            return Tokens(states, mask)
        if isinstance(out, tuple) and len(out) == 4:
            return Tokens(_layer_output(out[0], None, layer).transpose(0, 1), ~out[3].t())
        raise TrainingError(
            f"cannot read the states of {type(self.model.encoder).__name__}; use a Transformer "
            "or an LSTM, or compare embeddings"
        )

    def source_embeddings(self) -> Tokens:
        """The encoder's embeddings of the source tokens, without positions."""
        encoder: Any = self.model.encoder
        table = embedding_table(encoder)
        assert self.source is not None
        return Tokens(table(self.source), self.source.ne(encoder.dictionary.pad()))


def run_model(
    model: Any, net_input: dict[str, Any], inputs: Tensor | None = None, *, logits: bool = True
) -> ForwardPass:
    """Call `model` as fairseq's own criterions do, with `inputs` in place of the decoder's.

    This must be one call of the model itself: calling its encoder and decoder would go past the
    DistributedDataParallel wrapper, and gradients would not be synchronised.

    Without `logits`, a plain output layer is left to `predicted_words`.
    """
    if not hasattr(model, "decoder"):
        raise TrainingError("this criterion needs a model with a decoder; choose another --arch")
    if isinstance(model.decoder, FairseqNATDecoder):
        raise TrainingError(NOT_IN_ORDER)
    if getattr(model.decoder, "adaptive_softmax", None) is not None:
        raise TrainingError(
            "an adaptive softmax trains only with adaptive_loss; drop --adaptive-softmax-cutoff"
        )
    key = _input_key(net_input)
    if inputs is not None:
        net_input = {**net_input, key: inputs}
    has_encoder = key == "prev_output_tokens"
    result = ForwardPass(model, net_input[key], net_input["src_tokens"] if has_encoder else None)
    result.output_layer = None if logits else _plain_output_layer(model)
    with recording(result):
        result.net_output = model(**net_input)
    return result


@contextmanager
def recording(result: ForwardPass) -> Iterator[None]:
    """Keep in `result` what a call of its model computes on the way."""
    model: Any = result.model

    def keep_encoder_out(module: nn.Module, args: Any, output: Any) -> None:
        result.encoder_out = output

    def keep_projection(module: nn.Module, args: Any, output: Tensor) -> None:
        result.projections[module] = output

    def keep_heads(module: nn.Module, args: Any, output: tuple[Any, ...]) -> None:
        if output[1] is not None and output[1].dim() == 4:
            result.heads = output[1]

    with ExitStack() as hooks:
        hooks.enter_context(_keeping_features(result))
        if result.source is not None:
            hooks.enter_context(model.encoder.register_forward_hook(keep_encoder_out))
        for projection in _cross_projections(model.decoder):
            hooks.enter_context(projection.register_forward_hook(keep_projection))
        if isinstance(model.decoder, TransformerDecoderBase) and len(model.decoder.layers):
            hooks.enter_context(model.decoder.layers[-1].register_forward_hook(keep_heads))
        yield


def require_rerunnable(model: Any) -> None:
    """Refuse a model whose decoder cannot run again after its forward pass."""
    decoder = getattr(model, "decoder", None)
    if decoder is None:
        return  # `run_model` says so.
    if isinstance(decoder, FairseqNATDecoder):
        raise TrainingError(NOT_IN_ORDER)
    if type(decoder).extract_features in _UNWRITTEN_FEATURES:
        raise _hidden_states_error(decoder)
    # PyTorch's DDP decides in the first pass which gradients to wait for, and takes each once.
    if isinstance(getattr(model, "module", model), DistributedDataParallel) and any(
        _drops_layers(module) or is_checkpointed(module) for module in decoder.modules()
    ):
        raise TrainingError(
            "PyTorch's DDP cannot follow a second decoder pass under LayerDrop or "
            "--checkpoint-activations; add --ddp-backend legacy_ddp"
        )


def is_checkpointed(module: nn.Module) -> bool:
    """Whether --checkpoint-activations has wrapped this module."""
    return hasattr(module, "precheckpoint_forward")


def decoder_inputs(net_input: dict[str, Any]) -> Tensor:
    """The tokens (B, T) that teacher forcing feeds the decoder."""
    return net_input[_input_key(net_input)]


def read_states(decoder: Any, inputs: Tensor, encoder_out: Any, layer: int) -> Tensor:
    """The states (B, T, D) of one parallel pass of the decoder."""
    features, extra = decoder.extract_features(inputs, encoder_out=encoder_out)
    return _select_layer(features, extra, layer)


def log_probabilities(logits: Tensor) -> Tensor:
    """In float32, as fairseq's own are."""
    return logits.log_softmax(-1, dtype=torch.float32)


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type in which a linear layer with this weight computes, under autocast or not."""
    device = weight.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return weight.dtype


@contextmanager
def without_cached_casts() -> Iterator[None]:
    """Autocast would hand this block's casts of the weights, without gradients, to the next."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def embedding_table(coder: Any) -> nn.Embedding:
    """The word embeddings of an encoder or decoder."""
    table = getattr(coder, "embed_tokens", None)
    if not isinstance(table, nn.Embedding):
        raise TrainingError(
            f"{type(coder).__name__} has no plain word-embedding table; compare hidden states"
        )
    return table


def _plain_output_layer(model: Any) -> tuple[Tensor, Tensor | None] | None:
    """Its weight and bias, if the model is known to predict by a softmax of that layer alone."""
    decoder = model.decoder
    inner = next((each for each in model.modules() if isinstance(each, BaseFairseqModel)), None)
    methods = ("forward", "get_normalized_probs", "get_normalized_probs_scriptable")
    if inner is None or not all(
        getattr(inner, name).__module__.startswith("fairseq.models.") for name in methods
    ):
        return None
    for known, name in _OUTPUT_LAYERS.items():
        if all(
            getattr(getattr(decoder, each), "__func__", None) is getattr(known, each)
            for each in (*methods, "output_layer")
        ):
            layer = getattr(decoder, name, None)
            if any(map(has_hooks, filter(None, (inner, decoder, layer)))):
                return None
            if layer is None:  # An LSTM that shares its embeddings.
                return decoder.embed_tokens.weight, None
            return (layer.weight, layer.bias) if type(layer) is nn.Linear else None
    return None


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _drops_layers(module: nn.Module) -> bool:
    return isinstance(module, LayerDropModuleList)


def _hidden_states_error(decoder: nn.Module) -> TrainingError:
    return TrainingError(
        f"{type(decoder).__name__} does not expose its states through extract_features and "
        "output_layer; use a Transformer or an LSTM"
    )


def _input_key(net_input: dict[str, Any]) -> str:
    return "prev_output_tokens" if "prev_output_tokens" in net_input else "src_tokens"


def _cross_projections(decoder: Any) -> Iterator[nn.Module]:
    for layer in getattr(decoder, "layers", nn.ModuleList()).children():
        if (attention := getattr(layer, "encoder_attn", None)) is not None:
            yield from (attention.k_proj, attention.v_proj)


@contextmanager
def _keeping_features(result: ForwardPass) -> Iterator[None]:
    """Record what `output_layer` reads. It is a method, so a forward hook cannot see it."""
    decoder = result.decoder
    output_layer = decoder.output_layer

    def keeping(features: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result.features = features
        if result.output_layer is not None:
            # For no token, but in the graph: DDP looks there for the parameters that are in use.
            features = features[:, :0]
        return output_layer(features, *args, **kwargs)

    decoder.output_layer = keeping
    try:
        yield
    finally:
        del decoder.output_layer


def _select_layer(features: Tensor, extra: Any, layer: int) -> Tensor:
    inner_states = extra.get("inner_states") if isinstance(extra, dict) else None
    return _layer_output(features.transpose(0, 1), inner_states, layer).transpose(0, 1)


def _layer_output(final: Tensor, by_layer: list[Tensor] | None, layer: int) -> Tensor:
    """Choose among (T, B, D) states; `by_layer[0]` is the input of the first layer."""
    if layer == FINAL_LAYER:
        return final
    if not by_layer:
        raise TrainingError("this model exposes only its final states; leave out --ot-layer")
    if layer >= len(by_layer):
        raise TrainingError(f"--ot-layer {layer} does not exist; choose 1 to {len(by_layer) - 1}")
    return by_layer[layer]
