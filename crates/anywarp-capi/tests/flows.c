/* The stf_* functions, in both kinds of context: results, places, and misuse. */
#define CCCL_C_EXPERIMENTAL
#include <cccl/c/experimental/stf/stf.h>

#include <pthread.h>

#include "mix.h"

enum { DATA = 12, THREADS = 16 };

typedef void (*create_fn)(stf_ctx_handle *);

/* The salt picks the device. */
static void kernel_task(stf_ctx_handle ctx, void *to, void *from, uint32_t salt, unsigned threads) {
    stf_cuda_kernel_handle kernel;
    int device = salt / 3 % devices;
    stf_exec_place place = make_device_place(device);
    stf_cuda_kernel_create(ctx, &kernel);
    stf_cuda_kernel_set_exec_place(kernel, &place);
    stf_cuda_kernel_set_symbol(kernel, "mix");
    stf_cuda_kernel_add_dep(kernel, to, STF_RW);
    stf_cuda_kernel_add_dep(kernel, from, STF_READ);
    run_mix(kernel, device, salt, threads);
}

static void copy_task(stf_ctx_handle ctx, void *to, void *from, stf_data_place place) {
    stf_task_handle task;
    stf_task_create(ctx, &task);
    stf_task_set_symbol(task, "copy");
    stf_task_add_dep_with_dplace(task, to, STF_WRITE, &place);
    stf_task_add_dep(task, from, STF_READ);
    run_copy(task);
}

static void increment(void *words) {
    for (int i = 0; i < N; i++) ((uint32_t *)words)[i]++;
}

/* It is never destroyed, which programs may leave out. */
static void host_task(stf_ctx_handle ctx, void *token, void *data, stf_data_place place) {
    stf_task_handle task;
    stf_exec_place host = make_host_place();
    stf_task_create(ctx, &task);
    stf_task_set_exec_place(task, &host);
    stf_task_add_dep(task, token, STF_RW);
    stf_task_add_dep_with_dplace(task, data, STF_RW, &place);
    stf_task_start(task);
    CU(cuLaunchHostFunc, stf_task_get_custream(task), increment, stf_task_get(task, 1));
    stf_task_end(task);
}

static void random_flow_equals_a_sequential_run(create_fn create, unsigned seed) {
    uint32_t got[DATA][N], want[DATA][N];
    stf_logical_data_handle data[DATA], token;
    stf_ctx_handle ctx;
    create(&ctx);
    stf_token(ctx, &token);
    for (int d = 0; d < DATA; d++) {
        for (int i = 0; i < N; i++) got[d][i] = want[d][i] = d * N + i;
        stf_logical_data(ctx, &data[d], got[d], BYTES);
    }
    int ids[] = {0, devices - 1};
    stf_exec_place_grid_handle grid = stf_exec_place_grid_from_devices(ids, 2);
    stf_data_place places[] = {make_affine_data_place(), make_device_data_place(0),
                               make_host_data_place(), make_managed_data_place(), make_affine_data_place()};
    stf_make_composite_data_place(&places[4], grid, blocked);

    srand(seed);
    for (uint32_t k = 0; k < 400; k++) {
        int to = rand() % DATA, from = rand() % DATA, kind = rand() % 20;
        if (kind == 0) {
            host_task(ctx, token, data[to], k % 2 ? make_managed_data_place() : make_affine_data_place());
            increment(want[to]);
        } else if (kind == 1 && to != from) {
            copy_task(ctx, data[to], data[from], places[rand() % 5]);
            memcpy(want[to], want[from], BYTES);
        } else {
            kernel_task(ctx, data[to], data[from], k, N);
            for (int i = 0; i < N; i++) want[to][i] = want[to][i] * 3 + want[from][i] + k;
        }
        if (k == 200) CU(cuStreamSynchronize, stf_fence(ctx));
    }
    for (int d = 0; d < DATA / 2; d++) stf_logical_data_destroy(data[d]);
    stf_ctx_finalize(ctx);
    for (int d = DATA / 2; d < DATA; d++) stf_logical_data_destroy(data[d]);
    stf_logical_data_destroy(token);
    stf_exec_place_grid_destroy(grid);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
    EXPECT(memcmp(got, want, sizeof got), 0);
}

