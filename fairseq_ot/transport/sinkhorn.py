"""Entropic transport in plain PyTorch: the definition that the kernels are tested against.

The optimal plan is P = diag(a) Q, where row i of Q is softmax((g − C_i) / ε). That gives the rows
their masses for any potential g, which must then maximise the concave dual

    ⟨b, g⟩ − ε Σ_i a_i logsumexp((g − C_i) / ε) − ε ⟨b, log b⟩.

Its gradient is b − c, with c the plan's column sums, and its Hessian is −H / ε, with
H = diag(c) − Qᵀ diag(a) Q. Sinkhorn's iteration ascends it with diag(c) in place of H, and needs
thousands of sweeps when the plan is nearly a matching, as it is when costs are large next to ε.
We take damped Newton steps, found by conjugate gradients. One product with H costs what one
Sinkhorn sweep does, and some tens or hundreds of them are enough.

Newton's method needs a good start. So the temperature begins where the costs span a few tens of
it and falls to ε in stages, each starting from the last two solutions, extrapolated.

Each loop runs until the whole batch is done, and leaves a finished pair as it is, so that no pair's
result depends on the others.
"""

import math

import torch
from torch import Tensor

from fairseq_ot.transport.problem import widest_dtype

COOLING = 4  # the ratio of one stage's temperature to the next one's
FIRST_SPREAD = 30  # how many of the first temperature the costs may span
# The last stage aims this far below the tolerance. It costs about one step, and the divergence's
# gradient, a small difference of large terms, needs it.
MARGIN = 20
LONGEST_STEP = 10  # in temperatures
MOST_STAGES = 128
MOST_STEPS = 100  # Newton steps in a stage
MOST_PRODUCTS = 200  # products with H in a step
MOST_TRIES = 16  # lengths tried for a step


def sinkhorn(
    costs: Tensor, a: Tensor, b: Tensor, epsilon: float, tolerance: float
) -> tuple[Tensor, Tensor]:
    """The plan (B, N, M) and the value (B,) of min ⟨P, C⟩ + ε KL(P ‖ a⊗b).

    Args:
        costs: (B, N, M), finite, 0 in the padding. Each row's least cost should be 0. Potentials
            take the widest type, so that a small ε does not magnify their roundoff.
        a, b: (B, N) and (B, M) masses that sum to 1; 0 marks padding. Their type is the plan's.
    """
    a, b = a[:, :, None], b[:, None, :]
    costs = costs.to(widest_dtype(costs.device))
    g, heat = _start(costs, a, b, epsilon)
    q, dual = torch.zeros_like(costs, dtype=a.dtype), torch.zeros_like(heat)
    earlier_g, active = g, torch.ones_like(heat, dtype=torch.bool)

    for stage in range(MOST_STAGES):
        # Cooling also ends where the potentials no longer resolve the temperature.
        resolution = 1e3 * torch.finfo(g.dtype).eps * g.abs().amax(2, keepdim=True)
        last = (heat < 2 * epsilon) | (heat < resolution)
        aim = torch.full_like(heat, tolerance).masked_fill(last, tolerance / MARGIN)
        new_q, new_dual, g = _solve_stage(costs, a, b, g, heat, aim.masked_fill(~active, math.inf))
        q, dual = new_q.where(active, q), new_dual.where(active, dual)
        active = active & ~last
        if not active.any():
            break
        g = _centred(g, b)
        g, earlier_g = (g + (g - earlier_g) / COOLING if stage else g), g
        heat = (heat / COOLING).where(active, heat)
    return a * q, dual.flatten().to(a.dtype)


