// Control that stays on the device: conditional graph nodes, stream memory operations, and dependent launch.
#include "hopper.h"

using Handle = cudaGraphConditionalHandle;
enum Test { VALUE, ODD, NOT_ONE };

// state[0] is the value, and state[1] counts its updates.
__global__ void update(int* state, int times, int plus, int over) {
  state[0] = (state[0] * times + plus) / over;
  state[1]++;
}
__global__ void decide(int* state, Handle handle, Test test) {
  cudaGraphSetConditional(handle, test == VALUE ? *state : test == ODD ? *state % 2 : *state != 1);
}

// Adds nodes to a graph, each after the one before.
struct Chain {
  cudaGraph_t graph;
  cudaGraphNode_t last = nullptr;
  template <class... A> void kernel(void (*function)(A...), A... args) {
    void* pointers[] = {&args...};
    cudaKernelNodeParams params = {(void*)function, dim3(1), dim3(1), 0, pointers, nullptr};
    cudaGraphNode_t before = last;
    CHECK(cudaGraphAddKernelNode(&last, graph, before ? &before : nullptr, before != nullptr, &params));
  }
  Handle handle(unsigned initial = 0) {
    Handle made;
    CHECK(cudaGraphConditionalHandleCreate(&made, graph, initial, cudaGraphCondAssignDefault));
    return made;
  }
  cudaGraph_t* conditional(Handle handle, cudaGraphConditionalNodeType type, unsigned bodies) {
    cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
    params.conditional.handle = handle, params.conditional.type = type, params.conditional.size = bodies;
    cudaGraphNode_t before = last;
    CHECK(cudaGraphAddNode(&last, graph, before ? &before : nullptr, nullptr, before != nullptr, &params));
    return params.conditional.phGraph_out;
  }
};

// Builds a graph once, and launches it on each starting value.
template <class Build> void try_graph(const char* name, vector<int> starts, Build build) {
  Buffer<int> state(2);
  Chain chain;
  cudaGraphExec_t executable;
  CHECK(cudaGraphCreate(&chain.graph, 0));
  build(chain, state.p);
  CHECK(cudaGraphInstantiate(&executable, chain.graph));
  for (int start : starts) {
    int initial[] = {start, 0};
    CHECK(cudaMemcpy(state.p, initial, sizeof initial, cudaMemcpyHostToDevice));
    CHECK(cudaGraphLaunch(executable, 0));
    auto end = state.read();
    std::printf("%s: %d becomes %d in %d updates\n", name, start, end[0], end[1]);
  }
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(chain.graph));
}

void conditionals(cudaStream_t stream) {
  struct Branch { const char* name; cudaGraphConditionalNodeType type; int bodies; };
  for (Branch b : {Branch{"if", cudaGraphCondTypeIf, 1}, Branch{"if-else", cudaGraphCondTypeIf, 2},
                   Branch{"switch", cudaGraphCondTypeSwitch, 3}})
    try_graph(b.name, {0, 1, 2, 3, 0}, [&](Chain& chain, int* state) {
      Handle handle = chain.handle();
      chain.kernel(decide, state, handle, VALUE);
      cudaGraph_t* bodies = chain.conditional(handle, b.type, b.bodies);
      for (int i = 0; i < b.bodies; i++) Chain{bodies[i]}.kernel(update, state, 1, 10 * (i + 1), 1);
      chain.kernel(update, state, 10, 0, 1);
    });
  for (unsigned initial : {0, 1})
    try_graph(initial ? "while, default 1" : "while, default 0", {1, 100, 5}, [&](Chain& chain, int* state) {
      Handle handle = chain.handle(initial);
      cudaGraph_t body = *chain.conditional(handle, cudaGraphCondTypeWhile, 1);
      CHECK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
      update<<<1, 1, 0, stream>>>(state, 1, 0, 2);
      decide<<<1, 1, 0, stream>>>(state, handle, VALUE);
      CHECK(cudaStreamEndCapture(stream, &body));
    });
  try_graph("if-else within while", {1, 6, 27}, [](Chain& chain, int* state) {
    Handle again = chain.handle();
    chain.kernel(decide, state, again, NOT_ONE);
    Chain loop{*chain.conditional(again, cudaGraphCondTypeWhile, 1)};
    Handle odd = loop.handle();
    loop.kernel(decide, state, odd, ODD);
    cudaGraph_t* arms = loop.conditional(odd, cudaGraphCondTypeIf, 2);
    Chain{arms[0]}.kernel(update, state, 3, 1, 1);
    Chain{arms[1]}.kernel(update, state, 1, 0, 2);
    loop.kernel(decide, state, again, NOT_ONE);
  });
}

