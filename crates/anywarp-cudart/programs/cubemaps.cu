// Cubemaps and mipmaps: faces, edges, levels, gradients and views; and offsets, sRGB and queries.
#include <cmath>

#include "hopper.h"

using Floats = vector<float>;

Floats counting(int count, float first = 0, float step = 1) {
  Floats values(count);
  for (int i = 0; i < count; i++) values[i] = first + i * step;
  return values;
}

template <class T> void fill(cudaArray_t array, vector<T> texels) {
  cudaExtent e;
  CHECK(cudaArrayGetInfo(nullptr, &e, nullptr, array));
  cudaMemcpy3DParms copy = {};
  copy.extent = {e.width, e.height ? e.height : 1, e.depth ? e.depth : 1};
  copy.srcPtr = {texels.data(), e.width * sizeof(T), e.width, copy.extent.height};
  copy.dstArray = array;
  copy.kind = cudaMemcpyHostToDevice;
  CHECK(cudaMemcpy3D(&copy));
}

// Texel i holds i.
cudaResourceDesc array(cudaExtent extent, unsigned flags = 0,
     cudaChannelFormatDesc format = cudaCreateChannelDesc<float>()) {
  cudaResourceDesc resource = {};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
  fill(resource.res.array.array, counting(4096));
  return resource;
}

// Texel i of level n holds 256 n + i, or if the levels are `flat`, just 256 n.
cudaResourceDesc mipmap(cudaExtent extent, int levels, unsigned flags = 0, bool flat = false) {
  cudaResourceDesc resource = {cudaResourceTypeMipmappedArray};
  auto format = cudaCreateChannelDesc<float>();
  CHECK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, extent, levels, flags));
  for (int i = 0; i < levels; i++) {
    cudaArray_t level;
    CHECK(cudaGetMipmappedArrayLevel(&level, resource.res.mipmap.mipmap, i));
    fill(level, counting(32768, 256 * i, !flat));
  }
  return resource;
}

cudaTextureDesc sampling(bool filters, cudaTextureAddressMode mode = cudaAddressModeClamp) {
  cudaTextureDesc how = {{mode, mode, mode}, cudaTextureFilterMode(filters)};
  how.normalizedCoords = 1, how.maxMipmapLevelClamp = 99, how.borderColor[0] = 1024;
  return how;
}

enum Lookup { CUBE, CUBE_LAYER, CUBE_LEVEL, CUBE_GRADIENT, CUBE_GATHER, PLANE, LEVEL, LEVEL_1D, LEVEL_3D, LEVEL_LAYER,
              GRADIENT, GRADIENT_3D, OFFSET };
// `w` is a layer, a level or the component of a gather.
struct Point { float x, y, z, w; float4 dx, dy; };

__global__ void sample(cudaTextureObject_t t, Lookup lookup, const Point* points, float* out) {
  Point p = points[threadIdx.x];
  float v[4] = {};
  switch (lookup) {
    case CUBE: *v = texCubemap<float>(t, p.x, p.y, p.z); break;
    case CUBE_LAYER: *v = texCubemapLayered<float>(t, p.x, p.y, p.z, int(p.w)); break;
    case CUBE_LEVEL: *v = texCubemapLod<float>(t, p.x, p.y, p.z, p.w); break;
    case CUBE_GRADIENT: *v = texCubemapGrad<float>(t, p.x, p.y, p.z, p.dx, p.dy); break;
    case CUBE_GATHER:
      asm("tld4.r.cube.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6, %7, %7}];"
          : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(t), "f"(p.x), "f"(p.y), "f"(p.z));
      *v = p.w == 0 ? v[0] : p.w == 1 ? v[1] : p.w == 2 ? v[2] : v[3];
      break;
    case PLANE: *v = tex2D<float>(t, p.x, p.y); break;
    case LEVEL: *v = tex2DLod<float>(t, p.x, p.y, p.w); break;
    case LEVEL_1D: *v = tex1DLod<float>(t, p.x, p.w); break;
    case LEVEL_3D: *v = tex3DLod<float>(t, p.x, p.y, p.z, p.w); break;
    case LEVEL_LAYER: *v = tex2DLayeredLod<float>(t, p.x, p.y, int(p.z), p.w); break;
    case GRADIENT: *v = tex2DGrad<float>(t, p.x, p.y, {p.dx.x, p.dx.y}, {p.dy.x, p.dy.y}); break;
    case GRADIENT_3D: *v = tex3DGrad<float>(t, p.x, p.y, p.z, p.dx, p.dy); break;
    case OFFSET:
      asm("tex.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], {%7, %8};"
          : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(t), "f"(p.x), "f"(p.y), "r"(int(p.z)), "r"(int(p.w)));
  }
  out[threadIdx.x] = *v;
}

