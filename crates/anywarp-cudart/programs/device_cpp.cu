// The C++ that kernels use: virtual calls, pointers to functions, recursion, the heap and printf.
#include "common.h"

struct Shape {
  __device__ virtual ~Shape() {}
  __device__ virtual int area() const = 0;
};
struct Square : Shape {
  int side;
  __device__ explicit Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
struct Strip : Shape {
  int* widths;
  __device__ explicit Strip(int width) : widths(new int[2]{width, 3}) {}
  __device__ ~Strip() override { delete[] widths; }
  __device__ int area() const override { return widths[0] + widths[1]; }
};

__global__ void create(Shape** shapes) {
  int i = threadIdx.x;
  shapes[i] = i % 3 ? (Shape*)new Square(i) : new Strip(i);
}
__global__ void measure(Shape** shapes, int* areas) {
  areas[threadIdx.x] = shapes[threadIdx.x]->area();
  delete shapes[threadIdx.x];
}

using Operation = int (*)(int);
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int negate(int n) { return -n; }
__device__ Operation operations[] = {fibonacci, negate};
__global__ void apply(Operation operation, int* out) {
  out[threadIdx.x] = operation(threadIdx.x % 12);
}

// Passed by value, with padding.
struct alignas(16) Table {
  char tag;
  double scale;
  short entries[1500];
};
template <class Function>
__global__ void for_each(bool flip, Table table, Function function, int* out) {
  int i = threadIdx.x;
  out[i] = function(table.entries[flip ? 1499 - i : i] * table.scale) + table.tag;
}
struct Offset {
  long long by;
  __device__ int operator()(double x) const { return x + by; }
};

__global__ void vote(unsigned* out) {
  int lane = threadIdx.x;
  out[0] = __reduce_add_sync(~0u, lane);
  out[1] = __reduce_min_sync(~0u, lane - 5);
  out[2] = __reduce_max_sync(~0u, unsigned(lane - 5));
  out[3] = __reduce_or_sync(~0u, lane) + __reduce_and_sync(~0u, lane | 64);
  out[4] = __reduce_xor_sync(~0u, lane * lane);
}

__global__ void greet(const char* name) {
  printf("%s: %5d|%-5u|%#x|%lld|%c|%8.3f|%e|%g|%%\n", name, -7, 7u, 255, 1ll << 40, 'z', 2.5f, 1e-9,
         0.1);
}

int main() {
  constexpr int N = 96;
  Shape** shapes;
  int* out;
  CHECK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
  CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  CHECK(cudaMalloc(&shapes, N * sizeof *shapes));
  CHECK(cudaMalloc(&out, N * sizeof *out));
  create<<<1, N>>>(shapes);
  measure<<<1, N>>>(shapes, out);
  printf("areas %08x\n", digest(out, N));

  Operation found[2];
  CHECK(cudaMemcpyFromSymbol(found, operations, sizeof found));
  for (Operation operation : found) {
    apply<<<1, N>>>(operation, out);
    printf("applied %08x\n", digest(out, N));
  }

  Table table{'a', 0.5};
  for (int i = 0; i < 1500; i++) table.entries[i] = i * 6;
  for_each<<<1, N>>>(true, table, Offset{-9}, out);
  printf("table %08x\n", digest(out, N));

  vote<<<1, 32>>>((unsigned*)out);
  printf("votes %08x\n", digest(out, 5));

  // The kernel's line falls between the host's, even when they go to a file.
  CHECK(cudaMemcpy(out, "kernel", 7, cudaMemcpyHostToDevice));
  greet<<<1, 1>>>((const char*)out);
  CHECK(cudaDeviceSynchronize());
  printf("host\n");
}