def _start(costs: Tensor, a: Tensor, b: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """The first potential, (B, 1, M), and the first temperature, (B, 1, 1)."""
    g = costs.masked_fill(a == 0, math.inf).amin(1, keepdim=True)
    spread = (costs - g).amax((1, 2), keepdim=True)
    coolings = ((spread / (FIRST_SPREAD * epsilon)).log() / math.log(COOLING)).ceil()
    return _centred(g, b), epsilon * COOLING ** coolings.clamp(0, MOST_STAGES - 1)


def _centred(g: Tensor, b: Tensor) -> Tensor:
    """Remove the constant that the dual ignores."""
    return (g - _inner(g, b)).masked_fill(b == 0, 0)


def _inner(u: Tensor, v: Tensor) -> Tensor:
    return (u * v).sum((1, 2), keepdim=True)


def _l1_norm(u: Tensor) -> Tensor:
    return u.abs().sum(2, keepdim=True)


def _solve_stage(
    costs: Tensor, a: Tensor, b: Tensor, g: Tensor, heat: Tensor, aim: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Maximise the dual at one temperature until the error is below `aim`: Q, the dual and g."""
    logits = ((g - costs) / heat).masked_fill(b == 0, -math.inf)
    maxima = logits.amax(2, keepdim=True)
    log_q, gain = _shift_columns((logits - maxima).to(a.dtype), a, b, torch.zeros_like(b))
    dual = _inner(b, g) + heat * (gain - _inner(a, maxima) - b.xlogy(b).sum(2, keepdim=True))

    aim = aim.clamp(min=4 * torch.finfo(a.dtype).eps)
    for _ in range(MOST_STEPS):
        q = log_q.exp()
        residual = b - (a * q).sum(1, keepdim=True)
        active = _l1_norm(residual) > aim
        if not active.any():
            break
        log_q, gain, step = _ascend(log_q, a, b, _newton_step(q, a, b, residual, active), active)
        g, dual = g + heat * step, dual + heat * gain
    return log_q.exp(), dual, g


def _shift_columns(log_q: Tensor, a: Tensor, b: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """log Q after g has grown by ε · shift, and what the dual gains by it, in units of ε."""
    logits = log_q + shift
    log_sums = logits.logsumexp(2, keepdim=True)
    return logits - log_sums, _inner(b, shift) - _inner(a, log_sums)


def _newton_step(q: Tensor, a: Tensor, b: Tensor, residual: Tensor, active: Tensor) -> Tensor:
    """Solve (H + diag(damping)) step = b − c to a tenth, by conjugate gradients.

    The damping fades with the error, which keeps the convergence fast. H is a graph Laplacian,
    so no component of the step exceeds the largest |b − c| / damping. That is held to
    LONGEST_STEP, or a column of little mass would take steps that float32 cannot come back from.
    """
    error = _l1_norm(residual)
    damping = error.clamp(min=8 * torch.finfo(q.dtype).eps) * b
    damping = damping.maximum(residual.abs() / LONGEST_STEP)
    diagonal = b - residual + damping
    preconditioner = (1 / ((a * q * (1 - q)).sum(1, keepdim=True) + damping)).masked_fill(b == 0, 0)

    step, direction = torch.zeros_like(b), preconditioner * residual
    energy = _inner(residual, direction)
    for _ in range(MOST_PRODUCTS):
        # Not matrix products, which TF32 would make too coarse for this difference.
        rows = a * (q * direction).sum(2, keepdim=True)
        product = diagonal * direction - (q * rows).sum(1, keepdim=True)
        curvature = _inner(direction, product)
        active = active & (curvature > 0)
        length = energy / curvature
        step = (step + length * direction).where(active, step)
        residual = residual - length * product
        active = active & (_l1_norm(residual) > error / 10)
        if not active.any():
            break
        scaled = preconditioner * residual
        energy, earlier_energy = _inner(residual, scaled), energy
        direction = scaled + energy / earlier_energy * direction
    return _centred(step, b)


def _ascend(
    log_q: Tensor, a: Tensor, b: Tensor, step: Tensor, active: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Take the step, halved until the dual does not fall: log Q, the gain and the step taken."""
    noise = 8 * torch.finfo(a.dtype).eps * (1 + step.abs().amax(2, keepdim=True))
    new_log_q, gain = _shift_columns(log_q, a, b, step)
    for _ in range(MOST_TRIES - 1):
        too_far = active & (gain < -noise)
        if not too_far.any():
            break
        step = (step / 2).where(too_far, step)
        new_log_q, gain = _shift_columns(log_q, a, b, step)
    return new_log_q.where(active, log_q), gain.where(active, 0), step
