// Mistakes in the host's use of memory. `program NAME` makes one, and `program NAME fixed` does not.
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>
#include <thread>

#include <anywarp/pool.h>

#include "../common.h"

constexpr size_t SMALL = 1000, LARGE = 100000;
bool fixed;
__device__ char table[SMALL];

__global__ void fill(int* x, int value) { x[threadIdx.x] = value; }
__global__ void count(int* total) { atomicAdd(total, 1); }
__global__ void copy(int* to, const int* from) { *to = *from; }

__global__ void publish(int* data, volatile int* flag) {
  *data = 5;
  __threadfence_system();
  *flag = 1;
}

__global__ void answer(volatile int* flags) {
  flags[0] = 1;
  while (!flags[1]) continue;
}

__global__ void read_shared(int* out, bool clears) {
  __shared__ int slots[32];
  if (clears) slots[threadIdx.x] = 0;
  atomicAdd(out, atomicAdd(&slots[threadIdx.x], 1));
}

int* device(size_t bytes) {
  int* memory;
  CHECK(cudaMalloc(&memory, bytes));
  CHECK(cudaMemset(memory, 0, bytes));
  CHECK(cudaDeviceSynchronize());
  return memory;
}

int* pinned(size_t bytes) {
  int* memory;
  CHECK(cudaMallocHost(&memory, bytes));
  return (int*)memset(memory, 0, bytes);
}

