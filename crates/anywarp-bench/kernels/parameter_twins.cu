// The algorithms of src/bin/kernels/parameters.rs, with no bounds checks.

#include <cuda_fp16.h>

struct Block {
    __half scale;
    unsigned char nibbles[16];
};

struct Matrix {
    const Block* __restrict__ blocks;
    unsigned row_blocks;
};

extern "C" __global__ void __launch_bounds__(256)
q4_0_gemv(Matrix matrix, const float* __restrict__ x, const float* __restrict__ bias, bool is_leaky, float slope, float* y) {
    unsigned row = blockIdx.x * 8 + threadIdx.x / 32;
    const Block* blocks = matrix.blocks + (size_t)row * matrix.row_blocks;
    float sum = 0;
    for (unsigned at = threadIdx.x % 32; at < matrix.row_blocks; at += 32) {
        Block block = blocks[at];
        float dot = 0;
        for (int i = 0; i < 16; i++) {
            dot = fmaf((block.nibbles[i] & 15) - 8, x[i * matrix.row_blocks + at], dot);
            dot = fmaf((block.nibbles[i] >> 4) - 8, x[(i + 16) * matrix.row_blocks + at], dot);
        }
        sum = fmaf(__half2float(block.scale), dot, sum);
    }
    for (int mask = 16; mask > 0; mask /= 2) sum += __shfl_xor_sync(~0u, sum, mask);
    if (threadIdx.x % 32 == 0) {
        if (bias) sum += bias[row];
        y[row] = is_leaky ? fmaxf(sum, sum * slope) : sum;
    }
}

struct alignas(16) Particle {
    float position[3];
    float mass;
    float velocity[3];
    float charge;
};

extern "C" __global__ void __launch_bounds__(256)
particles(const Particle* __restrict__ from, Particle* to, float step) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    Particle particle = from[i];
    for (int axis = 0; axis < 3; axis++) {
        particle.position[axis] = fmaf(particle.velocity[axis], step, particle.position[axis]);
    }
    to[i] = particle;
}

extern "C" __global__ void __launch_bounds__(256)
experts(const float* const* __restrict__ table, unsigned count, float* y) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    float sum = 0;
    for (unsigned expert = 0; expert < count; expert++) sum += __ldg(&table[expert][i]);
    y[i] = sum;
}
