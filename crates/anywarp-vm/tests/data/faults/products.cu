// Mistakes with `wgmma`, which may use its operands and accumulators until the wait that covers it.
#include "pair.cuh"

#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define FENCE() PTX("wgmma.fence.sync.aligned;")
#define COMMIT() PTX("wgmma.commit_group.sync.aligned;")
#define WAIT(groups) PTX("wgmma.wait_group.sync.aligned " #groups ";")

// d += A * B, where A has 64 rows and B has 8. The second form takes A from four registers.
#define MMA_WITH(a_text, tail, d, b, ...)                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, " a_text     \
               ", %4, 1, 1, 1, " tail ";"                                                        \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(describe(b)), __VA_ARGS__ \
               : "memory")
#define MMA(d, a, b) MMA_WITH("%5", "0, 0", d, b, "l"(describe(a)))
#define MMA_RS(d, a, b) MMA_WITH("{%5, %6, %7, %8}", "0", d, b, "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))

// 64 rows of 32 bytes, in core matrices with no swizzle.
struct Tile {
  uint4 pieces[128];

  __device__ void fill(unsigned t, unsigned value) {
    pieces[t % 128] = {value, value, value, value};
    PTX("fence.proxy.async;");
  }
};

__device__ __forceinline__ unsigned long long describe(Tile& tile) {
  return (in_shared(&tile) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32;
}

// Declares two filled tiles, and the accumulators.
#define SET_UP()           \
  __shared__ Tile x, y;    \
  float d[4] = {};         \
  if (t < 128) {           \
    x.fill(t, 0x3c003c00); \
    y.fill(t, 0x40004000); \
  }                        \
  __syncthreads();         \
  pin(d)

// Keeps the compiler from moving uses of the accumulators across a fence or a wait.
__device__ __forceinline__ void pin(float (&d)[4]) {
  asm volatile("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory");
}

#define STORE(d) pin(d); as<float4>(m)[t] = {d[0], d[1], d[2], d[3]}

__device__ __forceinline__ void arrive(unsigned long long* barrier) {
  PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(in_shared(barrier)));
}

__device__ __forceinline__ void await(unsigned long long* barrier, unsigned parity) {
  PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }",
      "r"(in_shared(barrier)), "r"(parity));
}

// Registers

PAIR(race, accumulator_read_with_no_wait, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  if (!F) WAIT(0);
  STORE(d);  // !
}

PAIR(race, product_in_no_group, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, x, y);  // !
  if (!F) COMMIT();
  WAIT(0);
  STORE(d);  // !
}

PAIR(race, accumulator_of_the_newest_group, 2, 256) {
  SET_UP();
  float e[4] = {};
  pin(e);
  FENCE();
  MMA(d, x, y);
  COMMIT();
  MMA(e, y, x);  // !
  COMMIT();
  WAIT(1);
  pin(d);
  m[(b * 256 + t) * 2] = F ? e[1] * 2 : d[1] * 2;  // !
  WAIT(0);
}

PAIR(race, a_registers_loaded_too_soon, 1, 128) {
  SET_UP();
#pragma unroll 1
  for (unsigned k = 0; k < m[1024] + 3; k++) {
    uint4 a = as<uint4>(m)[512 + k * 128 + t];  // !
    FENCE();
    MMA_RS(d, a, y);  // !
    COMMIT();
    if (F) WAIT(1);
    else WAIT(0);
  }
  WAIT(0);
  STORE(d);
}