int* managed(size_t bytes) {
  int* memory;
  CHECK(cudaMallocManaged(&memory, bytes));
  return (int*)memset(memory, 0, bytes);
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

int download(const int* memory) {
  int value;
  CHECK(cudaMemcpy(&value, memory, sizeof value, cudaMemcpyDefault));
  return value;
}

void expect(int found, int wanted) {
  if (found == wanted) return;
  fprintf(stderr, "wrong answer: %d\n", found);
  exit(1);
}

// The fixed program waits for its stream. The other only takes its time.
void wait_or_dawdle(cudaStream_t stream) {
  if (fixed) CHECK(cudaStreamSynchronize(stream));
  usleep(5000);
}

void poll(volatile int* flag) {
  while (!*flag) std::this_thread::yield();
}

void refill(size_t bytes) {
  int* stage = pinned(bytes);
  cudaStream_t stream = new_stream();
  CHECK(cudaMemcpyAsync(device(bytes), stage, bytes, cudaMemcpyDefault, stream));
  expect(stage[0], 0);
  wait_or_dawdle(stream);
  memset(stage, 2, bytes);
}

void read_download(size_t bytes) {
  int* result = pinned(LARGE);
  cudaStream_t stream = new_stream();
  CHECK(cudaMemcpyAsync(result, device(bytes), bytes, cudaMemcpyDefault, stream));
  wait_or_dawdle(stream);
  expect(result[0], 0);
}

// A system call fills one half of a buffer while the other, which shares a page with it, is uploaded.
void double_buffer(size_t half) {
  char* stage = (char*)pinned(2 * half);
  int* to[2] = {device(half), device(half)};
  FILE* source = fopen("/dev/urandom", "r");
  cudaStream_t streams[2] = {new_stream(), new_stream()};
  for (int round = 0; round < 6; ++round) {
    char* own = stage + round % 2 * half;
    if (fixed) {
      CHECK(cudaStreamSynchronize(streams[round % 2]));
      expect(read(fileno(source), own, half), half);
    } else {
      memset(own, round + 1, half);
    }
    CHECK(cudaMemcpyAsync(to[round % 2], own, half, cudaMemcpyDefault, streams[round % 2]));
  }
}

const std::map<std::string, void (*)()> cases = {
    {"dereference", [] { int* x = device(64) + 2; expect(fixed ? download(x) : *x, 0); }},
    {"dereference_freed", [] {
       int* x = pinned(64);
       if (!fixed) CHECK(cudaFreeHost(x));
       expect(*x, 0);
     }},
    {"refill_small", [] { refill(SMALL); }},
    {"refill_large", [] { refill(LARGE); }},
    {"refill_and_exit", [] {
       refill(SMALL);
       exit(0);
     }},
    {"refill_registered", [] {
       std::vector<char> stage(LARGE);
       CHECK(cudaHostRegister(stage.data(), LARGE, 0));
       CHECK(cudaMemcpyAsync(device(LARGE), stage.data(), LARGE, cudaMemcpyDefault, 0));
       wait_or_dawdle(0);
       stage.assign(LARGE, 2);
       CHECK(cudaHostUnregister(stage.data()));
     }},
    {"read_the_next_slot", [] {
       volatile int* slots = pinned(8);
       int* source = device(4);
       cudaStream_t streams[2] = {new_stream(), new_stream()};
       for (int i : {0, 1}) CHECK(cudaMemcpyAsync((int*)slots + i, source, 4, cudaMemcpyDefault, streams[i]));
       for (int i : {0, 1}) {
         CHECK(cudaStreamSynchronize(streams[fixed ? i : 0]));
         expect(slots[i], 0);
       }
     }},
    {"read_small_download", [] { read_download(4); }},
    {"read_large_download", [] { read_download(LARGE); }},
    {"read_managed", [] {
       int* x = managed(LARGE);
       fill<<<1, 32>>>(x, 7);
       if (fixed) CHECK(cudaDeviceSynchronize());
       expect(x[3], 7);
     }},
    {"read_managed_sum", [] {
       int* total = managed(4);
       count<<<4, 32>>>(total);
       wait_or_dawdle(0);
       expect(*total, 128);
     }},
    {"write_beside_a_kernel", [] {
       int* x = managed(LARGE);
       copy<<<1, 1>>>(x, x + 1);
       x[fixed ? 2 : 1] = 1;
     }},
    {"refill_after_graph", [] {
       int *stage = pinned(LARGE), *to = device(LARGE);
       cudaStream_t stream = new_stream();
       cudaGraph_t graph;
       cudaGraphExec_t exec;
       CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
       CHECK(cudaMemcpyAsync(to, stage, LARGE, cudaMemcpyDefault, stream));
       CHECK(cudaStreamEndCapture(stream, &graph));
       CHECK(cudaGraphInstantiateWithFlags(&exec, graph, 0));
       stage[0] = 1;
       CHECK(cudaGraphLaunch(exec, stream));
       wait_or_dawdle(stream);
       stage[0] = 2;
     }},
    {"host_function_on_the_wrong_stream", [] {
       int* result = pinned(LARGE);
       cudaStream_t stream = new_stream();
       CHECK(cudaMemcpyAsync(result, device(LARGE), LARGE, cudaMemcpyDefault, stream));
       CHECK(cudaLaunchHostFunc(fixed ? stream : new_stream(), [](void* x) { ++*(int*)x; }, result));
       if (!fixed) poll(result);
     }},
    {"double_buffer_small", [] { double_buffer(SMALL); }},
    {"double_buffer_large", [] { double_buffer(LARGE); }},
    {"flag_not_polled", [] {
       int *flag = pinned(4), *data = device(4), *out = device(4);
       publish<<<1, 1, 0, new_stream()>>>(data, flag);
       usleep(5000);
       if (fixed) poll(flag);
       copy<<<1, 1, 0, new_stream()>>>(out, data);
     }},
    {"flag_set_by_a_copy", [] {
       int *flag = pinned(4), *result = pinned(LARGE), *data = device(LARGE);
       cudaStream_t stream = new_stream();
       for (int round = 1; round < 300; round++) {
         fill<<<1, 1, 0, stream>>>(data, round);
         CHECK(cudaMemcpyAsync(result, data, LARGE, cudaMemcpyDefault, stream));
         CHECK(cudaMemcpyAsync(flag, data, 4, cudaMemcpyDefault, stream));
         while (fixed && *(volatile int*)flag != round) std::this_thread::yield();
         expect(result[0], round);
       }
     }},
    {"flag_read_only_once", [] {
       int* flag = pinned(4);
       CHECK(cudaMemsetAsync(flag, 1, 4, new_stream()));
       usleep(5000);
       if (fixed) poll(flag);
       printf("%d\n", *flag);
     }},
    {"result_read_before_its_flag", [] {
       int* mailbox = pinned(16384);
       cudaStream_t stream = new_stream();
       CHECK(cudaMemcpyAsync(mailbox + 2048, device(4), 4, cudaMemcpyDefault, stream));
       int* data = nullptr;
       CHECK(cudaMallocAsync(&data, 4, stream));
       std::thread poller([=] { if (fixed) poll(mailbox); });
       publish<<<1, 1, 0, stream>>>(data, mailbox);
       poller.join();
       expect(mailbox[2048], 0);
     }},
    {"result_beside_a_waiting_kernel", [] {
       int *flags = pinned(8), *result = pinned(4), *source = device(4);
       cudaStream_t stream = new_stream();
       CHECK(cudaMemcpyAsync(result, source, 4, cudaMemcpyDefault, stream));
       if (!fixed) expect(*result, 0);
       answer<<<1, 1, 0, stream>>>(flags);
       poll(flags);
       expect(*result, 0);
       ((volatile int*)flags)[1] = 1;
     }},
    {"upload_not_awaited", [] {
       int values[32] = {}, *x = device(sizeof values);
       CHECK(cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice));
       fill<<<1, 32, 0, fixed ? 0 : new_stream()>>>(x, 1);
     }},
    {"copy_past_the_end", [] { cudaMemcpy(device(SMALL), device(LARGE), SMALL + !fixed, cudaMemcpyDefault); }},
    {"memset_past_the_end", [] { cudaMemset(device(SMALL) + !fixed, 0, SMALL); }},
    {"copy_past_a_variable", [] { cudaMemcpyToSymbol(table, device(LARGE), SMALL, !fixed, cudaMemcpyDefault); }},
    {"double_free", [] {
       int* x = device(4);
       fixed ? cudaDeviceReset() : cudaFree(x);
       cudaFree(x);
     }},
    {"double_free_async", [] {
       int* x;
       CHECK(cudaMallocAsync(&x, 4, 0));
       cudaFreeAsync(x, 0);
       if (!fixed) cudaFreeAsync(x, 0);
     }},
    {"shared_not_cleared", [] {
       int* out = device(4);
       read_shared<<<1, 32>>>(out, fixed);
       expect(download(out), 0);
     }},
    {"overrun_in_a_pool", [] {
       int* pool = device(LARGE);
       expect(anywarp_mark_allocated(pool, 124 + 4 * fixed), 0);
       expect(anywarp_mark_allocated(pool + 64, 128), 0);
       fill<<<1, 32>>>(pool, 1);
       anywarp_mark_freed(pool);
     }},
};

int main(int argc, char** argv) {
  fixed = argc > 2;
  cases.at(argv[1])();
  CHECK(cudaDeviceSynchronize());
}
