/* kvbm_kernels.h and gpu.h under strain: many threads, a long run, and a full device. */
#include <anywarp/gpu.h>
#include <anywarp/kvbm_kernels.h>
#include <malloc.h>
#include <pthread.h>

#include "support.h"

enum { THREADS = 16, PIECES = 200, PIECE = 128, BYTES = PIECES * PIECE };
enum { NON_BLOCKING = 1, OUT_OF_MEMORY = 2 };

static void *context;

/* A thread's memory: pageable, on the device, on the device again, and pinned. */
typedef struct {
    char pattern[BYTES], pageable[BYTES];
    char *first, *second, *pinned;
    void **tables, *stream;
    int number;
} Worker;

static Worker workers[THREADS];

/* Odd workers have a stream of their own. The others share the null one. */
static void equip(Worker *worker, int number) {
    CU(cuMemAlloc_v2, &worker->first, BYTES);
    CU(cuMemAlloc_v2, &worker->second, BYTES);
    CU(cuMemAllocHost_v2, &worker->pinned, BYTES);
    CU(cuMemAllocHost_v2, &worker->tables, 2 * sizeof(void *));
    if (number % 2) CU(cuStreamCreate, &worker->stream, NON_BLOCKING);
    worker->tables[0] = worker->first;
    worker->tables[1] = worker->second;
    worker->number = number;
}

static int batch(const Worker *worker, char *from, char *to, int count) {
    void *src[PIECES], *dst[PIECES];
    for (int n = 0; n < count; ++n) {
        src[n] = from + n * PIECE;
        dst[n] = to + n * PIECE;
    }
    return kvbm_kernels_memcpy_batch((const void **)src, dst, PIECE, count, KVBM_BATCH, worker->stream);
}

/* Sends new bytes through all of a worker's memory. The last copy waits, as it is to pageable memory. */
static int go_round(Worker *w, int round) {
    for (int n = 0; n < BYTES; ++n) w->pattern[n] = (char)(n * 31 + n / 251 + w->number * 7 + round);
    int status = batch(w, w->pattern, w->first, PIECES);
    if (!status) status = kvbm_kernels_launch_vectorized_copy(w->tables, w->tables + 1, BYTES, 1, w->stream);
    if (!status) status = batch(w, w->second, w->pinned, PIECES);
    if (!status) status = batch(w, w->pinned, w->first, PIECES);
    if (!status) status = batch(w, w->first, w->pageable, PIECES);
    if (!status) EXPECT(memcmp(w->pageable, w->pattern, BYTES), 0);
    return status;
}

/* Half of the threads have no context. Each has its own last error. */
static void *work(void *argument) {
    Worker *worker = (Worker *)argument;
    char text[256];
    if (worker->number % 4 < 2) CU(cuCtxSetCurrent, context);
    for (int round = 0; round < 20; ++round) {
        const int ordinal = (worker->number + round) % 2 ? 0 : -1;
        EXPECT(gpu_get_device_name(ordinal, text, sizeof text), ordinal);
        EXPECT(go_round(worker, round), 0);
        EXPECT(gpu_last_error(text, sizeof text), ordinal ? 0 : -1);
    }
    return NULL;
}

static void check_threads(void) {
    pthread_t threads[THREADS];
    for (int n = 0; n < THREADS; ++n) EXPECT(pthread_create(&threads[n], NULL, work, &workers[n]), 0);
    for (int n = 0; n < THREADS; ++n) EXPECT(pthread_join(threads[n], NULL), 0);
}

static long long heap_after(Worker *worker, int calls) {
    for (int n = 0; n < calls; ++n) {
        /* The longer list is uploaded. */
        EXPECT(batch(worker, worker->first, worker->second, n % 2 ? 2 : 129), 0);
        if (n % 100 == 99) CU(cuStreamSynchronize, worker->stream);
    }
    const struct mallinfo2 heap = mallinfo2();
    return (long long)(heap.uordblks + heap.hblkhd);
}

static void check_long_run(Worker *worker) {
    const long long before = heap_after(worker, 10000), after = heap_after(worker, 10000);
    EXPECT(after - before < 256 << 10, 1);
}

/* A call may find room in memory that the library has kept. If not, it must say so. */
static void check_full_device(Worker *worker) {
    const entry_point allocate = (entry_point)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    void *held[256];
    int count = 0;
    for (size_t bytes = (size_t)1 << 40; bytes >= 256 && count < 256;) {
        if (allocate((word)&held[count], bytes, 0, 0, 0, 0) == 0) {
            ++count;
        } else {
            bytes /= 2;
        }
    }
    const int status = go_round(worker, 1);
    EXPECT(status == 0 || status == OUT_OF_MEMORY, 1);
    CU(cuCtxSynchronize, 0);
    while (count > 0) CU(cuMemFree_v2, held[--count]);
    EXPECT(go_round(worker, 2), 0);
}

static void open_device(void) {
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
    for (int n = 0; n < THREADS; ++n) equip(&workers[n], n);
}

int main(void) {
    CU(cuInit, 0);
    /* The threads race for the library's first call. */
    open_device();
    check_threads();
    check_long_run(&workers[1]);

    /* In a new context, the library has kept nothing yet. */
    CU(cuDevicePrimaryCtxReset_v2, 0);
    open_device();
    check_full_device(&workers[1]);
    puts("stress passed");
    return 0;
}
