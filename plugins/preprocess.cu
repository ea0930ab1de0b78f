// Fill a model's planar input from regions of an image: sample, convert and normalise in one pass.
// CHANNELS are written, from the image's first COMPONENTS.
// Each thread makes a patch of RUN by ROWS pixels. A warp's patches lie side by side, and a block's warps are stacked.

#include "component.cuh"
#include "element.cuh"

constexpr int THREADS = 256, WARP = 32, RUN = 4;

struct Channel {
    float weights[3], bias, low, high, padding;
};

struct Source {
    Component components[3];
    Channel channels[3];
};

struct alignas(16) Rect {
    int x, y, width, height;
};

struct Job {
    Bytes image;
    const Rect* rects;  // two for each of the `count` regions: its source, then its target
    Element* out;
    int count, width, height;
};

struct Pixel {
    float at[3];
};

struct alignas(RUN * sizeof(Element)) Run {
    Element at[RUN];
};

typedef Pixel Patch[ROWS][RUN];

__device__ inline Pixel convert(const Source& source, const Pixel& samples) {
    Pixel pixel;
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
        const Channel& channel = source.channels[c];
        float value = channel.bias;
#pragma unroll
        for (int k = 0; k < COMPONENTS; ++k) value += channel.weights[k] * samples.at[k];
        pixel.at[c] = fminf(fmaxf(value, channel.low), channel.high);
    }
    return pixel;
}

// The two source positions that a target position lies between, with pixel centres aligned.
struct Span {
    int first, second;
    float share;
    __device__ Span(int position, int from_start, int from_size, int to_size) {
        const int numerator = max((2 * position + 1) * from_size - to_size, 0);
        first = from_start + numerator / (2 * to_size);
        second = min(first + 1, from_start + from_size - 1);
        share = float(numerator % (2 * to_size)) / float(2 * to_size);
    }
    __device__ float mix(float a, float b) const { return a + share * (b - a); }
};

__device__ inline Pixel interpolate(const Source& source, Bytes image, const Span& across, const Span& down) {
    Pixel samples;
#pragma unroll
    for (int k = 0; k < COMPONENTS; ++k) {
        const Component& c = source.components[k];
        const auto line = [&](int y) { return across.mix(c.at(image, across.first, y), c.at(image, across.second, y)); };
        samples.at[k] = down.mix(line(down.first), line(down.second));
    }
    return samples;
}

// Read component K of a patch in words. With SHARED = 2, the next component is interleaved with it, and is read too.
template <int K, int SHARED>
__device__ void read_words(const Source& source, Bytes image, int x, int y, Patch& patch) {
    const Component& c = source.components[K];
    const int count = c.offset(x + RUN - 1, y) - c.offset(x, y) + SHARED;
    unsigned long long bytes = 0;
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        const int offset = c.offset(x, y + row);
        // Two rows of pixels may share a row of chroma.
        if (row == 0 || offset != c.offset(x, y + row - 1)) bytes = load_bytes(image + offset, count);
#pragma unroll
        for (int n = 0; n < RUN * SHARED; ++n) {
            const int column = n / SHARED, k = n % SHARED;
            patch[row][column].at[K + k] = byte_of(bytes, c.offset(x + column, y) - c.offset(x, y) + k);
        }
    }
}

// Read the samples of the patch at (x, y) of the image: in words if the format is planar or NV12, else in bytes.
__device__ inline void read_patch(const Source& source, Bytes image, int x, int y, Patch& patch) {
    const Component* c = source.components;
    bool has_words = c[0].step == 1;
#pragma unroll
    for (int k = 0; k < COMPONENTS; ++k) has_words &= c[k].has_words(image, x, y, RUN, ROWS);
    if (!has_words) {
#pragma unroll
        for (int n = 0; n < ROWS * RUN; ++n)
#pragma unroll
            for (int k = 0; k < COMPONENTS; ++k) patch[n / RUN][n % RUN].at[k] = c[k].at(image, x + n % RUN, y + n / RUN);
        return;
    }
    read_words<0, 1>(source, image, x, y, patch);
    if (COMPONENTS == 1) return;
    if (c[1].step == 2) {
        read_words<1, 2>(source, image, x, y, patch);
    } else {
        read_words<1, 1>(source, image, x, y, patch);
        read_words<2, 1>(source, image, x, y, patch);
    }
}

