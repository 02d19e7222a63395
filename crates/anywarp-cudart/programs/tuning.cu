// What tuned programs ask for: occupancy, large shared memory, cache policy, launch attributes and
// priorities, on streams and on graphs. None of it may change a result.
#include "common.h"

__global__ void reverse(int* data) {
  extern __shared__ int tile[];
  for (int i = threadIdx.x; i < 16384; i += blockDim.x) tile[i] = data[i] + i;
  __syncthreads();
  for (int i = threadIdx.x; i < 16384; i += blockDim.x) data[i] = tile[16383 - i];
}

int main() {
  constexpr int N = 16384, BYTES = N * sizeof(int);
  int *data, blocks, threads, least, greatest;
  CHECK(cudaMalloc(&data, BYTES));
  CHECK(cudaMemset(data, 0, BYTES));

  SHOW((reverse<<<1, 256, BYTES>>>(data), cudaPeekAtLastError()));
  CHECK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES));
  CHECK(cudaFuncSetAttribute(reverse, cudaFuncAttributePreferredSharedMemoryCarveout, 100));
  CHECK(cudaFuncSetCacheConfig(reverse, cudaFuncCachePreferShared));
  CHECK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, reverse, BYTES));
  cudaFuncAttributes function;
  CHECK(cudaFuncGetAttributes(&function, reverse));
  printf("%d threads, up to %d bytes\n", threads, function.maxDynamicSharedSizeBytes);

  cudaStream_t stream;
  CHECK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest));
  CHECK(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 1 << 20));
  cudaStreamAttrValue policy = {};
  policy.accessPolicyWindow = {data, BYTES, 1.0f, cudaAccessPropertyPersisting,
                               cudaAccessPropertyStreaming};
  CHECK(cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &policy));
  CHECK(cudaDeviceSynchronize());

  cudaLaunchAttribute attributes[3] = {};
  attributes[0].id = cudaLaunchAttributePriority;
  attributes[0].val.priority = least;
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  attributes[2].id = cudaLaunchAttributeAccessPolicyWindow;
  attributes[2].val = policy;
  cudaLaunchConfig_t config = {1, dim3(threads), BYTES, stream, attributes, 3};
  CHECK(cudaLaunchKernelEx(&config, reverse, data));
  CHECK(cudaStreamSynchronize(stream));
  printf("launched %08x\n", digest(data, N));

  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  reverse<<<1, threads, BYTES, stream>>>(data);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph, cudaGraphInstantiateFlagUseNodePriority));
  CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaCtxResetPersistingL2Cache());
  printf("replayed %08x\n", digest(data, N));

  cudaDeviceProp properties = {};
  properties.major = 7;
  int chosen;
  CHECK(cudaChooseDevice(&chosen, &properties));
  CHECK(cudaGetDeviceProperties(&properties, chosen));
  printf("%d.%d, %zu bytes\n", properties.major, properties.minor,
         properties.sharedMemPerBlockOptin);
}