void show(const std::string& name, cudaResourceDesc resource, cudaTextureDesc how, Lookup lookup, vector<Point> points,
          const cudaResourceViewDesc* view = nullptr) {
  cudaTextureObject_t texture;
  if (cudaCreateTextureObject(&texture, &resource, &how, view) != cudaSuccess) {
    std::printf("%s: %s\n", name.c_str(), cudaGetErrorName(cudaGetLastError()));
    return;
  }
  Buffer<Point> in(points);
  Buffer<float> out(points.size());
  sample<<<1, points.size()>>>(texture, lookup, in.p, out.p);
  report(name, out.read(), {}, 16);
  CHECK(cudaDestroyTextureObject(texture));
}

// The directions through these places on every face, where a face runs from -1 to 1.
vector<Point> on_faces(vector<float2> places, float w = 0) {
  vector<Point> points;
  for (int face = 0; face < 6; face++)
    for (auto [s, t] : places) {
      Point all[] = {{1, -t, -s}, {-1, -t, s}, {s, 1, t}, {s, -1, -t}, {s, -t, 1}, {-s, -t, -1}};
      all[face].w = w;
      points.push_back(all[face]);
    }
  return points;
}

void cubemaps() {
  auto cube = array({4, 4, 6}, cudaArrayCubemap);
  const float E = 0.875f;
  auto inner = on_faces({{-0.625f, -0.25f}, {0.375f, 0.625f}});
  auto edges = on_faces({{-E, 0.25f}, {E, 0.125f}, {-0.25f, -E}, {0.375f, E}});
  auto corners = on_faces({{-E, -E}, {E, -E}, {-E, 0.9375f}, {0.9375f, E}});
  vector<Point> ties, scaled = inner;
  for (int i = 0; i < 27; i++) ties.push_back({float(i % 3 - 1), float(i / 3 % 3 - 1), float(i / 9 - 1)});
  for (Point& p : scaled) p.x *= 48, p.y *= 48, p.z *= 48;
  show("faces", cube, sampling(false), CUBE, inner);
  show("long directions", cube, sampling(false), CUBE, scaled);
  show("filtered", cube, sampling(true), CUBE, inner);
  show("odd directions", cube, sampling(false), CUBE,
       {{NAN, 1, 0.5f}, {1, NAN, 0.5f}, {1, 0.5f, NAN}, {INFINITY, 1, 2}, {-0.f, -0.f, -0.f}, {1e-40f, 0, 0}});
  auto counted = sampling(false);
  counted.normalizedCoords = 0;
  show("without normalised coordinates", cube, counted, CUBE, inner);
  for (auto [mode, seamless] : {std::pair{0, 0}, {1, 0}, {2, 0}, {3, 0}, {3, 1}}) {
    auto how = sampling(false, cudaTextureAddressMode(mode));
    how.seamlessCubemap = seamless;
    std::string name = text("mode %d%s, ", mode, seamless ? ", seamless" : "");
    show(name + "ties", cube, how, CUBE, ties);
    how.filterMode = cudaFilterModeLinear;
    show(name + "filtered ties", cube, how, CUBE, ties);
    show(name + "edges", cube, how, CUBE, edges);
    show(name + "corners", cube, how, CUBE, corners);
    vector<Point> gathers;
    for (float w : {0, 1, 2, 3}) gathers.push_back({1, 0.1f, 0.4f, w});
    for (float w : {0, 1, 2, 3}) gathers.push_back({1, 0.1f, E, w});
    show(name + "gathers", cube, how, CUBE_GATHER, gathers);
  }
  auto layered = array({4, 4, 18}, cudaArrayCubemap | cudaArrayLayered);
  for (int layer : {1, 2, 3, -1, 65536})
    show(text("layer %d", layer), layered, sampling(false), CUBE_LAYER, on_faces({{0.3f, -0.7f}}, layer));
  auto seamless = sampling(true);
  seamless.seamlessCubemap = 1;
  show("layer 1, seamless", layered, seamless, CUBE_LAYER, on_faces({{E, 0.25f}}, 1));
  show("level 1 of a cubemap", mipmap({4, 4, 6}, 3, cudaArrayCubemap), sampling(false), CUBE_LEVEL,
       on_faces({{0.3f, -0.7f}}, 1));
  show("level 2, seamless", mipmap({4, 4, 6}, 3, cudaArrayCubemap), seamless, CUBE_LEVEL,
       on_faces({{0.5f, 0}, {0.5f, 0.5f}}, 2));
  // One-hot texels show each weight at a corner.
  for (int texel : {0, 2 * 16 + 15, 4 * 16 + 3}) {
    Floats hot(96);
    hot[texel] = 65536;
    fill(cube.res.array.array, hot);
    vector<Point> near;
    for (float y : {0.8125f, 0.875f, 0.9375f, 1.0f})
      for (float z : {0.8125f, 0.875f, 0.9375f, 1.0f}) near.push_back({1, y, z});
    show(text("weight of texel %d", texel), cube, seamless, CUBE, near);
  }
}

