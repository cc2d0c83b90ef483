#define VARIANT avx2_f32
#define VECTOR_BYTES 32
#define REAL_BYTES 4
#include "../variant.h"