PAIR(race, no_first_fence, 1, 128) {
  SET_UP();
  if (!F) FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

PAIR(race, no_fence_after_scaling, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, x, y);
  COMMIT();
  WAIT(0);
  pin(d);
  d[2] *= 3;  // !
  pin(d);
  if (!F) FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

PAIR(race, fence_before_the_load, 1, 128) {
  SET_UP();
  FENCE();
  uint4 a = as<uint4>(m)[512 + t];  // !
  if (!F) FENCE();
  MMA_RS(d, a, y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

// With nothing pinned, the compiler copies accumulators in flight and sets them after the fence.
CLEAN(one_fence_for_a_loop, 1, 128) {
  SET_UP();
  float e[4] = {};
  FENCE();
  for (unsigned k = 0; k < m[1024] + 7; k++) {
    MMA(e, x, y);
    COMMIT();
    WAIT(1);
  }
  WAIT(0);
  STORE(e);
}

// Triton adds up fp8 products in this way.
CLEAN(sum_before_the_commit, 1, 128) {
  SET_UP();
  float sum = m[1024];
  FENCE();
  MMA(d, x, y);
  asm volatile("add.f32 %0, %0, %1;" : "+f"(sum) : "f"(d[0]));
  COMMIT();
  WAIT(0);
  m[t] = sum;
}

// Shared memory

PAIR(race, no_barrier_before_the_product, 1, 128) {
  SET_UP();
  x.pieces[127 - t].x = 0;  // !
  PTX("fence.proxy.async;");
  if (!F) __syncthreads();
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

PAIR(race, operand_written_after_only_a_barrier, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  if (!F) WAIT(0);
  __syncthreads();
  if (t == 77) y.pieces[15].w = 0;  // !
  WAIT(0);
  STORE(d);
}

// B has only 16 pieces.
CLEAN(write_beside_an_operand, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, x, y);
  COMMIT();
  if (t >= 16) y.pieces[t].x = 0;
  WAIT(0);
  STORE(d);
}

PAIR(race, copy_into_the_stage_in_flight, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, x, x);
  COMMIT();
  MMA(d, y, y);  // !
  COMMIT();
  WAIT(1);
  __syncthreads();
  PTX("cp.async.cg.shared.global [%0], [%1], 16;", "r"(in_shared(&(F ? y : x).pieces[t])), "l"(m + 1024));  // !
  PTX("cp.async.wait_all;");
  WAIT(0);
  STORE(d);
}

PAIR(race, other_warpgroup_has_not_waited, 1, 256) {
  SET_UP();
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  if (F) __syncthreads();
  WAIT(0);
  if (!F) __syncthreads();
  if (t == 255) y.pieces[0].x = 0;  // !
  STORE(d);
}

// As in CUTLASS, one thread frees the stage for its whole warpgroup.
PAIR(race, stage_freed_before_the_wait, 2, 256) {
  __shared__ unsigned long long full, empty;
  if (t == 0) {
    PTX("mbarrier.init.shared.b64 [%0], 128;", "r"(in_shared(&full)));
    PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(in_shared(&empty)));
  }
  SET_UP();
#pragma unroll 1
  for (unsigned k = 0; k < 4; k++) {
    if (t < 128) {
      await(&empty, k % 2 ^ 1);
      x.pieces[t].y = k;  // !
      PTX("fence.proxy.async;");
      arrive(&full);
    } else {
      await(&full, k % 2);
      FENCE();
      MMA(d, x, y);  // !
      COMMIT();
      if (!F) WAIT(0);
      if (t == 200) arrive(&empty);
      WAIT(0);
    }
  }
  if (b == 0) { STORE(d); }
}

PAIR(out_of_bounds, operand_past_its_array, 1, 128) {
  SET_UP();
  FENCE();
  MMA(d, *as<Tile>(x.pieces + F), y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

// A has rows that nothing wrote, and the twin throws their results away.
PAIR(uninitialised, unwritten_rows, 1, 128) {
  SET_UP();
  __shared__ Tile part;
  if (t < 96) part.fill(t, 0);
  __syncthreads();
  FENCE();
  MMA(d, part, y);  // !
  COMMIT();
  WAIT(0);
  if (t < 96 + F) { STORE(d); }
}

// Threads

PAIR(deadlock, warp_left_out, 1, 128) {
  SET_UP();
  if (F && t >= 96) return;
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

// Proxies

PAIR(race, operand_with_no_proxy_fence, 1, 128) {
  SET_UP();
  x.pieces[127 - t].x = 0;  // !
  if (!F) PTX("fence.proxy.async;");
  __syncthreads();
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  WAIT(0);
  STORE(d);
}

PAIR(race, operand_still_being_loaded, 1, 128) {
  __shared__ unsigned long long full;
  if (t == 0) PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(in_shared(&full)));
  SET_UP();
  if (t == 0) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 2048;", "r"(in_shared(&full)));
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 2048, [%2];",  // !
        "r"(in_shared(&x)), "l"(m + 1024), "r"(in_shared(&full)));
  }
  __syncthreads();
  if (!F) await(&full, 0);
  FENCE();
  MMA(d, x, y);  // !
  COMMIT();
  WAIT(0);
  await(&full, 0);
  STORE(d);
}

// On a GPU, a shared address is small enough for this, even where `mapa` has taken it.
CLEAN(descriptor_from_an_unmasked_address, 1, 128) {
  SET_UP();
  unsigned mapped;
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(mapped) : "r"(in_shared(&x)));
  FENCE();
  MMA_WITH("%5", "0, 0", d, y, "l"(in_shared(&x) >> 4 | 8ull << 16 | 16ull << 32));
  COMMIT();
  WAIT(0);
  pin(d);
  if (d[3] != 32 || mapped != in_shared(&x)) __trap();
}
