// Device functions, variables and kernels that are defined in another file. Build with -rdc=true.
#include "separate.h"

static __device__ int own = 10;
static __device__ __noinline__ int adjust(int value) { return value + own++; }

__global__ void start(int* cell) {
  printf("start\n");
  *cell = weigh(adjust(twice(weights[1] + bias))) + int(8 * sin(double(bias)));
}

int main() {
  int *cell, five = 5;
  CHECK(cudaMallocManaged(&cell, sizeof(int)));
  CHECK(cudaMemcpyToSymbol(bias, &five, sizeof five));
  start<<<1, 1>>>(cell);
  advance<1><<<1, 1>>>(cell);
  advance_elsewhere(cell);
  finish<<<1, 1>>>(cell);
  CHECK(cudaDeviceSynchronize());
  printf("%d after %d calls\n", *cell, calls);
}
