"""Costs that the caller writes, and the identity for a method."""

import math
from functools import partial

import ot
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fairseq_ot.transport import ConvergenceWarning, cost_matrix, sinkhorn_distance
from fairseq_ot.transport.distributions import symmetric_kl_matrix
from fairseq_ot.transport.losses import kl_loss, transport_loss
from fairseq_ot.transport.problem import Identity
from tests.transport.support import assert_as_promised, ragged_batch, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:IPOT did not converge")

LENGTHS = [1, 9, 0, 5, 2], [6, 3, 4, 0, 2]


def naive_cosine(x, y):
    """NaN, forwards and backwards, for a vector of zeros."""
    x, y = (side / side.square().sum(-1, keepdim=True).sqrt() for side in (x, y))
    return 1 - x @ y.mT


def manhattan(x, y):
    return torch.cdist(x, y, p=1) / 8


def identity(x, y, x_mask, y_mask, cost="cosine"):
    return transport_loss(x, y, x_mask, y_mask, cost, Identity()).value


@pytest.mark.parametrize("seed", range(2))
def test_a_function_gives_what_its_name_gives_whatever_the_padding_holds(loss, path, seed):
    batch = ragged_batch(*LENGTHS, seed=seed)
    found = with_gradients(partial(loss, cost=naive_cosine), *batch)
    assert_as_promised(found, with_gradients(loss, *batch))
    assert not found[0][2:4].any()
    assert not found[1][~batch[2]].any() and not found[2][~batch[3]].any()


def test_a_new_cost_gives_pots_value():
    x, y, x_mask, y_mask = ragged_batch([4, 7], [6, 3], dtype=torch.float64)
    found = sinkhorn_distance(x, y, x_mask, y_mask, cost=manhattan, epsilon=0.2)
    for k in range(2):
        costs = ot.dist(x[k, x_mask[k]].numpy(), y[k, y_mask[k]].numpy(), "cityblock") / 8
        expected = ot.solve(costs, reg=0.2, reg_type="KL", tol=1e-12).value
        assert found[k].item() == pytest.approx(expected, abs=1e-5)


def test_a_costs_own_parameters_get_gradients_that_padding_does_not_touch(loss):
    scale = torch.linspace(0.5, 2, 8).requires_grad_()
    loss = partial(loss, cost=lambda x, y: naive_cosine(x * scale, y * scale))
    x, y, x_mask, y_mask = ragged_batch(*LENGTHS)
    alone = sum(loss(x[k, x_mask[k]][None], y[k, y_mask[k]][None]) for k in range(5))
    gradients = (
        torch.autograd.grad(z.sum(), scale)[0] for z in (loss(x, y, x_mask, y_mask), alone)
    )
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_a_function_gets_float32_even_under_autocast():
    x, y, x_mask, y_mask = ragged_batch(*LENGTHS, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        found = cost_matrix(x, y, x_mask, y_mask, cost=naive_cosine)
    torch.testing.assert_close(found, cost_matrix(x, y, x_mask, y_mask))


def test_a_nan_in_a_real_token_shows_in_its_own_pair_only(loss):
    x, y, x_mask, y_mask = ragged_batch([3, 0, 4], [2, 2, 5])
    x[0, x_mask[0]] = math.nan
    with pytest.warns(ConvergenceWarning):
        value, *gradients = with_gradients(partial(loss, cost=manhattan), x, y, x_mask, y_mask)
    assert value[0].isnan() and all(each[1:].isfinite().all() for each in (value, *gradients))


@pytest.mark.parametrize("cost", [lambda x, y: y @ x.mT, lambda x, y: None, 3])
def test_what_is_no_cost_is_refused(loss, cost):
    with pytest.raises(ValueError, match=r"must return a tensor of shape \(1, 2, 3\)|unknown cost"):
        loss(torch.ones(1, 2, 4), torch.ones(1, 3, 4), cost=cost)


@pytest.mark.parametrize("cost", ["cosine", "euclidean", manhattan])
@pytest.mark.parametrize("seed", range(3))
def test_the_identity_pairs_the_real_tokens_in_their_order(cost, seed):
    def literal(x, y, x_mask, y_mask):
        sides = [(a[m][None], b[n][None]) for a, b, m, n in zip(x, y, x_mask, y_mask, strict=True)]
        diagonals = [cost_matrix(*pair, cost=cost)[0].diagonal() for pair in sides]
        return torch.stack([each.sum() / max(1, len(each)) for each in diagonals])

    batch = ragged_batch(*LENGTHS, seed=seed)
    found = with_gradients(partial(identity, cost=cost), *batch)
    torch.testing.assert_close(found, with_gradients(literal, *batch))


def test_the_identity_between_distributions_is_the_diagonal_of_their_matrix():
    torch.manual_seed(0)
    p, q = torch.randn(2, 3, 6).log_softmax(-1), torch.randn(2, 4, 6).log_softmax(-1)
    p_mask, q_mask = torch.ones(2, 3).bool(), torch.arange(4) < torch.tensor([[4], [2]])
    first, second = symmetric_kl_matrix(p, q).diagonal(dim1=1, dim2=2)
    expected = torch.stack([first.mean(), second[:2].mean()])
    torch.testing.assert_close(kl_loss(p, q, p_mask, q_mask, Identity()).value, expected)


def test_the_identitys_work_is_linear_in_the_length():
    def flops(length):
        with FlopCounterMode(display=False) as counter:
            identity(torch.ones(1, length, 4), torch.ones(1, length, 4), None, None)
        return counter.get_total_flops()

    # A matrix of this size would be past the limit of the other methods.
    assert 0 < flops(20_000) == 2000 * flops(10)
