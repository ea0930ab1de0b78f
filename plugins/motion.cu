// How much each CELL by CELL square of an image has changed: its highest pixel difference minus its lowest.
// Each thread walks down one column of a cell, so a warp reads neighbouring bytes.

#include "component.cuh"

extern "C" __global__ void cell_changes(const Component now, const Component earlier, int width, int height,
                                        unsigned char* __restrict__ out) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
    int low = 255, high = -255;
#pragma unroll
    for (int row = 0; row < CELL; ++row) {
        // Past the edge, the last pixel counts again.
        const int column = min(x, width - 1), y = min(int(blockIdx.y) * CELL + row, height - 1);
        const int difference = now.at(column, y) - earlier.at(column, y);
        low = min(low, difference), high = max(high, difference);
    }
    for (int reach = 1; reach < CELL; reach *= 2) {
        low = min(low, int(__shfl_sync(~0u, low, lane ^ reach)));
        high = max(high, int(__shfl_sync(~0u, high, lane ^ reach)));
    }
    if (x % CELL == 0 && x < width) out[blockIdx.y * ((width + CELL - 1) / CELL) + x / CELL] = min(high - low, 255);
}
