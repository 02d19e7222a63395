// One-dimensional bulk copies in both directions, bulk groups, bulk reductions, and an mbarrier's byte count.
#include <cuda/barrier>

#include "hopper.h"

constexpr int WORDS = 4096, THREADS = 64;

enum Load { PLAIN, TO_CTA, HINTED, EXPECT_LAST, PIECES };

__global__ void load(Load form, const int* in, int* out, int to, int bytes) {
  __shared__ __align__(16) int tile[WORDS];
  __shared__ uint64_t bar;
  block_copy(tile, out, WORDS);
  if (threadIdx.x == 0) barrier_init(&bar, form == PIECES ? THREADS : 1);
  fence_async();
  __syncthreads();
  if (form == PIECES) {
    for (int i = threadIdx.x * 4; i < bytes / 4; i += THREADS * 4) {
      PTX("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], 16;", "r"(smem(&bar)));
      bulk_load(tile + to + i, in + i, 16, &bar);
    }
    barrier_arrive(&bar);
  } else if (threadIdx.x == 0) {
    if (form != EXPECT_LAST) barrier_arrive_expect(&bar, bytes);
    if (form == TO_CTA) {
      PTX("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
          "r"(smem(tile + to)), "l"(in), "r"(bytes), "r"(smem(&bar)));
    } else if (form == HINTED) {
      uint64_t policy;
      asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
      PTX("cp.async.bulk.prefetch.L2.global [%0], %1;", "l"(in), "r"(bytes));
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;",
          "r"(smem(tile + to)), "l"(in), "r"(bytes), "r"(smem(&bar)), "l"(policy));
    } else {
      bulk_load(tile + to, in, bytes, &bar);
    }
    if (form == EXPECT_LAST) barrier_arrive_expect(&bar, bytes);
  }
  barrier_wait(&bar, 0);
  block_copy(out, tile, WORDS);
}

// libcu++ makes a bulk copy of this, because of the alignment.
__global__ void library_load(const int* in, int* out) {
  __shared__ __align__(16) int tile[WORDS];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> bar;
  if (threadIdx.x == 0) init(&bar, THREADS);
  fence_async();
  __syncthreads();
  if (threadIdx.x == 0) cuda::memcpy_async(tile, in, cuda::aligned_size_t<16>(sizeof tile), bar);
  bar.arrive_and_wait();
  block_copy(out, tile, WORDS);
}

// Records, after each step, whether the phase is complete.
__global__ void count_bytes(int* out) {
  __shared__ uint64_t bar;
  barrier_init(&bar, 2);
#define STEP(parity, instruction)                                                                                      \
  asm volatile("{ .reg .pred p; mbarrier." instruction "; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], " #parity \
               "; selp.b32 %0, 1, 0, p; }" : "=r"(*out) : "r"(smem(&bar)) : "memory");                                 \
  out++
  STEP(0, "expect_tx.relaxed.cta.shared::cta.b64 [%1], 48");
  STEP(0, "arrive.shared::cta.b64 _, [%1], 2");
  STEP(0, "complete_tx.relaxed.cta.shared::cta.b64 [%1], 47");
  STEP(0, "complete_tx.relaxed.cta.shared::cta.b64 [%1], 1");
  STEP(1, "arrive.expect_tx.shared::cta.b64 _, [%1], 1000000");
  STEP(1, "complete_tx.relaxed.cta.shared::cta.b64 [%1], 1000000");
  STEP(1, "arrive.expect_tx.shared::cta.b64 _, [%1], 0");
  STEP(0, "arrive_drop.expect_tx.shared::cta.b64 _, [%1], 16");
  STEP(0, "arrive.shared::cta.b64 _, [%1]");
  STEP(0, "complete_tx.relaxed.cta.shared::cta.b64 [%1], 16");
  STEP(1, "arrive.shared::cta.b64 _, [%1]");
}

