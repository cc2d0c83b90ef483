# Triton reads annotations as orders to its compiler, so the kernels carry no others.
# mypy: allow-untyped-defs, allow-incomplete-defs
"""The Triton kernels. One program solves one problem, with all its iterations."""

import torch
import triton
import triton.language as tl

from fairseq_ot.transport import costs as definitions
from fairseq_ot.transport.kernels.triton_solvers import INF, hidden_zero, solve_tile

LEAST_SQUARED_NORM = tl.constexpr(definitions.LEAST_SQUARED_NORM)
EQUAL_WITHIN = tl.constexpr(definitions.EQUAL_WITHIN_ROUNDOFFS * torch.finfo(torch.float64).eps)


@triton.jit(do_not_specialize=["iterations"])
def solve_kernel(
    costs_ptr,  # (B, n, m)
    a_ptr,  # (B, n)
    b_ptr,  # (B, m)
    plan_ptr,  # (B, n, m), written
    value_ptr,  # (B,), written
    error_ptr,  # (B,), written
    n,
    m,
    temperature,
    tolerance,
    iterations,
    IPOT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Solve given costs. The grid is (B,)."""
    pair, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    a = tl.load(a_ptr + pair * n + lanes, lanes < n, 0.0)
    b = tl.load(b_ptr + pair * m + lanes, lanes < m, 0.0)
    cells = pair * n * m + (lanes[:, None] * m + lanes[None, :])
    inside = (lanes[:, None] < n) & (lanes[None, :] < m)
    costs = tl.load(costs_ptr + cells, inside, 0.0)
    plan, value, error = solve_tile(costs, a, b, temperature, tolerance, iterations, IPOT)
    tl.store(plan_ptr + cells, plan, inside)
    tl.store(value_ptr + pair, value)
    tl.store(error_ptr + pair, error)


@triton.jit(do_not_specialize=["iterations"])
def loss_kernel(
    gram_ptr,  # (B, L, L): the inner products of z, which is x and y end to end; L = n + m
    mask_ptr,  # (B, L)
    weights_ptr,  # (B, L, L), zeroed; W is written
    scales_ptr,  # (B, terms, 2, L), zeroed; their sum is s
    value_ptr,  # (B, terms), written; their sum is the loss
    error_ptr,  # (B, terms), written
    n,
    m,
    temperature,
    tolerance,
    iterations,
    order_weight,
    COST: tl.constexpr,
    IPOT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Go from inner products to the loss, and to its gradient, (W + Wᵀ + diag(s)) z.

    The grid is (B, terms). Term 0 is OT(x, y); 1 is −½ OT(x, x); 2 is −½ OT(y, y).
    """
    pair, term, length = tl.program_id(0).to(tl.int64), tl.program_id(1), n + m
    gram_ptr += pair * length * length
    mask_ptr += pair * length
    rows, real_rows, row_squares = _side(gram_ptr, mask_ptr, n, m, term == 2, BLOCK)
    columns, real_columns, column_squares = _side(gram_ptr, mask_ptr, n, m, term != 1, BLOCK)
    cells, inside = _cells(rows, columns, n, m, term)
    costs = _costs(tl.load(gram_ptr + cells, inside, 0.0), row_squares, column_squares, COST)
    costs = costs.to(tl.float32)
    if IPOT:
        gaps = _places(real_rows)[:, None] - _places(real_columns)[None, :]
        costs -= order_weight / (gaps * gaps + 1)
    a, b = _masses(real_rows), _masses(real_columns)
    plan, value, error = solve_tile(costs, a, b, temperature, tolerance, iterations, IPOT)

    sign = tl.where(term == 0, 1.0, -0.5)
    slot = pair * tl.num_programs(1) + term
    tl.store(value_ptr + slot, sign * value)
    tl.store(error_ptr + slot, error)

    # Work all this out again, so that no registers hold it during the iterations.
    term += hidden_zero(error)
    rows, real_rows, row_squares = _side(gram_ptr, mask_ptr, n, m, term == 2, BLOCK)
    columns, real_columns, column_squares = _side(gram_ptr, mask_ptr, n, m, term != 1, BLOCK)
    cells, inside = _cells(rows, columns, n, m, term)
    real = real_rows[:, None] & real_columns[None, :]
    gram = tl.where(real, tl.load(gram_ptr + cells, inside, 0.0), 0.0)
    # A token's cost to itself is constant. Leaving it out spares a cancellation.
    plan = tl.where(rows[:, None] == columns[None, :], 0.0, sign * plan)
    weights, row_scales, column_scales = _derivatives(plan, gram, row_squares, column_squares, COST)
    tl.store(weights_ptr + pair * length * length + cells, tl.where(real, weights, 0.0), inside)
    tl.store(scales_ptr + 2 * slot * length + rows, row_scales, real_rows)
    tl.store(scales_ptr + (2 * slot + 1) * length + columns, column_scales, real_columns)


@triton.jit
def _side(gram_ptr, mask_ptr, n, m, is_y, BLOCK: tl.constexpr):
    """The indices in z of x's or y's tokens, which are real, and their squared norms."""
    tokens = tl.where(is_y, n, 0) + tl.arange(0, BLOCK)
    real = tl.load(mask_ptr + tokens, tokens < n + tl.where(is_y, m, 0), 0) != 0
    return tokens, real, tl.load(gram_ptr + tokens * (n + m + 1), real, 0.0)


@triton.jit
def _cells(rows, columns, n, m, term):
    """Their offsets, and a mask that is aligned, so that a thread moves several at once."""
    row_end, column_end = n + tl.where(term == 2, m, 0), n + tl.where(term != 1, m, 0)
    inside = (rows[:, None] < row_end) & (columns[None, :] < column_end)
    return rows[:, None] * (n + m) + columns[None, :], inside


@triton.jit
def _masses(real):
    ones = real.to(tl.float32)
    return ones / tl.maximum(tl.sum(ones), 1.0)


@triton.jit
def _places(real):
    ones = real.to(tl.float32)
    return tl.cumsum(ones, 0) / tl.maximum(tl.sum(ones), 1.0)


@triton.jit
def _inverse_norms(squares):
    # The last term turns a norm that overflowed into NaN, where it would pass for a zero vector.
    return tl.where(squares <= LEAST_SQUARED_NORM, 0.0, 1 / tl.sqrt(squares)) + 0 * squares


@triton.jit
def _costs(gram, row_squares, column_squares, COST: tl.constexpr):
    if COST == "cosine":
        inverses = _inverse_norms(row_squares)[:, None] * _inverse_norms(column_squares)[None, :]
        costs = 1 - gram * inverses
    else:
        norms = row_squares[:, None] + column_squares[None, :]
        squares = norms - 2 * gram
        squares = tl.where((squares <= norms * EQUAL_WITHIN) & (norms < INF), 0.0, squares)
        costs = squares / 2 if COST == "sqeuclidean" else tl.sqrt(squares)
    return costs


@triton.jit
def _derivatives(plan, gram, row_squares, column_squares, COST: tl.constexpr):
    """W, and the rows' and the columns' parts of s, for the gradient of ⟨plan, costs⟩."""
    if COST == "cosine":
        row_inverses, column_inverses = _inverse_norms(row_squares), _inverse_norms(column_squares)
        pulls = plan * row_inverses[:, None] * column_inverses[None, :]
        row_scales = tl.sum(pulls * gram, 1) * row_inverses * row_inverses
        column_scales = tl.sum(pulls * gram, 0) * column_inverses * column_inverses
    else:
        pulls = plan.to(gram.dtype)
        if COST == "euclidean":
            distances = _costs(gram, row_squares, column_squares, COST)
            pulls = tl.where(distances == 0, 0.0, pulls / distances)
        row_scales, column_scales = tl.sum(pulls, 1), tl.sum(pulls, 0)
    return -pulls, row_scales, column_scales
