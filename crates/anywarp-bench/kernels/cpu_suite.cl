// The kernels of cpu_suite.cu in OpenCL C, statement for statement. Their comments are there.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define INPUT(type) global const type *restrict
#define OUTPUT(type) global type *restrict
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

#define BLOCK 256
#define TILE 16

kernel void bench_saxpy(INPUT(float) x, INPUT(float) y, OUTPUT(float) out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = 2.5f * x[i] + y[i];
}

kernel void bench_stencil(INPUT(float) in, OUTPUT(float) out, int side) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    int i = y * side + x;
    float value = in[i];
    if (x > 0 && y > 0 && x < side - 1 && y < side - 1)
        value = 0.2f * (value + in[i - 1] + in[i + 1] + in[i - side] + in[i + side]);
    out[i] = value;
}

kernel void bench_transpose(INPUT(float) in, OUTPUT(float) out, int side) {
    local float tile[32][33];
    int tx = get_local_id(0), ty = get_local_id(1);
    int left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = in[(top + ty + j) * side + left + tx];
    SYNC();
    for (int j = 0; j < 32; j += 8) out[(left + ty + j) * side + top + tx] = tile[tx][ty + j];
}

kernel void bench_gemm(INPUT(float) a, INPUT(float) b, OUTPUT(float) c, int side) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int tx = get_local_id(0), ty = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        a_tile[ty][tx] = a[row * side + start + tx];
        b_tile[ty][tx] = b[(start + ty) * side + column];
        SYNC();
        for (int k = 0; k < TILE; k++) sum += a_tile[ty][k] * b_tile[k][tx];
        SYNC();
    }
    c[row * side + column] = sum;
}

kernel void bench_softmax(INPUT(float) in, OUTPUT(float) out, int columns) {
    local float peaks[BLOCK], sums[BLOCK];
    int t = get_local_id(0), start = get_group_id(0) * columns;
    float peak = -INFINITY;
    for (int i = t; i < columns; i += BLOCK) peak = fmax(peak, in[start + i]);
    peaks[t] = peak;
    SYNC();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) peaks[t] = fmax(peaks[t], peaks[t + span]);
        SYNC();
    }
    peak = peaks[0];
    float sum = 0;
    for (int i = t; i < columns; i += BLOCK) sum += exp(in[start + i] - peak);
    sums[t] = sum;
    SYNC();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) sums[t] += sums[t + span];
        SYNC();
    }
    for (int i = t; i < columns; i += BLOCK) out[start + i] = exp(in[start + i] - peak) / sums[0];
}

kernel void bench_nbody(INPUT(double) bodies, OUTPUT(double) out, int n) {
    int i = get_global_id(0);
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

kernel void bench_fir(INPUT(float) signal, INPUT(float) taps, OUTPUT(float) out, int n,
                      int tap_count) {
    int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < tap_count; k++) sum += taps[k] * signal[i + k];
    out[i] = sum;
}

kernel void bench_spmv(INPUT(int) starts, INPUT(int) columns, INPUT(float) values, INPUT(float) x,
                       OUTPUT(float) out, int rows) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
    out[row] = sum;
}

kernel void bench_histogram(INPUT(uint) in, OUTPUT(uint) out, int n) {
    local uint bins[BLOCK];
    int t = get_local_id(0);
    bins[t] = 0;
    SYNC();
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        atomic_add(&bins[in[i] % BLOCK], 1u);
    SYNC();
    atomic_add(&out[t], bins[t]);
}

kernel void bench_bitonic(INPUT(uint) in, OUTPUT(uint) out) {
    local uint keys[BLOCK];
    int t = get_local_id(0), i = get_global_id(0);
    keys[t] = in[i];
    SYNC();
    for (int size = 2; size <= BLOCK; size *= 2) {
        for (int stride = size / 2; stride > 0; stride /= 2) {
            int partner = t ^ stride;
            if (partner > t) {
                uint mine = keys[t], theirs = keys[partner];
                if ((mine > theirs) == ((t & size) == 0)) {
                    keys[t] = theirs;
                    keys[partner] = mine;
                }
            }
            SYNC();
        }
    }
    out[i] = keys[t];
}

kernel void bench_scan(INPUT(uint) in, OUTPUT(uint) out) {
    local uint sums[BLOCK];
    int t = get_local_id(0), i = get_global_id(0);
    sums[t] = in[i];
    SYNC();
    for (int offset = 1; offset < BLOCK; offset *= 2) {
        uint earlier = t >= offset ? sums[t - offset] : 0;
        SYNC();
        sums[t] += earlier;
        SYNC();
    }
    out[i] = sums[t];
}

