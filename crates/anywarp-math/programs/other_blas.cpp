// The calls of cuBLAS outside the GEMM and GEMV families.
#include "reference.h"

static cublasHandle_t handle;
constexpr auto LOWER = CUBLAS_FILL_MODE_LOWER, UPPER = CUBLAS_FILL_MODE_UPPER;
constexpr auto LEFT = CUBLAS_SIDE_LEFT, RIGHT = CUBLAS_SIDE_RIGHT;

// The calls of one type.
#define FAMILY(Name, T, Real, X, asum_, nrm2_, amax_, amin_, dotu_, dotc_, geru_, gerc_)  \
  struct Name {                                                                           \
    using Number = T;                                                                     \
    using Size = Real;                                                                    \
    static constexpr auto asum = cublas##asum_, nrm2 = cublas##nrm2_;                     \
    static constexpr auto amax = cublas##amax_;                                           \
    static constexpr auto amin = cublas##amin_##_64;                                      \
    static constexpr auto dotu = cublas##dotu_, dotc = cublas##dotc_;                     \
    static constexpr auto geru = cublas##geru_, gerc = cublas##gerc_;                     \
    static constexpr auto axpy = cublas##X##axpy;                                         \
    static constexpr auto scal = cublas##X##scal;                                         \
    static constexpr auto copy = cublas##X##copy;                                         \
    static constexpr auto swap = cublas##X##swap;                                         \
    static constexpr auto syrk = cublas##X##syrk;                                         \
    static constexpr auto geam = cublas##X##geam;                                         \
    static constexpr auto dgmm = cublas##X##dgmm;                                         \
    static constexpr auto trsm = cublas##X##trsm;                                         \
    static constexpr auto trsms = cublas##X##trsmBatched;                                 \
    static constexpr auto getrf = cublas##X##getrfBatched;                                \
    static constexpr auto getri = cublas##X##getriBatched;                                \
    static constexpr auto getrs = cublas##X##getrsBatched;                                \
  }
FAMILY(S, float, float, S, Sasum, Snrm2, Isamax, Isamin, Sdot, Sdot, Sger, Sger);
FAMILY(D, double, double, D, Dasum, Dnrm2, Idamax, Idamin, Ddot, Ddot, Dger, Dger);
FAMILY(C, float2, float, C, Scasum, Scnrm2, Icamax, Icamin, Cdotu, Cdotc, Cgeru, Cgerc);
FAMILY(Z, double2, double, Z, Dzasum, Dznrm2, Izamax, Izamin, Zdotu, Zdotc, Zgeru, Zgerc);

template <class F, class T = typename F::Number> void vectors() {
  constexpr int n = 11, incx = 2, incy = -3;
  Array<T> x(n * incx), y(n * 3), result(1);
  auto X = [&](int i) -> Wide& { return x[i * incx]; };
  auto Y = [&](int i) -> Wide& { return y[place(i, n, incy)]; };
  auto size = [&](int i) { return fabs(X(i).real()) + fabs(X(i).imag()); };
  Wide dotu = 0, dotc = 0;
  double sizes = 0, squares = 0;
  int largest = 0, smallest = 0;
  for (int i = 0; i < n; i++) {
    dotu += X(i) * Y(i), dotc += conj(X(i)) * Y(i);
    sizes += size(i), squares += norm(X(i));
    if (size(i) > size(largest)) largest = i;
    if (size(i) < size(smallest)) smallest = i;
  }
  typename F::Size real;
  OK(F::asum(handle, n, x, incx, &real));
  expect_near<T>(real, sizes, "asum");
  OK(F::nrm2(handle, n, x, incx, &real));
  expect_near<T>(real, sqrt(squares), "nrm2");
  OK(F::nrm2(handle, 0, x, incx, &real));
  expect_near<T>(real, 0, "nrm2 of nothing");
  int index = -1;
  int64_t wide_index = -1;
  OK(F::amax(handle, n, x, incx, &index));
  OK(F::amin(handle, n, x, incx, &wide_index));
  EXPECT(true, index == largest + 1 && wide_index == smallest + 1);
  T number;
  OK(F::dotu(handle, n, x, incx, y, incy, &number));
  expect_near<T>(Type<T>::wide(number), dotu, "dotu");
  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
  OK(F::dotc(handle, n, x, incx, y, incy, result));
  OK(F::axpy(handle, n, result, x, incx, y, incy));
  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
  for (int i = 0; i < n; i++) Y(i) += dotc * X(i);
  y.check("axpy by a dotc");

  T alpha = Type<T>::from({2, 0.5});
  OK(F::scal(handle, n, &alpha, x, incx));
  OK(F::swap(handle, n, x, incx, y, incy));
  for (int i = 0; i < n; i++) X(i) *= Type<T>::wide(alpha), std::swap(X(i), Y(i));
  x.check("swap");
  y.check("scal and swap");
  OK(F::copy(handle, n, x, incx, y, incy));
  for (int i = 0; i < n; i++) Y(i) = X(i);
  y.check("copy");
}

