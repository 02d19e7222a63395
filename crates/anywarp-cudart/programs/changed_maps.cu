// Tensor maps that a kernel changes or builds, in global and in shared memory, and that the host readdresses.
#include "hopper.h"

constexpr int IMAGE = 4096;

enum Field { ADDRESS, RANK, BOX, SIZE, STRIDE, STEP, TYPE, SWIZZLE, FILL, INTERLEAVE };
struct Change { Field field; uint64_t value; int dimension = 0; };
enum Op { LOAD, STORE, ADD };
enum Start { IN_GLOBAL, IN_SHARED, FROM_ZEROS };
struct Job { Op op; int rank, at[5], bytes; };

template <int FIRST, int LAST, class F> __device__ void with_constant(int value, F use) {
  if (value == FIRST) use(std::integral_constant<int, FIRST>());
  if constexpr (FIRST < LAST) with_constant<FIRST + 1, LAST>(value, use);
}

template <bool SHARED> __device__ void replace(CUtensorMap* map, Change c) {
  uint64_t at = SHARED ? smem(map) : __cvta_generic_to_global(map);
#define REPLACE(field, rest, ...)                                                                \
  if constexpr (SHARED) PTX("tensormap.replace.tile." field ".shared::cta.b1024." rest, "l"(at), __VA_ARGS__); \
  else PTX("tensormap.replace.tile." field ".global.b1024." rest, "l"(at), __VA_ARGS__)
#define OF_DIMENSION(field, type, operand) \
  with_constant<0, 4>(c.dimension, \
                      [&](auto d) { REPLACE(field, type " [%0], %1, %2;", "n"(decltype(d)::value), operand); })
#define IMMEDIATE(field, last) \
  with_constant<0, last>(c.value, [&](auto v) { REPLACE(field, "b32 [%0], %1;", "n"(decltype(v)::value)); })
  uint32_t word = c.value;
  switch (c.field) {
    case ADDRESS: REPLACE("global_address", "b64 [%0], %1;", "l"(c.value)); break;
    case RANK: REPLACE("rank", "b32 [%0], %1;", "r"(word)); break;
    case BOX: OF_DIMENSION("box_dim", "b32", "r"(word)); break;
    case SIZE: OF_DIMENSION("global_dim", "b32", "r"(word)); break;
    case STRIDE: OF_DIMENSION("global_stride", "b64", "l"(c.value)); break;
    case STEP: OF_DIMENSION("element_stride", "b32", "r"(word)); break;
    case TYPE: IMMEDIATE("elemtype", 12); break;
    case SWIZZLE: IMMEDIATE("swizzle_mode", 3); break;
    case FILL: IMMEDIATE("fill_mode", 1); break;
    case INTERLEAVE: IMMEDIATE("interleave_layout", 2); break;
  }
}

// One warp changes the map, and then copies by it. Shared memory starts as `image`, and is copied back to it.
__global__ void transfer(CUtensorMap* map, Start start, const Change* changes, int count, Job job, uint32_t* image) {
  __shared__ __align__(1024) uint32_t tile[IMAGE / 4];
  __shared__ __align__(128) uint32_t draft[32];
  __shared__ uint64_t bar;
  block_copy(tile, image, IMAGE / 4);
  if (start != IN_GLOBAL) draft[threadIdx.x] = start == IN_SHARED ? reinterpret_cast<uint32_t*>(map)[threadIdx.x] : 0;
  if (threadIdx.x == 0) barrier_init(&bar, 1);
  fence_async();
  __syncwarp();
  for (int i = 0; i < count && threadIdx.x == 0; i++) {
    if (start == IN_GLOBAL) replace<false>(map, changes[i]);
    else replace<true>(reinterpret_cast<CUtensorMap*>(draft), changes[i]);
  }
  __syncwarp();
  if (start == IN_GLOBAL) PTX("fence.proxy.tensormap::generic.release.gpu;");
  else PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;",
           "l"(__cvta_generic_to_global(map)), "r"(smem(draft)));
  if (threadIdx.x == 0) {
    PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(map));
    barrier_arrive_expect(&bar, job.op == LOAD ? job.bytes : 0);
