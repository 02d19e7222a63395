/* A sequential task flow, with CUDASTF's C API as it is in CCCL 3.4. Build with the flags of
 * `pkg-config --cflags --libs cccl.c.experimental.stf`. See docs/cudastf.md.
 *
 * Results are those of running the tasks one by one, in the order that they start. No call aborts:
 * a context keeps its first error, prints it, and skips later tasks. A call that makes an object
 * gives null if it fails, and null or destroyed handles do no harm. The toolkit's headers are
 * included if they are there, and are not needed. */
#ifndef ANYWARP_CCCL_3_4_STF_H
#define ANYWARP_CCCL_3_4_STF_H

#ifdef ANYWARP_STF_H
#error "<anywarp/stf.h> has the stf_* functions of CCCL 3.3, which cannot be mixed with those of 3.4"
#endif

#include <stddef.h>
#include <stdint.h>

#if __has_include(<cuda.h>) && __has_include(<cuda_runtime.h>)
#include <cuda.h>
#include <cuda_runtime.h>
#elif __has_include(<cuda.h>)
#include <cuda.h>
#else
typedef struct CUstream_st *CUstream;
typedef struct CUfunc_st *CUfunction;
#endif

#ifndef CUDART_VERSION
typedef CUstream cudaStream_t;
typedef struct dim3 { unsigned x, y, z; } dim3;
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct stf_exec_place_opaque_t *stf_exec_place_handle;
typedef struct stf_data_place_opaque_t *stf_data_place_handle;
typedef struct stf_ctx_handle_t *stf_ctx_handle;
typedef struct stf_logical_data_handle_t *stf_logical_data_handle;
typedef struct stf_task_handle_t *stf_task_handle;
typedef struct stf_cuda_kernel_handle_t *stf_cuda_kernel_handle;
typedef struct stf_host_launch_handle_t *stf_host_launch_handle;
typedef struct stf_host_launch_deps_handle_t *stf_host_launch_deps_handle;

/* A task that only writes does not get the old contents. */
typedef enum stf_access_mode { STF_NONE, STF_READ, STF_WRITE, STF_RW } stf_access_mode;

typedef struct stf_pos4 { int64_t x, y, z, t; } stf_pos4;
typedef struct stf_dim4 { uint64_t x, y, z, t; } stf_dim4;

/* Where tasks run: the host, a device, or a grid of those. Whatever is given a place keeps a copy of
 * it, so its handle may be destroyed at once. A task on a grid runs on the grid's first place. */

stf_exec_place_handle stf_exec_place_host(void);
stf_exec_place_handle stf_exec_place_device(int dev_id);
stf_exec_place_handle stf_exec_place_current_device(void);
/* A device may repeat. */
stf_exec_place_handle stf_exec_place_grid_from_devices(const int *ids, size_t count);
/* The places must not be grids. Null dims are (count, 1, 1, 1), and others must multiply to count. */
stf_exec_place_handle stf_exec_place_grid_create(const stf_exec_place_handle *places, size_t count,
                                                 const stf_dim4 *dims);
stf_exec_place_handle stf_exec_place_clone(stf_exec_place_handle place);
/* These two are the same. */
void stf_exec_place_destroy(stf_exec_place_handle place);
void stf_exec_place_grid_destroy(stf_exec_place_handle place);

/* A grid of several places is neither the host nor a device. */
int stf_exec_place_is_host(stf_exec_place_handle place);
int stf_exec_place_is_device(stf_exec_place_handle place);
size_t stf_exec_place_size(stf_exec_place_handle place);
void stf_exec_place_get_dims(stf_exec_place_handle place, stf_dim4 *dims);
/* Tasks that are given this handle from now on get their data there, unless a dependency names
 * another place. The host's affine place cannot be changed. */
void stf_exec_place_set_affine_data_place(stf_exec_place_handle place, stf_data_place_handle affine);

/* Where data is. */

/* Says which position of a grid owns the byte at coords.x, in data of data_dims.x bytes. */
typedef stf_pos4 (*stf_get_executor_fn)(stf_pos4 coords, stf_dim4 data_dims, stf_dim4 grid_dims);

stf_data_place_handle stf_data_place_host(void);
stf_data_place_handle stf_data_place_device(int dev_id);
stf_data_place_handle stf_data_place_current_device(void);
stf_data_place_handle stf_data_place_managed(void);
/* The affine place of the task's execution place, which is by default that place's own memory. */
stf_data_place_handle stf_data_place_affine(void);
/* One address range, whose pages the mapper spreads over a grid of devices. */
stf_data_place_handle stf_data_place_composite(stf_exec_place_handle grid, stf_get_executor_fn mapper);
stf_data_place_handle stf_data_place_clone(stf_data_place_handle place);
void stf_data_place_destroy(stf_data_place_handle place);

/* A device's ordinal; or -1 for the host, -2 for managed, -3 for affine and -5 for composite. */
int stf_data_place_get_device_ordinal(stf_data_place_handle place);
/* Such as "dev0" or "host". The text lasts until this thread's next call of this function. */
const char *stf_data_place_to_string(stf_data_place_handle place);

/* Contexts. */

/* In this kind, a task has been queued when its end returns. */
stf_ctx_handle stf_ctx_create(void);
/* In this kind, kernel tasks are gathered into CUDA graphs, and may wait for a fence or finalize. */
stf_ctx_handle stf_ctx_create_graph(void);
/* Gives a stream, valid until finalize, that follows every task so far. */
cudaStream_t stf_fence(stf_ctx_handle ctx);
/* Waits for all tasks, writes their data back, and frees the context and its tasks. */
void stf_ctx_finalize(stf_ctx_handle ctx);

