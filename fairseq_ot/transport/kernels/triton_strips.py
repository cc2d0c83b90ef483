# Triton reads annotations as orders to its compiler, so the kernels carry no others.
# mypy: allow-untyped-defs, allow-incomplete-defs
"""The solvers in Triton, on one pair whose matrix is too large for the registers.

The costs and the plan stay in memory, n × m with rows `stride` apart, and are swept in strips of
ROWS whole rows. A vector over the columns has BLOCK entries, and stays in registers. A sweep that
writes ends with a barrier, since other threads may read its results.

One solver serves `sinkhorn.py` and `unbalanced.py`, whose names it uses. With the best constant
added to g, and κ = ε / (ρ + ε), the unbalanced dual grows with

    D = −ρ log Σ b exp(−g / ρ) − (ρ + ε) log Σ a exp(κ L),

and the plan's mass is exp(−D / (2ρ + ε)). As ρ grows, D becomes the balanced dual ⟨b, g⟩ − ε⟨a, L⟩.
"""

import torch
import triton
import triton.language as tl

from fairseq_ot.transport import unbalanced
from fairseq_ot.transport.kernels.triton_solvers import (
    COOLING,
    FIRST_SPREAD,
    INF,
    LARGEST_EXPONENT,
    MARGIN,
    MOST_STEPS,
    MOST_TRIES,
    RESOLUTION,
    ROUNDOFF,
    centred,
    conjugate_gradients,
    damping_for,
    log_or_zero,
    log_softmax,
    strip,
)

READY_TO_COOL = tl.constexpr(unbalanced.READY_TO_COOL)
WIDE_ROUNDOFF = tl.constexpr(torch.finfo(torch.float64).eps)
# Finite, and below every logarithm that counts.
LOWEST = tl.constexpr(-1e37)


