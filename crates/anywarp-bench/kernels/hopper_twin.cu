// The algorithm of crates/anywarp/examples/wgmma.rs in CUDA C++, with no bounds checks, for nvcc to compile.
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

constexpr unsigned ROWS = 128, COLUMNS = 256, DEPTH = 64, STAGES = 4;
constexpr unsigned A_BYTES = ROWS * DEPTH * 2, B_BYTES = COLUMNS * DEPTH * 2;

struct __align__(64) TensorMap {
    char bytes[128];
};

__device__ void wait(unsigned barrier, unsigned phase) {
    PTX("{ .reg .pred complete;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 complete, [%0], %1;\n"
        "@!complete bra again; }",
        "r"(barrier), "r"(phase % 2));
}

__device__ void load(const TensorMap& map, unsigned row, unsigned column, unsigned tile, unsigned barrier) {
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
        "r"(tile), "l"(&map), "r"(column), "r"(row), "r"(barrier));
}

__device__ bool elect_one() {
    unsigned is_elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(is_elected));
    return is_elected;
}

// Rows of 128 bytes, swizzled.
__device__ unsigned long long describe(unsigned address) {
    return (address & 0x3ffff) >> 4 | 1024ull >> 4 << 32 | 1ull << 62;
}

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define SIXTY_FOUR(d, i) SIXTEEN(d, i), SIXTEEN(d, i + 16), SIXTEEN(d, i + 32), SIXTEEN(d, i + 48)
#define ACCUMULATORS(d) SIXTY_FOUR(d, 0), SIXTY_FOUR(d, 64)
#define EIGHT(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7"
#define TEN(t) EIGHT(t) ", %" #t "8, %" #t "9, "

extern "C" __global__ void __launch_bounds__(384, 1)
    wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* c, unsigned m, unsigned n,
          unsigned k) {
    extern __shared__ __align__(1024) char tiles[];
    __shared__ unsigned long long barriers[2 * STAGES];
    unsigned a_tiles = __cvta_generic_to_shared(tiles), b_tiles = a_tiles + STAGES * A_BYTES;
    unsigned full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
    if (threadIdx.x < STAGES) {
        PTX("mbarrier.init.shared::cta.b64 [%0], 1;", "r"(full + 8 * threadIdx.x));
        PTX("mbarrier.init.shared::cta.b64 [%0], 2;", "r"(empty + 8 * threadIdx.x));
        PTX("fence.mbarrier_init.release.cluster;");
    }
    __syncthreads();

    unsigned top = blockIdx.x * ROWS, left = blockIdx.y * COLUMNS, steps = (k + DEPTH - 1) / DEPTH;
    unsigned group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (group == 2) {
        PTX("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x / 32 % 4 == 0 && elect_one()) {
            for (unsigned step = 0; step < steps; step++) {
                unsigned stage = step % STAGES;
                wait(empty + 8 * stage, step / STAGES - 1);
                PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", "r"(full + 8 * stage),
                    "n"(A_BYTES + B_BYTES));
                load(a, top, step * DEPTH, a_tiles + stage * A_BYTES, full + 8 * stage);
                load(b, left, step * DEPTH, b_tiles + stage * B_BYTES, full + 8 * stage);
            }
        }
    } else {
        PTX("setmaxnreg.inc.sync.aligned.u32 232;");
        float sums[COLUMNS / 2] = {};
#pragma unroll 1
        for (unsigned step = 0; step < steps; step++) {
            unsigned stage = step % STAGES;
            wait(full + 8 * stage, step / STAGES);
            unsigned long long a_tile = describe(a_tiles + stage * A_BYTES + group * A_BYTES / 2);
            unsigned long long b_tile = describe(b_tiles + stage * B_BYTES);
            PTX("wgmma.fence.sync.aligned;");
#pragma unroll
            for (unsigned slice = 0; slice < DEPTH / 16; slice++)
                asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" TEN() TEN(1) TEN(2) TEN(3) TEN(4)
                             TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) EIGHT(12) "}, %128, %129, 1, 1, 1, 0, 0;"
                             : ACCUMULATORS(sums)
                             : "l"(a_tile + 2 * slice), "l"(b_tile + 2 * slice)
                             : "memory");
            PTX("wgmma.commit_group.sync.aligned;");
            PTX("wgmma.wait_group.sync.aligned 1;");
            if (step > 0 && threadIdx.x % 128 == 0)
                PTX("mbarrier.arrive.shared::cta.b64 _, [%0];", "r"(empty + 8 * ((step - 1) % STAGES)));
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" : ACCUMULATORS(sums)::"memory");

#pragma unroll
        for (unsigned pair = 0; pair < COLUMNS / 4; pair++) {
            unsigned row = top + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + pair % 2 * 8;
            unsigned column = left + pair / 2 * 8 + threadIdx.x % 4 * 2;
            if (row < m && column < n)
                *reinterpret_cast<float2*>(c + (row * n + column)) = {sums[2 * pair], sums[2 * pair + 1]};
        }
    }
}