kernel void bench_median(INPUT(float) in, OUTPUT(float) out, int n, int width) {
    int i = get_global_id(0);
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

kernel void bench_search(INPUT(uint) sorted, INPUT(uint) queries, OUTPUT(int) out, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    uint query = queries[i];
    int low = 0, high = n, found = -1;
    while (low < high) {
        int middle = (low + high) / 2;
        uint key = sorted[middle];
        if (key == query) {
            found = middle;
            break;
        }
        if (key < query) low = middle + 1;
        else high = middle;
    }
    out[i] = found;
}

kernel void bench_collatz(OUTPUT(int) out, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    int steps = 0;
    for (ulong value = i + 1; value != 1; steps++)
        value = value % 2 ? 3 * value + 1 : value / 2;
    out[i] = steps;
}

kernel void bench_empty(OUTPUT(int) out) {}

kernel void bench_options(INPUT(float) spots, INPUT(float) strikes, INPUT(float) years,
                          OUTPUT(float) out, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    const float rate = 0.02f, volatility = 0.3f, root_half = 0.70710678f;
    float spread = volatility * sqrt(years[i]);
    float d = (log(spots[i] / strikes[i]) + rate * years[i]) / spread + 0.5f * spread;
    float discounted = strikes[i] * exp(-rate * years[i]);
    out[i] = 0.5f * (spots[i] * (1 + erf(d * root_half)) -
                     discounted * (1 + erf((d - spread) * root_half)));
}

kernel void bench_sobel(INPUT(unsigned char) in, OUTPUT(unsigned char) out, int side) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    int left = max(x - 1, 0), right = min(x + 1, side - 1);
    int above = max(y - 1, 0) * side, row = y * side, below = min(y + 1, side - 1) * side;
    int across = in[above + right] + 2 * in[row + right] + in[below + right] - in[above + left] -
                 2 * in[row + left] - in[below + left];
    int down = in[below + left] + 2 * in[below + x] + in[below + right] - in[above + left] -
               2 * in[above + x] - in[above + right];
    out[row + x] = min((int)(abs(across) + abs(down)) / 4, 255);
}

kernel void bench_dot(INPUT(float) x, INPUT(float) y, OUTPUT(float) out, int n) {
    local float sums[BLOCK];
    int t = get_local_id(0);
    float sum = 0;
    for (int i = get_group_id(0) * BLOCK + t; i < n; i += get_num_groups(0) * BLOCK) sum += x[i] * y[i];
    sums[t] = sum;
    SYNC();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) sums[t] += sums[t + span];
        SYNC();
    }
    if (t == 0) out[get_group_id(0)] = sums[0];
}

kernel void bench_rmsnorm(INPUT(float) in, INPUT(float) gains, OUTPUT(float) out, int columns) {
    local float sums[BLOCK];
    int t = get_local_id(0), start = get_group_id(0) * columns;
    float sum = 0;
    for (int i = t; i < columns; i += BLOCK) sum += in[start + i] * in[start + i];
    sums[t] = sum;
    SYNC();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span) sums[t] += sums[t + span];
        SYNC();
    }
    float scale = rsqrt(sums[0] / columns + 1e-5f);
    for (int i = t; i < columns; i += BLOCK) out[start + i] = in[start + i] * scale * gains[i];
}

kernel void bench_mandelbrot(OUTPUT(int) out, int side, int limit) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    float pixel = 3.0f / side;
    float c_re = fma((float)x, pixel, -2.0f), c_im = fma((float)y, pixel, -1.5f);
    float re = 0, im = 0;
    int steps = 0;
    for (; steps < limit && fma(re, re, im * im) < 4; steps++) {
        float next = fma(re, re, fma(-im, im, c_re));
        im = fma(2 * re, im, c_im);
        re = next;
    }
    out[y * side + x] = steps;
}

kernel void bench_kmeans(INPUT(float) points, INPUT(float) centres, OUTPUT(int) out, int n,
                         int centre_count, int dimensions) {
    int i = get_global_id(0);
    if (i >= n) return;
    float least = INFINITY;
    int nearest = 0;
    for (int centre = 0; centre < centre_count; centre++) {
        float distance = 0;
        for (int axis = 0; axis < dimensions; axis++) {
            float gap = points[i * dimensions + axis] - centres[centre * dimensions + axis];
            distance = fma(gap, gap, distance);
        }
        if (distance < least) {
            least = distance;
            nearest = centre;
        }
    }
    out[i] = nearest;
}

kernel void bench_gelu(INPUT(float) in, INPUT(float) biases, OUTPUT(float) out, int n, int columns) {
    int i = get_global_id(0);
    if (i >= n) return;
    float x = in[i] + biases[i % columns];
    out[i] = 0.5f * x * (1 + tanh(0.79788456f * (x + 0.044715f * x * x * x)));
}

