"""Run a fairseq model once, and keep the states that its `forward` throws away."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.models import FairseqDecoder, FairseqIncrementalDecoder
from fairseq.models.nat import FairseqNATDecoder
from fairseq.models.transformer import TransformerDecoderBase
from fairseq.modules import LayerDropModuleList
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairseq_ot.decoding import probe
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Tokens

FINAL_LAYER = -1
"""The layer number of the features that the output layer reads, after any final norm."""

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
    net_input: dict[str, Any] = field(default_factory=dict)
    """The batch's own, whatever `inputs` were read in their place."""
    rereadings: list[tuple[Tensor, Callable[[], Tensor]]] = field(default_factory=list)
    """The states of each `call_again`, with the way to their log-probabilities."""

    @property
    def decoder(self) -> Any:
        return self.model.decoder

    @property
    def is_plain(self) -> bool:
        """Whether the model was shown to predict by the softmax of one linear layer."""
        return (self.output_layer or _plain_output_layer(self.model, self.net_input)) is not None

    def shows(
        self, question: Hashable, compute: Callable[["ForwardPass"], Sequence[Tensor]]
    ) -> bool:
        """Whether a way of ours gives what the model's own `forward` does. It is tried once.

        `compute` gets a pass over two sentences without dropout. It returns the model's result,
        then ours with its graph, then any others that must equal them.
        """
        model, key = probe.unwrapped(self.model), _input_key(self.net_input)
        fed: list[Tensor] = []

        def keep_fed(module: nn.Module, args: Any) -> None:
            fed.extend(args[:1])

        def find() -> bool:
            few = probe.two_sentences(self.net_input, key)
            dictionary = self.decoder.dictionary
            inputs = few[key].masked_fill(few[key] == dictionary.pad(), dictionary.eos())
            with probe.made_exact(model):
                few = {name: probe.widened(each) for name, each in few.items()}
                with model.decoder.register_forward_pre_hook(keep_fed):
                    forward = _call(model, few, inputs)
                # A model that rewrites its inputs may have found nothing to change in these.
                is_fed = all(each is inputs for each in fed)
                return is_fed and probe.agree(*compute(forward))

        return bool(probe.found_once(model, question, find))

    def lprobs(self, states: Tensor | None = None) -> Tensor:
        """(B, T, V) by the model's own `get_normalized_probs`, for this pass or a `call_again`."""
        if states is not None:
            return next(lprobs for each, lprobs in self.rereadings if each is states)()
        return probe.unwrapped(self.model).get_normalized_probs(self.net_output, log_probs=True)

    def decoder_states(self, layer: int) -> Tensor:
        """(B, T, D). The state at position t is the one that predicts target token t."""
        if self.features is None:
            raise _hidden_states_error(self.decoder)
        if layer != FINAL_LAYER and any(map(_drops_layers, self.model.modules())):
            raise TrainingError("under LayerDrop a layer may be skipped; leave out --ot-layer")
        return _select_layer(self.features, self.net_output[1], layer)

    def reread(self, inputs: Tensor, layer: int) -> Tensor:
        """The decoder's states (B, T, D) after reading other `inputs` for the same sources."""
        if self.is_plain and self.shows("reread", _reread):
            return read_states(self.decoder, inputs, self.encoder_out, layer)
        return self.call_again(inputs, torch.arange(len(inputs), device=inputs.device), layer)

    def call_again(self, inputs: Tensor, rows: Tensor, layer: int) -> Tensor:
        """The states for other `inputs` of these `rows`, from a call of the whole model."""
        _require_second_pass(self.model, self.model)
        again = self.with_inputs(inputs, rows, self.output_layer)
        states = again.decoder_states(layer).index_select(0, rows)
        self.rereadings.append((states, lambda: again.lprobs().index_select(0, rows)))
        return states

    def with_inputs(self, inputs: Tensor, rows: Tensor, output_layer: Any = None) -> "ForwardPass":
        """A call on the whole batch: only the model knows what belongs to a sentence."""
        every = decoder_inputs(self.net_input)[:, :1].repeat(1, inputs.size(1))
        every = every.index_copy_(0, rows, inputs)
        return _call(probe.unwrapped(self.model), self.net_input, every, output_layer)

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
    output_layer = None if logits else _plain_output_layer(model, net_input)
    return _call(model, net_input, inputs, output_layer)


def _call(
    model: Any, net_input: dict[str, Any], inputs: Tensor | None, output_layer: Any = None
) -> ForwardPass:
    result = _begun(model, net_input, inputs)
    result.output_layer = output_layer
    with recording(result):
        result.net_output = model(**{**net_input, _input_key(net_input): result.inputs})
    return result


