// The kernels of src/bin/kernels/builtins.rs in CUDA C++, with no bounds checks, for nvcc to compile.

#include <cstdint>
#include <initializer_list>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(256) \
        name(const uint4* __restrict__ x, float* __restrict__ out, uint32_t rounds)

__device__ uint32_t rank() { return blockIdx.x * 256 + threadIdx.x; }

struct Singles {
    float at[4];
    __device__ explicit Singles(const uint4* x) {
        float4 loaded = reinterpret_cast<const float4*>(x)[rank()];
        at[0] = loaded.x, at[1] = loaded.y, at[2] = loaded.z, at[3] = loaded.w;
    }
    __device__ float sum() const { return at[0] + at[1] + at[2] + at[3]; }
};

KERNEL(packed_arithmetic) {
    Singles v(x);
    __nv_bfloat162 a = __floats2bfloat162_rn(v.at[0], v.at[1]), b = a;
    __half2 c = __floats2half2_rn(v.at[2], v.at[3]), d = c;
    for (uint32_t round = 0; round < rounds; round++) {
        b = __hmax2(__hfma2(b, a, a), __hmul2_rn(b, a));
        d = __hsub2_rn(__hfma2(d, c, c), __hmul2_rn(d, d));
    }
    out[rank()] = __low2float(b) + __high2float(b) + __low2float(d) + __high2float(d);
}

KERNEL(convert_halves) {
    Singles v(x);
    for (uint32_t round = 0; round < rounds; round++) {
        float2 a = __bfloat1622float2(__hneg2(__floats2bfloat162_rn(v.at[0], v.at[1])));
        float2 b = __half22float2(__hneg2(__floats2half2_rn(v.at[2], v.at[3])));
        float widened[] = {a.x, a.y, b.x, b.y};
        for (int k = 0; k < 4; k++) v.at[k] = fmaf(widened[k], 0.5f, v.at[k] + 0.25f);
    }
    out[rank()] = v.sum();
}

KERNEL(convert_fp8) {
    Singles v(x);
    for (uint32_t round = 0; round < rounds; round++) {
        __nv_fp8x4_e4m3 codes(make_float4(v.at[0], v.at[1], v.at[2], v.at[3]));
        codes.__x ^= 0x80808080;
        float4 wide(codes);
        float widened[] = {wide.x, wide.y, wide.z, wide.w};
        for (int k = 0; k < 4; k++) v.at[k] = fmaf(widened[k], 0.5f, v.at[k] + 0.25f);
    }
    out[rank()] = v.sum();
}

KERNEL(dot_of_nibbles) {
    uint4 v = x[rank()];
    int sum = 0;
    for (uint32_t round = 0; round < rounds; round++) {
        uint32_t mixed;
        asm("lop3.b32 %0, %1, %2, %3, 0x96;" : "=r"(mixed) : "r"(v.x), "r"(v.y), "r"(sum));
        sum = __dp4a(int(mixed & 0x0f0f0f0f), int(v.z), sum);
        sum = __dp4a(int(mixed >> 4 & 0x0f0f0f0f), int(v.w), sum);
        v.x = __byte_perm(v.x, mixed, 0x5241);
    }
    out[rank()] = float(sum);
}

KERNEL(gelu) {
    Singles v(x);
    for (uint32_t round = 0; round < rounds; round++) {
        for (float& it : v.at) it = fmaf(0.25f * it, 1.0f + erff(it * 0.70710678f), 0.75f);
    }
    out[rank()] = v.sum();
}

KERNEL(sigmoid) {
    Singles v(x);
    for (uint32_t round = 0; round < rounds; round++) {
        for (float& it : v.at) {
            asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(it));
            it += 1.0f;
            asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(it));
        }
    }
    out[rank()] = v.sum();
}

#define MMA(kind, constraint, c, v) \
    asm volatile("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%4, %5}, {%0, %1, %2, %3};" \
                 : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3]) \
                 : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w))

KERNEL(multiply_int8) {
    uint4 v = x[rank()];
    int sums[4][4] = {{0, 0, 0, 0}, {1, 1, 1, 1}, {2, 2, 2, 2}, {3, 3, 3, 3}};
    for (uint32_t round = 0; round < rounds; round++) {
        for (auto& c : sums) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", c, v);
    }
    out[rank()] = float(sums[0][0] ^ sums[1][1] ^ sums[2][2] ^ sums[3][3]);
}

KERNEL(multiply_tf32) {
    uint4 v = x[rank()];
    for (uint32_t* it : {&v.x, &v.y, &v.z, &v.w}) asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(*it));
    float sums[4][4] = {{0, 0, 0, 0}, {1, 1, 1, 1}, {2, 2, 2, 2}, {3, 3, 3, 3}};
    for (uint32_t round = 0; round < rounds; round++) {
        for (auto& c : sums) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", c, v);
    }
    out[rank()] = sums[0][0] + sums[1][1] + sums[2][2] + sums[3][3];
}

KERNEL(multiply_fp8) {
    uint4 v = x[rank()];
    uint32_t w[4] = {v.x & 0x3f3f3f3f, v.y & 0x3f3f3f3f, v.z & 0x3f3f3f3f, v.w & 0x3f3f3f3f};
    float sums[4][4] = {{0, 0, 0, 0}, {1, 1, 1, 1}, {2, 2, 2, 2}, {3, 3, 3, 3}};
    for (uint32_t round = 0; round < rounds; round++) {
        for (auto& it : w) it ^= round % 64;
        for (int i = 0; i < 4; i++) {
            float* c = sums[i];
            asm volatile("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"
                         " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                         : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(w[i]), "r"(w[(i + 1) % 4]));
        }
    }
    out[rank()] = sums[0][0] + sums[1][1] + sums[2][2] + sums[3][3];
}

KERNEL(add_pairs) {
    __shared__ __nv_bfloat162 cells[256];
    cells[threadIdx.x] = __float2bfloat162_rn(0);
    __syncthreads();
    for (uint32_t round = 0; round < rounds; round++) {
        atomicAdd(&cells[(threadIdx.x + round) % 256], __float2bfloat162_rn(1));
    }
    __syncthreads();
    out[rank()] = __low2float(cells[threadIdx.x]);
}

KERNEL(copy_with_zeros) {
    __shared__ uint4 tile[256];
    uint32_t own = __cvta_generic_to_shared(&tile[threadIdx.x]);
    float sum = 0;
    for (uint32_t round = 0; round < rounds; round++) {
        const uint4* from = x + (rank() ^ (round % 256));
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(own), "l"(from), "r"(4 * min(round % 8, 4u)));
        asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
        sum += __uint_as_float(tile[threadIdx.x].z);
    }
    out[rank()] = sum;
}
