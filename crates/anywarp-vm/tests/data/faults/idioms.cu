// Idioms that break only the letter of the model. Each twin is an idiom, which the default level
// accepts and `all` reports. Its faulty kernel is the nearest real bug, which both must find.
#include <cuda_bf16.h>

#include "pair.cuh"

// ---- A plain load that seeds a compare-and-swap loop.

#define SWAP_UNTIL(old, next) do { guess = old; old = atomicCAS(m, guess, next); } while (old != guess)

PAIR(race, swap_that_is_not_retried, 2, 32) {
  unsigned guess, old = m[0];  // !
  if (F) atomicCAS(m, old, old + 1); else SWAP_UNTIL(old, guess + 1);  // !
}

PAIR(race, swap_of_a_stale_sum, 2, 32) {
  unsigned guess, old = m[0], first = old;  // !
  SWAP_UNTIL(old, (F ? first : guess) + 1);  // !
}

PAIR(race, seed_taken_for_the_result, 2, 32) {
  unsigned guess, old = m[0], first = old;  // !
  SWAP_UNTIL(old, guess + 1);  // !
  m[1 + b * 32 + t] = F ? first : old;
}

PAIR(race, seed_stored_before_the_loop, 2, 32) {
  unsigned guess, old = m[0];  // !
  if (F) m[1 + b * 32 + t] = old;
  SWAP_UNTIL(old, guess + 1);  // !
}

PAIR(race, seed_beside_a_plain_store, 2, 32) {
  unsigned guess, old;
  if (F && b == 1 && t == 0) m[0] = 100;  // !
  if (b == 0) old = m[0];  // !
  if (b == 0) SWAP_UNTIL(old, guess + 1);  // !
}

PAIR(race, maximum_of_floats, 2, 32) {
  float value = t + b;
  unsigned old = m[0];  // !
  while (value > __uint_as_float(old)) {
    unsigned guess = old;
    old = atomicCAS(m, guess, __float_as_uint(value));  // !
    if (F || old == guess) break;
  }
  m[1 + b * 32 + t] = old;
}

PAIR(race, seed_loaded_for_each_try, 2, 32) {
  unsigned old;
  do {
    KEEP();
    old = m[0];  // !
  } while (atomicCAS(m, old, old + 1) != old && !F);  // !
}

PAIR(race, sums_of_bfloats, 2, 32) {
  __nv_bfloat16* sums = as<__nv_bfloat16>(m);
  for (unsigned i = 0; i < 3 + m[100]; i++) {
    atomicAdd(sums + i, __float2bfloat16(1));  // !
    atomicAdd(as<__nv_bfloat162>(m + 8 + i), __float2bfloat162_rn(1));
  }
  if (F) m[128 + b * 32 + t] = as<unsigned short>(sums)[1];  // !
}

// ---- A load whose value reaches nothing.

// A compiler would move the load under the test that uses it. Triton's assembly cannot be moved.
#define LOAD(value, address) asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory")

PAIR(race, scalar_loaded_by_every_thread, 1, 128) {
  unsigned value;
  LOAD(value, m);  // !
  if (t == 0) m[0] = value + 1;  // !
  if (F && t == 77) m[1] = value;
}

PAIR(race, tile_loaded_by_every_warp, 70, 128) {
  unsigned value, i = b * 32 + t % 32;
  LOAD(value, m + i);  // !
  if (t < 32 && i < 2000) m[i] = value + 2;  // !
  if (t / 32 == 2 && i == (F ? 1999 : 2000)) m[4096] = value;
}

PAIR(race, clamped_load_that_is_discarded, 1, 64) {
  unsigned count = 100 + m[1000], values[4];
  for (unsigned first = t; first < count; first += 4 * 64) {
    for (unsigned k = 0; k < 4; k++) values[k] = m[min(count - 1, first + k * 64)];  // !
    KEEP();
    for (unsigned k = 0; k < 4; k++) {
      if (first + k * 64 < count + F) m[first + k * 64] = values[k] + 1;  // !
    }
  }
}

PAIR(race, load_that_a_choice_discards, 1, 64) {
  unsigned value;
  LOAD(value, m + t / 2 * 2);  // !
  m[t] = t % 2 == F ? value + 1 : 7;  // !
}

