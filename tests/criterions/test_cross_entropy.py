"""The criterions' chunked cross-entropy against stock fairseq's, on whole models."""

import pytest
import torch
from fairseq.models.transformer import TransformerDecoderBase, TransformerModel

from fairseq_ot.decoding import chunks
from tests.toy import BASELINES, MLE, MODELS, VARIANTS, assert_close, build

CHUNKED = "chunked_cross_entropy"


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_ELEMENTS", 1)
    monkeypatch.setattr(chunks, "_LEAST_TOKENS", 7)


def step(toy):
    torch.manual_seed(1)
    return toy.criterion(toy.model, toy.batch())


def assert_same_step(ours, stock, tolerance=1e-5):
    (loss, size, logs), expected = step(ours), step(stock)
    assert size == expected[1] and logs.keys() == expected[2].keys()
    assert {key: float(x) for key, x in logs.items()} == pytest.approx(
        {key: float(x) for key, x in expected[2].items()}, rel=tolerance
    )
    assert_close(ours.gradients(loss), stock.gradients(expected[0]), tolerance)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        *((model, "--report-accuracy --dropout 0.2") for model in MODELS),
        ("transformer", "--ignore-prefix-size 2 --report-accuracy --sentence-avg"),
        pytest.param(
            "transformer",
            "--left-pad-target --label-smoothing 0",
            marks=pytest.mark.skipif(torch.__version__ < (2, 5), reason="stock's loss is NaN"),
        ),
        ("lstm", "--share-decoder-input-output-embed"),
        ("transformer_lm", "--sample-break-mode none --tokens-per-sample 5"),
        ("--arch fconv --encoder-layers [(8,3)] --decoder-layers [(8,3)]", "--report-accuracy"),
    ],
)
def test_a_step_is_stock_fairseqs(model, flags):
    assert_same_step(build(model, CHUNKED, flags), build(model, MLE, flags))


@pytest.mark.parametrize("mode", ["halved", "autocast"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_a_step_is_stock_fairseqs_in_half_precision(mode, dtype, tolerance):
    results = []
    for toy in (build("prenorm", CHUNKED), build("prenorm", MLE)):
        toy.model.to(dtype if mode == "halved" else torch.float32)
        with torch.autocast("cpu", dtype, enabled=mode == "autocast"):
            loss = step(toy)[0]
        results.append((loss, toy.gradients(8 * loss)))
    assert_close(results[0][0], results[1][0], 1e-4)
    assert_close(results[0][1], results[1][1], tolerance)


def test_the_trainers_dummy_batch_has_no_gradient():
    toy = build("transformer", CHUNKED)
    loss = step(toy)[0]
    loss *= 0
    assert not toy.gradients(loss).any()


def kept_distributions(toy):
    """The tensors with an entry for each word and each of many tokens that a step's graph keeps."""
    words, shapes = len(toy.task.target_dictionary), []

    def note(tensor):
        shapes.append(tensor.shape)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step(toy)
    return [shape for shape in shapes if shape[-1:] == (words,) and shape.numel() > 20 * words]


@pytest.mark.parametrize(
    "criterion", [CHUNKED, *VARIANTS.values(), *(BASELINES[name] for name in ("ss", "raml", "spg"))]
)
def test_no_distribution_is_kept_for_the_backward_pass(criterion):
    assert not kept_distributions(build("transformer", criterion, NARROW))


NARROW = "--encoder-embed-dim 8 --decoder-embed-dim 8"  # so that no state is as wide as the words


def test_stock_fairseq_keeps_distributions():
    assert kept_distributions(build("transformer", MLE, NARROW))


class Sharper(TransformerDecoderBase):
    def output_layer(self, features):
        return 2 * super().output_layer(features)


class Biased(TransformerModel):
    def forward(self, **inputs):
        logits, extra = super().forward(**inputs)
        return logits + torch.arange(logits.size(2)), extra


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.decoder, "__class__", Sharper),
        lambda model: setattr(model, "__class__", Biased),
        lambda model: model.decoder.output_projection.register_forward_hook(lambda *x: x[2].tanh()),
        lambda model: torch.nn.utils.parametrizations.weight_norm(model.decoder.output_projection),
    ],
)
def test_a_model_that_changes_its_logits_keeps_its_own_output_layer(change):
    toys = build("transformer", CHUNKED), build("transformer", MLE)
    for toy in toys:
        change(toy.model)
    assert_same_step(*toys)


@pytest.mark.parametrize("view", ["distributions", "averaged_embeddings", "reread"])
def test_the_loss_has_its_gradient_after_a_term_has_looked_without_one(view):
    toy, stock = build("transformer", "tfot"), build("transformer", MLE)
    run = toy.criterion.run(toy.model, toy.batch())
    with torch.no_grad():
        getattr(run, view)()
    assert_close(toy.gradients(run.loss), stock.gradients(step(stock)[0]), 1e-5)


def test_the_views_are_the_same_in_any_order():
    toy, results = build("transformer", "tfot"), []
    for first in ("averaged_embeddings", "distributions", "reread", "score"):
        run = toy.criterion.run(toy.model, toy.batch())
        getattr(run, first)()
        torch.manual_seed(1)
        sides = run.averaged_embeddings(), run.reread().states()
        total = run.loss + sum(vectors[mask].sin().sum() for vectors, mask in sides)
        results.append(toy.gradients(total))
    for other in results[1:]:
        assert_close(other, results[0], 1e-5)