template <class F, class T = typename F::Number> void matrices() {
  constexpr int m = 4, n = 6, ld = 7;
  Array<T> a(ld * n), b(ld * n), c(ld * n);
  T alpha = Type<T>::from({2, 0.5}), beta = Type<T>::from({-1, 0.25});
  Wide al = Type<T>::wide(alpha), be = Type<T>::wide(beta);
  auto check = [&](const char* what, int rows, auto value) {
    for (int i = 0; i < rows; i++)
      for (int j = 0; j < n; j++) c[i + j * ld] = value(i, j, c[i + j * ld]);
    c.check(what);
  };
  OK(F::geru(handle, m, n, &alpha, a, 2, b, 1, c, ld));
  check("geru", m, [&](int i, int j, Wide old) { return old + al * a[2 * i] * b[j]; });
  OK(F::gerc(handle, m, n, &alpha, a, 1, b, 3, c, ld));
  check("gerc", m, [&](int i, int j, Wide old) { return old + al * a[i] * conj(b[3 * j]); });
  OK(F::geam(handle, N, C_, m, n, &alpha, c, ld, &beta, b, ld, c, ld));
  check("geam", m, [&](int i, int j, Wide old) { return al * old + be * conj(b[j + i * ld]); });
  EXPECT(CUBLAS_STATUS_INVALID_VALUE, F::geam(handle, T_, N, m, m, &alpha, c, ld, &beta, b, ld, c, ld));
  for (auto side : {LEFT, RIGHT}) {
    OK(F::dgmm(handle, side, m, n, a, ld, b, 2, c, ld));
    check("dgmm", m, [&](int i, int j, Wide) { return a[i + j * ld] * b[2 * (side == LEFT ? i : j)]; });
  }
  for (auto half : {LOWER, UPPER})
    for (auto op : {N, T_}) {
      OK(F::syrk(handle, half, op, n, m, &alpha, a, ld, &beta, c, ld));
      check("syrk", n, [&](int i, int j, Wide old) {
        Wide sum = 0;
        for (int l = 0; l < m; l++) sum += element(&a[0], ld, op, i, l) * element(&a[0], ld, op, j, l);
        return (half == LOWER ? i >= j : i <= j) ? al * sum + be * old : old;
      });
    }
}

// Each case picks X, makes B from it, and has X found again.
template <class F, class T = typename F::Number> void triangular_systems() {
  constexpr int m = 3, n = 4, ld = 5, stride = ld * n;
  for (int choice = 0; choice < 24; choice++) {
    auto side = (cublasSideMode_t)(choice % 2);
    auto half = (cublasFillMode_t)(choice / 2 % 2);
    auto diagonal = (cublasDiagType_t)(choice / 4 % 2);
    auto op = (cublasOperation_t)(choice / 8);
    Array<T> a(3 * stride), b(3 * stride);
    std::vector<Wide> x = b.wanted;
    for (int first = 0; first < 3 * stride; first += stride) {
      Wide used[stride] = {};
      for (int i = 0; i < n; i++) {
        a[first + i * (ld + 1)] += 3;
        for (int j = 0; j < n; j++)
          if (half == LOWER ? i >= j : i <= j) used[i + j * ld] = a[first + i + j * ld];
        if (diagonal == CUBLAS_DIAG_UNIT) used[i * (ld + 1)] = 1;
      }
      for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
          Wide sum = 0;
          for (int l = 0; l < (side == LEFT ? m : n); l++)
            sum += side == LEFT ? element(used, ld, op, i, l) * x[first + l + j * ld]
                                : x[first + i + l * ld] * element(used, ld, op, l, j);
          b[first + i + j * ld] = sum / 2.0;
        }
    }
    a.upload();
    b.upload();
    Pointers<T> as(a.device + stride, stride, 2), bs(b.device + stride, stride, 2);
    T two = Type<T>::from(2);
    OK(F::trsm(handle, side, half, op, diagonal, m, n, &two, a, ld, b, ld));
    OK(F::trsms(handle, side, half, op, diagonal, m, n, &two, as, ld, bs, ld, 2));
    b.wanted = x;
    b.check("trsm");
  }
}

