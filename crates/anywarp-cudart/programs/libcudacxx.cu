// The headers that newer kernels are written with: tensor cores, pipelines, barriers and atomics.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>

#include "common.h"

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

constexpr int N = 256;

__global__ void square(const int* in, int* out) {
  __shared__ __align__(32) half matrix[N];
  __shared__ __align__(32) float product[N];
  for (int i = threadIdx.x; i < N; i += 32) matrix[i] = __int2half_rn(in[i] % 7);
  __syncthreads();
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
  wmma::fill_fragment(c, 1.0f);
  wmma::load_matrix_sync(a, matrix, 16);
  wmma::load_matrix_sync(b, matrix, 16);
  wmma::mma_sync(c, a, b, c);
  wmma::store_matrix_sync(product, c, 16, wmma::mem_row_major);
  __syncthreads();
  for (int i = threadIdx.x; i < N; i += 32) out[i] = __bfloat162int_rn(__float2bfloat16(product[i]));
}

__global__ void staged(const int* in, int* out) {
  __shared__ int tiles[2][64];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int next = 0, tile = 0; tile < N / 64; tile++) {
    for (; next < N / 64 && next < tile + 2; next++) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[next % 2], in + 64 * next, sizeof tiles[0], pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    out[64 * tile + threadIdx.x] = tiles[tile % 2][63 - threadIdx.x];
    pipeline.consumer_release();
  }
}

__global__ void rotate(const int* in, int* out) {
  __shared__ int tile[N];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, N);
  block.sync();
  cuda::memcpy_async(block, tile, in, sizeof tile, barrier);
  barrier.wait(barrier.arrive());
  out[threadIdx.x] = tile[(threadIdx.x + 100) % N];
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);

__global__ void tally(const int* in, int* out) {
  int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  cuda::atomic_ref<int, cuda::thread_scope_device>(out[0]).fetch_max(value * 8);
  if (threadIdx.x % 16 == 0) {
    turn.acquire();
    out[1] += value;
    turn.release();
  }
}

int main() {
  int *in, *out;
  CHECK(cudaMallocManaged(&in, N * sizeof(int)));
  CHECK(cudaMalloc(&out, N * sizeof(int)));
  for (int i = 0; i < N; i++) in[i] = i * 37 % 101;
  square<<<1, 32>>>(in, out);
  printf("wmma %08x\n", digest(out, N));
  staged<<<1, 64>>>(in, out);
  printf("pipeline %08x\n", digest(out, N));
  rotate<<<1, N>>>(in, out);
  printf("barrier %08x\n", digest(out, N));
  tally<<<4, N / 4>>>(in, out);
  printf("atomics %08x\n", digest(out, 2));
}
