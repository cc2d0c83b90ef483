# Triton reads annotations as orders to its compiler, so the kernels carry no others.
# mypy: allow-untyped-defs, allow-incomplete-defs
"""The solvers in Triton, on one pair whose matrix is held in registers.

The largest tile leaves too few of them for the costs as well, which wait in memory between uses.

They follow `ipot.py` and `sinkhorn.py`, which explain the methods, step for step. The costs are a
finite (BLOCK, BLOCK) tile, 0 in the padding; the masses a and b sum to 1 and are 0 in the padding.

A loop on a flag assigns that flag last in its body. Otherwise Triton 3.3 and 3.4 fail to compile
it, and 3.2 aborts the process. scripts/check_triton.sh tries every version.
"""

import math

import torch
import triton
import triton.language as tl

from fairseq_ot.transport import ipot, sinkhorn

# In a product these go after the tensor, or the interpreter of Triton 3.7 takes it for a constant.
INF = tl.constexpr(math.inf)
ROUNDOFF = tl.constexpr(torch.finfo(torch.float32).eps)
RESOLUTION = tl.constexpr(1e3 * torch.finfo(torch.float64).eps)
LARGEST_EXPONENT = tl.constexpr(ipot.LARGEST_EXPONENT)
COOLING = tl.constexpr(sinkhorn.COOLING)
FIRST_SPREAD = tl.constexpr(sinkhorn.FIRST_SPREAD)
MARGIN = tl.constexpr(sinkhorn.MARGIN)
LONGEST_STEP = tl.constexpr(sinkhorn.LONGEST_STEP)
MOST_STEPS = tl.constexpr(sinkhorn.MOST_STEPS)
MOST_PRODUCTS = tl.constexpr(sinkhorn.MOST_PRODUCTS)
MOST_TRIES = tl.constexpr(sinkhorn.MOST_TRIES)


@triton.jit
def solve_tile(costs, a, b, temperature, tolerance, iterations, IPOT: tl.constexpr):
    """The plan, the value and the marginal error. Here the costs may be anything."""
    real = (a[:, None] > 0) & (b[None, :] > 0)
    finite = tl.abs(costs) < INF
    broken = tl.max((real & ~finite).to(tl.int32)) > 0
    costs = tl.where(real & finite, costs, 0.0)

    plan = tl.zeros_like(costs)
    value = tl.full([], 0, tl.float32)
    error = tl.full([], 0, tl.float32)
    if broken:
        # Made at run time: Triton compares its constants, and NaN does not equal itself.
        value = error * INF
        error = value
        plan = tl.where(real, value, 0.0)
    elif (tl.max(a) > 0) & (tl.max(b) > 0):
        minima = tl.min(tl.where(b[None, :] > 0, costs, INF), 1)
        if IPOT:
            plan = _ipot(costs - minima[:, None], a, b, temperature, iterations)
            value = tl.sum(plan * costs)
        else:
            plan, value = _sinkhorn(costs, minima, a, b, temperature, tolerance)
        error = tl.sum(tl.abs(tl.sum(plan, 1) - a)) + tl.sum(tl.abs(tl.sum(plan, 0) - b))
    return plan, value, error


@triton.jit
def hidden_zero(never_negative):
    """A 0 that the compiler cannot foresee.

    What depends on it is computed where it stands. Otherwise the compiler computes it once, early,
    and keeps it through the loops in registers that the tile needs.
    """
    return (never_negative < 0).to(tl.int32)


@triton.jit
def log_or_zero(masses):
    return tl.log(tl.where(masses > 0, masses, 1.0))


@triton.jit
def log_softmax(logits, AXIS: tl.constexpr):
    """The normalised logits, and what was taken off them."""
    maxima = tl.max(logits, AXIS)
    logits -= tl.expand_dims(maxima, AXIS)
    log_sums = tl.log(tl.sum(tl.exp(logits), AXIS))
    return logits - tl.expand_dims(log_sums, AXIS), maxima + log_sums


@triton.jit
def _ipot(costs, a, b, step, iterations):
    real = (a[:, None] > 0) & (b[None, :] > 0)
    log_a, log_b = log_or_zero(a), log_or_zero(b)
    log_kernel = tl.where(real, -tl.minimum(costs / step, LARGEST_EXPONENT), 0.0)
    log_plan, log_sigma = tl.zeros_like(costs), tl.zeros_like(b)
    done = tl.full([], 0, tl.int32)
    while done < iterations:
        log_q = log_kernel + log_plan
        _, row_sums = log_softmax(tl.where(b[None, :] > 0, log_q + log_sigma[None, :], -INF), 1)
        rows_scaled = tl.where(a[:, None] > 0, log_q - row_sums[:, None] + log_a[:, None], -INF)
        normalised, column_sums = log_softmax(rows_scaled, 0)
        log_sigma = log_b - column_sums
        log_plan = tl.where(real, normalised + log_b[None, :], 0.0)
        done += 1
    return tl.where(real, tl.exp(log_plan), 0.0)


@triton.jit
def centred(g, b):
    return tl.where(b > 0, g - tl.sum(g * b), 0.0)


