// Tiled tensor copies (TMA): ranks, types, swizzles, element strides, bounds, reductions, and refused maps.
#include "hopper.h"

constexpr int IMAGE = 8192;

enum Op { LOAD, STORE, ADD, MIN, MAX, INC, DEC, AND, OR, XOR };
enum Home { PARAMETER, GLOBAL, CONSTANT };
struct Job { Op op; Home home; int rank, at[5], shift, bytes; };

__device__ CUtensorMap global_map;
__constant__ CUtensorMap constant_map;

// Shared memory starts as `image`, and is copied back to it at the end.
__global__ void transfer(const __grid_constant__ CUtensorMap parameter_map, Job job, void* image) {
  __shared__ __align__(1024) int tile[IMAGE / 4];
  __shared__ uint64_t bar;
  block_copy(tile, static_cast<int*>(image), IMAGE / 4);
  if (threadIdx.x == 0) barrier_init(&bar, 1);
  fence_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    const CUtensorMap* map = job.home == GLOBAL ? &global_map : job.home == CONSTANT ? &constant_map : &parameter_map;
    if (job.home == GLOBAL) PTX("fence.proxy.tensormap::generic.acquire.sys [%0], 128;", "l"(map));
    PTX("prefetch.tensormap [%0];", "l"(map));
    barrier_arrive_expect(&bar, job.op == LOAD ? job.bytes : 0);
#define ISSUE(when, text)                                                                                     \
  if (when) PTX(text, "l"(map), "r"(smem(tile) + job.shift), "r"(smem(&bar)), "r"(job.at[0]), "r"(job.at[1]), \
                "r"(job.at[2]), "r"(job.at[3]), "r"(job.at[4]))
#define RANK(n, at)                                                                             \
  ISSUE(job.rank == n && job.op == LOAD,                                                        \
        "cp.async.bulk.prefetch.tensor." #n "d.L2.global.tile [%0, {" at "}];\n"                \
        "cp.async.bulk.tensor." #n "d.shared::cluster.global.tile.mbarrier::complete_tx::bytes" \
        " [%1], [%0, {" at "}], [%2];");                                                        \
  ISSUE(job.rank == n && job.op == STORE,                                                       \
        "cp.async.bulk.tensor." #n "d.global.shared::cta.tile.bulk_group [%0, {" at "}], [%1];")
#define REDUCE(code, name) \
  ISSUE(job.op == code,    \
        "cp.reduce.async.bulk.tensor.2d.global.shared::cta." name ".tile.bulk_group [%0, {%3, %4}], [%1];")
    RANK(1, "%3");
    RANK(2, "%3, %4");
    RANK(3, "%3, %4, %5");
    RANK(4, "%3, %4, %5, %6");
    RANK(5, "%3, %4, %5, %6, %7");
    REDUCE(ADD, "add"); REDUCE(MIN, "min"); REDUCE(MAX, "max"); REDUCE(INC, "inc");
    REDUCE(DEC, "dec"); REDUCE(AND, "and"); REDUCE(OR, "or"); REDUCE(XOR, "xor");
    bulk_commit();
    bulk_wait<0>();
  }
  barrier_wait(&bar, 0);
  block_copy(static_cast<int*>(image), tile, IMAGE / 4);
}

// The arguments of cuTensorMapEncodeTiled.
struct Map {
  void* base;
  int type = CU_TENSOR_MAP_DATA_TYPE_UINT16, rank = 3, interleave = 0, swizzle = 0, promotion = 0, fill = 0;
  cuuint64_t dims[6] = {64, 8, 4, 1, 1, 1}, strides[5] = {128, 1024, 4096, 4096, 4096};
  cuuint32_t box[6] = {16, 4, 2, 1, 1, 1}, steps[6] = {1, 1, 1, 1, 1, 1};
  CUresult encode(CUtensorMap* map) const {
    return DRIVER(cuTensorMapEncodeTiled)(map, CUtensorMapDataType(type), rank, base, dims, strides, box, steps,
                                          CUtensorMapInterleave(interleave), CUtensorMapSwizzle(swizzle),
                                          CUtensorMapL2promotion(promotion), CUtensorMapFloatOOBfill(fill));
  }
};

