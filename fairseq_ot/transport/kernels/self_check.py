"""Try a kernel against the PyTorch path, before it is trusted with a user's gradients."""

from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.transport import reference
from fairseq_ot.transport.costs import cost_matrix
from fairseq_ot.transport.problem import Ipot, Method, Sinkhorn

# Relative errors allowed in the value, and in the gradient or plan: products may run in TF32.
_ALLOWED = 1e-3, 2e-2


def find_fault(backend: ModuleType, device: torch.device, variant: Any) -> str | None:
    """What goes wrong with two pairs that take this `gpu.Variant`, if anything.

    It runs in a thread of its own. PyTorch keeps its modes per thread, so the caller's no_grad,
    autocast or activation checkpointing neither disturbs the check nor is disturbed by it.
    """
    cost, sizes = variant.cost, (variant.block - 3,) * 2
    if variant.in_strips:  # The rows fill no tile, and end within a strip.
        sizes = 131, variant.block - 3
    # With more columns, a term of the divergence would take another variant, or a long time.
    debias = cost is not None and (not variant.in_strips or variant.block == 256)
    method: Method = Ipot(0.5, 10, 0.1 if cost else 0)
    if variant.method != "ipot":
        method = Sinkhorn(0.1, 1e-4, debias, 1.0 if variant.method == "unbalanced" else None)
    with ThreadPoolExecutor(1) as thread:
        expected = thread.submit(_results, reference, torch.device("cpu"), sizes, cost, method)
        found = thread.submit(_results, backend, device, sizes, cost, method)
    if (error := found.exception()) is not None:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
    for ours, theirs, allowed in zip(found.result(), expected.result(), _ALLOWED, strict=True):
        difference = ((ours - theirs).norm() / theirs.norm()).item()
        if not difference <= allowed:
            return f"a result is off by {difference:.1%}"
    return None


def _results(
    backend: ModuleType,
    device: torch.device,
    sizes: tuple[int, int],
    cost: str | None,
    method: Method,
) -> tuple[Tensor, Tensor]:
    """The value, and the gradient or the plan, on the CPU."""
    # Small integers are exact in any format. The generator leaves the user's seed alone.
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(-2, 3, (2, sum(sizes), 8), generator=generator, dtype=torch.float32)
    tokens = tokens.to(device).requires_grad_(cost is not None)
    masks = (torch.randint(4, (2, sum(sizes)), generator=generator) > 0).to(device).split(sizes, 1)
    x, y = tokens.split(sizes, 1)
    if cost is None:
        a, b = (reference.masses(mask, torch.float32) for mask in masks)
        plan, value, _ = backend.solve(cost_matrix(x, y), a, b, method)
        return value.cpu(), plan.cpu()
    value, _ = backend.loss(x, y, *masks, cost, method)
    (gradient,) = torch.autograd.grad(value.sum(), tokens)
    return value.detach().cpu(), gradient.cpu()
