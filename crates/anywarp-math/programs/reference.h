// What the cuBLAS programs share: arrays with a copy on the host, and comparisons with sums of doubles.
//
// Each program checks its own results, so it passes on NVIDIA's libraries if it and they agree with
// the manual. Inputs are multiples of 1/4, so every type holds them exactly.
#pragma once
#include <cmath>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <cublas_v2.h>
#include <cuda_runtime.h>

using Wide = std::complex<double>;
using Half = __half;
using Bfloat = __nv_bfloat16;

inline int failures = 0;

// Notes a failure unless the call, of any library, returns this status.
#define EXPECT(status, ...)                                                      \
  do {                                                                           \
    int found_ = (int)(__VA_ARGS__);                                             \
    if (found_ != (int)(status)) {                                               \
      printf("line %d: %s gave %d, not %s\n", __LINE__, #__VA_ARGS__, found_, #status); \
      failures++;                                                                \
    }                                                                            \
  } while (0)
#define OK(...) EXPECT(0, __VA_ARGS__)

template <class T> struct Type {
  static constexpr bool is_complex = false;
  static T from(Wide value) { return T(value.real()); }
  static Wide wide(T value) { return (double)value; }
};
template <class T, class Real> struct ComplexType {
  static constexpr bool is_complex = true;
  static T from(Wide value) { return {(Real)value.real(), (Real)value.imag()}; }
  static Wide wide(T value) { return {value.x, value.y}; }
};
template <> struct Type<float2> : ComplexType<float2, float> {};
template <> struct Type<double2> : ComplexType<double2, double> {};

template <class T> constexpr double TOLERANCE = 1e-4;
template <> inline constexpr double TOLERANCE<double> = 1e-11;
template <> inline constexpr double TOLERANCE<double2> = 1e-11;
template <> inline constexpr double TOLERANCE<Half> = 4e-3;
template <> inline constexpr double TOLERANCE<Bfloat> = 2e-2;

template <class T> Wide rounded(Wide value) { return Type<T>::wide(Type<T>::from(value)); }

inline double next_input() {
  static unsigned state = 1;
  state = state * 1664525 + 1013904223;
  return ((int)(state >> 24) % 9 - 4) / 4.0;
}

template <class T> void expect_near(Wide found, Wide wanted, const char* what, size_t index = 0) {
  if (!(abs(found - wanted) <= TOLERANCE<T> * (1 + abs(wanted))) && failures++ < 20)
    printf("%s[%zu] is %g%+gi, not %g%+gi\n", what, index, found.real(), found.imag(),
           wanted.real(), wanted.imag());
}

// Memory on the device, of exactly its length, with the values that it should hold.
template <class T> struct Array {
  std::vector<Wide> wanted;
  T* device = nullptr;

  explicit Array(size_t length, double scale = 1) : wanted(length) {
    for (Wide& value : wanted) value = rounded<T>(scale * Wide(next_input(), next_input()));
    OK(cudaMalloc(&device, length * sizeof(T)));
    upload();
  }
  Array(const Array&) = delete;
  ~Array() { OK(cudaFree(device)); }
  operator T*() const { return device; }
  Wide& operator[](size_t index) { return wanted.at(index); }

  void upload() {
    std::vector<T> host;
    for (Wide value : wanted) host.push_back(Type<T>::from(value));
    OK(cudaMemcpy(device, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
    OK(cudaDeviceSynchronize());
  }

  std::vector<Wide> download() const {
    std::vector<T> host(wanted.size());
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(host.data(), device, host.size() * sizeof(T), cudaMemcpyDeviceToHost));
    std::vector<Wide> values;
    for (T value : host) values.push_back(Type<T>::wide(value));
    return values;
  }

  // Every element is compared, so a call must also leave the gaps between columns alone.
  void check(const char* what) {
    std::vector<Wide> found = download();
    for (size_t i = 0; i < found.size(); i++) expect_near<T>(found[i], wanted[i], what, i);
    wanted = found;
  }
};

// An array on the device of pointers to the members of a batch.
template <class T> struct Pointers {
  T** device = nullptr;

  Pointers(T* first, size_t stride, int count) {
    std::vector<T*> host;
    for (int i = 0; i < count; i++) host.push_back(first + i * stride);
    OK(cudaMalloc(&device, count * sizeof(T*)));
    OK(cudaMemcpy(device, host.data(), count * sizeof(T*), cudaMemcpyHostToDevice));
    OK(cudaDeviceSynchronize());
  }
  Pointers(const Pointers&) = delete;
  ~Pointers() { OK(cudaFree(device)); }
  operator T**() const { return device; }
  void** untyped() const { return (void**)device; }
};

constexpr cublasOperation_t N = CUBLAS_OP_N, T_ = CUBLAS_OP_T, C_ = CUBLAS_OP_C;

// The element of op(A) in row i and column j.
inline Wide element(const Wide* a, int ld, cublasOperation_t op, int i, int j) {
  return op == N ? a[i + j * ld] : op == T_ ? a[j + i * ld] : conj(a[j + i * ld]);
}

// The place of a vector's element i. A negative increment starts at the far end.
inline int place(int i, int n, int inc) { return inc > 0 ? i * inc : (i + 1 - n) * inc; }

inline int finish() {
  OK(cudaDeviceSynchronize());
  printf("%d failures\n", failures);
  return failures != 0;
}
