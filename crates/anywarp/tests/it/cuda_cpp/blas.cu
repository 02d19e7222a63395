// Kernels with the kinds of parameter and of name that CUDA C++ has.
#include <cuda_fp16.h>

#include "point.cuh"

#define AXPY(name, T)                                                                    \
  extern "C" __global__ void name(T a, const T* __restrict__ x, const T* bias, T* y) { \
    y[threadIdx.x] += a * x[threadIdx.x] + (bias ? *bias : T(0.0f));                     \
  }
AXPY(saxpy, float)
AXPY(haxpy, __half)

template <class T, int N> __global__ void sum(const T (*rows)[N], size_t row, T* out) {
  *out = 0;
  for (int i = 0; i < N; i++) *out += rows[row][i];
}

namespace {
__global__ void hidden_fill(bool* out, bool value) { *out = value; }
}

namespace geometry {
__global__ void swap_axes(Point* point) { *point = {point->y, point->x}; }
}

extern "C" __global__ void copy_bytes(void* from, void* to) { *(uint4*)to = *(uint4*)from; }

extern "C" __global__ void gather(const unsigned* index, const float4* from, float4* to) { *to = from[*index]; }

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void only_on_hopper(int* out) { *out = 90; }
#endif

__global__ void overloaded(int* out) { *out = 1; }
__global__ void overloaded(float* out) { *out = 1; }

extern "C" __global__ void varies(
#if __CUDA_ARCH__ >= 900
    float
#else
    int
#endif
        value) {}