static void a_device_wait_covers_ended_tasks(void) {
    uint32_t *words;
    stf_ctx_handle ctx;
    stf_logical_data_handle data;
    CU(cuMemAllocManaged, &words, BYTES, 1);
    memset(words, 0, BYTES);
    stf_ctx_create(&ctx);
    stf_logical_data_with_place(ctx, &data, words, BYTES, make_device_data_place(0));
    for (int k = 0; k < 3; k++) kernel_task(ctx, data, data, 1, N);
    CU(cuCtxSynchronize, 0);
    EXPECT(words[N - 1], 21);
    stf_logical_data_destroy(data);
    stf_ctx_finalize(ctx);
    CU(cuMemFree_v2, words);
}

struct share {
    stf_ctx_handle ctx;
    stf_logical_data_handle common, own;
};

static void *submit_many(void *argument) {
    struct share *share = (struct share *)argument;
    for (uint32_t k = 0; k < 300; k++) {
        if (k % 30 == 0) host_task(share->ctx, share->own, share->common, make_affine_data_place());
        kernel_task(share->ctx, share->own, share->own, k, N);
    }
    return NULL;
}

static void threads_share_a_context(create_fn create) {
    uint32_t common[N] = {0}, own[THREADS][N] = {{0}}, want = 0;
    struct share shares[THREADS];
    pthread_t threads[THREADS];
    stf_ctx_handle ctx;
    stf_logical_data_handle data;
    create(&ctx);
    stf_logical_data(ctx, &data, common, BYTES);
    for (int t = 0; t < THREADS; t++) {
        shares[t].ctx = ctx, shares[t].common = data;
        stf_logical_data(ctx, &shares[t].own, own[t], BYTES);
        EXPECT(pthread_create(&threads[t], NULL, submit_many, &shares[t]), 0);
    }
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    stf_ctx_finalize(ctx);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
    EXPECT(common[N - 1], THREADS * 10);
    for (uint32_t k = 0; k < 300; k++) want = want * 4 + k;
    for (int t = 0; t < THREADS; t++) {
        EXPECT(own[t][N - 1], want);
        stf_logical_data_destroy(shares[t].own);
    }
    stf_logical_data_destroy(data);
}

/* The library reuses what it keeps for a task, which must not show. */
static void old_handles_leave_new_tasks_alone(void) {
    uint32_t words[N] = {0};
    stf_ctx_handle ctx;
    stf_logical_data_handle data;
    stf_task_handle old = NULL, pair[2];
    stf_exec_place host = make_host_place();
    stf_ctx_create(&ctx);
    stf_logical_data(ctx, &data, words, BYTES);
    for (int k = 0; k < 9000; k++) {
        int count = k < 10 ? 2 : 1;
        for (int t = 0; t < count; t++) stf_task_create(ctx, &pair[t]);
        stf_task_destroy(old);
        for (int t = 0; t < count; t++) {
            stf_task_set_exec_place(old = pair[t], &host);
            stf_task_add_dep(old, data, STF_RW);
            stf_task_start(old);
            CU(cuLaunchHostFunc, stf_task_get_custream(old), increment, stf_task_get(old, 0));
            stf_task_end(old);
            if (k == 0) CU(cuStreamSynchronize, stf_task_get_custream(old));
            if (k != 4) stf_task_destroy(old);
        }
    }
    stf_logical_data_destroy(data);
    EXPECT(words[0], 9010);
    stf_ctx_finalize(ctx);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
}

