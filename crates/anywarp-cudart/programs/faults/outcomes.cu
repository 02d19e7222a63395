// Has a case for each way in which a run under `anywarp exec` can go on or end. The argument names
// one.
#include <cuda_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cuda/atomic>
#include <string>

__global__ void racy(int* sum) { *sum += threadIdx.x; }

__global__ void fill(int* out, int value) { out[threadIdx.x] = value; }

__global__ void serve(volatile int* stop) {
  while (!*stop) continue;
}

__global__ void back_off(int* flag) { cuda::atomic_ref<int, cuda::thread_scope_device>(*flag).wait(0); }

__global__ void multicast(float* out) {
#if __CUDA_ARCH__ >= 900
  asm volatile("multimem.st.relaxed.gpu.f32 [%0], %1;" ::"l"(out), "f"(1.0f));
#else
  *out = 1.0f;
#endif
}

int main(int, char** argv) {
  const std::string name = argv[1];
  int *device, *pinned;
  if (cudaMalloc(&device, 32 * sizeof(int)) != cudaSuccess) return 0;
  cudaMemset(device, 0, 32 * sizeof(int));
  cudaMallocHost(&pinned, sizeof(int));
  *pinned = 0;

  if (name == "races") {
    cudaStream_t streams[2];
    for (auto& stream : streams) cudaStreamCreate(&stream);
    for (int round = 0; round < 3; round++) {
      racy<<<1, 32>>>(device);
      for (auto stream : streams) fill<<<1, 32, 0, stream>>>(device, round);
    }
  } else if (name == "overrun") {
    fill<<<1, 33>>>(device, 7);
  } else if (name == "exit_beside_a_kernel") {
    serve<<<1, 32>>>(pinned);
    return 0;
  } else if (name == "abrupt_exit") {
    serve<<<1, 32>>>(pinned);
    _exit(0);
  } else if (name == "flag_set_too_late") {
    serve<<<1, 32>>>(pinned);
  } else if (name == "back_off") {
    back_off<<<1, 32>>>(device);
  } else if (name == "unsupported") {
    cudaIpcMemHandle_t handle;
    cudaIpcGetMemHandle(&handle, device);
    multicast<<<1, 1>>>(reinterpret_cast<float*>(device));
    fill<<<1, 32>>>(device, 7);
  }
  int first = -1;
  const cudaError_t error = cudaMemcpy(&first, device, sizeof(int), cudaMemcpyDeviceToHost);
  *pinned = 1;
  std::printf("error %d, value %d\n", error, first);
}
