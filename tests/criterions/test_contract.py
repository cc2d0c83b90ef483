"""What every criterion owes to fairseq's trainer, checked on single steps."""

import pytest
import torch

from fairseq_ot.errors import TrainingError
from tests.toy import (
    BASELINES,
    DISTRIBUTIONS,
    LEXICAL,
    MLE,
    TRANSFORMER,
    VARIANTS,
    assert_close,
    build,
    logged,
)

EVERY = {
    **VARIANTS,
    **BASELINES,
    **DISTRIBUTIONS,
    **LEXICAL,
    "sfot-through": "sfot --ot-straight-through --ot-center --ot-diagnostics-interval 1",
    "sd-unbalanced": "sinkhorn_divergence --ot-unbalanced 1 --ot-center",
}


def step(toy, batch=None):
    return toy.criterion(toy.model, batch or toy.batch())


@pytest.mark.parametrize("off", ["--ot-weight 0", "--ot-start-update 1"])
@pytest.mark.parametrize("variant", [*VARIANTS, "lexical-ot", "rdrop", "teacher"])
def test_without_its_term_a_step_is_stock_to_rounding(variant, off):
    results = []
    for criterion in (MLE, f"{EVERY[variant]} {off}"):
        toy = build("transformer", criterion, "--dropout 0.3 --report-accuracy")
        loss, size, logs = step(toy)
        counts = torch.tensor([size, logs["n_correct"], logs["total"]])
        results.append([loss, logs["nll_loss"], counts, toy.gradients(loss), torch.get_rng_state()])
    for stock, ours in zip(*results, strict=True):
        assert_close(ours, stock, 1e-6)


@pytest.mark.parametrize("name", EVERY)
def test_the_encoder_runs_once_and_no_hook_stays(name):
    toy = build("transformer", EVERY[name])
    calls = []
    step(toy)  # The first also tries the model on two sentences.
    with toy.model.encoder.layers[0].register_forward_hook(lambda *_: calls.append(1)):
        step(toy)
    assert len(calls) == (2 if name == "teacher" else 1)
    assert not any(module._forward_hooks for module in toy.model.modules())
    assert "output_layer" not in vars(toy.model.decoder)
    assert not list(toy.criterion.parameters())


@pytest.mark.parametrize("name", EVERY)
def test_validation_is_deterministic(name):
    toy = build("transformer", EVERY[name], "--dropout 0.3")
    toy.model.eval()
    before = torch.get_rng_state()
    with torch.no_grad():
        assert logged(toy, step(toy)[2]) == logged(toy, step(toy)[2])
    assert torch.equal(before, torch.get_rng_state())


def test_validation_ignores_the_random_shares_and_the_delay():
    losses = []
    for flags in ("", "--ot-rollout-share 0.3 --ot-reference-share 0.5 --ot-start-update 9"):
        toy = build("transformer", f"sfot {flags}")
        toy.model.eval()
        losses.append(step(toy)[2]["ot_weighted"])
    assert torch.equal(*losses) and losses[0]


@pytest.mark.parametrize("name", EVERY)
def test_the_validation_loss_is_the_cross_entropy_alone(name):
    toy, stock = build("transformer", EVERY[name]), build()
    stock.model.eval(), toy.model.eval()
    with torch.no_grad():
        (loss, _, logs), expected = step(toy), step(stock)
    assert_close(loss, expected[0], 1e-6)
    assert logged(toy, logs)["loss"] == logged(stock, expected[2])["loss"]


