/* kvbm_kernels.h, with a driver: on every kind of stream, thread and memory. */
#include <anywarp/kvbm_kernels.h>
#include <pthread.h>

#include "support.h"

enum { ARENA = 4 << 20, MOST_PIECES = 300 };
enum { DEVICE, PINNED, PAGEABLE, REGISTERED, KINDS };
enum { STRICT_CAPTURE = 0, NON_BLOCKING = 1, PER_THREAD = 2 };

/* A source and a target of each kind. */
static char *arenas[KINDS][2];
static char pattern[ARENA], want[ARENA], got[ARENA];
static void **tables;
static void *context;

static void open_device(void) {
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
    CU(cuMemAllocHost_v2, &tables, 2 * MOST_PIECES * sizeof(void *));
    for (int side = 0; side < 2; ++side) {
        CU(cuMemAlloc_v2, &arenas[DEVICE][side], ARENA);
        CU(cuMemAllocHost_v2, &arenas[PINNED][side], ARENA);
        arenas[PAGEABLE][side] = (char *)malloc(ARENA);
        arenas[REGISTERED][side] = (char *)aligned_alloc(4096, ARENA);
        CU(cuMemHostRegister_v2, arenas[REGISTERED][side], ARENA, 0);
    }
    for (int kind = 0; kind < KINDS; ++kind) CU(cuMemcpy, arenas[kind][0], pattern, ARENA);
}

static char *cleared_target(int kind) {
    memset(want, 0x55, ARENA);
    CU(cuMemcpy, arenas[kind][1], want, ARENA);
    CU(cuCtxSynchronize, 0);
    return arenas[kind][1];
}

static void expect_target(int kind) {
    CU(cuCtxSynchronize, 0);
    CU(cuMemcpy, got, arenas[kind][1], ARENA);
    EXPECT(memcmp(got, want, ARENA), 0);
}

/* The outer axis has 3 entries, which the ABI allows though no model has them. */
enum { NB = 2, NH = 3, NL = 2, NO = 3, NT = 5, HD = 6, CHUNKS = NB * NL * NO };

static void check_permute(int dtype, int layout, bool to_universal, void *stream) {
    const size_t size = dtype == KVBM_F64 ? 8 : dtype == KVBM_F32 ? 4 : 2, pitch = 8192 + size;
    char *target = cleared_target(DEVICE), *source = arenas[DEVICE][0];
    void **universal = tables, **chunks = tables + NB;
    for (int b = 0; b < NB; ++b) universal[b] = (to_universal ? target : source) + b * pitch;
    for (int c = 0; c < CHUNKS; ++c) chunks[c] = (to_universal ? source : target) + c * pitch;
    for (int n = 0; n < CHUNKS * NH * NT * HD; ++n) {
        const int d = n % HD, t = n / HD % NT, h = n / HD / NT % NH, c = n / HD / NT / NH;
        const int row = layout == KVBM_NHD ? t * NH + h : h * NT + t;
        const size_t in_chunk = c * pitch + (row * HD + d) * size;
        const size_t in_block = c / (NL * NO) * pitch + (((h * NL * NO + c % (NL * NO)) * NT + t) * HD + d) * size;
        memcpy(want + (to_universal ? in_block : in_chunk), pattern + (to_universal ? in_chunk : in_block), size);
    }
    if (to_universal) {
        EXPECT(kvbm_kernels_launch_universal_from_block(universal, (const void **)chunks, NB, NH, NL, NO,
                                                        NT, HD, dtype, layout, stream), 0);
    } else {
        EXPECT(kvbm_kernels_launch_block_from_universal((const void **)universal, chunks, NB, NH, NL, NO,
                                                        NT, HD, dtype, layout, stream), 0);
    }
    expect_target(DEVICE);
}

/* A batch: by memcpy_batch in some mode, or by vectorized_copy if the mode is negative. */
typedef struct {
    int from, to, count, mode;
    size_t bytes;
    void *stream;
} Batch;

static void list_pieces(Batch batch) {
    char *target = cleared_target(batch.to);
    for (int n = 0; n < batch.count; ++n) {
        const size_t from = n / 2 * 37, to = (batch.count - 1 - n) * (batch.bytes + 3);
        tables[n] = arenas[batch.from][0] + from;
        tables[MOST_PIECES + n] = target + to;
        memcpy(want + to, pattern + from, batch.bytes);
    }
}