#define ISSUE(when, text)                                                                         \
  if (when) PTX(text, "l"(map), "r"(smem(tile)), "r"(smem(&bar)), "r"(job.at[0]), "r"(job.at[1]), \
                "r"(job.at[2]), "r"(job.at[3]), "r"(job.at[4]))
#define LOAD_OF_RANK(n, at)              \
  ISSUE(job.op == LOAD && job.rank == n, \
        "cp.async.bulk.tensor." #n "d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%0, {" at "}], [%2];")
    LOAD_OF_RANK(1, "%3");
    LOAD_OF_RANK(2, "%3, %4");
    LOAD_OF_RANK(3, "%3, %4, %5");
    LOAD_OF_RANK(5, "%3, %4, %5, %6, %7");
    ISSUE(job.op == STORE, "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%3, %4}], [%1];");
    ISSUE(job.op == ADD, "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%3, %4}], [%1];");
    bulk_commit();
    bulk_wait<0>();
  }
  barrier_wait(&bar, 0);
  block_copy(image, tile, IMAGE / 4);
}

vector<uint32_t> counting(size_t count, uint32_t first, uint32_t step = 1) {
  vector<uint32_t> values(count);
  for (size_t i = 0; i < count; i++) values[i] = first + i * step;
  return values;
}

// The map starts as that of 32 by 16 words, with a box of 4 by 3. An address is given as an offset in the tensor.
void copy(const std::string& name, Start start, vector<Change> changes, Job job,
          vector<uint32_t> tensor = counting(65536, 1), vector<uint32_t> source = counting(IMAGE / 4, 0xe0000)) {
  Buffer<uint32_t> memory(tensor), image(source);
  Buffer<CUtensorMap> map(vector<CUtensorMap>{tensor_map(CU_TENSOR_MAP_DATA_TYPE_UINT32, memory.p, {32, 16}, {4, 3})});
  for (Change& change : changes)
    if (change.field == ADDRESS) change.value += uint64_t(memory.p);
  Buffer<Change> list(changes);
  transfer<<<1, 32>>>(map.p, start, list.p, changes.size(), job, image.p);
  report(name, job.op == LOAD ? image.read() : memory.read(), {}, job.op == LOAD ? 13 : 4);
}

// All the fields of a map, as Triton writes them. Each row of the tensor has 16 bytes of padding.
vector<Change> whole(vector<int> sizes, vector<int> box, int swizzle = 0) {
  vector<Change> changes = {{ADDRESS, 64}, {RANK, sizes.size() - 1}};
  uint64_t stride = 0;
  for (int d = 0; d < int(sizes.size()); d++) {
    changes.insert(changes.end(), {{BOX, uint64_t(box[d]), d}, {SIZE, uint64_t(sizes[d]), d}, {STEP, 1, d}});
    if (d) changes.push_back({STRIDE, stride, d - 1});
    stride = d ? stride * sizes[d] : sizes[0] * 4 + 16;
  }
  changes.insert(changes.end(), {{TYPE, 2}, {INTERLEAVE, 0}, {SWIZZLE, uint64_t(swizzle)}, {FILL, 0}});
  return changes;
}

// The sums tell the types of one size apart. They have carries, subnormal numbers and ties of tf32.
void types(uint64_t type) {
  const int sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
  vector<uint32_t> tensor = counting(512, 0x3f801800, 0x01234567), source = counting(IMAGE / 4, 0x3c80b7ff, 0x00432101);
  tensor[1] = 0x4000, source[1] = 0x2000;
  vector<Change> changes = {{TYPE, type}, {BOX, 16ull / sizes[type]}};
  copy(text("load as type %d", int(type)), IN_SHARED, changes, {LOAD, 2, {}, 48}, tensor);
  if (type > 1 && type != 5) copy(text("add as type %d", int(type)), IN_SHARED, changes, {ADD, 2}, tensor, source);
}

