// As much of CUDA as prep's kernels use. A warp's 32 threads are coroutines that take turns, each
// running as far as its next barrier.
#include <math.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __shared__ static  // Right for blocks of one warp.
#define __align__(bytes)
#define __half _Float16

static struct { int x, y, z; } gridDim, blockIdx, blockDim, threadIdx;
static int min(int a, int b) { return a < b ? a : b; }
static float rsqrtf(float x) { return 1 / sqrtf(x); }

static ucontext_t scheduler, lanes[32];
static std::function<void()> kernel_call;
static int running_lanes;

static void __syncwarp() { swapcontext(&lanes[threadIdx.x % 32], &scheduler); }

static float __shfl_xor_sync(unsigned, float value, int mask) {
    static float offered[2][32];  // Two rows, as a lane may offer again before the next has read.
    static bool turn[32];
    const int lane = threadIdx.x % 32;
    float* row = offered[turn[lane] = !turn[lane]];
    row[lane] = value;
    __syncwarp();
    return row[lane ^ mask];
}

static void run_warp(int first_thread) {
    static char stacks[32][1 << 16];
    for (int lane = 0; lane < 32; lane++) {
        getcontext(&lanes[lane]);
        lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
        lanes[lane].uc_link = &scheduler;
        makecontext(&lanes[lane], [] { kernel_call(), running_lanes--; }, 0);
    }
    for (running_lanes = 32; running_lanes;) {
        for (int lane = 0; lane < 32; lane++) {
            threadIdx.x = first_thread + lane;
            swapcontext(&scheduler, &lanes[lane]);
        }
    }
}

template <class T> T argument(void* address) {
    if constexpr (std::is_pointer_v<T>) return static_cast<T>(address);
    else return *static_cast<T*>(address);
}

template <class... T, size_t... I>
void call(void (*kernel)(T...), void** args, std::index_sequence<I...>) {
    kernel(argument<T>(args[I])...);
}

// `shape` is the grid's three sizes and then the block's.
template <class... T> void launch(void (*kernel)(T...), int* shape, void** args) {
    kernel_call = [=] { call(kernel, args, std::index_sequence_for<T...>()); };
    gridDim = {shape[0], shape[1], shape[2]};
    blockDim = {shape[3], 1, 1};
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                for (int first = 0; first < blockDim.x; first += 32) run_warp(first);
}

#define LAUNCHER(name) \
    extern "C" void launch_##name(int* shape, void** args) { launch(name, shape, args); }
