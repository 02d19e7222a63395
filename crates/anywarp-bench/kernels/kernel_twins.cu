// The algorithms of crates/anywarp/examples in CUDA C++, with no bounds checks, for nvcc to compile.

#include <initializer_list>
#include <cstdint>

#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

template <typename T>
using In = const T* __restrict__;
template <typename T>
using Out = T* __restrict__;

template <int Threads, typename Combine>
__device__ float block_reduce(float value, Combine combine) {
    constexpr int warps = Threads / 32;
    __shared__ float totals[warps];
    for (int mask = 16; mask > 0; mask /= 2) {
        value = combine(value, __shfl_xor_sync(~0u, value, mask));
    }
    if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = value;
    __syncthreads();
    value = totals[threadIdx.x % warps];
    for (int mask = warps / 2; mask > 0; mask /= 2) {
        value = combine(value, __shfl_xor_sync(~0u, value, mask));
    }
    __syncthreads();
    return value;
}

template <int Threads>
__device__ float block_sum(float value) {
    return block_reduce<Threads>(value, [](float a, float b) { return a + b; });
}

template <int Threads>
__device__ float block_max(float value) {
    return block_reduce<Threads>(value, [](float a, float b) { return fmaxf(a, b); });
}

KERNEL(256) saxpy(float a, In<float> x, Out<float> y, unsigned n) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = fmaf(a, x[i], y[i]);
}

KERNEL(256) sum(In<float> x, Out<float> total, unsigned n) {
    float sum = 0;
    unsigned i = blockIdx.x * 256 + threadIdx.x, stride = gridDim.x * 256;
    // #[gpu_kernel] overlaps four iterations by itself, and nvcc does not.
    for (; i + 3 * stride < n; i += 4 * stride) {
        sum = sum + x[i] + x[i + stride] + x[i + 2 * stride] + x[i + 3 * stride];
    }
    for (; i < n; i += stride) sum += x[i];
    sum = block_sum<256>(sum);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

struct alignas(16) Vector {
    float at[4];
};

__device__ Vector load4(const float* first) {
    return *reinterpret_cast<const Vector*>(first);
}

// Only for rows that are aligned and fit the registers, which spares it some of the example's work.
KERNEL(512) softmax(In<float> x, Out<float> y, unsigned columns) {
    x += size_t(blockIdx.x) * columns;
    y += size_t(blockIdx.x) * columns;
    Vector kept[8];
    float peak = -INFINITY;
#pragma unroll
    for (int k = 0; k < 8; k++) {
        unsigned column = (threadIdx.x + k * 512) * 4;
        for (float& value : kept[k].at) value = -INFINITY;
        if (column < columns) kept[k] = load4(x + column);
    }
#pragma unroll
    for (auto& vector : kept) {
        for (float value : vector.at) peak = fmaxf(peak, value);
    }
    peak = block_max<512>(peak);
    float sum = 0;
#pragma unroll
    for (auto& vector : kept) {
        for (float& value : vector.at) sum += value = expf(value - peak);
    }
    float scale = 1 / block_sum<512>(sum);
#pragma unroll
    for (int k = 0; k < 8; k++) {
        unsigned column = (threadIdx.x + k * 512) * 4;
        for (float& value : kept[k].at) value *= scale;
        if (column < columns) *reinterpret_cast<Vector*>(y + column) = kept[k];
    }
}

// Only for rows that fit the registers.
KERNEL(256) layer_norm(In<float> x, In<float> gain, In<float> bias, Out<float> y, int columns, float epsilon) {
    x += size_t(blockIdx.x) * columns;
    y += size_t(blockIdx.x) * columns;
    float kept[16], sum = 0, squares = 0;
#pragma unroll
    for (int k = 0; k < 16; k++) {
        int column = threadIdx.x + k * 256;
        sum += kept[k] = column < columns ? x[column] : 0;
    }
    float mean = block_sum<256>(sum) / columns;
#pragma unroll
    for (int k = 0; k < 16; k++) {
        if (threadIdx.x + k * 256 < columns) squares += (kept[k] - mean) * (kept[k] - mean);
    }
    float scale = rsqrtf(block_sum<256>(squares) / columns + epsilon);
#pragma unroll
    for (int k = 0; k < 16; k++) {
        int column = threadIdx.x + k * 256;
        if (column < columns) y[column] = (kept[k] - mean) * scale * gain[column] + bias[column];
    }
}

KERNEL(256) histogram(In<uint8_t> bytes, Out<unsigned> bins, unsigned n) {
    __shared__ unsigned counts[256];
    counts[threadIdx.x] = 0;
    __syncthreads();
    unsigned first = blockIdx.x * 256 + threadIdx.x, vectors = n / 16;
    for (unsigned vector = first; vector < vectors; vector += gridDim.x * 256) {
        uint4 words = reinterpret_cast<const uint4*>(bytes)[vector];
        for (unsigned word : {words.x, words.y, words.z, words.w}) {
            for (int shift = 0; shift < 32; shift += 8) atomicAdd(&counts[word >> shift & 255], 1);
        }
    }
    if (vectors * 16 + first < n) atomicAdd(&counts[bytes[vectors * 16 + first]], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], counts[threadIdx.x]);
}

