// One of an image's Y, U, V or R, G, B components, and how to read its samples.
// A Jetson's GPU does not cache the page-locked memory that frames lie in, so a byte costs as much as a word.
#pragma once

typedef const unsigned char* Bytes;

constexpr int WORD = 4;

// How far an address lies past the start of its aligned word.
__device__ inline int skew(Bytes address) { return reinterpret_cast<size_t>(address) % WORD; }

// Load 1 to 8 bytes from any address, the first in the lowest bits. Only aligned words that hold one of them are read.
__device__ inline unsigned long long load_bytes(Bytes first, int count) {
    const int lead = skew(first);
    const unsigned* words = reinterpret_cast<const unsigned*>(first - lead);
    const unsigned low = __ldg(words);
    const unsigned middle = lead + count > WORD ? __ldg(words + 1) : 0;
    const unsigned high = lead + count > 2 * WORD ? __ldg(words + 2) : 0;
    const unsigned long long upper = __funnelshift_r(middle, high, 8 * lead);
    return upper << 32 | __funnelshift_r(low, middle, 8 * lead);
}

__device__ inline int byte_of(unsigned long long bytes, int index) { return bytes >> 8 * index & 255; }

struct Component {
    int start, stride, step, shift_x, shift_y;
    int image_bytes;  // up to the last sample of any component

    __device__ int offset(int x, int y) const { return start + (y >> shift_y) * stride + (x >> shift_x) * step; }

    __device__ int at(Bytes image, int x, int y) const { return __ldg(image + offset(x, y)); }

    // Whether the aligned words that hold a rectangle's samples lie wholly inside the image.
    __device__ bool has_words(Bytes image, int x, int y, int width, int height) const {
        const int first = offset(x, y), last = offset(x + width - 1, y + height - 1);
        return first >= skew(image + first) && last - skew(image + last) + WORD <= image_bytes;
    }
};
