/* CCCL 3.4's host launches under strain: many threads, a long run, a refused driver call at each point,
 * and every order of destruction under their work. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>

#include "cccl_tasks.h"

enum { THREADS = 8, ROUNDS = 40, UNKNOWN_ERROR = 999 };

/* The library finds the driver's functions with dlsym, so this program's own can stand in for them. */
#define FOR_EACH_REFUSED(X)                                                                           \
    X(cuEventCreate) X(cuEventQuery) X(cuEventRecord) X(cuEventSynchronize) X(cuStreamQuery)          \
    X(cuStreamWaitEvent) X(cuStreamSynchronize) X(cuStreamBeginCapture_v2) X(cuLaunchHostFunc)        \
    X(cuLaunchKernel) X(cuGraphLaunch) X(cuGraphExecKernelNodeSetParams_v2) X(cuMemHostAlloc)         \
    X(cuMemAllocFromPoolAsync) X(cuMemcpyAsync) X(cuMemcpyHtoDAsync_v2) X(cuMemcpyDtoHAsync_v2)

/* The call that brings this to zero is refused. */
static int until_refusal;

#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k
#define DEFINE_STAND_IN(name)                                                                   \
    static int (*real_##name)(PARAMETERS);                                                      \
    static int refusing_##name(PARAMETERS) {                                                    \
        if (__atomic_sub_fetch(&until_refusal, 1, __ATOMIC_RELAXED) == 0) return UNKNOWN_ERROR; \
        return real_##name(a, b, c, d, e, f, g, h, i, j, k);                                    \
    }
FOR_EACH_REFUSED(DEFINE_STAND_IN)