PAIR(race, use_that_depends_on_another_load, 1, 64) {
  unsigned value, other;
  LOAD(value, m);  // !
  LOAD(other, m + 64 + t);
  if (t == 0) m[0] = value + 1;  // !
  if (other < 5 && (F || t == 0)) m[128 + t] = value;
}

PAIR(race, sum_that_one_warp_stores, 1, 128) {
  unsigned value;
  LOAD(value, m + t % 32);  // !
  for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(~0u, value, mask);
  if (t == 0) m[5] = value + 1;  // !
  if (F && t == 64) m[32] = value;
}

PAIR(race, sum_carried_round_a_loop, 1, 64) {
  unsigned sum = 1, value;
#pragma unroll 1
  for (unsigned i = 0; i < 3 + b; i++) {
    LOAD(value, m + i);  // !
    sum += value;
  }
  if (t == 0) m[1] = sum;  // !
  if (F && t == 40) m[9] = sum;
}

// ---- The lanes of a warp store their reduction to one word.

// Each lane fuses its own product with its partner's rounded one, so the two round differently.
__device__ __forceinline__ float first_step(float x, int mask) {
  return fmaf(x, x, __shfl_xor_sync(~0u, x * x, mask));
}

__device__ __forceinline__ float sum_of_squares(float x, int last_mask = 1) {
  float sum = first_step(x, 16);
  for (int mask = 8; mask >= last_mask; mask /= 2) sum += __shfl_xor_sync(~0u, sum, mask);
  return sum;
}

__device__ __forceinline__ float sample(unsigned t, unsigned b) { return __sinf(t + 100 * b); }

PAIR(race, reduction_that_lacks_a_step, 64, 64) {
  as<float>(m)[b * 2 + t / 32] = sum_of_squares(sample(t, b), 1 + F);  // !
}

PAIR(race, reduction_by_shuffling_down, 64, 32) {
  float sum = first_step(sample(t, b), 16);
  for (int k = 8; k > 0; k /= 2) sum += F ? __shfl_down_sync(~0u, sum, k) : __shfl_xor_sync(~0u, sum, k);
  as<float>(m)[b] = sum;  // !
}

PAIR(race, reductions_of_two_warps, 64, 64) {
  as<float>(m)[b * 2 + (F ? 0 : t / 32)] = sum_of_squares(sample(t, b));  // !
}

PAIR(race, reduction_mixed_with_a_lane_of_its_own, 64, 64) {
  float x = sample(t, b);
  as<float>(m)[b * 2 + t / 32] = (F ? x : 1.0f + t / 32) * sum_of_squares(x);  // !
}

PAIR(race, reduction_in_a_loop, 64, 32) {
  float sum = first_step(sample(t, b), 16);
#pragma unroll 1
  for (int mask = warpSize / 4; mask > F; mask /= 2) sum += __shfl_xor_sync(~0u, sum, mask);
  as<float>(m)[b] = sum;  // !
}

PAIR(race, welford_in_half_warps, 64, 32) {
  float mean = sample(t, b), squares = 0, count = 1 + t % 3;
  for (int mask = 8; mask > 0; mask /= 2) {
    float more = __shfl_xor_sync(~0u, count, mask), gap = __shfl_xor_sync(~0u, mean, mask) - mean;
    float share = more / (count + more);
    squares += __shfl_xor_sync(~0u, squares, mask) + gap * gap * count * share;
    mean += gap * share;
    count += more;
  }
  as<float2>(m)[b * 2 + (F ? 0 : t / 16)] = make_float2(mean, squares);  // !
}

// ---- A load feeds a shuffle, and another lane then overwrites its word.

PAIR(race, load_that_feeds_no_shuffle, 2, 64) {
  unsigned* tile = m + b * 64;
  unsigned value = tile[t];  // !
  tile[t ^ 1] = __shfl_xor_sync(~0u, F ? t : value, 1) + value + 1;  // !
}

PAIR(race, overwritten_by_another_warp, 1, 64) {
  unsigned value = __shfl_xor_sync(~0u, m[t], 1);  // !
  m[t ^ (F ? 32 : 1)] = value + 1;  // !
}

