"""Both CPU paths against POT, GeomLoss and a literal IPOT, all in float64."""

import math
from functools import cache, partial

import geomloss
import numpy as np
import ot
import pytest
import torch

from fairseq_ot.transport import (
    cost_matrix,
    ipot_distance,
    sinkhorn_distance,
    sinkhorn_divergence,
    solve_ipot,
    solve_sinkhorn,
)
from fairseq_ot.transport.costs import COSTS
from tests.transport.support import (
    assert_as_promised,
    overshooting_problem,
    ragged_batch,
    with_gradients,
)

pytestmark = [
    pytest.mark.usefixtures("path"),
    pytest.mark.filterwarnings("error:Sinkhorn did not converge", "ignore:IPOT did not converge"),
    pytest.mark.filterwarnings("ignore:overflow encountered in exp"),  # in what POT logs
]
DTYPES = torch.float32, torch.float64


def literal_costs(x, y, cost):
    if cost == "cosine":
        return 1 - torch.cosine_similarity(x[:, None], y[None], dim=2)
    distances = (x[:, None] - y[None]).norm(dim=2)
    return distances**2 / 2 if cost == "sqeuclidean" else distances


def pot_plan(a, b, costs, epsilon):
    """POT's log-domain Sinkhorn, warm-started from larger values of ε so that it converges."""
    f, g = np.zeros_like(a), np.zeros_like(b)
    for heat in epsilon * 2.0 ** np.arange(int(math.log2(1 + costs.max() / epsilon)), -1, -1):
        start, sweeps = (f / heat, g / heat), 3000 if heat == epsilon else 30
        plan, log = ot.bregman.sinkhorn_log(
            a, b, costs, heat, sweeps, 1e-7, log=True, warn=False, warmstart=start
        )
        f, g = heat * log["log_u"], heat * log["log_v"]
    assert abs(plan.sum(0) - b).sum() < 2e-5, "the oracle has not converged"
    return torch.from_numpy(plan)


def pot_distance(x, y, cost, epsilon):
    costs, a, b = literal_costs(x, y, cost), ot.unif(len(x)), ot.unif(len(y))
    plan = pot_plan(a, b, costs.detach().numpy(), epsilon)
    return (plan * costs).sum() + epsilon * plan.xlogy(plan * len(x) * len(y)).sum()


def pot_divergence(x, y, cost, epsilon):
    own = pot_distance(x, x, cost, epsilon) + pot_distance(y, y, cost, epsilon)
    return pot_distance(x, y, cost, epsilon) - own / 2


def literal_ipot(x, y, cost, step=0.5, iterations=50, order_weight=0.0):
    """Algorithm 2 and equation 10 of the SFOT paper, in NumPy's widest floating-point type."""
    n, m = len(x), len(y)
    i, j = torch.arange(1, n + 1).double()[:, None], torch.arange(1, m + 1).double()
    costs = literal_costs(x, y, cost) - order_weight / ((i / n - j / m) ** 2 + 1)
    kernel = np.exp(-costs.detach().numpy().astype(np.longdouble) / step)
    sigma, plan = np.full(m, 1 / m), np.ones((n, m))
    for _ in range(iterations):
        q = kernel * plan
        delta = 1 / (n * q @ sigma)
        sigma = 1 / (m * q.T @ delta)
        plan = delta[:, None] * q * sigma
    return (torch.from_numpy(plan.astype(np.float64)) * costs).sum()


def one_by_one(single, x, y, x_mask, y_mask):
    def loss(x, y, x_mask, y_mask):
        pairs = zip(x, y, x_mask, y_mask, strict=True)
        return torch.stack([single(u[u_mask], v[v_mask]) for u, v, u_mask, v_mask in pairs])

    return with_gradients(loss, x.double(), y.double(), x_mask, y_mask)


def check(loss, batch, expected):
    x, y, *masks = batch
    for dtype in DTYPES:
        assert_as_promised(with_gradients(loss, x.to(dtype), y.to(dtype), *masks), expected)


def batch_of(kind):
    if kind == "ordinary":
        return ragged_batch([1, 7, 19], [4, 5, 18], width=24)
    if kind == "wide":  # squared distances of 10,000 ε
        return ragged_batch([7, 11], [5, 14], width=512)
    x, y, x_mask, y_mask = ragged_batch([9], [7], width=64)
    words = x[x_mask]
    if kind == "repeated":  # duplicate tokens, and distances of exactly 0
        x[x_mask], y[y_mask] = words[[0, 1, 0, 2, 3, 0, 1, 4, 5]], words[[1, 1, 0, 6, 2, 2, 5]]
    else:  # vectors far from the origin and some very near each other
        x[x_mask], y[y_mask] = words + 30, words[:7] + 30 + 1e-3 * y[y_mask]
    return x, y, x_mask, y_mask


@cache
def pot_answer(oracle, kind, cost):
    return one_by_one(partial(oracle, cost=cost, epsilon=0.05), *batch_of(kind))


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("kind", ["ordinary", "wide", "repeated", "offset"])
def test_sinkhorn_losses_match_pot_at_the_default_settings(kind, cost):
    for loss, oracle in (sinkhorn_distance, pot_distance), (sinkhorn_divergence, pot_divergence):
        check(partial(loss, cost=cost), batch_of(kind), pot_answer(oracle, kind, cost))