void cube_views() {
  auto layered = array({4, 4, 18}, cudaArrayCubemap | cudaArrayLayered);
  for (auto [first, last] : {std::pair{1u, 2u}, {6, 17}, {1, 6}, {6, 11}}) {
    cudaResourceViewDesc view = {cudaResViewFormatFloat1, 4, 4, 18, 0, 0, first, last};
    show(text("view of layers %d to %d", first, last), layered, sampling(false), CUBE_LAYER,
         on_faces({{0.3f, -0.7f}}, 0), &view);
  }
}

vector<Point> at_levels(Floats levels, float z = 0.6f) {
  vector<Point> points;
  for (float level : levels) points.push_back({0.875f, 0.375f, z, level});
  return points;
}

void mipmaps() {
  auto plane = mipmap({8, 4, 0}, 4), flat = mipmap({64, 64, 0}, 7, 0, true);
  auto points = at_levels({-1, 0, 0.25f, 0.49f, 0.5f, 0.51f, 0.75f, 1, 1.5f, 2, 2.5f, 3, 9, NAN});
  auto how = sampling(false);
  show("levels", plane, how, LEVEL, points);
  show("no level", plane, how, PLANE, {points[0]});
  show("levels of a line", mipmap({8, 0, 0}, 4), how, LEVEL_1D, points);
  show("levels of a volume", mipmap({8, 4, 4}, 4), how, LEVEL_3D, points);
  show("levels of a layer", mipmap({8, 4, 3}, 4, cudaArrayLayered), how, LEVEL_LAYER, at_levels({0, 1, 2, 3}, 2));
  show("levels of odd sizes", mipmap({7, 5, 0}, 3), how, LEVEL, at_levels({0, 1, 2}));
  show("a level of a plain array", array({8, 4, 0}), how, LEVEL, at_levels({0, 1}));
  show("levels, filtered texels", plane, sampling(true), LEVEL, points);
  cudaResourceViewDesc view = {cudaResViewFormatFloat1, 8, 4, 0, 1, 2};
  show("a view of levels 1 and 2", plane, how, LEVEL, points, &view);
  view.width = 4, view.height = 2;
  show("a view with its first level's size", plane, how, LEVEL, points, &view);
  view = {cudaResViewFormatFloat1, 8, 4, 3, 0, 0, 1, 2};
  show("a view of layers 1 and 2", mipmap({8, 4, 3}, 4, cudaArrayLayered), how, LEVEL_LAYER,
       {{0, 0, 0}, {0, 0, 1}, {0, 0, 2}}, &view);
  view = {cudaResViewFormatNone, 8, 4, 0, 1, 2};
  show("a view with no format", plane, how, LEVEL, points, &view);
  view = {cudaResViewFormatFloat1, 8, 4, 0, 1, 4};
  show("a view past the last level", plane, how, LEVEL, points, &view);
  view = {cudaResViewFormatFloat2, 8, 4, 0, 0, 0};
  show("a view with wider texels", plane, how, LEVEL, points, &view);
  view = {cudaResViewFormatHalf2, 8, 4, 0, 0, 0};
  show("a view as halves", plane, how, LEVEL, {points[0]}, &view);
  view = {cudaResViewFormatFloat1, 0, 0, 0, 0, 0};
  show("a view with no size", plane, how, LEVEL, {points[0]}, &view);
  how.normalizedCoords = 0;
  show("levels without normalised coordinates", plane, how, LEVEL, points);
  how = sampling(false), how.maxMipmapLevelClamp = 0;
  show("a greatest level of 0", plane, how, LEVEL, points);
  how = sampling(false), how.mipmapFilterMode = cudaFilterModeLinear;
  show("between levels", plane, how, LEVEL, points);
  show("fractions of a level", flat, how, LEVEL, at_levels(counting(17, 1.5f, 1 / 1024.f)));
  how.mipmapLevelBias = 1;
  show("a bias", flat, how, LEVEL, points);
  show("a bias, no level", flat, how, PLANE, {points[0]});
  how.mipmapLevelBias = 0, how.minMipmapLevelClamp = 0.75f, how.maxMipmapLevelClamp = 2.25f;
  show("clamped levels", flat, how, LEVEL, points);
  show("clamped, no level", flat, how, PLANE, {points[0]});
  view = {cudaResViewFormatFloat1, 64, 64, 0, 2, 6};
  show("clamped levels of a view", flat, how, LEVEL, points, &view);
  how.mipmapFilterMode = cudaFilterModePoint;
  show("clamped whole levels", flat, how, LEVEL, points);
}

