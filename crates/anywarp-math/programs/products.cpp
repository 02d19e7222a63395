// The GEMM and GEMV families.
#include "reference.h"

static cublasHandle_t handle;
constexpr int BATCH = 3;

// A batch of products, with gaps between the columns and between the members.
template <class In, class Out, class Scale> struct Gemm {
  static constexpr int m = 5, n = 7, k = 9, ld = 12, stride = ld * 9 + 4;
  cublasOperation_t ta, tb;
  double range = sizeof(In) == 1 ? 100 : 1;
  Array<In> a{BATCH * stride, range}, b{BATCH * stride, range};
  Array<Out> c{BATCH * stride, range};
  Pointers<In> as{a, stride, BATCH}, bs{b, stride, BATCH};
  Pointers<Out> cs{c, stride, BATCH};
  Scale alpha = Type<Scale>::from({2, 0.5}), beta = Type<Scale>::from({-1, 0.25});

  Gemm(cublasOperation_t ta, cublasOperation_t tb) : ta(ta), tb(tb) {}

  void expect(int member, int rows = m) {
    int first = member * stride;
    for (int i = 0; i < rows; i++)
      for (int j = 0; j < n; j++) {
        Wide sum = 0, &out = c[first + i + j * ld];
        for (int l = 0; l < k; l++)
          sum += element(&a[first], ld, ta, i, l) * element(&b[first], ld, tb, l, j);
        out = Type<Scale>::wide(alpha) * sum + Type<Scale>::wide(beta) * out;
      }
  }

  void check(int members, const char* what) {
    for (int member = 0; member < members; member++) expect(member);
    c.check(what);
  }
};

#define SHAPE(g) handle, g.ta, g.tb, g.m, g.n, g.k, &g.alpha

template <class T, class One, class Batched, class Strided>
void typed_gemms(One one, Batched batched, Strided strided) {
  for (auto ta : {N, T_, C_})
    for (auto tb : {N, T_, C_}) {
      Gemm<T, T, T> g(ta, tb);
      OK(one(SHAPE(g), g.a, g.ld, g.b, g.ld, &g.beta, g.c, g.ld));
      g.check(1, "gemm");
      OK(batched(SHAPE(g), g.as, g.ld, g.bs, g.ld, &g.beta, g.cs, g.ld, BATCH));
      g.check(BATCH, "gemmBatched");
      OK(strided(SHAPE(g), g.a, g.ld, g.stride, g.b, g.ld, g.stride, &g.beta, g.c, g.ld, g.stride, BATCH));
      g.check(BATCH, "gemmStridedBatched");
    }
}

template <class In, class Out, class Scale>
void mixed_gemms(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
  Gemm<In, Out, Scale> g(T_, N);
  auto algo = CUBLAS_GEMM_DEFAULT;
  OK(cublasGemmEx(SHAPE(g), g.a, in, g.ld, g.b, in, g.ld, &g.beta, g.c, out, g.ld, compute, algo));
  g.check(1, "GemmEx");
  OK(cublasGemmBatchedEx(SHAPE(g), g.as.untyped(), in, g.ld, g.bs.untyped(), in, g.ld, &g.beta,
                         g.cs.untyped(), out, g.ld, BATCH, compute, algo));
  g.check(BATCH, "GemmBatchedEx");
  OK(cublasGemmStridedBatchedEx_64(SHAPE(g), g.a, in, g.ld, g.stride, g.b, in, g.ld, g.stride, &g.beta,
                                   g.c, out, g.ld, g.stride, BATCH, compute, algo));
  g.check(BATCH, "GemmStridedBatchedEx_64");
}

void other_gemms() {
  Gemm<Half, float, float> s(N, T_);
  OK(cublasSgemmEx(SHAPE(s), s.a, CUDA_R_16F, s.ld, s.b, CUDA_R_16F, s.ld, &s.beta, s.c, CUDA_R_32F, s.ld));
  s.check(1, "SgemmEx");

  // Two groups: one product of 5 rows, and two of 3.
  Gemm<double, double, double> g(N, T_);
  cublasOperation_t ta[] = {N, N}, tb[] = {T_, T_};
  int m[] = {5, 3}, n[] = {g.n, g.n}, k[] = {g.k, g.k}, ld[] = {g.ld, g.ld}, sizes[] = {1, 2};
  double alpha[] = {g.alpha, 3}, beta[] = {g.beta, g.beta};
  OK(cublasDgemmGroupedBatched(handle, ta, tb, m, n, k, alpha, g.as, ld, g.bs, ld, beta, g.cs, ld, 2, sizes));
  g.expect(0);
  g.alpha = 3;
  g.expect(1, 3);
  g.expect(2, 3);
  g.c.check("gemmGroupedBatched");
}

