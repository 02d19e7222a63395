// Pairs of f16 or bf16 in one word, to f32 and back.
#pragma once

#include <cuda_fp16.h>

#include "kv_plan.cuh"

__device__ inline float2 widen(u32 pair, bool is_bf16) {
    if (is_bf16) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
    return __half22float2(reinterpret_cast<const __half2&>(pair));
}

__device__ inline u32 to_bf16_pair(float2 v) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(v.y), "f"(v.x));
    return pair;
#else
    const auto round = [](float x) {
        const u32 bits = __float_as_uint(x);
        return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(v.x) | round(v.y) << 16;
#endif
}

__device__ inline u32 narrow(float2 v, bool is_bf16) {
    if (is_bf16) return to_bf16_pair(v);
    const __half2 pair = __float22half2_rn(v);
    return reinterpret_cast<const u32&>(pair);
}
