// Copies runs of bytes, 16 to a unit.
//
// Tables may live on the device, where the host cannot see how their pointers are aligned, so
// each tile of `copy_runs` chooses its own way. None touches a byte outside its runs. All issue a
// thread's loads before its stores, to keep the memory system full.
#include "kv_plan.cuh"

__device__ inline void copy_aligned(const Plan& plan, const ThreadWork& work) {
    uint4 data[UNITS_PER_THREAD];
    u64 targets[UNITS_PER_THREAD];
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        Place run = work.piece;
        const u32 offset = find_run(plan, work.unit(n), run) * UNIT_BYTES;
        targets[n] = run.dst + offset;
        if (work.has(n)) data[n] = load<uint4>(run.src + offset);
    }
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD; ++n) {
        if (work.has(n)) store(targets[n], data[n]);
    }
}

// Takes the piece's runs as one row of words, and deals the tile's part of that among its threads.
template <class Word, int BATCH>
__device__ void copy_words(const Plan& plan, const ThreadWork& work) {
    const u32 step = work.tile_threads * sizeof(Word);
    const u32 start =
        (work.first - work.tile_rank()) * UNIT_BYTES + work.tile_rank() * sizeof(Word);
    const u32 end = plan.bytes_per_piece;
#pragma unroll 1
    for (u32 word = 0; word < UNITS_PER_THREAD * UNIT_BYTES / sizeof(Word); word += BATCH) {
        const u32 at = start + word * step;
        if (at >= end) return;
        Word data[BATCH] = {};
        u64 targets[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; ++n) {
            Place place = work.piece;
            u32 run = at + n * step;
            const u32 offset = plan.run.split(run);
            enter_run(plan, run, place);
            targets[n] = place.dst + offset;
            if (at + n * step < end) data[n] = load<Word>(place.src + offset);
        }
#pragma unroll
        for (int n = 0; n < BATCH; ++n) {
            if (at + n * step < end) store(targets[n], data[n]);
        }
    }
}

// A unit of a run with any alignment.
//
// The run's body is the longest span of aligned stores that can be built from aligned words of
// the source without reading past its ends. Each unit has one of those stores, if there are
// enough. The few bytes before and after the body are dealt out among the units.
struct Shifted {
    Place run;
    u32 index, skew, body_start, body_bytes;

    __device__ Shifted(const Plan& plan, const ThreadWork& work, int n) : run(work.piece) {
        index = find_run(plan, work.unit(n), run);
        skew = u32(run.src - run.dst) % 4;
        body_start = skew + u32(-run.dst - skew) % UNIT_BYTES;
        const u32 outside = body_start + -skew % 4;
        body_bytes = (max(plan.run.value, outside) - outside) / UNIT_BYTES * UNIT_BYTES;
    }

    __device__ bool is_in_body() const { return index * UNIT_BYTES < body_bytes; }
    __device__ u32 offset() const { return body_start + index * UNIT_BYTES; }

    // The place in the run of the `i`th byte that is outside the body.
    __device__ u32 odd_byte(u32 i) const { return i < body_start ? i : i + body_bytes; }

    __device__ void copy_odd_bytes(const Plan& plan) const {
#pragma unroll 1
        for (u32 i = index; odd_byte(i) < plan.run.value; i += plan.units_per_run.value) {
            store(run.dst + odd_byte(i), load<u8>(run.src + odd_byte(i)));
        }
    }
};

// Takes two units at a time: more would raise the register count for aligned copies too.
__device__ inline void copy_shifted(const Plan& plan, const ThreadWork& work) {
    constexpr int BATCH = 2;
#pragma unroll 1
    for (int first = 0; first < UNITS_PER_THREAD && work.has(first); first += BATCH) {
        u32 words[BATCH][5], shifts[BATCH];
        u64 targets[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; ++n) {
            const Shifted unit(plan, work, first + n);
            const u64 source = unit.run.src + (unit.offset() - unit.skew);
            const bool moves = work.has(first + n) && unit.is_in_body();
            targets[n] = moves ? unit.run.dst + unit.offset() : 0;
            shifts[n] = 8 * unit.skew;
#pragma unroll
            for (int w = 0; w < 5; ++w) {
                words[n][w] = moves && (w < 4 || unit.skew) ? load<u32>(source + 4 * w) : 0;
            }
        }
#pragma unroll
        for (int n = 0; n < BATCH; ++n) {
            const auto word = [&](int w) {
                return __funnelshift_r(words[n][w], words[n][w + 1], shifts[n]);
            };
            if (targets[n]) store(targets[n], make_uint4(word(0), word(1), word(2), word(3)));
        }
    }
#pragma unroll 1
    for (int n = 0; n < UNITS_PER_THREAD && work.has(n); ++n) {
        Shifted(plan, work, n).copy_odd_bytes(plan);
    }
}

