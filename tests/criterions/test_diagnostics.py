"""The measurements of the OT term, their warnings, and the λ that follows from them."""

import copy
import itertools
from unittest import mock

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from fairseq_ot.errors import UserError
from fairseq_ot.objectives import Comparison, Identity, Objective, Term
from fairseq_ot.objectives.diagnostics import SKETCH, Probe, sketch
from fairseq_ot.objectives.monitor import Monitor, step_logs
from fairseq_ot.objectives.tokens import Tokens, mean_cosine
from fairseq_ot.transport import sinkhorn_divergence
from tests.toy import VARIANTS, assert_close, build, logged
from tests.transport.support import ragged_batch

ALWAYS = "--ot-diagnostics-interval 1"


def update(toy, number=0, batches=None):
    """The loss of one update, and what the log shows after it."""
    toy.criterion.set_num_updates(number)
    results = [toy.criterion(toy.model, batch) for batch in batches or [toy.batch()]]
    return sum(result[0] for result in results), logged(toy, *(result[2] for result in results))


def gradient_share(toy, loss):
    cross_entropy = build().criterion(toy.model, toy.batch())[0]
    term, rest = toy.gradients(loss - cross_entropy), toy.gradients(cross_entropy)
    return (term.norm() / rest.norm()).item()


def literal_mean_cosine(vectors):
    pairs = itertools.combinations(vectors.detach(), 2)
    return torch.stack([a @ b / (a.norm() * b.norm()) for a, b in pairs]).mean().item()


def test_the_mean_cosine_is_over_pairs_of_real_tokens():
    x, _, mask, _ = ragged_batch([5, 0, 3], [1, 1, 1])
    assert mean_cosine(Tokens(x + 1, mask)) == pytest.approx(literal_mean_cosine(x[mask] + 1))
    x, _, mask, _ = ragged_batch([1], [1])
    assert mean_cosine(Tokens(x, mask)) == 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_logged_share_is_the_ratio_of_the_gradients_norms(variant):
    toy = build("transformer", f"{VARIANTS[variant]} --ot-weight 2 {ALWAYS}")
    loss, shown = update(toy)
    assert shown["ot_grad_share"] == pytest.approx(gradient_share(toy, loss), rel=1e-3)
    assert shown["ot_weight"] == 2


def test_the_logs_show_each_sides_cosine_and_ot_against_another_partner():
    toy = build("transformer", f"sinkhorn_divergence {ALWAYS}")
    shown, batch = update(toy)[1], toy.batch()
    inputs = batch["net_input"]
    encoded = toy.model.encoder(inputs["src_tokens"])
    decoded = toy.model.decoder.extract_features(inputs["prev_output_tokens"], encoded)[0]
    sources = [
        s[m]
        for s, m in zip(encoded["encoder_out"][0].unbind(1), inputs["src_tokens"] != 1, strict=True)
    ]
    targets = [s[m] for s, m in zip(decoded, batch["target"] != 1, strict=True)]
    for key, side in (("ot_cosine", targets), ("ot_partner_cosine", sources)):
        assert shown[key] == pytest.approx(literal_mean_cosine(torch.cat(side)), abs=1e-4)
    for key, shift in (("ot_own", 0), ("ot_other", 1)):
        values = [sinkhorn_divergence(targets[k][None], sources[k - shift][None]) for k in range(6)]
        assert shown[key] == pytest.approx(torch.cat(values).mean().item(), abs=1e-4)


@pytest.mark.parametrize("criterion", [*VARIANTS.values(), "sfot --ot-straight-through"])
def test_measuring_changes_no_bit_of_a_step(criterion):
    results = []
    for interval in (0, 1):
        toy = build("prenorm", f"{criterion} --ot-diagnostics-interval {interval}", "--dropout 0.2")
        loss, shown = update(toy)
        assert ("ot_grad_share" in shown) == bool(interval)
        assert all(parameter.grad is None for parameter in toy.model.parameters())
        results.append([loss, toy.gradients(loss), torch.get_rng_state()])
    assert all(map(torch.equal, *results))


def test_the_log_repeats_a_measurement_until_the_next():
    toy = build("lstm", "tfot --ot-diagnostics-interval 3")
    batches = [[toy.batch(range(n, n + 6))] for n in range(6)]
    shares = [update(toy, n, batches[n])[1].get("ot_grad_share") for n in range(6)]
    assert shares[:2] == [None, None] and shares[2] == shares[3] == shares[4] != shares[5]
    toy.model.eval()
    assert "ot_grad_share" not in update(toy, 8)[1]


def test_what_cannot_be_measured_is_left_out():
    toy = build("transformer", f"tfot {ALWAYS}", "--checkpoint-activations")
    loss, shown = update(toy)
    loss.backward()
    assert "ot_grad_share" not in shown and "ot_own" in shown
    toy = build("transformer", f"tfot {ALWAYS}")
    shown = update(toy, batches=[toy.batch([0])])[1]
    assert "ot_grad_share" in shown and "ot_own" not in shown