@pytest.mark.parametrize("epsilon", [15.0, 1e5])
def test_a_large_epsilon_loses_no_accuracy(epsilon):
    batch = batch_of("ordinary")
    expected = one_by_one(partial(pot_divergence, cost="euclidean", epsilon=epsilon), *batch)
    check(partial(sinkhorn_divergence, cost="euclidean", epsilon=epsilon), batch, expected)


def test_the_divergence_is_geomloss_s():
    x, y = torch.rand(2, 1, 6, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    expected = geomloss.SamplesLoss(blur=0.05**0.5, scaling=0.99)(x, y)
    found = sinkhorn_divergence(x, y, cost="sqeuclidean")
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("kind", ["ordinary", "repeated", "offset"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"iterations": 1}, {"step": 2.0, "iterations": 7, "order_weight": 0.3}],
    ids=str,
)
def test_ipot_follows_the_paper_s_algorithm(kind, cost, settings):
    batch = batch_of(kind)
    expected = one_by_one(partial(literal_ipot, cost=cost, **settings), *batch)
    check(partial(ipot_distance, cost=cost, **settings), batch, expected)


@pytest.mark.parametrize("step", [0.1, 0.02, 0.005])
def test_ipot_follows_the_algorithm_where_float32_underflows(step):
    """Entries of the plan fall far below 1e-38 and come back."""
    batch = ragged_batch([6, 13, 20], [9, 17, 3], width=3)
    expected = one_by_one(partial(literal_ipot, cost="cosine", step=step, iterations=20), *batch)
    check(partial(ipot_distance, step=step, iterations=20), batch, expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_both_solvers_tend_to_exact_transport(dtype):
    x, y, x_mask, y_mask = ragged_batch([12, 9], [7, 9], dtype=dtype)
    costs = cost_matrix(x, y, x_mask, y_mask)
    ipot = solve_ipot(costs, x_mask, y_mask, iterations=3000)
    sinkhorn = solve_sinkhorn(costs, x_mask, y_mask, epsilon=1e-7)
    for k, pair in enumerate(costs.double()):
        exact = ot.emd2([], [], pair[x_mask[k]][:, y_mask[k]].numpy())
        assert ipot.value[k].item() == pytest.approx(exact, abs=2e-5)
        assert sinkhorn.value[k].item() == pytest.approx(exact, abs=2e-5)
    assert ipot.converged.all() and sinkhorn.converged.all()


def test_unequal_masses_match_pot():
    generator = torch.Generator().manual_seed(1)
    costs = 3 * torch.rand(1, 7, 6, generator=generator, dtype=torch.float64) - 1
    x_mass = torch.tensor([[1, 0.5, 0.5, 4, math.nan, 0, 1e-3]])
    y_mass, x_mask = torch.tensor([[2, 1, 1, 3, 1, 5]]), ~x_mass.isnan()
    rows = x_mass[0] > 0
    a, b = ((m.double() / m.double().sum()).numpy() for m in (x_mass[0, rows], y_mass[0]))
    kept = costs[0, rows]

    found = solve_sinkhorn(costs, x_mask, x_mass=x_mass, y_mass=y_mass)
    plan = pot_plan(a, b, kept.numpy(), 0.05)
    torch.testing.assert_close(found.plan[0, rows], plan, atol=1e-5, rtol=0)
    expected = (plan * kept).sum() + 0.05 * plan.xlogy(plan / torch.tensor(np.outer(a, b))).sum()
    assert found.value.item() == pytest.approx(expected.item(), abs=1e-5)
    assert not found.plan[0, ~rows].any()

    found = solve_ipot(costs, x_mask, iterations=1000, x_mass=x_mass, y_mass=y_mass)
    assert found.value.item() == pytest.approx(ot.emd2(a, b, kept.numpy()), abs=1e-4)


def test_a_newton_step_that_goes_too_far_is_shortened():
    costs, a, b = overshooting_problem()
    plan = pot_plan(a[0].numpy(), b[0].numpy(), costs[0].numpy(), 1.0)
    value = (plan * costs).sum() + plan.xlogy(plan / (a.T * b)).sum()
    found = solve_sinkhorn(costs.float(), epsilon=1.0, x_mass=a, y_mass=b)
    assert_as_promised((found.value, found.plan), (value[None], plan[None]))


@pytest.mark.parametrize("marker", [1e4, 1e9, 1e30])
def test_a_huge_cost_forbids_a_link_and_spoils_nothing_else(marker):
    costs = torch.rand(1, 6, 7, generator=torch.Generator().manual_seed(2))
    forbidden = torch.eye(6, 7, dtype=torch.bool)
    expected = pot_plan(
        ot.unif(6), ot.unif(7), costs[0].double().masked_fill(forbidden, 9).numpy(), 0.05
    )
    found = solve_sinkhorn(costs.masked_fill(forbidden, marker))
    torch.testing.assert_close(found.plan[0].double(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("loss", [sinkhorn_distance, sinkhorn_divergence])
def test_gradcheck_at_the_default_settings(loss, cost):
    x, y, *masks = ragged_batch([3, 1], [2, 3], width=2, dtype=torch.float64)
    real = [side[mask].requires_grad_() for side, mask in zip((x, y), masks, strict=True)]

    def of_real_tokens(u, v):
        padded = (s.index_put((m,), t) for s, m, t in zip((x, y), masks, (u, v), strict=True))
        return loss(*padded, *masks, cost=cost)

    assert torch.autograd.gradcheck(of_real_tokens, real)
