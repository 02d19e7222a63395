// The numbers that the KV kernels and their Rust host code must agree on. nvcc checks them against
// `kv_plan.cuh`, which includes this file. `crates/anywarp-kv/src/engine/abi/tests.rs` checks the
// same lines against the Rust definitions, and prints the lines that it expects when they differ.
#pragma once

#include <cstddef>

#define ASSERT_FIELD(type, field, offset, size) \
    static_assert(offsetof(type, field) == offset && sizeof(type::field) == size)

static_assert(THREADS == 256);
static_assert(MAX_OUTER == 10);
static_assert(INLINE_WORDS == 256);
static_assert(UNITS_PER_THREAD == 4);
static_assert(UNIT_BYTES == 16);
static_assert(SHORT_RUN == 128);
static_assert(ROW == 8);
static_assert(QUAD == 4);
static_assert(QUADS_PER_UNIT == 2);
static_assert(SECTOR_BYTES == 32);
static_assert(INTERLEAVED_TOKENS == 16);
static_assert(NOWHERE == 0);
static_assert(IN_PLAN == 1);
static_assert(IN_MEMORY_64 == 2);
static_assert(IN_MEMORY_32 == 3);

static_assert(sizeof(Divisor) == 12);
ASSERT_FIELD(Divisor, value, 0, 4);
ASSERT_FIELD(Divisor, magic, 4, 4);
ASSERT_FIELD(Divisor, shift, 8, 4);

static_assert(sizeof(List) == 16);
ASSERT_FIELD(List, address, 0, 8);
ASSERT_FIELD(List, location, 8, 4);
ASSERT_FIELD(List, first_word, 12, 4);

static_assert(sizeof(AxisStride) == 16);
ASSERT_FIELD(AxisStride, bytes, 0, 8);
ASSERT_FIELD(AxisStride, entries, 8, 4);
ASSERT_FIELD(AxisStride, unused, 12, 4);

static_assert(sizeof(Side) == 104);
ASSERT_FIELD(Side, base, 0, 8);
ASSERT_FIELD(Side, table, 8, 16);
ASSERT_FIELD(Side, blocks, 24, 16);
ASSERT_FIELD(Side, slots, 40, 16);
ASSERT_FIELD(Side, block, 56, 16);
ASSERT_FIELD(Side, group_bytes, 72, 8);
ASSERT_FIELD(Side, groups_per_block, 80, 12);
ASSERT_FIELD(Side, first_group, 92, 4);
ASSERT_FIELD(Side, slot_count, 96, 4);
ASSERT_FIELD(Side, unused, 100, 4);

static_assert(sizeof(OuterAxis) == 48);
ASSERT_FIELD(OuterAxis, extent, 0, 12);
ASSERT_FIELD(OuterAxis, scale_step, 12, 4);
ASSERT_FIELD(OuterAxis, src, 16, 16);
ASSERT_FIELD(OuterAxis, dst, 32, 16);

static_assert(sizeof(InnerAxis) == 24);
ASSERT_FIELD(InnerAxis, extent, 0, 12);
ASSERT_FIELD(InnerAxis, scale_step, 12, 4);
ASSERT_FIELD(InnerAxis, src_bytes, 16, 4);
ASSERT_FIELD(InnerAxis, dst_bytes, 20, 4);

static_assert(sizeof(ElementAxis) == 32);
ASSERT_FIELD(ElementAxis, group, 0, 12);
ASSERT_FIELD(ElementAxis, unused, 12, 4);
ASSERT_FIELD(ElementAxis, bytes, 16, 8);
ASSERT_FIELD(ElementAxis, group_bytes, 24, 8);

static_assert(sizeof(Plan) == 2928);
ASSERT_FIELD(Plan, src, 0, 104);
ASSERT_FIELD(Plan, dst, 104, 104);
ASSERT_FIELD(Plan, outer, 208, 480);
ASSERT_FIELD(Plan, inner, 688, 48);
ASSERT_FIELD(Plan, elements, 736, 32);
ASSERT_FIELD(Plan, units_per_run, 768, 12);
ASSERT_FIELD(Plan, tiles_per_piece, 780, 12);
ASSERT_FIELD(Plan, run, 792, 12);
ASSERT_FIELD(Plan, outer_rank, 804, 4);
ASSERT_FIELD(Plan, group_axis, 808, 4);
ASSERT_FIELD(Plan, pieces, 812, 4);
ASSERT_FIELD(Plan, units_per_piece, 816, 4);
ASSERT_FIELD(Plan, bytes_per_piece, 820, 4);
ASSERT_FIELD(Plan, tile_threads_log2, 824, 4);
ASSERT_FIELD(Plan, interleave_log2, 828, 4);
ASSERT_FIELD(Plan, rounds, 832, 4);
ASSERT_FIELD(Plan, src_pitch, 836, 4);
ASSERT_FIELD(Plan, dst_pitch, 840, 4);
ASSERT_FIELD(Plan, is_bf16, 844, 4);
ASSERT_FIELD(Plan, is_e5m2, 848, 4);
ASSERT_FIELD(Plan, unused, 852, 4);
ASSERT_FIELD(Plan, scales, 856, 8);
ASSERT_FIELD(Plan, error_word, 864, 8);
ASSERT_FIELD(Plan, error_code, 872, 8);
ASSERT_FIELD(Plan, words, 880, 2048);
