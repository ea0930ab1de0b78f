// Find the blob in each square of an image, and cut a crop round it. track_crops.py explains the arithmetic.
// A block takes one square, and each thread one pixel of its crop: a warp is a row.
// The whole block must call each function that uses shared memory. Each ends with a barrier, so it may be called again.

#include "component.cuh"

constexpr int CROP = 32, THREADS = CROP * CROP, BLOB_VALUES = 4;
constexpr int MAX_SAMPLES = 104;  // along an axis: at most three for each of CROP + 1 pixels, and the ends
constexpr float MAX_PX = 1e9f;

struct Job {
    Bytes image;
    const float* squares;
    float* out;
    int width, height;
};

struct Blob {
    float x, y, span, contrast;
};

__device__ inline int own_column() { return threadIdx.x % CROP; }
__device__ inline int own_row() { return threadIdx.x / CROP; }
__device__ inline float squared(float value) { return value * value; }

// Along one axis: the `count` samples that are read, `step` pixels apart from `start`, and a crop pixel's weights.
struct Axis {
    float radius, position;
    int start, step, count;
    int first, end;  // the samples that may have a weight

    __device__ Axis(float centre, float side, int length, int pixel) {
        const float scale = side / CROP;
        // In FP64, as in the reference: a different rounding could move `start`, and so every sample.
        const float origin = centre - 0.5 - (double(side) - scale) / 2;
        const auto locate = [=](int index) { return fminf(fmaxf(index * scale + origin, 0.0f), length - 1.0f); };
        radius = fmaxf(scale, 1.0f);
        position = locate(pixel);
        start = max(int(locate(0) - radius), 0);
        step = max(int(ceilf(scale / 3)), 1);
        count = min((min(int(locate(CROP - 1) + radius), length - 1) - start) / step + 1, MAX_SAMPLES);
        first = max(int((position - radius - start) / step), 0);
        end = min(int((position + radius - start) / step) + 1, count);
    }
    __device__ int at(int sample) const { return start + sample * step; }
    __device__ float weight(int sample) const { return fmaxf(radius - fabsf(position - at(sample)), 0.0f); }
};

// This thread's pixel of a square's crop. Each sample is read from the image once.
__device__ inline float crop(const Component& levels, const Job& job, float x, float y, float side) {
    __shared__ unsigned char samples[MAX_SAMPLES][MAX_SAMPLES];
    const Axis across(x, side, job.width, own_column()), down(y, side, job.height, own_row());
    for (int row = own_row(); row < down.count; row += CROP)
        for (int column = own_column(); column < across.count; column += CROP)
            samples[row][column] = levels.at(job.image, across.at(column), down.at(row));
    __syncthreads();
    float total = 0, weights = 0;
    for (int row = down.first; row < down.end; ++row)
        for (int column = across.first; column < across.end; ++column) {
            const float weight = down.weight(row) * across.weight(column);
            total += weight * samples[row][column];
            weights += weight;
        }
    __syncthreads();
    return total / weights;
}

// Blur the block's values along one axis. Neighbours on it are `pitch` threads apart, and this one is at `place`.
__device__ inline float blur_axis(float value, float radius, int place, int pitch) {
    __shared__ float values[THREADS], taps[CROP];
    values[threadIdx.x] = value;
    if (threadIdx.x < CROP) taps[threadIdx.x] = expf(-squared(threadIdx.x / radius));
    __syncthreads();
    float total = 0, weights = 0;
    for (int other = 0; other < CROP; ++other) {
        const float weight = taps[abs(other - place)];
        total += weight * values[int(threadIdx.x) + (other - place) * pitch];
        weights += weight;
    }
    __syncthreads();
    return total / weights;
}

__device__ inline float blur(float value, float radius) {
    return blur_axis(blur_axis(value, radius, own_row(), CROP), radius, own_column(), 1);
}

// Combine the block's values. Every thread gets the same bits, so all agree on where the blob is.
template <typename Combine>
__device__ float reduce(float value, Combine combine) {
    __shared__ float rows[CROP];
    for (int reach = 1; reach < CROP; reach *= 2)
        value = combine(value, __uint_as_float(__shfl_sync(~0u, __float_as_uint(value), own_column() ^ reach)));
    if (own_column() == 0) rows[own_row()] = value;
    __syncthreads();
    float result = rows[0];
    for (int row = 1; row < CROP; ++row) result = combine(result, rows[row]);
    __syncthreads();
    return result;
}

__device__ inline float sum(float value) {
    return reduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float highest(float value) {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

// The blob in a crop, in the crop's pixels from its centre.
__device__ inline Blob find_blob(float pixel) {
    const float narrow = blur(pixel, 1), wide = blur(pixel, 9), contrast = fabsf(narrow - wide);
    const float x = own_column() - (CROP - 1) / 2.0f, y = own_row() - (CROP - 1) / 2.0f;
    Blob blob = {};
    float share = 0;
    for (int radius = 8; radius <= 10; radius += 2) {
        const float weighted = contrast * expf(-(squared(x - blob.x) + squared(y - blob.y)) / squared(radius));
        blob.contrast = highest(weighted);
        const float mass = fmaxf(weighted - 0.3f * blob.contrast, 0.0f) + 1e-6f;
        share = mass / sum(mass);
        blob.x = sum(share * x);
        blob.y = sum(share * y);
    }
    const float variance_x = sum(share * squared(x - blob.x)), variance_y = sum(share * squared(y - blob.y));
    blob.span = 4 * sqrtf(fmaxf(fmaxf(variance_x, variance_y), 0.1f));
    return blob;
}

extern "C" __global__ void __launch_bounds__(THREADS) track_crops(const Component levels, const Job job) {
    __shared__ float square[3];  // read once, since the list may lie in uncached memory
    if (threadIdx.x < 3) square[threadIdx.x] = job.squares[3 * blockIdx.x + threadIdx.x];
    __syncthreads();
    const float x = square[0], y = square[1], side = square[2], scale = side / CROP;

    const float nan = __uint_as_float(0x7fc00000);
    Blob blob = {nan, nan, nan, nan};
    float pixel = nan;
    if (fabsf(x) <= MAX_PX && fabsf(y) <= MAX_PX && side > 0 && side <= MAX_PX) {  // alike for the whole block
        blob = find_blob(crop(levels, job, x, y, side));
        blob = {x + blob.x * scale, y + blob.y * scale, blob.span * scale, blob.contrast};
        pixel = crop(levels, job, blob.x, blob.y, side);
    }
    float* out = job.out + size_t(blockIdx.x) * (BLOB_VALUES + THREADS);
    if (threadIdx.x == 0) out[0] = blob.x, out[1] = blob.y, out[2] = blob.span, out[3] = blob.contrast;
    out[BLOB_VALUES + threadIdx.x] = pixel;
}
