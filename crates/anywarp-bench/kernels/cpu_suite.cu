// The CPU device's benchmark. cpu_suite.cl holds the same kernels in OpenCL C: change both together.
//
// Each kernel takes its inputs, one output, and then its sizes.

#define KERNEL extern "C" __global__ void
#define INPUT(type) const type *__restrict__
#define OUTPUT(type) type *__restrict__

constexpr int BLOCK = 256;
constexpr int TILE = 16;

KERNEL bench_saxpy(INPUT(float) x, INPUT(float) y, OUTPUT(float) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2.5f * x[i] + y[i];
}

// Five points, with the border copied.
KERNEL bench_stencil(INPUT(float) in, OUTPUT(float) out, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    int i = y * side + x;
    float value = in[i];
    if (x > 0 && y > 0 && x < side - 1 && y < side - 1)
        value = 0.2f * (value + in[i - 1] + in[i + 1] + in[i - side] + in[i + side]);
    out[i] = value;
}

// Blocks of 32 by 8 threads; `side` is a multiple of 32.
KERNEL bench_transpose(INPUT(float) in, OUTPUT(float) out, int side) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y;
    int left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = in[(top + ty + j) * side + left + tx];
    __syncthreads();
    for (int j = 0; j < 32; j += 8) out[(left + ty + j) * side + top + tx] = tile[tx][ty + j];
}

// `side` is a multiple of TILE.
KERNEL bench_gemm(INPUT(float) a, INPUT(float) b, OUTPUT(float) c, int side) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int column = blockIdx.x * TILE + tx, row = blockIdx.y * TILE + ty;
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        a_tile[ty][tx] = a[row * side + start + tx];
        b_tile[ty][tx] = b[(start + ty) * side + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    c[row * side + column] = sum;
}

// A block for each row.
KERNEL bench_softmax(INPUT(float) in, OUTPUT(float) out, int columns) {
    __shared__ float peaks[BLOCK], sums[BLOCK];
    int t = threadIdx.x, start = blockIdx.x * columns;
    float peak = -INFINITY;
    for (int i = t; i < columns; i += BLOCK) peak = fmaxf(peak, in[start + i]);
    peaks[t] = peak;
    __syncthreads();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) peaks[t] = fmaxf(peaks[t], peaks[t + span]);
        __syncthreads();
    }
    peak = peaks[0];
    float sum = 0;
    for (int i = t; i < columns; i += BLOCK) sum += expf(in[start + i] - peak);
    sums[t] = sum;
    __syncthreads();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) sums[t] += sums[t + span];
        __syncthreads();
    }
    for (int i = t; i < columns; i += BLOCK) out[start + i] = expf(in[start + i] - peak) / sums[0];
}

// Bodies are x, y, z and mass; the output is each one's acceleration.
KERNEL bench_nbody(INPUT(double) bodies, OUTPUT(double) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    double x = bodies[4 * i], y = bodies[4 * i + 1], z = bodies[4 * i + 2];
    double ax = 0, ay = 0, az = 0;
    for (int j = 0; j < n; j++) {
        double dx = bodies[4 * j] - x, dy = bodies[4 * j + 1] - y, dz = bodies[4 * j + 2] - z;
        double square = dx * dx + dy * dy + dz * dz + 0.01;
        double pull = bodies[4 * j + 3] / (square * sqrt(square));
        ax += dx * pull;
        ay += dy * pull;
        az += dz * pull;
    }
    out[3 * i] = ax;
    out[3 * i + 1] = ay;
    out[3 * i + 2] = az;
}

// Launched in blocks of one warp.
KERNEL bench_fir(INPUT(float) signal, INPUT(float) taps, OUTPUT(float) out, int n, int tap_count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < tap_count; k++) sum += taps[k] * signal[i + k];
    out[i] = sum;
}

// Compressed sparse rows of uneven length, a thread for each.
KERNEL bench_spmv(INPUT(int) starts, INPUT(int) columns, INPUT(float) values, INPUT(float) x,
                  OUTPUT(float) out, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
    out[row] = sum;
}