kernel void bench_embedding(INPUT(int) tokens, INPUT(float) table, OUTPUT(float) out, int n, int width) {
    int i = get_global_id(0);
    if (i < n) out[i] = table[tokens[i / width] * width + i % width];
}

kernel void bench_resize(INPUT(float) in, OUTPUT(float) out, int side) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    float u = x * 0.625f, v = y * 0.625f;
    int left = (int)u, top = (int)v, i = top * side + left;
    float upper = in[i] + (u - left) * (in[i + 1] - in[i]);
    float lower = in[i + side] + (u - left) * (in[i + side + 1] - in[i + side]);
    out[y * side + x] = upper + (v - top) * (lower - upper);
}

kernel void bench_montecarlo(INPUT(unsigned) seeds, OUTPUT(unsigned) out, int n, int samples) {
    int i = get_global_id(0);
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

kernel void bench_conv(INPUT(float) in, INPUT(float) weights, OUTPUT(float) out, int side, int channels) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    float sum = 0;
    for (int channel = 0; channel < channels; channel++)
        for (int dy = 0; dy < 3; dy++)
            for (int dx = 0; dx < 3; dx++)
                sum += weights[channel * 9 + dy * 3 + dx] *
                       in[(channel * (side + 2) + y + dy) * (side + 2) + x + dx];
    out[y * side + x] = fmax(sum, 0.0f);
}

kernel void bench_matvec(INPUT(float) matrix, INPUT(float) x, OUTPUT(float) out, int rows, int columns) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int column = 0; column < columns; column++) sum += matrix[column * rows + row] * x[column];
    out[row] = sum;
}

kernel void bench_rope(INPUT(float) in, OUTPUT(float) out, int pairs, int head_pairs, int positions) {
    int i = get_global_id(0);
    if (i >= pairs) return;
    float angle = i / head_pairs % positions * exp(-9.2f * (i % head_pairs) / head_pairs);
    float c = cos(angle), s = sin(angle);
    out[2 * i] = in[2 * i] * c - in[2 * i + 1] * s;
    out[2 * i + 1] = in[2 * i] * s + in[2 * i + 1] * c;
}

kernel void bench_grey(INPUT(unsigned char) in, OUTPUT(unsigned char) out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = (77 * in[3 * i] + 150 * in[3 * i + 1] + 29 * in[3 * i + 2]) >> 8;
}

kernel void bench_pool(INPUT(float) in, OUTPUT(float) out, int side) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    int upper = 4 * y * side + 2 * x, lower = upper + 2 * side;
    out[y * side + x] = fmax(fmax(in[upper], in[upper + 1]), fmax(in[lower], in[lower + 1]));
}

kernel void bench_adam(INPUT(float) weights, INPUT(float) gradients, INPUT(float) means,
                  OUTPUT(float) out, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    float gradient = gradients[i];
    float mean = 0.9f * means[i] + 0.1f * gradient;
    float variance = 0.99f * means[i] * means[i] + 0.01f * gradient * gradient;
    out[i] = weights[i] - 0.001f * mean / (sqrt(variance) + 1e-8f);
}

kernel void bench_probe(INPUT(unsigned) table, INPUT(unsigned) keys, OUTPUT(int) out, int n, int mask) {
    int i = get_global_id(0);
    if (i >= n) return;
    unsigned key = keys[i];
    int slot = (key * 2654435761u >> 8) & mask;
    while (table[slot] != 0 && table[slot] != key) slot = (slot + 1) & mask;
    out[i] = table[slot] == key ? slot : -1;
}

kernel void bench_argmax(INPUT(float) in, OUTPUT(int) out, int columns) {
    local int places[BLOCK];
    int t = get_local_id(0), start = get_group_id(0) * columns, best = t;
    for (int i = t + BLOCK; i < columns; i += BLOCK)
        if (in[start + i] > in[start + best]) best = i;
    places[t] = best;
    SYNC();
    for (int span = BLOCK / 2; span > 0; span /= 2) {
        if (t < span && in[start + places[t + span]] > in[start + places[t]])
            places[t] = places[t + span];
        SYNC();
    }
    if (t == 0) out[get_group_id(0)] = places[0];
}

kernel void bench_life(INPUT(unsigned) in, OUTPUT(unsigned) out, int side) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= side || y >= side) return;
    unsigned count = 0, own = in[y * side + x];
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            count += in[(y + dy + side) % side * side + (x + dx + side) % side];
    out[y * side + x] = count == 3 || (count == 4 && own);
}

kernel void bench_dequant(INPUT(unsigned) packed, INPUT(float) scales, OUTPUT(float) out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = scales[i / 32] * ((int)(packed[i / 8] >> i % 8 * 4 & 15) - 8);
}
