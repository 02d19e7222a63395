/* What the tests of both generations of the stf_* functions run: a kernel on each device, and a mapper. */
#pragma once

#include "support.h"

enum { N = 32, MOST_DEVICES = 8, BYTES = N * sizeof(uint32_t) };

/* to[i] = to[i] * 3 + from[i] + salt */
static const char PTX[] =
    ".version 6.3\n.target sm_75\n.address_size 64\n"
    ".visible .entry mix(.param .u64 to, .param .u64 from, .param .u32 salt) {\n"
    ".reg .u32 %r<4>; .reg .u64 %p<3>;\n"
    "ld.param.u64 %p0, [to]; ld.param.u64 %p1, [from]; ld.param.u32 %r0, [salt];\n"
    "mov.u32 %r1, %tid.x; mul.wide.u32 %p2, %r1, 4; add.u64 %p0, %p0, %p2; add.u64 %p1, %p1, %p2;\n"
    "ld.u32 %r2, [%p0]; ld.u32 %r3, [%p1]; mad.lo.u32 %r2, %r2, 3, %r3; add.u32 %r2, %r2, %r0;\n"
    "st.u32 [%p0], %r2; ret; }\n";

static CUfunction mix[MOST_DEVICES];
static void *contexts[MOST_DEVICES], *modules[MOST_DEVICES];
static int devices;

static void open_devices(void) {
    CU(cuInit, 0);
    CU(cuDeviceGetCount, &devices);
    if (devices > MOST_DEVICES) devices = MOST_DEVICES;
    for (int d = 0; d < devices; d++) CU(cuDevicePrimaryCtxRetain, &contexts[d], d);
}

/* These two leave device 0 current. */
static void load_mix(void) {
    for (int d = devices - 1; d >= 0; d--) {
        CU(cuCtxSetCurrent, contexts[d]);
        CU(cuModuleLoadData, &modules[d], PTX);
        CU(cuModuleGetFunction, &mix[d], modules[d], "mix");
    }
}

static void unload_mix(void) {
    for (int d = devices - 1; d >= 0; d--) {
        CU(cuCtxSetCurrent, contexts[d]);
        CU(cuModuleUnload, modules[d]);
    }
}

/* Ends a kernel task that has two dependencies, with one launch of the kernel. */
static void run_mix(stf_cuda_kernel_handle kernel, int device, uint32_t salt, unsigned threads) {
    stf_cuda_kernel_start(kernel);
    void *a = stf_cuda_kernel_get_arg(kernel, 0), *b = stf_cuda_kernel_get_arg(kernel, 1);
    const void *args[] = {&a, &b, &salt};
    dim3 grid = {1, 1, 1}, block = {threads, 1, 1};
    stf_cuda_kernel_add_desc_cufunc(kernel, mix[device], grid, block, 0, 3, args);
    stf_cuda_kernel_end(kernel);
    stf_cuda_kernel_destroy(kernel);
}

/* Ends a generic task by copying its second dependency to its first. */
static inline void run_copy(stf_task_handle task) {
    stf_task_enable_capture(task);
    stf_task_start(task);
    CUstream stream = stf_task_get_custream(task);
    EXPECT(stream != NULL, 1);
    if (stf_task_get(task, 0) != NULL) {
        CU(cuMemcpyAsync, stf_task_get(task, 0), stf_task_get(task, 1), BYTES, stream);
    }
    stf_task_end(task);
    stf_task_destroy(task);
}

static inline stf_pos4 blocked(stf_pos4 at, stf_dim4 size, stf_dim4 grid) {
    stf_pos4 owner = {(int64_t)((uint64_t)at.x * grid.x / size.x), 0, 0, 0};
    return owner;
}

static inline void expect_error(const char *part) {
    const char *message;
    EXPECT(anywarp_stf_error(NULL, &message) != 0, 1);
    EXPECT(strstr(message, part) != NULL, 1);
}
