// Copies that convert f16 or bf16 to fp8 (e4m3fn or e5m2), or back.
//
// Encoding is `fp8(f32(x) / scale)` and decoding `f16(f32(q) * scale)`, each step rounded to the
// nearest, ties to even. Encoding saturates at the largest finite value.
#include "kv_half.cuh"
#include "kv_square.cuh"

// PTX 8.0 has fp8 conversions from sm_90 on.
#if __CUDA_ARCH__ >= 900
__device__ inline u32 to_fp8_pair(float2 v, bool e5m2) {
    u16 pair;
    if (e5m2) {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(v.y), "f"(v.x));
    } else {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(v.y), "f"(v.x));
    }
    return pair;
}

__device__ inline float2 from_e4m3_pair(u32 pair) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(pair)));
    return widen(halves, false);
}
#else
__device__ inline u32 to_fp8(float x, bool e5m2) {
    const u32 dropped = e5m2 ? 21 : 20;
    const u32 bias = e5m2 ? 15 : 7;
    const float size = fminf(fabsf(x), e5m2 ? 57344.0f : 448.0f);
    // Adding a power of two whose last bit is worth one step of the result rounds to that step.
    const u32 exponent = max(__float_as_uint(size) >> 23, 128 - bias);
    const u32 anchor = (exponent + dropped) << 23;
    const u32 steps = __float_as_uint(__fadd_rn(size, __uint_as_float(anchor))) - anchor;
    const u32 code = ((exponent - (128 - bias)) << (23 - dropped)) + steps;
    return x != x ? 0x7f : code | __float_as_uint(x) >> 31 << 7;
}

__device__ inline u32 to_fp8_pair(float2 v, bool e5m2) {
    return to_fp8(v.x, e5m2) | to_fp8(v.y, e5m2) << 8;
}

__device__ inline float2 from_e4m3_pair(u32 pair) {
    // With its fields moved into an f16's, an e4m3 is short by the difference of the biases.
    const auto half = [](u32 q) {
        return (q & 0x7f) == 0x7f ? 0x7fff : (q & 0x80) << 8 | (q & 0x7f) << 7;
    };
    const float2 v = widen(half(pair) | half(pair >> 8) << 16, false);
    return {v.x * 256.0f, v.y * 256.0f};
}
#endif

__device__ inline float2 from_fp8_pair(u32 pair, bool e5m2) {
    // An e5m2 is the upper half of an f16.
    return e5m2 ? widen(__byte_perm(pair, 0, 0x1404), false) : from_e4m3_pair(pair);
}

__device__ inline float scale_at(const Plan& plan, u32 index) {
    return load<float>(plan.scales + 4 * u64(index));
}

struct Encode {
    using From = u16;
    using To = u8;
    static constexpr int FROM = sizeof(From), TO = sizeof(To);

    __device__ static Row<TO> row(const Plan& plan, Row<FROM> from, float scale) {
        u32 pairs[4];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
            const float2 v = widen(from.words[p], plan.is_bf16);
            pairs[p] = to_fp8_pair({__fdiv_rn(v.x, scale), __fdiv_rn(v.y, scale)}, plan.is_e5m2);
        }
        return {{pairs[0] | pairs[1] << 16, pairs[2] | pairs[3] << 16}};
    }
};

struct Decode {
    using From = u8;
    using To = u16;
    static constexpr int FROM = sizeof(From), TO = sizeof(To);

    __device__ static Row<TO> row(const Plan& plan, Row<FROM> from, float scale) {
        Row<TO> to;
#pragma unroll
        for (int p = 0; p < 4; ++p) {
            const float2 v = from_fp8_pair(from.words[p / 2] >> 16 * (p % 2), plan.is_e5m2);
            to.words[p] = narrow({__fmul_rn(v.x, scale), __fmul_rn(v.y, scale)}, plan.is_bf16);
        }
        return to;
    }
};

// Where a thread's `n`th unit of so many elements starts.
template <class Codec>
__device__ Place find_unit(const Plan& plan, const ThreadWork& work, int n, u32 elements) {
    Place at = work.piece;
    const u32 first = find_run(plan, work.unit(n), at) * elements;
    return Place{at.src + first * Codec::FROM, at.dst + first * Codec::TO, at.scale};
}

// A unit is a single element. This is for runs whose rows are not whole or not aligned.
template <class Codec>
__device__ void convert_elements(const Plan& plan) {
    await_earlier_kernels();
    ThreadWork work;
    if (!find_work(plan, UNITS_PER_THREAD, work)) return;
#pragma unroll 1
    for (int n = 0; n < UNITS_PER_THREAD && work.has(n); ++n) {
        const Place at = find_unit<Codec>(plan, work, n, 1);
        const Row<Codec::FROM> row = {{load<typename Codec::From>(at.src)}};
        const u32 result = Codec::row(plan, row, scale_at(plan, at.scale)).words[0];
        store(at.dst, typename Codec::To(result));
    }
}

// A unit is a row.
template <class Codec>
__device__ void convert_runs(const Plan& plan) {
    await_earlier_kernels();
    ThreadWork work;
    if (!find_work(plan, UNITS_PER_THREAD, work)) return;
    Place places[UNITS_PER_THREAD];
    Row<Codec::FROM> rows[UNITS_PER_THREAD];
    float scales[UNITS_PER_THREAD];
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        places[n] = find_unit<Codec>(plan, work, n, ROW);
        if (work.has(n)) rows[n] = Row<Codec::FROM>::read(places[n].src);
        if (work.has(n)) scales[n] = scale_at(plan, places[n].scale);
    }
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        if (work.has(n)) Codec::row(plan, rows[n], scales[n]).write(places[n].dst);
    }
}

template <class Codec>
__device__ void convert_squares(const Plan& plan) {
    transpose_squares<Codec::FROM, Codec::TO>(
        plan, [&](Row<Codec::FROM> row, u32 index) {
            return Codec::row(plan, row, scale_at(plan, index));
        });
}

extern "C" __global__ void __launch_bounds__(THREADS) encode_elements(const Plan plan) {
    convert_elements<Encode>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) decode_elements(const Plan plan) {
    convert_elements<Decode>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) encode_runs(const Plan plan) {
    convert_runs<Encode>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) decode_runs(const Plan plan) {
    convert_runs<Decode>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) encode_squares(const Plan plan) {
    convert_squares<Encode>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) decode_squares(const Plan plan) {
    convert_squares<Decode>(plan);
}
