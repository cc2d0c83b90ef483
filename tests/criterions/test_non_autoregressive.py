"""The OT terms on non-autoregressive models, and the criterions that refuse those."""

import pytest
import torch

from fairseq_ot.errors import TrainingError
from tests.criterions.equations import debiased, ipot
from tests.criterions.test_order_agnostic import CMLM, COPYING, VANILLA, step
from tests.criterions.test_training import trained
from tests.toy import BASELINES, assert_close, logged

MODELS = pytest.mark.parametrize("model", [COPYING, CMLM], ids=["vanilla", "cmlm"])
STUDY = "tfot --ot-center --ot-detach-reference --ot-reduction token --ot-weight 10"


def term_and_pass(model, criterion):
    """What the criterion adds to the summed `nat_loss`; the model's logits; the hidden words."""
    toy, sample, loss, logs = step(model, criterion)
    stock = step(model, "nat_loss")[0].criterion(toy.model, sample)[0]
    source = sample["net_input"]
    inputs = source["src_tokens"], source["src_lengths"], sample["prev_target"], sample["target"]
    logits = toy.model(*inputs)["word_ins"]["out"]
    hidden = sample["prev_target"].eq(toy.model.unk)
    return toy, sample, (loss - stock) * logs["sample_size"], logits, hidden


@MODELS
@pytest.mark.parametrize("off", ["tfot --ot-weight 0", "sinkhorn_divergence --ot-start-update 1"])
def test_without_its_term_it_is_nat_loss(model, off):
    (toy, _, loss, logs), (stock, _, expected, stock_logs) = (
        step(model, off),
        step(model, "nat_loss"),
    )
    assert_close(toy.gradients(loss), stock.gradients(expected), 1e-5)
    for key in ("loss", "nll_loss", "length"):
        assert logged(toy, logs)[key] == pytest.approx(logged(stock, stock_logs)[key], abs=2e-3)


@MODELS
def test_tfot_matches_the_words_that_the_model_had_to_guess(model):
    toy, sample, term, logits, hidden = term_and_pass(model, STUDY)
    table = toy.model.decoder.embed_tokens.weight
    sides = logits.softmax(-1) @ table, table[sample["target"]].detach()
    x, y = (side - side[hidden].mean(0) for side in sides)
    expected = sum(10 * m.sum() * ipot(a[m], b[m], 0) for a, b, m in zip(x, y, hidden, strict=True))
    assert not torch.isin(sample["target"][hidden], torch.tensor([0, 1, 2])).any()
    assert_close(term, expected, 1e-3)
    assert_close(toy.gradients(term), toy.gradients(expected), 3e-3)


def test_the_divergence_compares_their_states_with_the_encoders():
    flags = "sinkhorn_divergence --ot-epsilon 0.2 --ot-weight 1"
    toy, sample, term, _, hidden = term_and_pass(VANILLA, flags)
    source = sample["net_input"]["src_tokens"]
    encoded = toy.model.encoder(source)
    states = toy.model.decoder.extract_features(sample["prev_target"], encoded)[0]
    rows = zip(states, hidden, encoded["encoder_out"][0].unbind(1), source != 1, strict=True)
    assert_close(term, sum(debiased(x[a], y[b]) for x, a, y, b in rows), 1e-3)


@pytest.mark.parametrize(
    ("model", "criterion", "reason"),
    [
        *((VANILLA, each, "one word after another") for each in BASELINES.values()),
        (CMLM, "sfot --ot-start-update 9", "one word after another"),
        (CMLM, "consistency", "one word after another"),
        (VANILLA, "tfot --ot-features hidden", "one word after another"),
        (VANILLA, "tfot --sentence-avg", "--sentence-avg does not apply"),
        (VANILLA, "tfot --ignore-prefix-size 1", "--ignore-prefix-size does not apply"),
        (f"{VANILLA} --noise random_delete", "tfot", "--noise full_mask"),
        (f"{VANILLA} --arch transformer", "tfot", "all words in one pass"),
    ],
)
def test_what_cannot_work_on_them_is_refused(model, criterion, reason):
    with pytest.raises(TrainingError, match=reason):
        step(model, criterion)


@pytest.mark.slow
def test_tfot_trains_and_resumes_them_with_a_gradient_share(tmp_path):
    def run(name, updates):
        return trained(tmp_path / name, "tfot --ot-grad-share 1", f"--max-update {updates}", CMLM)

    assert not torch.equal(run("broken", 2), unbroken := run("unbroken", 3))
    assert torch.equal(run("broken", 3), unbroken)