struct Form {
  std::string name;
  vector<int> dims, box, at;
  int width = 16;
  vector<int> steps = {};
  int shift = 0;  // of the box in shared memory, from a multiple of 1,024 bytes
  Home home = PARAMETER;
};

// Loads the box, and stores one there unless a coordinate is negative. Element i of the tensor starts as i + 1,
// counting the padding that ends each row. A floating-point `type` asks for NaN as the fill.
template <class T> void copy(const Form& f, int type = -1) {
  constexpr int size = sizeof(T);
  Map m;
  m.type = type >= 0 ? type : size == 8 ? CU_TENSOR_MAP_DATA_TYPE_UINT64 : size / 2;
  m.rank = f.dims.size(), m.swizzle = swizzle_mode(f.width), m.fill = type >= 0;
  Job job = {LOAD, f.home, m.rank, {}, f.shift, size};
  int counts[5], total = 0;
  for (int d = 0; d < m.rank; d++) {
    m.dims[d] = f.dims[d], m.box[d] = f.box[d], m.steps[d] = f.steps.empty() ? 1 : f.steps[d], job.at[d] = f.at[d];
    m.strides[d] = total = d ? total * f.dims[d] : f.dims[0] * size / 16 * 16 + 16;
    job.bytes *= counts[d] = d ? (f.box[d] + m.steps[d] - 1) / m.steps[d] : f.box[0];
  }
  vector<T> tensor(total / size), blank(IMAGE / size, T(0xeeeeeeeeeeeeeeee)), source(IMAGE / size);
  for (size_t i = 0; i < tensor.size(); i++) tensor[i] = T(i + 1);
  for (size_t i = 0; i < source.size(); i++) source[i] = T(~i);

  vector<T> loaded = blank, stored = tensor;
  for (int i = 0; i < job.bytes / size; i++) {
    bool inside = true, written = true;
    long global = 0;
    for (int d = 0, rest = i; d < m.rank; rest /= counts[d++]) {
      int x = f.at[d] + rest % counts[d] * int(d ? m.steps[d] : 1);
      inside &= x >= 0 && x < f.dims[d];
      written &= x >= 0 && (d ? x : x - x % (16 / size)) < f.dims[d];  // A store writes whole 16-byte pieces.
      global += x * long(d ? m.strides[d - 1] / size : 1);
    }
    int pitch = std::max(counts[0] * size, f.width);
    int shared = swizzle(f.shift + i / counts[0] * pitch + i % counts[0] * size, f.width) / size;
    loaded[shared] = inside ? tensor[global] : m.fill ? T(0x7ff77ff77ff77ff7) : 0;
    if (written) stored[global] = source[shared];
  }

  Buffer<T> memory(tensor), image(blank), outgoing(source);
  CUtensorMap map;
  m.base = memory.p;
  CHECK(m.encode(&map));
  if (f.home == GLOBAL) CHECK(cudaMemcpyToSymbol(global_map, &map, sizeof map));
  if (f.home == CONSTANT) CHECK(cudaMemcpyToSymbol(constant_map, &map, sizeof map));
  transfer<<<1, 64>>>(map, job, image.p);
  auto got = image.read();
  report("load " + f.name, got, loaded, 10);
  if (f.width > 16)  // The first element of each 16 bytes, in the order of shared memory.
    for (int line = 0; line < 9; line++) {
      std::printf("  %4d:", line * 128);
      for (int piece = 0; piece < 8; piece++) std::printf(" %4llx", widen(got[(line * 8 + piece) * 16 / size]));
      std::printf("\n");
    }
  if (*std::min_element(f.at.begin(), f.at.end()) < 0) return;
  job.op = STORE;
  transfer<<<1, 64>>>(map, job, outgoing.p);
  got = memory.read();
  report("store " + f.name, got, stored, 0);
}

// Reduces a box that hangs over the end of a tensor.
template <class T> void reduce(const char* name, CUtensorMapDataType type, vector<Op> ops) {
  const char* names[] = {"", "", "add", "min", "max", "inc", "dec", "and", "or", "xor"};
  for (Op op : ops) {
    Buffer<T> memory(integers<T>(24 * 6, -9, 20, 1)), image(integers<T>(IMAGE / sizeof(T), -9, 20, 2));
    transfer<<<1, 64>>>(tensor_map(type, memory.p, {24, 5}, {32, 8}), Job{op, PARAMETER, 2}, image.p);
    report(text("reduce %s %s", names[op], name), memory.read());
  }
}