@triton.jit
def solve_strips(
    costs_ptr,
    plan_ptr,  # zeroed; written
    a_ptr,
    logs_ptr,  # (n,) float64, scratch
    shares_ptr,  # (n,) scratch
    b,
    n,
    m,
    stride,
    temperature,
    tolerance,
    iterations,
    rho,
    METHOD: tl.constexpr,  # "ipot", "sinkhorn" or "unbalanced"
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The value and the marginal error. The costs may be anything."""
    UNBALANCED: tl.constexpr = METHOD == "unbalanced"
    low, high, faults, mass = _survey(costs_ptr, a_ptr, b, n, m, stride, UNBALANCED, ROWS, BLOCK)
    value, error = tl.full([], 0, tl.float32), tl.full([], 0, tl.float32)
    if (faults == 0) & (mass > 0) & (tl.max(b) > 0):
        if METHOD == "ipot":
            _ipot(costs_ptr, plan_ptr, a_ptr, b, n, m, stride, temperature, iterations, ROWS, BLOCK)
        else:
            value, error = _sinkhorn(
                costs_ptr, plan_ptr, a_ptr, logs_ptr, shares_ptr, b, n, m, stride, low, high,
                mass, temperature, tolerance, rho, UNBALANCED, ROWS, BLOCK,
            )  # fmt: skip
    # Made at run time: Triton compares its constants, and NaN does not equal itself.
    fault = tl.where(faults > 0, (faults - faults).to(tl.float32) * INF, 0.0)
    total, missed = _finish(costs_ptr, plan_ptr, a_ptr, b, n, m, stride, fault, ROWS, BLOCK)
    if METHOD == "ipot":
        value = total
    if not UNBALANCED:
        error = tl.where((mass > 0) & (tl.max(b) > 0), missed, 0.0)
    return value + fault, error + fault


@triton.jit
def _read(costs_ptr, a_ptr, b, start, n, m, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """A strip's rows and cells, which cells exist and which are real, its masses and its costs."""
    rows, cells, inside = strip(start, n, m, stride, ROWS, BLOCK)
    a = tl.load(a_ptr + rows, rows < n, 0.0)
    real = (a[:, None] > 0) & (b[None, :] > 0)
    return (
        rows,
        cells,
        inside,
        real,
        a,
        tl.where(real, tl.load(costs_ptr + cells, inside, 0.0), 0.0),
    )


@triton.jit
def _survey(
    costs_ptr, a_ptr, b, n, m, stride,
    UNBALANCED: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Each column's least and largest cost, whether any is not finite, and the rows' mass.

    In a balanced problem, each row's least cost is taken off first.
    """
    low, high = tl.full([BLOCK], INF, tl.float64), tl.full([BLOCK], -INF, tl.float64)
    faults, masses = tl.zeros([ROWS], tl.int32), tl.zeros([ROWS], tl.float64)
    start = tl.full([], 0, tl.int32)
    while start < n:
        _, _, _, real, a, costs = _read(costs_ptr, a_ptr, b, start, n, m, stride, ROWS, BLOCK)
        faults = tl.maximum(faults, tl.max(tl.where(tl.abs(costs) < INF, 0, 1), 1))
        masses += a.to(tl.float64)
        reduced = costs.to(tl.float64)
        if not UNBALANCED:
            reduced -= tl.min(tl.where(real, costs, INF), 1)[:, None]
        low = tl.minimum(low, tl.min(tl.where(real, reduced, INF), 0))
        high = tl.maximum(high, tl.max(tl.where(real, reduced, -INF), 0))
        start += ROWS
    return low, high, tl.max(faults), tl.sum(masses)


@triton.jit
def _finish(
    costs_ptr, plan_ptr, a_ptr, b, n, m, stride, fault, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """Add the fault to the plan. Returns ⟨P, C⟩, and the distance of the marginals from a and b."""
    totals, missed = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    columns, start = tl.zeros_like(b), tl.full([], 0, tl.int32)
    while start < n:
        _, cells, inside, real, a, costs = _read(
            costs_ptr, a_ptr, b, start, n, m, stride, ROWS, BLOCK
        )
        plan = tl.where(real, tl.load(plan_ptr + cells, inside, 0.0) + fault, 0.0)
        tl.store(plan_ptr + cells, plan, inside)
        totals += tl.sum(plan * costs, 1)
        missed += tl.abs(tl.sum(plan, 1) - a)
        columns += tl.sum(plan, 0)
        start += ROWS
    tl.debug_barrier()
    return tl.sum(totals), tl.sum(missed) + tl.sum(tl.abs(columns - b))


@triton.jit
def _ipot(
    costs_ptr, plan_ptr, a_ptr, b, n, m, stride, step, iterations,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Between sweeps, memory holds the logarithms of the row-scaled plan.

    Its columns are scaled as it is read: first by their largest entry, then by the rest, which
    that entry might otherwise swallow.
    """
    largest, rest = tl.zeros_like(b), tl.zeros_like(b)
    done = tl.full([], 0, tl.int32)
    while done < iterations:
        top, total = tl.full([BLOCK], LOWEST, tl.float32), tl.zeros_like(b)
        start = tl.full([], 0, tl.int32)
        while start < n:
            _, cells, inside, real, a, costs = _read(
                costs_ptr, a_ptr, b, start, n, m, stride, ROWS, BLOCK
            )
            log_plan = tl.load(plan_ptr + cells, inside, 0.0) - largest[None, :] + rest[None, :]
            costs -= tl.min(tl.where(b[None, :] > 0, costs, INF), 1)[:, None]
            log_q = tl.where(real, log_plan - tl.minimum(costs / step, LARGEST_EXPONENT), 0.0)
            guess = tl.where(b[None, :] > 0, log_q + (rest - largest)[None, :], -INF)
            _, row_sums = log_softmax(guess, 1)
            scaled = tl.where(real, log_q - row_sums[:, None] + log_or_zero(a)[:, None], LOWEST)
            tl.store(plan_ptr + cells, scaled, inside)
            higher = tl.maximum(top, tl.max(scaled, 0))
            total = total * tl.exp(top - higher) + tl.sum(tl.exp(scaled - higher[None, :]), 0)
            top = higher
            start += ROWS
        tl.debug_barrier()
        largest, rest = top, log_or_zero(b) - tl.log(total)
        done += 1
    start = tl.full([], 0, tl.int32)
    while start < n:
        _, cells, inside = strip(start, n, m, stride, ROWS, BLOCK)
        log_plan = tl.load(plan_ptr + cells, inside, 0.0) - largest[None, :] + rest[None, :]
        tl.store(plan_ptr + cells, tl.exp(log_plan), inside)
        start += ROWS
    tl.debug_barrier()


@triton.jit
def _sinkhorn(
    costs_ptr, plan_ptr, a_ptr, logs_ptr, shares_ptr, b, n, m, stride, low, high,
    mass, epsilon, tolerance, rho,
    UNBALANCED: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The value and the L1 norm of the dual's gradient. Until the end, the plan holds Q."""
    price = tl.full([], 0, tl.float64) + rho
    if UNBALANCED:
        g, spread = tl.zeros_like(low), tl.max(high) - tl.min(low)
        on_the_way = READY_TO_COOL
    else:
        g, spread = centred(tl.where(b > 0, low, 0.0), b), tl.max(high - low)
        on_the_way = tolerance
    heat = tl.full([], 0, tl.float64) + epsilon
    while heat * FIRST_SPREAD < spread:
        heat *= COOLING

    earlier_g, extrapolation = g, tl.full([], 0, tl.float64)
    dual, log_rows = tl.full([], 0, tl.float64), tl.full([], 0, tl.float64)
    error, cooling = tl.full([], 0, tl.float32), tl.full([], 1, tl.int1)
    while cooling:
        last = (heat < 2 * epsilon) | (heat < tl.max(tl.abs(g)) * RESOLUTION)
        aim = tl.maximum(tl.where(last, tolerance / MARGIN, on_the_way), 4 * ROUNDOFF)
        # The first step of a stage has no length, and is always taken.
        step, dual = tl.zeros_like(b), tl.full([], -INF, tl.float64)
        steps, unsolved = tl.full([], 0, tl.int32), tl.full([], 1, tl.int1)
        while unsolved:
            noise = (price + tl.max(tl.abs(g))) * 64 * WIDE_ROUNDOFF
            if not UNBALANCED:
                noise += heat * (1 + tl.max(tl.abs(step))) * 8 * ROUNDOFF
            least, t = dual - noise, b
            tries, again = tl.full([], 0, tl.int32), tl.full([], 1, tl.int1)
            while again:
                dual, log_rows, t = _evaluate(
                    costs_ptr, plan_ptr, a_ptr, logs_ptr, b, n, m, stride, g + heat * step,
                    heat, price, mass, UNBALANCED, ROWS, BLOCK,
                )  # fmt: skip
                tries += 1
                too_far = (dual < least) & (tries < MOST_TRIES)
                step = tl.where(too_far, step / 2, step)
                again = too_far
            g += heat * step

            coupling, stiffness = tl.full([], 1, tl.float32), tl.zeros_like(b)
            if UNBALANCED:
                coupling = (price / (price + heat)).to(tl.float32)
                stiffness = (t * (heat / price)).to(tl.float32) + 1e-30
            columns, curvature = _sum_columns(
                plan_ptr, a_ptr, logs_ptr, shares_ptr, n, m, stride, log_rows, coupling,
                UNBALANCED, ROWS, BLOCK,
            )  # fmt: skip
            error = tl.sum(tl.abs(t - columns))
            goes_on = (error > aim) & (steps < MOST_STEPS)
            if goes_on:
                stiffness += damping_for(t, t - columns)
                step = conjugate_gradients(
                    plan_ptr, shares_ptr, columns + stiffness,
                    tl.where(b > 0, 1 / (curvature + stiffness), 0.0), t - columns,
                    n, m, stride, ROWS, BLOCK,
                )  # fmt: skip
                if not UNBALANCED:
                    step = centred(step, b)
            steps += 1
            unsolved = goes_on
        if not UNBALANCED:
            solved = centred(g, b)
            g = solved + extrapolation * (solved - earlier_g)
            earlier_g, extrapolation = solved, tl.full([], 1 / COOLING, tl.float64)
        heat = tl.where(last, heat, heat / COOLING)
        cooling = ~last

    if UNBALANCED:
        log_mass = -dual / (2 * price + heat)
        dual, log_rows = (2 * price + heat) * (1 - tl.exp(log_mass)), log_rows - log_mass
        error = tl.where((heat < 2 * epsilon) & (tl.abs(dual.to(tl.float32)) < INF), error, INF)
    start = tl.full([], 0, tl.int32)
    while start < n:
        rows, cells, inside = strip(start, n, m, stride, ROWS, BLOCK)
        r = _row_masses(a_ptr, logs_ptr, rows, n, log_rows, UNBALANCED)
        tl.store(plan_ptr + cells, r[:, None] * tl.load(plan_ptr + cells, inside, 0.0), inside)
        start += ROWS
    tl.debug_barrier()
    return dual.to(tl.float32), error


@triton.jit
def _evaluate(
    costs_ptr, plan_ptr, a_ptr, logs_ptr, b, n, m, stride, g, heat, rho, mass,
    UNBALANCED: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Write Q and log r for this g. Returns D, the logarithm of Σ r, and t scaled to sum to 1."""
    wide_b = b.to(tl.float64)
    offsets = tl.where(b > 0, g / heat + log_or_zero(wide_b), -INF)
    top, totals = tl.full([ROWS], -INF, tl.float64), tl.zeros([ROWS], tl.float64)
    start = tl.full([], 0, tl.int32)
    tl.debug_barrier()
    while start < n:
        rows, cells, inside, _, a, costs = _read(
            costs_ptr, a_ptr, b, start, n, m, stride, ROWS, BLOCK
        )
        logits = offsets[None, :] - costs.to(tl.float64) * (1 / heat)
        maxima = tl.max(logits, 1)
        if UNBALANCED:  # A small ρ changes D by less than float32 could show.
            powers = tl.exp(logits - maxima[:, None])
        else:
            powers = tl.exp((logits - maxima[:, None]).to(tl.float32))
        sums = tl.sum(powers, 1)
        tl.store(plan_ptr + cells, (powers * (1 / sums)[:, None]).to(tl.float32), inside)
        log_sums = maxima + tl.log(sums)
        if UNBALANCED:
            log_r = log_or_zero(a.to(tl.float64) / mass) + log_sums * (heat / (rho + heat))
            tl.store(logs_ptr + rows, tl.where(a > 0, log_r, -INF), rows < n)
            higher = tl.maximum(top, log_r)
            grown = totals * tl.exp(top - higher) + tl.exp(log_r - higher)
            totals, top = tl.where(a > 0, grown, totals), tl.where(a > 0, higher, top)
        else:
            totals += a * log_sums
        start += ROWS
    tl.debug_barrier()
    if UNBALANCED:
        log_rows = tl.max(top) + tl.log(tl.sum(totals * tl.exp(top - tl.max(top))))
        log_t = tl.where(b > 0, log_or_zero(wide_b / tl.sum(wide_b)) - g / rho, -INF)
        log_columns = tl.max(log_t) + tl.log(tl.sum(tl.exp(log_t - tl.max(log_t))))
        dual = -rho * log_columns - (rho + heat) * log_rows
        t = tl.exp(log_t - log_columns).to(tl.float32)
    else:
        dual, log_rows, t = tl.sum(wide_b * g) - heat * tl.sum(totals), 0 * heat, b
    return dual, log_rows, t


@triton.jit
def _row_masses(a_ptr, logs_ptr, rows, n, log_rows, UNBALANCED: tl.constexpr):
    if UNBALANCED:
        r = tl.exp(tl.load(logs_ptr + rows, rows < n, -INF) - log_rows).to(tl.float32)
    else:
        r = tl.load(a_ptr + rows, rows < n, 0.0)
    return r


@triton.jit
def _sum_columns(
    plan_ptr, a_ptr, logs_ptr, shares_ptr, n, m, stride, log_rows, coupling,
    UNBALANCED: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """c, and the diagonal of diag(c) − Qᵀ diag(shares) Q. It writes the shares, coupling · r."""
    columns, curvature = tl.zeros([ROWS, BLOCK], tl.float32), tl.zeros([ROWS, BLOCK], tl.float32)
    start = tl.full([], 0, tl.int32)
    while start < n:
        rows, cells, inside = strip(start, n, m, stride, ROWS, BLOCK)
        r = _row_masses(a_ptr, logs_ptr, rows, n, log_rows, UNBALANCED)
        tl.store(shares_ptr + rows, coupling * r, rows < n)
        q = tl.load(plan_ptr + cells, inside, 0.0)
        columns += r[:, None] * q
        curvature += r[:, None] * q * (1 - coupling * q)
        start += ROWS
    tl.debug_barrier()
    return tl.sum(columns, 0), tl.sum(curvature, 0)
