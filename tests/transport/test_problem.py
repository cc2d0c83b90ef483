"""Bad arguments get one line that names the fault."""

import math

import pytest
import torch

from fairseq_ot.errors import UserError
from fairseq_ot.transport import (
    cost_matrix,
    ipot_distance,
    sinkhorn_distance,
    sinkhorn_divergence,
    solve_ipot,
    solve_sinkhorn,
)
from fairseq_ot.transport.problem import check_size

X, Y, COSTS = torch.ones(2, 3, 4), torch.ones(2, 5, 4), torch.ones(2, 3, 5)


def refusal(function, *arguments, **keywords):
    with pytest.raises(ValueError) as caught:
        function(*arguments, **keywords)
    assert isinstance(caught.value, UserError) and "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("function", [ipot_distance, sinkhorn_divergence, cost_matrix])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X[0], Y), "x must have the shape (batch, tokens, width), not (3, 4)"),
        ((X, Y.long()), "y must be a floating-point tensor, not torch.int64"),
        ((X.tolist(), Y), "x must be a floating-point tensor, not list"),
        ((X, Y[:1]), "(2, 3, 4) and (1, 5, 4)"),
        ((X, Y[:, :, :3]), "(2, 3, 4) and (2, 5, 3)"),
        ((X[:, :, :0], Y[:, :, :0]), "width 0"),
        ((X, Y.to("meta")), "one device"),
        ((X, Y, torch.ones(2, 3)), "x_mask must be a bool tensor"),
        ((X, Y, None, torch.ones(2, 3).bool()), "y_mask must have the shape (2, 5)"),
        ((X, Y, torch.ones(2, 3).bool().to("meta")), "x_mask is on meta"),
    ],
)
def test_bad_tensors(function, arguments, words):
    assert words in refusal(function, *arguments)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, "0.1", None])
def test_bad_numbers(value):
    for name in "epsilon", "tolerance":
        assert name in refusal(sinkhorn_distance, X, Y, **{name: value})
        assert name in refusal(solve_sinkhorn, COSTS, **{name: value})
    for name in "step", "iterations":
        assert name in refusal(ipot_distance, X, Y, **{name: value})
        assert name in refusal(solve_ipot, COSTS, **{name: value})
    if value != 0:
        assert "order_weight" in refusal(ipot_distance, X, Y, order_weight=value)


def test_an_unknown_cost_lists_the_known_ones():
    assert "cosine, sqeuclidean, euclidean" in refusal(ipot_distance, X, Y, cost="l2")


@pytest.mark.parametrize("mass", [-COSTS[:, 0], math.nan * COSTS[:, 0], COSTS[0], [1] * 5])
def test_bad_masses(mass):
    assert "y_mass must be" in refusal(solve_sinkhorn, COSTS, y_mass=mass)


def test_the_size_limit():
    check_size(16, 4096, 4096)
    long, short = torch.ones(1).expand(1, 20_000, 4), torch.ones(1, 2, 4)
    assert "1 x 20000 x 20000 is past the limit" in refusal(ipot_distance, long, long)
    assert "limit" in refusal(solve_ipot, torch.ones(1).expand(17, 4096, 4096))
    # Only the divergence compares a sentence with itself.
    assert "limit" in refusal(sinkhorn_divergence, long, short)
    assert sinkhorn_distance(long, short).abs().item() < 1e-5
