#include "step.h"

static __device__ int calls;
static __global__ void count(int* cell) { *cell += 100 * ++calls; }

// Returns with its kernels still queued.
extern "C" void plugin_step(int* cell) {
  advance<STEP><<<1, 1>>>(cell);
  count<<<1, 1>>>(cell);
}
