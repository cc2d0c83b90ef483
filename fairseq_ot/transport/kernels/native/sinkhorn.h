/* Entropic transport. sinkhorn.py explains the method and the constants. */

enum {
    COOLING = 4,
    FIRST_SPREAD = 30,
    MARGIN = 20,
    LONGEST_STEP = 10,
    MOST_STEPS = 100,
    MOST_PRODUCTS = 200,
    MOST_TRIES = 16,
};

static real aim_for(double error) { return MAX(error, 4 * ROUNDOFF); }

/* While it is being solved, `plan` holds Q, whose rows sum to 1, and `work` holds log Q.
   Add `shift` to the columns' logits, renormalise the rows, and return the dual's gain. */
static double shift_columns(Problem *p, const real *shift) {
    real *maxima = p->scratch[0], *sums = p->scratch[1];
    for (idx i = 0; i < p->n; i++) {
        vec best = splat(-INFINITY);
        EACH_VECTOR(j, p->stride) best = vec_max(best, AT(ROW(work, i) + j) += AT(shift + j));
        maxima[i] = lane_max(best);
    }
    for (idx i = 0; i < p->n; i++) {
        vec sum = {0};
        EACH_VECTOR(j, p->stride)
            sum += AT(ROW(plan, i) + j) = vec_exp(AT(ROW(work, i) + j) -= maxima[i]);
        sums[i] = lane_sum(sum);
    }
    double gain = dot(p->b, shift, p->m);
    for (idx i = 0; i < p->n; i++) {
        real log_sum = real_log(sums[i]), inverse = 1 / sums[i];
        EACH_VECTOR(j, p->stride) AT(ROW(plan, i) + j) *= inverse, AT(ROW(work, i) + j) -= log_sum;
        gain -= p->a[i] * ((double)maxima[i] + log_sum);
    }
    return gain;
}

/* Solve (diag(c + damping) − Qᵀ diag(a) Q) step = b − c roughly, by conjugate gradients.
   `residual` comes in as b − c. */
static void newton_step(Problem *p, real *residual, real error, real *step) {
    real *rows = p->scratch[0], *product = p->scratch[1], *direction = p->scratch[2];
    real *diagonal = p->scratch[3], *preconditioner = p->scratch[4];

    EACH_VECTOR(j, p->m) {
        vec damping = vec_max((real)MAX(error, 8 * ROUNDOFF) * AT(p->b + j),
                              vec_abs(AT(residual + j)) / (real)LONGEST_STEP);
        AT(preconditioner + j) = damping;
        AT(diagonal + j) = AT(p->b + j) - AT(residual + j) + damping;
    }
    for (idx i = 0; i < p->n; i++)
        EACH_VECTOR(j, p->m) {
            vec q = AT(ROW(plan, i) + j);
            AT(preconditioner + j) += p->a[i] * q * (1 - q);
        }
    EACH_VECTOR(j, p->m) {
        AT(preconditioner + j) = keep(AT(p->b + j) > 0, 1 / AT(preconditioner + j));
        AT(direction + j) = AT(preconditioner + j) * AT(residual + j);
        AT(step + j) = splat(0);
    }

    real energy = dot(residual, direction, p->m);
    for (int k = 0; k < MOST_PRODUCTS && !interrupted(p, entries(p)); k++) {
        plan_times(p, direction, rows);
        EACH_VECTOR(i, p->n) AT(rows + i) *= AT(p->a + i);
        times_plan(p, rows, product);
        EACH_VECTOR(j, p->m)
            AT(product + j) = AT(diagonal + j) * AT(direction + j) - AT(product + j);
        real curvature = dot(direction, product, p->m), length = energy / curvature;
        if (!(curvature > 0)) break;
        EACH_VECTOR(j, p->m) {
            AT(step + j) += length * AT(direction + j);
            AT(residual + j) -= length * AT(product + j);
            AT(product + j) = AT(preconditioner + j) * AT(residual + j);
        }
        if (!(l1_norm(residual, p->m) > error / 10)) break;
        real next_energy = dot(residual, product, p->m), memory = next_energy / energy;
        EACH_VECTOR(j, p->m) AT(direction + j) = AT(product + j) + memory * AT(direction + j);
        energy = next_energy;
    }
    real mean = dot(step, p->b, p->m);
    EACH_VECTOR(j, p->m) AT(step + j) = keep(AT(p->b + j) > 0, AT(step + j) - mean);
}

