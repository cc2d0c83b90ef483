/* One pair's problem at its own size, and the scratch memory that its solvers work in. */

enum {
    TILE_ROWS = 4,
    TILE_COLUMNS = VECTOR_BYTES == 64 ? 4 : 2, /* as many accumulators as the registers hold */
    BLOCK_ROWS = 16,                           /* token vectors that stay in the first cache */
    SCRATCH_VECTORS = 8,
    SCRATCH_DOUBLES = 5,
};

/* Matrices are n × m, each row padded to `stride`. Padding holds 0, except in `work`. */
typedef struct {
    idx n, m, stride;
    real *a, *b; /* the masses */
    real *costs, *plan, *work;
    real *scratch[SCRATCH_VECTORS];
    double *doubles[SCRATCH_DOUBLES];
    Watch *watch;
} Problem;

/* Every loop that can run for long asks this, with the multiplications of its next round.
   Once it is true, it stays true. */
INLINE bool interrupted(const Problem *p, idx work) {
    return __builtin_expect((p->watch->allowance -= work) < 0, 0) && p->watch->must_stop(p->watch);
}

INLINE idx entries(const Problem *p) { return p->n * p->stride; }

#define ROW(matrix, i) (p->matrix + (i) * p->stride)

typedef struct {
    double value, error;
} Result;

/* The real tokens of one side. */
typedef struct {
    idx count;
    idx *position;       /* in the padded input */
    real *vectors;       /* copied together; of length 1 or 0 under the cosine cost */
    real *inverse_norms; /* what the cosine cost scaled them by */
} Sentence;

typedef struct {
    Problem problem;
    Sentence x, y;
    idx width, token_stride; /* the width padded to whole tiles; the distance between vectors */
    real *gradient_block;
    size_t bytes;
} Workspace;

static void *take(Workspace *w, char *memory, idx count, size_t item_bytes) {
    void *start = memory ? memory + w->bytes : NULL;
    w->bytes += round_up(count * item_bytes, 64);
    return start;
}

/* Divide `memory` among the arrays that the job needs. With NULL, only count the bytes. */
static Workspace lay_out(const Job *job, char *memory) {
    Workspace w = {.width = round_up(job->width, TILE_COLUMNS * LANES)};
    /* One vector more than a power of two, or all rows would compete for the same cache sets. */
    w.token_stride = job->task == TASK_SOLVE ? 0 : w.width + LANES;

    idx n = job->x.length, m = job->y.length, longest = round_up(larger(n, m), LANES);
    idx cross = job->task == TASK_BACKWARD ? 0 : n * round_up(m, LANES);
    idx any = job->task == TASK_FORWARD && job->debias ? longest * longest : cross;
    Problem *p = &w.problem;
    p->costs = take(&w, memory, any, sizeof(real));
    p->plan = take(&w, memory, any, sizeof(real));
    p->work = take(&w, memory, cross, sizeof(real));
    p->a = take(&w, memory, longest, sizeof(real));
    p->b = take(&w, memory, longest, sizeof(real));
    for (int k = 0; k < SCRATCH_VECTORS; k++)
        p->scratch[k] = take(&w, memory, longest, sizeof(real));
    for (int k = 0; k < SCRATCH_DOUBLES; k++)
        p->doubles[k] = take(&w, memory, longest, sizeof(double));

    for (int k = 0; k < 2; k++) {
        Sentence *s = k ? &w.y : &w.x;
        idx length = k ? m : n;
        s->position = take(&w, memory, length, sizeof(idx));
        s->inverse_norms = take(&w, memory, length, sizeof(real));
        s->vectors = take(&w, memory, length * w.token_stride, sizeof(real));
    }
    w.gradient_block = take(&w, memory, BLOCK_ROWS * w.token_stride, sizeof(real));
    return w;
}

static void resize(Problem *p, idx n, idx m) {
    p->n = n, p->m = m, p->stride = round_up(m, LANES);
    for (idx i = 0; i < n; i++) AT(ROW(costs, i) + p->stride - LANES) = splat(0);
    fill(p->a, n, round_up(n, LANES), 0);
    fill(p->a, 0, n, (real)1 / n);
    fill(p->b, m, p->stride, 0);
    fill(p->b, 0, m, (real)1 / m);
}

