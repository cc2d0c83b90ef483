"""Whatever a model does, our criterions train that model: fairseq's own, and changed ones."""

import importlib
import sys
from pathlib import Path

import fairseq
import pytest
import torch
from fairseq.models.transformer import TransformerDecoderBase
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase
from torch import nn
from torch.nn import functional

from fairseq_ot.decoding.rollout import loop
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.states import run_model
from fairseq_ot.decoding.words import predicted_words
from fairseq_ot.errors import TrainingError
from tests.toy import LANGUAGE_MODEL, MLE, MODELS, TRANSFORMER, assert_close, build

PAD = 1
SIZES = TRANSFORMER.removeprefix("--arch transformer")
WIDTHS = "--encoder-embed-dim 16 --decoder-embed-dim 16"
CONVOLUTIONS = f"{WIDTHS} --encoder-layers [(16,3)] --decoder-layers [(16,3)]"
KERNELS = "--encoder-kernel-size-list [3] --decoder-kernel-size-list [3]"
LM_SIZES = f"{LANGUAGE_MODEL} --decoder-layers 1 --decoder-ffn-embed-dim 24"
POINTER = f"transformer_pointer_generator {SIZES} --share-all-embeddings --source-position-markers"
EXAMPLES = {
    "transformer_pointer_generator": "pointer_generator/pointer_generator_src",
    "adaptive_span": "adaptive_span",
}

# Flags, whether the output layer is taken in chunks, and the rollout; None where it is refused.
ARCHITECTURES = {
    "transformer": (f"transformer {SIZES}", True, "Transformer"),
    "cross+self": (f"transformer {SIZES} --cross-self-attention", True, "General"),
    "align": (f"transformer_align {SIZES} --alignment-layer 0", True, "Transformer"),
    "align, full": (
        f"transformer_align {SIZES} --alignment-layer 1 --full-context-alignment",
        True,
        "Transformer",
    ),
    "bart": (f"bart_base {SIZES}", True, "Transformer"),
    "lstm": (MODELS["lstm"].removeprefix("--arch "), True, "Recurrent"),
    "lstm, tied": (
        f"lstm {WIDTHS} --decoder-out-embed-dim 16 --share-all-embeddings",
        True,
        "Recurrent",
    ),
    "fconv": (f"fconv {CONVOLUTIONS}", False, None),
    "fconv_self_att": (f"fconv_self_att {CONVOLUTIONS}", False, None),
    "lightconv": (f"lightconv {SIZES} {KERNELS}", False, None),
    "gpt": (f"transformer_lm_gpt {LM_SIZES} --decoder-attention-heads 2", True, "Transformer"),
    "normformer": (f"transformer_lm {LM_SIZES} --scale-attn --scale-heads", True, "General"),
    "fconv_lm": (f"fconv_lm {LANGUAGE_MODEL} --decoder-layers [(16,3)]", False, None),
    "lightconv_lm": (f"lightconv_lm {LM_SIZES} --decoder-kernel-size-list [3]", False, None),
    "pointer": (f"{POINTER} 0", False, "Generator"),
    "pointer, markers": (f"{POINTER} 3", False, "Generator"),
}


def architecture(name, criterion):
    return built(ARCHITECTURES[name][0], criterion)


def built(flags, criterion):
    if example := EXAMPLES.get(flags.split()[0]):
        folder = Path(fairseq.__path__[0], "examples", example)
        if not folder.is_dir():
            pytest.skip("this fairseq has no examples")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [*sys.path, str(folder.parent)])
            importlib.import_module(folder.name)
    toy = build(f"--arch {flags}", criterion)
    for module in toy.model.modules():  # They have many flags for it.
        if hasattr(module, "p"):
            module.p = 0.0
    return toy


def stock_loss(toy, batch):
    lprobs = toy.model.get_normalized_probs(toy.model(**batch["net_input"]), log_probs=True)
    real = batch["target"] != PAD
    nll, smoothing = -lprobs[real].gather(1, batch["target"][real][:, None]), 0.1
    each = smoothing / (lprobs.size(2) - 1)
    return (1 - smoothing - each) * nll.sum() - each * lprobs[real].sum()


