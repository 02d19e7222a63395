// Mistakes with textures and surfaces. The first argument names one, and a second argument asks for
// its twin, which is correct.
#include <string>

#include "../common.h"

__global__ void fetch(cudaTextureObject_t texture, float* out, int first) {
  out[threadIdx.x] = tex1Dfetch<float>(texture, first + threadIdx.x);
}

__global__ void fill(float* out) { out[threadIdx.x] = 1; }

__global__ void test_channel(cudaTextureObject_t texture, float* out, bool first) {
  float2 texel = tex1Dfetch<float2>(texture, 0);
  if ((first ? texel.x : texel.y) > 0) *out = 1;
}

__global__ void write(cudaSurfaceObject_t surface, int step, int first) {
  surf1Dwrite(float(threadIdx.x), surface, first + threadIdx.x * step);
}

cudaTextureObject_t texture_of(float* memory, int floats, int channels = 1) {
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {memory, {32, 32 * (channels - 1), 0, 0, cudaChannelFormatKindFloat}, floats * sizeof(float)};
  cudaTextureDesc how = {};
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
  return texture;
}

int main(int count, char** argv) {
  const std::string name = argv[1];
  const bool correct = count > 2;
  float *in, *out;
  CHECK(cudaMalloc(&in, 64 * sizeof(float)));
  CHECK(cudaMalloc(&out, 64 * sizeof(float)));
  fill<<<1, name == "uninitialised" ? 1 : 64>>>(in);
  CHECK(cudaDeviceSynchronize());
  auto texture = texture_of(in, 64);

  cudaResourceDesc resource = {};
  auto format = cudaCreateChannelDesc<float>();
  CHECK(cudaMallocArray(&resource.res.array.array, &format, 64, 0, cudaArraySurfaceLoadStore));
  cudaSurfaceObject_t surface;
  CHECK(cudaCreateSurfaceObject(&surface, &resource));
  cudaStream_t first, second;
  CHECK(cudaStreamCreate(&first));
  CHECK(cudaStreamCreate(&second));
  if (correct) second = first;

  if (name == "oversized") fetch<<<1, 64>>>(texture_of(in, correct ? 64 : 128), out, 1);
  if (name == "in_place") fetch<<<1, 64>>>(texture, correct ? out : in, 1);
  if (name == "uninitialised") test_channel<<<1, 1>>>(texture_of(in, 64, 2), out, correct);
  if (name == "surface_race") write<<<1, 64>>>(surface, correct ? 4 : 0, 0);
  if (name == "surface_overrun") write<<<1, 64>>>(surface, 4, correct ? 0 : 4);
  if (name == "surface_misaligned") write<<<1, 8>>>(surface, 4, correct ? 4 : 1);
  if (name == "streams") {
    fill<<<1, 64, 0, first>>>(in);
    fetch<<<1, 64, 0, second>>>(texture, out, 0);
  }
  if (name == "surface_streams") {
    write<<<1, 64, 0, first>>>(surface, 4, 0);
    cudaMemcpy2DFromArrayAsync(out, 256, resource.res.array.array, 0, 0, 256, 1, cudaMemcpyDefault, second);
  }
  if (name == "freed") {
    if (!correct) cudaFreeArray(resource.res.array.array);
    write<<<1, 64>>>(surface, 4, 0);
  }
  if (name == "destroyed") {
    if (!correct) cudaDestroyTextureObject(texture);
    fetch<<<1, 64>>>(texture, out, 0);
    if (correct) cudaDestroyTextureObject(texture);
  }
  cudaDeviceSynchronize();
}
