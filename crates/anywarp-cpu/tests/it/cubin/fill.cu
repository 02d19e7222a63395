// The source of the images in this folder, which `make.sh` compiles.

#ifdef ONLY_STORE
__device__ void store(int* at) { *at = 7; }
#else
#ifdef EXTERN_STORE
extern __device__ void store(int* at);
#else
__device__ __forceinline__ void store(int* at) {
    *at = 7;
}
#endif

extern "C" __global__ void fill(int* out) {
    store(out + threadIdx.x);
}

extern "C" __global__ void refill(int* out) {
    out[threadIdx.x] += 1;
    __syncthreads();
    store(out + threadIdx.x + 1);
}
#endif
