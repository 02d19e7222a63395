// Mistakes with bulk copies, proxy fences, and blocks of a cluster that exit too soon. A pair whose
// name starts with `cluster` runs as one cluster.
#include <initializer_list>

#include "pair.cuh"

#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define FENCE() PTX("fence.proxy.async.shared::cta;")
#define COMMIT() PTX("cp.async.bulk.commit_group;")
#define WAIT(groups) PTX("cp.async.bulk.wait_group " #groups ";")
#define WAIT_READ(groups) PTX("cp.async.bulk.wait_group.read " #groups ";")
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;")

// Each copies one tile of 64 words.
#define LOAD_AS(tail, to, from, barrier)                                        \
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes" tail, \
      "r"(in_shared(to)), "l"(from), "r"(in_shared(barrier)))
#define LOAD(to, from, barrier) LOAD_AS(" [%0], [%1], 256, [%2];", to, from, barrier)
#define MULTICAST(to, from, barrier) LOAD_AS(".multicast::cluster [%0], [%1], 256, [%2], 3;", to, from, barrier)
#define STORE(to, from) \
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;", "l"(to), "r"(in_shared(from)))

#define ARRIVE(barrier) PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(in_shared(barrier)))
#define EXPECT(barrier, bytes) \
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(in_shared(barrier)), "r"(bytes))
#define AWAIT(barrier, parity)                                                                   \
  PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }", \
      "r"(in_shared(barrier)), "r"(parity))

// Declares two filled tiles, and two barriers that each count one arrival.
#define SET_UP()                                                                      \
  __shared__ __align__(128) unsigned x[64], y[64];                                    \
  __shared__ unsigned long long barriers[2];                                          \
  auto *full = barriers, *other = barriers + 1;                                       \
  if (t == 0)                                                                         \
    for (auto* barrier : {full, other})                                               \
      PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(in_shared(barrier)));              \
  x[t] = y[t] = t;                                                                    \
  FENCE();                                                                            \
  __syncthreads()

// The same place in the block with this rank.
__device__ __forceinline__ unsigned in_block(void* p, unsigned rank) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(in_shared(p)), "r"(rank));
  return address;
}

// Loads

PAIR(race, load_read_after_only_a_barrier, 2, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, 256);
  if (t == 0) LOAD(x, m, full);  // !
  __syncthreads();
  if (!F) AWAIT(full, 0);
  m[64 + b * 64 + t] = x[t];  // !
  AWAIT(full, 0);
}

PAIR(race, one_thread_waits_for_all, 1, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, 256);
  if (t == 0) LOAD(x, m, full);  // !
  __syncthreads();
  if (t == 40) AWAIT(full, 0);
  if (!F) __syncthreads();
  m[64 + t] = x[t];  // !
}

PAIR(race, wait_on_the_other_barrier, 1, 64) {
  SET_UP();
  if (t == 0) {
    EXPECT(full, 256);
    EXPECT(other, 256);
    LOAD(x, m, full);  // !
    LOAD(y, m, other);
  }
  AWAIT(F ? other : full, 0);
  m[64 + t] = x[t];  // !
  AWAIT(F ? full : other, 0);
}

PAIR(race, source_of_a_load_overwritten, 1, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, 256);
  if (t == 0) LOAD(x, m, full);  // !
  __syncthreads();
  if (!F) AWAIT(full, 0);
  m[t] = 1;  // !
  AWAIT(full, 0);
}

PAIR(race, two_loads_to_one_tile, 1, 64) {
  SET_UP();
  if (t != 0) return;
  EXPECT(full, 256);
  EXPECT(other, 256);
  LOAD(x, m, full);  // !
  if (!F) AWAIT(full, 0);
  LOAD(x, m + 64, other);  // !
  AWAIT(full, 0);
  AWAIT(other, 0);
}

PAIR(race, exit_with_a_load_in_flight, 1, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, 256);
  if (t == 0) LOAD(x, m, full);  // !
  if (!F && t == 63) AWAIT(full, 0);
}

// The producer learns only from its consumers that a load has ended.
CLEAN(producer_and_consumers, 2, 64) {
  SET_UP();
#pragma unroll 1
  for (unsigned k = 0; k < 5; k++) {
    if (t == 0) {
      AWAIT(other, k % 2 ^ 1);
      EXPECT(full, 256);
      LOAD(x, m + k * 64, full);
    } else if (t >= 32) {
      AWAIT(full, k % 2);
      m[1024 + b * 64 + t] += x[t];
      __syncwarp();
      if (t == 32) ARRIVE(other);
    }
  }
}

// Byte counts

PAIR(barrier, barrier_expects_one_copy_of_two, 1, 64) {
  SET_UP();
  if (t == 0) {
    EXPECT(full, F ? 256 : 512);
    LOAD(x, m, full);
    LOAD(y, m, full);  // !
  }
  AWAIT(full, 0);
  m[64 + t] = x[t] + y[t];
}

PAIR(barrier, barrier_expects_nothing, 1, 64) {
  SET_UP();
  if (t == 0) {
    if (F) ARRIVE(full);
    else EXPECT(full, 256);
    LOAD(x, m, full);  // !
  }
  AWAIT(full, 0);
}

PAIR(deadlock, barrier_expects_too_much, 1, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, F ? 320 : 256);
  if (t == 0) LOAD(x, m, full);
  AWAIT(full, 0);  // !
}

