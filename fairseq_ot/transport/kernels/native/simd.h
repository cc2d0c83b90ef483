/* Vector arithmetic in GCC's and Clang's vector extensions, VECTOR_BYTES wide.

   Arrays are aligned and padded to whole vectors, so that no loop has a scalar tail. */

#if REAL_BYTES == 4
typedef float real;
typedef int32_t real_bits;
typedef uint32_t unsigned_bits;
#define BY_PRECISION(single, double_) (single)
#else
typedef double real;
typedef int64_t real_bits;
typedef uint64_t unsigned_bits;
#define BY_PRECISION(single, double_) (double_)
#endif

#define ROUNDOFF BY_PRECISION(FLT_EPSILON, DBL_EPSILON)
#define real_log BY_PRECISION(logf, log)
#define real_sqrt BY_PRECISION(sqrtf, sqrt)

#define LANES (VECTOR_BYTES / REAL_BYTES)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef real vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));
typedef unsigned_bits wrapping_bits __attribute__((vector_size(VECTOR_BYTES)));

/* The vector that starts at an aligned element. */
#define AT(pointer) (*(vec *)(pointer))
#define EACH_VECTOR(j, count) for (idx j = 0; j < (count); j += LANES)

INLINE idx round_up(idx count, idx unit) { return (count + unit - 1) / unit * unit; }
INLINE idx smaller(idx a, idx b) { return a < b ? a : b; }
INLINE idx larger(idx a, idx b) { return a > b ? a : b; }

INLINE vec splat(real value) { return value - (vec){0}; }
INLINE vec keep(bits where, vec value) { return (vec)(where & (bits)value); }
INLINE vec choose(bits where, vec yes, vec no) {
    return (vec)((where & (bits)yes) | (~where & (bits)no));
}
INLINE vec vec_max(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vec_abs(vec a) { return keep(~(bits)splat(-0.0), a); }

/* Fold the lanes by halves. The order is fixed, so results are repeatable. */
#define HALVE(bytes, from, to, combine)                                                            \
    typedef real to##_type __attribute__((vector_size(bytes)));                                    \
    union {                                                                                        \
        __typeof__(from) whole;                                                                    \
        to##_type half[2];                                                                         \
    } to##_parts = {from};                                                                         \
    to##_type to = combine(to##_parts.half[0], to##_parts.half[1])
#if VECTOR_BYTES == 64
#define FOLD_TO_16(v, combine) HALVE(32, v, half, combine); HALVE(16, half, low, combine)
#elif VECTOR_BYTES == 32
#define FOLD_TO_16(v, combine) HALVE(16, v, low, combine)
#else
#define FOLD_TO_16(v, combine) vec low = v
#endif
#define ADD(a, b) ((a) + (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MAX_LANES(a, b)                                                                            \
    ((__typeof__(a))((((a) > (b)) & (__typeof__((a) > (b)))(a)) |                                  \
                     (~((a) > (b)) & (__typeof__((a) > (b)))(b))))
#if REAL_BYTES == 4
#define FOLD_16(low, combine) combine(combine(low[0], low[2]), combine(low[1], low[3]))
#else
#define FOLD_16(low, combine) combine(low[0], low[1])
#endif

INLINE real lane_sum(vec v) {
    FOLD_TO_16(v, ADD);
    return FOLD_16(low, ADD);
}

INLINE real lane_max(vec v) {
    FOLD_TO_16(v, MAX_LANES);
    return FOLD_16(low, MAX);
}

/* exp(x) for x ≤ 0, to about one unit of roundoff; 0 where it would leave the normal range.
   With x = k ln 2 + r and |r| ≤ ½ ln 2, it is 2^k times a Taylor polynomial in r. */
INLINE vec vec_exp(vec x) {
    static const real inverse_factorial[] = {
        1.0,           1.0,            1.0 / 2,         1.0 / 6,         1.0 / 24,
        1.0 / 120,     1.0 / 720,      1.0 / 5040,      1.0 / 40320,     1.0 / 362880,
        1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    enum { degree = BY_PRECISION(7, 13), mantissa = BY_PRECISION(23, 52) };
    /* Adding this rounds to an integer, which it leaves in the low bits. */
    const real rounder = 1.5 * ((real_bits)1 << mantissa);
    /* ln 2 in two parts, the first short enough that k times it is exact. */
    const real ln2_high = 0.693359375, ln2_low = -2.1219444005469058277e-4;

    vec shifted = x * (real)1.4426950408889634074 + rounder, k = shifted - rounder;
    vec r = x - k * ln2_high - k * ln2_low, series = splat(inverse_factorial[degree]);
    UNROLLED for (int power = degree - 1; power >= 0; power--)
        series = series * r + inverse_factorial[power];
    vec result = (vec)((wrapping_bits)series + ((wrapping_bits)shifted << mantissa));
    return keep(x > splat(BY_PRECISION(-86, -707)), result);
}

INLINE void fill(real *values, idx from, idx to, real value) {
    for (idx j = from; j < to; j++) values[j] = value;
}

INLINE real dot(const real *u, const real *v, idx count) {
    vec sum = {0};
    EACH_VECTOR(j, count) sum += AT(u + j) * AT(v + j);
    return lane_sum(sum);
}

INLINE real l1_norm(const real *u, idx count) {
    vec sum = {0};
    EACH_VECTOR(j, count) sum += vec_abs(AT(u + j));
    return lane_sum(sum);
}

INLINE real largest(const real *u, idx count) {
    vec best = AT(u);
    EACH_VECTOR(j, count) best = vec_max(best, AT(u + j));
    return lane_max(best);
}

/* Replace the row by exp(row − its maximum), and return the sum. */
INLINE real exponentiate(real *row, idx count, real maximum) {
    vec sum = {0};
    EACH_VECTOR(j, count) sum += AT(row + j) = vec_exp(AT(row + j) - maximum);
    return lane_sum(sum);
}
