// One of an image's Y, U, V or R, G, B components, and where its samples lie in memory.

struct Component {
    const unsigned char* samples;
    int stride, step, shift_x, shift_y;

    __device__ unsigned char at(int x, int y) const {
        return samples[unsigned((y >> shift_y) * stride + (x >> shift_x) * step)];
    }
};
