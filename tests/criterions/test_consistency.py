"""`consistency`, against its equations applied to the logits that the model gave."""

import pytest
import torch
from torch.nn import functional

from fairseq_ot.errors import TrainingError
from tests.criterions.equations import ipot_on, kl_cost
from tests.toy import MLE, assert_close, build, logged, train, train_flags

PAD = 1
NOISE = "--dropout 0.3"


def recorded_step(toy):
    """The loss, its logs, and the logits of each call of the model."""
    calls = []
    with toy.model.register_forward_hook(lambda _, __, out: calls.append(out[0])):
        loss, _, logs = toy.criterion(toy.model, toy.batch())
    return loss, logs, calls


def cross_entropy(logits, target):
    """fairseq spreads ε over the wrong words; PyTorch spreads it over all."""
    size = logits.size(-1)
    smoothing = 0.1 * size / (size - 1)
    return functional.cross_entropy(logits, target, reduction="sum", label_smoothing=smoothing)


def sentences(toy, first, second, skip=0):
    for target, x, y in zip(toy.batch()["target"], first, second, strict=True):
        real = target != PAD
        yield target[real][skip:], x[real][skip:], y[real][skip:]


@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("model", ["transformer", "lstm", "gnmt", "transformer_lm", "lstm_lm"])
def test_the_identity_plan_is_half_of_r_drops_loss(model, skip):
    """Equation 4 of Liang et al., with α twice our weight."""
    flags = f"consistency --ot-plan identity --ot-weight 2.5 --ignore-prefix-size {skip}"
    toy = build(model, flags, NOISE)
    for parameter in toy.model.parameters():  # An untrained LSTM's predictions are all alike.
        parameter.data *= 1 if "transformer" in model else 6
    loss, logs, (logits,) = recorded_step(toy)
    likelihoods = divergences = nll = 0
    for target, x, y in sentences(toy, logits[::2], logits[1::2], skip):
        likelihoods += cross_entropy(x, target) + cross_entropy(y, target)
        nll += sum(functional.cross_entropy(z, target, reduction="sum") for z in (x, y))
        p, q = (torch.distributions.Categorical(logits=z.double()) for z in (x, y))
        divergences += (torch.distributions.kl_divergence(p, q)).sum()
        divergences += (torch.distributions.kl_divergence(q, p)).sum()
    expected = (likelihoods + 5 / 2 * divergences) / 2
    assert_close(loss, expected)
    assert_close(logs["nll_loss"], nll / 2)
    assert_close(logs["ot_weighted"], expected - likelihoods / 2, 1e-2)
    assert_close(toy.gradients(loss), toy.gradients(expected))


@pytest.mark.parametrize("teacher", [False, True])
def test_the_transport_plan_is_ipots_on_the_kl_costs(teacher):
    flags = "consistency --ot-weight 3 --ot-order-weight 0.2" + " --ot-teacher" * teacher
    toy = build("prenorm", flags, NOISE)
    loss, _, calls = recorded_step(toy)
    passes = calls[::-1] if teacher else (calls[0][::2], calls[0][1::2])
    likelihood = term = paired = 0
    for target, x, y in sentences(toy, *passes):
        likelihood += (cross_entropy(x, target) + cross_entropy(x if teacher else y, target)) / 2
        cost = kl_cost(x.softmax(-1), y.softmax(-1))
        term += 3 * len(target) * ipot_on(cost, 0.2)
        paired += 3 * (cost.trace() - 0.2 * len(target))
    assert_close(loss - likelihood, term, 1e-3)
    assert_close(toy.gradients(loss - likelihood), toy.gradients(term), 3e-3)
    assert abs(term - paired) > 0.01 * abs(term)


@pytest.mark.parametrize("model", ["transformer", "lstm", "transformer_lm"])
def test_the_two_passes_differ_by_their_noise_alone(model):
    quiet, noisy = (recorded_step(build(model, "consistency", extra)) for extra in ("", NOISE))
    stock = build(model)
    expected = stock.model(**stock.batch()["net_input"])[0]
    for start in (0, 1):
        assert_close(quiet[2][0][start::2], expected)
    assert not torch.allclose(noisy[2][0][::2], noisy[2][0][1::2])


