// Copies between arrays, and the rarer instructions on textures and surfaces. It checks its own results.
#include <numeric>

#include "common.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
using Floats = std::vector<float>;

#define EXPECT(...)                           \
  if (!(__VA_ARGS__)) {                       \
    printf("line %d is false\n", __LINE__);   \
    exit(1);                                  \
  }

Floats counting(int count, float first = 0) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

void fill(cudaArray_t array, Floats texels) {
  cudaExtent e;
  CHECK(cudaArrayGetInfo(nullptr, &e, nullptr, array));
  cudaMemcpy3DParms copy = {};
  copy.extent = {e.width, e.height ? e.height : 1, e.depth ? e.depth : 1};
  copy.srcPtr = {texels.data(), e.width * 4, e.width, copy.extent.height};
  copy.dstArray = array;
  copy.kind = cudaMemcpyHostToDevice;
  CHECK(cudaMemcpy3D(&copy));
}

cudaResourceDesc make_array(cudaExtent extent, unsigned flags, cudaChannelFormatDesc format = cudaCreateChannelDesc<float>()) {
  cudaResourceDesc resource = {};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
  return resource;
}

cudaTextureObject_t make_texture(cudaResourceDesc resource) {
  cudaTextureDesc how = {};
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
  return texture;
}

// Runs a kernel in one thread, and returns the first `count` results.
Floats run(void (*kernel)(unsigned long long, float*), unsigned long long object, int count) {
  float* out;
  CHECK(cudaMallocManaged(&out, 16 * sizeof(float)));
  kernel<<<1, 1>>>(object, out);
  CHECK(cudaDeviceSynchronize());
  Floats results(out, out + count);
  CHECK(cudaFree(out));
  return results;
}

__global__ void rare_lookups(cudaTextureObject_t texture, float* out) {
  int width, resident, halves;
  asm("txq.width.b32 %0, [%1];" : "=r"(width) : "l"(texture));
  asm("{ .reg .f32 a; .reg .pred p; tex.2d.v4.f32.f32 {%0, a, a, a}|p, [%2, {0.5, 0.5}], {2, 1};"
      " selp.b32 %1, 1, 0, p; }" : "=f"(out[0]), "=r"(resident) : "l"(texture));
  asm("{ .reg .b32 a; tex.2d.v2.f16x2.s32 {%0, a}, [%1, {1, 0}]; }" : "=r"(halves) : "l"(texture));
  out[1] = width;
  out[2] = resident;
  out[3] = halves;
}

void copies_and_lookups() {
  auto resource = make_array({3, 4, 0}, 0);
  cudaArray_t array = resource.res.array.array, other = make_array({2, 6, 0}, 0).res.array.array;
  fill(array, counting(12));
  fill(other, Floats(12));
  auto texture = make_texture(resource);
  EXPECT(run(rare_lookups, texture, 4) == Floats{5, 3, 1, 0x3c00});

  Floats got(12);
  CHECK(cudaMemcpyFromArray(got.data(), array, 4, 0, 40, cudaMemcpyDeviceToHost));
  EXPECT(got == Floats{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 0});
  CHECK(cudaMemcpyArrayToArray(other, 4, 0, array, 0, 1, 28));
  CHECK(cudaMemcpy2DArrayToArray(other, 0, 4, array, 4, 0, 8, 2));
  CHECK(cudaMemcpy2DFromArrayAsync(got.data(), 8, other, 0, 0, 8, 6, cudaMemcpyDefault));
  CHECK(cudaDeviceSynchronize());
  EXPECT(got == Floats{0, 3, 4, 5, 6, 7, 8, 9, 1, 2, 4, 5});
  EXPECT(cudaMemcpy2DToArray(array, 4, 0, got.data(), 12, 12, 1, cudaMemcpyDefault) == cudaErrorInvalidValue);

  cudaResourceDesc described;
  CHECK(cudaGetTextureObjectResourceDesc(&described, texture));
  EXPECT(described.res.array.array == array);
  auto three = cudaCreateChannelDesc(32, 32, 32, 0, cudaChannelFormatKindFloat);
  EXPECT(cudaMallocArray(&other, &three, 4, 4) == cudaErrorInvalidChannelDescriptor);
}

__global__ void rare_stores(cudaSurfaceObject_t surface, float* out) {
  asm volatile("sust.p.1d.b32.trap [%0, {1}], {-7};" ::"l"(surface));
  asm volatile("sured.p.max.1d.b32.trap [%0, {1}], 3;" ::"l"(surface));
  asm volatile("sured.b.add.1d.s32.trap [%0, {4}], 10;" ::"l"(surface));
  int value;
  asm volatile("suld.b.1d.b32.trap {%0}, [%1, {4}];" : "=r"(value) : "l"(surface));
  *out = value;
}

void surfaces() {
  auto resource = make_array({4, 0, 0}, cudaArraySurfaceLoadStore, cudaCreateChannelDesc<int>());
  cudaSurfaceObject_t surface;
  CHECK(cudaCreateSurfaceObject(&surface, &resource));
  EXPECT(run(rare_stores, surface, 1) == Floats{13});
}

int main() {
  copies_and_lookups();
  surfaces();
}
