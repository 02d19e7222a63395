// Clusters: their launch and special registers, and each way in which their blocks reach one another.
#include <cooperative_groups.h>

#include "hopper.h"

namespace cg = cooperative_groups;

constexpr int IDS = 15, WORDS = 128;

// The last block's registers come first.
__device__ void write_ids(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  out += (gridDim.x * gridDim.y * gridDim.z - 1 - block) * IDS;
#define READ(name) asm("mov.u32 %0, %%" name ";" : "=r"(*out)); out++
#define READ_XYZ(name) READ(name ".x"); READ(name ".y"); READ(name ".z")
  READ_XYZ("clusterid");
  READ_XYZ("nclusterid");
  READ_XYZ("cluster_ctaid");
  READ_XYZ("cluster_nctaid");
  READ("cluster_ctarank");
  READ("cluster_nctarank");
  asm("{ .reg .pred p; mov.pred p, %%is_explicit_cluster; selp.b32 %0, 1, 0, p; }" : "=r"(*out));
}
__global__ void ids(int* out) { write_ids(out); }
__global__ void __cluster_dims__(2, 1, 2) fixed_ids(int* out) { write_ids(out); }

// A cluster of no blocks stands for a launch without the attribute.
void try_launch(const char* name, void (*kernel)(int*), dim3 grid, dim3 cluster) {
  Buffer<int> out(grid.x * grid.y * grid.z * IDS);
  if (cluster.x) launch_clusters(kernel, grid, cluster, 1, 0, out.p);
  else kernel<<<grid, 1>>>(out.p);
  auto label = text("%s, grid %ux%ux%u, cluster %ux%ux%u", name, grid.x, grid.y, grid.z, cluster.x, cluster.y,
                    cluster.z);
  if (cudaError_t error = cudaGetLastError()) std::printf("%s: %s\n", label.c_str(), cudaGetErrorName(error));
  else report(label, out.read(), {}, IDS);
}

#define FORMS(X)                                                                                             \
  X(ADDRESSES) X(LOAD_GENERIC) X(LOAD_VECTOR) X(STORE_GENERIC) X(STORE_VECTOR) X(ATOMICS_GENERIC) X(ATOMICS) \
  X(REMOTE_ARRIVE) X(REMOTE_EXPECT) X(ST_ASYNC) X(ST_ASYNC_VECTOR) X(RED_ASYNC) X(BULK_COPY) X(BULK_REDUCE)  \
  X(MULTICAST) X(MULTICAST_TENSOR)
#define ENUMERATOR(name) name,
#define NAME(name) #name,
enum Form { FORMS(ENUMERATOR) COUNT };

__device__ uint32_t mapa(const void* p, uint32_t rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(smem(p)), "r"(rank));
  return address;
}

// One warp to a block, and four words to a thread. Most forms deal with the next block of the cluster.
// From REMOTE_ARRIVE on, only the mbarrier orders the transfer before the read of `box`.
__global__ void exchange(Form form, const __grid_constant__ CUtensorMap map, const int* in, int* out) {
  __shared__ __align__(128) int box[WORDS], source[WORDS];
  __shared__ uint64_t bar;
  cg::cluster_group cluster = cg::this_cluster();
  int rank = cluster.block_rank(), size = cluster.num_blocks(), next = (rank + 1) % size, t = threadIdx.x, i = t * 4;
  for (int j = i; j < i + 4; j++) box[j] = j, source[j] = (blockIdx.x + 1) * 1000 + j;
  if (t == 0) barrier_init(&bar, form == REMOTE_ARRIVE ? 32 : 1);
  PTX("fence.mbarrier_init.release.cluster;");
  fence_async();
  cluster.sync();

  uint32_t their_box = mapa(box + i, next), their_bar = mapa(&bar, next);
  int *mine = box + i, *theirs = cluster.map_shared_rank(mine, next), *first = cluster.map_shared_rank(mine, 0);
  int4 v = *reinterpret_cast<int4*>(source + i);
  if (t == 0 && form >= ST_ASYNC) barrier_arrive_expect(&bar, form == MULTICAST && rank % 2 ? 0 : sizeof box);
#define ASYNC ".mbarrier::complete_tx::bytes"
  switch (form) {
    case ADDRESSES:
      asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(mine[0]) : "r"(their_box));
      mine[1] = cluster.query_shared_rank(theirs);
      mine[2] = __isClusterShared(theirs) * 100 + __isClusterShared(mine) * 10 + __isClusterShared(out);
      mine[3] = (mapa(mine, rank) == smem(mine)) * 10 + (cluster.map_shared_rank(theirs, rank) == mine);
      break;
    case LOAD_GENERIC: mine[0] = *cluster.map_shared_rank(source + WORDS - 1 - i, next); break;
    case LOAD_VECTOR:
      asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(mine[0]), "=r"(mine[1]), "=r"(mine[2]), "=r"(mine[3])
                   : "r"(mapa(source + i, (rank + t + 1) % size)));
      break;
    case STORE_GENERIC: theirs[0] = v.x, reinterpret_cast<char*>(theirs)[5] = char(rank + 1); break;
    case STORE_VECTOR: PTX("st.shared::cluster.v2.b32 [%0 + 8], {%1, %2};", "r"(their_box), "r"(v.x), "r"(v.y)); break;
    case ATOMICS_GENERIC:
      atomicAdd(first, v.x), atomicMax(first + 1, v.y), atomicXor(first + 2, v.z);
      atomicCAS(theirs + 3, i + 3 + t % 2, v.w);
      break;
    case ATOMICS:
      PTX("red.relaxed.cluster.shared::cluster.add.u64 [%0], %1;", "r"(mapa(mine, 0)), "l"(0x1c0000000ll + v.x));
      asm volatile("atom.relaxed.cluster.shared::cluster.exch.b32 %0, [%1 + 8], %2;" : "=r"(mine[3])
                   : "r"(their_box), "r"(v.z));
      break;
    case REMOTE_ARRIVE:
      theirs[0] = v.x;
      PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", "r"(their_bar));
      break;
    case REMOTE_EXPECT:
      if (t == 0) PTX("mbarrier.arrive.expect_tx.release.cluster.shared::cluster.b64 _, [%0], 128;", "r"(their_bar));
      PTX("st.async.weak.shared::cluster" ASYNC ".b32 [%0], %1, [%2];", "r"(their_box), "r"(v.y), "r"(their_bar));
      break;
    case ST_ASYNC:
      for (int half : {0, 8})
        PTX("st.async.weak.shared::cluster" ASYNC ".b64 [%0], %1, [%2];",
            "r"(their_box + half), "l"((long long)v.x << 32 | half), "r"(their_bar));
      break;
    case ST_ASYNC_VECTOR:
      PTX("st.async.weak.shared::cluster" ASYNC ".v4.b32 [%0], {%1, %2, %3, %4}, [%5];",
          "r"(their_box), "r"(v.w), "r"(v.z), "r"(v.y), "r"(v.x), "r"(their_bar));
      break;