@triton.jit
def _sinkhorn(costs, minima, a, b, epsilon, tolerance):
    reduced = costs.to(tl.float64) - minima[:, None]
    g = tl.min(tl.where(a[:, None] > 0, reduced, INF), 0)
    spread = tl.max(tl.where((a[:, None] > 0) & (b[None, :] > 0), reduced - g[None, :], 0.0))
    heat = tl.full([], 0, tl.float64) + epsilon
    while heat * FIRST_SPREAD < spread:
        heat *= COOLING

    g = centred(g, b)
    earlier_g, extrapolation = g, tl.full([], 0, tl.float64)
    q, dual = tl.zeros_like(costs), tl.full([], 0, tl.float64)
    cooling = tl.full([], 1, tl.int1)
    while cooling:
        last = (heat < 2 * epsilon) | (heat < tl.max(tl.abs(g)) * RESOLUTION)
        aim = tl.maximum(tl.where(last, tolerance / MARGIN, tolerance), 4 * ROUNDOFF)
        q, dual, g = _solve_stage(costs, minima, a, b, g, heat, aim)
        solved = centred(g, b)
        g = solved + extrapolation * (solved - earlier_g)
        earlier_g, extrapolation = solved, tl.full([], 1 / COOLING, tl.float64)
        heat /= COOLING
        cooling = ~last
    return a[:, None] * q, (dual + tl.sum(a * minima)).to(tl.float32)


@triton.jit
def _solve_stage(costs, minima, a, b, g, heat, aim):
    reduced = (costs + hidden_zero(heat)).to(tl.float64) - minima[:, None]
    logits = (g[None, :] - reduced) * (1 / heat)
    logits = tl.where(b[None, :] > 0, logits, -INF)
    maxima = tl.max(logits, 1)
    log_q, log_sums = log_softmax((logits - maxima[:, None]).to(tl.float32), 1)
    dual = tl.sum(b * g) - heat * (tl.sum(a * (maxima + log_sums)) + tl.sum(b * log_or_zero(b)))

    q = tl.exp(log_q)
    residual = b - tl.sum(a[:, None] * q, 0)
    steps = tl.full([], 0, tl.int32)
    while (tl.sum(tl.abs(residual)) > aim) & (steps < MOST_STEPS):
        log_q, gain, step = _ascend(log_q, a, b, _newton_step(q, a, b, residual))
        g += heat * step
        dual += heat * gain
        q = tl.exp(log_q)
        residual = b - tl.sum(a[:, None] * q, 0)
        steps += 1
    return q, dual, g


@triton.jit
def _newton_step(q, a, b, residual):
    damping = damping_for(b, residual)
    preconditioner = tl.where(b > 0, 1 / (tl.sum(a[:, None] * q * (1 - q), 0) + damping), 0.0)
    diagonal = b - residual + damping
    return centred(conjugate_gradients(q, a, diagonal, preconditioner, residual, 0, 0, 0, 0, 0), b)


@triton.jit
def damping_for(b, residual):
    error = tl.sum(tl.abs(residual))
    return tl.maximum(tl.maximum(error, 8 * ROUNDOFF) * b, tl.abs(residual) / LONGEST_STEP)


@triton.jit
def strip(start, n, m, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Some rows of an n × m matrix in memory: their numbers, their cells, and which cells exist."""
    rows, columns = start + tl.arange(0, ROWS), tl.arange(0, BLOCK)
    inside = (rows[:, None] < n) & (columns[None, :] < m)
    return rows, rows[:, None] * stride + columns[None, :], inside


@triton.jit
def _there_and_back(q, a, direction, n, m, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Qᵀ diag(a) Q direction. Unless ROWS is 0, q and a are addresses: see `triton_strips.py`."""
    if ROWS == 0:
        terms = q * (a * tl.sum(q * direction[None, :], 1))[:, None]
    else:
        terms, start = tl.zeros([ROWS, BLOCK], tl.float32), tl.full([], 0, tl.int32)
        while start < n:
            rows, cells, inside = strip(start, n, m, stride, ROWS, BLOCK)
            part, shares = tl.load(q + cells, inside, 0.0), tl.load(a + rows, rows < n, 0.0)
            terms += part * (shares * tl.sum(part * direction[None, :], 1))[:, None]
            start += ROWS
    return tl.sum(terms, 0)


@triton.jit
def conjugate_gradients(
    q, a, diagonal, preconditioner, residual, n, m, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """Solve (diag(diagonal) − Qᵀ diag(a) Q) step = residual to a tenth."""
    error = tl.sum(tl.abs(residual))
    step, direction = tl.zeros_like(residual), preconditioner * residual
    energy = tl.sum(residual * direction)
    products, active = tl.full([], 0, tl.int32), tl.full([], 1, tl.int1)
    while active:
        product = diagonal * direction - _there_and_back(q, a, direction, n, m, stride, ROWS, BLOCK)
        curvature = tl.sum(direction * product)
        length = tl.where(curvature > 0, energy / curvature, 0.0)
        step += length * direction
        residual -= length * product
        scaled = preconditioner * residual
        next_energy = tl.sum(residual * scaled)
        direction = scaled + next_energy / energy * direction
        energy = next_energy
        products += 1
        unsolved = tl.sum(tl.abs(residual)) > error / 10
        active = unsolved & (curvature > 0) & (products < MOST_PRODUCTS)
    return step


@triton.jit
def _ascend(log_q, a, b, step):
    """A step that went too far is walked back, which needs no second copy of the tile."""
    noise = (1 + tl.max(tl.abs(step))) * 8 * ROUNDOFF
    shift, gain = step, tl.full([], 0, tl.float32)
    tries, again = tl.full([], 0, tl.int32), tl.full([], 1, tl.int1)
    while again:
        log_q, log_sums = log_softmax(log_q + shift[None, :], 1)
        gain += tl.sum(b * shift) - tl.sum(a * log_sums)
        tries += 1
        too_far = (gain < -noise) & (tries < MOST_TRIES)
        step = tl.where(too_far, step / 2, step)
        shift = -step
        again = too_far
    return log_q, gain, step
