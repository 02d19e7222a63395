/* A sequential task flow, with CUDASTF's C API as it is in CCCL 3.3 and earlier. Link -lanywarp.
 * See docs/cudastf.md.
 *
 * Results are those of running the tasks one by one, in the order that they start. No call aborts:
 * a context keeps its first error, prints it, and skips later tasks. Null and destroyed handles do
 * no harm. The toolkit's headers are included if they are there, and are not needed. */
#ifndef ANYWARP_STF_H
#define ANYWARP_STF_H

#ifdef ANYWARP_CCCL_3_4_STF_H
#error "these are the stf_* functions of CCCL 3.3, which cannot be mixed with those of 3.4"
#endif

#include <stddef.h>
#include <stdint.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#else
typedef struct CUstream_st *CUstream;
typedef struct CUfunc_st *CUfunction;
#endif

#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#define ANYWARP_STF_HAS_RUNTIME
#else
typedef struct CUstream_st *cudaStream_t;
typedef struct dim3 { unsigned x, y, z; } dim3;
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef void *stf_ctx_handle;
typedef void *stf_logical_data_handle;
typedef void *stf_task_handle;
typedef void *stf_cuda_kernel_handle;
typedef void *stf_exec_place_grid_handle;

/* STF_WRITE fetches no old contents. */
typedef enum stf_access_mode { STF_NONE = 0, STF_READ = 1, STF_WRITE = 2, STF_RW = 3 } stf_access_mode;

/* Where tasks run. */

typedef enum stf_exec_place_kind { STF_EXEC_PLACE_DEVICE, STF_EXEC_PLACE_HOST } stf_exec_place_kind;
typedef struct stf_exec_place_device { int dev_id; } stf_exec_place_device;
typedef struct stf_exec_place_host { char dummy; } stf_exec_place_host;

typedef struct stf_exec_place {
    stf_exec_place_kind kind;
    union {
        stf_exec_place_device device;
        stf_exec_place_host host;
    } u;
} stf_exec_place;

static inline stf_exec_place make_device_place(int dev_id) {
    stf_exec_place place = {STF_EXEC_PLACE_DEVICE, {{dev_id}}};
    return place;
}

static inline stf_exec_place make_host_place(void) {
    stf_exec_place place = {STF_EXEC_PLACE_HOST, {{0}}};
    return place;
}

/* Where data is. The affine place is the memory of whatever runs the task. */

typedef struct stf_pos4 { int64_t x, y, z, t; } stf_pos4;
typedef struct stf_dim4 { uint64_t x, y, z, t; } stf_dim4;

/* Gets a byte's offset in coords.x and the size in data_dims.x. Gives its owner's grid position. */
typedef stf_pos4 (*stf_get_executor_fn)(stf_pos4 coords, stf_dim4 data_dims, stf_dim4 grid_dims);

typedef enum stf_data_place_kind {
    STF_DATA_PLACE_DEVICE,
    STF_DATA_PLACE_HOST,
    STF_DATA_PLACE_MANAGED,
    STF_DATA_PLACE_AFFINE,
    STF_DATA_PLACE_COMPOSITE
} stf_data_place_kind;

typedef struct stf_data_place_device { int dev_id; } stf_data_place_device;
typedef struct stf_data_place_host { char dummy; } stf_data_place_host;
typedef struct stf_data_place_managed { char dummy; } stf_data_place_managed;
typedef struct stf_data_place_affine { char dummy; } stf_data_place_affine;

typedef struct stf_data_place_composite {
    stf_exec_place_grid_handle grid;
    stf_get_executor_fn mapper;
} stf_data_place_composite;

typedef struct stf_data_place {
    stf_data_place_kind kind;
    union {
        stf_data_place_device device;
        stf_data_place_host host;
        stf_data_place_managed managed;
        stf_data_place_affine affine;
        stf_data_place_composite composite;
    } u;
} stf_data_place;

static inline stf_data_place make_device_data_place(int dev_id) {
    stf_data_place place = {STF_DATA_PLACE_DEVICE, {{dev_id}}};
    return place;
}

static inline stf_data_place make_host_data_place(void) {
    stf_data_place place = {STF_DATA_PLACE_HOST, {{0}}};
    return place;
}

static inline stf_data_place make_managed_data_place(void) {
    stf_data_place place = {STF_DATA_PLACE_MANAGED, {{0}}};
    return place;
}

static inline stf_data_place make_affine_data_place(void) {
    stf_data_place place = {STF_DATA_PLACE_AFFINE, {{0}}};
    return place;
}

/* A device may repeat. Null dims are (count, 1, 1, 1). Gives null if dims do not match count. */
stf_exec_place_grid_handle stf_exec_place_grid_from_devices(const int *ids, size_t count);
stf_exec_place_grid_handle stf_exec_place_grid_create(const stf_exec_place *places, size_t count,
                                                      const stf_dim4 *dims);
void stf_exec_place_grid_destroy(stf_exec_place_grid_handle grid);

