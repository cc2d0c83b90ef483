"""The chunked output layer against autograd on fairseq's own loss."""

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from torch.utils.flop_counter import FlopCounterMode

from fairseq_ot.decoding import chunks
from fairseq_ot.decoding.chunks import Labels, chunked_softmax
from tests.toy import assert_close

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_ELEMENTS", 1)
    monkeypatch.setattr(chunks, "_LEAST_TOKENS", 4)


def draw(dtype=torch.float32, tokens=11, words=23, smoothing=0.1):
    """The states, the weight, the bias and a table, and then the labels."""
    torch.manual_seed(tokens)
    shapes = (tokens, 6), (words, 6), (words,), (words, 5)
    tensors = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    scored = torch.arange(tokens) % 4 != 1
    return tensors, Labels(torch.randint(1, words, (tokens,)), scored, smoothing)


def chunked(tensors, labels, averaged=True):
    return chunked_softmax(*tensors[:3], labels, tensors[3] if averaged else None)


def whole(tensors, labels):
    states, weight, bias, table = tensors
    lprobs = torch.addmm(bias, states, weight.t()).log_softmax(1, dtype=torch.float32)
    target = labels.target.where(labels.scored, 0)
    loss, nll = label_smoothed_nll_loss(lprobs, target, labels.smoothing, ignore_index=0)
    return loss, nll, lprobs.exp().to(table.dtype) @ table


def gradients(loss, tensors):
    return torch.autograd.grad(loss, tensors, retain_graph=True)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("smoothing", [0, 0.1, 1])
@pytest.mark.parametrize("tokens", [1, 8, 11])
def test_the_loss_and_its_gradients_are_fairseqs(dtype, smoothing, tokens):
    tensors, labels = draw(dtype, tokens, smoothing=smoothing)
    (loss, nll, _), expected = chunked(tensors, labels, False), whole(tensors, labels)
    assert_close(loss, expected[0], 1e-5)
    assert_close(nll[labels.scored].sum(), expected[1], 1e-5)
    for scale in (3, 0.5):  # The diagnostics go backward more than once.
        pairs = (gradients(scale * each, tensors[:3]) for each in (loss, expected[0]))
        for found, wanted in zip(*pairs, strict=True):
            assert_close(found, wanted, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("parts", [(0,), (2,), (0, 2)])
def test_the_averages_share_the_chunks_of_the_loss(dtype, parts):
    tensors, labels = draw(dtype)
    upstream, results = torch.randn(11, 5), []
    for loss, _, averages in (chunked(tensors, labels), whole(tensors, labels)):
        outputs = {0: 2 * loss, 2: (averages * upstream).sum()}
        wanted = tensors if 2 in parts else tensors[:3]
        results.append([averages, *gradients(sum(outputs[part] for part in parts), wanted)])
    for found, wanted in zip(*results, strict=True):
        assert_close(found, wanted, TOLERANCES[dtype])


def test_the_gradients_are_the_derivatives():
    tensors, labels = draw(torch.float64, tokens=5, words=4)
    for function in (
        lambda *given: chunked(given, labels)[::2],
        lambda *given: chunked(given, labels, False).loss,
        lambda *given: chunked(given, None).averages,
    ):
        assert torch.autograd.gradcheck(function, tensors, fast_mode=True)


def test_float16_keeps_the_gradients_that_only_the_loss_scale_makes_representable():
    tensors, labels = draw(torch.float16, smoothing=0)
    tensors[2].data[0] = -19  # A word so unlikely that float16 rounds its gradient to 0.
    exact = [each.detach().float().requires_grad_() for each in tensors]
    (found,) = gradients(2**13 * chunked(tensors, labels, False).loss, tensors[1])
    (wanted,) = gradients(2**13 * whole(exact, labels)[0], exact[1])
    assert wanted[0].abs().max() / 2**13 < 3e-8
    assert_close(found[0], wanted[0], 0.05)


def test_too_large_a_loss_scale_shows_as_an_overflow():
    tensors, labels = draw(torch.float16)
    (found,) = gradients(2**20 * chunked(tensors, labels, False).loss, tensors[1])
    assert not found.isfinite().all()


def test_many_chunks_of_bfloat16_add_up_without_loss():
    tensors, labels = draw(torch.bfloat16, tokens=1200)
    exact = [each.detach().float().requires_grad_() for each in tensors]
    (found,) = gradients(chunked(tensors, labels, False).loss, tensors[1])
    assert_close(found, gradients(whole(exact, labels)[0], exact[1])[0], 5e-3)


@pytest.mark.parametrize(("frozen", "products"), [((), 3), ((1,), 2), ((0, 1, 2), 1)])
def test_the_loss_takes_only_the_products_that_autograd_would(frozen, products, monkeypatch):
    monkeypatch.setattr(chunks, "_LEAST_TOKENS", 11)  # The counter misses an in-place product.
    tensors, labels = draw()
    for index in frozen:
        tensors[index].requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        loss = chunked(tensors, labels, False).loss
        if loss.requires_grad:
            loss.backward()
    assert counter.get_total_flops() == products * 2 * 11 * 6 * 23


@pytest.mark.parametrize("averaged", [False, True])
def test_no_tokens_give_a_loss_and_gradients_of_zero(averaged):
    tensors, labels = draw(tokens=0)
    loss = chunked(tensors, labels, averaged).loss
    assert not any(each.any() for each in (loss, *gradients(loss, tensors[:3])))