KERNEL bench_histogram(INPUT(unsigned) in, OUTPUT(unsigned) out, int n) {
    __shared__ unsigned bins[BLOCK];
    int t = threadIdx.x;
    bins[t] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BLOCK + t; i < n; i += gridDim.x * BLOCK)
        atomicAdd(&bins[in[i] % BLOCK], 1u);
    __syncthreads();
    atomicAdd(&out[t], bins[t]);
}

// Each block sorts its own keys.
KERNEL bench_bitonic(INPUT(unsigned) in, OUTPUT(unsigned) out) {
    __shared__ unsigned keys[BLOCK];
    int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
    keys[t] = in[i];
    __syncthreads();
    for (int size = 2; size <= BLOCK; size *= 2) {
        for (int stride = size / 2; stride > 0; stride /= 2) {
            int partner = t ^ stride;
            if (partner > t) {
                unsigned mine = keys[t], theirs = keys[partner];
                if ((mine > theirs) == ((t & size) == 0)) {
                    keys[t] = theirs;
                    keys[partner] = mine;
                }
            }
            __syncthreads();
        }
    }
    out[i] = keys[t];
}

// An inclusive prefix sum within each block.
KERNEL bench_scan(INPUT(unsigned) in, OUTPUT(unsigned) out) {
    __shared__ unsigned sums[BLOCK];
    int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
    sums[t] = in[i];
    __syncthreads();
    for (int offset = 1; offset < BLOCK; offset *= 2) {
        unsigned earlier = t >= offset ? sums[t - offset] : 0;
        __syncthreads();
        sums[t] += earlier;
        __syncthreads();
    }
    out[i] = sums[t];
}

// An insertion sort in a local array; `width` is at most 32.
KERNEL bench_median(INPUT(float) in, OUTPUT(float) out, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sorted[32];
    for (int k = 0; k < width; k++) {
        float value = in[i + k];
        int slot = k;
        for (; slot > 0 && sorted[slot - 1] > value; slot--) sorted[slot] = sorted[slot - 1];
        sorted[slot] = value;
    }
    out[i] = sorted[width / 2];
}

// A binary search that stops at a match, and gives -1 for none.
KERNEL bench_search(INPUT(unsigned) sorted, INPUT(unsigned) queries, OUTPUT(int) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned query = queries[i];
    int low = 0, high = n, found = -1;
    while (low < high) {
        int middle = (low + high) / 2;
        unsigned key = sorted[middle];
        if (key == query) {
            found = middle;
            break;
        }
        if (key < query) low = middle + 1;
        else high = middle;
    }
    out[i] = found;
}

// The length of each number's Collatz sequence: 64-bit integers, and loops of very uneven length.
KERNEL bench_collatz(OUTPUT(int) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int steps = 0;
    for (unsigned long long value = i + 1; value != 1; steps++)
        value = value % 2 ? 3 * value + 1 : value / 2;
    out[i] = steps;
}

// The price of a call option, by Black and Scholes. An option is its spot, strike and years.
KERNEL bench_options(INPUT(float) spots, INPUT(float) strikes, INPUT(float) years,
                     OUTPUT(float) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float rate = 0.02f, volatility = 0.3f, root_half = 0.70710678f;
    float spread = volatility * sqrtf(years[i]);
    float d = (logf(spots[i] / strikes[i]) + rate * years[i]) / spread + 0.5f * spread;
    float discounted = strikes[i] * expf(-rate * years[i]);
    out[i] = 0.5f * (spots[i] * (1 + erff(d * root_half)) -
                     discounted * (1 + erff((d - spread) * root_half)));
}

// The edges in an image of bytes, with coordinates clamped at the border.
KERNEL bench_sobel(INPUT(unsigned char) in, OUTPUT(unsigned char) out, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    int left = max(x - 1, 0), right = min(x + 1, side - 1);
    int above = max(y - 1, 0) * side, row = y * side, below = min(y + 1, side - 1) * side;
    int across = in[above + right] + 2 * in[row + right] + in[below + right] - in[above + left] -
                 2 * in[row + left] - in[below + left];
    int down = in[below + left] + 2 * in[below + x] + in[below + right] - in[above + left] -
               2 * in[above + x] - in[above + right];
    out[row + x] = min((int)(abs(across) + abs(down)) / 4, 255);
}