__device__ inline void prefetch(u64 address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Unaligned copies have registers for only some of a thread's units, so L2 starts on all of them.
// L2 also gets the sectors that will be written in part, which are slow to merge with memory later.
__device__ inline void prefetch_work(const Plan& plan, const ThreadWork& work) {
    const bool is_long = plan.run.value > SHORT_RUN;
    const bool has_gaps = plan.inner[0].dst_bytes != plan.run.value;
    if (!is_long && !has_gaps) return;
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD && work.has(n); ++n) {
        Place run = work.piece;
        const u32 index = find_run(plan, work.unit(n), run);
        if (is_long) prefetch(run.src + index * UNIT_BYTES);
        const u64 end = run.dst + plan.run.value;
        if (!has_gaps) continue;
        if (index == 0 && run.dst % SECTOR_BYTES) prefetch(run.dst);
        if (index == plan.units_per_run.value - 1 && end % SECTOR_BYTES) prefetch(end - 1);
    }
}

// Five blocks keep an SM's share of the memory system busy, and sm_75 has room for only four.
#if __CUDA_ARCH__ > 750
constexpr int BLOCKS_PER_SM = 5;
#else
constexpr int BLOCKS_PER_SM = 4;
#endif

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) copy_runs(const Plan plan) {
    await_earlier_kernels();
    ThreadWork work;
    if (!find_work(plan, UNITS_PER_THREAD, work)) return;
    const u32 low_bits = u32(work.piece.src) | u32(work.piece.dst) | plan.run.value |
                         plan.inner[0].src_bytes | plan.inner[0].dst_bytes |
                         plan.inner[1].src_bytes | plan.inner[1].dst_bytes;
    if (low_bits % UNIT_BYTES == 0) return copy_aligned(plan, work);
    prefetch_work(plan, work);
    // Narrow words cost more for each byte than shifts do, but nothing more at the ends of a run.
    if (low_bits % 8 == 0) return copy_words<uint2, 4>(plan, work);
    const u32 bytes = plan.run.value;
    if (low_bits % 4 == 0 && bytes <= 2 * SHORT_RUN) return copy_words<u32, 8>(plan, work);
    if (bytes > SHORT_RUN) return copy_shifted(plan, work);
    if (low_bits % 2 == 0) return copy_words<u16, 8>(plan, work);
    copy_words<u8, 8>(plan, work);
}

// These two are for runs that the host knows to be aligned, as most are. They compile far sooner
// than `copy_runs`.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    copy_aligned_runs(const Plan plan) {
    await_earlier_kernels();
    ThreadWork work;
    if (find_work<false>(plan, UNITS_PER_THREAD, work)) copy_aligned(plan, work);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    copy_aligned_slots(const Plan plan) {
    await_earlier_kernels();
    ThreadWork work;
    if (find_work(plan, UNITS_PER_THREAD, work)) copy_aligned(plan, work);
}

// Copies aligned runs over the bus with a few blocks, each of which does the work of many. More
// would go no faster, and their accesses would queue up in front of other kernels'.
extern "C" __global__ void __launch_bounds__(THREADS) copy_runs_throttled(const Plan plan) {
    await_earlier_kernels();
#pragma unroll 1
    for (u32 round = 0; round < plan.rounds; ++round) {
        ThreadWork work;
        const u32 block = round * gridDim.x + blockIdx.x;
        if (find_work(plan, UNITS_PER_THREAD, work, block)) copy_aligned(plan, work);
    }
}