// A result is 256 times its level, and a GPU's can differ by one from the CPU device's. So most are read in whole
// levels, with a bias of each eighth of a level.
void gradients() {
  auto flat = mipmap({64, 64, 0}, 7, 0, true), volume = mipmap({32, 32, 32}, 6, 0, true);
  auto cube = mipmap({64, 64, 6}, 7, cudaArrayCubemap, true);
  vector<Point> straight, turned, deep, on_cube;
  for (int i = 0; i <= 32; i++) straight.push_back({0.5f, 0.5f, 0, 0, {(16 + i) / 1024.f}, {}});
  for (float4 d : {float4{4, 4}, {4, 3}, {4, 2}, {4, 1}, {0, 4}, {-4, 0}, {8, 8}, {1, 1}, {0, 0}})
    for (float4 e : {float4{0, 0}, {0, 4}, {4, 0}, {-4, 4}, {2, 0}}) {
      turned.push_back({0.5f, 0.5f, 0.5f, 0, {d.x / 64, d.y / 64}, {e.x / 64, e.y / 64}});
      deep.push_back({0.5f, 0.5f, 0.5f, 0, {d.x / 32, 0, d.y / 32}, {0, e.x / 32, e.y / 32}});
    }
  for (float step : {1 / 16.f, 1 / 8.f, 1 / 4.f})
    on_cube.insert(on_cube.end(), {{1, 0, 0, 0, {0, step, 0}}, {2, 0, 0, 0, {0, 0, step}},
         {1, 0.5f, 0, 0, {step, 0, 0}},
                                   {0.5f, 0, -1, 0, {}, {step, 0, step}}, {0, 1, 0, 0, {step, 0, 0}, {0, 0, step}}});
  auto how = sampling(false);
  for (int eighths = 0; eighths < 8; eighths++) {
    how.mipmapLevelBias = eighths / 8.f;
    show(text("turned gradients, bias %d", eighths), flat, how, GRADIENT, turned);
    show(text("gradients in a volume, bias %d", eighths), volume, how, GRADIENT_3D, deep);
    show(text("gradients in a cubemap, bias %d", eighths), cube, how, CUBE_GRADIENT, on_cube);
  }
  how.mipmapLevelBias = 0, how.mipmapFilterMode = cudaFilterModeLinear;
  show("straight gradients", flat, how, GRADIENT, straight);
}

