// Copies that convert f16 or bf16 to int8, with a scale for each head of each token, or back.
//
// Here a run is one head of one token. As int8 it is its values and then their scale, an f32. A
// power of two of neighbouring lanes share a run, one unit each, and find its largest magnitude by
// shuffles. No thread of a quantizing kernel leaves early, so the shuffles are of whole warps.
//
// `crates/anywarp-kv/src/native/int8.rs` does the same arithmetic on the host, bit for bit.
#include "kv_half.cuh"

constexpr u32 WHOLE_WARP = 0xffffffff;
constexpr float LARGEST_CODE = 127.0f;
// The bits of 2^-100. No head counts as smaller, so that the scale and its inverse are normal.
constexpr u32 LEAST_MAGNITUDE = 27 << 23;
constexpr u32 INFINITE_MAGNITUDE = 0x7f800000;
constexpr u32 NAN_BITS = 0x7fffffff;

// These order as the magnitudes do, with NaN above infinity.
__device__ inline u32 magnitude(float x) { return __float_as_uint(x) & 0x7fffffff; }

// A head with an infinity or a NaN gets zeros and a scale of NaN, so all of it comes back as NaN.
struct Quantizer {
    float scale, inverse;

    __device__ explicit Quantizer(u32 largest) {
        const bool is_finite = largest < INFINITE_MAGNITUDE;
        const float size = __uint_as_float(max(largest, LEAST_MAGNITUDE));
        scale = is_finite ? __fmul_rn(size, 1.0f / LARGEST_CODE) : __uint_as_float(NAN_BITS);
        inverse = is_finite ? __frcp_rn(scale) : 0.0f;
    }

    __device__ u32 code(float x) const { return __float2int_rn(__fmul_rn(x, inverse)) & 0xff; }

    __device__ u32 pair(float2 v) const { return code(v.x) | code(v.y) << 8; }
};

// The two lowest codes of a word, as f16 or bf16.
__device__ inline u32 dequantize_pair(u32 codes, float scale, bool is_bf16) {
    const auto value = [&](u32 code) { return __fmul_rn(float((signed char)code), scale); };
    return narrow({value(codes), value(codes >> 8)}, is_bf16);
}

// A thread's share of one head: every `lanes`th element or quad, from the `lane`th on.
struct HeadShare {
    Place head;
    u32 lane, lanes;
    // The elements in the head, or zero if the thread has no such unit.
    u32 elements;

    __device__ HeadShare() {}

    __device__ HeadShare(const Plan& plan, const ThreadWork& work, int n)
        : head(work.piece), lanes(plan.units_per_run.value) {
        lane = find_run(plan, work.unit(n), head);
        elements = work.has(n) ? plan.run.value : 0;
    }

    // The first element of the thread's `q`th quad.
    __device__ u32 quad(int q) const { return (lane + q * lanes) * QUAD; }
    __device__ bool has_quad(int q) const { return quad(q) < elements; }
};

// A thread with nothing to do gets work that has no units.
__device__ inline ThreadWork find_work_or_none(const Plan& plan) {
    await_earlier_kernels();
    ThreadWork work = {};
    if (!find_work(plan, UNITS_PER_THREAD, work)) work.end = 0;
    return work;
}

// Makes each of `largest` the largest among the lanes that share its head.
template <int COUNT>
__device__ void share_largest(const Plan& plan, u32 (&largest)[COUNT]) {
#pragma unroll 1
    for (u32 distance = plan.units_per_run.value / 2; distance > 0; distance /= 2) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
            largest[n] = max(largest[n], __shfl_xor_sync(WHOLE_WARP, largest[n], distance));
        }
    }
}

// For heads that are contiguous, aligned, and short enough for a warp's registers.
extern "C" __global__ void __launch_bounds__(THREADS) quantize_quads(const Plan plan) {
    const ThreadWork work = find_work_or_none(plan);
    HeadShare shares[UNITS_PER_THREAD];
    uint2 quads[UNITS_PER_THREAD][QUADS_PER_UNIT] = {};
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        const HeadShare share = shares[n] = HeadShare(plan, work, n);
#pragma unroll
        for (int q = 0; q < QUADS_PER_UNIT; ++q) {
            if (share.has_quad(q)) quads[n][q] = load<uint2>(share.head.src + 2 * share.quad(q));
        }
    }
    // The bits of f16 and bf16 order as their magnitudes too, so only the largest is widened.
    u32 largest[UNITS_PER_THREAD] = {};
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        const auto include = [&](u32 pair) {
            largest[n] = max(largest[n], max(pair & 0x7fff, pair >> 16 & 0x7fff));
        };
