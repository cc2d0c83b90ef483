#define VARIANT avx512_f64
#define VECTOR_BYTES 64
#define REAL_BYTES 8
#include "../variant.h"