/* One address range, spread page by page over the grid. */
void stf_make_composite_data_place(stf_data_place *out, stf_exec_place_grid_handle grid,
                                   stf_get_executor_fn mapper);

/* Contexts. One that cannot be made is null. */

/* Each task is queued by the time that it ends. */
void stf_ctx_create(stf_ctx_handle *ctx);
/* Kernel tasks are gathered into CUDA graphs, and need not start before a fence or finalize. */
void stf_ctx_create_graph(stf_ctx_handle *ctx);
/* Writes data back, waits for all work, and frees the context and its tasks. */
void stf_ctx_finalize(stf_ctx_handle ctx);
/* Gives a stream that follows every task so far. It is valid until finalize. */
cudaStream_t stf_fence(stf_ctx_handle ctx);

/* Gives the context's first error as a cudaError_t, or 0; and its text, if message is not null.
 * With a null or finalized context, gives the result of this thread's last create or finalize. If
 * that succeeded, starting a task of such a context afterwards is an error, and the task is skipped.
 * The text lasts until that context is finalized, or the thread's next create or finalize. */
int anywarp_stf_error(stf_ctx_handle ctx, const char **message);

/* Logical data. Leave registered memory alone until destroy or finalize has written it back. */

void stf_logical_data(stf_ctx_handle ctx, stf_logical_data_handle *data, void *host, size_t bytes);
void stf_logical_data_with_place(stf_ctx_handle ctx, stf_logical_data_handle *data, void *address,
                                 size_t bytes, stf_data_place place);
/* Its first task must have STF_WRITE. */
void stf_logical_data_empty(stf_ctx_handle ctx, size_t bytes, stf_logical_data_handle *data);
/* It has no contents, and only orders tasks. */
void stf_token(stf_ctx_handle ctx, stf_logical_data_handle *data);
void stf_logical_data_set_symbol(stf_logical_data_handle data, const char *symbol);
/* Allowed while queued tasks use the data, and after finalize. */
void stf_logical_data_destroy(stf_logical_data_handle data);

/* Tasks: create, set a place and add dependencies, start, queue work on the stream, end, destroy.
 * The default place is the current device. A host task queues its work with cuLaunchHostFunc. */

void stf_task_create(stf_ctx_handle ctx, stf_task_handle *task);
void stf_task_set_exec_place(stf_task_handle task, stf_exec_place *place);
void stf_task_set_symbol(stf_task_handle task, const char *symbol);
void stf_task_add_dep(stf_task_handle task, stf_logical_data_handle data, stf_access_mode mode);
void stf_task_add_dep_with_dplace(stf_task_handle task, stf_logical_data_handle data,
                                  stf_access_mode mode, stf_data_place *place);
/* Does nothing: every task has a stream. */
void stf_task_enable_capture(stf_task_handle task);
void stf_task_start(stf_task_handle task);
/* The index counts added dependencies. A skipped task gets null, and a stream that runs nothing. */
void *stf_task_get(stf_task_handle task, int index);
CUstream stf_task_get_custream(stf_task_handle task);
void stf_task_end(stf_task_handle task);
void stf_task_destroy(stf_task_handle task);

/* Kernel tasks: the same, with kernels described in place of queued. They run in order. */

void stf_cuda_kernel_create(stf_ctx_handle ctx, stf_cuda_kernel_handle *kernel);
void stf_cuda_kernel_set_exec_place(stf_cuda_kernel_handle kernel, stf_exec_place *place);
void stf_cuda_kernel_set_symbol(stf_cuda_kernel_handle kernel, const char *symbol);
void stf_cuda_kernel_add_dep(stf_cuda_kernel_handle kernel, stf_logical_data_handle data,
                             stf_access_mode mode);
void stf_cuda_kernel_start(stf_cuda_kernel_handle kernel);
void *stf_cuda_kernel_get_arg(stf_cuda_kernel_handle kernel, int index);
/* The array is copied now, and the values are read by stf_cuda_kernel_end. In a graph context, the
 * function must stay loaded until finalize. */
void stf_cuda_kernel_add_desc_cufunc(stf_cuda_kernel_handle kernel, CUfunction function, dim3 grid,
                                     dim3 block, size_t shared_bytes, int count, const void **args);
void stf_cuda_kernel_end(stf_cuda_kernel_handle kernel);
void stf_cuda_kernel_destroy(stf_cuda_kernel_handle kernel);

#ifdef ANYWARP_STF_HAS_RUNTIME
/* The same for a __global__ function. */
static inline cudaError_t stf_cuda_kernel_add_desc(stf_cuda_kernel_handle kernel, const void *symbol,
                                                   dim3 grid, dim3 block, size_t shared_bytes,
                                                   int count, const void **args) {
    CUfunction function = NULL;
    cudaError_t status = cudaGetFuncBySymbol(&function, symbol);
    if (status == cudaSuccess) {
        stf_cuda_kernel_add_desc_cufunc(kernel, function, grid, block, shared_bytes, count, args);
    }
    return status;
}
#endif

#ifdef __cplusplus
}
#endif

#endif