@pytest.mark.parametrize("flags", ["", "--ot-cost sqeuclidean", "--ot-reduction token --ot-center"])
def test_a_gradient_share_is_met_whatever_the_cost(flags):
    toy = build("transformer", f"sinkhorn_divergence --ot-grad-share 0.3 {flags}")
    first, shown = update(toy)
    assert shown["ot_weight"] == 0 and gradient_share(toy, first) < 1e-6
    second, shown = update(toy, 1)
    assert gradient_share(toy, second) == pytest.approx(0.3, rel=1e-3)
    assert shown["ot_grad_share"] == pytest.approx(0.3, rel=1e-3)
    toy.model.eval()
    assert_close(update(toy, 2)[0], first)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("parts", [1, 4, 32])
def test_the_share_is_the_whole_updates_however_it_is_split(parts, seed):
    """The base loss's gradient is noise, which cancels between batches. The term's does not."""
    torch.manual_seed(seed)
    model, x, noise = torch.nn.Linear(40, 50), torch.randn(64, 3, 40), torch.randn(64, 3, 50)
    objective, pull = Objective(1.0, diagnostics_interval=1), Comparison(Identity(), "sqeuclidean")

    def losses(x, noise):
        y, mask = model(x), torch.ones(x.shape[:2], dtype=torch.bool)
        base, term = (y * noise).sum(), Term(Tokens(y, mask), Tokens(0 * noise + 5, mask), pull)
        return base, *objective(base, [term], model)

    base, total, _ = losses(x, noise)
    term_norm, base_norm = (
        parameters_to_vector(
            torch.autograd.grad(loss, model.parameters(), retain_graph=True)
        ).norm()
        for loss in (total - base, base)
    )
    logs = [losses(*part)[2] for part in zip(x.chunk(parts), noise.chunk(parts), strict=True)]
    share = objective.monitor.observe(logs)["ot_grad_share"]
    assert share == pytest.approx(float(term_norm / base_norm), rel=0.2 if parts > 1 else 1e-3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sparse", [False, True])
def test_sketches_add_up_when_two_columns_hold_the_gradient(sparse, seed):
    torch.manual_seed(seed)
    table, parts = torch.nn.Embedding(256, 512, sparse=sparse), torch.randn(6, 256, 512)
    parts[:, :, :2] *= 100
    sketches = [sketch((table(torch.arange(256)) * part).sum(), table) for part in parts]
    assert 0.8 < torch.tensor(sketches).sum(0).norm() / parts.sum(0).norm() < 1.2


def test_a_batch_without_terms_logs_the_same_keys():
    toy = build("transformer", f"tfot {ALWAYS}")
    measured = toy.criterion(toy.model, toy.batch())[2]
    with mock.patch.object(toy.criterion, "terms", return_value=[]):
        assert list(toy.criterion(toy.model, toy.batch())[2]) == list(measured)


def test_a_gradient_share_is_measured_often_at_first():
    flags = "--ot-grad-share 0.1 --ot-start-update 3 --ot-diagnostics-interval 10"
    toy, measured = build("lstm_lm", f"tfot {flags}"), []
    for number in range(30):
        toy.criterion.set_num_updates(number)
        logs = toy.criterion(toy.model, toy.batch())[2]
        logged(toy, logs)
        measured += [number + 1] * bool(logs.get("probe_gradient_0"))
    assert measured == [4, 5, 7, 10, 11, 20, 30]


def test_running_out_of_memory_costs_only_the_measurement(caplog):
    toy = build("transformer", "tfot --ot-grad-share 0.1")
    with mock.patch("torch.autograd.grad", side_effect=RuntimeError("CUDA out of memory")) as grad:
        for number in range(3):
            loss, shown = update(toy, number)
            loss.backward()
    assert grad.call_count == 2 and shown["ot_weight"] == 0
    assert caplog.text.count("ran out of memory") == 1


def test_a_share_that_can_never_be_measured_stops_the_training():
    toy = build("lstm_lm", f"tfot --ot-grad-share 0.1 {ALWAYS}")
    with mock.patch("torch.autograd.grad", side_effect=RuntimeError("CUDA out of memory")):
        for number in range(8):
            update(toy, number)
        with pytest.raises(UserError, match="smaller batches"):
            update(toy, 8)


def observe(monitor, number, share=0.5, cosine=0.0):
    probe = Probe([share] * SKETCH + [1.0] * SKETCH, 1.0, cosine, 1.0, tries=1.0)
    monitor.observe([step_logs(probe, number, 1.0)])


def test_lambda_follows_the_geometric_mean_of_the_last_ratio_and_its_past():
    monitor = Monitor()
    for number, ratio in enumerate((1, 16, 1e-9, 1)):
        observe(monitor, number, share=ratio)
    assert monitor.weight_for(0.1) == pytest.approx(0.1 / 2)


@pytest.mark.parametrize(
    ("fault", "word"),
    [({"share": 0.002}, "0.20%"), ({"share": 0}, "same scale"), ({"cosine": 0.9}, "0.90")],
)
def test_a_fault_is_warned_of_once_and_only_if_it_lasts(fault, word, caplog):
    first, resumed = Monitor(), Monitor()
    optimizer = torch.optim.SGD([torch.zeros(1)])
    first.store_in(optimizer)
    for number in range(0, 2200, 200):
        observe(first, number, **({} if number == 1000 else fault))
    assert not caplog.records
    observe(first, 2200, **fault)
    resumed.store_in(copy.deepcopy(optimizer))
    for number in range(2400, 4000, 200):
        observe(resumed, number, **fault)
    (warning,) = caplog.records
    assert word in warning.getMessage() and warning.levelname == "WARNING"
