#include "separate.h"

__device__ int weights[4] = {1, 2, 3, 4};
__constant__ int bias;
__managed__ int calls;

static __device__ int own = 1000;
static __device__ __noinline__ int adjust(int value) { return value - own--; }

__device__ int weigh(int value) {
  calls++;
  return adjust(twice(value) * weights[2]) + int(8 * sin(double(value)));
}

__global__ void finish(int* cell) {
  printf("finish\n");
  *cell = weigh(*cell);
}

void advance_elsewhere(int* cell) { advance<1><<<1, 1>>>(cell); }
