// A program as CUDASTF's users write it: the toolkit's headers, and __global__ functions launched
// both as kernel tasks and on a task's stream.
#define CCCL_C_EXPERIMENTAL
#include <cccl/c/experimental/stf/stf.h>

#include <initializer_list>

#include "support.h"

constexpr int N = 1000;

__global__ void axpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

static void run(void (*create)(stf_ctx_handle *)) {
    float x[N], y[N];
    for (int i = 0; i < N; i++) x[i] = i, y[i] = 1;
    stf_ctx_handle ctx;
    stf_logical_data_handle lx, ly;
    create(&ctx);
    stf_logical_data(ctx, &lx, x, sizeof x);
    stf_logical_data(ctx, &ly, y, sizeof y);

    for (float a : {1.0f, 2.0f, 3.0f}) {
        stf_cuda_kernel_handle kernel;
        stf_cuda_kernel_create(ctx, &kernel);
        stf_cuda_kernel_add_dep(kernel, lx, STF_READ);
        stf_cuda_kernel_add_dep(kernel, ly, STF_RW);
        stf_cuda_kernel_start(kernel);
        void *dx = stf_cuda_kernel_get_arg(kernel, 0), *dy = stf_cuda_kernel_get_arg(kernel, 1);
        const void *args[] = {&N, &a, &dx, &dy};
        EXPECT(stf_cuda_kernel_add_desc(kernel, (const void *)axpy, 4, 256, 0, 4, args), cudaSuccess);
        stf_cuda_kernel_end(kernel);
        stf_cuda_kernel_destroy(kernel);
    }

    stf_task_handle task;
    stf_task_create(ctx, &task);
    stf_task_add_dep(task, ly, STF_READ);
    stf_task_add_dep(task, lx, STF_RW);
    stf_task_enable_capture(task);
    stf_task_start(task);
    float *dy = (float *)stf_task_get(task, 0), *dx = (float *)stf_task_get(task, 1);
    axpy<<<4, 256, 0, stf_task_get_custream(task)>>>(N, -1, dy, dx);
    stf_task_end(task);
    stf_task_destroy(task);

    EXPECT(cudaStreamSynchronize(stf_fence(ctx)), cudaSuccess);
    stf_logical_data_destroy(lx);
    stf_logical_data_destroy(ly);
    stf_ctx_finalize(ctx);
    for (int i = 0; i < N; i++) {
        EXPECT(y[i], 1 + 6 * i);
        EXPECT(x[i], -1 - 5 * i);
    }
}

int main() {
    run(stf_ctx_create);
    run(stf_ctx_create_graph);
    puts("the CUDASTF program passed");
}
