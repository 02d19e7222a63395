__global__ void fill(int* out) { out[threadIdx.x] = 1; }

int main() {
  int* out;
  cudaMalloc(&out, 2048 * sizeof(int));
  fill<<<1, 2048>>>(out);
  return cudaDeviceSynchronize();
}
