"""`fairseq_ot.objectives` in a training loop that is not fairseq's."""

import math

import pytest
import torch

from fairseq_ot.objectives import Comparison, Objective, Sinkhorn, Term, Tokens
from fairseq_ot.transport import sinkhorn_divergence
from tests.transport.support import ragged_batch


def problem():
    """A model, its base loss, a term, and that term's value for each sentence."""
    torch.manual_seed(0)
    model, (x, y, x_mask, y_mask) = torch.nn.Linear(8, 8), ragged_batch([4, 2, 6], [3, 5, 1])
    x = model(x.nan_to_num())
    term = Term(Tokens(x, x_mask), Tokens(y, y_mask), Comparison(Sinkhorn(debias=True)))
    return model, x[x_mask].square().sum(), term, sinkhorn_divergence(x, y, x_mask, y_mask)


@pytest.mark.parametrize(("reduction", "counts"), [("sentence", [1, 1, 1]), ("token", [4, 2, 6])])
def test_the_loss_is_the_base_plus_the_weighted_terms(reduction, counts):
    model, base, term, values = problem()
    loss, logs = Objective(3, reduction)(base, [term, term._replace(scale=0.5)], model)
    torch.testing.assert_close(loss, base + 4.5 * (values * torch.tensor(counts)).sum())
    torch.testing.assert_close(logs["ot_loss"], values.sum())


def test_a_delay_holds_in_training_alone():
    model, base, term, _ = problem()
    objective = Objective(start_update=2, update=1)
    assert objective(base, [term], model)[0] == base < objective(base, [term], model, False)[0]
    objective.update = 2
    assert objective(base, [term], model)[0] > base


def test_a_fade_runs_from_the_start_and_then_computes_nothing():
    model, base, term, values = problem()
    objective = Objective(2, start_update=1, diagnostics_interval=1, fade_updates=4)
    for objective.update, weight in enumerate([0, 2, 1.5, 1, 0.5, 0, 0]):
        assert objective.current_weight == weight
        assert objective.is_active == objective.is_measured == bool(weight)
        loss, logs = objective(base, [term if weight else term._replace(comparison=None)], model)
        torch.testing.assert_close(loss, base + weight * values.sum())
        assert ("ot_grad_share" in objective.monitor.observe([logs])) == bool(weight)


def test_the_end_of_a_fade_is_not_warned_of_as_negligible(caplog):
    model, base, term, _ = problem()
    objective = Objective(grad_share=0.1, diagnostics_interval=1, fade_updates=100_000)
    for objective.update in (0, 95_000, 99_000):
        shown = objective.monitor.observe([objective(base, [term], model)[1]])
    assert shown["ot_grad_share"] == pytest.approx(0.001) and "negligible" not in caplog.text


def test_a_gradient_share_is_met_from_the_second_update():
    model, base, term, _ = problem()
    objective = Objective(grad_share=0.25)
    for objective.update in range(2):
        loss, logs = objective(base, [term], model)
        shown = objective.monitor.observe([logs])
    parameters = list(model.parameters())
    norms = [
        math.hypot(*(g.norm() for g in torch.autograd.grad(each, parameters, retain_graph=True)))
        for each in (loss - base, base)
    ]
    assert norms[0] / norms[1] == pytest.approx(0.25, rel=1e-3) == shown["ot_grad_share"]


def test_a_gradient_share_without_a_model_is_refused():
    _, base, term, _ = problem()
    with pytest.raises(ValueError, match="model"):
        Objective(grad_share=0.25)(base, [term], None)


@pytest.mark.parametrize(
    "settings",
    [
        {"weight": -1},
        {"weight": math.nan},
        {"fade_updates": -1},
        {"reduction": "mean"},
        {"grad_share": 0.1, "diagnostics_interval": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=list(settings)[-1]):
        Objective(**settings)