def _begun(model: Any, net_input: dict[str, Any], inputs: Tensor | None = None) -> ForwardPass:
    source = net_input["src_tokens"] if "prev_output_tokens" in net_input else None
    inputs = decoder_inputs(net_input) if inputs is None else inputs
    return ForwardPass(model, inputs, source, net_input=net_input)


def _reread(forward: ForwardPass) -> tuple[Tensor, Tensor]:
    own = forward.decoder_states(FINAL_LAYER)
    return own, read_states(forward.decoder, forward.inputs, forward.encoder_out, FINAL_LAYER)


@contextmanager
def recording(result: ForwardPass) -> Iterator[None]:
    """Keep in `result` what a call of its model computes on the way."""
    model: Any = result.model

    def keep_encoder_out(module: nn.Module, args: Any, output: Any) -> None:
        result.encoder_out = output

    def keep_projection(module: nn.Module, args: Any, output: Tensor) -> None:
        result.projections[module] = output

    def ask_for_heads(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        # A decoder asks only the layer that --alignment-layer names, and ignores the others'.
        asked = {name: True for name in ("need_attn", "need_head_weights") if name in kwargs}
        return args, kwargs | asked

    def keep_heads(module: nn.Module, args: Any, output: tuple[Any, ...]) -> None:
        # A second call, as for --full-context-alignment, may have seen the future.
        if result.heads is None and output[1] is not None and output[1].dim() == 4:
            result.heads = output[1]

    with ExitStack() as hooks:
        hooks.enter_context(_keeping_features(result))
        if result.source is not None:
            hooks.enter_context(model.encoder.register_forward_hook(keep_encoder_out))
        for projection in _cross_projections(model.decoder):
            hooks.enter_context(projection.register_forward_hook(keep_projection))
        if isinstance(model.decoder, TransformerDecoderBase) and len(model.decoder.layers):
            *_, last = model.decoder.layers.children()
            hooks.enter_context(last.register_forward_pre_hook(ask_for_heads, with_kwargs=True))
            hooks.enter_context(last.register_forward_hook(keep_heads))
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
    _require_second_pass(model, decoder)


def _require_second_pass(model: Any, part: nn.Module) -> None:
    """PyTorch's DDP decides in the first pass which gradients to wait for, and takes each once."""
    if isinstance(getattr(model, "module", model), DistributedDataParallel) and any(
        _drops_layers(module) or is_checkpointed(module) for module in part.modules()
    ):
        raise TrainingError(
            "PyTorch's DDP cannot follow a second pass under LayerDrop or "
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


def word_vectors(decoder: Any) -> Tensor:
    """(V, E) the embedding of each word. A table of another class may scale or share its rows."""
    table = embedding_table(decoder)
    if type(table) is nn.Embedding:
        return table.weight
    return table(torch.arange(len(decoder.dictionary), device=table.weight.device))


def _plain_output_layer(model: Any, net_input: dict[str, Any]) -> Any:
    """Its weight and bias, if the model is seen to predict by a softmax of that layer alone."""
    model, is_new = probe.unwrapped(model), list[bool]()
    if has_hooks(model) or has_hooks(model.decoder):  # A hook expects to see the logits.
        return None

    def find() -> Any:
        is_new.append(True)
        few = _begun(model, probe.two_sentences(net_input, _input_key(net_input)))
        # With gradients, since a model may hook or change its logits only then.
        with recording(few), probe.LogitsTrace(lambda: few.features) as trace:
            few.net_output = model(**few.net_input)
            lprobs = few.lprobs()
        if (layer := trace.layer_behind(lprobs)) is None or lprobs.shape[:2] != few.inputs.shape:
            return None
        # By their places: a caller may put other parameters there, as a captured update does.
        return [None if each is None else _place(model.decoder, each) for each in layer]

    places = probe.found_once(model, "output layer", find)
    for table in model.modules() if is_new else ():
        # The pointer-generator's limit changes no value. But each lookup would count as a change
        # of the weights, which autograd forbids between their use and the backward pass.
        if isinstance(table, nn.Embedding) and table.max_norm == math.inf:
            table.max_norm = None
    if places is None or (isinstance(places[0][0], nn.Linear) and has_hooks(places[0][0])):
        return None
    return tuple(place and getattr(*place) for place in places)


def _place(decoder: nn.Module, weight: Tensor) -> tuple[nn.Module, str]:
    """The module that holds a weight, and its name there. Of a shared one, the linear layer."""
    places = [
        (module, name)
        for module in decoder.modules()
        for name, each in module.named_parameters(recurse=False)
        if each is weight
    ]
    return max(places, key=lambda place: isinstance(place[0], nn.Linear))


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
    output_layer, is_own = decoder.output_layer, "output_layer" in vars(decoder)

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
        if is_own:
            decoder.output_layer = output_layer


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