// The first matrix needs its rows exchanged, and the second is singular.
template <class F, class T = typename F::Number> void factorisations() {
  constexpr int n = 4, ld = 5, stride = ld * n;
  Array<T> a(2 * stride), inverse(stride), b(stride);
  Array<int> pivots(2 * n), info(2);
  for (int i = 0; i < n; i++) a[(i + 1) % n + i * ld] += 6, a[stride + i + i * ld] += 6;
  for (int i = 0; i < n; i++) a[stride + i + 2 * ld] = 0;
  a.upload();
  Pointers<T> as(a, stride, 2), inverses(inverse, stride, 1), bs(b, stride, 1);
  OK(F::getrf(handle, n, as, ld, pivots, info, 2));
  info.wanted = {0, 3};
  info.check("getrf's info");
  expect_near<T>(pivots.download()[0], 2, "the first pivot");

  auto check_solution = [&](const char* what, cublasOperation_t op, std::vector<Wide> x, auto side) {
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++) {
        Wide sum = 0;
        for (int l = 0; l < n; l++) sum += element(&a[0], ld, op, i, l) * x[l + j * ld];
        expect_near<T>(sum, side(i, j), what, i + j * ld);
      }
  };
  OK(F::getri(handle, n, as, ld, pivots, inverses, ld, info, 1));
  check_solution("getri", N, inverse.download(), [](int i, int j) { return Wide(i == j); });
  for (auto op : {N, T_, C_}) {
    int status = -1;
    b.upload();
    OK(F::getrs(handle, op, n, n, as, ld, pivots, bs, ld, &status, 1));
    OK(status);
    check_solution("getrs", op, b.download(), [&](int i, int j) { return b[i + j * ld]; });
  }
}

void banded_products() {
  constexpr int n = 6, k = 2, ld = 4;
  for (auto half : {LOWER, UPPER}) {
    Array<double> a(ld * n), x(n), y(n);
    double alpha = 2, beta = -1;
    OK(cublasDsbmv(handle, half, n, k, &alpha, a, ld, x, 1, &beta, y, 1));
    for (Wide& value : y.wanted) value *= beta;
    for (int j = 0; j < n; j++)
      for (int i = j; i < n && i <= j + k; i++) {
        Wide value = alpha * (half == LOWER ? a[i - j + j * ld] : a[k + j - i + i * ld]);
        y[i] += value * x[j];
        if (i != j) y[j] += value * x[i];
      }
    y.check("sbmv");
  }
}

void vectors_of_halves() {
  Array<Half> x(8), y(8);
  auto h = CUDA_R_16F, f = CUDA_R_32F;
  float two = 2;
  Half dot;
  OK(cublasScalEx(handle, 8, &two, f, x, h, 1, f));
  OK(cublasAxpyEx(handle, 8, &two, f, x, h, 1, y, h, 1, f));
  OK(cublasDotEx(handle, 8, x, h, 1, y, h, 1, &dot, h, f));
  Wide sum = 0;
  for (int i = 0; i < 8; i++) sum += 2.0 * x[i] * (y[i] + 4.0 * x[i]);
  expect_near<Half>((double)dot, sum, "DotEx");
}

void transfers() {
  Array<float> a(12);
  float host[] = {1, 2, 3, 4, 5, 6}, back[3] = {};
  OK(cublasSetMatrix(2, 2, sizeof(float), host, 3, a, 4));
  OK(cublasSetVectorAsync_64(2, sizeof(float), host, 5, a.device + 8, 3, nullptr));
  a[0] = 1, a[1] = 2, a[4] = 4, a[5] = 5, a[8] = 1, a[11] = 6;
  a.check("SetMatrix and SetVector");
  OK(cublasGetVector(2, sizeof(float), a.device + 1, 4, back, 2));
  EXPECT(true, back[0] == 2 && back[1] == 0 && back[2] == 5);
  EXPECT(CUBLAS_STATUS_INVALID_VALUE, cublasGetVector(2, sizeof(float), a, 0, back, 1));
}

template <class... F> void families() {
  ((vectors<F>(), matrices<F>(), triangular_systems<F>(), factorisations<F>()), ...);
}

int main() {
  OK(cublasCreate(&handle));
  families<S, D, C, Z>();
  banded_products();
  vectors_of_halves();
  transfers();
  OK(cublasDestroy(handle));
  return finish();
}
