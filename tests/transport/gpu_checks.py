"""The Triton path against the PyTorch path in float64. Needs only torch and Triton.

It runs on a CUDA device, or on the CPU under Triton's interpreter if TRITON_INTERPRET=1. Triton
reads that once, on import, which is why this is a program and not one of pytest's files.
"""

import itertools
import math
import os
import sys
import unittest
import warnings
from functools import partial
from unittest import mock

import torch
from support import assert_as_promised, overshooting_problem, ragged_batch, with_gradients

from fairseq_ot.transport import (
    ConvergenceWarning,
    cost_matrix,
    ipot_distance,
    kernels,
    reference,
    sinkhorn_distance,
    sinkhorn_divergence,
    solve_ipot,
    solve_sinkhorn,
)
from fairseq_ot.transport.convergence import flush_warnings
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.kernels import gpu
from fairseq_ot.transport.problem import Ipot, Sinkhorn

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
LOSSES = ipot_distance, sinkhorn_distance, sinkhorn_divergence
IPOT, DIVERGENCE = Ipot(0.5, 8 if INTERPRETED else 50, 0.1), Sinkhorn(0.05, 1e-4, debias=True)

# The interpreter is slow, so there strips are small, and serve all but the least problems.
STRIPS = (
    {"WARPS": {8: 1}, "WIDTHS": (32,), "_STRIP_CELLS": 256} if INTERPRETED else {"WARPS": gpu.WARPS}
)
LONG = 17 if INTERPRETED else 200


def on_device(tensors):
    return [tensor.to(DEVICE) for tensor in tensors]


def values_of(backend, cost, method):
    return lambda *batch: backend.loss(*batch, cost, method)[0]


def exact(cost, method, x, y, *masks):
    return with_gradients(values_of(reference, cost, method), x.double(), y.double(), *masks)


