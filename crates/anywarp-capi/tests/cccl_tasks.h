/* The same step as a kernel and as a host launch, through CCCL 3.4's stf_* functions. */
#pragma once

#include <cccl/c/experimental/stf/stf.h>

#include "mix.h"

typedef stf_ctx_handle (*create_fn)(void);

static void kernel_task(stf_ctx_handle ctx, stf_logical_data_handle to, stf_logical_data_handle from,
                        uint32_t salt) {
    int device = salt / 3 % devices;
    stf_exec_place_handle place = stf_exec_place_device(device);
    stf_cuda_kernel_handle kernel = stf_cuda_kernel_create(ctx);
    stf_cuda_kernel_set_exec_place(kernel, place);
    stf_exec_place_destroy(place);
    stf_cuda_kernel_add_dep(kernel, to, STF_RW);
    stf_cuda_kernel_add_dep(kernel, from, STF_READ);
    run_mix(kernel, device, salt, N);
}

/* The driver may run the callbacks of different streams at the same time. */
static int destroyed;

static void count_destruction(void *salt) {
    EXPECT((uintptr_t)salt % 16, 0);
    __atomic_fetch_add(&destroyed, 1, __ATOMIC_RELAXED);
}

/* What the kernel does. */
static void mix_on_host(stf_host_launch_deps_handle deps) {
    EXPECT(stf_host_launch_deps_size(deps), 3);
    EXPECT(stf_host_launch_deps_get_size(deps, 0), 0);
    EXPECT(stf_host_launch_deps_get_size(deps, 2), BYTES);
    EXPECT(stf_host_launch_deps_get(deps, 3) == NULL, 1);
    uint32_t *to = (uint32_t *)stf_host_launch_deps_get(deps, 1);
    const uint32_t *from = (const uint32_t *)stf_host_launch_deps_get(deps, 2);
    const uint32_t salt = *(const uint32_t *)stf_host_launch_deps_get_user_data(deps);
    for (int i = 0; i < N; i++) to[i] = to[i] * 3 + from[i] + salt;
}

static void host_launch(stf_ctx_handle ctx, stf_logical_data_handle to, stf_logical_data_handle from,
                        uint32_t salt) {
    stf_logical_data_handle token = stf_token(ctx);
    stf_host_launch_handle launch = stf_host_launch_create(ctx);
    stf_host_launch_set_symbol(launch, "on host");
    stf_host_launch_add_dep(launch, token, STF_RW);
    stf_host_launch_add_dep(launch, to, STF_RW);
    stf_host_launch_add_dep(launch, from, STF_READ);
    stf_host_launch_set_user_data(launch, &salt, sizeof salt, count_destruction);
    stf_host_launch_submit(launch, mix_on_host);
    stf_host_launch_destroy(launch);
    stf_logical_data_destroy(token);
}