// Each block's share of a dot product.
KERNEL bench_dot(INPUT(float) x, INPUT(float) y, OUTPUT(float) out, int n) {
    __shared__ float sums[BLOCK];
    int t = threadIdx.x;
    float sum = 0;
    for (int i = blockIdx.x * BLOCK + t; i < n; i += gridDim.x * BLOCK) sum += x[i] * y[i];
    sums[t] = sum;
    __syncthreads();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) sums[t] += sums[t + span];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = sums[0];
}

// A block for each row.
KERNEL bench_rmsnorm(INPUT(float) in, INPUT(float) gains, OUTPUT(float) out, int columns) {
    __shared__ float sums[BLOCK];
    int t = threadIdx.x, start = blockIdx.x * columns;
    float sum = 0;
    for (int i = t; i < columns; i += BLOCK) sum += in[start + i] * in[start + i];
    sums[t] = sum;
    __syncthreads();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) sums[t] += sums[t + span];
        __syncthreads();
    }
    float scale = rsqrtf(sums[0] / columns + 1e-5f);
    for (int i = t; i < columns; i += BLOCK) out[start + i] = in[start + i] * scale * gains[i];
}

// Every sum is an explicit `fma`, so that both compilers round alike and the counts agree.
KERNEL bench_mandelbrot(OUTPUT(int) out, int side, int limit) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    float pixel = 3.0f / side;
    float c_re = fmaf((float)x, pixel, -2.0f), c_im = fmaf((float)y, pixel, -1.5f);
    float re = 0, im = 0;
    int steps = 0;
    for (; steps < limit && fmaf(re, re, im * im) < 4; steps++) {
        float next = fmaf(re, re, fmaf(-im, im, c_re));
        im = fmaf(2 * re, im, c_im);
        re = next;
    }
    out[y * side + x] = steps;
}

// The centre that is nearest to each point.
KERNEL bench_kmeans(INPUT(float) points, INPUT(float) centres, OUTPUT(int) out, int n,
                    int centre_count, int dimensions) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float least = INFINITY;
    int nearest = 0;
    for (int centre = 0; centre < centre_count; centre++) {
        float distance = 0;
        for (int axis = 0; axis < dimensions; axis++) {
            float gap = points[i * dimensions + axis] - centres[centre * dimensions + axis];
            distance = fmaf(gap, gap, distance);
        }
        if (distance < least) {
            least = distance;
            nearest = centre;
        }
    }
    out[i] = nearest;
}

// A bias for each column, and then the usual approximation of GELU.
KERNEL bench_gelu(INPUT(float) in, INPUT(float) biases, OUTPUT(float) out, int n, int columns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float x = in[i] + biases[i % columns];
    out[i] = 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
}

// Looks up a row of the table for each token, with a thread for each element.
KERNEL bench_embedding(INPUT(int) tokens, INPUT(float) table, OUTPUT(float) out, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = table[tokens[i / width] * width + i % width];
}

// Bilinear interpolation, to 1.6 times the side. The input has `side` rows and columns too.
KERNEL bench_resize(INPUT(float) in, OUTPUT(float) out, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    float u = x * 0.625f, v = y * 0.625f;
    int left = (int)u, top = (int)v, i = top * side + left;
    float upper = in[i] + (u - left) * (in[i + 1] - in[i]);
    float lower = in[i + side] + (u - left) * (in[i + side + 1] - in[i + side]);
    out[y * side + x] = upper + (v - top) * (lower - upper);
}

// Estimates pi: each thread counts the random points that fall in a quarter of a circle.
KERNEL bench_montecarlo(INPUT(unsigned) seeds, OUTPUT(unsigned) out, int n, int samples) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned state = seeds[i] | 1, hits = 0;
    for (int sample = 0; sample < samples; sample++) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        unsigned x = state & 0x7fff, y = state >> 17;
        if (x * x + y * y < 1u << 30) hits++;
    }
    out[i] = hits;
}

