// Transposes 8 by 8 squares in registers, for layouts that disagree on which axis is contiguous.
// The host chooses these kernels only when every row is aligned to its size.
#pragma once

#include "kv_plan.cuh"

// Eight neighbouring elements of SIZE bytes each.
template <int SIZE>
struct Row {
    static constexpr int PER_WORD = 4 / SIZE;
    u32 words[ROW / PER_WORD];

    __device__ static Row read(u64 address) {
        Row row;
        if constexpr (SIZE == 1) {
            const uint2 v = load<uint2>(address);
            row = {{v.x, v.y}};
        } else {
#pragma unroll
            for (int w = 0; w < 2 * SIZE; w += 4) {
                const uint4 v = load<uint4>(address + 4 * w);
                row.words[w] = v.x;
                row.words[w + 1] = v.y;
                row.words[w + 2] = v.z;
                row.words[w + 3] = v.w;
            }
        }
        return row;
    }

    __device__ void write(u64 address) const {
        if constexpr (SIZE == 1) {
            store(address, make_uint2(words[0], words[1]));
        } else {
#pragma unroll
            for (int w = 0; w < 2 * SIZE; w += 4) {
                store(address + 4 * w,
                      make_uint4(words[w], words[w + 1], words[w + 2], words[w + 3]));
            }
        }
    }

    // Element `c` of each of eight rows.
    __device__ static Row column(const Row* rows, int c) {
        const int at = c / PER_WORD, in_word = c % PER_WORD;
        Row column;
#pragma unroll
        for (int w = 0; w < 2 * SIZE; ++w) {
            const Row* from = rows + w * PER_WORD;
            if constexpr (SIZE == 4) {
                column.words[w] = from[0].words[at];
            } else if constexpr (SIZE == 2) {
                const u32 halves = in_word ? 0x7632 : 0x5410;
                column.words[w] = __byte_perm(from[0].words[at], from[1].words[at], halves);
            } else {
                const u32 bytes = 0x40 + 0x11 * in_word;
                const u32 low = __byte_perm(from[0].words[at], from[1].words[at], bytes);
                const u32 high = __byte_perm(from[2].words[at], from[3].words[at], bytes);
                column.words[w] = __byte_perm(low, high, 0x5410);
            }
        }
        return column;
    }
};

// Moves one square for each unit. `convert` takes a Row<FROM> and its scale's index to a Row<TO>.
template <int FROM, int TO, class Convert>
__device__ void transpose_squares(const Plan& plan, Convert convert) {
    await_earlier_kernels();
    ThreadWork work;
    if (!find_work(plan, 1, work) || !work.has(0)) return;
    Place square = work.piece;
    find_run(plan, work.unit(0), square);
    Row<FROM> loaded[ROW];
    Row<TO> rows[ROW];
#pragma unroll
    for (int r = 0; r < ROW; ++r) {
        loaded[r] = Row<FROM>::read(square.src + u64(plan.src_pitch) * r);
    }
#pragma unroll
    for (int r = 0; r < ROW; ++r) rows[r] = convert(loaded[r], square.scale);
#pragma unroll
    for (int c = 0; c < ROW; ++c) {
        Row<TO>::column(rows, c).write(square.dst + u64(plan.dst_pitch) * c);
    }
}
