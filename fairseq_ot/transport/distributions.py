"""The cost of moving one predictive distribution onto another."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fairseq_ot.transport.problem import without_autocast, working_dtype


def symmetric_kl_matrix(log_p: Tensor, log_q: Tensor) -> Tensor:
    """½ (KL(pᵢ ‖ qⱼ) + KL(qⱼ ‖ pᵢ)), (B, N, M), of finite (B, N, V) and (B, M, V) logarithms."""
    dtype = working_dtype(log_p, log_q)
    return _SymmetricKL.apply(log_p.to(dtype), log_q.to(dtype))


def symmetric_kl_pairs(log_p: Tensor, log_q: Tensor) -> Tensor:
    """The diagonal of `symmetric_kl_matrix`, (B, N), for two sides of one shape."""
    dtype = working_dtype(log_p, log_q)
    return _PairedKL.apply(log_p.to(dtype), log_q.to(dtype))


class _PairedKL(torch.autograd.Function):
    """½ ⟨p − q, log p − log q⟩. Autograd would keep four (B, T, V) tensors for it."""

    @staticmethod
    def forward(ctx: Any, log_p: Tensor, log_q: Tensor) -> Tensor:
        ctx.save_for_backward(log_p, log_q)
        difference, scratch = log_p.exp(), log_q.exp()
        difference.sub_(scratch).mul_(torch.sub(log_p, log_q, out=scratch))
        return difference.sum(-1) / 2

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """For log p, p (log p − log q) + p − q; for log q, the same with the two exchanged."""
        log_p, log_q = ctx.saved_tensors
        weights = gradient[..., None] / 2
        p, q, ratio = log_p.exp().mul_(weights), log_q.exp().mul_(weights), log_p - log_q
        for_p = (p - q).addcmul_(p, ratio)
        return for_p, q.addcmul_(q, ratio, value=-1).sub_(p)


class _SymmetricKL(torch.autograd.Function):
    """½ ⟨pᵢ − qⱼ, log pᵢ − log qⱼ⟩ by matrix products. It keeps no (B, T, V) tensor of its own."""

    @staticmethod
    def forward(ctx: Any, log_p: Tensor, log_q: Tensor) -> Tensor:
        ctx.save_for_backward(log_p, log_q)
        p, q = log_p.exp(), log_q.exp()
        with without_autocast(p.device):
            return (_kl_matrix(p, log_p, log_q) + _kl_matrix(q, log_q, log_p).mT) / 2

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        log_p, log_q = ctx.saved_tensors
        p, q, weights = log_p.exp(), log_q.exp(), gradient / 2
        needs_p, needs_q = ctx.needs_input_grad
        with without_autocast(p.device):
            return (
                _gradient(weights, p, log_p, q, log_q) if needs_p else None,
                _gradient(weights.mT, q, log_q, p, log_p) if needs_q else None,
            )


def _kl_matrix(p: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    return torch.linalg.vecdot(p, log_p)[:, :, None] - p @ log_q.mT


def _gradient(weights: Tensor, p: Tensor, log_p: Tensor, q: Tensor, log_q: Tensor) -> Tensor:
    """For log pᵢ: Σⱼ wᵢⱼ (pᵢ (1 + log pᵢ − log qⱼ) − qⱼ)."""
    totals = weights.sum(2, keepdim=True)
    result = torch.baddbmm(totals, weights, log_q, alpha=-1).addcmul_(totals, log_p).mul_(p)
    return result.baddbmm_(weights, q, alpha=-1)
