/* Prints the largest error of vec_exp, in units of roundoff. test_cpu_kernel.py builds it. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include "job.h"
#include "simd.h"

int main(void) {
    double worst = vec_exp(splat(-INFINITY))[0];
    for (double size = 1e-6; size < 1e30; size *= 1.001) {
        real x = -size, found = vec_exp(splat(x))[0];
        double exact = x > BY_PRECISION(-86, -707) ? exp(x) : 0;
        double error = exact ? fabs(found / exact - 1) / ROUNDOFF : found ? INFINITY : 0;
        if (!(error <= worst)) worst = error;
    }
    printf("%g\n", worst);
}
