#define VARIANT baseline_f64
#define VECTOR_BYTES 16
#define REAL_BYTES 8
#include "../variant.h"
