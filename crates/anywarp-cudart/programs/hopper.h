// What the Hopper programs share: checked calls, test data, reports, and thin wrappers of PTX instructions.
#pragma once
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

using std::vector;

#define CHECK(...)                                                           \
  do {                                                                       \
    if (int status = (__VA_ARGS__)) {                                        \
      std::fprintf(stderr, "%s:%d: error %d\n", __FILE__, __LINE__, status); \
      std::exit(1);                                                          \
    }                                                                        \
  } while (0)

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
inline void* entry_point(const char* name) {
  void* function = nullptr;
  CHECK(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
  CHECK(function ? cudaSuccess : cudaErrorSymbolNotFound);
  return function;
}
#define DRIVER(name) reinterpret_cast<decltype(&name)>(entry_point(#name))

// Device memory.
template <class T> struct Buffer {
  T* p;
  size_t n;
  explicit Buffer(const vector<T>& values) : n(values.size()) {
    CHECK(cudaMalloc(&p, n * sizeof(T)));
    CHECK(cudaMemcpy(p, values.data(), n * sizeof(T), cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
  }
  explicit Buffer(size_t count) : Buffer(vector<T>(count)) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(p); }
  vector<T> read() const {
    vector<T> values(n);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(values.data(), p, n * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }
};

// Pseudo-random integers from `low` to `high`, in any numeric type.
template <class T> vector<T> integers(size_t n, int low, int high, uint64_t seed) {
  vector<T> values(n);
  for (T& value : values) {
    seed = (seed + 1) * 0x9e3779b97f4a7c15;
    int drawn = low + int((seed >> 33) % (high - low + 1));
    value = T(std::conditional_t<std::is_integral_v<T>, int, float>(drawn));
  }
  return values;
}

// a (m by k) times the transpose of b (n by k).
template <class A, class B> vector<int> product(const vector<A>& a, const vector<B>& b, int k) {
  vector<int> x, y, c;
  for (A value : a) x.push_back(int(float(value)));
  for (B value : b) y.push_back(int(float(value)));
  for (size_t row = 0; row < x.size(); row += k)
    for (size_t column = 0; column < y.size(); column += k) {
      int sum = 0;
      for (int i = 0; i < k; i++) sum += x[row + i] * y[column + i];
      c.push_back(sum);
    }
  return c;
}

template <class... A> std::string text(const char* format, A... values) {
  char line[200];
  std::snprintf(line, sizeof line, format, values...);
  return line;
}

// An integer as 64 bits; anything else as a double, with -0 made +0.
template <class T> auto widen(T value) {
  if constexpr (std::is_integral_v<T>) return (long long)value;
  else return double(float(value)) + 0.0;
}

// Prints a checksum, the first values (unsigned ones in hex), and how many differ from `want`, if that is given.
template <class T, class W = T>
void report(const std::string& name, const vector<T>& got, const vector<W>& want = {}, size_t shown = 6) {
  uint64_t sum = 0, bits, wrong = 0;
  for (size_t i = 0; i < got.size(); i++) {
    auto value = widen(got[i]);
    std::memcpy(&bits, &value, 8);
    sum = (sum ^ sum >> 32 ^ bits) * 0x9e3779b97f4a7c15 + 1;
    wrong += !want.empty() && value != widen(want.at(i));
  }
  std::printf("%s: %08x [", name.c_str(), unsigned(sum >> 32));
  for (size_t i = 0; i < std::min(shown, got.size()); i++) {
    if (i) std::printf(" ");
    std::printf(std::is_unsigned_v<T> ? "%#llx" : std::is_integral_v<T> ? "%lld" : "%.9g", widen(got[i]));
  }
  std::puts(want.empty() ? "]" : text("] %d wrong", int(wrong)).c_str());
}

// Swizzles are named by their width in bytes: 32, 64 or 128, and 16 for none.
__host__ __device__ inline uint32_t swizzle(uint32_t offset, uint32_t width) {
  return offset ^ (offset >> 3 & (width - 16));
}

inline CUtensorMapSwizzle swizzle_mode(int width) { return CUtensorMapSwizzle(width == 128 ? 3 : width / 32); }

// The map of a tensor with no padding. The first dimension is the contiguous one.
template <class T>
CUtensorMap tensor_map(CUtensorMapDataType type, T* base, vector<int> sizes, vector<int> box, int width = 16) {
  cuuint64_t dims[5], strides[5], stride = sizeof(T);
  cuuint32_t extents[5], steps[5] = {1, 1, 1, 1, 1};
  for (size_t i = 0; i < sizes.size(); i++) dims[i] = sizes[i], extents[i] = box[i], strides[i] = stride *= sizes[i];
  CUtensorMap map;
  CHECK(DRIVER(cuTensorMapEncodeTiled)(&map, type, sizes.size(), base, dims, strides, extents, steps,
                                       CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(width),
                                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

// Changes the program's default `Map` of `memory`, and prints the status of encoding it into `map`.
#define TRY(...)                                                  \
  {                                                               \
    Map m{memory.p};                                              \
    __VA_ARGS__;                                                  \
    std::printf("encode %s: %d\n", #__VA_ARGS__, m.encode(&map)); \
  }

template <class... P, class... A>
cudaError_t launch_clusters(void (*kernel)(P...), dim3 grid, dim3 cluster, int threads, size_t shared,
                            const A&... args) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  cudaLaunchConfig_t config = {grid, dim3(threads), shared, nullptr, &attribute, 1};
  return cudaLaunchKernelEx(&config, kernel, args...);
}

// An instruction with no outputs: PTX(text, inputs).
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

__device__ inline uint32_t smem(const void* p) { return uint32_t(__cvta_generic_to_shared(p)); }
__device__ inline void fence_async() { PTX("fence.proxy.async.shared::cta;"); }

// An ordinary copy by the whole block.
template <class T> __device__ void block_copy(T* to, const T* from, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) to[i] = from[i];
}

__device__ inline void barrier_init(uint64_t* bar, int count) {
  PTX("mbarrier.init.shared::cta.b64 [%0], %1;", "r"(smem(bar)), "r"(count));
  fence_async();
}
__device__ inline void barrier_arrive(uint64_t* bar) {
  PTX("mbarrier.arrive.shared::cta.b64 _, [%0];", "r"(smem(bar)));
}
__device__ inline void barrier_arrive_expect(uint64_t* bar, int bytes) {
  PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", "r"(smem(bar)), "r"(bytes));
}

template <bool CLUSTER = false> __device__ void barrier_wait(uint64_t* bar, int parity) {
  for (int done = 0; !done;) {
#define TRY_WAIT(scope)                                                                         \
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity" scope ".shared::cta.b64 p, [%1], %2;" \
               " selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(smem(bar)), "r"(parity) : "memory")
    if (CLUSTER) TRY_WAIT(".acquire.cluster");
    else TRY_WAIT("");
  }
}

__device__ inline void bulk_load(void* to, const void* from, int bytes, uint64_t* bar) {
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
      "r"(smem(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(smem(bar)));
}
__device__ inline void tensor_load(void* to, const CUtensorMap* map, int x, int y, uint64_t* bar) {
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
      "r"(smem(to)), "l"(map), "r"(x), "r"(y), "r"(smem(bar)));
}
__device__ inline void tensor_store(const CUtensorMap* map, int x, int y, const void* from) {
  PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];",
      "l"(map), "r"(x), "r"(y), "r"(smem(from)));
}
__device__ inline void bulk_commit() { PTX("cp.async.bulk.commit_group;"); }
template <int PENDING> __device__ void bulk_wait() { PTX("cp.async.bulk.wait_group %0;", "n"(PENDING)); }
template <int PENDING> __device__ void bulk_wait_read() { PTX("cp.async.bulk.wait_group.read %0;", "n"(PENDING)); }

// A wgmma matrix descriptor. The defaults suit a tile whose rows are 128 bytes, swizzled.
__host__ __device__ inline uint64_t descriptor(uint32_t address, int width = 128, int leading = 16, int stride = 1024) {
  uint64_t mode = width == 128 ? 1 : width == 64 ? 2 : width == 32 ? 3 : 0;
  return (address & 0x3ffff) >> 4 | uint64_t(leading >> 4) << 16 | uint64_t(stride >> 4) << 32 | mode << 62;
}

// Stops the compiler from moving uses of these registers across a fence or a wait.
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
__device__ inline void pin(uint32_t& value) { asm volatile("" : "+r"(value) :: "memory"); }
template <class T, int N> __device__ void pin(T (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) pin(values[i]);
}

__device__ inline void wgmma_fence() { PTX("wgmma.fence.sync.aligned;"); }
__device__ inline void wgmma_commit() { PTX("wgmma.commit_group.sync.aligned;"); }
template <int PENDING> __device__ void wgmma_wait() { PTX("wgmma.wait_group.sync.aligned %0;", "n"(PENDING)); }

// d = a * b + (add ? d : 0), on R accumulator registers with the constraint c. `tail` holds the immediates.
#define WGMMA_SS(R, c, form, tail, d, a, b, add) \
  asm volatile(TEXT_##R(SS_TEXT, form, tail) : OUT_##R(c, d, 0) : "r"(int(add)), "l"(b), "l"(a) : "memory")

#define WGMMA_TEXT(form, tail, d, add, b, a)     \
  "{ .reg .pred p; setp.ne.b32 p, %" #add ", 0;" \
  " wgmma.mma_async.sync.aligned." form " {" d "}, " a ", %" #b ", p" tail "; }"
#define SS_TEXT(form, tail, d, add, b, a, ...) WGMMA_TEXT(form, tail, d, add, b, "%" #a)
#define TEXT_64(F, form, tail) F(form, tail, SIXTY ",%60,%61,%62,%63", 64, 65, 66, 67, 68, 69)
#define TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define THIRTY TEN() "," TEN(1) "," TEN(2)
#define SIXTY THIRTY "," TEN(3) "," TEN(4) "," TEN(5)
#define OUT_4(c, d, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define OUT_12(c, d, i) OUT_4(c, d, i), OUT_4(c, d, i + 4), OUT_4(c, d, i + 8)
#define OUT_32(c, d, i) OUT_12(c, d, i), OUT_12(c, d, i + 12), OUT_4(c, d, i + 24), OUT_4(c, d, i + 28)
#define OUT_64(c, d, i) OUT_32(c, d, i), OUT_32(c, d, i + 32)

// Element types under their PTX names.
using f16 = __half;
using bf16 = __nv_bfloat16;