#pragma unroll
        for (int q = 0; q < QUADS_PER_UNIT; ++q) {
            include(quads[n][q].x);
            include(quads[n][q].y);
        }
    }
    share_largest(plan, largest);
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        const HeadShare& share = shares[n];
        const Quantizer quantizer(magnitude(widen(largest[n], plan.is_bf16).x));
        const auto pair = [&](u32 bits) { return quantizer.pair(widen(bits, plan.is_bf16)); };
#pragma unroll
        for (int q = 0; q < QUADS_PER_UNIT; ++q) {
            const u32 codes = pair(quads[n][q].x) | pair(quads[n][q].y) << 16;
            if (share.has_quad(q)) store(share.head.dst + share.quad(q), codes);
        }
        if (share.elements > 0 && share.lane == 0) {
            store(share.head.dst + share.elements, __float_as_uint(quantizer.scale));
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) dequantize_quads(const Plan plan) {
    const ThreadWork work = find_work_or_none(plan);
    HeadShare shares[UNITS_PER_THREAD];
    u32 quads[UNITS_PER_THREAD][QUADS_PER_UNIT] = {};
    float scales[UNITS_PER_THREAD] = {};
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        const HeadShare share = shares[n] = HeadShare(plan, work, n);
#pragma unroll
        for (int q = 0; q < QUADS_PER_UNIT; ++q) {
            if (share.has_quad(q)) quads[n][q] = load<u32>(share.head.src + share.quad(q));
        }
        if (share.elements > 0) scales[n] = load<float>(share.head.src + share.elements);
    }
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        const HeadShare& share = shares[n];
        const auto pair = [&](u32 two) { return dequantize_pair(two, scales[n], plan.is_bf16); };
#pragma unroll
        for (int q = 0; q < QUADS_PER_UNIT; ++q) {
            const uint2 quad = make_uint2(pair(quads[n][q]), pair(quads[n][q] >> 16));
            if (share.has_quad(q)) store(share.head.dst + 2 * share.quad(q), quad);
        }
    }
}

// How far an element is from the start of its f16 or bf16 head.
__device__ inline u64 element_offset(const Plan& plan, u32 element) {
    const u32 in_group = plan.elements.group.split(element);
    return element * plan.elements.group_bytes + in_group * plan.elements.bytes;
}

// For any other head. It is read twice, the second time from the cache.
extern "C" __global__ void __launch_bounds__(THREADS) quantize_elements(const Plan plan) {
    const ThreadWork work = find_work_or_none(plan);
#pragma unroll 1
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        const HeadShare share(plan, work, n);
        const auto value = [&](u32 element) {
            return widen(load<u16>(share.head.src + element_offset(plan, element)), plan.is_bf16).x;
        };
        u32 largest[1] = {};
#pragma unroll 1
        for (u32 element = share.lane; element < share.elements; element += share.lanes) {
            largest[0] = max(largest[0], magnitude(value(element)));
        }
        share_largest(plan, largest);
        if (share.elements == 0) continue;
        const Quantizer quantizer(largest[0]);
#pragma unroll 1
        for (u32 byte = share.lane; byte < share.elements + sizeof(float); byte += share.lanes) {
            const u32 bits = byte < share.elements
                                 ? quantizer.code(value(byte))
                                 : __float_as_uint(quantizer.scale) >> 8 * (byte - share.elements);
            store(share.head.dst + byte, u8(bits));
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) dequantize_elements(const Plan plan) {
    const ThreadWork work = find_work_or_none(plan);
#pragma unroll 1
    for (int n = 0; n < UNITS_PER_THREAD && work.has(n); ++n) {
        const HeadShare share(plan, work, n);
        u32 scale = 0;
#pragma unroll
        for (u32 byte = 0; byte < sizeof(float); ++byte) {
            scale |= u32(load<u8>(share.head.src + share.elements + byte)) << 8 * byte;
        }
#pragma unroll 1
        for (u32 element = share.lane; element < share.elements; element += share.lanes) {
            const u32 code = load<u8>(share.head.src + element);
            const u32 bits = dequantize_pair(code, __uint_as_float(scale), plan.is_bf16);
            store(share.head.dst + element_offset(plan, element), u16(bits));
        }
    }
}