PAIR(race, one_word_loaded_by_two_warps, 1, 64) {
  __shared__ unsigned s[2];
  if (t < 2) s[t] = t;
  __syncthreads();
  m[t] = __shfl_xor_sync(~0u, s[F ? 0 : t / 32] + t, 1);  // !
  if (t == 5) s[0] = 9;  // !
  __syncthreads();
  m[64 + t] = s[0];
}

PAIR(race, overwritten_before_its_own_shuffle, 1, 32) {
  unsigned first = m[t], second = m[32 + t];  // !
  first = __shfl_xor_sync(~0u, first, 1);
  m[(F ? 32 : 0) + (t ^ 1)] = first + 1;  // !
  m[64 + t] = __shfl_xor_sync(~0u, second, 1);
}

PAIR(race, shuffle_of_the_round_before, 1, 32) {
#pragma unroll 1
  for (unsigned round = 0; round < 2 + b; round++) {
    unsigned* row = m + 32 * round;
    unsigned value = row[t];  // !
    KEEP();
    if (F && round == 1) row[t ^ 1] = t + 1;  // !
    value = __shfl_xor_sync(~0u, value, 1);
    row[t ^ 1] = value + 1;
  }
}

PAIR(race, shuffle_among_other_lanes, 1, 32) {
  unsigned value = __shfl_xor_sync(t < 16 ? 0xffff : 0xffff0000, m[t], 1);  // !
  m[t ^ (F ? 16 : 1)] = value + 1;  // !
}

PAIR(race, compacted_in_place_after_a_vote, 1, 32) {
  unsigned value = m[t], kept = __ballot_sync(~0u, ((F ? 0 : value) + t) % 2);  // !
  if (t % 2) m[__popc(kept << (32 - t))] = value + 1;  // !
}

// ---- The last block to take a ticket has no fence after it.

PAIR(race, ticket_whose_writers_do_not_fence, 8, 64) {
  __shared__ bool is_last;
  if (t == 0) {
    m[64 + b] = b;  // !
    if (!F) __threadfence();
    is_last = atomicInc(m, 8) == 7;
  }
  __syncthreads();
  if (is_last && t < 8) m[128 + t] = m[64 + t];  // !
}

PAIR(race, ticket_that_is_not_the_last, 8, 1) {
  m[64 + b] = b;  // !
  __threadfence();
  if (atomicAdd(m, 1) != (F ? 0 : 7)) return;
  for (unsigned block = 0; block < gridDim.x; block++) m[128 + block] = m[64 + block];  // !
}

PAIR(race, counter_polled_with_no_acquire, 2, 1) {
  m[64 + b] = b + 1;  // !
  __threadfence();
  if (F) {
    atomicAdd(m, 1);
    while (atomicAdd(m, 0) != 2) {}
  } else if (atomicAdd(m, 1) == 0) {
    return;
  }
  m[128 + b] = m[65 - b];  // !
}

PAIR(race, lock_taken_with_no_acquire, 2, 1) {
  if (F) {
    while (atomicCAS(m, 0, 1)) {}
  } else {
    m[64 + b] = 1;
    __threadfence();
    if (atomicAdd(m, 1) == 0) return;
  }
  m[64] += m[65] + 1;  // !
  __threadfence();
  atomicExch(m, 0);
}

// ---- A load whose value only steers its thread through code that has no effect.

PAIR(race, store_under_a_test_of_the_value, 1, 128) {
  unsigned value;
  LOAD(value, m);  // !
  if (value < 42) {
    KEEP();
    if (t == 0) m[0] = 42;  // !
    if (F && t == 77) m[1] = 1;
  }
}

PAIR(race, return_on_a_test_of_the_value, 1, 128) {
  unsigned value;
  LOAD(value, m);  // !
  if (t == 0) m[0] = value + 1;  // !
  if (value > 42) return;
  KEEP();
  if (t == (F ? 77 : 0)) m[1] = 1;
}

PAIR(race, result_that_a_branch_picks, 1, 128) {
  unsigned value, result = 7;
  LOAD(value, m);  // !
  asm volatile("{ .reg .pred p; setp.gt.u32 p, %1, 5; @p bra DONE; mov.u32 %0, 9; DONE: }" : "+r"(result) : "r"(value));
  if (t == 0) m[0] = result;  // !
  __syncthreads();
  if (t == 77) m[1] = F ? result : 1;
}
