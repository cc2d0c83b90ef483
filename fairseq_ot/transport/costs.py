"""The cost of moving one token onto another."""

from collections.abc import Callable

import torch
from torch import Tensor

from fairseq_ot.transport.problem import (
    InputError,
    checked_pair,
    real_pairs,
    widest_dtype,
    without_autocast,
    working_dtype,
)

COSTS = ("cosine", "sqeuclidean", "euclidean")
Cost = str | Callable[[Tensor, Tensor], Tensor]

# A shorter vector has no direction: its cosine with everything is 0, and it gets no gradient.
LEAST_SQUARED_NORM = 1e-24
# A squared distance within this many roundoffs of the squared norms is that of equal vectors.
EQUAL_WITHIN_ROUNDOFFS = 32


def cost_matrix(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    cost: Cost = "cosine",
) -> Tensor:
    """The differentiable costs between all tokens of x and of y.

    Args:
        x, y: (B, N, D) and (B, M, D) token vectors.
        x_mask, y_mask: (B, N) and (B, M) bool, True at real tokens.
        cost: "cosine" (1 − cos), "sqeuclidean" (½‖x − y‖²) or "euclidean"; or a function
            f(x, y) that gives (B, N, M), each entry from its own two vectors alone. It gets
            float32 or float64, with real vectors in the place of the padding.

    Returns:
        (B, N, M) costs, 0 in the padding.

    >>> cost_matrix(torch.tensor([[[0.0, 0.0]]]), torch.tensor([[[3.0, 4.0]]]), cost="euclidean")
    tensor([[[5.]]])
    """
    check_cost(cost)
    x_mask, y_mask = checked_pair(x, y, x_mask, y_mask)
    dtype = working_dtype(x, y)
    if callable(cost):
        return _custom(cost, x.to(dtype), y.to(dtype), x_mask, y_mask)
    inner = product_dtype(cost, dtype, x.device)
    # Replaced, not multiplied by 0: a NaN in the padding must reach no value and no gradient.
    x = torch.where(x_mask[:, :, None], x, 0).to(inner)
    y = torch.where(y_mask[:, :, None], y, 0).to(inner)
    with without_autocast(x.device):
        costs = _cosine(x, y) if cost == "cosine" else _euclidean(x, y, cost == "sqeuclidean")
    return torch.where(real_pairs(x_mask, y_mask), costs.to(dtype), 0)


def check_cost(cost: Cost) -> None:
    if not callable(cost) and cost not in COSTS:
        raise InputError(
            f"unknown cost {cost!r}; choose one of {', '.join(COSTS)}, or give a function"
        )


def product_dtype(cost: str, dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The type for inner products. In float32, ‖x‖² + ‖y‖² − 2⟨x, y⟩ loses small distances."""
    return dtype if cost == "cosine" else widest_dtype(device)


def order_bonus(x_mask: Tensor, y_mask: Tensor, dtype: torch.dtype) -> Tensor:
    """1 / ((i/n − j/m)² + 1), shape (B, N, M), with i and j counting real tokens from 1."""
    i, j = (m.cumsum(1).to(dtype) / m.sum(1, keepdim=True).clamp(min=1) for m in (x_mask, y_mask))
    return 1 / ((i[:, :, None] - j[:, None, :]).square() + 1)


def _custom(
    cost: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor
) -> Tensor:
    real = real_pairs(x_mask, y_mask)
    if real.numel() == 0:
        return x @ y.mT
    with without_autocast(x.device):
        costs = cost(_filled(x, real.any(2)), _filled(y, real.any(1)))
    if not isinstance(costs, Tensor) or costs.shape != real.shape:
        found = tuple(costs.shape) if isinstance(costs, Tensor) else type(costs).__name__
        raise InputError(
            f"the cost function must return a tensor of shape {tuple(real.shape)}, one entry for "
            f"each pair of tokens, not {found}"
        )
    return costs.to(x.dtype).where(real, 0)


def _filled(vectors: Tensor, mask: Tensor) -> Tensor:
    """The padding replaced by a real token: the sentence's first, or another sentence's.

    Zeros would not do. A cost such as x / ‖x‖ makes NaN of them, and its backward pass would carry
    that into the real tokens of the other side.
    """
    has_tokens, first = mask.max(1)
    rows = torch.arange(len(mask), device=mask.device).where(has_tokens, has_tokens.byte().argmax())
    return vectors.where(mask[:, :, None], vectors.detach()[rows, first[rows]][:, None])


def _cosine(x: Tensor, y: Tensor) -> Tensor:
    return 1 - (x @ y.mT) * _inverse_norms(x) * _inverse_norms(y).mT


def _inverse_norms(vectors: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(vectors, dim=2, keepdim=True)
    zero = norms <= LEAST_SQUARED_NORM**0.5
    # The last term turns a norm that overflowed into NaN, where it would pass for a zero vector.
    return norms.masked_fill(zero, 1).reciprocal().masked_fill(zero, 0) + 0 * norms.detach()


def _euclidean(x: Tensor, y: Tensor, squared: bool) -> Tensor:
    norms = x.square().sum(2, keepdim=True) + y.square().sum(2, keepdim=True).mT
    squares = norms - 2 * (x @ y.mT)
    equal = squares <= EQUAL_WITHIN_ROUNDOFFS * torch.finfo(x.dtype).eps * norms
    equal &= norms.isfinite()
    # The square root has no derivative at 0, where we take the subgradient 0.
    squares = squares.masked_fill(equal, 1)
    return (squares / 2 if squared else squares.sqrt()).masked_fill(equal, 0)