// Loads f32 values that lie around the midpoints between tf32 values, and two subnormal ones.
void convert(const char* name, CUtensorMapDataType type) {
  Buffer<uint32_t> memory(vector<uint32_t>{0x3f800fff, 0x3f801000, 0x3f801001, 0x3f803000, 0xbf801000, 0xbf803000,
                                           0x4000, 0x80004000});
  Buffer<uint32_t> image(IMAGE / 4);
  transfer<<<1, 64>>>(tensor_map(type, memory.p, {8}, {8}), Job{LOAD, PARAMETER, 1, {}, 0, 32}, image.p);
  report(text("load as %s", name), image.read(), {}, 8);
}

void refusals() {
  Buffer<char> memory(1 << 16);
  CUtensorMap map;
  TRY(m.rank = 0) TRY(m.rank = 5) TRY(m.rank = 6) TRY(m.type = 12) TRY(m.type = 13) TRY(m.type = 99)
  TRY(m.base = nullptr) TRY(m.base = memory.p + 8) TRY(m.base = memory.p + 16)
  TRY(m.dims[1] = 0) TRY(m.dims[2] = 1ull << 32) TRY(m.dims[2] = (1ull << 32) + 1) TRY(m.dims[0] = 3)
  TRY(m.strides[0] = 136) TRY(m.strides[0] = 0) TRY(m.strides[0] = 64) TRY(m.strides[0] = 2048)
  TRY(m.strides[1] = (1ull << 40) - 16) TRY(m.strides[1] = 1ull << 40)
  TRY(m.box[1] = 0) TRY(m.box[1] = 256) TRY(m.box[1] = 257) TRY(m.box[0] = 4) TRY(m.box[0] = 12) TRY(m.box[0] = 256)
  TRY(m.box[0] = 256, m.box[1] = 228) TRY(m.box[0] = 256, m.box[1] = 229) TRY(m.box[0] = m.box[1] = m.box[2] = 256)
  TRY(m.steps[1] = 0) TRY(m.steps[1] = 8) TRY(m.steps[1] = 9)
  TRY(m.steps[0] = 0) TRY(m.steps[0] = 2) TRY(m.steps[0] = 9)
  TRY(m.swizzle = 1, m.box[0] = 24) TRY(m.swizzle = 2, m.box[0] = 40) TRY(m.swizzle = 3, m.box[0] = 72)
  TRY(m.swizzle = 3, m.box[0] = 24) TRY(m.swizzle = 3, m.base = memory.p + 16) TRY(m.swizzle = 4) TRY(m.swizzle = 99)
  TRY(m.interleave = 1) TRY(m.interleave = 1, m.rank = 2) TRY(m.interleave = 2) TRY(m.interleave = 2, m.swizzle = 1)
  TRY(m.interleave = 2, m.swizzle = 1, m.base = memory.p + 16) TRY(m.interleave = 3)
  TRY(m.promotion = 3) TRY(m.promotion = 4) TRY(m.fill = 1) TRY(m.fill = 1, m.type = 6) TRY(m.fill = 2, m.type = 6)
  std::printf("encode into null: %d\n", Map{memory.p}.encode(nullptr));
}

