// Kernels that are hard on the CPU device or on its checker, and have no twin in OpenCL C.
//
// Each takes its inputs, one output, and then its sizes, and may be run again on that output.
#include <cooperative_groups.h>
#include <cub/block/block_radix_sort.cuh>
#include <cuda/barrier>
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

using Barrier = cuda::barrier<cuda::thread_scope_block>;
#pragma nv_diag_suppress static_var_with_dynamic_init

// The whole block writes and reads a shared tile in rounds, with an mbarrier between the two.
KERNEL bench_mbarrier(unsigned *out, int rounds) {
    __shared__ unsigned tile[BLOCK];
    __shared__ Barrier barrier;
    if (threadIdx.x == 0) init(&barrier, BLOCK);
    __syncthreads();
    unsigned value = threadIdx.x;
    for (int round = 0; round < rounds; round++) {
        tile[threadIdx.x] = value;
        barrier.arrive_and_wait();
        value = 3 * tile[(threadIdx.x + 33) % BLOCK] + tile[round % BLOCK];
        barrier.arrive_and_wait();
    }
    out[blockIdx.x * BLOCK + threadIdx.x] = value;
}

// One warp fills two stages in turn, and the other warps drain them. Each stage has two mbarriers.
KERNEL bench_pipeline(INPUT(unsigned) in, unsigned *out, int rounds) {
    __shared__ unsigned stages[2][BLOCK];
    __shared__ Barrier empty[2], full[2];
    if (threadIdx.x < 2) {
        init(&empty[threadIdx.x], BLOCK);
        init(&full[threadIdx.x], BLOCK);
    }
    __syncthreads();
    unsigned sum = 0;
    if (threadIdx.x < 32) {
        for (int round = 0; round < rounds; round++) {
            empty[round % 2].arrive_and_wait();
            for (int i = threadIdx.x; i < BLOCK; i += 32) {
                stages[round % 2][i] = in[(blockIdx.x * rounds + round) * BLOCK + i];
            }
            (void)full[round % 2].arrive();
        }
    } else {
        (void)empty[0].arrive();
        (void)empty[1].arrive();
        for (int round = 0; round < rounds; round++) {
            full[round % 2].arrive_and_wait();
            const unsigned *stage = stages[round % 2];
            for (int i = 0; i < 8; i++) sum += stage[threadIdx.x - 4 * i] * stage[i];
            (void)empty[round % 2].arrive();
        }
    }
    out[blockIdx.x * BLOCK + threadIdx.x] = sum;
}

// A histogram of 64 bins, in which each thread counts in bytes of its own.
KERNEL bench_counters(INPUT(unsigned) in, unsigned *out, int n) {
    __shared__ unsigned char counts[64][BLOCK];
    for (int bin = 0; bin < 64; bin++) counts[bin][threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n; i += gridDim.x * BLOCK) {
        unsigned word = in[i];
        for (int shift = 2; shift < 32; shift += 8) counts[word >> shift & 63][threadIdx.x]++;
    }
    __syncthreads();
    if (threadIdx.x >= 64) return;
    unsigned sum = 0;
    for (int i = 0; i < BLOCK; i++) sum += counts[threadIdx.x][(i + 4 * threadIdx.x) % BLOCK];
    out[blockIdx.x * 64 + threadIdx.x] = sum;
}

// A Hillis-Steele scan of each block's words, in volatile memory that has zeros in front.
KERNEL bench_prefix(INPUT(unsigned) in, unsigned *out) {
    __shared__ volatile unsigned sums[2 * BLOCK];
    auto block = cooperative_groups::this_thread_block();
    int i = blockIdx.x * BLOCK + threadIdx.x;
    int place = 2 * threadIdx.x - (threadIdx.x & (blockDim.x - 1));
    sums[place] = 0;
    place += blockDim.x;
    sums[place] = in[i];
    for (int span = 1; span < blockDim.x; span *= 2) {
        block.sync();
        unsigned sum = sums[place] + sums[place - span];
        block.sync();
        sums[place] = sum;
    }
    out[i] = sums[place];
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