void readdress() {
  Buffer<uint32_t> memory(counting(1024, 1)), image(IMAGE / 4);
  CUtensorMap map = tensor_map(CU_TENSOR_MAP_DATA_TYPE_UINT32, memory.p, {32, 16}, {4, 3});
  auto replace_address = DRIVER(cuTensorMapReplaceAddress);
  std::printf("readdress to null: %d\n", replace_address(&map, nullptr));
  std::printf("readdress by 8 bytes: %d\n", replace_address(&map, memory.p + 2));
  std::printf("readdress by 16 bytes: %d\n", replace_address(&map, memory.p + 4));
  Buffer<CUtensorMap> copy(vector<CUtensorMap>{map});
  transfer<<<1, 32>>>(copy.p, IN_GLOBAL, nullptr, 0, {LOAD, 2, {}, 48}, image.p);
  report("readdressed", image.read());
}

int main() {
  const Job BOX_AT_4_2 = {LOAD, 2, {4, 2}, 48};
  for (Start start : {IN_GLOBAL, IN_SHARED}) {
    std::puts(start == IN_GLOBAL ? "in global memory" : "in shared memory");
    copy("address", start, {{ADDRESS, 4096}}, BOX_AT_4_2);
    copy("smaller sizes", start, {{SIZE, 6}, {SIZE, 4, 1}}, BOX_AT_4_2);
    copy("larger sizes", start, {{SIZE, 2000, 1}}, {LOAD, 2, {4, 1998}, 48});
    copy("stride", start, {{STRIDE, 400}}, BOX_AT_4_2);
    copy("stride of 0", start, {{STRIDE, 0}}, BOX_AT_4_2);
    copy("box", start, {{BOX, 8}, {BOX, 5, 1}}, {LOAD, 2, {4, 2}, 160});
    copy("step", start, {{BOX, 7, 1}, {STEP, 3, 1}}, BOX_AT_4_2);
    copy("lower rank", start, {{RANK, 0}}, {LOAD, 1, {8}, 16});
    copy("higher rank", start, {{RANK, 2}, {SIZE, 4, 2}, {STRIDE, 2048, 1}, {BOX, 2, 2}}, {LOAD, 3, {4, 2, 1}, 96});
    copy("higher rank alone", start, {{RANK, 2}}, {LOAD, 3, {4, 2, 0}, 48});
    copy("fill", start, {{TYPE, 7}, {FILL, 1}}, {LOAD, 2, {0, -1}, 48});
    for (uint64_t mode : {1, 2, 3})
      copy(text("swizzle %d", int(mode)), start, {{SWIZZLE, mode}, {BOX, 4u << mode}, {BOX, 16, 1}},
           {LOAD, 2, {}, 256 << mode});
    copy("store", start, {{STRIDE, 16}, {SIZE, 4}, {BOX, 9, 1}}, {STORE, 2});
  }
  std::puts("from zeros");
  copy("1-D", FROM_ZEROS, whole({100}, {24}), {LOAD, 1, {88}, 96});
  copy("2-D", FROM_ZEROS, whole({40, 20}, {8, 5}), {LOAD, 2, {36, 18}, 160});
  copy("3-D, swizzled", FROM_ZEROS, whole({60, 5, 4}, {32, 3, 4}, 3), {LOAD, 3, {32, 1, 1}, 1536});
  copy("5-D", FROM_ZEROS, whole({8, 4, 3, 5, 4}, {4, 2, 2, 3, 2}), {LOAD, 5, {4, 2, 1, 1, 2}, 384});
  copy("store", FROM_ZEROS, whole({40, 20}, {8, 5}), {STORE, 2, {36, 18}});
  for (int type = 0; type <= 12; type++) types(type);
  readdress();
}
