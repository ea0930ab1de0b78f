// Fill a model's planar FP32 input from regions of an image: sample, convert and normalise in one pass.
// CHANNELS are written, from the image's first COMPONENTS. Each thread makes RUN by ROWS pixels.

#include "component.cuh"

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

struct Region {
    Rect from, to;
};

struct Pixel {
    float at[3];
};

constexpr int RUN = 4;

__device__ inline float sample(const Component& c, int x, int y) { return c.at(x, y); }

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

__device__ inline bool covers(const Rect& r, int x, int y, int width, int height) {
    return x >= r.x && x + width <= r.x + r.width && y >= r.y && y + height <= r.y + r.height;
}

__device__ inline Pixel any_pixel(const Source& source, const Region* regions, int count, int x, int y) {
    Pixel pixel;
    for (int i = 0; i < count; ++i) {
        const Rect to = regions[i].to;
        if (!covers(to, x, y, 1, 1)) continue;
        const Rect from = regions[i].from;
        const Span across(x - to.x, from.x, from.width, to.width), down(y - to.y, from.y, from.height, to.height);
#pragma unroll
        for (int k = 0; k < COMPONENTS; ++k) {
            const Component& c = source.components[k];
            pixel.at[k] = down.mix(across.mix(sample(c, across.first, down.first), sample(c, across.second, down.first)),
                                   across.mix(sample(c, across.first, down.second), sample(c, across.second, down.second)));
        }
        return convert(source, pixel);
    }
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) pixel.at[c] = source.channels[c].padding;
    return pixel;
}

extern "C" __global__ void preprocess(const Source source, const Region* __restrict__ regions, int count,
                                      float* __restrict__ out, int width, int height) {
    const int x = (blockIdx.x * blockDim.x + threadIdx.x) * RUN, y = blockIdx.y * ROWS;
    if (x >= width) return;
    const size_t plane = size_t(width) * height;

    // Nearly all threads lie inside one unscaled region: they issue every load first, then store 16 bytes at a time.
    for (int i = 0; i < count && width % RUN == 0; ++i) {
        const Rect from = regions[i].from, to = regions[i].to;
        if (from.width != to.width || from.height != to.height || !covers(to, x, y, RUN, ROWS)) continue;
        Pixel pixels[ROWS][RUN];
#pragma unroll
        for (int n = 0; n < ROWS * RUN; ++n)
#pragma unroll
            for (int k = 0; k < COMPONENTS; ++k)
                pixels[n / RUN][n % RUN].at[k] =
                    sample(source.components[k], from.x + x - to.x + n % RUN, from.y + y - to.y + n / RUN);
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            Pixel* p = pixels[row];
#pragma unroll
            for (int n = 0; n < RUN; ++n) p[n] = convert(source, p[n]);
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c)
                *reinterpret_cast<float4*>(out + c * plane + size_t(y + row) * width + x) =
                    make_float4(p[0].at[c], p[1].at[c], p[2].at[c], p[3].at[c]);
        }
        return;
    }

    // Scaled regions, edges and padding.
    for (int row = y; row < min(y + ROWS, height); ++row)
        for (int column = x; column < min(x + RUN, width); ++column) {
            const Pixel pixel = any_pixel(source, regions, count, column, row);
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c) out[c * plane + size_t(row) * width + column] = pixel.at[c];
        }
}