static bool costs_are_finite(const Problem *p) {
    vec poison = {0};
    EACH_VECTOR(k, entries(p)) poison += AT(p->costs + k) * 0;
    return lane_sum(poison) == 0;
}

/* out = plan · v, with zeros in its padding. */
static void plan_times(const Problem *p, const real *v, real *out) {
    AT(out + round_up(p->n, LANES) - LANES) = splat(0);
    for (idx i = 0; i < p->n; i++) out[i] = dot(ROW(plan, i), v, p->stride);
}

/* out = uᵀ · plan. Sums run in blocks, which keeps long columns accurate in single precision. */
static void times_plan(const Problem *p, const real *u, real *out) {
    EACH_VECTOR(j, p->stride) AT(out + j) = splat(0);
    for (idx first = 0; first < p->n; first += 32) {
        idx last = smaller(first + 32, p->n);
        EACH_VECTOR(j, p->stride) {
            vec even = {0}, odd = {0};
            idx i = first;
            for (; i + 1 < last; i += 2) {
                even += u[i] * AT(ROW(plan, i) + j);
                odd += u[i + 1] * AT(ROW(plan, i + 1) + j);
            }
            if (i < last) even += u[i] * AT(ROW(plan, i) + j);
            AT(out + j) += even + odd;
        }
    }
}

/* plan ← diag(u) · plan · diag(v). */
static void scale_plan(Problem *p, const real *u, const real *v) {
    for (idx i = 0; i < p->n; i++)
        EACH_VECTOR(j, p->stride) AT(ROW(plan, i) + j) = AT(ROW(plan, i) + j) * AT(v + j) * u[i];
}

static double marginal_error(Problem *p) {
    real *ones = p->scratch[0], *rows = p->scratch[1], *columns = p->scratch[2];
    fill(ones, 0, larger(p->n, p->stride), 1);
    plan_times(p, ones, rows);
    times_plan(p, ones, columns);
    EACH_VECTOR(i, p->n) AT(rows + i) -= AT(p->a + i);
    EACH_VECTOR(j, p->m) AT(columns + j) -= AT(p->b + j);
    return l1_norm(rows, p->n) + l1_norm(columns, p->m);
}

/* The solvers take each row's least cost off it, which changes no plan and spares roundoff. */
static void find_row_minima(const Problem *p, double *minima) {
    idx whole = p->m / LANES * LANES;
    for (idx i = 0; i < p->n; i++) {
        const real *row = ROW(costs, i);
        vec negated = splat(-INFINITY);
        EACH_VECTOR(j, whole) negated = vec_max(negated, -AT(row + j));
        real least = -lane_max(negated);
        for (idx j = whole; j < p->m; j++) least = row[j] < least ? row[j] : least;
        minima[i] = least;
    }
}

/* out = values − their maximum, which is returned; −∞ in the padding. */
static double subtract_maximum(const double *values, idx count, real *out) {
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES), may_alias));
    typedef int64_t double_bits __attribute__((vector_size(VECTOR_BYTES)));
    enum { lanes = VECTOR_BYTES / sizeof(double) };
    doubles best = values[0] - (doubles){0};
    idx whole = count / lanes * lanes;
    for (idx j = 0; j < whole; j += lanes) {
        doubles next = *(const doubles *)(values + j);
        double_bits greater = next > best;
        best = (doubles)((greater & (double_bits)next) | (~greater & (double_bits)best));
    }
    double maximum = values[0];
    for (int lane = 0; lane < lanes; lane++) maximum = MAX(maximum, best[lane]);
    for (idx j = whole; j < count; j++) maximum = MAX(maximum, values[j]);

    AT(out + round_up(count, LANES) - LANES) = splat(-INFINITY);
    for (idx j = 0; j < count; j++) out[j] = values[j] - maximum;
    return maximum;
}
