"""Batches and comparisons for the transport tests. Needs only torch, as the GPU checks do."""

import math

import torch


def ragged_batch(x_lengths, y_lengths, width=8, seed=0, dtype=torch.float32):
    """x, y and their masks, with NaN padding scattered among the real tokens."""
    generator = torch.Generator().manual_seed(seed)
    sides, masks = [], []
    for lengths in x_lengths, y_lengths:
        shape = len(lengths), max(lengths) + 2
        ranks = torch.rand(shape, generator=generator).argsort(1)
        masks.append(ranks < torch.tensor(lengths)[:, None])
        vectors = torch.randn(*shape, width, generator=generator).to(dtype)
        sides.append(vectors.masked_fill(~masks[-1][:, :, None], math.nan))
    return *sides, *masks


def with_gradients(loss, x, y, x_mask=None, y_mask=None):
    """The values, and the gradients for x and y of a sum in which pair k weighs k + 1."""
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    value = loss(x, y, x_mask, y_mask)
    weights = torch.arange(1, len(value) + 1).to(value)
    return value.detach(), *torch.autograd.grad(value, (x, y), weights)


def assert_as_promised(found, expected):
    """Values within 1e-4, or float32's resolution if that is coarser; gradients within 0.3%."""
    found, expected = ([tensor.cpu().double() for tensor in side] for side in (found, expected))
    torch.testing.assert_close(found[0], expected[0], atol=1e-4, rtol=3e-7)
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        errors, norms = (ours - theirs).flatten(1).norm(dim=1), theirs.flatten(1).norm(dim=1)
        assert (errors <= 3e-3 * norms + 1e-6).all(), f"errors {errors} in gradients of {norms}"


def overshooting_problem():
    """Costs and masses on which, at ε = 1, a full Newton step lowers the dual."""
    costs, a, b = (
        torch.tensor([v], dtype=torch.float64)
        for v in ([[0, 15, 17], [17, 11, 17]], [1, 81], [1, 16, 16])
    )
    return costs, a / a.sum(), b / b.sum()
