"""The batches that the loss benchmarks share, and the peers that they compare with."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

WIDTH = 512
EPSILON, STEP, ITERATIONS = 0.05, 0.5, 50
# Pairs, the lengths of x and the lengths of y.
SIZES = {
    "S": (160, (15, 30), (15, 30)),
    "M": (64, (40, 70), (40, 70)),
    "L": (8, (400, 512), (60, 128)),
}

Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    x_mask: Tensor
    y_mask: Tensor

    def head(self, pairs: int, dtype: torch.dtype) -> "Batch":
        x, y, x_mask, y_mask = (tensor[:pairs] for tensor in self)
        return Batch(x.to(dtype), y.to(dtype), x_mask, y_mask)


def make_batch(pairs: int, x_lengths: tuple[int, int], y_lengths: tuple[int, int]) -> Batch:
    """Ragged sentences whose tokens share a topic; each token of y is a noisy one of x."""
    torch.manual_seed(0)
    n, m = (torch.randint(low, high + 1, (pairs, 1)) for low, high in (x_lengths, y_lengths))
    x = torch.randn(pairs, x_lengths[1], WIDTH) + 0.7 * torch.randn(pairs, 1, WIDTH)
    sources = (torch.rand(pairs, y_lengths[1]) * n).long()
    y = x.take_along_dim(sources[:, :, None], 1) + torch.randn(pairs, y_lengths[1], WIDTH)
    return Batch(x, y, torch.arange(x.shape[1]) < n, torch.arange(y.shape[1]) < m)


def value_and_gradients(loss: Loss, batch: Batch) -> tuple[Tensor, ...]:
    """One forward and backward pass: the values, and the gradients for x and y."""
    x, y = batch.x.detach().requires_grad_(), batch.y.detach().requires_grad_()
    value = loss(x, y, batch.x_mask, batch.y_mask)
    return value.detach(), *torch.autograd.grad(value.sum(), (x, y))


def errors(found: tuple[Tensor, ...], truth: tuple[Tensor, ...]) -> tuple[float, float]:
    """The largest error of a value and the relative one of the gradient, on the pairs of truth."""
    value, *gradients = (a[: len(b)] - b for a, b in zip(found, truth, strict=True))
    relative = torch.cat(gradients, 1).norm() / torch.cat(truth[1:], 1).norm()
    return value.abs().max().item(), relative.item()


def equal_masses(mask: Tensor, like: Tensor) -> Tensor:
    return mask.to(like.dtype) / mask.sum(1, keepdim=True)


def plain_ipot(x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor) -> Tensor:
    """IPOT as one would write it for a padded batch, with the plan detached."""
    costs = 1 - normalize(x, dim=2) @ normalize(y, dim=2).mT
    with torch.no_grad():
        a, b = equal_masses(x_mask, x)[:, :, None], equal_masses(y_mask, y)[:, None, :]
        x_padding, y_padding = (a == 0).to(x.dtype), (b == 0).to(x.dtype)
        kernel, plan, sigma = (-costs / STEP).exp(), (a * b > 0).to(x.dtype), b
        for _ in range(ITERATIONS):
            q = kernel * plan
            delta = a / (q @ sigma.mT + x_padding)
            sigma = b / (delta.mT @ q + y_padding)
            plan = delta * q * sigma
    return (plan * costs).sum((1, 2))


def geomloss_divergence(x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor) -> Tensor:
    """At its default, and fastest usual, `scaling` of 0.5."""
    import geomloss  # A GPU machine may lack it.

    loss = geomloss.SamplesLoss(
        blur=EPSILON**0.5, diameter=2.0, cost=lambda u, v: 1 - u @ v.mT, backend="tensorized"
    )
    a, b = equal_masses(x_mask, x), equal_masses(y_mask, y)
    return loss(a, normalize(x, dim=2), b, normalize(y, dim=2))
