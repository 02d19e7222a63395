// How every KV kernel finds its data. `crates/anywarp-kv/src/engine/mod.rs` has the design and a
// worked example. `abi.rs` beside it mirrors these structs, and `kv_layout.cuh` asserts that.
//
// A transfer is a set of pieces, one for each combination of the outer axes. Only outer axes go
// through pointer tables and block lists. Inside a piece, an address is two inner axes and a
// position in a run that is contiguous on both sides.
//
// A unit is what a thread moves at once. A tile is the part of one piece that 2^tile_threads_log2
// neighbouring threads move, a few units each. All tiles have the same size, so each thread has the
// same amount of work, and it decodes the outer axes only once.
//
// Neighbouring tiles usually belong to one piece. When pieces share memory sectors, they are
// interleaved instead: 2^interleave_log2 neighbouring tiles are the same tile of as many pieces.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 THREADS = 256;
constexpr int MAX_OUTER = 10;
constexpr int INLINE_WORDS = 256;
// The units that a thread takes, when they are not squares.
constexpr int UNITS_PER_THREAD = 4;
// The bytes in a unit of the copying kernels.
constexpr u32 UNIT_BYTES = 16;
// Unaligned runs up to this long always go by words, so the host does not round them up to units.
constexpr u32 SHORT_RUN = 128;
// The elements in a row, in a column, and along each edge of a square.
constexpr int ROW = 8;
// The elements of int8 in a word, and the words that a thread takes of a contiguous head.
constexpr u32 QUAD = 4;
constexpr int QUADS_PER_UNIT = 2;
// The least that the memory system moves.
constexpr u32 SECTOR_BYTES = 32;
// How many tokens a warp takes side by side, when they share sectors.
constexpr u32 INTERLEAVED_TOKENS = 16;

// Division by multiplication, for dividends below 2^31.
struct Divisor {
    u32 value, magic, shift;

    // Returns the remainder, and leaves the quotient in `n`.
    __device__ u32 split(u32& n) const {
        const u32 quotient = (__umulhi(n, magic) + n) >> shift;
        const u32 remainder = n - quotient * value;
        n = quotient;
        return remainder;
    }
};

enum ListLocation : u32 { NOWHERE, IN_PLAN, IN_MEMORY_64, IN_MEMORY_32 };

// A list of integers. Short ones travel in the plan, which saves an allocation and an upload.
struct List {
    u64 address;
    ListLocation location;
    u32 first_word;
};

// What one step along an axis adds on one side: to the address, and to the place in the table.
struct AxisStride {
    u64 bytes;
    u32 entries;
    u32 unused;
};

// Tokens are counted in groups, which lie within one block on both sides.
struct Side {
    u64 base;
    List table;   // Addresses, added to `base`.
    List blocks;  // From a position in the transfer to a block.
    List slots;   // From a group, here one token, to its slot; negative for padding.
    AxisStride block;
    u64 group_bytes;
    Divisor groups_per_block;
    u32 first_group;
    u32 slot_count;
    u32 unused;
};

struct OuterAxis {
    Divisor extent;
    u32 scale_step;
    AxisStride src, dst;
};

struct InnerAxis {
    Divisor extent;
    u32 scale_step;
    u32 src_bytes, dst_bytes;
};

// Where the elements of an f16 or bf16 head are, for the kernels that convert it to or from int8.
struct ElementAxis {
    Divisor group;  // Element i is in group i / group.
    u32 unused;
    u64 bytes, group_bytes;
};

struct Plan {
    Side src, dst;
    OuterAxis outer[MAX_OUTER];
    InnerAxis inner[2];
    ElementAxis elements;
    Divisor units_per_run, tiles_per_piece;
    Divisor run;  // Bytes for a copy, elements for a conversion.
    u32 outer_rank, group_axis;
    u32 pieces, units_per_piece, bytes_per_piece;
    u32 tile_threads_log2, interleave_log2;
    u32 rounds;                // How many tiles each thread of the throttled kernel works on.
    u32 src_pitch, dst_pitch;  // Between the rows of a square, or the elements of a column.
    u32 is_bf16, is_e5m2;
    u32 unused;
    u64 scales;
    u64* error_word;  // Where to report a slot that is past the end of its cache,
    u64 error_code;   // and what to write there.
    u64 words[INLINE_WORDS];
};

#include "kv_layout.cuh"

// Where a tile's piece starts, or where one of its units does.
struct Place {
    u64 src, dst;
    u32 scale;
};

// A kernel may start before the one that writes its input has ended, so no load may promise that
// its memory is constant, as `__ldg` would.
template <class T>
__device__ T load(u64 address) {
    return __ldca(reinterpret_cast<const T*>(address));
}

template <class T>
__device__ void store(u64 address, T value) {
    // A plain store through an address that came from an integer would be a slower, generic one.
    __stwb(reinterpret_cast<T*>(address), value);
}

