// cuBLASLt: descriptors, layouts, pointer modes and every epilogue.
#include <cublasLt.h>

#include "reference.h"

static cublasLtHandle_t handle;
static void* workspace;
constexpr size_t WORKSPACE = 32 << 20;
constexpr int m = 16, n = 8, k = 24;

template <class V> void set(cublasLtMatmulDesc_t matmul, cublasLtMatmulDescAttributes_t id, V value) {
  OK(cublasLtMatmulDescSetAttribute(matmul, id, &value, sizeof value));
}
template <class V> void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t id, V value) {
  OK(cublasLtMatrixLayoutSetAttribute(layout, id, &value, sizeof value));
}

double gelu(double x) { return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

// D = 0.5 * A * B + beta * C, with room for a batch of two.
template <class T> struct Problem {
  Array<T> a{2 * m * k}, b{2 * k * n}, c{2 * m * n}, d{2 * m * n}, bias{m};
  cublasLtMatmulDesc_t matmul;
  cublasLtMatrixLayoutOpaque_t la, lb, lc;
  float alpha = 0.5, beta = 0;

  explicit Problem(cudaDataType type) {
    OK(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatrixLayoutInit(&la, type, m, k, m));
    OK(cublasLtMatrixLayoutInit(&lb, type, k, n, k));
    OK(cublasLtMatrixLayoutInit(&lc, type, m, n, m));
  }
  ~Problem() { OK(cublasLtMatmulDescDestroy(matmul)); }

  double product(int i, int j, int member = 0, cublasOperation_t on_b = N) {
    Wide sum = 0;
    for (int l = 0; l < k; l++)
      sum += a[member * m * k + i + l * m] * element(&b[member * k * n], on_b == N ? k : n, on_b, l, j);
    return alpha * sum.real();
  }

  cublasStatus_t call(const void* alpha, const cublasLtMatmulAlgo_t* algo = nullptr) {
    return cublasLtMatmul(handle, matmul, alpha, a, &la, b, &lb, &beta, c, &lc, d, &lc, algo, workspace,
                          WORKSPACE, 0);
  }

  template <class Value> void run(const char* what, cublasLtEpilogue_t epilogue, Value value, int members = 1) {
    set(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    // A bias that the epilogue does not use is refused.
    constexpr int GRADIENT_OF_BIAS = CUBLASLT_EPILOGUE_DRELU_BGRAD ^ CUBLASLT_EPILOGUE_DRELU;
    bool has_bias = epilogue & (CUBLASLT_EPILOGUE_BIAS | GRADIENT_OF_BIAS) || epilogue >= CUBLASLT_EPILOGUE_BGRADA;
    set(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, has_bias ? bias.device : nullptr);
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t found;
    int count = 0;
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &WORKSPACE, 8));
    OK(cublasLtMatmulAlgoGetHeuristic(handle, matmul, &la, &lb, &lc, &lc, preference, 1, &found, &count));
    OK(cublasLtMatmulPreferenceDestroy(preference));
    EXPECT(1, count);
    OK(call(&alpha, &found.algo));
    for (int at = 0; at < members * m * n; at++) d[at] = value(at % m, at / m);
    d.check(what);
  }

  void check_row_sums(const char* what, const Wide* matrix, int rows, int columns) {
    for (int i = 0; i < rows; i++) {
      bias[i] = 0;
      for (int j = 0; j < columns; j++) bias[i] += matrix[i + j * rows];
    }
    bias.check(what);
  }
};

#define RUN(epilogue, value) p.run(#epilogue, CUBLASLT_EPILOGUE_##epilogue, [&](int i, int j) { return value; })

