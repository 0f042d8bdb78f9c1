// What lies between the matrix products. gpu_steps.py defines `real` (float or __half) and the
// model's sizes above this text. Only storage is `real`: the arithmetic is always in float.

constexpr int WARP = 32;

// PACK neighbouring numbers, which one instruction loads or stores.
struct alignas(PACK * sizeof(real)) Pack {
    real at[PACK];
};

__device__ inline void load(float* to, const real* from) {
    const Pack pack = *reinterpret_cast<const Pack*>(from);
    for (int i = 0; i < PACK; i++) to[i] = float(pack.at[i]);
}

__device__ inline void store(real* to, const float* from) {
    Pack pack;
    for (int i = 0; i < PACK; i++) pack.at[i] = real(from[i]);
    *reinterpret_cast<Pack*>(to) = pack;
}

__device__ inline void add(float* to, const real* from) {
    float term[PACK];
    load(term, from);
    for (int i = 0; i < PACK; i++) to[i] += term[i];
}

__device__ inline float warp_sum(float value) {
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

__device__ inline long long thread_index() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// A thread per token and head. A warp's tokens are neighbours, so they mostly read the same keys
// and values at the same time. The softmax is a running one, and no score is ever stored.
extern "C" __global__ void attend(int rows, const real* qkv, const real* query_bias,
                                  const int* start, const int* end, real* context) {
    const long long row = thread_index();
    const int head = blockIdx.y * HEAD_WIDTH;
    if (row >= rows) return;

    float query[HEAD_WIDTH], sum[HEAD_WIDTH] = {}, part[PACK];
#pragma unroll
    for (int d = 0; d < HEAD_WIDTH; d += PACK) {
        load(query + d, qkv + row * 3 * WIDTH + head + d);
        add(query + d, query_bias + head + d);
    }

    float highest = -3e38f, total = 0;
    for (long long other = start[row], last = end[row]; other < last; other++) {
        const real* key = qkv + (other * 3 + 1) * WIDTH + head;
        float score = 0;
#pragma unroll
        for (int d = 0; d < HEAD_WIDTH; d += PACK) {
            load(part, key + d);
            for (int i = 0; i < PACK; i++) score += query[d + i] * part[i];
        }
        score *= rsqrtf(HEAD_WIDTH);
        if (score > highest) {
            const float fade = expf(highest - score);
#pragma unroll
            for (int d = 0; d < HEAD_WIDTH; d++) sum[d] *= fade;
            total *= fade;
            highest = score;
        }
        const float weight = expf(score - highest);
        total += weight;
#pragma unroll
        for (int d = 0; d < HEAD_WIDTH; d += PACK) {
            load(part, key + WIDTH + d);
            for (int i = 0; i < PACK; i++) sum[d + i] += weight * part[i];
        }
    }

    const float share = 1 / total;
#pragma unroll
    for (int d = 0; d < HEAD_WIDTH; d += PACK) {
        for (int i = 0; i < PACK; i++) part[i] = sum[d + i] * share;
        store(context + row * WIDTH + head + d, part);
    }
}

// A warp per row, which it holds in registers between the passes.
extern "C" __global__ void add_norm(int rows, real* x, const real* residual, const real* bias,
                                    const real* gain, const real* shift) {
    constexpr int STRIDE = WARP * PACK, TURNS = (WIDTH + STRIDE - 1) / STRIDE;
    const long long row = thread_index() / WARP;
    const int first = threadIdx.x % WARP * PACK;
    if (row >= rows) return;

    float held[TURNS][PACK], sum = 0, squares = 0;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int column = first + turn * STRIDE;
        if (column >= WIDTH) continue;
        load(held[turn], x + row * WIDTH + column);
        add(held[turn], residual + row * WIDTH + column);
        add(held[turn], bias + column);
        for (int i = 0; i < PACK; i++) sum += held[turn][i];
    }

    const float mean = warp_sum(sum) / WIDTH;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        if (first + turn * STRIDE >= WIDTH) continue;
        for (int i = 0; i < PACK; i++) squares += (held[turn][i] - mean) * (held[turn][i] - mean);
    }

    const float scale = rsqrtf(warp_sum(squares) / WIDTH + float(EPSILON));
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        const int column = first + turn * STRIDE;
        if (column >= WIDTH) continue;
        float out[PACK];
        load(out, gain + column);
        for (int i = 0; i < PACK; i++) out[i] *= (held[turn][i] - mean) * scale;
        add(out, shift + column);
        store(x + row * WIDTH + column, out);
    }
}

// A thread per pack.
extern "C" __global__ void add_gelu(int rows, real* x, const real* bias) {
    const long long index = thread_index() * PACK;
    if (index >= (long long)rows * INNER_WIDTH) return;

    float value[PACK];
    load(value, x + index);
    add(value, bias + index % INNER_WIDTH);
    for (int i = 0; i < PACK; i++) value[i] *= 0.5f + 0.5f * erff(value[i] * 0.70710678f);
    store(x + index, value);
}
