/* One call from Python: a batch of pairs and what to do with them. cpu.py fills it in. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__)
#define HAS_X86_VARIANTS 1
#endif

typedef ptrdiff_t idx;

enum { TASK_SOLVE, TASK_FORWARD, TASK_BACKWARD };
enum { COST_COSINE, COST_SQEUCLIDEAN, COST_EUCLIDEAN };

/* A (batch, tokens, width) tensor whose last dimension is dense. Strides count elements. */
typedef struct {
    void *data;
    idx pair_stride, token_stride;
} Tokens;

/* One side of the batch. All but the two Tokens are contiguous. */
typedef struct {
    idx length;       /* with padding */
    const bool *mask; /* (batch, length) */
    const void *mass; /* (batch, length), summing to 1; NULL for equal masses */
    Tokens vectors;
    Tokens gradient;   /* data is NULL if it is not wanted */
    void *own_weights; /* (batch, length²): the side's symmetric term; NULL if not needed */
} Side;

typedef struct {
    int task, cost;
    idx batch, width;
    Side x, y;

    /* IPOT if iterations is positive, otherwise entropic transport. */
    int iterations, debias;
    double step, order_weight, epsilon, tolerance;

    /* TASK_SOLVE reads costs and writes the plan, both (batch, x.length, y.length). */
    const void *costs;
    void *plan;
    /* TASK_FORWARD leaves here, for TASK_BACKWARD, the weight of each pair of real tokens, packed
       at the start of the pair's x.length · y.length slots. NULL if no gradient is wanted. */
    void *weights;
    void *value, *error;  /* (batch,) */
    const void *upstream; /* (batch,), the gradient with respect to the values */
} Job;

/* How a thread learns that the call was interrupted. Its results are then thrown away. */
typedef struct Watch {
    idx allowance; /* the multiplications left before it asks again */
    bool (*must_stop)(struct Watch *);
} Watch;

/* The kernel, compiled for one precision and one instruction set. */
typedef struct {
    size_t (*workspace_bytes)(const Job *);
    void (*run_pair)(const Job *, idx pair, char *workspace, Watch *);
} Variant;

extern const Variant baseline_f32, baseline_f64, avx2_f32, avx2_f64, avx512_f32, avx512_f64;
