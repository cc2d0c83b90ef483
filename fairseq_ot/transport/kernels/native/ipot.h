/* IPOT, with the iterates of ipot.py.

   With R = (C − row minima) / step, the plan after t iterations is exp(−t R + F_i + G_j). An
   iteration finds F from the guess G + log σ, then G from F; log σ is the last change of G.

   Most iterations run on scalings and need no exp: the plan is diag(u) K diag(v), and K is
   multiplied by exp(−R) each time. Entries of K underflow, which is harmless until u and v grow
   enough to bring them back. An iteration that would get there is redone in the log domain, from
   G alone, and that also renews K. */

#define LARGEST_SCALING BY_PRECISION(1e22, 1e250)
#define LARGEST_EXPONENT 1e25

typedef struct {
    real *u, *v, *next_v, *guess; /* guess is v · σ, up to a factor */
    real *sigma;
    double *minima, *g, *log_sigma, *exponents;
    double inverse_step;
    bool sigma_is_newer; /* than log_sigma */
} Ipot;

/* s->exponents = −t R_i + g */
INLINE void row_exponents(const Problem *p, const Ipot *s, idx i, double t, const double *g) {
    const real *costs = ROW(costs, i);
    double *restrict out = s->exponents, minimum = s->minima[i], scale = s->inverse_step;
    for (idx j = 0; j < p->m; j++) {
        double r = (costs[j] - minimum) * scale;
        out[j] = g[j] - t * (r < LARGEST_EXPONENT ? r : LARGEST_EXPONENT);
    }
}

/* Returns false, leaving v and σ as they were, if underflow may have spoiled the result. */
static bool scaled_iteration(Problem *p, Ipot *s) {
    AT(s->u + round_up(p->n, LANES) - LANES) = splat(1);
    for (idx i = 0; i < p->n; i++) {
        real *k = ROW(plan, i);
        const real *factor = ROW(work, i);
        vec sum = {0};
        EACH_VECTOR(j, p->stride) sum += (AT(k + j) *= AT(factor + j)) * AT(s->guess + j);
        s->u[i] = lane_sum(sum);
    }
    EACH_VECTOR(i, p->n) AT(s->u + i) = AT(p->a + i) / AT(s->u + i);
    real most_u = largest(s->u, p->n);
    if (!(most_u < LARGEST_SCALING)) return false;

    times_plan(p, s->u, s->next_v);
    EACH_VECTOR(j, p->m) {
        bits live = AT(p->b + j) > 0;
        vec v = AT(s->next_v + j) = keep(live, AT(p->b + j) / AT(s->next_v + j));
        AT(s->guess + j) = keep(live, v / AT(s->v + j) * v);
    }
    real most_guess = largest(s->guess, p->m);
    if (!(most_u * largest(s->next_v, p->m) < LARGEST_SCALING)) return false;
    if (!(most_guess > 1e-4 && most_guess < LARGEST_SCALING)) return false;

    EACH_VECTOR(j, p->m) {
        AT(s->guess + j) *= 1 / most_guess;
        AT(s->sigma + j) = AT(s->next_v + j) / AT(s->v + j);
        AT(s->v + j) = AT(s->next_v + j);
    }
    return s->sigma_is_newer = true;
}

static void log_iteration(Problem *p, Ipot *s, double t, double *f) {
    /* The guess goes in log_sigma; later the same array holds the columns' maxima. */
    double *guess = s->log_sigma, *top = s->log_sigma;
    for (idx j = 0; j < p->m; j++) {
        if (s->sigma_is_newer) s->g[j] += log(s->v[j]), s->log_sigma[j] = log(s->sigma[j]);
        guess[j] += s->g[j];
    }
    for (idx i = 0; i < p->n; i++) {
        if (interrupted(p, p->m)) return;
        row_exponents(p, s, i, t, guess);
        double maximum = subtract_maximum(s->exponents, p->m, ROW(plan, i));
        f[i] = real_log(p->a[i] / exponentiate(ROW(plan, i), p->stride, 0)) - maximum;
    }

    for (idx j = 0; j < p->m; j++) top[j] = -INFINITY;
    for (idx i = 0; i < p->n; i++) {
        row_exponents(p, s, i, t, s->g);
        for (idx j = 0; j < p->m; j++) top[j] = MAX(top[j], s->exponents[j] + f[i]);
    }
    for (idx i = 0; i < p->n; i++) {
        if (interrupted(p, p->m)) return;
        real *k = ROW(plan, i);
        row_exponents(p, s, i, t, s->g);
        fill(k, p->m, p->stride, -INFINITY);
        for (idx j = 0; j < p->m; j++) k[j] = s->exponents[j] + f[i] - top[j];
        exponentiate(k, p->stride, 0);
    }
    fill(s->u, 0, p->n, 1);
    times_plan(p, s->u, s->v);
    for (idx j = 0; j < p->m; j++) {
        s->v[j] = p->b[j] / s->v[j];
        s->log_sigma[j] = real_log(s->v[j]) - top[j];
    }
    scale_plan(p, s->u, s->v);

    double shift = subtract_maximum(s->log_sigma, p->m, s->guess);
    exponentiate(s->guess, p->stride, 0);
    for (idx j = 0; j < p->m; j++) s->g[j] += s->log_sigma[j] -= shift;
    fill(s->v, 0, p->stride, 1);
    s->sigma_is_newer = false;
}

static Result solve_ipot(Problem *p, double step, int iterations) {
    Ipot s = {
        .u = p->scratch[3], .v = p->scratch[4], .next_v = p->scratch[5], .guess = p->scratch[6],
        .sigma = p->scratch[7], .minima = p->doubles[0], .g = p->doubles[1],
        .log_sigma = p->doubles[2], .exponents = p->doubles[3], .inverse_step = 1 / step,
    };
    find_row_minima(p, s.minima);
    for (idx j = 0; j < p->m; j++) s.g[j] = s.log_sigma[j] = 0;
    fill(s.v, 0, p->stride, 1);
    fill(s.guess, 0, p->stride, 1);
    for (idx i = 0; i < p->n; i++) {
        real *factor = ROW(work, i), minimum = s.minima[i], scale = s.inverse_step;
        EACH_VECTOR(j, p->stride) {
            vec exponent = (minimum - AT(ROW(costs, i) + j)) * scale;
            AT(factor + j) = keep(AT(p->b + j) > 0, vec_exp(exponent));
            AT(ROW(plan, i) + j) = splat(1);
        }
    }

    for (int done = 0; done < iterations; done++) {
        if (!scaled_iteration(p, &s)) log_iteration(p, &s, done + 1.0, p->doubles[4]);
        if (interrupted(p, entries(p))) return (Result){NAN, NAN};
    }
    scale_plan(p, s.u, s.v);

    double value = 0;
    for (idx i = 0; i < p->n; i++) value += dot(ROW(plan, i), ROW(costs, i), p->stride);
    return (Result){value, marginal_error(p)};
}