int main() {
  copy<uint32_t>({"1-D", {100}, {24}, {8}});
  copy<uint32_t>({"2-D", {40, 20}, {8, 5}, {4, 3}});
  copy<uint32_t>({"3-D", {12, 9, 7}, {4, 3, 5}, {8, 2, 1}});
  copy<uint32_t>({"4-D", {8, 5, 6, 4}, {4, 2, 3, 2}, {4, 1, 2, 1}});
  copy<uint32_t>({"5-D", {8, 4, 3, 5, 4}, {4, 2, 2, 3, 2}, {0, 2, 1, 1, 2}});
  copy<uint8_t>({"u8", {100, 9}, {48, 3}, {16, 2}});
  copy<uint16_t>({"u16", {300, 9}, {256, 3}, {8, 2}});
  copy<uint64_t>({"u64", {10, 300}, {2, 256}, {6, 7}});
  copy<uint32_t>({"by a map in global memory", {40, 20}, {8, 5}, {4, 3}, 16, {}, 0, GLOBAL});
  copy<uint32_t>({"by a map in constant memory", {40, 20}, {8, 5}, {4, 3}, 16, {}, 0, CONSTANT});

  copy<uint32_t>({"1-D, past the end", {100}, {24}, {96}});
  copy<uint32_t>({"1-D, before the start", {100}, {24}, {-4}});
  copy<uint32_t>({"2-D, past the corner", {40, 20}, {8, 5}, {36, 18}});
  copy<uint32_t>({"2-D, before the corner", {40, 20}, {4, 5}, {0, -1}});
  copy<uint32_t>({"2-D, around the whole tensor", {4, 2}, {12, 4}, {-4, -1}});
  copy<uint32_t>({"2-D, wholly outside", {40, 20}, {8, 5}, {400, 3}});
  copy<uint32_t>({"5-D, over every edge", {4, 2, 2, 2, 2}, {8, 3, 3, 3, 3}, {0, 0, -1, 1, -1}});
  copy<uint16_t>({"rows that end within 16 bytes", {13, 4}, {16, 3}, {8, 0}});
  copy<uint32_t>({"1-D, ending within 16 bytes", {9}, {8}, {8}});
  copy<uint16_t>({"f16, NaN fill", {12, 4}, {16, 2}, {-8, 0}}, CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
  copy<uint16_t>({"bf16, NaN fill", {12, 4}, {16, 2}, {-8, 0}}, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
  copy<uint32_t>({"f32, NaN fill", {12, 4}, {8, 2}, {-4, 0}}, CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
  copy<uint64_t>({"f64, NaN fill", {12, 4}, {4, 2}, {-2, 0}}, CU_TENSOR_MAP_DATA_TYPE_FLOAT64);
  convert("f32", CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
  convert("f32 ftz", CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ);
  convert("tf32", CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
  convert("tf32 ftz", CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ);

  reduce<uint32_t>("u32", CU_TENSOR_MAP_DATA_TYPE_UINT32, {ADD, MIN, MAX, INC, DEC, AND, OR, XOR});
  reduce<int32_t>("s32", CU_TENSOR_MAP_DATA_TYPE_INT32, {ADD, MIN, MAX});
  reduce<uint64_t>("u64", CU_TENSOR_MAP_DATA_TYPE_UINT64, {ADD, MIN, MAX, XOR});
  reduce<f16>("f16", CU_TENSOR_MAP_DATA_TYPE_FLOAT16, {ADD, MIN, MAX});
  reduce<bf16>("bf16", CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, {ADD, MIN, MAX});
  reduce<float>("f32", CU_TENSOR_MAP_DATA_TYPE_FLOAT32, {ADD});
  refusals();

  copy<uint32_t>({"a step along the row, which is ignored", {40, 20}, {16, 3}, {4, 1}, 16, {2, 1}});
  copy<uint32_t>({"every 2nd row", {40, 20}, {4, 8}, {4, 1}, 16, {1, 2}});
  copy<uint32_t>({"every 3rd row of 7, past the end", {40, 20}, {4, 7}, {4, 15}, 16, {1, 3}});
  copy<uint32_t>({"steps of 2 and 8, before the start", {8, 9, 20}, {4, 6, 17}, {0, -1, 0}, 16, {1, 2, 8}});
  for (int width : {32, 64, 128}) {
    copy<uint16_t>({text("swizzle %d", width), {248, 40}, {width / 2, 40}, {0, 0}, width});
    copy<uint32_t>({text("swizzle %d, 3-D, past the end", width), {60, 5, 4}, {width / 4, 3, 5}, {56, 1, 0}, width});
    copy<uint16_t>({text("swizzle %d, 384 bytes in", width), {248, 40}, {width / 2, 16}, {0, 0}, width, {}, 384});
    copy<uint16_t>({text("swizzle %d, rows half as wide", width), {248, 40}, {width / 4, 16}, {0, 0}, width});
  }
}
