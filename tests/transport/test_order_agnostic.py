"""`order_agnostic_loss` against SciPy's exact assignment, and its promises."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn.functional import nll_loss

from fairseq_ot.corpora import read_lines
from fairseq_ot.transport import ConvergenceWarning, order_agnostic_loss
from fairseq_ot.transport.order_agnostic import Matching, match, token_costs


def exact(lprobs, target, mask, floor=0.0, ngrams=1):
    """One sentence at a time, with the runs of words listed one by one."""
    losses = []
    for table, words, real in zip(lprobs.double().numpy(), target, mask.tolist(), strict=True):
        total = 0.0
        for n in range(1, ngrams + 1):
            starts = [i for i in range(len(real) - n + 1) if all(real[i : i + n])]
            runs = [words[j : j + n].numpy() for j in starts]
            costs = [[-table[range(i, i + n), run].mean() for run in runs] for i in starts]
            costs = np.reshape(costs, (len(starts), len(starts)))
            matched = costs[linear_sum_assignment(costs)]
            total += matched[np.exp(-matched) >= floor].sum()
        losses.append(total / ngrams)
    return torch.tensor(losses)


def random_batch(seed, scale=3.0, vocabulary=9, length=14):
    """So few words that most are repeated, with holes in the mask."""
    generator = torch.Generator().manual_seed(seed)
    lprobs = (scale * torch.randn(8, length, vocabulary, generator=generator)).log_softmax(-1)
    target = torch.randint(vocabulary, (8, length), generator=generator)
    return lprobs, target, torch.rand(8, length, generator=generator) < 0.8


@pytest.mark.parametrize("scale", [0.0, 0.3, 3.0, 15.0])
@pytest.mark.parametrize("ngrams", [1, 2, 3])
def test_it_is_within_a_percent_of_the_exact_assignment(path, scale, ngrams):
    batch = random_batch(ngrams, scale)
    found = order_agnostic_loss(*batch, ngrams=ngrams)
    torch.testing.assert_close(found.double(), exact(*batch, ngrams=ngrams), rtol=0.01, atol=0)


@pytest.mark.parametrize("settings", [{}, {"floor": 0.065, "ngrams": 2}])
def test_real_sentences_that_are_predicted_out_of_place(corpora, settings):
    lines = list(read_lines(corpora / "multi30k" / "val.en.gz"))
    sentences = [line.split() for line in lines[:64]]
    ids = {word: n for n, word in enumerate(sorted({w for s in sentences for w in s}), 1)}
    rows = [torch.tensor([ids[word] for word in sentence]) for sentence in sentences]
    target = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(*target.shape, len(ids) + 1, generator=generator)
    for shift, strength in ((0, 5), (1, 7), (-2, 4)):
        boost = strength * torch.rand(*target.shape, 1, generator=generator)
        logits.scatter_add_(2, target.roll(shift, 1)[:, :, None], boost)
    batch = logits.log_softmax(-1), target, target > 0
    found, expected = order_agnostic_loss(*batch, **settings), exact(*batch, **settings)
    assert found.sum().item() == pytest.approx(expected.sum().item(), rel=0.01)
    if not settings:  # With a floor, two plans of nearly equal cost may drop different pairs.
        torch.testing.assert_close(found.double(), expected, rtol=0.01, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_reference_is_free_and_never_costs_more_than_cross_entropy(seed):
    lprobs, target, _ = random_batch(seed)
    loss = order_agnostic_loss(lprobs, target)
    order = torch.randperm(target.size(1), generator=torch.Generator().manual_seed(seed))
    torch.testing.assert_close(order_agnostic_loss(lprobs, target[:, order]), loss)
    assert (loss <= nll_loss(lprobs.transpose(1, 2), target, reduction="none").sum(1)).all()


def test_the_gradient_is_cross_entropys_for_the_reordered_reference():
    order = torch.tensor([[2, 0, 3, 1]])
    logits = (6 * torch.eye(5)[order]).requires_grad_()
    loss = order_agnostic_loss(logits.log_softmax(-1), torch.tensor([[0, 1, 2, 3]]))
    expected = nll_loss(logits.log_softmax(-1)[0], order[0], reduction="sum")
    found, wanted = (torch.autograd.grad(value.sum(), logits) for value in (loss, expected))
    torch.testing.assert_close(found, wanted)


def test_the_counts_ignore_a_swap_of_equal_words():
    probabilities = torch.full((1, 4, 4), 0.01)
    probabilities[0, range(4), [1, 0, 1, 2]] = 0.97  # The last word, 3, is predicted nowhere.
    target, mask = torch.tensor([[0, 1, 1, 3]]), torch.ones(1, 4, dtype=torch.bool)
    costs = token_costs(probabilities.log(), target)
    matched = match(costs, target, mask, Matching(floor=0.05))
    assert [matched.moved.item(), matched.dropped.item()] == pytest.approx([2, 1], abs=1e-3)
    assert matched.value.item() == pytest.approx(-3 * math.log(0.97), abs=1e-3)
    unmoved = match(costs, target, mask, Matching(floor=0.05, identity=True))
    assert [unmoved.moved.item(), unmoved.dropped.item()] == [0, 3]


def test_padding_may_hold_anything_and_gets_no_gradient(path):
    lprobs, target, mask = random_batch(0)
    mask[0] = False
    clean = order_agnostic_loss(lprobs, target, mask, ngrams=2)
    dirty = lprobs.masked_fill(~mask[:, :, None], math.nan).requires_grad_()
    loss = order_agnostic_loss(dirty, target.masked_fill(~mask, -100), mask, ngrams=2)
    loss.sum().backward()
    assert torch.equal(loss, clean) and loss[0] == 0
    assert dirty.grad.isfinite().all() and not dirty.grad[~mask].any() and dirty.grad[mask].any()


def test_an_impossible_word_costs_nothing_if_the_plan_avoids_it():
    lprobs = torch.tensor([[[0.5, 0.0], [0.0, 0.5]]]).log()
    loss = order_agnostic_loss(lprobs, torch.tensor([[1, 0]]))
    assert loss.item() == pytest.approx(2 * math.log(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_solved_in_float32(dtype):
    lprobs, target, mask = random_batch(1)
    with torch.autocast("cpu", dtype=dtype):
        found = order_agnostic_loss(lprobs.to(dtype), target, mask)
    torch.testing.assert_close(found, order_agnostic_loss(lprobs.to(dtype).float(), target, mask))


def test_a_plan_that_missed_its_marginals_is_reported(path):
    with pytest.warns(ConvergenceWarning, match="raise step or iterations"):
        order_agnostic_loss(*random_batch(0, scale=15.0), iterations=1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"floor": 1}, "floor must be"),
        ({"floor": math.nan}, "floor must be"),
        ({"ngrams": 0}, "ngrams must be"),
        ({"ngrams": 9}, "ngrams must be"),
        ({"target": torch.zeros(8, 14)}, "integer tensor"),
        ({"target": torch.zeros(8, 3, dtype=torch.long)}, "of shape"),
        ({"target": torch.full((8, 14), 9)}, "outside the vocabulary"),
        ({"target": torch.full((8, 14), -100)}, "outside the vocabulary"),
        ({"mask": torch.ones(8, 3, dtype=torch.bool)}, "mask"),
    ],
)
def test_bad_input_is_refused(change, reason):
    arguments = dict(zip(("lprobs", "target", "mask"), random_batch(0), strict=True))
    with pytest.raises(ValueError, match=reason):
        order_agnostic_loss(**arguments | change)