def assert_trains_itself(toy, is_chunked, stepper):
    """The loss, a rollout's draws and its states are those of the model's own `forward`."""
    model, batch = toy.model, toy.batch()
    loss, expected = toy.criterion(model, batch)[0], stock_loss(toy, batch)
    assert_close(loss, expected, 1e-5)
    assert_close(toy.gradients(loss), toy.gradients(expected))
    forward = run_model(model, batch["net_input"], logits=False)
    assert (forward.output_layer is not None) == is_chunked
    if stepper is None:
        with pytest.raises(TrainingError, match="does not expose its states"):
            build("transformer", "spg").criterion(model, batch)
        return
    assert loop._fastest_stepper(forward).__name__ == f"{stepper}Stepper"
    rows, seen = torch.tensor([4, 0, 5, 2]), {}
    other = (batch["target"] + 1).remainder(8) + 3

    def policy(step):
        for row, logits in zip(step.rows.tolist(), step.logits, strict=True):
            seen[row, step.position] = logits.log_softmax(0)
        return other[step.rows, step.position]

    sample = roll_out(forward, batch["target"] != PAD, policy, rows=rows)
    inputs = torch.cat([forward.inputs[:, :1], other[:, :-1]], 1)
    key = "src_tokens" if forward.source is None else "prev_output_tokens"
    own = model.get_normalized_probs(model(**batch["net_input"] | {key: inputs}), log_probs=True)
    assert_close(torch.stack(list(seen.values())), torch.stack([own[place] for place in seen]))
    for states, mask, wanted in (
        (sample.states, sample.mask, own[rows]),
        (forward.reread(inputs, -1), batch["target"] != PAD, own),
    ):
        ours = predicted_words(forward, mask, states=states).lprobs[mask]
        assert_close(ours, wanted[mask], 1e-5)
        assert_close(*(toy.gradients(each.sin().sum()) for each in (ours, wanted[mask])), 1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_of_fairseqs_architectures_is_trained_as_itself(name):
    assert_trains_itself(architecture(name, "chunked_cross_entropy"), *ARCHITECTURES[name][1:])


@pytest.mark.parametrize(
    ("name", "criterion"),
    [
        ("pointer, markers", "sfot --ot-features embedding --ot-rollout-share 0.5"),
        ("pointer, markers", "tfot"),
        ("pointer, markers", "tfot --ot-features hidden"),
        ("pointer, markers", "mixer --mixer-start-update 0"),
        ("pointer", "lexical_ot"),
        ("align", "lexical_ot"),
    ],
)
def test_the_criterions_train_them(name, criterion):
    toy = architecture(name, criterion)
    gradients = toy.gradients(toy.criterion(toy.model, toy.batch())[0])
    assert gradients.isfinite().all()
    assert not torch.allclose(gradients, toy.gradients(stock_loss(toy, toy.batch())))


@pytest.mark.parametrize(
    ("criterion", "message"),
    [("lexical_ot", "--source-position-markers"), ("sfot --ot-straight-through", "a stock LSTM")],
)
def test_what_cannot_follow_a_model_refuses_it(criterion, message):
    toy = architecture("pointer, markers", criterion)
    with pytest.raises(TrainingError, match=message):
        toy.criterion(toy.model, toy.batch())


def test_a_model_with_a_memory_remembers_only_its_batches():
    flags = "adaptive_span --task language_modeling --tokens-per-sample 8 --d-model 8 --n-layer 1"
    toys = [built(f"{flags} --attn-span 8", each) for each in ("chunked_cross_entropy", MLE)]
    batch = toys[0].batch()
    del batch["net_input"]["src_lengths"]  # as under its own task
    for _ in range(2):
        assert_close(*(toy.criterion(toy.model, batch)[0] for toy in toys), 1e-6)


def test_the_guided_head_is_the_last_layers_whatever_the_alignment_layer():
    toys = [architecture(name, MLE) for name in ("transformer", "align", "align, full")]
    heads = [run_model(toy.model, toy.batch()["net_input"]).heads for toy in toys]
    assert torch.equal(heads[0], heads[1]) and torch.equal(heads[0], heads[2])


def after(owner, name, change):
    """Patch a method, as a plugin or an edit of fairseq would: its result goes through `change`."""

    def patching(model, monkeypatch):
        target = owner or type(model)
        stock = getattr(target, name)
        model.decoder.knob = knob = nn.Parameter(torch.zeros(()))
        monkeypatch.setattr(target, name, lambda *a, **k: change(stock(*a, **k), knob))

    return patching


def first(change):
    return lambda result, knob: (change(result[0], knob), *result[1:])


def rewriting(model, monkeypatch):
    """The model changes a word that the first and last sentences lack."""
    stock = model.forward

    def forward(prev_output_tokens, **source):
        tokens = prev_output_tokens.masked_fill(prev_output_tokens == 3, 5)
        return stock(**source, prev_output_tokens=tokens)

    monkeypatch.setattr(model, "forward", forward)


def on_the_instance(model, monkeypatch):
    stock = model.decoder.output_layer
    model.decoder.output_layer = lambda features: stock(features) * 3


DECODER, LAYER = TransformerDecoderBase, TransformerDecoderLayerBase
# The gate, the limit and the bias change no value at first.
CHANGES = {
    "scaled": (after(DECODER, "output_layer", lambda x, _: x / 2), False, "Generator"),
    "in place": (after(DECODER, "output_layer", lambda x, _: x.mul_(2)), False, "Generator"),
    "limit": (after(DECODER, "output_layer", lambda x, _: x.clamp(-99, 99)), False, "Generator"),
    "instance": (on_the_instance, False, "Generator"),
    "tempered": (
        after(None, "get_normalized_probs", lambda x, _: (x / 2).log_softmax(-1)),
        False,
        "Generator",
    ),
    "bias": (after(None, "forward", first(lambda x, k: x + k * torch.arange(16))), False, "Own"),
    "layer": (after(LAYER, "forward", first(lambda x, _: x.tanh())), True, "General"),
    "gate": (after(LAYER, "forward", first(lambda x, k: x + k * x.sin())), True, "General"),
    "inputs": (rewriting, True, "Own"),
    "cast": (after(DECODER, "output_layer", lambda x, _: x.float()), True, "Transformer"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_transformer_is_trained_as_changed(name, monkeypatch):
    toy, (change, *expected) = build("transformer", "chunked_cross_entropy"), CHANGES[name]
    change(toy.model, monkeypatch)
    assert_trains_itself(toy, *expected)


def test_what_a_model_does_only_in_training_is_seen(monkeypatch):
    toy = build("transformer")
    dropping = after(DECODER, "output_layer", lambda x, _: dropout(x))
    dropping(toy.model, monkeypatch)

    def dropout(logits):
        return functional.dropout(logits) if toy.model.training else logits

    for training in (False, True):
        toy.model.train(training)
        assert run_model(toy.model, toy.batch()["net_input"]).is_plain is not training


def test_a_hook_on_the_gradient_of_the_logits_is_seen(monkeypatch):
    def hooked(logits, _):
        if logits.requires_grad:
            logits.register_hook(lambda gradient: gradient / 2)
        return logits

    toy = build("transformer")
    after(DECODER, "output_layer", hooked)(toy.model, monkeypatch)
    assert not run_model(toy.model, toy.batch()["net_input"]).is_plain


@pytest.mark.parametrize("model", ["transformer", "gnmt"])
def test_finding_out_leaves_no_trace_and_holds_in_half_precision(model):
    toy = build(model, extra="--dropout 0.3")
    toy.model.bfloat16().register_buffer("calls", torch.zeros(()))
    toy.model.encoder.register_forward_hook(lambda *_: toy.model.calls.add_(1) and None)
    forward = run_model(toy.model, toy.batch()["net_input"])
    weights, state = list(toy.model.parameters()), torch.get_rng_state()
    assert loop._fastest_stepper(forward).__name__ in ("TransformerStepper", "RecurrentStepper")
    assert torch.equal(torch.get_rng_state(), state) and toy.model.calls == 1
    assert all(a is b for a, b in zip(weights, toy.model.parameters(), strict=True))
    assert max(getattr(module, "p", 0) for module in toy.model.modules()) == 0.3