static void *queue_batch(void *argument) {
    const Batch b = *(Batch *)argument;
    void **dst = tables + MOST_PIECES;
    if (b.mode < 0) {
        EXPECT(kvbm_kernels_launch_vectorized_copy(tables, dst, b.bytes, b.count, b.stream), 0);
    } else {
        EXPECT(kvbm_kernels_memcpy_batch((const void **)tables, dst, b.bytes, b.count, b.mode, b.stream), 0);
        memset(tables, 0, 2 * MOST_PIECES * sizeof(void *));
    }
    return NULL;
}

static void check_batch(Batch batch) {
    list_pieces(batch);
    queue_batch(&batch);
    expect_target(batch.to);
}

static void check_from_a_bare_thread(Batch batch) {
    pthread_t thread;
    list_pieces(batch);
    EXPECT(pthread_create(&thread, NULL, queue_batch, &batch), 0);
    EXPECT(pthread_join(thread, NULL), 0);
    expect_target(batch.to);
}

static void check_captured(Batch batch) {
    void *graph, *executable;
    list_pieces(batch);
    CU(cuStreamBeginCapture_v2, batch.stream, STRICT_CAPTURE);
    queue_batch(&batch);
    CU(cuStreamEndCapture, batch.stream, &graph);
    CU(cuGraphInstantiateWithFlags, &executable, graph, 0);
    CU(cuGraphLaunch, executable, batch.stream);
    expect_target(batch.to);
}

/* Each copy reads what the one before it wrote. */
static void check_listed_order(void *stream) {
    char *target = cleared_target(DEVICE);
    for (int n = 0; n < 50; ++n) {
        tables[n] = n == 0 ? arenas[DEVICE][0] : target + (n - 1) * 64;
        tables[MOST_PIECES + n] = target + n * 64;
        memcpy(want + n * 64, pattern, 64);
    }
    Batch batch = {DEVICE, DEVICE, 50, KVBM_ONE_BY_ONE, 64, stream};
    queue_batch(&batch);
    expect_target(DEVICE);
}

static void check_green_stream(void) {
    enum { SM_RESOURCE = 1, DEFAULT_STREAM = 1 };
    uint64_t whole[18], part[18];
    unsigned groups = 1;
    void *description, *green, *stream;
    CU(cuDeviceGetDevResource, 0, whole, SM_RESOURCE);
    CU(cuDevSmResourceSplitByCount, part, &groups, whole, NULL, 0, 16);
    CU(cuDevResourceGenerateDesc, &description, part, 1);
    CU(cuGreenCtxCreate, &green, description, 0, DEFAULT_STREAM);
    CU(cuGreenCtxStreamCreate, &stream, green, NON_BLOCKING, 0);
    check_permute(KVBM_F32, KVBM_NHD, true, stream);
    for (int mode = -1; mode <= KVBM_BATCH; ++mode) {
        Batch batch = {PINNED, DEVICE, MOST_PIECES, mode, 100, stream};
        check_batch(batch);
    }
    CU(cuStreamDestroy_v2, stream);
    CU(cuGreenCtxDestroy, green);
}

int main(void) {
    for (int n = 0; n < ARENA; ++n) pattern[n] = (char)(n * 2654435761u >> 24);
    /* The second pass finds a new context behind the same handle. */
    for (int pass = 0; pass < 2; ++pass) {
        open_device();
        void *stream;
        CU(cuStreamCreate, &stream, NON_BLOCKING);

        /* First of all, so that the kernels are loaded in the middle of a capture. */
        for (int mode = -1; mode <= KVBM_BATCH; ++mode) {
            Batch batch = {PINNED, DEVICE, MOST_PIECES, mode, 100, stream};
            check_captured(batch);
            check_from_a_bare_thread(batch);
            batch.stream = NULL;
            check_from_a_bare_thread(batch);
            batch.stream = (void *)PER_THREAD;
            check_batch(batch);
        }
        for (int n = 0; n < 16; ++n) check_permute(n % 4, n / 4 % 2, n / 8, n % 3 ? stream : NULL);
        check_listed_order(stream);

        const int counts[] = {1, 3, MOST_PIECES};
        const size_t sizes[] = {5000, 300001, 4099};
        for (int n = 0; n < KINDS * KINDS * 3; ++n) {
            const int shape = n / (KINDS * KINDS);
            Batch batch = {n % KINDS, n / KINDS % KINDS, counts[shape], n % 5 % 3, sizes[shape], stream};
            check_batch(batch);
        }
        /* Pieces this large go by the driver's batched copy. */
        Batch large = {DEVICE, REGISTERED, 8, KVBM_BATCH, 200000, stream};
        check_batch(large);
        check_green_stream();
        CU(cuDevicePrimaryCtxReset_v2, 0);
    }
    puts("copies passed");
    return 0;
}