void *dlsym(void *library, const char *symbol) {
    void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    if (find == NULL) find = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *found = find(library, symbol);
#define STAND_IN(name) \
    if (found != NULL && strcmp(symbol, #name) == 0) return real_##name = found, refusing_##name;
    FOR_EACH_REFUSED(STAND_IN)
    return found;
}

/* Some words, what they should become, and the logical data that stands for them. */
typedef struct {
    stf_ctx_handle ctx;
    uint32_t got[N], want[N];
    stf_logical_data_handle data, ones;
} Share;

static uint32_t ones[N];

static void begin(Share *share, stf_ctx_handle ctx, stf_logical_data_handle shared_ones) {
    for (int i = 0; i < N; i++) share->got[i] = share->want[i] = i;
    share->ctx = ctx;
    share->data = stf_logical_data(ctx, share->got, BYTES);
    share->ones = shared_ones;
}

/* Each three steps are two kernels and a host launch. */
static void take_steps(Share *share, uint32_t count) {
    for (uint32_t step = 0; step < count; step++) {
        (step % 3 == 2 ? host_launch : kernel_task)(share->ctx, share->data, share->ones, step);
        for (int i = 0; i < N; i++) share->want[i] = share->want[i] * 3 + 1 + step;
    }
}

/* Runs a context of its own, and gives its error. With none, the result must be right. */
static int run_alone(create_fn create, uint32_t steps) {
    Share share;
    stf_ctx_handle ctx = create();
    begin(&share, ctx, stf_logical_data(ctx, ones, BYTES));
    take_steps(&share, steps);
    stf_logical_data_destroy(share.data);
    stf_logical_data_destroy(share.ones);
    stf_ctx_finalize(ctx);
    const int error = anywarp_stf_error(NULL, NULL);
    if (error == 0) EXPECT(memcmp(share.got, share.want, BYTES), 0);
    return error;
}

static void *work(void *share) {
    for (int round = 0; round < ROUNDS; round++) {
        take_steps(share, 3);
        if (round % 10 == 0) EXPECT(run_alone(stf_ctx_create_graph, 3), 0);
    }
    return NULL;
}

static void check_threads(create_fn create) {
    pthread_t threads[THREADS];
    Share shares[THREADS];
    stf_ctx_handle ctx = create();
    stf_logical_data_handle shared_ones = stf_logical_data(ctx, ones, BYTES);
    destroyed = 0;
    for (int t = 0; t < THREADS; t++) {
        begin(&shares[t], ctx, shared_ones);
        EXPECT(pthread_create(&threads[t], NULL, work, &shares[t]), 0);
    }
    for (int t = 0; t < THREADS; t++) {
        EXPECT(pthread_join(threads[t], NULL), 0);
        stf_logical_data_destroy(shares[t].data);
    }
    stf_logical_data_destroy(shared_ones);
    stf_ctx_finalize(ctx);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
    EXPECT(destroyed, THREADS * (ROUNDS + ROUNDS / 10));
    for (int t = 0; t < THREADS; t++) EXPECT(memcmp(shares[t].got, shares[t].want, BYTES), 0);
}

static void check_refusals(create_fn create) {
    int failures = 0;
    for (int call = 1;; call++) {
        destroyed = 0, until_refusal = call;
        const int error = run_alone(create, 6);
        const int was_refused = until_refusal <= 0;
        until_refusal = 0;
        /* A context that could not be made takes no user data. */
        EXPECT(destroyed == 2 || (destroyed == 0 && error != 0), 1);
        EXPECT(run_alone(create, 3), 0);
        failures += error != 0;
        if (!was_refused) break;
    }
    EXPECT(failures > 10, 1);
}

static void check_orders_of_destruction(create_fn create) {
    for (int order = 0; order < 24; order++) {
        Share share;
        stf_ctx_handle ctx = create();
        begin(&share, ctx, stf_logical_data(ctx, ones, BYTES));
        destroyed = 0;
        take_steps(&share, 6);
        stf_host_launch_handle unsubmitted = stf_host_launch_create(ctx);
        stf_host_launch_add_dep(unsubmitted, share.data, STF_RW);
        stf_host_launch_set_user_data(unsubmitted, &order, sizeof order, count_destruction);
        int left[] = {0, 1, 2, 3};
        /* The digits of the order, in a base that falls from 4 to 1, pick from what is left. */
        for (int count = 4, digits = order; count > 0; digits /= count--) {
            const int picked = left[digits % count];
            left[digits % count] = left[count - 1];
            if (picked == 0) stf_logical_data_destroy(share.data);
            if (picked == 1) stf_logical_data_destroy(share.ones);
            if (picked == 2) stf_host_launch_destroy(unsubmitted);
            if (picked == 3) stf_ctx_finalize(ctx);
        }
        EXPECT(anywarp_stf_error(NULL, NULL), 0);
        EXPECT(destroyed, 3);
        EXPECT(memcmp(share.got, share.want, BYTES), 0);
    }
}

static long long heap_after(Share *share, int rounds) {
    for (int round = 0; round < rounds; round++) {
        for (uint32_t salt = 0; salt < 100; salt++) host_launch(share->ctx, share->data, share->ones, salt);
        CU(cuStreamSynchronize, stf_fence(share->ctx));
    }
    const struct mallinfo2 heap = mallinfo2();
    return (long long)(heap.uordblks + heap.hblkhd);
}

static void check_long_run(void) {
    Share share;
    stf_ctx_handle ctx = stf_ctx_create();
    begin(&share, ctx, stf_logical_data(ctx, ones, BYTES));
    const long long before = heap_after(&share, 50), after = heap_after(&share, 100);
    EXPECT(after - before < 256 << 10, 1);
    stf_ctx_finalize(ctx);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
}

int main(void) {
    const create_fn creators[] = {stf_ctx_create, stf_ctx_create_graph};
    for (int i = 0; i < N; i++) ones[i] = 1;
    open_devices();
    load_mix();
    for (int kind = 0; kind < 2; kind++) {
        check_threads(creators[kind]);
        check_refusals(creators[kind]);
        check_orders_of_destruction(creators[kind]);
    }
    check_long_run();
    unload_mix();
    puts("cccl_stress passed");
    return 0;
}
