"""Try a kernel against the PyTorch path, before it is trusted with a user's gradients."""

from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import torch
from torch import Tensor

from fairseq_ot.transport import reference
from fairseq_ot.transport.costs import cost_matrix
from fairseq_ot.transport.problem import Ipot, Method, Sinkhorn

# Relative errors allowed in the value, and in the gradient or plan: products may run in TF32.
_ALLOWED = 1e-3, 2e-2


def find_fault(
    backend: ModuleType, device: torch.device, length: int, cost: str | None, ipot: bool
) -> str | None:
    """What goes wrong with two pairs of this length, if anything. With no cost, try `solve`.

    It runs in a thread of its own. PyTorch keeps its modes per thread, so the caller's no_grad,
    autocast or activation checkpointing neither disturbs the check nor is disturbed by it.
    """
    method = Ipot(0.5, 10, 0.1 if cost else 0) if ipot else Sinkhorn(0.1, 1e-4, cost is not None)
    with ThreadPoolExecutor(1) as thread:
        expected = thread.submit(_results, reference, torch.device("cpu"), length, cost, method)
        found = thread.submit(_results, backend, device, length, cost, method)
    if (error := found.exception()) is not None:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
    for ours, theirs, allowed in zip(found.result(), expected.result(), _ALLOWED, strict=True):
        difference = ((ours - theirs).norm() / theirs.norm()).item()
        if not difference <= allowed:
            return f"a result is off by {difference:.1%}"
    return None


def _results(
    backend: ModuleType, device: torch.device, length: int, cost: str | None, method: Method
) -> tuple[Tensor, Tensor]:
    """The value, and the gradient or the plan, on the CPU."""
    # Small integers are exact in any format. The generator leaves the user's seed alone.
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(-2, 3, (2, 2, length, 8), generator=generator, dtype=torch.float32)
    masks = torch.randint(4, (2, 2, length), generator=generator) > 0
    tokens, masks = tokens.to(device), masks.to(device)
    if cost is None:
        a, b = (reference.masses(mask, torch.float32) for mask in masks)
        plan, value, _ = backend.solve(cost_matrix(*tokens), a, b, method)
        return value.cpu(), plan.cpu()
    value, _ = backend.loss(*tokens.requires_grad_(), *masks, cost, method)
    (gradient,) = torch.autograd.grad(value.sum(), tokens)
    return value.detach().cpu(), gradient.cpu()