PAIR(deadlock, barrier_expects_elements, 1, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, F ? 64 : 256);
  if (t == 0) LOAD(x, m, full);
  AWAIT(full, 0);  // !
}

// As in `cuda::memcpy_async`, the bytes come before they are expected.
CLEAN(copy_before_its_count, 1, 64) {
  SET_UP();
  if (t == 0) LOAD(x, m, full);
  if (t == 0) EXPECT(full, 256);
  AWAIT(full, 0);
  m[64 + t] = x[t];
}

// Stores

PAIR(race, source_of_a_store_overwritten, 1, 64) {
  SET_UP();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  if (!F) WAIT_READ(0);
  __syncthreads();
  x[t] = 0;  // !
  WAIT(0);
}

PAIR(race, store_in_no_group, 1, 64) {
  SET_UP();
  if (t == 0) STORE(m, x);  // !
  if (!F) COMMIT();
  WAIT(0);
  __syncthreads();
  x[t] = 0;  // !
  COMMIT();
  WAIT(0);
}

PAIR(race, another_thread_waits_for_the_group, 1, 64) {
  SET_UP();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  if (t == F) WAIT_READ(0);
  __syncthreads();
  x[t] = 0;  // !
  WAIT(0);
}

PAIR(race, source_of_the_newest_group, 1, 64) {
  SET_UP();
  if (t == 0) STORE(m, x);
  COMMIT();
  if (t == 0) STORE(m + 64, y);  // !
  COMMIT();
  WAIT_READ(1);
  __syncthreads();
  (F ? y : x)[t] = 0;  // !
  WAIT(0);
}

PAIR(race, destination_read_after_a_wait_for_reads, 1, 64) {
  SET_UP();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  if (F) WAIT_READ(0);
  else WAIT(0);
  __syncthreads();
  m[64 + t] = m[t];  // !
}

PAIR(race, flag_set_after_a_wait_for_reads, 2, 64) {
  SET_UP();
  if (t != 0) return;
  if (b == 0) {
    STORE(m, x);  // !
    COMMIT();
    if (F) WAIT_READ(0);
    else WAIT(0);
    release(m + 1024, 1);
  } else {
    while (!acquire(m + 1024)) {}
    m[64] = m[5];  // !
  }
}

// Proxy fences

PAIR(race, store_with_no_proxy_fence, 1, 64) {
  SET_UP();
  x[t] = 1;  // !
  if (!F) FENCE();
  __syncthreads();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  WAIT(0);
}

PAIR(race, one_thread_fences_before_the_barrier, 1, 64) {
  SET_UP();
  x[t] = 1;  // !
  if (F && t == 0) FENCE();
  __syncthreads();
  if (!F && t == 0) FENCE();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  WAIT(0);
}

PAIR(race, writers_fence_after_the_barrier, 1, 64) {
  SET_UP();
  if (t >= 32) x[t] = 1;  // !
  if (!F && t >= 32) FENCE();
  __syncthreads();
  if (F && t >= 32) FENCE();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  WAIT(0);
}

PAIR(race, proxy_fence_for_global_memory, 1, 64) {
  SET_UP();
  x[t] = 1;  // !
  if (F) PTX("fence.proxy.async.global;");
  else PTX("fence.proxy.async;");
  __syncthreads();
  if (t == 0) STORE(m, x);  // !
  COMMIT();
  WAIT(0);
}

// Clusters

PAIR(race, cluster_exits_during_a_remote_read, 2, 64) {
  SET_UP();
  CLUSTER_SYNC();
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(m[b * 64 + t]) : "r"(in_block(x + t, b ^ 1)));  // !
  if (F) __syncthreads();
  else CLUSTER_SYNC();
}

PAIR(race, cluster_arrives_and_does_not_wait, 2, 64) {
  SET_UP();
  CLUSTER_SYNC();
  if (b == 1) PTX("red.shared::cluster.add.u32 [%0], 1;", "r"(in_block(x + t, 0)));  // !
  PTX("barrier.cluster.arrive.relaxed;");
  if (!F && b == 0) PTX("barrier.cluster.wait;");
}

// A producer must see its stage freed once more before it exits.
PAIR(race, cluster_exits_before_a_remote_arrival, 2, 64) {
  SET_UP();
  CLUSTER_SYNC();
  if (t != 0) return;
  if (b == 1) PTX("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(in_block(other, 0)));  // !
  if (!F && b == 0) AWAIT(other, 0);
}

CLEAN(cluster_awaits_a_relaxed_arrival, 2, 64) {
  SET_UP();
  CLUSTER_SYNC();
  if (t != 0) return;
  if (b == 1) PTX("mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];", "r"(in_block(other, 0)));
  else AWAIT(other, 0);
}

PAIR(race, cluster_exits_during_a_multicast, 2, 64) {
  SET_UP();
  if (t == 0) EXPECT(full, 256);
  CLUSTER_SYNC();
  if (b == 0 && t == 0) MULTICAST(x, m, full);  // !
  if (b == 0 || !F) AWAIT(full, 0);
}

PAIR(race, cluster_exits_while_it_is_copied_from, 2, 64) {
  SET_UP();
  if (t == 0 && b == 1) EXPECT(full, 256);
  CLUSTER_SYNC();
  if (b == 0 && t == 0) {
    PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",  // !
        "r"(in_block(y, 1)), "r"(in_shared(x)), "r"(in_block(full, 1)));
  }
  if (b == 1) AWAIT(full, 0);
  if (!F) CLUSTER_SYNC();
}
