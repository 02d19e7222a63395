// Usage: sequences host|device
// Prints a summary of cuRAND's numbers and statuses. NVIDIA's library can run `host` with no GPU,
// and the manual promises the same numbers from both.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include <cuda_runtime.h>
#include <curand.h>

static bool on_host;
static curandGenerator_t generator;

#define SHOW(call) printf("%s: %d\n", #call, (int)(call))

// Bits and uniform numbers are exact. The others depend on the last digits of sines and logarithms.
template <class T, class Call, class... Shape> void generate(Call call, size_t count, Shape... shape) {
  std::vector<T> values(count);
  T* out = values.data();
  if (!on_host) cudaMalloc(&out, count * sizeof(T));
  printf("  %zu numbers: status %d,", count, call(generator, out, count, shape...));
  if (!on_host) {
    cudaMemcpy(values.data(), out, count * sizeof(T), cudaMemcpyDeviceToHost);
    cudaFree(out);
  }
  if (sizeof...(shape) == 0) {
    uint64_t hash = 0;
    for (T value : values) {
      uint64_t bits = 0;
      memcpy(&bits, &value, sizeof value);
      hash = hash * 1099511628211 + bits;
    }
    printf(" %016lx\n", hash);
  } else {
    printf(" %.2f %.2f %.2f\n", (double)values[0], (double)values[count / 2 | 1], (double)values[count - 1]);
  }
}

void sequence(curandRngType_t type, size_t threads) {
  printf("generator %d\n", type);
  SHOW((on_host ? curandCreateGeneratorHost : curandCreateGenerator)(&generator, type));
  generate<unsigned>(curandGenerate, 7);
  SHOW(curandSetPseudoRandomGeneratorSeed(generator, 0x123456789abc));
  generate<float>(curandGenerateUniform, 11);
  // Every thread makes a draw, and some make a second.
  generate<double>(curandGenerateUniformDouble, threads + 101);
  generate<float>(curandGenerateNormal, 1000, 1.0f, 2.0f);
  generate<double>(curandGenerateNormalDouble, 1000, -1.0, 3.0);
  generate<float>(curandGenerateLogNormal, 10, 0.5f, 0.25f);
  generate<double>(curandGenerateLogNormalDouble, 10, 0.5, 0.25);
  SHOW(curandSetPseudoRandomGeneratorSeed(generator, 0x123456789abc));
  generate<unsigned>(curandGenerate, 100);
  SHOW(curandSetGeneratorOffset(generator, (1ull << 40) + 1000003));
  generate<double>(curandGenerateUniformDouble, 10);
  SHOW(curandSetGeneratorOrdering(generator, CURAND_ORDERING_PSEUDO_LEGACY));
  generate<unsigned>(curandGenerate, 5000);
  SHOW(curandGenerateSeeds(generator));
  generate<unsigned>(curandGenerate, 10);

  if (type == CURAND_RNG_PSEUDO_PHILOX4_32_10) generate<float>(curandGenerateNormal, 3, 0.0f, 1.0f);
  else SHOW(curandGenerateNormal(generator, nullptr, 3, 0, 1));
  SHOW(curandGenerateLongLong(generator, nullptr, 2));
  SHOW(curandSetGeneratorOrdering(generator, CURAND_ORDERING_QUASI_DEFAULT));
  SHOW(curandSetQuasiRandomGeneratorDimensions(generator, 2));
  SHOW(curandDestroyGenerator(generator));
}

// The two launches of a graph give different numbers.
bool graph_advances() {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  unsigned *out, drawn[2] = {};
  cudaMalloc(&out, sizeof *out);
  cudaStreamCreate(&stream);
  curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT);
  curandSetStream(generator, stream);
  curandGenerateSeeds(generator);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  curandGenerate(generator, out, 1);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  for (unsigned& value : drawn) {
    cudaGraphLaunch(executable, stream);
    cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
  }
  return cudaGetLastError() == cudaSuccess && drawn[0] != drawn[1];
}

int main(int count, char** arguments) {
  on_host = count > 1 && strcmp(arguments[1], "host") == 0;
  sequence(CURAND_RNG_PSEUDO_DEFAULT, 4096);
  sequence(CURAND_RNG_PSEUDO_MRG32K3A, 81920);
  sequence(CURAND_RNG_PSEUDO_PHILOX4_32_10, 4 * 65536);
  SHOW(curandCreateGeneratorHost(&generator, (curandRngType_t)5));
  SHOW(curandDestroyGenerator(nullptr));
  return on_host || graph_advances() ? 0 : 1;
}
