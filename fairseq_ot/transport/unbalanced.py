"""Unbalanced entropic transport, in plain PyTorch: a token may move more or less than its mass.

    min ⟨P, C⟩ + ε KL(P ‖ a⊗b) + ρ KL(P1 ‖ a) + ρ KL(Pᵀ1 ‖ b),  KL(p ‖ q) = Σ p log(p/q) − p + q

For a column potential g, the best plan is P = diag(r) Q. Row i of Q is the softmax of
log b + (g − C_i) / ε, and with L_i its logsumexp, r_i = a_i exp(ε L_i / (ρ + ε)). The dual

    (ρ + ε) (1 − Σ r) + ρ (1 − Σ t),  t = b exp(−g / ρ),

is concave. Its gradient is t − c, with c the plan's column sums, and its Hessian is −H / ε, with
H = diag(c + t ε / ρ) − ρ / (ρ + ε) · Qᵀ diag(r) Q. Sinkhorn's iteration would need some ρ / ε
sweeps for each digit. As in `sinkhorn.py`, we take damped Newton steps while the temperature falls
to ε; here each pair cools as soon as it is ready, and H is factorized.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ot.transport.problem import real_pairs, widest_dtype
from fairseq_ot.transport.sinkhorn import COOLING, FIRST_SPREAD, LONGEST_STEP, MARGIN, MOST_TRIES

MOST_STEPS = 300  # at all temperatures together
READY_TO_COOL = 0.03  # the error at which a pair's temperature falls


class _Point(NamedTuple):
    """A potential g, (B, 1, M), and what follows from it.

    Costs far above ρ leave next to no mass, so r and t are scaled to sum to 1, and the logarithm
    of their true sum, (B, 1, 1), is kept apart. The less mass, the larger the dual.
    """

    g: Tensor
    q: Tensor
    r: Tensor
    t: Tensor
    log_mass: Tensor

    def columns(self) -> Tensor:
        return self.r.mT @ self.q

    def error(self) -> Tensor:
        """The L1 norm of the dual's gradient, as a share of the mass that is moved."""
        return (self.t - self.columns()).abs().sum(2, keepdim=True)


def unbalanced_sinkhorn(
    costs: Tensor, a: Tensor, b: Tensor, epsilon: float, rho: float, tolerance: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The plan (B, N, M), the value (B,), and how far the marginals are from optimal, (B,).

    Args:
        costs: (B, N, M), finite, 0 in the padding.
        a, b: (B, N) and (B, M) masses that sum to 1; 0 marks padding. Their type is the result's.
    """
    if costs.size(2) > costs.size(1):  # H has the size of the shorter side.
        plan, value, error = unbalanced_sinkhorn(costs.mT, b, a, epsilon, rho, tolerance)
        return plan.mT, value, error
    wide = widest_dtype(costs.device)
    dual = _Dual(costs.to(wide), _exact(a, wide)[:, :, None], _exact(b, wide)[:, None, :], rho)
    least = dual.costs.masked_fill(~real_pairs(a > 0, b > 0), math.inf).amin((1, 2), keepdim=True)
    heat = ((dual.costs.amax((1, 2), keepdim=True) - least) / FIRST_SPREAD).clamp(min=epsilon)
    point = dual.at(torch.zeros_like(dual.b), heat)
    for _ in range(MOST_STEPS):
        error = point.error()
        active = (heat > epsilon) | (error > tolerance / MARGIN)
        if not active.any():
            break
        g = dual.ascend(point, heat, active).g
        heat = (heat / COOLING).clamp(min=epsilon).where(error < READY_TO_COOL, heat)
        point = dual.at(g, heat)
    plan = (point.log_mass.exp() * point.r * point.q).to(a.dtype)
    value = (-(2 * rho + heat) * point.log_mass.expm1()).to(a.dtype)
    error = point.error().masked_fill((heat > epsilon) | ~value.isfinite(), math.inf)
    return plan, value.flatten(), error.flatten().to(a.dtype)


@dataclass(frozen=True)
class _Dual:
    costs: Tensor
    a: Tensor
    b: Tensor
    rho: float

    def at(self, g: Tensor, heat: Tensor) -> _Point:
        """The point at g plus the best constant, which is the one that makes Σ r equal Σ t."""
        rho = self.rho
        logits = self.b.log() + (g - self.costs) / heat
        log_sums = logits.logsumexp(2, keepdim=True)
        log_r, log_t = self.a.log() + heat * log_sums / (rho + heat), self.b.log() - g / rho
        log_mass = log_t.logsumexp(2, keepdim=True)
        shift = (log_mass - log_r.logsumexp(1, keepdim=True)) / (1 / rho + 1 / (rho + heat))
        q, r, t = logits.softmax(2), log_r.softmax(1), log_t.softmax(2)
        return _Point(g + shift, q, r, t, log_mass - shift / rho)

    def ascend(self, point: _Point, heat: Tensor, active: Tensor) -> _Point:
        """A Newton step for the active pairs, halved until the dual does not fall."""
        step = (heat * self._newton_step(point, heat)).where(active, 0)
        noise = 64 * torch.finfo(step.dtype).eps * (1 + point.g.abs().amax(2, True) / self.rho)
        for _ in range(MOST_TRIES):
            moved = self.at(point.g + step, heat)
            too_far = ~(moved.log_mass <= point.log_mass + noise)
            if not too_far.any():
                break
            step = (step / 2).where(too_far, step)
        return moved

    def _newton_step(self, point: _Point, heat: Tensor) -> Tensor:
        """In temperatures. The damping holds every component to LONGEST_STEP."""
        columns, limits = point.columns(), torch.finfo(heat.dtype)
        residual = point.t - columns
        damping = residual.abs() / LONGEST_STEP + 64 * limits.eps * columns + limits.tiny**0.5
        hessian = point.q.mT @ (point.r * point.q) * (-self.rho / (self.rho + heat))
        hessian += (columns + point.t * heat / self.rho + damping)[:, 0].diag_embed()
        factor = torch.linalg.cholesky_ex(hessian).L
        step = torch.cholesky_solve(residual.mT, factor).mT
        return step.nan_to_num(0, 0, 0).clamp(-LONGEST_STEP, LONGEST_STEP)


def _exact(masses: Tensor, dtype: torch.dtype) -> Tensor:
    """Masses that sum to 1 in the wider type too: ρ multiplies what they lack."""
    masses = masses.to(dtype)
    return masses / masses.sum(1, keepdim=True)