void memory_operations(cudaStream_t stream, cudaStream_t other) {
  // The stream waits on word 0 of pinned memory, then writes word 1. Only the host's second value lets it through.
  volatile uint64_t* words;
  CHECK(cudaHostAlloc((void**)&words, 16, cudaHostAllocMapped));
  auto flag = CUdeviceptr(words), mark = flag + 8;
  struct Wait { const char* name; int bits; unsigned how; uint64_t value, holds, frees; };
  for (Wait w : {Wait{"eq", 32, CU_STREAM_WAIT_VALUE_EQ, 5, 6, 5}, Wait{"geq", 32, CU_STREAM_WAIT_VALUE_GEQ, 5, 4, 9},
                 Wait{"geq, wrapping", 32, CU_STREAM_WAIT_VALUE_GEQ, 0xfffffffe, 0xfffffffd, 1},
                 Wait{"and", 32, CU_STREAM_WAIT_VALUE_AND, 6, 9, 4},
                 Wait{"nor", 32, CU_STREAM_WAIT_VALUE_NOR, 0xfffffff0, 15, 7},
                 Wait{"eq", 64, CU_STREAM_WAIT_VALUE_EQ, 0x100000005, 5, 0x100000005},
                 Wait{"geq", 64, CU_STREAM_WAIT_VALUE_GEQ, 1ull << 32, 7, 1ull << 33}}) {
    words[0] = w.holds, words[1] = ~0ull;
    if (w.bits == 32) {
      CHECK(DRIVER(cuStreamWaitValue32)(stream, flag, w.value, w.how));
      CHECK(DRIVER(cuStreamWriteValue32)(stream, mark, 0x32, 0));
    } else {
      CHECK(DRIVER(cuStreamWaitValue64)(stream, flag, w.value, w.how));
      CHECK(DRIVER(cuStreamWriteValue64)(stream, mark, 0x6400000064, 0));
    }
    std::printf("wait %d %s: %s", w.bits, w.name, cudaGetErrorName(cudaStreamQuery(stream)));
    std::printf(" with %llx", (unsigned long long)words[1]);
    words[0] = w.frees;
    CHECK(cudaStreamSynchronize(stream));
    std::printf(", then %llx\n", (unsigned long long)words[1]);
  }
  CHECK(cudaFreeHost((void*)words));

  // Two streams take turns on a value, ordered only by a counter in device memory.
  Buffer<int> state(4);
  auto turn = CUdeviceptr(state.p + 2);
  for (int i = 0; i < 6; i++) {
    cudaStream_t s = i % 2 ? other : stream;
    CHECK(DRIVER(cuStreamWaitValue32)(s, turn, i, CU_STREAM_WAIT_VALUE_GEQ));
    update<<<1, 1, 0, s>>>(state.p, 10, i + 1, 1);
    CHECK(DRIVER(cuStreamWriteValue32)(s, turn, i + 1, 0));
  }
  report("turns", state.read());

  CUstreamBatchMemOpParams batch[3] = {};
  batch[0].writeValue.operation = batch[2].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  batch[0].writeValue.address = turn, batch[0].writeValue.value = 70;
  batch[1].waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  batch[1].waitValue.address = turn, batch[1].waitValue.value = 70, batch[1].waitValue.flags = CU_STREAM_WAIT_VALUE_EQ;
  batch[2].writeValue.address = turn + 4, batch[2].writeValue.value = 80;
  CHECK(DRIVER(cuStreamBatchMemOp)(stream, 3, batch, 0));
  report("batch", state.read());
  std::printf("misaligned write: %d\n", DRIVER(cuStreamWriteValue32)(stream, turn + 2, 0, 0));
  std::printf("unknown flag: %d\n", DRIVER(cuStreamWriteValue32)(stream, turn, 0, 0x100));
}

enum Trigger { NEVER, EARLY, LATE };

__global__ void link_step(const int* in, int* out, Trigger trigger) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
  if (trigger == EARLY) cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  out[i] = (in[n - 1 - i] * 3 + in[(i + 200) % n]) % 1009;
  if (trigger == LATE) cudaTriggerProgrammaticLaunchCompletion();
}

void dependent_launch(cudaStream_t stream, Trigger trigger, bool captured) {
  constexpr int N = 1024, STEPS = 6;
  auto want = integers<int>(N, 0, 1008, 1);
  Buffer<int> even(want), odd(N);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {dim3(N / 128), dim3(128), 0, stream, &attribute, 1};
  if (captured) CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int step = 0; step < STEPS; step++) {
    CHECK(cudaLaunchKernelEx(&config, link_step, step % 2 ? odd.p : even.p, step % 2 ? even.p : odd.p, trigger));
    auto in = want;
    for (int i = 0; i < N; i++) want[i] = (in[N - 1 - i] * 3 + in[(i + 200) % N]) % 1009;
  }
  const char* names[] = {"never", "early", "late"};
  auto name = text("dependent launch, triggered %s", names[trigger]);
  if (captured) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t from[STEPS], to[STEPS];
    cudaGraphEdgeData edges[STEPS];
    size_t count = STEPS;
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphGetEdges(graph, from, to, edges, &count));
    name += text(", as %zu edges of type %d from port %d", count, edges[0].type, edges[0].from_port);
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
  }
  report(name, even.read(), want);
}

int main() {
  cudaStream_t stream, other;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamCreate(&other));
  conditionals(stream);
  for (Trigger trigger : {NEVER, EARLY, LATE})
    for (bool captured : {false, true}) dependent_launch(stream, trigger, captured);
  memory_operations(stream, other);
  CHECK(cudaStreamDestroy(stream));
  CHECK(cudaStreamDestroy(other));
}
