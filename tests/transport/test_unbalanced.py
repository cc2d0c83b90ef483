"""Unbalanced transport against POT and closed forms."""

import math
from functools import partial

import numpy as np
import ot
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import kl_div

from fairseq_ot.transport import (
    ConvergenceWarning,
    cost_matrix,
    sinkhorn_distance,
    sinkhorn_divergence,
    solve_sinkhorn,
    unbalanced,
)
from tests.transport.support import assert_as_promised, ragged_batch, with_gradients

pytestmark = pytest.mark.filterwarnings("error:Sinkhorn did not converge", "ignore:If reg_type")


def pot_plan(a, b, costs, epsilon, rho):
    plan = ot.sinkhorn_unbalanced(
        a, b, costs, epsilon, rho, reg_type="kl", numItermax=100_000, stopThr=1e-11
    )
    marginals = kl_div(plan.sum(1), a).sum() + kl_div(plan.sum(0), b).sum()
    return torch.from_numpy(plan), epsilon * kl_div(plan, np.outer(a, b)).sum() + rho * marginals


def pot_loss(x, y, x_mask, y_mask, *, rho, debias):
    def distance(u, v):
        costs = 1 - torch.cosine_similarity(u[:, None], v[None], dim=2)
        plan, price = pot_plan(ot.unif(len(u)), ot.unif(len(v)), costs.detach().numpy(), 0.05, rho)
        return (plan * costs).sum() + price

    pairs = [(x[k][x_mask[k]], y[k][y_mask[k]]) for k in range(len(x))]
    return torch.stack(
        [distance(u, v) - debias * (distance(u, u) + distance(v, v)) / 2 for u, v in pairs]
    )


@pytest.mark.parametrize("rho", [0.02, 0.3, 5])
@pytest.mark.parametrize("loss", [sinkhorn_distance, sinkhorn_divergence])
@pytest.mark.parametrize("lengths", [([9, 1, 14], [4, 3, 6]), ([3, 1], [11, 1])])
def test_values_and_gradients_are_pots(loss, rho, lengths):
    x, y, *masks = ragged_batch(*lengths)
    oracle = partial(pot_loss, rho=rho, debias=loss is sinkhorn_divergence)
    expected = with_gradients(oracle, x.double(), y.double(), *masks)
    assert_as_promised(with_gradients(partial(loss, unbalanced=rho), x, y, *masks), expected)


def test_the_plan_of_unequal_masses_and_negative_costs_is_pots():
    generator = np.random.default_rng(0)
    costs, a, b = generator.normal(size=(5, 7)), *(generator.dirichlet([1] * n) for n in (5, 7))
    plan, price = pot_plan(a, b, costs, 0.2, 0.7)
    costs, a, b = (torch.from_numpy(each)[None] for each in (costs, a, b))
    found = solve_sinkhorn(costs, epsilon=0.2, unbalanced=0.7, x_mass=a, y_mass=b)
    assert found.converged and (found.plan[0] - plan).abs().sum() < 1e-4
    assert found.value.item() == pytest.approx((plan * costs).sum().item() + price, abs=1e-8)


def test_a_headline_need_not_cover_its_article():
    article = torch.eye(8)[None]
    costs = cost_matrix(article[:, :2], article)
    covered = solve_sinkhorn(costs, unbalanced=0.1).plan.sum(1)[0]
    assert covered[2:].max() < 0.01 * covered[:2].min()


def test_a_high_price_gives_balanced_transport():
    batch = ragged_batch([9, 30], [14, 21])
    found = with_gradients(partial(sinkhorn_divergence, unbalanced=1e6), *batch)
    assert_as_promised(found, with_gradients(sinkhorn_divergence, *batch))


def test_gradcheck():
    x, y = (torch.randn(1, n, 3, generator=torch.Generator().manual_seed(n)) for n in (4, 3))
    loss = partial(sinkhorn_divergence, unbalanced=0.5, tolerance=1e-9)
    assert torch.autograd.gradcheck(loss, [side.double().requires_grad_() for side in (x, y)])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    n=st.integers(1, 25),
    m=st.integers(1, 25),
    cost=st.sampled_from(["cosine", "sqeuclidean", "euclidean"]),
    scale=st.sampled_from([0, 0.1, 1, 30]),
    epsilon=st.sampled_from([1e-4, 0.05, 10]),
    rho=st.sampled_from([1e-6, 0.01, 1, 100, 1e6]),
)
def test_any_pair_converges_and_ignores_its_batch(n, m, cost, scale, epsilon, rho):
    x, y, *masks = ragged_batch([n, 0, 20], [m, 3, 7], seed=n)
    x, y = scale * x, scale * y
    loss = partial(sinkhorn_distance, cost=cost, epsilon=epsilon, unbalanced=rho)
    value, *gradients = with_gradients(loss, x, y, *masks)
    assert all(gradient.isfinite().all() for gradient in gradients) and value[1] == 0
    # Moving nothing costs 2ρ + ε.
    assert -1e-6 <= value[0] <= (2 * rho + epsilon) * (1 + 1e-6)
    alone = loss(y[:1, masks[1][0]], x[:1, masks[0][0]])
    torch.testing.assert_close(value[:1], alone, rtol=1e-5, atol=1e-5)


def test_running_out_of_steps_is_reported(monkeypatch):
    monkeypatch.setattr(unbalanced, "MOST_STEPS", 1)
    with pytest.warns(ConvergenceWarning):
        sinkhorn_distance(*ragged_batch([9], [7]), unbalanced=1)


@pytest.mark.parametrize("rho", [0, -1, 1e7, math.nan, math.inf, True, "1"])
def test_a_bad_price_is_refused(rho):
    with pytest.raises(ValueError, match="unbalanced must be None or from"):
        sinkhorn_divergence(*ragged_batch([2], [2]), unbalanced=rho)


@pytest.mark.parametrize("rho", [0.1, 0.3, 5, 10])
def test_costs_far_above_the_price_converge(rho):
    batch = ragged_batch([20] * 8, [12] * 8, width=512)
    value = sinkhorn_distance(*batch, cost="sqeuclidean", unbalanced=rho)
    torch.testing.assert_close(value, torch.full((8,), 2 * rho + 0.05))


def test_a_mass_that_overflows_is_not_called_converged():
    assert not solve_sinkhorn(torch.full((1, 3, 4), -50.0), unbalanced=0.1).converged
