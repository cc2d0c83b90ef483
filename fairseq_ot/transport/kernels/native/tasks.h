/* What is done to one pair of a batch. */

static void find_real_tokens(const Side *side, idx pair, Sentence *s) {
    s->count = 0;
    for (idx i = 0; i < side->length; i++)
        if (side->mask[pair * side->length + i]) s->position[s->count++] = i;
}

static Result solve(const Job *job, Problem *p, bool symmetric) {
    if (interrupted(p, entries(p))) return (Result){NAN, NAN};
    if (!costs_are_finite(p)) {
        fill(p->plan, 0, entries(p), NAN);
        return (Result){NAN, NAN};
    }
    if (job->iterations) return solve_ipot(p, job->step, job->iterations);
    return (symmetric ? solve_symmetric : solve_sinkhorn)(p, job->epsilon, job->tolerance);
}

static void copy_masses(const Side *side, idx pair, const Sentence *s, real *masses) {
    if (!side->mass) return;
    const real *given = (const real *)side->mass + pair * side->length;
    for (idx i = 0; i < s->count; i++) masses[i] = given[s->position[i]];
}

/* The plan comes zeroed. */
static Result solve_given_costs(const Job *job, idx pair, Workspace *w) {
    Problem *p = &w->problem;
    idx columns = job->y.length, first = pair * job->x.length * columns;
    const real *costs = (const real *)job->costs + first;
    real *plan = (real *)job->plan + first;

    resize(p, w->x.count, w->y.count);
    copy_masses(&job->x, pair, &w->x, p->a);
    copy_masses(&job->y, pair, &w->y, p->b);
    for (idx i = 0; i < p->n; i++)
        for (idx j = 0; j < p->m; j++)
            ROW(costs, i)[j] = costs[w->x.position[i] * columns + w->y.position[j]];
    Result result = solve(job, p, false);
    if (interrupted(p, 0)) return result;
    for (idx i = 0; i < p->n; i++)
        for (idx j = 0; j < p->m; j++)
            plan[w->x.position[i] * columns + w->y.position[j]] = ROW(plan, i)[j];
    return result;
}

static real *cross_weights(const Job *job, idx pair) {
    return (real *)job->weights + pair * job->x.length * job->y.length;
}

static real *own_weights(const Side *side, idx pair) {
    return (real *)side->own_weights + pair * side->length * side->length;
}

static void subtract_own_term(const Job *job, idx pair, Workspace *w, const Side *side,
                              const Sentence *s, Result *total) {
    compute_costs(w, s, s, job->cost);
    Result own = solve(job, &w->problem, true);
    if (interrupted(&w->problem, 0)) return;
    total->value -= own.value / 2;
    if (own.error > total->error || isnan(own.error)) total->error = own.error;
    /* Each token is both a row and a column, which cancels the half. */
    if (side->own_weights) save_weights(&w->problem, job->cost, -1, own_weights(side, pair));
}

static Result forward(const Job *job, idx pair, Workspace *w) {
    gather(job, w, &job->x, pair, &w->x);
    gather(job, w, &job->y, pair, &w->y);
    compute_costs(w, &w->x, &w->y, job->cost);
    if (job->order_weight) subtract_order_bonus(&w->problem, job->order_weight);
    Result result = solve(job, &w->problem, false);
    if (interrupted(&w->problem, 0)) return result;
    if (job->weights) {
        /* These weights are divided by the distances, which the bonus has overwritten. */
        if (job->order_weight && job->cost == COST_EUCLIDEAN)
            compute_costs(w, &w->x, &w->y, job->cost);
        save_weights(&w->problem, job->cost, 1, cross_weights(job, pair));
    }
    if (job->debias) {
        subtract_own_term(job, pair, w, &job->x, &w->x, &result);
        subtract_own_term(job, pair, w, &job->y, &w->y, &result);
    }
    return result;
}

static void backward_side(const Job *job, idx pair, const Workspace *w, const Side *side,
                          const Sentence *own, Pull cross) {
    if (!side->gradient.data) return;
    real *out = (real *)side->gradient.data + pair * side->gradient.pair_stride;
    idx stride = side->gradient.token_stride;
    for (idx i = 0; i < side->length; i++)
        if (!own->count || !side->mask[pair * side->length + i])
            memset(out + i * stride, 0, job->width * sizeof(real));

    Pull pulls[2] = {cross};
    if (job->debias) pulls[1] = (Pull){own, own_weights(side, pair), own->count, 1};
    real upstream = ((const real *)job->upstream)[pair];
    write_gradients(job, w, own, pulls, 1 + job->debias, upstream, out, stride);
}

static void backward(const Job *job, idx pair, Workspace *w) {
    gather(job, w, &job->x, pair, &w->x);
    gather(job, w, &job->y, pair, &w->y);
    const real *weights = cross_weights(job, pair);
    backward_side(job, pair, w, &job->x, &w->x, (Pull){&w->y, weights, w->y.count, 1});
    backward_side(job, pair, w, &job->y, &w->y, (Pull){&w->x, weights, 1, w->y.count});
}

static void run_pair(const Job *job, idx pair, char *memory, Watch *watch) {
    Workspace w = lay_out(job, memory);
    w.problem.watch = watch;
    find_real_tokens(&job->x, pair, &w.x);
    find_real_tokens(&job->y, pair, &w.y);
    if (!w.x.count || !w.y.count) w.x.count = w.y.count = 0;

    if (job->task == TASK_BACKWARD) {
        backward(job, pair, &w);
        return;
    }
    Result result = {0, 0};
    if (w.x.count) result = (job->task == TASK_SOLVE ? solve_given_costs : forward)(job, pair, &w);
    ((real *)job->value)[pair] = result.value;
    ((real *)job->error)[pair] = result.error;
}

static size_t workspace_bytes(const Job *job) { return lay_out(job, NULL).bytes; }