class Kernels(unittest.TestCase):
    def check(self, cost, method, batch):
        with self.subTest(cost=cost, method=method, shape=batch[0].shape):
            found = with_gradients(values_of(gpu, cost, method), *on_device(batch))
            assert_as_promised(found, exact(cost, method, *batch))

    def test_every_cost_with_scattered_padding_repeats_and_a_zero_vector(self):
        x, y, x_mask, y_mask = ragged_batch([9, 1], [17, 2], width=24)
        x[0, x_mask[0].nonzero()[:3, 0]] = y[0, y_mask[0]][0]
        y[0, y_mask[0].nonzero()[1, 0]] = 0
        for cost, method in itertools.product(COSTS, (IPOT, DIVERGENCE)):
            self.check(cost, method, (x, y, x_mask, y_mask))

    def test_every_tile_filled_to_its_edge(self):
        for block, method in itertools.product(gpu.WARPS, (IPOT, Sinkhorn(0.05, 1e-4))):
            x, y, x_mask, y_mask = ragged_batch([block - 2], [block // 2], width=64)
            self.check("cosine", method, (x.nan_to_num(1), y, torch.ones_like(x_mask), y_mask))

    def test_tiny_temperatures_and_large_costs(self):
        self.check("sqeuclidean", Sinkhorn(0.05, 1e-4), ragged_batch([7], [5], width=512))
        self.check("cosine", Sinkhorn(1e-6, 1e-4), ragged_batch([4], [3]))
        loss = values_of(gpu, "sqeuclidean", Ipot(1e-30, 5))
        for result in with_gradients(loss, *on_device(ragged_batch([7], [5]))):
            self.assertTrue(result.isfinite().all())

    def test_empty_sides_and_non_finite_tokens(self):
        x, y, x_mask, y_mask = on_device(ragged_batch([0, 3, 4], [3, 2, 2]))
        y[0], x[1, :, 0], x[2, :, 0] = math.nan, math.nan, math.inf
        for cost, method in itertools.product(COSTS, (IPOT, DIVERGENCE)):
            results = with_gradients(values_of(gpu, cost, method), x, y, x_mask, y_mask)
            for result in results:
                self.assertFalse(result[0].any())
                self.assertTrue(result[1].isnan().any() and result[2].isnan().any())
            self.assertFalse(results[1][~x_mask].any() or results[2][~y_mask].any())
            error = gpu.loss(x, y, x_mask, y_mask, cost, method)[1]
            self.assertEqual((error <= method.tolerance).tolist(), [True, False, False])

    def test_one_side_without_gradient_in_a_transposed_layout_under_autocast(self):
        batch = ragged_batch([5, 2], [3, 6])
        value, *gradients = exact("cosine", IPOT, *batch)
        for side in 0, 1:
            tensors = [t.transpose(0, 1).contiguous().transpose(0, 1) for t in on_device(batch)]
            tensors[side].requires_grad_()
            with torch.autocast(DEVICE):
                found = gpu.loss(*tensors, "cosine", IPOT)[0]
                (found[0] + 2 * found[1]).backward()
            assert_as_promised((found.detach(), tensors[side].grad), (value, gradients[side]))

    def test_given_costs_with_unequal_masses(self):
        x, y, *masks = ragged_batch([6, 0], [9, 3])
        a, b = (reference.masses(mask.cumsum(1) * mask, torch.float32) for mask in masks)
        for method in Ipot(0.5, 8), Sinkhorn(0.5, 1e-4):
            found = gpu.solve(*on_device((x @ y.mT, a, b)), method)
            expected = reference.solve(x @ y.mT, a, b, method)
            torch.testing.assert_close(found, expected, atol=1e-5, rtol=0, check_device=False)

    def test_a_newton_step_that_goes_too_far_is_shortened(self):
        problem, method = overshooting_problem(), Sinkhorn(1.0, 1e-4)
        plan, value, _ = gpu.solve(*on_device(tensor.float() for tensor in problem), method)
        exact_plan, exact_value, _ = reference.solve(*problem, method)
        assert_as_promised((value, plan), (exact_value, exact_plan))

    @mock.patch.multiple(gpu, **STRIPS)
    def test_strips_with_every_cost_and_method(self):
        x, y, x_mask, y_mask = batch = ragged_batch([LONG, 0], [9, 3], width=24)
        x[0, x_mask[0].nonzero()[:3, 0]] = y[0, y_mask[0]][0]
        y[0, y_mask[0].nonzero()[1, 0]] = 0
        methods = IPOT, DIVERGENCE, Sinkhorn(0.05, 1e-4, debias=True, unbalanced=2)
        for cost, method in zip(COSTS, methods, strict=True):
            self.check(cost, method, batch)
        with mock.patch.object(gpu, "_MOST_PRODUCTS", 0):  # PyTorch then makes the costs.
            self.check("cosine", IPOT, (y, x, y_mask, x_mask))

    @mock.patch.multiple(gpu, **STRIPS)
    def test_strips_at_extreme_settings_and_with_non_finite_tokens(self):
        batch = ragged_batch([LONG], [4], width=24)
        self.check("sqeuclidean", Sinkhorn(0.05, 1e-4), batch)
        for epsilon, rho in (10, 1e-6), (1e-4, 0.01), (0.05, 1e6):
            method = Sinkhorn(epsilon, 1e-4, unbalanced=rho)
            self.check("euclidean", method, ragged_batch([5], [4]))
        x, y, *masks = on_device(ragged_batch([LONG, 3], [3, 2]))
        x[0, :, 0] = math.inf
        for method in Ipot(1e-30, 2), Sinkhorn(1, 1e-4), Sinkhorn(1, 1e-4, unbalanced=1):
            for result in with_gradients(values_of(gpu, "cosine", method), x, y, *masks):
                self.assertTrue(result[0].isnan().any() and result[1].isfinite().all())

    @mock.patch.multiple(gpu, **STRIPS)
    def test_strips_of_given_costs_and_unequal_masses(self):
        x, y, *masks = ragged_batch([LONG, 0], [9, 3])
        a, b = (reference.masses(mask.cumsum(1) * mask, torch.float32) for mask in masks)
        for method in Ipot(0.5, 8), Sinkhorn(0.5, 1e-4), Sinkhorn(0.5, 1e-4, unbalanced=20):
            found = gpu.solve(*on_device((x @ y.mT, a, b)), method)
            expected = reference.solve(x @ y.mT, a, b, method)
            torch.testing.assert_close(found, expected, atol=2e-5, rtol=0, check_device=False)

    def test_the_self_check_passes_and_disturbs_nothing(self):
        x, y, *masks = on_device(ragged_batch([4], [3], dtype=torch.float16))
        kernels._checked_triton.cache_clear()
        state = torch.get_rng_state()
        with (
            mock.patch.object(kernels, "_TRITON_DEVICES", (DEVICE,)),
            mock.patch.object(gpu, "loss", wraps=gpu.loss) as triton_loss,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("error", "transport on")
            with torch.inference_mode():
                self.assertEqual(ipot_distance(x, y, *masks, iterations=9).dtype, torch.float32)
                solve_ipot(cost_matrix(x, y, *masks), *masks, iterations=1)
            sinkhorn_divergence(x, y, *masks)
        self.assertEqual(triton_loss.call_count, 4)
        self.assertTrue(torch.equal(state, torch.get_rng_state()))


@unittest.skipIf(INTERPRETED, "needs a CUDA device")
class OnRealDevices(unittest.TestCase):
    def check_variants(self, variants):
        for variant in variants:
            backend, reason = kernels._checked_triton(torch.device("cuda", 0), variant)
            self.assertIs(backend, gpu, reason)

    def test_every_tile_passes_its_self_check(self):
        kinds = itertools.product(("ipot", "sinkhorn"), (*COSTS, None), gpu.WARPS, [False])
        self.check_variants(itertools.starmap(gpu.Variant, kinds))

    def test_strips_of_every_width_pass_their_self_check(self):
        """The methods and the costs take turns: all 72 would take minutes to compile."""
        methods, costs = ("unbalanced", "sinkhorn", "ipot"), (*COSTS, None)
        kinds = zip(itertools.cycle(methods), itertools.cycle(costs), gpu.WIDTHS)
        self.check_variants(gpu.Variant(*kind, True) for kind in kinds)

    def test_short_and_long_inputs_in_both_precisions_on_every_device(self):
        devices = range(torch.cuda.device_count())
        for loss, length in itertools.product(LOSSES, (30, 200)):
            x, y, *masks = ragged_batch([length, 7], [length // 2, 9], width=512)
            expected = with_gradients(loss, x.double(), y.double(), *masks)
            for device, dtype in itertools.product(devices, (torch.float32, torch.float64)):
                batch = (t.cuda(device) for t in (x.to(dtype), y.to(dtype), *masks))
                assert_as_promised(with_gradients(loss, *batch), expected)

    def test_the_host_never_waits(self):
        unbalanced = partial(sinkhorn_divergence, unbalanced=1)
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        for loss, length in itertools.product((*LOSSES, unbalanced), (30, 200)):
            x, y, *masks = on_device(ragged_batch([length, 7], [length // 2, 9]))
            for mode in "default", "error":  # the first call makes the self-check, which waits
                torch.cuda.set_sync_debug_mode(mode)
                loss(x.requires_grad_(), y, *masks).sum().backward()
            torch.cuda.set_sync_debug_mode("default")
            self.assertTrue(x.grad.isfinite().all())

    def test_non_convergence_is_reported(self):
        x, y, *masks = on_device(ragged_batch([9], [14]))
        with self.assertWarns(ConvergenceWarning):
            ipot_distance(x, y, *masks, step=0.01, iterations=1)
            flush_warnings()
        for solve in (
            partial(solve_ipot, step=0.01, iterations=1),
            partial(solve_sinkhorn, tolerance=1e-12),
        ):
            self.assertFalse(solve(cost_matrix(x, y, *masks), *masks).converged.item())


if __name__ == "__main__":
    if not INTERPRETED and not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device; TRITON_INTERPRET=1 runs these checks on the CPU")
    # The interpreter computes in NumPy, which warns of the infinities in masked lanes.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
    unittest.main(warnings=False)
