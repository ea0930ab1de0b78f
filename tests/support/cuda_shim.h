// Runs CUDA kernel source on the host: one block at a time, each thread a fibre that yields at barriers.
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Index { unsigned x, y; };
static Index threadIdx, blockIdx, blockDim, gridDim;

struct alignas(16) float4 { float x, y, z, w; };
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int __clz(unsigned bits) { return __builtin_clz(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned atomicAdd(unsigned* at, unsigned amount) { return (*at += amount) - amount; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

// Kernels read images through `__ldg`. A test may name the images' bytes here, and then see how they were read.
// A guard page would not do: an aligned word that ends past a buffer never crosses into another page.
struct Loads {
    size_t images[2][2];  // the start and end of each; none is watched while the first start is 0
    size_t bytes, words, strays;
};
extern "C" { Loads shim_loads; }

template <typename T>
T __ldg(const T* pointer) {
    const size_t address = reinterpret_cast<size_t>(pointer);
    if (address % sizeof(T)) fputs("a kernel made a misaligned load\n", stderr), abort();
    if (!shim_loads.images[0][0]) return *pointer;
    ++(sizeof(T) == 1 ? shim_loads.bytes : shim_loads.words);
    for (const auto& [start, end] : shim_loads.images)
        if (address >= start && address + sizeof(T) <= end) return *pointer;
    return ++shim_loads.strays, 0;
}

inline float half_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                      : ldexpf(exponent ? fraction + 1024 : fraction, max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

inline unsigned short float_to_half(float value) {
    if (value != value) return 0x7e00;
    const float size = fminf(fabsf(value), 65536.0f);
    const int exponent = size ? max(ilogbf(size), -14) : -14;
    return (signbit(value) ? 0x8000 : 0) | (((exponent + 14) << 10) + int(nearbyintf(ldexpf(size, 10 - exponent))));
}

namespace shim {
constexpr int MAX_THREADS = 1024, STACK_BYTES = 1 << 16;
struct Fibre { jmp_buf resume; bool made, running; };
struct Barrier { unsigned arrived, generation; };
static Fibre fibres[MAX_THREADS];
static Barrier block_barrier, warp_barriers[MAX_THREADS / 32];
static unsigned lane_values[MAX_THREADS];
static jmp_buf scheduler;
static void (*body)();

__attribute__((noinline)) static void yield() {
    if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void fibre_main() {
    for (;;) body(), fibres[threadIdx.x].running = false, yield();
}

__attribute__((noinline)) static void step(Fibre& fibre) {
    if (_setjmp(scheduler)) return;
    if (fibre.made) _longjmp(fibre.resume, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fibre_main, 0);
    fibre.made = true;
    setcontext(&context);
}

static void meet(Barrier& barrier, unsigned threads) {
    const volatile unsigned& generation = barrier.generation;
    const unsigned mine = generation;
    if (++barrier.arrived == threads) barrier.arrived = 0, ++barrier.generation;
    while (generation == mine) yield();
}

template <typename Read>
unsigned exchange(unsigned value, Read read) {
    lane_values[threadIdx.x] = value;
    meet(warp_barriers[threadIdx.x / 32], 32);
    const unsigned result = read(lane_values + threadIdx.x / 32 * 32);
    meet(warp_barriers[threadIdx.x / 32], 32);
    return result;
}

// Blocks and threads run last first, so that no kernel passes by relying on their order.
static void run(unsigned columns, unsigned rows, unsigned threads) {
    gridDim = {columns, rows}, blockDim = {threads, 1};
    for (unsigned block = columns * rows; block--;) {
        blockIdx = {block % columns, block / columns};
        for (unsigned t = 0; t < threads; ++t) fibres[t].running = true;
        for (bool busy = true; std::exchange(busy, false);)
            for (unsigned t = threads; t--;)
                if (fibres[t].running) threadIdx = {t, 0}, step(fibres[t]), busy = true;
    }
}

static void** arguments;

template <typename... Types, size_t... I>
void unpack(void (*kernel)(Types...), std::index_sequence<I...>) { kernel(*static_cast<Types*>(arguments[I])...); }

template <typename... Types>
void call(void (*kernel)(Types...)) { unpack(kernel, std::index_sequence_for<Types...>()); }
}  // namespace shim

inline void __syncthreads() { shim::meet(shim::block_barrier, blockDim.x); }

inline unsigned __shfl_sync(unsigned, unsigned value, int lane) {
    return shim::exchange(value, [=](unsigned* lanes) { return lanes[lane]; });
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    return shim::exchange(vote, [](unsigned* lanes) {
        unsigned votes = 0;
        for (int lane = 0; lane < 32; ++lane) votes |= lanes[lane] << lane;
        return votes;
    });
}

#define EXPORT(kernel)                                                                                     \
    extern "C" void launch_##kernel(unsigned columns, unsigned rows, unsigned threads, void** arguments) { \
        shim::arguments = arguments, shim::body = [] { shim::call(kernel); };                              \
        shim::run(columns, rows, threads);                                                                 \
    }