def test_the_term_is_logged_apart_in_the_units_of_the_loss():
    toy = build("transformer", "tfot --ot-weight 2")
    training = logged(toy, step(toy)[2])
    toy.model.eval()
    validation = logged(toy, step(toy)[2])
    assert validation["ot_term"] == training["ot_term"] > 0.1
    assert validation["loss"] + validation["ot_term"] == pytest.approx(training["loss"], abs=2e-3)
    assert validation["ot_share"] == training["ot_share"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_batch_is_the_sum_of_its_parts(variant):
    toy = build("lstm", f"{VARIANTS[variant]} --ot-weight 5")
    toy.criterion.cfg.ot_temperature = 0
    whole, size, _ = step(toy)
    parts = [step(toy, toy.batch(rows)) for rows in ([0], [1, 4], [2, 3, 5])]
    assert size == sum(part[1] for part in parts)
    assert_close(toy.gradients(sum(part[0] for part in parts)), toy.gradients(whole))


def test_a_rollout_of_reference_tokens_scores_minus_the_order_weight():
    toy = build("transformer", "sfot --ot-reference-share 1 --ot-iterations 500")
    assert logged(toy, step(toy)[2])["ot_loss"] == pytest.approx(-0.1, abs=1e-3)


def test_a_share_of_the_rollouts_is_unbiased():
    flags = "sfot --ot-temperature 0 --ot-reduction token"
    toy = build("lstm_lm", flags)
    expected = step(toy)[2]["ot_weighted"]
    toy = build("lstm_lm", f"{flags} --ot-rollout-share 0.3")
    batch = toy.batch(range(6))
    with torch.no_grad():
        logs = [step(toy, batch)[2] for _ in range(300)]
    terms = torch.stack([log["ot_weighted"] for log in logs])
    assert {int(log["ot_sentences"]) for log in logs} == {1, 2}
    assert abs(terms.mean() - expected) < 3 * terms.std() / 300**0.5 < 0.15 * abs(expected)


@pytest.mark.parametrize(
    "criterion",
    ["sfot --ot-start-update 1", "mixer --mixer-start-update 1", "consistency --ot-start-update 1"],
)
def test_the_logs_have_the_same_keys_and_types_on_every_step(criterion):
    toy = build("transformer", criterion, "--dropout 0.1")
    before = step(toy)[2]
    toy.criterion.set_num_updates(1)
    after = step(toy)[2]
    assert before["loss"] != after["loss"]
    assert {k: type(v) for k, v in before.items()} == {k: type(v) for k, v in after.items()}


def test_the_logs_show_the_term_per_sentence_its_share_and_what_did_not_converge():
    toy = build("transformer", "tfot --ot-weight 2")
    loss, _, logs = step(toy)
    term = (loss - build().criterion(toy.model, toy.batch())[0]).item()
    shown = logged(toy, logs, logs)
    assert shown["ot_loss"] == pytest.approx(term / 2 / 6, abs=1e-4)
    assert shown["ot_share"] == pytest.approx(term / loss.item(), abs=1e-5)
    toy = build("transformer", "sinkhorn_divergence")
    assert logged(toy, step(toy)[2])["ot_unconverged"] == 0
    toy = build("transformer", "tfot --ot-iterations 1 --ot-step 0.01")
    assert logged(toy, step(toy)[2])["ot_unconverged"] > 0.5


@pytest.mark.parametrize("name", EVERY)
def test_an_ignored_prefix_is_left_out_of_the_cross_entropy(name):
    toy = build("transformer", EVERY[name], "--ignore-prefix-size 1")
    assert toy.gradients(step(toy)[0]).isfinite().all()
    toy.model.eval()
    stock = build("transformer", MLE, "--ignore-prefix-size 1").criterion(toy.model, toy.batch())
    assert_close(step(toy)[2]["nll_loss"], stock[2]["nll_loss"], 1e-6)


@pytest.mark.parametrize("mode", ["float16", "bfloat16", "autocast"])
@pytest.mark.parametrize(
    ("model", "name"), [*(("transformer", name) for name in EVERY), ("luong", "sfot-c")]
)
def test_half_precision_stays_close_to_float32(model, name, mode):
    # Reference tokens and a fixed seed, so that rounding does not change what is decoded.
    flags = "--ot-reference-share 1" if name.startswith("sfot") else ""
    results = []
    for low in (False, True):
        toy = build(model, f"{EVERY[name]} {flags}")
        if low and mode != "autocast":
            toy.model.to(getattr(torch, mode))
            toy.criterion.to(getattr(torch, mode))
        with torch.autocast("cpu", torch.bfloat16, enabled=low and mode == "autocast"):
            loss = step(toy)[0]
        assert loss.dtype == torch.float32
        results.append((loss, toy.gradients(loss)))
    assert results[1][1].isfinite().all()
    assert_close(results[1][0], results[0][0], 0.1)
    if name in (*VARIANTS, *LEXICAL, "teacher"):
        assert_close(results[1][1], results[0][1], 0.1)


@pytest.mark.parametrize("variant", ["tfot", "sd-emb-src", "sd-emb-tgt"])
def test_convolutional_models_can_compare_embeddings(variant):
    assert step(build(CONVOLUTIONAL, VARIANTS[variant]))[2]["ot_loss"] > 0


def test_convolutional_models_can_compare_distributions():
    assert step(build(CONVOLUTIONAL, DISTRIBUTIONS["consistency"]))[2]["ot_loss"] > 0


def test_a_language_model_may_predict_fewer_words_than_it_reads():
    assert step(build("transformer_lm", "tfot", "--output-dictionary-size 10"))[2]["ot_loss"] > 0


NARROW = f"{TRANSFORMER} --encoder-embed-dim 8"
CONVOLUTIONAL = "--arch fconv --encoder-layers [(8,3)] --decoder-layers [(8,3)]"


@pytest.mark.parametrize(
    ("model", "criterion", "reason"),
    [
        ("luong", "sinkhorn_divergence", "32 wide in the encoder and 16 in the decoder"),
        ("luong", "sinkhorn_divergence --ot-start-update 99", "equal widths"),
        (NARROW, "sinkhorn_divergence --ot-features embedding", "--encoder-embed-dim"),
        (NARROW, "tfot --ot-source-weight 1", "--encoder-embed-dim"),
        ("lstm_lm", "sinkhorn_divergence", "needs an encoder"),
        ("transformer_lm", "tfot --ot-source-weight 1", "needs an encoder"),
        ("lstm_lm", "tfot --sample-break-mode none", "--sample-break-mode eos"),
        ("transformer_lm", "tfot --adaptive-softmax-cutoff 8", "only with adaptive_loss"),
        ("lstm_lm", "sfot --add-bos-token", "--add-bos-token"),
        ("transformer", "sfot --left-pad-target", "--left-pad-target"),
        ("transformer", "sinkhorn_divergence --ot-against reference", "--ot-against does not"),
        ("transformer", "tfot --ot-layer 1", "--ot-layer does not apply"),
        ("transformer", "tfot --ot-temperature 2", "--ot-temperature does not apply"),
        ("transformer", "tfot --ot-features hidden --ot-source-weight 1", "does not apply"),
        ("transformer", "sfot --ot-layer 3", "choose 1 to 2"),
        ("transformer", "sfot --ot-layer 1 --encoder-layerdrop 0.01", "LayerDrop"),
        ("luong", "tfot --decoder-layers 0", "at least 1"),
        (CONVOLUTIONAL, "mixer", "does not expose its states"),
        (CONVOLUTIONAL, "sinkhorn_divergence", "does not expose its states"),
        ("lstm", "sfot --ot-layer 1", "only its final states"),
        (CONVOLUTIONAL, "sfot --ot-features embedding", "does not expose its states"),
        (CONVOLUTIONAL, "spg", "does not expose its states"),
        ("transformer", "sfot --ot-weight -1", "--ot-weight is -1"),
        ("transformer", "sfot --ot-weight nan", "--ot-weight is nan"),
        ("transformer", "sfot --ot-rollout-share 0", "above 0 and at most 1"),
        ("transformer", "sinkhorn_divergence --ot-epsilon 0", "--ot-epsilon is 0"),
        ("transformer", "sinkhorn_divergence --ot-unbalanced 0", "--ot-unbalanced is 0"),
        ("transformer", "sfot --ot-grad-share 0.1 --ot-weight 1", "--ot-weight does not apply"),
        ("transformer", "tfot --ot-grad-share 0.1 --ot-source-weight 1", "does not apply"),
        ("transformer", "tfot --ot-grad-share 0.1 --ot-diagnostics-interval 0", "at least 1"),
        ("transformer", "tfot --ot-grad-share 0.1 --checkpoint-activations", "use --ot-weight"),
        ("transformer", "sfot --ot-straight-through --ot-layer 1", "--ot-layer does not apply"),
        ("transformer", "sfot --ot-straight-through --decoder-layerdrop 0.1", "without LayerDrop"),
        ("transformer", "consistency --ot-cost euclidean", "symmetric KL"),
        ("transformer", "sfot --ot-features distribution --ot-center", "symmetric KL"),
        ("transformer", "consistency --ot-layer 1", "--ot-features distribution"),
        ("transformer", "consistency --ot-detach-reference", "--ot-teacher"),
        ("transformer", "consistency --ot-temperature 2", "samples nothing"),
        ("transformer", "consistency --ot-word-dropout 2", "at most 1"),
        ("transformer", "consistency --ot-plan identity --ot-step 1", "solves nothing"),
        ("transformer", "tfot --ot-plan identity --ot-source-weight 1", "--ot-plan identity"),
        ("transformer", "scheduled_sampling --ss-rate 0.3", "--ss-schedule inverse_sigmoid"),
    ],
)
def test_what_cannot_work_is_refused_by_the_first_step(model, criterion, reason):
    with pytest.raises(TrainingError, match=reason) as refusal:
        step(build(model, criterion))
    assert "\n" not in str(refusal.value)
