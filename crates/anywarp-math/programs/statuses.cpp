// Prints what cuBLAS, cuBLASLt and cuRAND return for bad and unusual arguments, and what they compute
// where their manuals are silent. `statuses.expected` is what NVIDIA's libraries printed on an H100.
#include <cublasLt.h>
#include <curand.h>

#include <cstring>
#include <initializer_list>

#include "reference.h"

#define SHOW(...) printf("%s: %d\n", #__VA_ARGS__, (int)(__VA_ARGS__))

// Prints a call's status, and then a value that it has computed.
#define VALUE(value, ...)                                                              \
  do {                                                                                 \
    int status = (__VA_ARGS__);                                                        \
    double found = (value);                                                            \
    printf("%s: %d, %g\n", #__VA_ARGS__, status, std::isnan(found) ? NAN : found);     \
  } while (0)

constexpr auto LOWER = CUBLAS_FILL_MODE_LOWER, FULL = CUBLAS_FILL_MODE_FULL;
constexpr auto LEFT = CUBLAS_SIDE_LEFT, RIGHT = CUBLAS_SIDE_RIGHT;
constexpr auto UNIT = CUBLAS_DIAG_UNIT, STORED = CUBLAS_DIAG_NON_UNIT;
constexpr auto NO_OP = (cublasOperation_t)7;
constexpr int F32 = CUDA_R_32F, F16 = CUDA_R_16F, BF16 = CUDA_R_16BF, F64 = CUDA_R_64F;
constexpr int I8 = CUDA_R_8I, I32 = CUDA_R_32I;
constexpr int IN_16F = CUBLAS_COMPUTE_16F, IN_32F = CUBLAS_COMPUTE_32F, IN_32I = CUBLAS_COMPUTE_32I;

static cublasHandle_t h;
static float *a, *b, *c, *d, **as, **bs, **cs;
static int* ints;
static const float one = 1, zero = 0, two = 2;
// It is not zero in any type, and is large enough for all.
alignas(16) static const unsigned scale[4] = {0x3f803c00};

template <class T> T* zeros() {
  T* values;
  OK(cudaMalloc(&values, 1 << 16));
  OK(cudaMemset(values, 0, 1 << 16));
  return values;
}

template <class T> T* with(T* device, std::initializer_list<std::decay_t<T>> values) {
  OK(cudaMemcpy(device, values.begin(), values.size() * sizeof(T), cudaMemcpyDefault));
  return device;
}

float at(const float* device, int index = 0) {
  float value;
  OK(cudaMemcpy(&value, device + index, sizeof value, cudaMemcpyDefault));
  return value;
}

void handles() {
  int version;
  for (int code : {0, 1, 2, 3, 7, 8, 11, 13, 14, 15, 16}) {
    auto status = (cublasStatus_t)code;
    printf("%s: %s\n", cublasGetStatusName(status), cublasLtGetStatusString(status));
  }
  SHOW(cublasGetVersion(nullptr, &version));
  SHOW(cublasGetProperty((libraryPropertyType)3, &version));
  SHOW(cublasSetMathMode(h, (cublasMath_t)32));
  SHOW(cublasSetAtomicsMode(h, (cublasAtomicsMode_t)2));
  SHOW(cublasSetPointerMode(h, (cublasPointerMode_t)2));
  SHOW(cublasSetSmCountTarget(h, -1));
  SHOW(cublasSetSmCountTarget(h, 1000));
  SHOW(cublasSetWorkspace(h, d + 1, 1024));
  SHOW(cublasSetWorkspace(h, nullptr, 0));
  SHOW(cublasSetStream(h, nullptr));
  SHOW(cublasSetStream(nullptr, nullptr));
  SHOW(cublasDestroy(nullptr));
  SHOW(cublasLtDestroy(nullptr));
  SHOW(cublasLtMatmulDescDestroy(nullptr));
  SHOW(cublasLtLoggerSetLevel(9));
}

void gemms() {
  SHOW(cublasSgemm(nullptr, N, N, 4, 4, 4, &one, a, 4, b, 4, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, -1, 4, 4, &one, a, 4, b, 4, &one, c, 4));
  SHOW(cublasSgemm(h, NO_OP, N, 4, 4, 4, &one, a, 4, b, 4, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, 4, 4, 2, &one, a, 3, b, 4, &one, c, 4));
  SHOW(cublasSgemm(h, N, T_, 2, 4, 2, &one, a, 4, b, 3, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, 0, 4, 4, &one, a, 1, b, 4, &one, c, 0));
  SHOW(cublasSgemm(h, N, N, 4, 4, 0, &one, a, 4, b, 0, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, 4, 1, 4, &one, a, 4, b, 1, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, 4, 4, 4, nullptr, a, 4, b, 4, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, 0, 4, 4, nullptr, a, 4, b, 4, nullptr, c, 4));
  SHOW(cublasSgemm(h, N, N, 4, 4, 4, &one, nullptr, 4, b, 4, &one, c, 4));
  SHOW(cublasSgemm(h, N, N, 4, 4, 4, &one, a, 4, b, 4, &one, nullptr, 4));
  SHOW(cublasSgemm(h, N, N, 4, 4, 4, &zero, nullptr, 4, nullptr, 4, &two, c, 4));
  SHOW(cublasSgemmStridedBatched(h, N, N, 4, 4, 4, &one, a, 4, 0, b, 4, 0, &one, c, 4, 0, -1));
  SHOW(cublasSgemmStridedBatched(h, N, N, 4, 4, 4, &one, a, 3, 0, b, 4, 0, &one, c, 4, 0, 0));
  SHOW(cublasSgemmStridedBatched(h, N, N, 4, 4, 4, &one, a + 16, 4, -16, b, 4, 0, &one, c, 4, 16, 2));
  SHOW(cublasSgemmBatched(h, N, N, 4, 4, 4, &one, as, 4, bs, 4, &one, cs, 4, -1));
  SHOW(cublasSgemmBatched(h, N, N, 4, 4, 4, &one, nullptr, 4, nullptr, 4, &one, nullptr, 4, 0));
}

int gemm_ex(int in, int out, int compute, int algo = -1, int ld = 16, int shift = 0) {
  return cublasGemmEx(h, T_, N, 16, 16, 16, scale, (char*)a + shift, (cudaDataType)in, ld, b, (cudaDataType)in, ld,
                      scale, c, (cudaDataType)out, ld, (cublasComputeType_t)compute, (cublasGemmAlgo_t)algo);
}

// Lists the mixtures of types that give another status than NOT_SUPPORTED.
void types() {
  for (int compute : {64, 65, 68, 69, 70, 72, 74, 75, 77, 0, 1, 2, 4, 10, 99}) {
    printf("compute type %d:", compute);
    for (int in : {2, 14, 0, 1, 3, 4, 5, 7})
      for (int out : {2, 14, 0, 1, 3, 10, 4, 5})
        if (int status = gemm_ex(in, out, compute); status != CUBLAS_STATUS_NOT_SUPPORTED)
          printf(" %d to %d: %d;", in, out, status);
    puts("");
  }
  SHOW(gemm_ex(99, F32, IN_32F));
  SHOW(gemm_ex(CUDA_R_8F_E4M3, F32, IN_32F));
  SHOW(gemm_ex(I8, I32, IN_32I, -1, 17));
  SHOW(gemm_ex(I8, I32, IN_32I, -1, 20));
  SHOW(gemm_ex(I8, I32, IN_32I, -1, 16, 1));
  SHOW(gemm_ex(I8, F32, IN_32F, -1, 17));
  for (int algo : {-2, 23, 24, 98, 115, 116, 999}) {
    int status = gemm_ex(F32, F32, IN_32F, algo);
    printf("algorithm %d: %d\n", algo, status);
  }
}

void vectors() {
  float r = -7;
  int i = -7;
  VALUE(r, cublasSasum(h, 2, with(a, {1, -2}), -1, &r));
  VALUE(r, cublasSnrm2(h, 2, with(a, {3e30f, 4e30f}), 1, &r));
  VALUE(r, cublasSnrm2(h, 4, a, 0, &r));
  VALUE(r, cublasSdot(h, 2, with(a, {1, 2}), 0, with(b, {3, 4}), 1, &r));
  VALUE(r, cublasSdot(h, -1, a, 1, b, 1, &r));
  VALUE(i, cublasIsamax(h, 3, with(a, {1, -2, 2}), 1, &i));
  VALUE(i, cublasIsamax(h, 2, a, -1, &i));
  VALUE(i, cublasIsamax(h, 3, with(a, {NAN, 1, 2}), 1, &i));
  VALUE(i, cublasIsamin(h, 3, with(a, {2, NAN, 1}), 1, &i));
  VALUE(i, cublasIsamax(h, 2, with(a, {NAN, NAN}), 1, &i));
  VALUE(at(a), cublasSscal(h, 1, &zero, with(a, {NAN}), 1));
  VALUE(at(a), cublasSscal(h, 2, &two, with(a, {1, 2}), -1));
  VALUE(at(b), cublasSaxpy(h, 1, &zero, with(a, {NAN}), 1, with(b, {3}), 1));
  VALUE(at(b, 1), cublasSaxpy(h, 2, &two, with(a, {1, 2}), 0, with(b, {3, 4}), 1));
  SHOW(cublasSscal(h, 0, nullptr, a, 1));

  SHOW(cublasSgemv(h, T_, 4, 2, &one, a, 3, b, 1, &one, c, 1));
  SHOW(cublasSgemv(h, N, -1, 4, &one, a, 4, b, 1, &one, c, 1));
  SHOW(cublasSgemv(h, N, 0, 4, &one, a, 0, b, 1, &one, c, 1));
  SHOW(cublasSgemvBatched(h, N, 4, 4, &one, as, 4, bs, 1, &one, cs, 1, -1));
  VALUE(at(c), cublasSgemv(h, N, 1, 2, &one, with(a, {1, 2}), 1, with(b, {3, 4}), 0, &zero, with(c, {NAN}), 1));
  VALUE(at(c), cublasSgemv(h, N, 4, 0, &one, a, 4, b, 1, &two, with(c, {3}), 1));
  VALUE(at(c), cublasSgemv(h, N, 1, 1, &zero, with(a, {NAN}), 1, b, 1, &two, c, 1));
  SHOW(cublasSger(h, 4, 4, &one, a, 0, b, 1, c, 4));
  SHOW(cublasSger(h, -1, 4, &one, a, 1, b, 1, c, 4));
  SHOW(cublasSsbmv(h, LOWER, 4, 2, &one, a, 2, b, 1, &one, c, 1));
}

void matrices() {
  int info = 1;
  float host[4] = {};
  const float2 unit = {1, 0};
  SHOW(cublasSsyrk(h, FULL, N, 4, 4, &one, a, 4, &one, c, 4));
  auto *complex_a = (float2*)with(a, {2, 1}), *complex_c = (float2*)with(c, {0, 0});
  VALUE(at(c, 1), cublasCsyrk(h, LOWER, C_, 1, 1, &unit, complex_a, 1, &unit, complex_c, 1));
  SHOW(cublasSgeam(h, N, N, 4, 4, &one, c, 5, &one, b, 4, c, 4));
  SHOW(cublasSgeam(h, N, T_, 4, 4, &one, a, 4, &zero, c, 4, c, 4));
  SHOW(cublasSgeam(h, T_, N, 4, 4, &one, a, 4, &zero, nullptr, 4, c, 4));
  SHOW(cublasSdgmm(h, (cublasSideMode_t)2, 4, 4, a, 4, b, 1, c, 4));
  VALUE(at(c, 1), cublasSdgmm(h, LEFT, 2, 1, with(a, {1, 2}), 2, with(b, {3, 4}), -1, c, 2));
  SHOW(cublasStrsm(h, RIGHT, LOWER, N, UNIT, 2, 4, &one, a, 3, b, 4));
  VALUE(at(b), cublasStrsm(h, LEFT, LOWER, N, STORED, 1, 1, &zero, with(a, {2}), 1, with(b, {NAN}), 1));
  VALUE(at(b), cublasStrsm(h, LEFT, LOWER, N, STORED, 1, 1, &zero, with(a, {NAN}), 1, with(b, {2}), 1));
  SHOW(cublasSgetrfBatched(h, 4, as, 3, ints, ints + 8, 1));
  SHOW(cublasSgetriBatched(h, 4, as, 4, nullptr, cs, 3, ints + 8, 1));
  VALUE(info, cublasSgetrsBatched(h, NO_OP, 4, 1, as, 4, nullptr, bs, 4, &info, 1));
  VALUE(info, cublasSgetrsBatched(h, N, 4, 1, as, 4, nullptr, bs, 3, &info, 1));
  VALUE(info, cublasSgetrsBatched(h, N, 4, 1, as, 4, nullptr, bs, 4, &info, -1));
  SHOW(cublasSetVector(-1, 4, host, 1, a, 1));
  SHOW(cublasSetVector(0, 4, host, 0, a, 1));
  SHOW(cublasSetMatrix(-1, 2, 4, host, 2, a, 2));
  SHOW(cublasSetMatrix(2, 2, 4, host, 1, a, 2));
  cudaGetLastError();
}

// The numbers of cuBLASLt's attributes and epilogues.
enum LayoutAttribute { TYPE, ORDER, ROWS, COLUMNS, LD, BATCH, STRIDE };
enum Attribute { MODE = 2, ON_A, ON_B, ON_C, FILL, EPILOGUE, BIAS, AUX = 11, AUX_LD, A_SCALE = 17, BIAS_TYPE = 26 };
enum { ADD_BIAS = 4, RELU_AUX = 130, GELU_AUX = 160, SUM_A = 256, SUM_B = 512 };

// A product of 16 by 16 matrices, to be changed before it runs.
struct Matmul {
  cublasLtMatmulDescOpaque_t matmul;
  cublasLtMatrixLayoutOpaque_t A, B, C, D;
  const void* beta = scale;
  float *first = a, *addend = c, *result = d;
  int refused = 0;

  Matmul(int in = F32, int out = F32, int compute = IN_32F, int scale_type = F32) {
    OK(cublasLtMatmulDescInit(&matmul, (cublasComputeType_t)compute, (cudaDataType)scale_type));
    for (auto* it : {&A, &B, &C, &D})
      OK(cublasLtMatrixLayoutInit(it, cudaDataType(it == &A || it == &B ? in : out), 16, 16, 16));
  }
  template <class V> Matmul& set(int id, V value) {
    refused |= cublasLtMatmulDescSetAttribute(&matmul, (cublasLtMatmulDescAttributes_t)id, &value, sizeof value);
    return *this;
  }
  // `names` has a letter for each matrix.
  template <class V> Matmul& set(const char* names, LayoutAttribute id, V value) {
    cublasLtMatrixLayout_t all[] = {&A, &B, &C, &D};
    for (; *names; names++)
      OK(cublasLtMatrixLayoutSetAttribute(all[*names - 'A'], (cublasLtMatrixLayoutAttribute_t)id, &value,
           sizeof value));
    return *this;
  }
  void run(const char* name) {
    auto lt = (cublasLtHandle_t)h;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t found;
    int count = 0;
    OK(cublasLtMatmulPreferenceInit(&preference));
    int search = cublasLtMatmulAlgoGetHeuristic(lt, &matmul, &A, &B, &C, &D, &preference, 1, &found, &count);
    int call = cublasLtMatmul(lt, &matmul, scale, first, &A, b, &B, beta, addend, &C, result, &D, nullptr, nullptr, 0,
         0);
    printf("%s: setting %d, search %d, %d found, product %d\n", name, refused, search, count, call);
  }
};

#define MATMUL(...)      \
  do {                   \
    Matmul m;            \
    __VA_ARGS__;         \
    m.run(#__VA_ARGS__); \
  } while (0)

void matmuls() {
  MATMUL(m.set(ON_A, 1L));
  MATMUL(m.set(99, 0));
  MATMUL(m.set(ON_C, 1));
  MATMUL(m.set(FILL, 0));
  MATMUL(m.set(MODE, 3));
  MATMUL(m.set(MODE, 9));
  MATMUL(m.set(A_SCALE, b));
  MATMUL(m.set("A", ROWS, 8L));
  MATMUL(m.set("A", LD, 8L));
  MATMUL(m.set("A", ORDER, 1));
  MATMUL(m.set("D", ORDER, 1));
  MATMUL(m.set("CD", ORDER, 1));
  MATMUL(m.set("A", ORDER, 9));
  MATMUL(m.set("A", TYPE, 99));
  MATMUL(m.set("A", TYPE, F16));
  MATMUL(m.set("D", TYPE, F16));
  MATMUL(m.set("C", TYPE, F16));
  MATMUL(m.set("BCD", BATCH, 2).set("BCD", STRIDE, 256L));
  MATMUL(m.set("ABCD", BATCH, 2).set("BCD", STRIDE, 256L));
  MATMUL(m.set("ABCD", BATCH, 0));
  MATMUL(m.set("ACD", ROWS, 0L));
  MATMUL(m.set("A", COLUMNS, 0L).set("B", ROWS, 0L));
  MATMUL(m.set("D", LD, 32L));
  MATMUL(m.set("D", LD, 32L).result = c);
  MATMUL(m.first = nullptr);
  MATMUL(m.result = nullptr);
  MATMUL(m.addend = nullptr);
  MATMUL(m.addend = nullptr, m.beta = &zero);

  MATMUL(m = Matmul(F16, F16, IN_32F, F16));
  MATMUL(m = Matmul(F16, F16, IN_16F, F16));
  MATMUL(m = Matmul(BF16, F32));
  MATMUL(m = Matmul(F32, F16));
  MATMUL(m = Matmul(F64, F64));
  MATMUL(m = Matmul(F32, F32, F32));
  MATMUL(m = Matmul(F32, F32, IN_32F, 99));

  MATMUL(m.set(EPILOGUE, 0));
  MATMUL(m.set(BIAS, b));
  MATMUL(m.set(EPILOGUE, ADD_BIAS));
  MATMUL(m.set(EPILOGUE, ADD_BIAS).set(BIAS, b));
  MATMUL(m.set(EPILOGUE, ADD_BIAS).set(BIAS, b).set(BIAS_TYPE, F16));
  MATMUL(m.set(EPILOGUE, ADD_BIAS).set(BIAS, b).set("CD", ORDER, 1));
  MATMUL(m.set(EPILOGUE, RELU_AUX).set(AUX, ints).set(AUX_LD, 128L));
  MATMUL(m.set(EPILOGUE, RELU_AUX).set(AUX, ints).set(AUX_LD, 64L));
  MATMUL(m.set(EPILOGUE, GELU_AUX).set(AUX, ints).set(AUX_LD, 8L));
  MATMUL(m.set(EPILOGUE, GELU_AUX).set(AUX, ints).set(AUX_LD, 20L));
  MATMUL(m.set(EPILOGUE, GELU_AUX).set(AUX_LD, 16L));
  MATMUL(m.set(EPILOGUE, SUM_A).set(BIAS, ints).set(ON_A, 1));
  MATMUL(m.set(EPILOGUE, SUM_A).set(BIAS, ints).set("A", ORDER, 1));
  MATMUL(m.set(EPILOGUE, SUM_B).set(BIAS, ints));
}

void generators() {
  curandGenerator_t generator;
  SHOW(curandCreateGenerator(&generator, (curandRngType_t)5));
  SHOW(curandGenerate(nullptr, (unsigned*)a, 4));
  for (auto type : {CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A, CURAND_RNG_PSEUDO_PHILOX4_32_10}) {
    OK(curandCreateGenerator(&generator, type));
    SHOW(curandGenerate(generator, nullptr, 0));
    SHOW(curandGenerateNormal(generator, a, 3, 0, 1));
    SHOW(curandSetGeneratorOrdering(generator, CURAND_ORDERING_PSEUDO_DYNAMIC));
    OK(curandDestroyGenerator(generator));
  }
}

int main() {
  OK(cublasCreate(&h));
  a = zeros<float>(), b = zeros<float>(), c = zeros<float>(), d = zeros<float>(), ints = zeros<int>();
  as = with(zeros<float*>(), {a}), bs = with(zeros<float*>(), {b}), cs = with(zeros<float*>(), {c});
  handles();
  gemms();
  types();
  vectors();
  matrices();
  matmuls();
  generators();
  return finish();
}
