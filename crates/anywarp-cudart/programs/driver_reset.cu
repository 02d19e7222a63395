// The runtime carries on after its context is reset through the driver, as Numba does. It prints
// nothing.
#include "common.h"

int main() {
  void *cell, *reset;
  CHECK(cudaMalloc(&cell, 4));
  CHECK(cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxReset", &reset, 12000, 0, nullptr));
  if (((int (*)(int))reset)(0) != 0) return 1;
  CHECK(cudaMalloc(&cell, 4));
}
