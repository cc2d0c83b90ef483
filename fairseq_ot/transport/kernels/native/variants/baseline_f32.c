#define VARIANT baseline_f32
#define VECTOR_BYTES 16
#define REAL_BYTES 4
#include "../variant.h"
