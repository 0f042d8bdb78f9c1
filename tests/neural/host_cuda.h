// As much of CUDA as prep's kernels use. A warp's 32 threads are coroutines that take turns, each
// running as far as its next shuffle.
#include <math.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#ifdef __FLT16_MAX__
using __half = _Float16;
#endif

static struct { int x, y; } blockIdx, blockDim, threadIdx;
static float rsqrtf(float x) { return 1 / sqrtf(x); }

static ucontext_t scheduler, lanes[32];
static std::function<void()> kernel_call;
static int running_lanes;

static float __shfl_xor_sync(unsigned, float value, int mask) {
    static float offered[32];
    const int lane = threadIdx.x % 32;
    offered[lane] = value;
    swapcontext(&lanes[lane], &scheduler);  // Until all have written.
    value = offered[lane ^ mask];
    swapcontext(&lanes[lane], &scheduler);  // Until all have read.
    return value;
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

template <class... T> void launch(void (*kernel)(T...), int nx, int ny, int threads, void** args) {
    kernel_call = [=] { call(kernel, args, std::index_sequence_for<T...>()); };
    blockDim.x = threads;
    for (blockIdx.y = 0; blockIdx.y < ny; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < nx; blockIdx.x++)
            for (int first = 0; first < threads; first += 32) run_warp(first);
}

#define LAUNCHER(name)                                                        \
    extern "C" void launch_##name(int nx, int ny, int threads, void** args) { \
        launch(name, nx, ny, threads, args);                                  \
    }