void offsets() {
  for (int mode = 0; mode < 4; mode++)
    show(text("offsets, mode %d", mode), array({16, 16, 0}), sampling(false, cudaTextureAddressMode(mode)), OFFSET,
         {{0.5f, 0.5f, 2, 1}, {0.5f, 0.5f, -8, 7}, {0, 0, -1, -2}, {0.95f, 0.95f, 3, 1}, {0.5f, 0.5f, 8, 0},
              {0.5f, 0.5f, 0, 17}});
}

__global__ void fetch_srgb(cudaTextureObject_t texture, float4* out) { out[threadIdx.x] = tex2D<float4>(texture,
     threadIdx.x, 0); }

void srgb() {
  auto resource = array({256, 1, 0}, 0, cudaCreateChannelDesc<uchar4>());
  vector<uint32_t> texels(256);
  for (int i = 0; i < 256; i++) texels[i] = i * 0x01010101u;
  fill(resource.res.array.array, texels);
  cudaTextureDesc how = {};
  how.readMode = cudaReadModeNormalizedFloat, how.sRGB = 1;
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
  Buffer<float> out(1024);
  fetch_srgb<<<1, 256>>>(texture, reinterpret_cast<float4*>(out.p));
  Floats all = out.read(), red, alpha;
  for (int i = 0; i < 256; i++) red.push_back(all[4 * i]), alpha.push_back(all[4 * i + 3]);
  report("sRGB", red);
  report("sRGB's alpha", alpha);
}

__global__ void sizes(cudaTextureObject_t texture, cudaSurfaceObject_t surface, int* out) {
#define ASK(text, object) asm volatile(text : "=r"(*out++) : "l"(object))
#define SIZE(axis)                                \
  ASK("txq." axis ".b32 %0, [%1];", texture);     \
  ASK("txq.level." axis ".b32 %0, [%1], 1;", texture); \
  if (surface) ASK("suq." axis ".b32 %0, [%1];", surface)
  SIZE("width");
  SIZE("height");
  SIZE("depth");
}

void query(const char* name, cudaResourceDesc resource) {
  auto how = sampling(false);
  cudaTextureObject_t texture;
  cudaSurfaceObject_t surface = 0;
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
  if (resource.resType == cudaResourceTypeArray) CHECK(cudaCreateSurfaceObject(&surface, &resource));
  Buffer<int> out(surface ? 9 : 6);
  sizes<<<1, 1>>>(texture, surface, out.p);
  report(text("sizes of %s", name), out.read(), {}, 9);
}

__global__ void cube_surface(cudaSurfaceObject_t cube, cudaSurfaceObject_t layered, float* out) {
  int face = threadIdx.x;
  surfCubemapwrite(float(1000 + face), cube, 4, 2, face);
  surfCubemapLayeredwrite(float(2000 + face), layered, 8, 1, 6 + face);
  out[face] = surfCubemapread<float>(cube, 8, 3, face);
  out[6 + face] = surfCubemapLayeredread<float>(layered, 0, 3, 12 + face);
  out[12 + face] = surfCubemapread<float>(cube, 400, -1, face, cudaBoundaryModeClamp);
  out[18 + face] = surfCubemapread<float>(cube, 4, 0, face + 6, cudaBoundaryModeZero);
}