#define RED(op, word, value)                                                                                          \
  PTX("red.async.relaxed.cluster.shared::cluster" ASYNC op " [%0], %1, [%2];", "r"(their_box + word * 4), "r"(value), \
      "r"(their_bar))
    case RED_ASYNC:
      RED(".add.u32", 0, v.x); RED(".min.s32", 1, -v.y); RED(".xor.b32", 2, v.z); RED(".inc.u32", 3, 64);
      break;
    case BULK_COPY:
      if (t == 0) PTX("cp.async.bulk.shared::cluster.shared::cta" ASYNC " [%0], [%1], 512, [%2];",
                      "r"(their_box), "r"(smem(source)), "r"(their_bar));
      break;
    case BULK_REDUCE:
      if (t == 0) PTX("cp.reduce.async.bulk.shared::cluster.shared::cta" ASYNC ".add.s32 [%0], [%1], 512, [%2];",
                      "r"(their_box), "r"(smem(source)), "r"(their_bar));
      break;
    case MULTICAST:  // From block 1 to the even blocks, and so not to itself.
      if (t == 0 && rank == 1)
        PTX("cp.async.bulk.shared::cluster.global" ASYNC ".multicast::cluster [%0], [%1], 512, [%2], %3;",
            "r"(smem(box)), "l"(in + blockIdx.x * 4), "r"(smem(&bar)), "h"(uint16_t(0x55 & ((1 << size) - 1))));
      break;
    case MULTICAST_TENSOR:  // Each block sends its share of the four rows to all.
      if (t < 4 && t % size == rank)
        PTX("cp.async.bulk.tensor.2d.shared::cluster.global" ASYNC ".multicast::cluster [%0], [%1, {0, %2}], [%3], %4;",
            "r"(smem(box + t * 32)), "l"(&map), "r"(t + int(blockIdx.x)), "r"(smem(&bar)),
            "h"(uint16_t((1 << size) - 1)));
      break;
    default: break;
  }
  __syncwarp();
  if (form >= REMOTE_ARRIVE) {
    barrier_wait<true>(&bar, 0);
  } else {
    PTX("barrier.cluster.arrive.release.aligned;");
    PTX("barrier.cluster.wait.acquire.aligned;");
  }
  block_copy(out + blockIdx.x * WORDS, box, WORDS);
  PTX("barrier.cluster.arrive.relaxed;");  // No block may leave while another still uses its memory.
  PTX("barrier.cluster.wait;");
}

int main() {
  std::puts("clusterid, nclusterid, cluster_ctaid, cluster_nctaid, "
            "cluster_ctarank, cluster_nctarank, is_explicit_cluster");
  dim3 none(0, 0, 0), grid(24, 2, 4);
  for (dim3 cluster : {none, dim3(1), dim3(2), dim3(3), dim3(8), dim3(2, 2), dim3(1, 2, 4), dim3(2, 2, 2), dim3(5),
                       dim3(4, 2, 2)})
    try_launch("attribute", ids, grid, cluster);
  CHECK(cudaFuncSetAttribute(ids, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  for (dim3 cluster : {dim3(4, 2, 2), dim3(4, 2, 4)}) try_launch("non-portable", ids, grid, cluster);
  for (dim3 cluster : {none, dim3(2, 1, 2), dim3(4)}) try_launch("fixed", fixed_ids, grid, cluster);
  try_launch("fixed", fixed_ids, dim3(3, 1, 2), none);
  cudaFuncAttributes a;
  CHECK(cudaFuncGetAttributes(&a, fixed_ids));
  std::printf("fixed requires %dx%dx%d\n", a.requiredClusterWidth, a.requiredClusterHeight, a.requiredClusterDepth);

  Buffer<int> in(integers<int>(32 * 32, 1, 999, 1));
  CUtensorMap map = tensor_map(CU_TENSOR_MAP_DATA_TYPE_INT32, in.p, {32, 32}, {32, 1});
  const char* names[] = {FORMS(NAME)};
  for (int form = 0; form < COUNT; form++)
    for (int size : {2, 3, 8}) {
      Buffer<int> out(3 * size * WORDS);
      CHECK(launch_clusters(exchange, 3 * size, size, 32, 0, Form(form), map, in.p, out.p));
      report(text("%s, %d blocks", names[form], size), out.read(), {}, 8);
    }
}