// A 3 by 3 convolution that sums some channels. Each has a border, so its side is `side + 2`.
KERNEL bench_conv(INPUT(float) in, INPUT(float) weights, OUTPUT(float) out, int side, int channels) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    float sum = 0;
    for (int channel = 0; channel < channels; channel++)
        for (int dy = 0; dy < 3; dy++)
            for (int dx = 0; dx < 3; dx++)
                sum += weights[channel * 9 + dy * 3 + dx] *
                       in[(channel * (side + 2) + y + dy) * (side + 2) + x + dx];
    out[y * side + x] = fmaxf(sum, 0.0f);
}

// A matrix, stored by columns, times a vector.
KERNEL bench_matvec(INPUT(float) matrix, INPUT(float) x, OUTPUT(float) out, int rows, int columns) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int column = 0; column < columns; column++) sum += matrix[column * rows + row] * x[column];
    out[row] = sum;
}

// Rotary position embedding, with a thread for each pair of a head's elements.
KERNEL bench_rope(INPUT(float) in, OUTPUT(float) out, int pairs, int head_pairs, int positions) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pairs) return;
    float angle = i / head_pairs % positions * expf(-9.2f * (i % head_pairs) / head_pairs);
    float c = cosf(angle), s = sinf(angle);
    out[2 * i] = in[2 * i] * c - in[2 * i + 1] * s;
    out[2 * i + 1] = in[2 * i] * s + in[2 * i + 1] * c;
}

// From three bytes for each pixel to one.
KERNEL bench_grey(INPUT(unsigned char) in, OUTPUT(unsigned char) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = (77 * in[3 * i] + 150 * in[3 * i + 1] + 29 * in[3 * i + 2]) >> 8;
}

// The greatest of each 2 by 2 pixels. The input has twice the side.
KERNEL bench_pool(INPUT(float) in, OUTPUT(float) out, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    int upper = 4 * y * side + 2 * x, lower = upper + 2 * side;
    out[y * side + x] = fmaxf(fmaxf(in[upper], in[upper + 1]), fmaxf(in[lower], in[lower + 1]));
}

// The weights after one step of the Adam optimiser.
KERNEL bench_adam(INPUT(float) weights, INPUT(float) gradients, INPUT(float) means,
                  OUTPUT(float) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float gradient = gradients[i];
    float mean = 0.9f * means[i] + 0.1f * gradient;
    float variance = 0.99f * means[i] * means[i] + 0.01f * gradient * gradient;
    out[i] = weights[i] - 0.001f * mean / (sqrtf(variance) + 1e-8f);
}

// Looks each key up in a hash table with linear probing, in which 0 marks an empty slot.
KERNEL bench_probe(INPUT(unsigned) table, INPUT(unsigned) keys, OUTPUT(int) out, int n, int mask) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned key = keys[i];
    int slot = (key * 2654435761u >> 8) & mask;
    while (table[slot] != 0 && table[slot] != key) slot = (slot + 1) & mask;
    out[i] = table[slot] == key ? slot : -1;
}

// The place of each row's greatest value, with a block for each row.
KERNEL bench_argmax(INPUT(float) in, OUTPUT(int) out, int columns) {
    __shared__ int places[BLOCK];
    int t = threadIdx.x, start = blockIdx.x * columns, best = t;
    for (int i = t + BLOCK; i < columns; i += BLOCK)
        if (in[start + i] > in[start + best]) best = i;
    places[t] = best;
    __syncthreads();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span && in[start + places[t + span]] > in[start + places[t]])
            places[t] = places[t + span];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = places[0];
}

// One generation of Conway's Game of Life, on a torus.
KERNEL bench_life(INPUT(unsigned) in, OUTPUT(unsigned) out, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    unsigned count = 0, own = in[y * side + x];
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            count += in[(y + dy + side) % side * side + (x + dx + side) % side];
    out[y * side + x] = count == 3 || (count == 4 && own);
}

// Expands 4-bit weights, which have a scale for each 32.
KERNEL bench_dequant(INPUT(unsigned) packed, INPUT(float) scales, OUTPUT(float) out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = scales[i / 32] * ((int)(packed[i / 8] >> i % 8 * 4 & 15) - 8);
}

KERNEL bench_empty(OUTPUT(int) out) {}