void cube_surfaces() {
  auto cube = array({4, 4, 6}, cudaArrayCubemap | cudaArraySurfaceLoadStore);
  auto layered = array({4, 4, 18}, cudaArrayCubemap | cudaArrayLayered | cudaArraySurfaceLoadStore);
  cudaSurfaceObject_t a, b;
  CHECK(cudaCreateSurfaceObject(&a, &cube));
  CHECK(cudaCreateSurfaceObject(&b, &layered));
  Buffer<float> out(24);
  cube_surface<<<1, 6>>>(a, b, out.p);
  report("loads from cubemaps", out.read(), {}, 24);
  show("stores to a cubemap", cube, sampling(false), CUBE, on_faces({{-0.25f, 0.25f}}));
  show("stores to a layer", layered, sampling(false), CUBE_LAYER, on_faces({{0.25f, -0.25f}}, 1));
}

void refusals() {
  auto format = cudaCreateChannelDesc<float>();
  cudaArray_t made;
  const unsigned CUBEMAP = cudaArrayCubemap, LAYERS = CUBEMAP | cudaArrayLayered;
#define TRY_ARRAY(w, h, d, flags)                                                                           \
  std::printf("%s: %d\n", #w " by " #h " by " #d ", " #flags, cudaMalloc3DArray(&made, &format, {w, h, d}, flags)); \
  cudaGetLastError();
  TRY_ARRAY(4, 2, 6, CUBEMAP) TRY_ARRAY(4, 4, 0, CUBEMAP) TRY_ARRAY(4, 4, 5, CUBEMAP)
  TRY_ARRAY(4, 4, 12, CUBEMAP) TRY_ARRAY(4, 0, 6, CUBEMAP) TRY_ARRAY(4, 4, 6, LAYERS)
  TRY_ARRAY(4, 4, 8, LAYERS) TRY_ARRAY(4, 4, 0, LAYERS) TRY_ARRAY(1, 1, 2046, LAYERS)
  TRY_ARRAY(1, 1, 2052, LAYERS) TRY_ARRAY(1, 1, 12276, LAYERS) TRY_ARRAY(1, 1, 12282, LAYERS)
  TRY_ARRAY(32769, 32769, 6, CUBEMAP) TRY_ARRAY(4, 4, 6, CUBEMAP | cudaArrayTextureGather)
  for (unsigned levels : {0, 3, 10}) {
    cudaMipmappedArray_t levelled;
    int status = cudaMallocMipmappedArray(&levelled, &format, {4, 4, 0}, levels), count = 0;
    while (!status && count < 20 && !cudaGetMipmappedArrayLevel(&made, levelled, count)) count++;
    std::printf("asking for %d levels: %d, %d levels, then %d\n", levels, status, count, cudaGetLastError());
  }
}

int main() {
  cubemaps();
  cube_views();
  mipmaps();
  gradients();
  offsets();
  srgb();
  const unsigned S = cudaArraySurfaceLoadStore;
  query("a line", array({8, 0, 0}, S));
  query("a plane", array({8, 4, 0}, S));
  query("a volume", array({8, 4, 2}, S));
  query("layered lines", array({8, 0, 3}, S | cudaArrayLayered));
  query("layered planes", array({8, 4, 3}, S | cudaArrayLayered));
  query("a cubemap", array({4, 4, 6}, S | cudaArrayCubemap));
  query("layered cubemaps", array({4, 4, 18}, S | cudaArrayCubemap | cudaArrayLayered));
  query("a mipmap", mipmap({8, 4, 4}, 3));
  cube_surfaces();
  refusals();
}
