/* Costs from token vectors, and gradients back to them, in tiles that fit the registers.

   The Euclidean costs subtract before they multiply. Expanding the square would be a little
   faster, but it loses the small distances, which are the ones that a plan uses. */

#define LEAST_SQUARED_NORM 1e-24

#define TOKEN(sentence, i) ((sentence)->vectors + (i) * w->token_stride)

/* Copy the real tokens' vectors together, normalised if the cost is the cosine. */
static void gather(const Job *job, const Workspace *w, const Side *side, idx pair, Sentence *s) {
    const real *first = (const real *)side->vectors.data + pair * side->vectors.pair_stride;
    idx stride = side->vectors.token_stride;
    for (idx i = 0; i < s->count; i++) {
        real *token = TOKEN(s, i);
        const real *source = first + s->position[i] * stride;
        const real *ahead = first + s->position[smaller(i + 2, s->count - 1)] * stride;
        idx whole = job->width / LANES * LANES;
        EACH_VECTOR(d, whole) {
            __builtin_prefetch(ahead + d);
            memcpy(token + d, source + d, sizeof(vec));
        }
        for (idx d = whole; d < job->width; d++) token[d] = source[d];
        fill(token, job->width, w->width, 0);
        if (job->cost != COST_COSINE) continue;
        real square = dot(token, token, w->width);
        real scale = square > LEAST_SQUARED_NORM ? 1 / real_sqrt(square) : 0;
        if (!isfinite(square)) scale = NAN;
        EACH_VECTOR(d, w->width) AT(token + d) *= scale;
        s->inverse_norms[i] = scale;
    }
}

/* A tile that hangs over the edge repeats the last token, and writes its costs twice. */
INLINE void cost_tile(Workspace *w, const Sentence *x, const Sentence *y, idx i, idx j, int cost) {
    Problem *p = &w->problem;
    idx rows[TILE_ROWS], columns[TILE_COLUMNS];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) rows[r] = smaller(i + r, x->count - 1);
    UNROLLED for (int c = 0; c < TILE_COLUMNS; c++) columns[c] = smaller(j + c, y->count - 1);

    vec sums[TILE_ROWS][TILE_COLUMNS] = {0};
    EACH_VECTOR(d, w->width) {
        UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
            UNROLLED for (int c = 0; c < TILE_COLUMNS; c++) {
                vec u = AT(TOKEN(x, rows[r]) + d), v = AT(TOKEN(y, columns[c]) + d);
                sums[r][c] += cost == COST_COSINE ? u * v : (u - v) * (u - v);
            }
        }
    }
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
        UNROLLED for (int c = 0; c < TILE_COLUMNS; c++) {
            real sum = lane_sum(sums[r][c]);
            if (cost == COST_COSINE) sum = 1 - sum;
            else sum = cost == COST_SQEUCLIDEAN ? sum / 2 : real_sqrt(sum);
            ROW(costs, rows[r])[columns[c]] = sum;
            if (x == y) ROW(costs, columns[c])[rows[r]] = sum;
        }
    }
}

/* Size the problem and fill in its costs. If x is y, half of them are mirrored. */
static void compute_costs(Workspace *w, const Sentence *x, const Sentence *y, int cost) {
    resize(&w->problem, x->count, y->count);
    for (idx block = 0; block < y->count; block += BLOCK_ROWS) {
        if (interrupted(&w->problem, BLOCK_ROWS * x->count * w->width)) return;
        idx end = smaller(block + BLOCK_ROWS, y->count);
        for (idx i = 0; i < (x == y ? end : x->count); i += TILE_ROWS)
            for (idx j = x == y ? larger(block, i) : block; j < end; j += TILE_COLUMNS) {
                /* A constant cost gives each its own inner loop. */
                if (cost == COST_COSINE) cost_tile(w, x, y, i, j, COST_COSINE);
                else if (cost == COST_SQEUCLIDEAN) cost_tile(w, x, y, i, j, COST_SQEUCLIDEAN);
                else cost_tile(w, x, y, i, j, COST_EUCLIDEAN);
            }
    }
}

