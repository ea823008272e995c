// The manual's call of an exported kernel, which only has to compile and link.
#include <kiln/runtime.h>

#include <stdio.h>

#include "blas.h"

void call_saxpy(KilnDevice* device, void* stream, int programs, float a, const float* x, float* y,
                int n) {
#include "deployment_5.inc"
}