KERNEL(256) transpose(In<float> x, Out<float> y, unsigned rows, unsigned columns) {
    __shared__ float tile[32][33];
    unsigned across = threadIdx.x, down = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
    float loaded[4] = {};
    for (int k = 0; k < 4; k++) {
        unsigned row = top + down + 8 * k, column = left + across;
        if (row < rows && column < columns) loaded[k] = x[row * columns + column];
    }
    for (int k = 0; k < 4; k++) tile[down + 8 * k][across] = loaded[k];
    __syncthreads();
    for (int k = 0; k < 4; k++) {
        unsigned row = top + across, column = left + down + 8 * k;
        if (row < rows && column < columns) y[column * rows + row] = tile[across][down + 8 * k];
    }
}

// The kernels of src/bin/kernels/iterators.rs, as the loops that one would write in C++.

constexpr unsigned kRows = 64;

KERNEL(256) segment_sums(In<float> x, In<unsigned> offsets, Out<float> sums) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    float sum = 0;
    for (unsigned row = 4 * i; row < 4 * i + 4; row++) {
        for (unsigned at = offsets[row]; at < offsets[row + 1]; at++) sum += x[at];
    }
    sums[i] = sum;
}

KERNEL(256) sums_below(In<float> x, Out<unsigned> counts, unsigned n, float limit) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, count = 0;
    float sum = 0;
    for (unsigned at = i; at < n; at += n / kRows) {
        sum += x[at];
        if (!(sum < limit)) break;
        count++;
    }
    counts[i] = count;
}

KERNEL(256) merged_columns(In<float> x, Out<float> y, unsigned n) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, step = n / kRows;
    unsigned left = i, right = n / 2 + i;
    for (unsigned at = i; at < n; at += step) {
        bool takes_left = left < n / 2 && (right >= n || x[left] <= x[right]);
        y[at] = x[takes_left ? left : right];
        (takes_left ? left : right) += step;
    }
}

KERNEL(256) escaped_sums(In<float> x, Out<float> sums, unsigned n) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, step = n / kRows;
    float sum = 0;
    for (unsigned at = i; at < n; at += step) {
        float value = x[at];
        if (value < 0.125f) {
            at += step;
            if (at < n) value *= x[at];
        }
        sum += value;
    }
    sums[i] = sum;
}

KERNEL(256) chosen_sums(In<float> x, Out<float> sums, unsigned n) {
    unsigned i = blockIdx.x * 256 + threadIdx.x;
    float sum = 0;
    for (unsigned rows = i / 32 * 0x9e3779b9; rows != 0;) {
        unsigned row = __clz(rows);
        rows ^= 1u << 31 >> row;
        sum += x[row * (n / kRows) + i];
    }
    sums[i] = sum;
}

KERNEL(256) ring_sums(In<float> x, Out<float> sums, unsigned n, unsigned first) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, step = n / kRows;
    float sum = 0;
#pragma unroll 8
    for (unsigned row = first; row < n / step; row++) sum = fmaf(sum, 0.5f, x[row * step + i]);
#pragma unroll 8
    for (unsigned row = 0; row < first; row++) sum = fmaf(sum, 0.5f, x[row * step + i]);
    sums[i] = sum;
}

struct Levels {
    unsigned values[256];
    constexpr Levels() : values() {
        for (int i = 0; i < 256; i++) values[i] = i * i;
    }
};
__device__ const Levels kLevels;

KERNEL(256) nearest_levels(In<float> x, Out<unsigned> codes) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, base = 0;
    unsigned value = 65536.0f * x[i];
    for (unsigned size = 256; size > 1; size /= 2) {
        if (kLevels.values[base + size / 2] <= value) base += size / 2;
    }
    codes[i] = base + (kLevels.values[base] < value);
}
