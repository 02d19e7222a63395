// The algorithms of crates/anywarp/examples in CUDA C++, with no bounds checks, for nvcc to compile.

#include <initializer_list>
#include <cstdint>
#include <cuda_fp16.h>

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

KERNEL(256, 2) sgemm(In<float> a, In<float> b, Out<float> c, unsigned n, unsigned k) {
    __shared__ alignas(16) float a_tiles[2][8][132], b_tiles[2][8][132];
    unsigned thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    unsigned top = blockIdx.y * 128, left = blockIdx.x * 128;
    unsigned down = warp / 2 * 4 + lane / 8, across = warp % 2 * 8 + lane % 8;
    unsigned a_row = thread / 2, a_column = thread % 2 * 4, b_row = warp, b_column = lane * 4;
    unsigned a_index = (top + a_row) * k + a_column, b_index = b_row * n + left + b_column;
    Vector a_next = load4(a + a_index), b_next = load4(b + b_index);

    Vector sums[8][2] = {};
    for (unsigned step = 0; step < k / 8; step++) {
        auto &a_tile = a_tiles[step % 2], &b_tile = b_tiles[step % 2];
        for (int i = 0; i < 4; i++) a_tile[a_column + i][a_row] = a_next.at[i];
        *reinterpret_cast<Vector*>(&b_tile[b_row][b_column]) = b_next;
        __syncthreads();
        unsigned advance = step + 1 < k / 8 ? 8 : 0;
        a_next = load4(a + (a_index += advance));
        b_next = load4(b + (b_index += advance * n));
#pragma unroll
        for (int depth = 0; depth < 8; depth++) {
            Vector x[] = {load4(&a_tile[depth][4 * down]), load4(&a_tile[depth][4 * down + 64])};
            Vector y[] = {load4(&b_tile[depth][4 * across]), load4(&b_tile[depth][4 * across + 64])};
            for (int i = 0; i < 8; i++) {
                for (int j = 0; j < 8; j++) sums[i][j / 4].at[j % 4] += x[i / 4].at[i % 4] * y[j / 4].at[j % 4];
            }
        }
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        unsigned row = top + i / 4 * 64 + 4 * down + i % 4;
        for (int half = 0; half < 2; half++) {
            *reinterpret_cast<Vector*>(c + (row * n + left + half * 64 + 4 * across)) = sums[i][half];
        }
    }
}

// The shared address of a row's chunk of eight elements.
template <unsigned Columns>
__device__ unsigned swizzled(unsigned tile, unsigned row, unsigned chunk) {
    return tile + 2 * (row * Columns + (chunk ^ row % 8) * 8);
}

template <unsigned Rows, unsigned Columns>
__device__ void fetch(unsigned tile, const half* source, unsigned corner, unsigned stride) {
    constexpr unsigned chunks = Columns / 8;
    unsigned chunk = threadIdx.x % chunks;
#pragma unroll
    for (unsigned pass = 0; pass < Rows; pass += 256 / chunks) {
        unsigned row = threadIdx.x / chunks + pass;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(swizzled<Columns>(tile, row, chunk)),
                     "l"(source + (corner + row * stride + chunk * 8)));
    }
}

struct Fragments {
    unsigned a[4][4], b[4][4];
};

__device__ Fragments load(unsigned a_tile, unsigned b_tile, unsigned slice) {
    unsigned warp = threadIdx.x / 32, row = threadIdx.x % 16, chunk = threadIdx.x % 32 / 16;
    Fragments loaded;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        unsigned *x = loaded.a[i], *y = loaded.b[i];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                     : "r"(swizzled<64>(a_tile, warp % 2 * 64 + 16 * i + row, 2 * slice + chunk)));
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
                     : "r"(swizzled<256>(b_tile, 16 * slice + row, warp / 2 * 8 + 2 * i + chunk)));
    }
    return loaded;
}

__device__ void mma(const unsigned (&a)[4], unsigned b0, unsigned b1, float (&c)[4]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Only for whole tiles, like sgemm.
KERNEL(256, 1) hgemm(In<half> a, In<half> b, Out<float> c, unsigned n, unsigned k) {
    constexpr unsigned stages = 3, a_bytes = 128 * 64 * 2, b_bytes = 64 * 256 * 2;
    extern __shared__ uint4 tiles[];
    unsigned base = __cvta_generic_to_shared(tiles), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned top = blockIdx.x * 128, left = blockIdx.y * 256, steps = k / 64;
    auto a_tile = [&](unsigned step) { return base + step % stages * a_bytes; };
    auto b_tile = [&](unsigned step) { return base + stages * a_bytes + step % stages * b_bytes; };
    auto fetch_a = [&](unsigned step) { fetch<128, 64>(a_tile(step), a, top * k + min(step, steps - 1) * 64, k); };
    auto fetch_b = [&](unsigned step) { fetch<64, 256>(b_tile(step), b, min(step, steps - 1) * 64 * n + left, n); };

    for (unsigned step = 0; step < stages - 1; step++) {
        fetch_a(step);
        fetch_b(step);
        asm volatile("cp.async.commit_group;");
    }
    asm volatile("cp.async.wait_group 1;");
    __syncthreads();

    Fragments next = load(a_tile(0), b_tile(0), 0);
    float sums[4][8][4] = {};
    for (unsigned step = 0; step < steps; step++) {
#pragma unroll
        for (int slice = 0; slice < 4; slice++) {
            if (slice == 3) {
                asm volatile("cp.async.commit_group; cp.async.wait_group 1;");
                __syncthreads();
            }
            Fragments now = next;
            next = load(a_tile(step + slice / 3), b_tile(step + slice / 3), (slice + 1) % 4);
#pragma unroll
            for (int j = 0; j < 4; j++) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    mma(now.a[i], now.b[j][0], now.b[j][1], sums[i][2 * j]);
                    mma(now.a[i], now.b[j][2], now.b[j][3], sums[i][2 * j + 1]);
                }
            }
            if (slice == 0) fetch_b(step + stages - 1);
            if (slice == 1) fetch_a(step + stages - 1);
        }
    }
    asm volatile("cp.async.wait_group 0;");
    unsigned row = top + warp % 2 * 64 + lane / 4, column = left + warp / 2 * 64 + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 8; j++) {
            unsigned index = (row + 16 * i) * n + column + 8 * j;
            *reinterpret_cast<float2*>(c + index) = {sums[i][j][0], sums[i][j][1]};
            *reinterpret_cast<float2*>(c + (index + 8 * n)) = {sums[i][j][2], sums[i][j][3]};
        }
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
