/* The whole kernel, as the Variant named VARIANT. Each file in variants/ includes this once, with
   its REAL_BYTES and VECTOR_BYTES, so that one portable build holds every instruction set. */

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "job.h"

#if VECTOR_BYTES == 16 || defined(HAS_X86_VARIANTS)

#if VECTOR_BYTES == 64 && defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512dq,avx512vl,fma"))), apply_to = function)
#elif VECTOR_BYTES == 64
#pragma GCC target("avx512f,avx512dq,avx512vl,fma")
#elif VECTOR_BYTES == 32 && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#elif VECTOR_BYTES == 32
#pragma GCC target("avx2,fma")
#endif

/* Each builds on those before it. */
#include "simd.h"
#include "problem.h"
#include "costs.h"
#include "ipot.h"
#include "sinkhorn.h"
#include "tasks.h"

#if VECTOR_BYTES > 16 && defined(__clang__)
#pragma clang attribute pop
#endif

const Variant VARIANT = {workspace_bytes, run_pair};

#endif
