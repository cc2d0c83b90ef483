# Triton reads annotations as orders to its compiler, so the kernels carry no others.
# mypy: allow-untyped-defs, allow-incomplete-defs
"""The Triton kernels. One program solves one problem, with all its iterations.

Each comes in two forms: for a matrix that fits in the registers, and for one swept in strips.
"""

import torch
import triton
import triton.language as tl

from fairseq_ot.transport import costs as definitions
from fairseq_ot.transport.kernels.triton_solvers import INF, hidden_zero, solve_tile, strip
from fairseq_ot.transport.kernels.triton_strips import solve_strips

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
        costs -= _order_bonus(_places(real_rows), _places(real_columns), order_weight)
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


@triton.jit(do_not_specialize=["iterations"])
def long_solve_kernel(
    costs_ptr,  # (B, n, m)
    a_ptr,  # (B, n)
    b_ptr,  # (B, m)
    plan_ptr,  # (B, n, m), zeroed; written
    value_ptr,  # (B,), written
    error_ptr,  # (B,), written
    logs_ptr,  # (B, n) float64, scratch
    shares_ptr,  # (B, n), scratch
    n,
    m,
    temperature,
    tolerance,
    iterations,
    rho,
    METHOD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`solve_kernel` for any n, and an m of up to BLOCK."""
    pair, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    b = tl.load(b_ptr + pair * m + columns, columns < m, 0.0)
    value, error = solve_strips(
        costs_ptr + pair * n * m, plan_ptr + pair * n * m, a_ptr + pair * n, logs_ptr + pair * n,
        shares_ptr + pair * n, b, n, m, m, temperature, tolerance, iterations, rho,
        METHOD, ROWS, BLOCK,
    )  # fmt: skip
    tl.store(value_ptr + pair, value)
    tl.store(error_ptr + pair, error)


@triton.jit(do_not_specialize=["iterations", "terms", "first_term"])
def long_loss_kernel(
    gram_ptr,  # This and the next five are as for `loss_kernel`.
    mask_ptr,
    weights_ptr,
    scales_ptr,
    value_ptr,
    error_ptr,
    ranks_ptr,  # (B, L) int32: the running sum of the mask
    costs_ptr,  # (B, L, L), scratch
    plan_ptr,  # (B, L, L), zeroed; scratch
    a_ptr,  # (B, terms, L), scratch
    logs_ptr,  # (B, terms, L) float64, scratch
    shares_ptr,  # (B, terms, L), scratch
    n,
    m,
    temperature,
    tolerance,
    iterations,
    rho,
    order_weight,
    terms,
    first_term,
    COST: tl.constexpr,
    METHOD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`loss_kernel` for terms of up to BLOCK columns: 0 and 2, whose columns are y's, or 1."""
    pair, term, length = tl.program_id(0).to(tl.int64), first_term + 2 * tl.program_id(1), n + m
    top, height = tl.where(term == 2, n, 0), tl.where(term == 2, m, n)
    left, width = tl.where(term == 1, 0, n), tl.where(term == 1, n, m)
    slot, corner = pair * terms + term, (pair * length + top) * length + left
    mask_ptr += pair * length
    ranks_ptr += pair * length
    squares_ptr, a_ptr = gram_ptr + pair * length * length, a_ptr + slot * length
    columns = tl.arange(0, BLOCK)
    real_columns, column_squares = _tokens(squares_ptr, mask_ptr, left, width, columns, length)
    b, column_places = _spread(ranks_ptr, left, width, columns, real_columns)

    start = tl.full([], 0, tl.int32)
    while start < height:
        rows, cells, inside = strip(start, height, width, length, ROWS, BLOCK)
        real_rows, row_squares = _tokens(squares_ptr, mask_ptr, top, height, rows, length)
        a, row_places = _spread(ranks_ptr, top, height, rows, real_rows)
        gram = tl.load(gram_ptr + corner + cells, inside, 0.0)
        costs = _costs(gram, row_squares, column_squares, COST).to(tl.float32)
        if METHOD == "ipot":
            costs -= _order_bonus(row_places, column_places, order_weight)
        tl.store(costs_ptr + corner + cells, costs, inside)
        tl.store(a_ptr + rows, a, rows < height)
        start += ROWS
    tl.debug_barrier()
    value, error = solve_strips(
        costs_ptr + corner, plan_ptr + corner, a_ptr, logs_ptr + slot * length,
        shares_ptr + slot * length, b, height, width, length, temperature, tolerance, iterations,
        rho, METHOD, ROWS, BLOCK,
    )  # fmt: skip
    sign = tl.where(term == 0, 1.0, -0.5)
    tl.store(value_ptr + slot, sign * value)
    tl.store(error_ptr + slot, error)

    scales_ptr += 2 * slot * length
    column_scales, start = tl.zeros_like(column_squares), tl.full([], 0, tl.int32)
    while start < height:
        rows, cells, inside = strip(start, height, width, length, ROWS, BLOCK)
        real_rows, row_squares = _tokens(squares_ptr, mask_ptr, top, height, rows, length)
        real = real_rows[:, None] & real_columns[None, :]
        gram = tl.where(real, tl.load(gram_ptr + corner + cells, inside, 0.0), 0.0)
        plan = sign * tl.load(plan_ptr + corner + cells, inside, 0.0)
        plan = tl.where(top + rows[:, None] == left + columns[None, :], 0.0, plan)
        weights, row_scales, more = _derivatives(plan, gram, row_squares, column_squares, COST)
        tl.store(weights_ptr + corner + cells, tl.where(real, weights, 0.0), inside)
        tl.store(scales_ptr + top + rows, row_scales, real_rows)
        column_scales += more
        start += ROWS
    tl.store(scales_ptr + length + left + columns, column_scales, real_columns)


@triton.jit
def _tokens(gram_ptr, mask_ptr, first, count, indices, length):
    """Which of these tokens are real, and their squared norms. Their side begins at `first`."""
    real = tl.load(mask_ptr + first + indices, indices < count, 0) != 0
    return real, tl.load(gram_ptr + (first + indices) * (length + 1), real, 0.0)


@triton.jit
def _spread(ranks_ptr, first, count, indices, real):
    """`_masses` and `_places` for some tokens of a side."""
    before = tl.where(first > 0, tl.load(ranks_ptr + tl.maximum(first - 1, 0)), 0)
    total = tl.maximum(tl.load(ranks_ptr + first + count - 1) - before, 1).to(tl.float32)
    ranks = tl.load(ranks_ptr + first + indices, real, 0) - before
    return real.to(tl.float32) / total, ranks.to(tl.float32) / total


@triton.jit
def _order_bonus(row_places, column_places, weight):
    gaps = row_places[:, None] - column_places[None, :]
    return weight / (gaps * gaps + 1)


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
