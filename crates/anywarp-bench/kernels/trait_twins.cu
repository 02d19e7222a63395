// The algorithms of src/bin/kernels/traits.rs as templates, with no bounds checks.

#define KERNEL extern "C" __global__ void __launch_bounds__(256)

struct Contraction {
    __device__ static float at(float x) { return fmaf(fmaf(fmaf(0.125f, x, -0.25f), x, 0.5f), x, 0.25f); }
};

template <class P> __device__ float iterated(float value, unsigned rounds) {
    for (unsigned round = 0; round < rounds; round++) value = P::at(value);
    return value;
}

KERNEL iterate(const float* __restrict__ x, float* y, unsigned rounds) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    y[i] = iterated<Contraction>(x[i], rounds);
}

__device__ float warp_sum(float value) {
    for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(~0u, value, mask);
    return value;
}

struct Variance {
    float sum = 0, squares = 0;

    __device__ void add(float value) {
        sum += value;
        squares = fmaf(value, value, squares);
    }

    __device__ float finish_in_warp(unsigned count) const {
        float mean = warp_sum(sum) / count;
        return fmaf(-mean, mean, warp_sum(squares) / count);
    }
};

template <class R> __device__ float reduced(const float* __restrict__ x, unsigned row, unsigned width) {
    R state;
    for (unsigned at = threadIdx.x % 32; at < width; at += 32) state.add(x[row * width + at]);
    return state.finish_in_warp(width);
}

KERNEL reduce_rows(const float* __restrict__ x, float* y, unsigned width) {
    unsigned row = blockIdx.x * 8 + threadIdx.x / 32;
    float result = reduced<Variance>(x, row, width);
    if (threadIdx.x % 32 == 0) y[row] = result;
}

struct Image {
    const float* pixels;
    unsigned width;

    __device__ float operator()(unsigned row, unsigned column) const { return __ldg(&pixels[row * width + column]); }
};

KERNEL box_filter(Image image, float* y) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    unsigned row = i / image.width, column = i % image.width;
    float sum = 0;
    for (unsigned down = 0; down < 5; down++) {
        for (unsigned across = 0; across < 5; across++) sum += image(row + down, column + across);
    }
    y[i] = sum;
}
