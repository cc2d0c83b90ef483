#define VARIANT avx512_f32
#define VECTOR_BYTES 64
#define REAL_BYTES 4
#include "../variant.h"