static void subtract_order_bonus(Problem *p, real weight) {
    real *place = p->scratch[0];
    for (idx j = 0; j < p->stride; j++) place[j] = (real)(j + 1) / p->m;
    for (idx i = 0; i < p->n; i++)
        EACH_VECTOR(j, p->stride) {
            vec gap = (real)(i + 1) / p->n - AT(place + j);
            AT(ROW(costs, i) + j) -= keep(AT(p->b + j) > 0, weight / (gap * gap + 1));
        }
}

/* Store the n × m weights W for which the gradient at x_i is Σ_j W_ij (x_i − y_j), or under the
   cosine cost, before normalisation is accounted for, −Σ_j W_ij y_j. */
static void save_weights(const Problem *p, int cost, real sign, real *restrict weights) {
    for (idx i = 0; i < p->n; i++, weights += p->m) {
        const real *plan = ROW(plan, i), *costs = ROW(costs, i);
        for (idx j = 0; j < p->m; j++) weights[j] = sign * plan[j];
        if (cost == COST_EUCLIDEAN)
            for (idx j = 0; j < p->m; j++) weights[j] = costs[j] == 0 ? 0 : weights[j] / costs[j];
    }
}

/* The tokens that pull on a sentence. The weight of (i, j) is at i · own_step + j · other_step. */
typedef struct {
    const Sentence *tokens;
    const real *weights;
    idx own_step, other_step;
} Pull;

/* Features d onwards of the gradients of TILE_ROWS tokens from i. */
INLINE void gradient_tile(const Workspace *w, const Sentence *own, const Pull *pulls, int terms,
                          idx i, idx d, bool cosine, real *out) {
    idx rows[TILE_ROWS];
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) rows[r] = smaller(i + r, own->count - 1);

    vec sums[TILE_ROWS][TILE_COLUMNS] = {0};
    for (const Pull *pull = pulls; pull < pulls + terms; pull++)
        for (idx j = 0; j < pull->tokens->count; j++) {
            UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
                real weight = pull->weights[rows[r] * pull->own_step + j * pull->other_step];
                UNROLLED for (int c = 0; c < TILE_COLUMNS; c++) {
                    vec other = AT(TOKEN(pull->tokens, j) + d + c * LANES);
                    if (cosine) sums[r][c] -= weight * other;
                    else sums[r][c] += weight * (AT(TOKEN(own, rows[r]) + d + c * LANES) - other);
                }
            }
        }
    UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
        UNROLLED for (int c = 0; c < TILE_COLUMNS; c++)
            AT(out + r * w->token_stride + d + c * LANES) = sums[r][c];
    }
}

/* Write the gradients of the real tokens of `own` to their places in `out`. */
static void write_gradients(const Job *job, const Workspace *w, const Sentence *own,
                            const Pull *pulls, int terms, real upstream, real *out,
                            idx out_stride) {
    bool cosine = job->cost == COST_COSINE;
    for (idx block = 0; block < own->count; block += BLOCK_ROWS) {
        if (interrupted(&w->problem, BLOCK_ROWS * (w->x.count + w->y.count) * w->width)) return;
        idx end = smaller(block + BLOCK_ROWS, own->count);
        for (idx d = 0; d < w->width; d += TILE_COLUMNS * LANES)
            for (idx i = block; i < end; i += TILE_ROWS) {
                real *tile = w->gradient_block + (i - block) * w->token_stride;
                /* Have the places that will be written fetched while the tile is computed. */
                for (idx r = i; r < smaller(i + TILE_ROWS, end); r++)
                    EACH_VECTOR(c, TILE_COLUMNS * LANES)
                        __builtin_prefetch(out + own->position[r] * out_stride + d + c, 1, 2);
                if (cosine) gradient_tile(w, own, pulls, terms, i, d, true, tile);
                else gradient_tile(w, own, pulls, terms, i, d, false, tile);
            }
        for (idx i = block; i < end; i++) {
            const real *pulled = w->gradient_block + (i - block) * w->token_stride;
            const real *token = TOKEN(own, i);
            /* Normalising a vector removes the part of the gradient that lies along it. */
            real along = cosine ? dot(pulled, token, w->width) : 0;
            real scale = cosine ? upstream * own->inverse_norms[i] : upstream;
            real *restrict gradient = out + own->position[i] * out_stride;
            for (idx d = 0; d < job->width; d++)
                gradient[d] = scale * (pulled[d] - along * token[d]);
        }
    }
}
