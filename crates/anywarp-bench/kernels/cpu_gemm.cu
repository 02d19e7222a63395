// f16 GEMMs on the tensor cores, as a GPU programmer would write them: C = A * transpose(B).
//
// The matrices are square, and each block of 256 threads makes a tile of 128 by 128.
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(const half *a, const half *b, float *c, int side)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

constexpr int TILE = 128, DEPTH = 32, THREADS = 256;

// Rows of 64 bytes, swizzled.
struct __align__(1024) Stage {
    half a[TILE * DEPTH], b[TILE * DEPTH];
};

__device__ unsigned address(const half *tile, int row, int k) {
    return __cvta_generic_to_shared(tile) + row * 64 + ((k / 8) ^ (row / 2 % 4)) * 16;
}

__device__ void start_copy(Stage &stage, const half *a, const half *b, int side, int k) {
#pragma unroll
    for (unsigned piece = 0; piece < TILE * DEPTH / 8; piece += THREADS) {
        int row = (piece + threadIdx.x) / 4, column = threadIdx.x % 4 * 8;
        PTX("cp.async.cg.shared.global [%0], [%1], 16;", "r"(address(stage.a, row, column)),
            "l"(a + (blockIdx.y * TILE + row) * side + k + column));
        PTX("cp.async.cg.shared.global [%0], [%1], 16;", "r"(address(stage.b, row, column)),
            "l"(b + (blockIdx.x * TILE + row) * side + k + column));
    }
    PTX("cp.async.commit_group;");
}

// Calls `multiply` on each slice of K, while the next one is copied.
template <class Multiply>
__device__ void for_each_stage(const half *a, const half *b, int side, Multiply multiply) {
    __shared__ Stage stages[2];
    start_copy(stages[0], a, b, side, 0);
#pragma unroll 1
    for (int k = 0; k < side; k += DEPTH) {
        PTX("cp.async.wait_group 0;");
        PTX("fence.proxy.async;");
        __syncthreads();
        if (k + DEPTH < side) start_copy(stages[(k / DEPTH + 1) % 2], a, b, side, k + DEPTH);
        multiply(stages[k / DEPTH % 2]);
    }
}

// Stores 16 by 8 sums, which start at this row and column of the block's tile.
__device__ void store(float *c, int side, int row, int column, const float *sums) {
    int lane = threadIdx.x % 32;
    c += (blockIdx.y * TILE + row + lane / 4) * side + blockIdx.x * TILE + column + lane % 4 * 2;
    *reinterpret_cast<float2 *>(c) = {sums[0], sums[1]};
    *reinterpret_cast<float2 *>(c + 8 * side) = {sums[2], sums[3]};
}

__device__ void load_matrices(unsigned (&to)[4], unsigned from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
}

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define ACCUMULATORS(d) SIXTEEN(d, 0), SIXTEEN(d, 16), SIXTEEN(d, 32), SIXTEEN(d, 48)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "

// Each warp makes 64 by 32 of the tile.
KERNEL(bench_gemm_mma) {
    int lane = threadIdx.x % 32, row = threadIdx.x / 128 * 64, column = threadIdx.x / 32 % 4 * 32;
    float sums[4][4][4] = {};
    for_each_stage(a, b, side, [&](Stage &stage) {
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            unsigned left[4][4], right[2][4];
            for (int i = 0; i < 4; i++)
                load_matrices(left[i], address(stage.a, row + 16 * i + lane % 16, k + lane / 16 * 8));
            for (int j = 0; j < 2; j++)
                load_matrices(right[j], address(stage.b, column + 16 * j + lane % 16, k + lane / 16 * 8));
#pragma unroll
            for (int i = 0; i < 16; i++) {
                unsigned *x = left[i / 4], *y = right[i % 4 / 2] + i % 2;
                asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
                    "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : FOUR(sums[i / 4][i % 4], 0)
                    : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[2]));
            }
        }
    });
#pragma unroll
    for (int i = 0; i < 16; i++) store(c, side, row + i / 4 * 16, column + i % 4 * 8, sums[i / 4][i % 4]);
}

__device__ unsigned long long describe(const half *start) {
    return (__cvta_generic_to_shared(start) & 0x3ffff) >> 4 | 512ull >> 4 << 32 | 2ull << 62;
}

// Each warpgroup makes 64 by 128 of the tile.
KERNEL(bench_gemm_wgmma) {
    float sums[64] = {};
    for_each_stage(a, b, side, [&](Stage &stage) {
        PTX("wgmma.fence.sync.aligned;");
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16)
            asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" TEN() TEN(1) TEN(2) TEN(3) TEN(4)
                         TEN(5) "%60, %61, %62, %63}, %64, %65, 1, 1, 1, 0, 0;"
                         : ACCUMULATORS(sums)
                         : "l"(describe(stage.a + threadIdx.x / 128 * 64 * DEPTH + k)), "l"(describe(stage.b + k))
                         : "memory");
        PTX("wgmma.commit_group.sync.aligned;");
        asm volatile("wgmma.wait_group.sync.aligned 0;" : ACCUMULATORS(sums) :: "memory");
    });
#pragma unroll
    for (int i = 0; i < 16; i++) store(c, side, threadIdx.x / 32 * 16, 8 * i, sums + 4 * i);
}

// Each warp makes 64 by 32 of the tile, straight from global memory.
KERNEL(bench_gemm_wmma) {
    using namespace nvcuda::wmma;
    int row = blockIdx.y * TILE + threadIdx.x / 128 * 64, column = blockIdx.x * TILE + threadIdx.x / 32 % 4 * 32;
    fragment<matrix_a, 16, 16, 16, half, row_major> left[4];
    fragment<matrix_b, 16, 16, 16, half, col_major> right[2];
    fragment<accumulator, 16, 16, 16, float> sums[8];
    for (auto &sum : sums) fill_fragment(sum, 0.0f);
#pragma unroll 1
    for (int k = 0; k < side; k += 16) {
        for (int i = 0; i < 4; i++) load_matrix_sync(left[i], a + (row + 16 * i) * side + k, side);
        for (int j = 0; j < 2; j++) load_matrix_sync(right[j], b + (column + 16 * j) * side + k, side);
        for (int i = 0; i < 8; i++) mma_sync(sums[i], left[i / 2], right[i % 2], sums[i]);
    }
    for (int i = 0; i < 8; i++)
        store_matrix_sync(c + (row + i / 2 * 16) * side + column + i % 2 * 16, sums[i], side, mem_row_major);
}
