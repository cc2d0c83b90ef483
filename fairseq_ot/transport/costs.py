"""The cost of moving one token onto another."""

import torch
from torch import Tensor

from fairseq_ot.transport.problem import InputError, checked_pair, without_autocast, working_dtype

COSTS = ("cosine", "sqeuclidean", "euclidean")


def cost_matrix(
    x: Tensor,
    y: Tensor,
    x_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    *,
    cost: str = "cosine",
) -> Tensor:
    """The (B, N, M) costs between x (B, N, D) and y (B, M, D); 0 in the padding."""
    check_cost(cost)
    x_mask, y_mask = checked_pair(x, y, x_mask, y_mask)
    dtype = working_dtype(x, y)
    inner = dtype if cost == "cosine" else torch.float64
    with without_autocast(x.device):
        x = torch.where(x_mask[:, :, None], x, 0).to(inner)
        y = torch.where(y_mask[:, :, None], y, 0).to(inner)
        if cost == "cosine":
            normalize = torch.nn.functional.normalize
            costs = 1 - normalize(x, dim=2, eps=1e-8) @ normalize(y, dim=2, eps=1e-8).mT
        else:
            norms = x.square().sum(2)[:, :, None] + y.square().sum(2)[:, None, :]
            squares = norms - 2 * x @ y.mT
            same = squares <= 1e-14 * norms
            squares = squares.masked_fill(same, 1)
            costs = (squares / 2 if cost == "sqeuclidean" else squares.sqrt()).masked_fill(same, 0)
    return torch.where(x_mask[:, :, None] & y_mask[:, None, :], costs, 0).to(dtype)


def check_cost(cost: str) -> None:
    if cost not in COSTS:
        raise InputError(f"unknown cost {cost!r}; choose one of {', '.join(COSTS)}")


def order_bonus(x_mask: Tensor, y_mask: Tensor, dtype: torch.dtype) -> Tensor:
    """1 / ((i/n − j/m)² + 1), shape (B, N, M), with i and j counting real tokens from 1."""
    i, j = (m.cumsum(1).to(dtype) / m.sum(1, keepdim=True).clamp(min=1) for m in (x_mask, y_mask))
    return 1 / ((i[:, :, None] - j[:, None, :]).square() + 1)