static void misuse_is_an_error(create_fn create) {
    uint32_t words[N] = {7};
    stf_ctx_handle ctx;
    stf_logical_data_handle data, empty;
    create(&ctx);
    stf_logical_data(ctx, &data, words, BYTES);
    stf_logical_data_empty(ctx, BYTES, &empty);
    stf_logical_data_set_symbol(empty, "scratch");
    copy_task(ctx, data, empty, make_affine_data_place());
    kernel_task(ctx, data, data, 1, N);
    EXPECT(anywarp_stf_error(ctx, NULL), 1);
    stf_ctx_finalize(ctx);
    expect_error("task \"copy\" failed: it reads \"scratch\"");
    EXPECT(words[0], 7);

    stf_ctx_finalize(ctx);
    stf_logical_data_destroy(empty);
    stf_logical_data_destroy(empty);
    kernel_task(ctx, data, NULL, 1, N);
    EXPECT(stf_fence(NULL) == NULL, 1);
    EXPECT(stf_exec_place_grid_create(NULL, 2, NULL) == NULL, 1);
    stf_exec_place_grid_destroy(NULL);

    create(&ctx);
    kernel_task(ctx, data, data, 1, N);
    stf_ctx_finalize(ctx);
    expect_error("another flow's data");
    stf_logical_data_destroy(data);

    create(&ctx);
    stf_logical_data(ctx, &data, words, BYTES);
    for (unsigned k = 0; k < 8; k++) kernel_task(ctx, data, data, 1, k == 4 ? 5000 : N);
    stf_ctx_finalize(ctx);
    expect_error("task \"mix\" failed");
    stf_logical_data_destroy(data);
}

static void too_few_arguments_are_an_error(create_fn create) {
    stf_ctx_handle ctx;
    stf_cuda_kernel_handle kernel;
    void *pointer = NULL;
    const void *args[] = {&pointer};
    dim3 one = {1, 1, 1};
    create(&ctx);
    stf_cuda_kernel_create(ctx, &kernel);
    stf_cuda_kernel_start(kernel);
    stf_cuda_kernel_add_desc_cufunc(kernel, mix[0], one, one, 0, 1, args);
    stf_cuda_kernel_end(kernel);
    stf_cuda_kernel_destroy(kernel);
    stf_ctx_finalize(ctx);
    expect_error("too few arguments");
}

/* What such a task queues must not run, since its data has no addresses. */
static void a_task_of_a_finalized_context_is_skipped(create_fn create) {
    uint32_t *flag;
    stf_ctx_handle ctx;
    stf_task_handle tasks[2];
    CU(cuMemAllocHost_v2, &flag, sizeof *flag);
    *flag = 0;
    create(&ctx);
    stf_task_create(ctx, &tasks[0]);
    stf_ctx_finalize(ctx);
    stf_task_create(ctx, &tasks[1]);
    EXPECT(anywarp_stf_error(ctx, NULL), 0);
    for (int t = 0; t < 2; t++) {
        stf_task_start(tasks[t]);
        CU(cuMemsetD32Async, flag, 1, 1, stf_task_get_custream(tasks[t]));
        stf_task_end(tasks[t]);
        stf_task_destroy(tasks[t]);
    }
    CU(cuCtxSynchronize, 0);
    EXPECT(*flag, 0);
    expect_error("finalized");
    CU(cuMemFreeHost, flag);
}

int main(void) {
    open_devices();
    create_fn creators[] = {stf_ctx_create, stf_ctx_create_graph};
    for (unsigned seed = 0; seed < 6; seed++) {
        /* Graphs that are kept between contexts must not depend on a module that has gone. */
        load_mix();
        random_flow_equals_a_sequential_run(creators[seed % 2], seed);
        if (seed < 2) misuse_is_an_error(creators[seed]);
        if (seed < 2) too_few_arguments_are_an_error(creators[seed]);
        if (seed < 2) a_task_of_a_finalized_context_is_skipped(creators[seed]);
        if (seed < 2) threads_share_a_context(creators[seed]);
        if (seed == 0) a_device_wait_covers_ended_tasks();
        if (seed == 0) old_handles_leave_new_tasks_alone();
        unload_mix();
    }
    puts("flows passed");
    return 0;
}
