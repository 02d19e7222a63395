// Copies between layouts whose contiguous axes differ, by the size of an element.
#include "kv_square.cuh"

template <int SIZE>
__device__ void transpose(const Plan& plan) {
    transpose_squares<SIZE, SIZE>(plan, [](Row<SIZE> row, u32) { return row; });
}

extern "C" __global__ void __launch_bounds__(THREADS) transpose_1(const Plan plan) {
    transpose<1>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) transpose_2(const Plan plan) {
    transpose<2>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) transpose_4(const Plan plan) {
    transpose<4>(plan);
}

// Where there are no squares, as with single tokens, a unit is a row on one side and a column of
// separate elements on the other.
template <class Element>
union Column {
    Row<sizeof(Element)> row;
    Element elements[ROW];
};

constexpr u32 WARP = 32, WHOLE_WARP = 0xffffffff;
// When pieces are interleaved, a warp has the same tile of each of several tokens.
constexpr u32 LANES = WARP / INTERLEAVED_TOKENS;

// Whether most of the warp's tokens follow one another, and so share their sectors.
__device__ inline bool are_neighbours(u64 address, u32 size, bool has_token) {
    const bool is_followed = __shfl_down_sync(WHOLE_WARP, address, LANES) == address + size;
    return __popc(__ballot_sync(WHOLE_WARP, has_token && is_followed)) >= WARP / 2;
}

// Moves scattered tokens one after another, each by the whole warp. Every element is then in a
// sector of its own, and memory serves those best when neighbours are asked for together.
template <class Element>
__device__ void move_tokens_in_turn(const Plan& plan, const ThreadWork& work, bool has_token) {
    constexpr int BATCH = 8;
    constexpr u32 TILE_ELEMENTS = LANES * UNITS_PER_THREAD * ROW;
    const u32 present = __ballot_sync(WHOLE_WARP, has_token);
#pragma unroll 1
    for (u32 element = threadIdx.x % WARP; element < TILE_ELEMENTS; element += WARP) {
        const u32 unit = work.first - work.tile_rank() + element / ROW;
        Place at = {u64(plan.src_pitch) * (element % ROW), u64(plan.dst_pitch) * (element % ROW)};
        find_run(plan, unit, at);
        const auto moves = [&](u32 lane) { return (present >> lane & 1) && unit < work.end; };
#pragma unroll 1
        for (u32 first = 0; first < WARP; first += BATCH * LANES) {
            Element data[BATCH];
#pragma unroll
            for (int n = 0; n < BATCH; ++n) {
                const u64 piece = __shfl_sync(WHOLE_WARP, work.piece.src, first + n * LANES);
                if (moves(first + n * LANES)) data[n] = load<Element>(piece + at.src);
            }
#pragma unroll
            for (int n = 0; n < BATCH; ++n) {
                const u64 piece = __shfl_sync(WHOLE_WARP, work.piece.dst, first + n * LANES);
                if (moves(first + n * LANES)) store(piece + at.dst, data[n]);
            }
        }
    }
}

template <class Element, bool GATHERS>
__device__ void move_columns(const Plan& plan) {
    await_earlier_kernels();
    ThreadWork work = {};
    const bool has_token = find_work(plan, UNITS_PER_THREAD, work);
    const u64 apart = GATHERS ? work.piece.src : work.piece.dst;
    if (plan.interleave_log2 > 0 && !are_neighbours(apart, sizeof(Element), has_token)) {
        return move_tokens_in_turn<Element>(plan, work, has_token);
    }
    if (!has_token) return;
    Column<Element> columns[UNITS_PER_THREAD];
    u64 targets[UNITS_PER_THREAD];
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD && work.has(n); ++n) {
        Place at = work.piece;
        find_run(plan, work.unit(n), at);
        targets[n] = at.dst;
        if (!GATHERS) columns[n].row = Row<sizeof(Element)>::read(at.src);
#pragma unroll
        for (int e = 0; GATHERS && e < ROW; ++e) {
            columns[n].elements[e] = load<Element>(at.src + u64(plan.src_pitch) * e);
        }
    }
#pragma unroll
    for (int n = 0; n < UNITS_PER_THREAD && work.has(n); ++n) {
        if (GATHERS) columns[n].row.write(targets[n]);
#pragma unroll
        for (int e = 0; !GATHERS && e < ROW; ++e) {
            store(targets[n] + u64(plan.dst_pitch) * e, columns[n].elements[e]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) gather_1(const Plan plan) {
    move_columns<u8, true>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) gather_2(const Plan plan) {
    move_columns<u16, true>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter_1(const Plan plan) {
    move_columns<u8, false>(plan);
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter_2(const Plan plan) {
    move_columns<u16, false>(plan);
}
