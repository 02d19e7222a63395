// Tensor copies in im2col mode: ranks, corners, offsets, steps, bounds, stores, and refused maps.
#include "hopper.h"

constexpr int IMAGE = 8192;

enum Op { LOAD, STORE, ADD };
struct Job { Op op; int rank, at[5]; uint16_t offsets[3]; int bytes; };

// Shared memory starts as `image`, and is copied back to it at the end.
__global__ void transfer(const __grid_constant__ CUtensorMap map, Job job, uint32_t* image) {
  __shared__ __align__(1024) uint32_t tile[IMAGE / 4];
  __shared__ uint64_t bar;
  block_copy(tile, image, IMAGE / 4);
  if (threadIdx.x == 0) barrier_init(&bar, 1);
  fence_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    barrier_arrive_expect(&bar, job.op == LOAD ? job.bytes : 0);
#define ISSUE(when, text)                                                                                   \
  if (when) PTX(text, "l"(&map), "r"(smem(tile)), "r"(smem(&bar)), "r"(job.at[0]), "r"(job.at[1]),          \
                "r"(job.at[2]), "r"(job.at[3]), "r"(job.at[4]), "h"(job.offsets[0]), "h"(job.offsets[1]),   \
                "h"(job.offsets[2]))
#define RANK(n, at, offsets)                                                                                \
  ISSUE(job.rank == n && job.op == LOAD,                                                                    \
        "cp.async.bulk.prefetch.tensor." #n "d.L2.global.im2col [%0, {" at "}], {" offsets "};\n"           \
        "cp.async.bulk.tensor." #n "d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"           \
        " [%1], [%0, {" at "}], [%2], {" offsets "};");                                                     \
  ISSUE(job.rank == n && job.op == STORE,                                                                   \
        "cp.async.bulk.tensor." #n "d.global.shared::cta.im2col_no_offs.bulk_group [%0, {" at "}], [%1];"); \
  ISSUE(job.rank == n && job.op == ADD,                                                                     \
        "cp.reduce.async.bulk.tensor." #n "d.global.shared::cta.add.im2col_no_offs.bulk_group"              \
        " [%0, {" at "}], [%1];")
    RANK(3, "%3, %4, %5", "%8");
    RANK(4, "%3, %4, %5, %6", "%8, %9");
    RANK(5, "%3, %4, %5, %6, %7", "%8, %9, %10");
    bulk_commit();
    bulk_wait<0>();
  }
  barrier_wait(&bar, 0);
  block_copy(image, tile, IMAGE / 4);
}

// The arguments of cuTensorMapEncodeIm2col.
struct Map {
  void* base;
  int type = CU_TENSOR_MAP_DATA_TYPE_UINT32, rank = 4, channels = 4, pixels = 8, interleave = 0, swizzle = 0, fill = 0;
  cuuint64_t dims[6] = {8, 5, 4, 3, 2, 1}, strides[5] = {32, 160, 640, 1920, 3840};
  int lower[4] = {}, upper[4] = {};
  cuuint32_t steps[6] = {1, 1, 1, 1, 1, 1};
  CUresult encode(CUtensorMap* map) const {
    return DRIVER(cuTensorMapEncodeIm2col)(map, CUtensorMapDataType(type), rank, base, dims, strides, lower, upper,
                                           channels, pixels, steps, CUtensorMapInterleave(interleave),
                                           CUtensorMapSwizzle(swizzle), CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                           CUtensorMapFloatOOBfill(fill));
  }
};

// Coordinates are in the order C, W, H, D, N. Corners, offsets and steps start at W.
struct Form {
  std::string name;
  vector<int> dims, at;
  int pixels;
  vector<int> lower = {}, upper = {}, offsets = {}, steps = {};
  int channels = 4, width = 16;
  bool fills = false;
};