def test_the_teacher_has_no_noise_and_no_gradient_and_leaves_the_modes_alone():
    toy = build("transformer", "consistency --ot-teacher --ot-word-dropout 0.5", NOISE)
    toy.model.encoder.layers[0].eval()
    modes = [module.training for module in toy.model.modules()]
    _, _, (teacher, student) = recorded_step(toy)
    assert [module.training for module in toy.model.modules()] == modes
    assert student.requires_grad and not teacher.requires_grad
    assert_close(teacher, toy.model.eval()(**toy.batch()["net_input"])[0])


@pytest.mark.parametrize("model", ["transformer", "prenorm"])
def test_word_dropout_zeroes_whole_embeddings_at_its_rate_on_both_sides(model):
    """`prenorm` shares one table, which must not drop twice."""
    toy = build(model, "consistency --ot-word-dropout 0.3 --ot-weight 0")
    batch, seen = toy.batch(range(24)), []
    tables = toy.model.encoder.embed_tokens, toy.model.decoder.embed_tokens

    def watch(*_):
        for table in set(tables):
            table.register_forward_hook(lambda _, args, out: seen.append((args[0], out)))

    toy.model.register_forward_pre_hook(watch)
    toy.criterion(toy.model, batch)
    for table, (tokens, vectors) in zip(tables, seen, strict=True):
        dropped = vectors.eq(0).all(-1)
        assert torch.equal(vectors[~dropped], table.weight[tokens[~dropped]])
        assert dropped[tokens != PAD].float().mean() == pytest.approx(0.3, abs=0.12)


def test_validation_is_stock_and_the_term_is_0():
    toy = build("transformer", "consistency --ot-word-dropout 0.5", NOISE)
    toy.model.eval()
    loss, logs, _ = recorded_step(toy)
    assert loss == build("transformer", MLE).criterion(toy.model, toy.batch())[0]
    assert logged(toy, logs)["ot_loss"] == 0


def test_the_diagnostics_take_the_cosine_of_probabilities():
    toy = build("transformer", "consistency --ot-diagnostics-interval 1", NOISE)
    _, logs, (logits,) = recorded_step(toy)
    units = functional.normalize(logits[::2][toy.batch()["target"] != PAD].softmax(-1), dim=-1)
    cosines = (units @ units.T)[~torch.eye(len(units), dtype=torch.bool)]
    shown = logged(toy, logs)
    assert shown["ot_cosine"] == pytest.approx(cosines.mean().item(), abs=1e-3)
    assert shown["ot_own"] == pytest.approx(shown["ot_loss"], rel=1e-2)
    assert shown["ot_grad_share"] > 0


def test_accuracy_counts_each_token_once():
    toy = build("transformer", "consistency", "--report-accuracy")
    logs, stock = (
        each.criterion(toy.model, toy.batch())[2]
        for each in (toy, build(extra="--report-accuracy"))
    )
    assert (logs["n_correct"], logs["total"]) == (stock["n_correct"], stock["total"])


@pytest.mark.parametrize(("extra", "warnings"), [("", 1), ("--ot-teacher", 1), (NOISE, 0)])
def test_a_model_without_noise_is_warned_of_once(extra, warnings, caplog):
    toy = build("transformer", "consistency", extra)
    for _ in range(2):
        recorded_step(toy)
    assert caplog.text.count("the two passes agree") == warnings


@pytest.mark.slow
def test_a_new_training_without_noise_is_refused(tmp_path):
    flags = train_flags("transformer", "consistency", "--optimizer sgd --lr 0.1 --max-update 1")
    with pytest.raises((SystemExit, TrainingError), match="the two passes agree"):
        train([*flags, "--save-dir", str(tmp_path)])
