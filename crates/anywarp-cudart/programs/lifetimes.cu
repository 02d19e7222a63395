// CUDA in constructors before `main`, in destructors after it, and on either side of a reset.
#include <thread>

#include "common.h"

__device__ int launches;
__managed__ int total = 100;
__managed__ int steps[3] = {1, 2, 3};

__global__ void add(int* cell, int value) {
  *cell += value;
  total += steps[launches++ % 3];
}

class Counter {
 public:
  explicit Counter(const char* name) : name_(name) {
    CHECK(cudaMalloc(&cell_, sizeof(int)));
    CHECK(cudaMemset(cell_, 0, sizeof(int)));
    CHECK(cudaStreamCreate(&stream_));
  }
  ~Counter() {
    printf("%s ends at %d\n", name_, bump(1));
    CHECK(cudaStreamDestroy(stream_));
    CHECK(cudaFree(cell_));
  }
  int bump(int value) {
    add<<<1, 1, 0, stream_>>>(cell_, value);
    CHECK(cudaMemcpy(&value, cell_, sizeof(int), cudaMemcpyDeviceToHost));
    return value;
  }

 private:
  const char* name_;
  int* cell_;
  cudaStream_t stream_;
};

const int before_main = Counter("early").bump(5);

int main() {
  printf("before main: %d, total %d\n", before_main, total);
  std::thread([] {
    thread_local Counter counter("thread");
    counter.bump(7);
  }).join();

  int *address, value = 1000;
  size_t bytes;
  cudaPointerAttributes attributes;
  CHECK(cudaGetSymbolAddress((void**)&address, steps));
  CHECK(cudaGetSymbolSize(&bytes, steps));
  CHECK(cudaPointerGetAttributes(&attributes, &total));
  printf("steps: %d, %zu bytes; type %d\n", address == steps, bytes, attributes.type);
  CHECK(cudaMemcpyToSymbol(total, &value, sizeof value));
  printf("total %d\n", total);

  // A managed variable is one variable, whichever device uses it.
  int devices;
  CHECK(cudaGetDeviceCount(&devices));
  CHECK(cudaSetDevice(devices - 1));
  steps[0] = steps[1] = steps[2] = 10;
  Counter("last device").bump(1);
  printf("total %d\n", total);

  CHECK(cudaSetDevice(0));
  CHECK(cudaDeviceReset());
  static Counter late("static");
  printf("after a reset: %d\n", late.bump(2));
  steps[0] = steps[1] = steps[2] = 4;
  total = 0;
  late.bump(2);
  printf("total %d\n", total);
}