__device__ inline Element* address(const Job& job, int channel, int x, int y) {
    return job.out + (size_t(channel) * job.height + y) * job.width + x;
}

__device__ inline void write_pixel(const Job& job, int x, int y, const Pixel& pixel) {
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) *address(job, c, x, y) = narrow(pixel.at[c]);
}

// Convert a patch's samples, and write them: a run at a time if the output's rows are aligned.
__device__ inline void write_patch(const Source& source, const Job& job, int x, int y, const Patch& patch) {
    const bool is_aligned = job.width % RUN == 0 && reinterpret_cast<size_t>(job.out) % sizeof(Run) == 0;
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        Pixel p[RUN];
#pragma unroll
        for (int n = 0; n < RUN; ++n) p[n] = convert(source, patch[row][n]);
        if (is_aligned) {
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c)
                *reinterpret_cast<Run*>(address(job, c, x, y + row)) =
                    Run{{narrow(p[0].at[c]), narrow(p[1].at[c]), narrow(p[2].at[c]), narrow(p[3].at[c])}};
        } else {
#pragma unroll
            for (int n = 0; n < RUN; ++n) write_pixel(job, x + n, y + row, p[n]);
        }
    }
}

// Write what a region covers of the patch at (x, y) of the output. Return a bit for each of those pixels.
__device__ inline unsigned fill(const Source& source, const Job& job, const Rect& from, const Rect& to, int x, int y) {
    const int left = max(x, to.x), right = min(min(x + RUN, job.width), to.x + to.width);
    const int top = max(y, to.y), bottom = min(min(y + ROWS, job.height), to.y + to.height);
    if (left >= right || top >= bottom) return 0;

    // Nearly all patches lie inside one unscaled region.
    if (right - left == RUN && bottom - top == ROWS && from.width == to.width && from.height == to.height) {
        Patch patch;
        read_patch(source, job.image, from.x + x - to.x, from.y + y - to.y, patch);
        write_patch(source, job, x, y, patch);
        return ~0u;
    }
    unsigned filled = 0;
    for (int row = top; row < bottom; ++row)
        for (int column = left; column < right; ++column) {
            const Span across(column - to.x, from.x, from.width, to.width), down(row - to.y, from.y, from.height, to.height);
            write_pixel(job, column, row, convert(source, interpolate(source, job.image, across, down)));
            filled |= 1u << ((row - y) * RUN + column - x);
        }
    return filled;
}

extern "C" __global__ void __launch_bounds__(THREADS) preprocess(const Source source, const Job job) {
    const int x = (blockIdx.x * WARP + threadIdx.x % WARP) * RUN;
    const int y = (blockIdx.y * (THREADS / WARP) + threadIdx.x / WARP) * ROWS;

    // The regions may lie in uncached memory, so the block reads each once, in batches.
    __shared__ Rect rects[THREADS];
    unsigned filled = 0;
    for (int first = 0; first < 2 * job.count; first += THREADS) {
        const int batch = min(2 * job.count - first, THREADS);
        if (int(threadIdx.x) < batch) rects[threadIdx.x] = job.rects[first + threadIdx.x];
        __syncthreads();
        for (int i = 0; i < batch && filled != ~0u; i += 2) filled |= fill(source, job, rects[i], rects[i + 1], x, y);
        __syncthreads();
    }
    if (filled == ~0u) return;

    const Pixel padding = {{source.channels[0].padding, source.channels[1].padding, source.channels[2].padding}};
    for (int n = 0; n < ROWS * RUN; ++n) {
        const int column = x + n % RUN, row = y + n / RUN;
        if (!(filled >> n & 1) && column < job.width && row < job.height) write_pixel(job, column, row, padding);
    }
}
