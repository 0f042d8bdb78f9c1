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

// A block is one warp. It takes one head of one sequence, 32 queries at a time, a query per thread.
// Keys and values pass through shared memory a tile at a time, so that their loads overlap. The
// softmax is a running one, and no score is ever stored.
extern "C" __global__ void attend(const real* qkv, const real* query_bias, const int* bounds,
                                  real* context) {
    constexpr int TILE = 16, PACKS = HEAD_WIDTH / PACK;
    __shared__ __align__(16) float keys[TILE][HEAD_WIDTH], values[TILE][HEAD_WIDTH];
    const int head = blockIdx.y * HEAD_WIDTH, length = bounds[blockIdx.x + 1] - bounds[blockIdx.x];
    qkv += (long long)bounds[blockIdx.x] * 3 * WIDTH + head;
    context += (long long)bounds[blockIdx.x] * WIDTH + head;

    for (int first = blockIdx.z * WARP; first < length; first += gridDim.z * WARP) {
        // Threads past the end still help to load, and repeat the last query.
        const int row = min(first + (int)threadIdx.x, length - 1);
        float query[HEAD_WIDTH], sum[HEAD_WIDTH] = {}, highest = -3e38f, total = 0;
#pragma unroll
        for (int d = 0; d < HEAD_WIDTH; d += PACK) {
            load(query + d, qkv + row * 3 * WIDTH + d);
            add(query + d, query_bias + head + d);
        }

        for (int tile = 0; tile < length; tile += TILE) {
            __syncwarp();
#pragma unroll
            for (int turn = 0; turn < TILE * PACKS; turn += WARP) {
                const int pack = turn + threadIdx.x, n = pack / PACKS, d = pack % PACKS * PACK;
                if (pack >= TILE * PACKS) continue;
                const real* token = qkv + min(tile + n, length - 1) * 3 * WIDTH + d;
                load(keys[n] + d, token + WIDTH);
                load(values[n] + d, token + 2 * WIDTH);
            }
            __syncwarp();

            for (int n = 0; n < min(TILE, length - tile); n++) {
                float dot[4] = {};  // Four chains of additions that need not wait for each other.
#pragma unroll
                for (int d = 0; d < HEAD_WIDTH; d++) dot[d % 4] += query[d] * keys[n][d];
                const float score = (dot[0] + dot[1] + dot[2] + dot[3]) * rsqrtf(HEAD_WIDTH);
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
                for (int d = 0; d < HEAD_WIDTH; d++) sum[d] += weight * values[n][d];
            }
        }

        if (first + threadIdx.x >= length) continue;
        const float share = 1 / total;
#pragma unroll
        for (int d = 0; d < HEAD_WIDTH; d += PACK) {
            for (int i = 0; i < PACK; i++) sum[d + i] *= share;
            store(context + row * WIDTH + d, sum + d);
        }
    }
}

// A warp per row, which it holds in registers between the passes.
extern "C" __global__ void add_norm(int rows, real* x, const real* residual, const real* bias,
                                    const real* norm_weight, const real* norm_bias) {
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
        load(out, norm_weight + column);
        for (int i = 0; i < PACK; i++) out[i] *= (held[turn][i] - mean) * scale;
        add(out, norm_bias + column);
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
