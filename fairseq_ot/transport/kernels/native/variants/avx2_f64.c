#define VARIANT avx2_f64
#define VECTOR_BYTES 32
#define REAL_BYTES 8
#include "../variant.h"
