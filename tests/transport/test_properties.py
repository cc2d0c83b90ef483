"""What holds for every loss on both CPU paths, however awkward the input."""

import doctest
import math
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fairseq_ot.transport import (
    ConvergenceWarning,
    costs,
    distances,
    ipot_distance,
    sinkhorn_distance,
    sinkhorn_divergence,
    solve_ipot,
    solve_sinkhorn,
    solvers,
)
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.losses import transport_loss
from fairseq_ot.transport.problem import Sinkhorn
from tests.transport.support import assert_as_promised, ragged_batch, with_gradients

pytestmark = [
    pytest.mark.usefixtures("path"),
    pytest.mark.filterwarnings("error:Sinkhorn did not converge", "ignore:IPOT did not converge"),
]


def assert_finite(results):
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("module", [costs, distances, solvers])
def test_the_examples_in_the_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_the_examples_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
    examples = doctest.DocTestParser().get_doctest(page.replace("```", ""), {}, "manual", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("cost", COSTS)
def test_a_batch_equals_its_pairs_alone_and_padding_gets_no_gradient(loss, cost):
    loss = partial(loss, cost=cost)
    x, y, x_mask, y_mask = ragged_batch([1, 18, 5], [6, 3, 1])
    value, x_gradient, y_gradient = with_gradients(loss, x, y, x_mask, y_mask)
    assert not x_gradient[~x_mask].any() and not y_gradient[~y_mask].any()
    for k in range(3):
        gradients = x_gradient[k, x_mask[k]][None], y_gradient[k, y_mask[k]][None]
        alone = with_gradients(loss, x[k, x_mask[k]][None], y[k, y_mask[k]][None])
        together = value[k : k + 1], *(gradient / (k + 1) for gradient in gradients)
        torch.testing.assert_close(together, alone, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_non_finite_token_shows_in_its_own_pair_only(loss, cost, poison):
    """Loss scaling must see an overflow, in the value and in the gradient."""
    loss = partial(loss, cost=cost)
    x, y, x_mask, y_mask = ragged_batch([4, 6], [5, 3])
    clean = with_gradients(loss, x, y, x_mask, y_mask)
    x[1, x_mask[1].nonzero()[0], 2] = poison
    with pytest.warns(ConvergenceWarning):
        found = with_gradients(loss, x, y, x_mask, y_mask)
    for result, expected in zip(found, clean, strict=True):
        assert torch.equal(result[0], expected[0])
        assert result[1].isnan().any()
    assert not found[1][~x_mask].any() and not found[2][~y_mask].any()


def test_a_pair_with_an_empty_side_gives_zero(loss):
    x, y, x_mask, y_mask = ragged_batch([0, 4, 0, 3], [3, 0, 0, 2])
    x[1] = math.nan
    for result in with_gradients(loss, x, y, x_mask, y_mask):
        assert not result[:3].any()
        assert result[3].any()


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (2, 0, 0)], ids=str)
def test_tensors_without_elements(loss, shape):
    batch, n, m = shape
    value, *gradients = with_gradients(loss, torch.ones(batch, n, 5), torch.ones(batch, m, 5))
    assert torch.equal(value, torch.zeros(batch))
    assert not any(gradient.any() for gradient in gradients)
    for solve in solve_ipot, solve_sinkhorn:
        solution = solve(torch.ones(shape))
        assert solution.plan.shape == shape and solution.converged.all()


