// Usage: mistakes CASE [fixed]
// Each case makes one mistake that the checker must find, unless it is `fixed`. It is not for a GPU.
#include <string>

#include <anywarp/pool.h>
#include <cuda.h>
#include <curand.h>

#include "reference.h"

static cublasHandle_t handle;
static const float one = 1, zero = 0;

// The product of two 4 by 4 matrices.
void gemm(const float* a, const float* b, float* c, int lda = 4, const float* beta = &zero) {
  OK(cublasSgemm(handle, N, N, 4, 4, 4, &one, a, lda, b, 4, beta, c, 4));
}

float* allocate(size_t length) {
  float* values;
  OK(cudaMalloc(&values, length * sizeof(float)));
  return values;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Two mappings side by side, and the address at which they meet.
float* between_mappings(bool is_second_writable) {
  size_t size = 2 << 20;
  CUdeviceptr start;
  CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  OK(cuMemAddressReserve(&start, 2 * size, 0, 0, 0));
  for (int i = 0; i < 2; i++) {
    CUmemGenericAllocationHandle memory;
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (i == 1 && !is_second_writable) access.flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
    OK(cuMemCreate(&memory, size, &kind, 0));
    OK(cuMemMap(start + i * size, size, 0, memory, 0));
    OK(cuMemSetAccess(start + i * size, size, &access, 1));
  }
  return (float*)(start + size);
}

int main(int count, char** arguments) {
  std::string name = arguments[1];
  bool fixed = count > 2;
  OK(cublasCreate(&handle));
  Array<float> a(16), b(16), c(16);

  if (name == "leading_dimension") gemm(a, b, c, fixed ? 4 : 5);
  if (name == "batch_count")
    cublasSgemmStridedBatched(handle, N, N, 2, 2, 2, &one, a, 2, 0, b, 2, 0, &zero, c, 2, 4, fixed ? 4 : 5);
  if (name == "absurd_size") {
    int n = fixed ? 4 : 2'000'000'000;
    cublasSsyrk(handle, CUBLAS_FILL_MODE_LOWER, N, n, 0, &one, a, n, &zero, c, n);
  }
  if (name == "host_matrix") {
    float host[16] = {};
    gemm(a, fixed ? b.device : host, c);
    cudaDeviceSynchronize();
  }
  if (name == "host_pointers") {
    Pointers<float> as(a, 0, 1), bs(b, 0, 1), cs(c, 0, 1);
    cublasSgemmBatched(handle, N, N, 4, 4, 4, &one, fixed ? as.device : &a.device, 4, bs, 4, &zero, cs, 4, 1);
    cudaDeviceSynchronize();
  }
  if (name == "host_alpha") {
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    cublasSscal(handle, 16, fixed ? a.device : &one, c, 1);
  }
  if (name == "misaligned") cublasSscal(handle, 4, &one, (float*)((char*)c.device + (fixed ? 4 : 2)), 1);
  if (name == "freed") {
    float* freed = allocate(16);
    if (!fixed) OK(cudaFree(freed));
    gemm(a, b, freed);
  }
  if (name == "in_place") gemm(a, b, fixed ? c : a);
  if (name == "overlapping_outputs")
    cublasSgemmStridedBatched(handle, N, N, 2, 2, 2, &one, a, 2, 4, b, 2, 4, &zero, c, 2, fixed ? 4 : 3, 2);
  if (name == "uninitialised") gemm(a, b, allocate(16), 4, fixed ? &zero : &one);
  if (name == "stream_race") {
    // Only the rows of the product count, and not the gaps between its columns.
    OK(cublasSetStream(handle, new_stream()));
    OK(cublasSgemm(handle, N, N, 3, 4, 4, &one, a, 4, b, 4, &zero, c, 4));
    OK(cudaMemsetAsync(c.device + (fixed ? 7 : 6), 0, sizeof(float), new_stream()));
  }
  if (name == "other_triangle") {
    OK(cublasSetStream(handle, new_stream()));
    OK(cublasStrsm(handle, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, N, CUBLAS_DIAG_UNIT, 4, 4, &one, a, 4, c, 4));
    OK(cudaMemsetAsync(a.device + (fixed ? 5 : 4), 0, sizeof(float), new_stream()));
  }
  if (name == "managed_result") {
    float* managed;
    OK(cudaMallocManaged(&managed, 16 * sizeof(float)));
    gemm(a, b, managed);
    if (fixed) OK(cudaDeviceSynchronize());
    printf("%g\n", managed[3]);
  }
  if (name == "piece_of_a_pool") {
    float* pool = allocate(64);
    anywarp_mark_allocated(pool, (fixed ? 16 : 15) * sizeof(float));
    anywarp_mark_allocated(pool + (fixed ? 16 : 15), 16 * sizeof(float));
    gemm(a, b, pool);
  }
  if (name == "read_only_mapping") {
    float* spanning = between_mappings(fixed) - 8;
    OK(cublasScopy(handle, 16, a, 1, spanning, 1));
    OK(cublasScopy(handle, 16, spanning, 1, c, 1));
    c.wanted = a.wanted;
    c.check("a copy through two mappings");
  }
  if (name == "random_numbers") {
    curandGenerator_t generator;
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
    OK(curandGenerateUniform(generator, c, fixed ? 16 : 16 * sizeof(float)));
  }
  if (name == "unsupported")
    for (int i = 0; i < 2; i++)
      EXPECT(CUBLAS_STATUS_NOT_SUPPORTED, cublasStrmv(handle, CUBLAS_FILL_MODE_LOWER, N, CUBLAS_DIAG_UNIT, 4, a, 4, c, 1));
  return finish();
}
