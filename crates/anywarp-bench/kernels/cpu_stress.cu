// Kernels that are hard on the CPU device or on its checker, and have no twin in OpenCL C.
//
// Each takes its inputs, one output, and then its sizes, and may be run again on that output.
#include <cub/block/block_radix_sort.cuh>
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void
#define INPUT(type) const type *__restrict__

constexpr int BLOCK = 256;

// `places` is a permutation.
KERNEL bench_scatter(INPUT(unsigned) places, unsigned *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[places[i]] = i;
}

// Atomics all over a large array.
KERNEL bench_tally(INPUT(unsigned) places, unsigned *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&out[places[i] / 4], 1u);
}

// Each thread takes one of `locks` spin locks, and updates the word after it.
KERNEL bench_lock(INPUT(unsigned) keys, unsigned *out, int n, int locks) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned *lock = &out[2 * (keys[i] % locks)];
    while (atomicCAS(lock, 0u, 1u) != 0) {}
    __threadfence();
    lock[1] += i;
    __threadfence();
    atomicExch(lock, 0u);
}

// Each thread publishes a word, and then takes a ticket. The last reads another's word.
KERNEL bench_ticket(unsigned *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    out[2 + i] = i;
    __threadfence();
    if (atomicInc(&out[0], n - 1) != n - 1) return;
    __threadfence();
    out[1] = out[2 + n / 2];
}

// Each block sorts four keys for each of its threads.
KERNEL bench_radix(INPUT(unsigned) in, unsigned *out) {
    using Sort = cub::BlockRadixSort<unsigned, BLOCK, 4>;
    __shared__ Sort::TempStorage storage;
    int first = 4 * (blockIdx.x * BLOCK + threadIdx.x);
    unsigned keys[4];
    for (int k = 0; k < 4; k++) keys[k] = in[first + k];
    Sort(storage).Sort(keys);
    for (int k = 0; k < 4; k++) out[first + k] = keys[k];
}

// A warp for each row: vector loads, shuffles, and functions that a GPU only approximates.
KERNEL bench_norm(INPUT(float4) in, float4 *out, int quads) {
    int row = (blockIdx.x * BLOCK + threadIdx.x) / 32, lane = threadIdx.x % 32;
    float sum = 0;
    for (int i = lane; i < quads; i += 32) {
        float4 v = in[row * quads + i];
        sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    for (int span = 16; span > 0; span /= 2) sum += __shfl_xor_sync(~0u, sum, span);
    float scale = rsqrtf(sum);
    for (int i = lane; i < quads; i += 32) {
        float4 v = in[row * quads + i];
        out[row * quads + i] =
            make_float4(__logf(1 + v.x * scale), __sinf(v.y), __expf(v.z), v.w * scale);
    }
}

// Swaps the last two axes of a tensor, with 64-bit indices as PyTorch's kernels have.
KERNEL bench_permute(INPUT(float) in, float *out, int n, int rows, int columns) {
    for (size_t i = blockIdx.x * size_t(BLOCK) + threadIdx.x; i < n; i += gridDim.x * BLOCK) {
        size_t row = i % rows, column = i / rows % columns, plane = i / rows / columns;
        out[i] = in[(plane * rows + row) * columns + column];
    }
}

// Tensor cores, with a warp for each tile of 16 by 16. `side` is a multiple of 16 * BLOCK / 32.
KERNEL bench_wmma(INPUT(half) a, INPUT(half) b, float *c, int side) {
    using namespace nvcuda::wmma;
    int column = (blockIdx.x * BLOCK + threadIdx.x) / 32 * 16, row = blockIdx.y * 16;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
#pragma unroll 1
    for (int k = 0; k < side; k += 16) {
        load_matrix_sync(left, a + row * side + k, side);
        load_matrix_sync(right, b + column * side + k, side);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c + row * side + column, sum, side, mem_row_major);
}
