// How much each CELL by CELL square of an image has changed: its highest pixel difference minus its lowest.
// Each thread walks down a cell, a word wide, so a warp reads neighbouring words.

#include "component.cuh"

struct Job {
    Bytes now, earlier;
    unsigned char* out;
    int width, height;
};

struct Range {
    int low = 255, high = -255;
    __device__ void include(int value) { low = min(low, value), high = max(high, value); }
};

// The range of the differences in a strip of at most WORD by CELL pixels.
__device__ inline Range strip_range(const Component& now, const Component& earlier, const Job& job, int x, int y) {
    const int columns = min(WORD, job.width - x), rows = min(CELL, job.height - y);
    Range range;
    if (now.step == 1 && earlier.step == 1 && now.has_words(job.now, x, y, columns, rows) &&
        earlier.has_words(job.earlier, x, y, columns, rows)) {
        // Past the image's edge, the last row or column counts again.
        unsigned after[CELL], before[CELL];
#pragma unroll
        for (int row = 0; row < CELL; ++row) {
            after[row] = load_bytes(job.now + now.offset(x, y + min(row, rows - 1)), columns);
            before[row] = load_bytes(job.earlier + earlier.offset(x, y + min(row, rows - 1)), columns);
        }
#pragma unroll
        for (int n = 0; n < CELL * WORD; ++n) {
            const int row = n / WORD, column = min(n % WORD, columns - 1);
            range.include(byte_of(after[row], column) - byte_of(before[row], column));
        }
        return range;
    }
    for (int row = y; row < y + rows; ++row)
#pragma unroll
        for (int n = 0; n < WORD; ++n) {
            const int column = x + min(n, columns - 1);
            range.include(now.at(job.now, column, row) - earlier.at(job.earlier, column, row));
        }
    return range;
}

extern "C" __global__ void cell_changes(const Component now, const Component earlier, const Job job) {
    const int x = (blockIdx.x * blockDim.x + threadIdx.x) * WORD, lane = threadIdx.x % 32;
    Range range = x < job.width ? strip_range(now, earlier, job, x, blockIdx.y * CELL) : Range();
    for (int reach = 1; reach < CELL / WORD; reach *= 2) {
        range.low = min(range.low, int(__shfl_sync(~0u, range.low, lane ^ reach)));
        range.high = max(range.high, int(__shfl_sync(~0u, range.high, lane ^ reach)));
    }
    if (x % CELL == 0 && x < job.width)
        job.out[blockIdx.y * ((job.width + CELL - 1) / CELL) + x / CELL] = min(range.high - range.low, 255);
}