// Passes chunks through a ring of buffers. A buffer is reused once the store that read it is PENDING groups old.
template <int PENDING> __global__ void ring(const int* in, int* out, int chunk) {
  __shared__ __align__(16) int tiles[PENDING + 1][512];
  __shared__ uint64_t bar;
  if (threadIdx.x == 0) barrier_init(&bar, 1);
  for (int turn = 0; turn < WORDS / chunk; turn++) {
    int* tile = tiles[turn % (PENDING + 1)];
    __syncthreads();
    if (threadIdx.x == 0) {
      bulk_wait_read<PENDING>();
      barrier_arrive_expect(&bar, chunk * 4);
      bulk_load(tile, in + turn * chunk, chunk * 4, &bar);
    }
    barrier_wait(&bar, turn % 2);
    for (int i = threadIdx.x; i < chunk; i += THREADS) tile[i] += turn;
    fence_async();
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int half : {0, chunk / 2})
        PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;",
            "l"(out + turn * chunk + half), "r"(smem(tile + half)), "r"(chunk * 2));
      bulk_commit();
    }
  }
  if (threadIdx.x == 0) {
    bulk_commit();  // An empty group counts too, so this wait covers the last store.
    bulk_wait<1>();
    out[0] = out[WORDS - 1];
  }
}

#define REDUCTIONS(X)                                                                                         \
  X(uint32_t, "add.u32") X(int, "add.s32") X(uint64_t, "add.u64") X(float, "add.f32") X(double, "add.f64")    \
  X(f16, "add.noftz.f16") X(bf16, "add.noftz.bf16") X(uint32_t, "inc.u32") X(uint32_t, "dec.u32")             \
  X(uint32_t, "min.u32") X(int, "min.s32") X(uint64_t, "min.u64") X(int64_t, "min.s64") X(f16, "min.f16")     \
  X(uint32_t, "max.u32") X(int, "max.s32") X(uint64_t, "max.u64") X(int64_t, "max.s64") X(f16, "max.f16")     \
  X(bf16, "min.bf16") X(bf16, "max.bf16") X(uint32_t, "and.b32") X(uint32_t, "or.b32") X(uint32_t, "xor.b32") \
  X(uint64_t, "and.b64") X(uint64_t, "or.b64") X(uint64_t, "xor.b64")

// Every block reduces the same 512 bytes into `total`, so their order does not matter.
__global__ void reduce(int form, const void* in, void* total) {
  __shared__ __align__(16) int tile[128];
  block_copy(tile, static_cast<const int*>(in), 128);
  fence_async();
  __syncthreads();
  if (threadIdx.x != 0) return;
#define ISSUE(T, op) \
  if (form-- == 0)   \
    PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group." op " [%0], [%1], 512;", "l"(total), "r"(smem(tile)));
  REDUCTIONS(ISSUE)
  bulk_commit();
  bulk_wait<0>();
}

template <class T> void try_reduction(int form, const char* op) {
  Buffer<T> in(integers<T>(512 / sizeof(T), -9, 20, 2)), total(integers<T>(528 / sizeof(T), -9, 20, 3));
  reduce<<<3, THREADS>>>(form, in.p, total.p);
  report(text("reduce %s", op), total.read());
}

int main() {
  auto values = integers<int>(WORDS, 1, 9999, 1);
  Buffer<int> in(values);
  const char* names[] = {"plain", "to shared::cta", "hinted", "expect last", "pieces"};
  struct Span { int from, to, words; };
  for (int form = PLAIN; form <= PIECES; form++)
    for (Span span : {Span{0, 0, 4}, Span{12, 4, 12}, Span{100, 0, 1028}, Span{0, 0, WORDS}}) {
      vector<int> want(WORDS, -1);
      Buffer<int> out(want);
      std::copy_n(values.begin() + span.from, span.words, want.begin() + span.to);
      load<<<1, THREADS>>>(Load(form), in.p + span.from, out.p, span.to, span.words * 4);
      report(text("load %s, %d words from %d to %d", names[form], span.words, span.from, span.to), out.read(), want);
    }

  Buffer<int> out(WORDS), phases(11);
  library_load<<<1, THREADS>>>(in.p, out.p);
  report("memcpy_async", out.read(), values);
  count_bytes<<<1, 1>>>(phases.p);
  report("phase complete", phases.read(), vector<int>{0, 0, 0, 1, 0, 0, 1, 0, 0, 1, 1}, 11);

  void (*rings[])(const int*, int*, int) = {ring<0>, ring<1>, ring<2>};
  for (int pending = 0; pending < 3; pending++)
    for (int chunk : {8, 512}) {
      vector<int> want = values;
      for (int i = 0; i < WORDS; i++) want[i] += i / chunk;
      want[0] = want.back();
      rings[pending]<<<1, THREADS>>>(in.p, out.p, chunk);
      report(text("ring of %d, chunks of %d words", pending + 1, chunk), out.read(), want);
    }

  int form = 0;
#define TRY_REDUCTION(T, op) try_reduction<T>(form++, op);
  REDUCTIONS(TRY_REDUCTION)
}
