"""The symmetric KL cost, against SciPy and against finite differences."""

import numpy as np
import pytest
import torch
from scipy.stats import entropy

from fairseq_ot.transport.distributions import symmetric_kl_matrix, symmetric_kl_pairs


def draw(seed, rows, scale=3.0, dtype=torch.float64, size=7):
    generator = torch.Generator().manual_seed(seed)
    return (scale * torch.randn(2, rows, size, generator=generator)).to(dtype).log_softmax(-1)


@pytest.mark.parametrize("seed", range(3))
def test_values_are_scipys(seed):
    x, y = draw(seed, 3), draw(seed + 10, 4)
    p, q = x.exp().numpy()[:, :, None], y.exp().numpy()[:, None]
    expected = (entropy(p, q, axis=-1) + entropy(q, p, axis=-1)) / 2
    np.testing.assert_allclose(symmetric_kl_matrix(x, y), expected, rtol=1e-10)


@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True)])
def test_gradients_are_the_finite_differences(needs):
    sides = [
        draw(rows, rows).requires_grad_(need) for rows, need in zip((3, 4), needs, strict=True)
    ]
    assert torch.autograd.gradcheck(symmetric_kl_matrix, sides)


@pytest.mark.parametrize("scale", [0.1, 3, 100])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_symmetric_and_0_only_between_equals_even_where_probabilities_underflow(seed, scale):
    x, y = (draw(seed + shift, 5, scale, torch.float32, 4000) for shift in (0, 10))
    costs = symmetric_kl_matrix(x, y)
    assert costs.isfinite().all() and (costs > 0).all()
    assert torch.equal(costs, symmetric_kl_matrix(y, x).mT)
    assert symmetric_kl_matrix(x, x).diagonal(dim1=1, dim2=2).abs().max() < 2e-5


def test_autocast_does_not_coarsen_it():
    x, y = (draw(seed, 3, dtype=torch.float32).requires_grad_() for seed in (0, 1))
    results = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            costs = symmetric_kl_matrix(x, y)
            results.append([costs, *torch.autograd.grad(costs.sum(), (x, y))])
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("seed", range(3))
def test_equal_positions_have_scipys_values_and_the_finite_differences(seed):
    x, y = draw(seed, 3), draw(seed + 10, 3)
    expected = (entropy(x.exp(), y.exp(), axis=-1) + entropy(y.exp(), x.exp(), axis=-1)) / 2
    np.testing.assert_allclose(symmetric_kl_pairs(x, y), expected, rtol=1e-10)
    assert torch.autograd.gradcheck(symmetric_kl_pairs, (x.requires_grad_(), y.requires_grad_()))