template <class T> void epilogues(cudaDataType type) {
  Problem<T> p(type);
  auto biased = [&](int i, int j) { return p.product(i, j) + p.bias[i].real(); };
  RUN(DEFAULT, p.product(i, j));
  RUN(BIAS, biased(i, j));
  RUN(RELU, fmax(p.product(i, j), 0));
  RUN(RELU_BIAS, fmax(biased(i, j), 0));
  RUN(GELU, gelu(p.product(i, j)));
  RUN(GELU_BIAS, gelu(biased(i, j)));

  Array<T> input(m * n);
  set(p.matmul, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, input.device);
  set(p.matmul, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, (int64_t)m);
  RUN(GELU_AUX, gelu(p.product(i, j)));
  RUN(GELU_AUX_BIAS, gelu((input[i + j * m] = biased(i, j)).real()));
  input.check("GELU's input");
  auto slope = [](Wide x) { return (gelu(x.real() + 1e-5) - gelu(x.real() - 1e-5)) / 2e-5; };
  RUN(DGELU, p.product(i, j) * slope(input[i + j * m]));
  RUN(DGELU_BGRAD, p.product(i, j) * slope(input[i + j * m]));
  p.check_row_sums("DGELU's bias gradient", &p.d[0], m, n);

  // No input is zero, where either bit would be right.
  for (Wide& value : p.bias.wanted) value = 1.0 / 64;
  p.bias.upload();
  Array<unsigned char> mask(128 / 8 * n, 0);
  set(p.matmul, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, mask.device);
  set(p.matmul, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, (int64_t)128);
  RUN(RELU_AUX_BIAS, fmax(biased(i, j), 0));
  RUN(DRELU, biased(i, j) > 0 ? p.product(i, j) : 0);
  RUN(DRELU_BGRAD, biased(i, j) > 0 ? p.product(i, j) : 0);
  p.check_row_sums("DRELU's bias gradient", &p.d[0], m, n);

  RUN(BGRADA, p.product(i, j));
  p.check_row_sums("BGRADA", &p.a[0], m, k);
  set(p.matmul, CUBLASLT_MATMUL_DESC_TRANSB, T_);
  OK(cublasLtMatrixLayoutInit(&p.lb, type, n, k, n));
  RUN(BGRADB, p.product(i, j, 0, T_));
  p.check_row_sums("BGRADB", &p.b[0], n, k);
}

void layouts() {
  Problem<float> p(CUDA_R_32F);
  p.beta = 2;
  set(&p.lb, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
  set(&p.lb, CUBLASLT_MATRIX_LAYOUT_LD, (int64_t)n);
  RUN(DEFAULT, p.product(i, j, 0, T_) + 2.0 * p.c[i + j * m]);

  for (auto [layout, stride] : {std::pair{&p.la, m * k}, {&p.lb, k * n}, {&p.lc, m * n}}) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, (int64_t)stride);
  }
  auto value = [&](int i, int j) { return p.product(i, j % n, j / n, T_) + 2.0 * p.c[i + j * m]; };
  p.run("a batch", CUBLASLT_EPILOGUE_DEFAULT, value, 2);
}

void attributes_and_bad_arguments() {
  Problem<float> p(CUDA_R_32F);
  auto invalid = CUBLAS_STATUS_INVALID_VALUE;
  OK(cublasLtLoggerSetLevel(0));
  EXPECT(invalid, cublasLtLoggerSetLevel(9));
  int64_t value = 0;
  size_t size = 0;
  OK(cublasLtMatrixLayoutGetAttribute(&p.la, CUBLASLT_MATRIX_LAYOUT_COLS, nullptr, 0, &size));
  OK(cublasLtMatrixLayoutGetAttribute(&p.la, CUBLASLT_MATRIX_LAYOUT_COLS, &value, size, nullptr));
  EXPECT(k, value);
  EXPECT(invalid, cublasLtMatmulDescSetAttribute(p.matmul, CUBLASLT_MATMUL_DESC_TRANSA, &value, 8));
  EXPECT(invalid, cublasLtMatmulDescSetAttribute(p.matmul, (cublasLtMatmulDescAttributes_t)9, &value, 4));
  set(p.matmul, CUBLASLT_MATMUL_DESC_TRANSA, T_);
  EXPECT(invalid, p.call(&p.alpha));
  p.d.check("a refused call");
}

int main() {
  OK(cublasLtCreate(&handle));
  OK(cudaMalloc(&workspace, WORKSPACE));
  epilogues<float>(CUDA_R_32F);
  epilogues<Half>(CUDA_R_16F);
  epilogues<Bfloat>(CUDA_R_16BF);
  layouts();
  OK(cublasLtDestroy(handle));

  // A handle of cuBLAS's serves too.
  cublasHandle_t blas;
  OK(cublasCreate(&blas));
  handle = (cublasLtHandle_t)blas;
  attributes_and_bad_arguments();
  OK(cublasDestroy(blas));
  return finish();
}