// An element is a 1, a hex digit for each coordinate of its pixel from N down to W, and two for its channel.
void copy(Op op, const Form& f) {
  Map m;
  m.rank = f.dims.size(), m.channels = f.channels, m.pixels = f.pixels, m.swizzle = swizzle_mode(f.width);
  if (f.fills) m.type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, m.fill = 1;
  Job job = {op, m.rank, {}, {}, f.pixels * f.channels * 4};
  std::copy(f.dims.begin(), f.dims.end(), m.dims);
  std::copy(f.lower.begin(), f.lower.end(), m.lower);
  std::copy(f.upper.begin(), f.upper.end(), m.upper);
  std::copy(f.steps.begin(), f.steps.end(), m.steps + 1);
  std::copy(f.at.begin(), f.at.end(), job.at);
  std::copy(f.offsets.begin(), f.offsets.end(), job.offsets);
  int pitch = (f.dims[0] + 3) / 4 * 4, total = pitch;
  for (int d = 1; d < m.rank; total *= f.dims[d++]) m.strides[d - 1] = total * 4;
  vector<uint32_t> tensor(total), source(IMAGE / 4);
  for (int i = 0; i < total; i++) {
    tensor[i] = 1 << (4 * m.rank + 4) | i % pitch;
    for (int d = 1, rest = i / pitch; d < m.rank; rest /= f.dims[d++]) tensor[i] |= rest % f.dims[d] << (4 * d + 4);
  }
  int row = std::max(f.channels, f.width / 4);
  for (int i = 0; i < IMAGE / 4; i++) source[i] = 0xe0000000 | i / row << 8 | i % row;

  Buffer<uint32_t> memory(tensor), image(source);
  CUtensorMap map;
  m.base = memory.p;
  CHECK(m.encode(&map));
  transfer<<<1, 64>>>(map, job, image.p);
  auto got = op == LOAD ? image.read() : memory.read();
  report((op == LOAD ? "load " : op == STORE ? "store " : "add ") + f.name, got, {}, op == LOAD ? 4 : 0);
  // The pixel that each row of the box came from, or went to.
  std::printf(" ");
  for (int r = 0; r < std::min(f.pixels, 40); r++) {
    uint32_t pixel = op == LOAD ? got[r * row] : 0;
    for (int i = 0; i < total && op != LOAD; i++)
      if (got[i] != tensor[i] && (got[i] - (op == ADD) * tensor[i]) >> 8 == 0xe00000u + r) pixel = tensor[i];
    std::printf(pixel >> (4 * m.rank + 4) == 1 ? " %0*x" : " -", m.rank - 1, (pixel >> 8) % (1 << (4 * m.rank - 4)));
  }
  std::puts("");
}

void refusals() {
  Buffer<char> memory(1 << 16);
  CUtensorMap map;
  TRY(m.rank = 2) TRY(m.rank = 3) TRY(m.rank = 5) TRY(m.rank = 6) TRY(m.type = 12) TRY(m.type = 13)
  TRY(m.base = nullptr) TRY(m.base = memory.p + 8) TRY(m.dims[3] = 0) TRY(m.dims[1] = 1ull << 32) TRY(m.strides[0] = 40)
  TRY(m.dims[1] = 1ull << 31) TRY(m.dims[1] = (1ull << 31) - 1) TRY(m.dims[3] = 1ull << 32)
  TRY(m.dims[0] = 1ull << 32) TRY(m.dims[2] = 1ull << 31) TRY(m.dims[1] = (1ull << 31) - 1, m.upper[0] = 1)
  TRY(m.channels = 0) TRY(m.channels = 2) TRY(m.channels = 6) TRY(m.channels = 256) TRY(m.channels = 260)
  TRY(m.pixels = 0) TRY(m.pixels = 1) TRY(m.pixels = 1024) TRY(m.pixels = 1025)
  TRY(m.channels = 256, m.pixels = 228) TRY(m.channels = 256, m.pixels = 229) TRY(m.channels = 256, m.pixels = 1024)
  TRY(m.rank = 3, m.lower[0] = -32768) TRY(m.rank = 3, m.lower[0] = -32769)
  TRY(m.rank = 3, m.upper[0] = 32767) TRY(m.rank = 3, m.upper[0] = 32768)
  TRY(m.lower[1] = -128) TRY(m.lower[1] = -129) TRY(m.upper[0] = 127) TRY(m.upper[0] = 128)
  TRY(m.rank = 5, m.lower[2] = -16) TRY(m.rank = 5, m.lower[2] = -17)
  TRY(m.rank = 5, m.upper[1] = 15) TRY(m.rank = 5, m.upper[1] = 16)
  TRY(m.lower[0] = 4) TRY(m.lower[0] = 5) TRY(m.lower[0] = 6) TRY(m.lower[1] = 3) TRY(m.lower[1] = 4)
  TRY(m.upper[0] = -4) TRY(m.upper[0] = -5) TRY(m.upper[0] = -6) TRY(m.lower[0] = 2, m.upper[0] = -3)
  TRY(m.lower[0] = 9, m.upper[0] = 5) TRY(m.lower[0] = -9, m.upper[0] = -13) TRY(m.lower[2] = 1000)
  TRY(m.steps[0] = 0) TRY(m.steps[0] = 2) TRY(m.steps[1] = 8) TRY(m.steps[1] = 9) TRY(m.steps[3] = 2)
  TRY(m.steps[3] = 0)
  TRY(m.swizzle = 1, m.channels = 8) TRY(m.swizzle = 1, m.channels = 12) TRY(m.swizzle = 3, m.channels = 36)
  TRY(m.swizzle = 4) TRY(m.interleave = 1) TRY(m.interleave = 2) TRY(m.interleave = 1, m.channels = 2)
  TRY(m.interleave = 1, m.rank = 3) TRY(m.interleave = 3) TRY(m.fill = 1) TRY(m.fill = 1, m.type = 7)
}