template <class In, class Out, class Scale, class Batched, class Strided, class One = int>
void gemvs(Batched batched, Strided strided, One one = 0) {
  constexpr int m = 5, n = 7, ld = 8, stride = 64, incx = 2;
  for (auto op : {N, T_, C_})
    for (int incy : {1, 3, -2}) {
      Array<In> a(BATCH * stride), x(BATCH * stride);
      Array<Out> y(BATCH * stride);
      Pointers<In> as(a, stride, BATCH), xs(x, stride, BATCH);
      Pointers<Out> ys(y, stride, BATCH);
      Scale alpha = Type<Scale>::from({2, 0.5}), beta = Type<Scale>::from({-1, 0.25});
      int rows = op == N ? m : n, columns = m + n - rows;
      auto check = [&](int members, const char* what) {
        for (int first = 0; first < members * stride; first += stride)
          for (int i = 0; i < rows; i++) {
            Wide sum = 0, &out = y[first + place(i, rows, incy)];
            for (int j = 0; j < columns; j++) sum += element(&a[first], ld, op, i, j) * x[first + j * incx];
            out = Type<Scale>::wide(alpha) * sum + Type<Scale>::wide(beta) * out;
          }
        y.check(what);
      };
      if constexpr (!std::is_same_v<One, int>) {
        OK(one(handle, op, m, n, &alpha, a, ld, x, incx, &beta, y, incy));
        check(1, "gemv");
      }
      OK(batched(handle, op, m, n, &alpha, as, ld, xs, incx, &beta, ys, incy, BATCH));
      check(BATCH, "gemvBatched");
      OK(strided(handle, op, m, n, &alpha, a, ld, stride, x, incx, stride, &beta, y, incy, stride, BATCH));
      check(BATCH, "gemvStridedBatched");
    }
}

void terms_that_are_not_read() {
  Array<float> a(4), c(4), nans(4);
  OK(cudaMemset(nans, 0xff, 4 * sizeof(float)));
  float zero = 0, two = 2;
  OK(cublasSgemm(handle, N, N, 2, 2, 2, &zero, nans, 2, nans, 2, &two, c, 2));
  OK(cublasSgemm(handle, N, N, 2, 2, 0, &two, nullptr, 2, nullptr, 1, &two, c, 2));
  for (Wide& value : c.wanted) value *= 4;
  c.check("gemm with no product");
  OK(cublasSgemm(handle, N, N, 4, 1, 1, &two, a, 4, a, 1, &zero, nans, 4));
  for (int i = 0; i < 4; i++) nans[i] = 2.0 * a[i] * a[0];
  nans.check("gemm with a beta of zero");
  OK(cublasSgemm(handle, N, N, 0, 2, 2, &two, nullptr, 1, nullptr, 2, &two, nullptr, 1));
}

// Each launch reads the scales and the matrices as they then are.
void graphs_and_scales_on_the_device() {
  Gemm<float, float, float> g(N, N);
  Array<float> scales(2);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  OK(cublasSetStream(handle, stream));
  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cublasSgemm(handle, N, N, g.m, g.n, g.k, scales, g.a, g.ld, g.b, g.ld, scales.device + 1, g.c, g.ld));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
  OK(cublasSetStream(handle, nullptr));
  g.check(0, "a captured gemm");

  cudaGraphNode_t node;
  cudaGraphNodeType type;
  size_t count = 1;
  OK(cudaGraphGetNodes(graph, &node, &count));
  OK(cudaGraphNodeGetType(node, &type));
  EXPECT(cudaGraphNodeTypeKernel, type);
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphDestroy(graph));
  for (int launch = 1; launch <= 3; launch++) {
    scales.wanted = {g.alpha = launch, g.beta};
    scales.upload();
    OK(cudaGraphLaunch(executable, stream));
    g.check(1, "a replayed gemm");
  }
  OK(cudaGraphExecDestroy(executable));
  OK(cudaStreamDestroy(stream));
}

#define GEMMS(T, X, end) typed_gemms<T>(cublas##X##gemm##end, cublas##X##gemmBatched##end, cublas##X##gemmStridedBatched##end)
#define GEMVS(X, end) cublas##X##gemvBatched##end, cublas##X##gemvStridedBatched##end

int main() {
  OK(cublasCreate(&handle));
  GEMMS(float, S, );
  GEMMS(double, D, _64);
  GEMMS(float2, C, );
  GEMMS(float2, C, _64);
  GEMMS(double2, Z, );
  GEMMS(Half, H, );
  typed_gemms<float2>(cublasCgemm3m, cublasCgemm3mBatched, cublasCgemm3mStridedBatched);
  mixed_gemms<Half, Half, Half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
  mixed_gemms<Half, Half, float>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
  mixed_gemms<Bfloat, Bfloat, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  mixed_gemms<Bfloat, float, float>(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  mixed_gemms<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
  mixed_gemms<signed char, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
  mixed_gemms<double2, double2, double2>(CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F);
  other_gemms();
  gemvs<float, float, float>(GEMVS(S, ), cublasSgemv);
  gemvs<double, double, double>(GEMVS(D, _64), cublasDgemv_64);
  gemvs<float2, float2, float2>(GEMVS(C, ), cublasCgemv);
  gemvs<double2, double2, double2>(GEMVS(Z, ), cublasZgemv);
  gemvs<Half, Half, float>(GEMVS(HSH, ));
  gemvs<Half, float, float>(GEMVS(HSS, ));
  gemvs<Bfloat, Bfloat, float>(GEMVS(TST, ));
  gemvs<Bfloat, float, float>(GEMVS(TSS, _64));
  terms_that_are_not_read();
  graphs_and_scales_on_the_device();
  OK(cublasDestroy(handle));

  // Either library starts the device again after a reset.
  for (bool runtime_first : {true, false}) {
    OK(cudaDeviceReset());
    if (runtime_first) OK(cudaFree(nullptr));
    OK(cublasCreate(&handle));
    terms_that_are_not_read();
    OK(cublasDestroy(handle));
  }
  return finish();
}
