/* What is new in CCCL 3.4's stf_* functions: places as objects, and host launches. flows.c tests what
 * the two libraries share. */
#include <limits.h>

#include "cccl_tasks.h"

enum { DATA = 8 };

static void expect_data_place(stf_data_place_handle place, int ordinal, const char *name) {
    stf_data_place_handle copy = stf_data_place_clone(place);
    stf_data_place_destroy(place);
    EXPECT(stf_data_place_get_device_ordinal(copy), ordinal);
    EXPECT(strcmp(stf_data_place_to_string(copy), name), 0);
    stf_data_place_destroy(copy);
}

static void expect_exec_place(stf_exec_place_handle place, int is_host, int is_device, int x, int y) {
    stf_exec_place_handle copy = stf_exec_place_clone(place);
    stf_dim4 dims;
    stf_exec_place_destroy(place);
    stf_exec_place_get_dims(copy, &dims);
    EXPECT(stf_exec_place_is_host(copy), is_host);
    EXPECT(stf_exec_place_is_device(copy), is_device);
    EXPECT(stf_exec_place_size(copy), x * y);
    EXPECT(dims.x, x);
    EXPECT(dims.y, y);
    stf_exec_place_grid_destroy(copy);
    EXPECT(stf_exec_place_size(copy), 0);
}

static void places_describe_themselves(void) {
    stf_exec_place_handle first = stf_exec_place_device(0), four[] = {first, first, first, first};
    stf_dim4 square = {2, 2, 1, 1};
    stf_exec_place_handle grid = stf_exec_place_grid_create(four, 4, &square);
    const int ids[] = {0, 0, 0};

    expect_data_place(stf_data_place_host(), -1, "host");
    expect_data_place(stf_data_place_managed(), -2, "managed");
    expect_data_place(stf_data_place_affine(), -3, "affine");
    expect_data_place(stf_data_place_composite(grid, blocked), -5, "composite");
    expect_data_place(stf_data_place_device(12), 12, "dev12");
    expect_data_place(stf_data_place_device(-1), INT_MIN, "invalid");
    expect_data_place(stf_data_place_composite(grid, NULL), INT_MIN, "invalid");

    CU(cuCtxSetCurrent, contexts[devices - 1]);
    stf_data_place_handle current = stf_data_place_current_device();
    EXPECT(stf_data_place_get_device_ordinal(current), devices - 1);
    stf_data_place_destroy(current);
    CU(cuCtxSetCurrent, contexts[0]);

    EXPECT(stf_exec_place_grid_create(four, 3, &square) == NULL, 1);
    EXPECT(stf_exec_place_grid_create(&grid, 1, NULL) == NULL, 1);
    EXPECT(stf_exec_place_grid_create(NULL, 2, NULL) == NULL, 1);
    EXPECT(stf_exec_place_grid_from_devices(ids, 0) == NULL, 1);
    stf_data_place_destroy((stf_data_place_handle)grid);
    expect_exec_place(grid, 0, 0, 2, 2);
    expect_exec_place(stf_exec_place_grid_from_devices(ids, 3), 0, 0, 3, 1);
    expect_exec_place(stf_exec_place_grid_from_devices(ids, 1), 0, 1, 1, 1);
    expect_exec_place(stf_exec_place_current_device(), 0, 1, 1, 1);
    expect_exec_place(stf_exec_place_host(), 1, 0, 1, 1);
    expect_exec_place(first, 0, 1, 1, 1);
}

static void copy_task(stf_ctx_handle ctx, stf_logical_data_handle to, stf_logical_data_handle from,
                      stf_data_place_handle place) {
    stf_task_handle task = stf_task_create(ctx);
    stf_task_add_dep_with_dplace(task, to, STF_WRITE, place);
    stf_task_add_dep(task, from, STF_READ);
    run_copy(task);
}

static void random_flow_equals_a_sequential_run(create_fn create, unsigned seed) {
    uint32_t got[DATA][N], want[DATA][N];
    const int ids[] = {0, devices - 1};
    stf_exec_place_handle grid = stf_exec_place_grid_from_devices(ids, 2);
    stf_data_place_handle places[] = {stf_data_place_host(), stf_data_place_affine(),
                                      stf_data_place_device(0), stf_data_place_composite(grid, blocked)};
    stf_exec_place_destroy(grid);
    stf_logical_data_handle data[DATA];
    stf_ctx_handle ctx = create();
    for (int d = 0; d < DATA; d++) {
        for (int i = 0; i < N; i++) got[d][i] = want[d][i] = d * N + i;
        data[d] = stf_logical_data_with_place(ctx, got[d], BYTES, places[0]);
    }

    int launches = destroyed = 0;
    srand(seed);
    for (uint32_t k = 0; k < 300; k++) {
        int to = rand() % DATA, from = rand() % DATA, kind = rand() % 10;
        if (kind == 0 && to != from) {
            /* The copy goes through a temporary. */
            stf_logical_data_handle between = stf_logical_data_empty(ctx, BYTES);
            copy_task(ctx, between, data[from], places[rand() % 4]);
            host_launch(ctx, between, between, k), launches++;
            copy_task(ctx, data[to], between, places[rand() % 4]);
            stf_logical_data_destroy(between);
            for (int i = 0; i < N; i++) want[to][i] = want[from][i] * 4 + k;
            continue;
        }
        (kind < 4 ? host_launch : kernel_task)(ctx, data[to], data[from], k);
        launches += kind < 4;
        for (int i = 0; i < N; i++) want[to][i] = want[to][i] * 3 + want[from][i] + k;
    }
    for (int d = 0; d < DATA; d++) stf_logical_data_destroy(data[d]);
    stf_ctx_finalize(ctx);
    for (int p = 0; p < 4; p++) stf_data_place_destroy(places[p]);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
    EXPECT(memcmp(got, want, sizeof got), 0);
    EXPECT(destroyed, launches);
}