/* Maximise the dual at one temperature, starting from and updating g. Returns the dual. */
static double solve_stage(Problem *p, const double *minima, double *g, double heat, real aim) {
    real *residual = p->scratch[5], *step = p->scratch[6];
    double *exponents = p->doubles[3], dual = 0, coldness = 1 / heat;
    for (idx i = 0; i < p->n; i++) {
        const real *costs = ROW(costs, i);
        for (idx j = 0; j < p->m; j++) exponents[j] = (g[j] - (costs[j] - minima[i])) * coldness;
        dual += p->a[i] * (minima[i] - heat * subtract_maximum(exponents, p->m, ROW(work, i)));
    }
    for (idx j = 0; j < p->m; j++) dual += p->b[j] * g[j];
    fill(step, 0, p->stride, 0);
    dual += heat * shift_columns(p, step);

    for (int steps = 0; steps < MOST_STEPS && !interrupted(p, entries(p)); steps++) {
        times_plan(p, p->a, residual);
        EACH_VECTOR(j, p->m) AT(residual + j) = AT(p->b + j) - AT(residual + j);
        real error = l1_norm(residual, p->m);
        if (!(error > aim)) break;

        newton_step(p, residual, error, step);
        EACH_VECTOR(j, p->m) AT(residual + j) = vec_abs(AT(step + j));
        double noise = 8 * ROUNDOFF * (1 + largest(residual, p->m)), gain = 0;
        for (int tries = 0; tries == 0 || (gain < -noise && tries < MOST_TRIES); tries++) {
            if (interrupted(p, entries(p))) return NAN;
            /* If the step went too far, go back by half of what is left of it. */
            if (tries) EACH_VECTOR(j, p->m) AT(step + j) *= (real)(tries == 1 ? -0.5 : 0.5);
            gain += shift_columns(p, step);
            for (idx j = 0; j < p->m; j++) g[j] += heat * step[j];
        }
        dual += heat * gain;
    }
    return dual;
}

/* Set g to the columns' minima of the row-reduced costs, and return the largest cost left. */
static double reduce_columns(const Problem *p, const double *minima, double *restrict g) {
    double *restrict most = p->doubles[3], spread = 0;
    for (idx j = 0; j < p->m; j++) g[j] = INFINITY, most[j] = 0;
    for (idx i = 0; i < p->n; i++)
        for (idx j = 0; j < p->m; j++) {
            double cost = ROW(costs, i)[j] - minima[i];
            g[j] = cost < g[j] ? cost : g[j];
            most[j] = cost > most[j] ? cost : most[j];
        }
    for (idx j = 0; j < p->m; j++) spread = MAX(spread, most[j] - g[j]);
    return spread;
}

static Result solve_sinkhorn(Problem *p, double epsilon, double tolerance) {
    double *minima = p->doubles[0], *g = p->doubles[1], *earlier_g = p->doubles[2];
    find_row_minima(p, minima);
    double spread = reduce_columns(p, minima, g), heat = epsilon, dual;
    while (heat * FIRST_SPREAD < spread) heat *= COOLING;

    for (int stage = 0;; stage++, heat /= COOLING) {
        double origin = g[0], reach = 0;
        for (idx j = 0; j < p->m; j++) reach = MAX(reach, fabs(g[j] - origin));
        bool last = heat <= epsilon || heat < 1e3 * DBL_EPSILON * reach;
        dual = solve_stage(p, minima, g, heat, aim_for(last ? tolerance / MARGIN : tolerance));
        if (interrupted(p, entries(p))) return (Result){NAN, NAN};
        if (last) break;

        origin = g[0];
        for (idx j = 0; j < p->m; j++) {
            double solved = g[j] - origin;
            g[j] = stage ? solved + (solved - earlier_g[j]) / COOLING : solved;
            earlier_g[j] = solved;
        }
    }
    for (idx j = 0; j < p->m; j++) dual -= heat * p->b[j] * real_log(p->b[j]);
    fill(p->scratch[0], 0, p->stride, 1);
    scale_plan(p, p->a, p->scratch[0]);
    return (Result){dual, marginal_error(p)};
}

/* A sentence against itself, with equal masses. The plan is diag(v) K diag(v), where K has a unit
   diagonal and is positive semi-definite for all our costs. So the averaged fixed point
   v ← √(v · a / K v) at least halves its error at every step, whatever ε is. */
static Result solve_symmetric(Problem *p, double epsilon, double tolerance) {
    real *halves = p->scratch[0], *v = p->scratch[1], *kv = p->scratch[2], *miss = p->scratch[3];
    real coldness = 1 / epsilon, mass = p->a[0], error = 0;
    fill(halves, p->n, p->stride, -INFINITY);
    for (idx i = 0; i < p->n; i++) halves[i] = ROW(costs, i)[i] / 2;
    for (idx i = 0; i < p->n; i++)
        EACH_VECTOR(j, p->stride) {
            vec exponent = (halves[i] + AT(halves + j) - AT(ROW(costs, i) + j)) * coldness;
            AT(ROW(plan, i) + j) = vec_exp(keep(exponent < 0, exponent));
        }

    fill(v, p->n, p->stride, 0);
    fill(v, 0, p->n, 1);
    for (int steps = 0;; steps++) {
        if (interrupted(p, entries(p))) return (Result){NAN, NAN};
        plan_times(p, v, kv);
        EACH_VECTOR(i, p->n) AT(miss + i) = AT(v + i) * AT(kv + i) - AT(p->a + i);
        error = 2 * l1_norm(miss, p->n);
        if (!(error > aim_for(tolerance / MARGIN)) || steps == MOST_STEPS) break;
        for (idx i = 0; i < p->n; i++) v[i] = real_sqrt(v[i] * mass / kv[i]);
    }
    scale_plan(p, v, v);

    double dual = 0;
    for (idx i = 0; i < p->n; i++)
        dual += 2.0 * mass * (halves[i] + epsilon * real_log(v[i] / mass)) - epsilon * miss[i];
    return (Result){dual, error};
}