// Every thread comes here first, since the host launches all these kernels early.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// An entry of a table of buffers or a list of blocks, which the host always gives in 64 bits.
__device__ inline u64 entry(const Plan& plan, const List& list, u32 i) {
    if (list.location == IN_PLAN) return plan.words[list.first_word + i];
    return load<u64>(list.address + 8 * u64(i));
}

// Slots are always in memory.
__device__ inline long long slot_at(const List& slots, u32 i) {
    if (slots.location == IN_MEMORY_32) return load<int>(slots.address + 4 * u64(i));
    return load<long long>(slots.address + 8 * u64(i));
}

// Adds the start of `group` to `address`. Returns false if the group is to be skipped.
template <bool TAKES_SLOTS>
__device__ bool find_group(const Plan& plan, const Side& side, u32 group, u32 table_entry,
                           u64& address) {
    u32 block = side.first_group + group;
    if (TAKES_SLOTS && side.slots.location != NOWHERE) {
        const long long slot = slot_at(side.slots, block);
        if (slot < 0) return false;
        if (slot >= side.slot_count) {
            atomicCAS(plan.error_word, 0, plan.error_code);
            return false;
        }
        block = u32(slot);
    }
    address += side.groups_per_block.split(block) * side.group_bytes;
    if (side.blocks.location != NOWHERE) block = u32(entry(plan, side.blocks, block));
    address += block * side.block.bytes;
    if (side.table.location != NOWHERE) {
        address += entry(plan, side.table, table_entry + block * side.block.entries);
    }
    return true;
}

template <bool TAKES_SLOTS>
__device__ bool find_piece(const Plan& plan, u32 piece, Place& place) {
    place = {plan.src.base, plan.dst.base, 0};
    u32 src_entry = 0, dst_entry = 0, group = 0;
#pragma unroll 1
    for (u32 a = 0; a < plan.outer_rank; ++a) {
        const OuterAxis& axis = plan.outer[a];
        const u32 i = axis.extent.split(piece);
        place.src += i * axis.src.bytes;
        place.dst += i * axis.dst.bytes;
        place.scale += i * axis.scale_step;
        src_entry += i * axis.src.entries;
        dst_entry += i * axis.dst.entries;
        if (a == plan.group_axis) group = i;
    }
    const bool readable = find_group<TAKES_SLOTS>(plan, plan.src, group, src_entry, place.src);
    const bool writable = find_group<TAKES_SLOTS>(plan, plan.dst, group, dst_entry, place.dst);
    return readable && writable;
}

// Moves `place` from a piece to one of its runs.
__device__ inline void enter_run(const Plan& plan, u32 run, Place& place) {
    const InnerAxis &fast = plan.inner[0], &slow = plan.inner[1];
    const u32 i = fast.extent.split(run);
    place.src += u64(i) * fast.src_bytes + u64(run) * slow.src_bytes;
    place.dst += u64(i) * fast.dst_bytes + u64(run) * slow.dst_bytes;
    place.scale += i * fast.scale_step + run * slow.scale_step;
}

// Moves `place` from a piece to the run that holds `unit`, and returns the unit's number there.
__device__ inline u32 find_run(const Plan& plan, u32 unit, Place& place) {
    const u32 in_run = plan.units_per_run.split(unit);
    enter_run(plan, unit, place);
    return in_run;
}

// The units that one thread moves: every `tile_threads`th of its piece, from `first` to `end`.
struct ThreadWork {
    Place piece;
    u32 first, tile_threads, end;

    __device__ u32 tile_rank() const { return threadIdx.x & (tile_threads - 1); }
    __device__ u32 unit(int n) const { return first + n * tile_threads; }
    __device__ bool has(int n) const { return unit(n) < end; }
};

// Finds this thread's part, of up to `units` units, of the work of `block`. Returns false if its
// tile has nothing to do. A kernel that is never given slots compiles sooner without them.
template <bool TAKES_SLOTS = true>
__device__ bool find_work(const Plan& plan, u32 units, ThreadWork& work, u32 block = blockIdx.x) {
    const u32 number =
        block * (THREADS >> plan.tile_threads_log2) + (threadIdx.x >> plan.tile_threads_log2);
    u32 piece_set = number >> plan.interleave_log2;
    const u32 tile = plan.tiles_per_piece.split(piece_set);
    const u32 piece =
        piece_set << plan.interleave_log2 | (number & ((1u << plan.interleave_log2) - 1));
    work.tile_threads = 1u << plan.tile_threads_log2;
    work.first = tile * work.tile_threads * units + work.tile_rank();
    work.end = plan.units_per_piece;
    return piece < plan.pieces && find_piece<TAKES_SLOTS>(plan, piece, work.piece);
}