/* This function is anywarp's own. It gives the context's first error as a cudaError_t, or 0, and the
 * error's text unless message is null. For a null or finalized context, it gives the result of this
 * thread's last create or finalize. The text lasts until the next such call. */
int anywarp_stf_error(stf_ctx_handle ctx, const char **message);

/* Logical data. Memory that is given here belongs to the context until it has been written back, by
 * stf_logical_data_destroy or stf_ctx_finalize. */

stf_logical_data_handle stf_logical_data(stf_ctx_handle ctx, void *host, size_t bytes);
stf_logical_data_handle stf_logical_data_with_place(stf_ctx_handle ctx, void *address, size_t bytes,
                                                    stf_data_place_handle place);
/* A temporary, whose first task must have STF_WRITE. */
stf_logical_data_handle stf_logical_data_empty(stf_ctx_handle ctx, size_t bytes);
/* Data with no contents, which only orders tasks. */
stf_logical_data_handle stf_token(stf_ctx_handle ctx);
void stf_logical_data_set_symbol(stf_logical_data_handle data, const char *symbol);
/* Queued tasks may still be using the data, and its context may have been finalized. */
void stf_logical_data_destroy(stf_logical_data_handle data);

/* Generic tasks, which queue their own work on a stream. The calls come in this order. */

stf_task_handle stf_task_create(stf_ctx_handle ctx);
/* The default is the current device. */
void stf_task_set_exec_place(stf_task_handle task, stf_exec_place_handle place);
void stf_task_set_symbol(stf_task_handle task, const char *symbol);
void stf_task_add_dep(stf_task_handle task, stf_logical_data_handle data, stf_access_mode mode);
void stf_task_add_dep_with_dplace(stf_task_handle task, stf_logical_data_handle data,
                                  stf_access_mode mode, stf_data_place_handle place);
/* It has no effect, since a task has a stream in both kinds of context. */
void stf_task_enable_capture(stf_task_handle task);
void stf_task_start(stf_task_handle task);
/* The address of a dependency, by the order in which they were added. It is null in a skipped task. */
void *stf_task_get(stf_task_handle task, int index);
/* The stream of a skipped task runs nothing. */
CUstream stf_task_get_custream(stf_task_handle task);
void stf_task_end(stf_task_handle task);
void stf_task_destroy(stf_task_handle task);

/* Kernel tasks, which describe their kernels. Those run one after another. */

stf_cuda_kernel_handle stf_cuda_kernel_create(stf_ctx_handle ctx);
void stf_cuda_kernel_set_exec_place(stf_cuda_kernel_handle task, stf_exec_place_handle place);
void stf_cuda_kernel_set_symbol(stf_cuda_kernel_handle task, const char *symbol);
void stf_cuda_kernel_add_dep(stf_cuda_kernel_handle task, stf_logical_data_handle data,
                             stf_access_mode mode);
void stf_cuda_kernel_start(stf_cuda_kernel_handle task);
void *stf_cuda_kernel_get_arg(stf_cuda_kernel_handle task, int index);
/* The values that args points to must live until stf_cuda_kernel_end. In a graph context, the
 * function must stay loaded until finalize. */
void stf_cuda_kernel_add_desc_cufunc(stf_cuda_kernel_handle task, CUfunction function, dim3 grid,
                                     dim3 block, size_t shared_bytes, int count, const void **args);
void stf_cuda_kernel_end(stf_cuda_kernel_handle task);
void stf_cuda_kernel_destroy(stf_cuda_kernel_handle task);

#ifdef CUDART_VERSION
/* Like stf_cuda_kernel_add_desc_cufunc, for a __global__ function. */
static inline cudaError_t stf_cuda_kernel_add_desc(stf_cuda_kernel_handle task, const void *global,
                                                   dim3 grid, dim3 block, size_t shared_bytes,
                                                   int count, const void **args) {
    CUfunction function;
    const cudaError_t status = cudaGetFuncBySymbol(&function, global);
    if (status != cudaSuccess) return status;
    stf_cuda_kernel_add_desc_cufunc(task, function, grid, block, shared_bytes, count, args);
    return cudaSuccess;
}
#endif

/* Host launches, which call a function once their data is in host memory. The call is made on a
 * thread of the driver's, as with cuLaunchHostFunc. So a callback and a destructor must not call
 * CUDA, or any function here but the four stf_host_launch_deps_* ones. */

typedef void (*stf_host_callback_fn)(stf_host_launch_deps_handle deps);

stf_host_launch_handle stf_host_launch_create(stf_ctx_handle ctx);
void stf_host_launch_set_symbol(stf_host_launch_handle launch, const char *symbol);
void stf_host_launch_add_dep(stf_host_launch_handle launch, stf_logical_data_handle data,
                             stf_access_mode mode);
/* Copies the bytes for the callback. Unless it is null, destructor is called once with the copy:
 * after the callback, or when it is known that no callback will get that copy. */
void stf_host_launch_set_user_data(stf_host_launch_handle launch, const void *data, size_t bytes,
                                   void (*destructor)(void *));
/* A skipped launch's callback is not called. */
void stf_host_launch_submit(stf_host_launch_handle launch, stf_host_callback_fn callback);
/* The callback need not have run. */
void stf_host_launch_destroy(stf_host_launch_handle launch);

/* The number of dependencies; each one's address and size in bytes; and the copy of the user data.
 * They are zero or null for an index that is too large, and once the callback has returned. */
size_t stf_host_launch_deps_size(stf_host_launch_deps_handle deps);
void *stf_host_launch_deps_get(stf_host_launch_deps_handle deps, size_t index);
size_t stf_host_launch_deps_get_size(stf_host_launch_deps_handle deps, size_t index);
void *stf_host_launch_deps_get_user_data(stf_host_launch_deps_handle deps);

#ifdef __cplusplus
}
#endif

#endif