@pytest.mark.parametrize("cost", COSTS)
def test_equal_sentences(cost):
    x = torch.randn(2, 9, 64, generator=torch.Generator().manual_seed(0))
    x[1, 3] = x[1, 5]
    value, *gradients = with_gradients(partial(sinkhorn_divergence, cost=cost), x, x.flip(1))
    assert value.abs().max() < 1e-6
    assert all(gradient.abs().max() < 1e-6 for gradient in gradients)
    ordered = ipot_distance(x[:1], x[:1], cost=cost, order_weight=0.1)
    assert ordered.item() == pytest.approx(-0.1, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_converge_to_a_positive_symmetric_divergence(seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, 40, (2, 4), generator=generator).tolist()
    x, y, x_mask, y_mask = ragged_batch(*lengths, width=[2, 3, 16, 300][seed % 4], seed=seed)
    epsilon = 10 ** (-4 * torch.rand((), generator=generator).item())
    loss = partial(sinkhorn_divergence, cost=COSTS[seed % 3], epsilon=epsilon)
    value = loss(x, y, x_mask, y_mask)
    assert (value > 0).all()
    torch.testing.assert_close(loss(y, x, y_mask, x_mask), value, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_masses_that_span_many_orders_of_magnitude(seed):
    generator = torch.Generator().manual_seed(seed)
    matrix = 100 * torch.rand(24, 14, 19, generator=generator)
    x_mass, y_mass = ((4 * torch.randn(24, n, generator=generator)).exp() for n in (14, 19))
    solve = partial(solve_sinkhorn, epsilon=1e-3, x_mass=x_mass, y_mass=y_mass)
    found, exact = solve(matrix), solve(matrix.double(), tolerance=1e-8)
    assert found.converged.all() and exact.converged.all()
    torch.testing.assert_close(found.value.double(), exact.value, atol=1e-3, rtol=0)


@pytest.mark.parametrize("scale", [1, 1e8])
@pytest.mark.parametrize("temperature", [1e-9, 1e-300])
def test_tiny_temperatures_and_huge_costs_stay_finite(temperature, scale):
    x, y, *masks = ragged_batch([7, 1], [5, 1])
    batch = scale * x, scale * y, *masks
    assert_finite(
        with_gradients(partial(ipot_distance, cost="sqeuclidean", step=temperature), *batch)
    )
    settings = "sqeuclidean", Sinkhorn(temperature, 1e-4, debias=True)
    assert transport_loss(*batch, *settings).converged.all()
    assert_finite(with_gradients(lambda *b: transport_loss(*b, *settings).value, *batch))


def test_a_zero_vector_is_at_cosine_distance_one_and_gets_no_gradient(loss):
    x, y = torch.zeros(1, 3, 4, dtype=torch.float16), torch.ones(1, 2, 4, dtype=torch.float16)
    x[0, 0] = 1
    results = with_gradients(loss, x, y)
    assert_finite(results)
    assert not results[1][0, 1:].any()
    assert sinkhorn_distance(x, y).item() == pytest.approx(2 / 3)


def test_a_norm_that_overflows_does_not_pass_for_a_zero_vector():
    x = torch.ones(1, 2, 4)
    with pytest.warns(ConvergenceWarning):
        assert sinkhorn_distance(1e19 * x, x).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_solved_in_float32(loss, dtype):
    x, y, *masks = ragged_batch([6, 4], [5, 7], dtype=dtype)
    value, x_gradient, _ = with_gradients(loss, x, y.float(), *masks)
    expected = with_gradients(loss, x.float(), y.float(), *masks)
    assert value.dtype == torch.float32 and torch.equal(value, expected[0])
    assert torch.equal(x_gradient, expected[1].to(dtype))


def test_autocast_changes_nothing(loss):
    batch = ragged_batch([6, 4], [5, 7])
    autocast_loss = torch.autocast("cpu", dtype=torch.bfloat16)(loss)
    expected = with_gradients(loss, *batch)
    torch.testing.assert_close(with_gradients(autocast_loss, *batch), expected, atol=0, rtol=0)


def test_inside_torch_compile_and_activation_checkpointing():
    batch = ragged_batch([6, 4], [5, 7])
    expected = with_gradients(sinkhorn_divergence, *batch)
    for wrapped in (
        torch.compile(sinkhorn_divergence, backend="eager"),
        partial(checkpoint, sinkhorn_divergence, use_reentrant=False),
    ):
        torch.testing.assert_close(with_gradients(wrapped, *batch), expected, atol=0, rtol=0)


@pytest.mark.parametrize("layout", ["time first", "width first", "sliced", "expanded"])
def test_any_memory_layout(loss, layout):
    x, y, x_mask, y_mask = ragged_batch([6, 4], [5, 7])
    if layout == "expanded":
        x, x_mask = x[:1].expand_as(x), x_mask[:1].expand_as(x_mask)
    elif layout == "sliced":
        x = torch.cat([x, x], 2)[:, :, 3:11]
    else:
        axis = 0 if layout == "time first" else 2
        x, x_mask = x.transpose(1, axis).contiguous().transpose(1, axis), x_mask.T.contiguous().T
    expected = with_gradients(loss, x.contiguous(), y, x_mask.contiguous(), y_mask)
    assert_as_promised(with_gradients(loss, x, y, x_mask, y_mask), expected)


@pytest.mark.parametrize("side", [0, 1])
def test_one_side_without_gradient(loss, side):
    batch = ragged_batch([6, 4], [5, 7])
    value, *expected = with_gradients(loss, *batch)
    result = loss(*(t.requires_grad_() if k == side else t for k, t in enumerate(batch)))
    for _ in range(2):
        (gradient,) = torch.autograd.grad(result, batch[side], torch.tensor([1, 2.0]), True)
        assert torch.equal(gradient, expected[side])
    with torch.inference_mode():
        assert torch.equal(loss(*batch), value)


def test_what_is_kept_for_the_backward_pass_does_not_grow_with_iterations():
    def kept(iterations):
        x, y, *masks = ragged_batch([6], [5])
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            ipot_distance(x.requires_grad_(), y, *masks, iterations=iterations)
        return sum(sizes)

    assert 0 < kept(30) == kept(120)


@pytest.mark.parametrize("solve", [partial(solve_ipot, iterations=3), solve_sinkhorn])
def test_a_solution_reports_its_plan_s_true_error_and_has_it_as_gradient(solve):
    x, y, x_mask, y_mask = ragged_batch([6, 4, 0], [5, 7, 2])
    matrix = (x @ y.mT).requires_grad_()
    plan, value, error, _ = solve(matrix, x_mask, y_mask)
    a, b = (mask[:2] / mask[:2].sum(1, keepdim=True) for mask in (x_mask, y_mask))
    expected = (plan[:2].sum(2) - a).abs().sum(1) + (plan[:2].sum(1) - b).abs().sum(1)
    torch.testing.assert_close(error[:2], expected, atol=1e-6, rtol=1e-5)
    assert not plan[matrix.isnan()].any() and error[2] == 0 == value[2]
    assert torch.equal(torch.autograd.grad(value.sum(), matrix)[0], plan)


def test_missing_the_tolerance_is_never_silent():
    batch = ragged_batch([9, 1], [14, 1])
    with pytest.warns(ConvergenceWarning, match="IPOT") as caught:
        ipot_distance(*batch, step=0.01, iterations=1)
    assert caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="Sinkhorn"):
        value = sinkhorn_divergence(*batch, tolerance=1e-12)
    torch.testing.assert_close(value, sinkhorn_divergence(*batch))
    flags = transport_loss(*batch, "cosine", Sinkhorn(0.05, 1e-12))
    assert flags.converged.tolist() == [False, True]


@pytest.mark.parametrize("width", [2, 16, 512])
def test_the_default_ipot_settings_give_no_warning_on_ordinary_input(width):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_finite([ipot_distance(*ragged_batch([3, 20, 60, 45], [8, 20, 50, 2], width))])