/* Whether a task on this place gets the data in memory that is managed. */
static int gets_managed_memory(stf_ctx_handle ctx, stf_exec_place_handle place) {
    enum { IS_MANAGED = 8 };
    int is_managed = 0;
    stf_logical_data_handle data = stf_logical_data_empty(ctx, BYTES);
    stf_task_handle task = stf_task_create(ctx);
    stf_task_set_exec_place(task, place);
    stf_task_add_dep(task, data, STF_WRITE);
    stf_task_start(task);
    CU(cuPointerGetAttribute, &is_managed, IS_MANAGED, stf_task_get(task, 0));
    stf_task_end(task);
    stf_task_destroy(task);
    stf_logical_data_destroy(data);
    return is_managed;
}

static void an_affine_place_belongs_to_one_handle(void) {
    const int ids[] = {devices - 1, 0};
    stf_exec_place_handle grid = stf_exec_place_grid_from_devices(ids, 2);
    stf_exec_place_handle before = stf_exec_place_clone(grid);
    stf_data_place_handle managed = stf_data_place_managed();
    stf_exec_place_set_affine_data_place(grid, managed);
    stf_data_place_destroy(managed);
    stf_exec_place_handle after = stf_exec_place_clone(grid);
    stf_ctx_handle ctx = stf_ctx_create();
    EXPECT(gets_managed_memory(ctx, before), 0);
    EXPECT(gets_managed_memory(ctx, grid), 1);
    EXPECT(gets_managed_memory(ctx, after), 1);
    stf_ctx_finalize(ctx);
    EXPECT(anywarp_stf_error(NULL, NULL), 0);
}

/* The copy may return before its bytes have reached the device. */
static void device_data_follows_the_default_stream(void) {
    uint32_t words[N] = {5};
    void *memory;
    CU(cuMemAlloc_v2, &memory, BYTES);
    CU(cuMemcpyHtoD_v2, memory, words, BYTES);
    stf_ctx_handle ctx = stf_ctx_create();
    stf_data_place_handle place = stf_data_place_current_device();
    stf_logical_data_handle data = stf_logical_data_with_place(ctx, memory, BYTES, place);
    stf_data_place_destroy(place);
    kernel_task(ctx, data, data, 1);
    stf_logical_data_destroy(data);
    stf_ctx_finalize(ctx);
    CU(cuMemcpyDtoH_v2, words, memory, BYTES);
    EXPECT(words[0], 21);
    CU(cuMemFree_v2, memory);
}

static stf_host_launch_deps_handle last_deps;

static void keep_deps(stf_host_launch_deps_handle deps) {
    EXPECT(stf_host_launch_deps_get_user_data(deps) != NULL, 1);
    last_deps = deps;
}

static void each_copy_of_user_data_is_destroyed_once(create_fn create) {
    const char text[] = "seventeen bytes.";
    stf_host_launch_handle launches[4];
    stf_ctx_handle ctx = create();
    destroyed = 0, last_deps = NULL;
    for (int n = 0; n < 4; n++) {
        launches[n] = stf_host_launch_create(ctx);
        stf_host_launch_set_user_data(launches[n], text, sizeof text, count_destruction);
    }
    stf_host_launch_set_user_data(launches[0], text, 1, count_destruction);
    stf_host_launch_destroy(launches[1]);
    EXPECT(destroyed, 2);
    stf_host_launch_submit(launches[0], keep_deps);
    CU(cuStreamSynchronize, stf_fence(ctx));
    EXPECT(destroyed, 3);
    EXPECT(last_deps != NULL && stf_host_launch_deps_get_user_data(last_deps) == NULL, 1);
    stf_host_launch_submit(launches[2], NULL);
    stf_ctx_finalize(ctx);
    expect_error("task \"host launch\" failed: its callback is null");
    EXPECT(destroyed, 5);
}

static void misuse_is_an_error(create_fn create) {
    uint32_t words[N] = {7};
    stf_ctx_handle ctx = create();
    stf_logical_data_handle data = stf_logical_data(ctx, words, BYTES);
    stf_logical_data_handle empty = stf_logical_data_empty(ctx, BYTES);
    stf_logical_data_set_symbol(empty, "scratch");
    destroyed = 0;
    host_launch(ctx, data, empty, 1);
    host_launch(ctx, data, data, 1);
    stf_ctx_finalize(ctx);
    expect_error("task \"on host\" failed: it reads \"scratch\"");
    EXPECT(words[0], 7);
    EXPECT(destroyed, 2);

    ctx = create();
    EXPECT(stf_logical_data_with_place(ctx, words, BYTES, NULL) == NULL, 1);
    stf_ctx_finalize(ctx);
    expect_error("the data place is null or destroyed");

    ctx = create();
    stf_exec_place_handle place = stf_exec_place_host();
    stf_exec_place_destroy(place);
    stf_task_set_exec_place(stf_task_create(ctx), place);
    stf_ctx_finalize(ctx);
    expect_error("the execution place is null or destroyed");
    EXPECT(stf_host_launch_create(ctx) == NULL, 1);
}

int main(void) {
    const create_fn creators[] = {stf_ctx_create, stf_ctx_create_graph};
    open_devices();
    load_mix();
    places_describe_themselves();
    an_affine_place_belongs_to_one_handle();
    device_data_follows_the_default_stream();
    for (unsigned kind = 0; kind < 2; kind++) {
        random_flow_equals_a_sequential_run(creators[kind], kind);
        each_copy_of_user_data_is_destroyed_once(creators[kind]);
        misuse_is_an_error(creators[kind]);
    }
    unload_mix();
    puts("cccl_3_4 passed");
    return 0;
}
