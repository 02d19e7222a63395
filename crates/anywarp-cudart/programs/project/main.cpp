// Plain C++ that calls kernels in an archive, and in a plug-in that it loads and unloads twice.
#include <dlfcn.h>

#include "../common.h"

void step(int* cell);

int main() {
  int* cell;
  CHECK(cudaMallocManaged(&cell, sizeof(int)));
  *cell = 0;
  for (int round = 0; round < ROUNDS; round++) {
    void* plugin = dlopen("./plugin.so", RTLD_NOW);
    if (!plugin) return puts(dlerror()), 1;
    auto plugin_step = (void (*)(int*))dlsym(plugin, "plugin_step");
    plugin_step(cell);
    plugin_step(cell);
    dlclose(plugin);
    step(cell);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
  }
  // The plug-in's count of its calls starts again with each load.
  return *cell != ROUNDS * (3 * STEP + 100 + 200);
}