int main() {
  const vector<int> NWC = {8, 5, 3}, NHWC = {8, 5, 4, 3}, NDHWC = {8, 3, 2, 3, 2};
  copy(LOAD, {"3-D", NWC, {0, 3, 0}, 9});
  copy(LOAD, {"4-D", NHWC, {4, 3, 2, 0}, 16});
  copy(LOAD, {"5-D", NDHWC, {0, 1, 1, 1, 0}, 16});
  copy(LOAD, {"past the last image", NHWC, {0, 2, 3, 2}, 8});
  copy(LOAD, {"before the first image", NWC, {0, 2, -1}, 8});
  copy(LOAD, {"3-D, padded", NWC, {0, -2, 0}, 18, {-2}, {1}});
  copy(LOAD, {"4-D, padded in W only", NHWC, {0, -1, 0, 0}, 32, {-1, 0}, {1, 0}});
  copy(LOAD, {"4-D, inset", NHWC, {0, 1, 2, 0}, 16, {1, 2}, {-1, 0}});
  copy(LOAD, {"5-D, with a different corner on each axis", NDHWC, {0, -1, 0, 1, 0}, 24, {-1, 0, 1}, {0, -1, 1}});
  copy(LOAD, {"the first tap of a 3 by 3 filter", NHWC, {0, -1, -1, 0}, 28, {-1, -1}, {-1, -1}, {0, 0}});
  copy(LOAD, {"another tap", NHWC, {0, -1, -1, 0}, 28, {-1, -1}, {-1, -1}, {2, 1}});
  copy(LOAD, {"3-D, with an offset", NWC, {0, -300, 0}, 12, {-300}, {-300}, {301}});
  copy(LOAD, {"5-D, with offsets", NDHWC, {0, -1, -1, -1, 0}, 24, {-1, -1, -1}, {-1, -1, -1}, {2, 1, 0}});
  copy(LOAD, {"4-D, a large offset", NHWC, {0, -128, 0, 0}, 8, {-128, 0}, {-128, 0}, {129, 0}});
  copy(LOAD, {"5-D, a large offset", NDHWC, {0, -16, 0, 0, 0}, 8, {-16, 0, 0}, {-16, 0, 0}, {17, 0, 0}});
  copy(LOAD, {"steps of 2 and 3", NHWC, {0, -1, -1, 0}, 20, {-1, -1}, {-1, -1}, {1, 1}, {2, 3}});
  copy(LOAD, {"steps from a start that is off their grid", NHWC, {0, 1, 1, 0}, 16, {}, {}, {}, {2, 2}});
  copy(LOAD, {"a step between images", {8, 2, 5}, {0, 0, 0}, 8, {}, {}, {}, {1, 2}});
  copy(LOAD, {"4-D, a step between images", {8, 2, 2, 5}, {0, 0, 0, 0}, 12, {}, {}, {}, {1, 1, 2}});
  copy(LOAD, {"5-D, with steps", {4, 3, 3, 4, 3}, {0, 0, 0, 0, 0}, 24, {}, {}, {}, {2, 2, 3, 2}});
  copy(LOAD, {"channels past the end", {6, 5, 3}, {4, 0, 0}, 4, {}, {}, {}, {}, 8});
  copy(LOAD, {"channels before the start", NWC, {-4, 0, 0}, 4, {}, {}, {}, {}, 8});
  copy(LOAD, {"NaN fill", NWC, {0, -1, 0}, 8, {-1}, {}, {}, {}, 4, 16, true});
  copy(LOAD, {"500 pixels", {4, 15, 15, 3}, {0, 3, 1, 0}, 500, {-1, -1}, {-1, -1}, {1, 0}});
  for (int width : {32, 64, 128}) {
    copy(LOAD, {text("swizzle %d", width), {32, 5, 4, 3}, {0, -1, 0, 0}, 20, {-1, 0}, {}, {}, {}, width / 4, width});
    copy(LOAD, {text("swizzle %d, rows half as wide", width),
                {32, 5, 3}, {0, 0, 0}, 12, {}, {}, {}, {}, width / 8, width});
  }
  copy(STORE, {"3-D", NWC, {4, 3, 0}, 9});
  copy(STORE, {"4-D", NHWC, {4, 3, 2, 0}, 16});
  copy(STORE, {"5-D", NDHWC, {0, 1, 1, 1, 0}, 16});
  copy(STORE, {"past the last image", NHWC, {0, 2, 3, 2}, 8});
  copy(STORE, {"inset", NHWC, {0, 1, 2, 0}, 16, {1, 2}, {-1, 0}});
  copy(STORE, {"with steps", NHWC, {0, 0, 0, 0}, 16, {}, {}, {}, {2, 3}});
  copy(STORE, {"channels past the end", {6, 5, 3}, {4, 0, 0}, 4, {}, {}, {}, {}, 8});
  copy(STORE, {"swizzled", {32, 5, 4, 3}, {0, 1, 0, 0}, 20, {}, {}, {}, {}, 16, 64});
  copy(ADD, {"3-D", NWC, {4, 3, 0}, 9});
  copy(ADD, {"4-D", NHWC, {4, 3, 2, 0}, 16});
  copy(ADD, {"5-D", NDHWC, {0, 1, 1, 1, 0}, 16});
  refusals();
}
