// Raw heads to a fixed-size list of detections, with no return to the host. The kernels run in the order written:
//   clear, count   a histogram of the scores over the threshold, for each group of anchors
//   gather         the candidates in the bins that can reach the group's top k
//   choose         exactly the top k of those
//   rank           sort the chosen, and decode only their boxes
//   suppress       greedy NMS
// A candidate is one 64-bit key, its score above its inverted index: keys never tie, so every run gives the same result.
// The head's layout comes as macros from detection_nms.py.
#include "element.cuh"

typedef unsigned long long Key;

constexpr int WARP = 32, BINS = WARP * WARP, DIGIT_BITS = 10;
constexpr unsigned ALL_LANES = 0xffffffffu;
enum Coding { corners, centre_size, deltas };

struct Level {
    int start, columns, spacing_x, spacing_y, shapes, first_shape;
};

struct Limits {
    float threshold, right, bottom;
};

__device__ const int group_starts[] = GROUP_STARTS;
__device__ const Level levels[] = LEVELS;
__device__ const float shapes[][4] = SHAPES;
__device__ const float delta_weights[] = DELTA_WEIGHTS;

struct Counters {
    unsigned histogram[GROUPS][BINS], gathered[GROUPS], passed, chosen;
};

struct Workspace {
    float4 boxes[GROUPS * TOP_K];
    Key ranked[GROUPS * TOP_K], chosen[GROUPS * TOP_K], gathered[GROUPS][CAPACITY];
    Counters counters;
};
static_assert(sizeof(Workspace) <= WORKSPACE_BYTES, "the host reserves too little");

__device__ inline Key make_key(float score, unsigned index) {
    const unsigned bits = __float_as_uint(score + 0.0f);  // the addition turns -0 into 0
    return Key(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}

__device__ inline float score_of(Key key) {
    const unsigned bits = key >> 32;
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits);
}

__device__ inline unsigned anchor_of(Key key) { return ~unsigned(key) / CLASSES; }
__device__ inline unsigned class_of(Key key) { return ~unsigned(key) % CLASSES; }

__device__ inline int bin_of(Key key) {
    const float share = LOGITS ? score_of(key) / 32 + 0.5f : score_of(key);
    return int(fminf(fmaxf(share * BINS, 0.0f), BINS - 1));
}

// Visit this thread's part of a group's candidates. NaN fails every comparison, so it is never one.
template <typename Visit>
__device__ inline void each_candidate(const Element* __restrict__ scores, float threshold, int group, Visit visit) {
    const int end = group_starts[group + 1], step = gridDim.x * blockDim.x;
#pragma unroll 4
    for (int anchor = group_starts[group] + blockIdx.x * blockDim.x + threadIdx.x; anchor < end; anchor += step) {
        float best = threshold;
        int best_class = -1;
#pragma unroll 8
        for (int c = 0; c < CLASSES; ++c) {
            const float score = widen(scores[c * ANCHORS + anchor]);
            if (!(score > best)) continue;
            if (EVERY_CLASS) visit(make_key(score, anchor * CLASSES + c));
            else best = score, best_class = c;
        }
        if (best_class >= 0) visit(make_key(best, anchor * CLASSES + best_class));
    }
}

// Counting from the top: the bin that holds the wanted item, and how many are wanted from it.
struct Cut {
    int bin;
    unsigned wanted;
};

// Find the cut among 32 counts, one in each lane. It is lane 0 if they add up to fewer than `wanted`.
__device__ inline Cut cut_lanes(unsigned count, unsigned wanted) {
    const int lane = threadIdx.x % WARP;
    unsigned from_top = count;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const unsigned higher = __shfl_sync(ALL_LANES, from_top, (lane + distance) % WARP);
        if (lane + distance < WARP) from_top += higher;
    }
    const int found = 31 - __clz(__ballot_sync(ALL_LANES, from_top >= wanted) | 1);
    return {found, wanted - __shfl_sync(ALL_LANES, from_top - count, found)};
}

// Find the cut in a histogram in shared memory. The whole block must call this.
__device__ inline Cut cut_histogram(const unsigned* histogram, unsigned wanted) {
    __shared__ Cut cut;
    __syncthreads();
    if (threadIdx.x < WARP) {
        const int lane = threadIdx.x;
        unsigned sum = 0;
        for (int i = 0; i < WARP; ++i) sum += histogram[lane * WARP + (i + lane) % WARP];  // a bank for each lane
        const Cut coarse = cut_lanes(sum, wanted);
        const Cut fine = cut_lanes(histogram[coarse.bin * WARP + lane], coarse.wanted);
        if (lane == 0) cut = {coarse.bin * WARP + fine.bin, fine.wanted};
    }
    __syncthreads();
    return cut;
}

extern "C" __global__ void clear(Workspace* work) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < sizeof(Counters) / sizeof(unsigned)) reinterpret_cast<unsigned*>(&work->counters)[i] = 0;
}

extern "C" __global__ void count(const Element* scores, const Limits* limits, Workspace* work) {
    __shared__ unsigned histogram[BINS], passed;
    const int group = blockIdx.y;
    if (group_starts[group] + blockIdx.x * blockDim.x >= group_starts[group + 1]) return;
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) histogram[bin] = 0;
    if (threadIdx.x == 0) passed = 0;
    __syncthreads();
    unsigned mine = 0;
    each_candidate(scores, limits->threshold, group, [&](Key key) { atomicAdd(&histogram[bin_of(key)], 1u), ++mine; });
    if (mine) atomicAdd(&passed, mine);
    __syncthreads();
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x)
        if (histogram[bin]) atomicAdd(&work->counters.histogram[group][bin], histogram[bin]);
    if (threadIdx.x == 0 && passed) atomicAdd(&work->counters.passed, passed);
}

extern "C" __global__ void gather(const Element* scores, const Limits* limits, Workspace* work) {
    __shared__ unsigned histogram[BINS];
    const int group = blockIdx.y;
    if (group_starts[group] + blockIdx.x * blockDim.x >= group_starts[group + 1]) return;
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) histogram[bin] = work->counters.histogram[group][bin];
    const int lowest_bin = cut_histogram(histogram, TOP_K).bin;
    each_candidate(scores, limits->threshold, group, [&](Key key) {
        if (bin_of(key) < lowest_bin) return;
        const unsigned slot = atomicAdd(&work->counters.gathered[group], 1u);
        if (slot < CAPACITY) work->gathered[group][slot] = key;
    });
}

// One block for each group: a radix selection, from the keys' top digit down.
extern "C" __global__ void __launch_bounds__(BINS) choose(const Element* scores, const Limits* limits, Workspace* work) {
    __shared__ unsigned histogram[BINS];
    const int group = blockIdx.y;
    const unsigned gathered = work->counters.gathered[group];
    auto each_key = [&](auto visit) {
        // Very many near-equal scores overflow the list. Reading them all again is slower, but drops none.
        if (gathered > CAPACITY) return each_candidate(scores, limits->threshold, group, visit);
        for (unsigned i = threadIdx.x; i < gathered; i += BINS) visit(work->gathered[group][i]);
    };
    Key lowest = 0, settled = 0;
    unsigned wanted = TOP_K, tied = gathered;
    for (int shift = 64 - DIGIT_BITS; tied > wanted; shift = max(shift - DIGIT_BITS, 0)) {
        histogram[threadIdx.x] = 0;
        __syncthreads();
        each_key([&](Key key) {
            if ((key & settled) == lowest) atomicAdd(&histogram[(key >> shift) % BINS], 1u);
        });
        const Cut cut = cut_histogram(histogram, wanted);
        lowest |= Key(cut.bin) << shift, settled |= Key(BINS - 1) << shift;
        wanted = cut.wanted, tied = histogram[cut.bin];
        __syncthreads();
    }
    each_key([&](Key key) {
        if (key >= lowest) work->chosen[atomicAdd(&work->counters.chosen, 1u)] = key;
    });
}

__device__ inline float4 decode(const Element* boxes, int anchor, const Limits& limits) {
    float x = widen(boxes[anchor]), y = widen(boxes[ANCHORS + anchor]);
    float width = widen(boxes[2 * ANCHORS + anchor]), height = widen(boxes[3 * ANCHORS + anchor]);
    const float poison = (x + y + width + height) * 0.0f;  // NaN unless all four are finite
    if (CODING == deltas) {
        int l = sizeof(levels) / sizeof(Level) - 1;
        while (anchor < levels[l].start) --l;
        const Level level = levels[l];
        const int cell = (anchor - level.start) / level.shapes;
        const float* shape = shapes[level.first_shape + (anchor - level.start) % level.shapes];
        const float shape_width = shape[2] - shape[0], shape_height = shape[3] - shape[1];
        x = cell % level.columns * level.spacing_x + (shape[0] + shape[2]) / 2 + x / delta_weights[0] * shape_width;
        y = cell / level.columns * level.spacing_y + (shape[1] + shape[3]) / 2 + y / delta_weights[1] * shape_height;
        width = expf(fminf(width / delta_weights[2], MAX_LOG_GROWTH)) * shape_width;
        height = expf(fminf(height / delta_weights[3], MAX_LOG_GROWTH)) * shape_height;
    }
    float4 box = CODING == corners ? make_float4(x, y, width, height)
                                   : make_float4(x - width / 2, y - height / 2, x + width / 2, y + height / 2);
    if (CLIP) {
        auto clip = [](float value, float limit) { return fminf(fmaxf(value, 0.0f), limit); };
        box = make_float4(clip(box.x, limits.right), clip(box.y, limits.bottom), clip(box.z, limits.right), clip(box.w, limits.bottom));
    }
    box.x += poison;
    return box;
}

// One warp for each key. A key's place in the order is the number of keys above it.
extern "C" __global__ void rank(const Element* boxes, const Limits* limits, Workspace* work) {
    const int chosen = work->counters.chosen, lane = threadIdx.x % WARP;
    for (int i = (blockIdx.x * blockDim.x + threadIdx.x) / WARP; i < chosen; i += gridDim.x * blockDim.x / WARP) {
        const Key key = work->chosen[i];
        unsigned place = 0;
#pragma unroll 8
        for (int other = lane; other < chosen; other += WARP) place += work->chosen[other] > key;
        for (int distance = WARP / 2; distance; distance /= 2) place += __shfl_sync(ALL_LANES, place, lane ^ distance);
        if (lane == 0) work->ranked[place] = key, work->boxes[place] = decode(boxes, anchor_of(key), *limits);
    }
}

// Classes are compared, not added to the coordinates as an offset, which would cost small boxes their precision.
__device__ inline bool suppresses(const float4& a, unsigned a_class, const float4& b, unsigned b_class) {
    const float overlap = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0.0f) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0.0f);
    const float both = __fmul_rn(a.z - a.x, a.w - a.y) + __fmul_rn(b.z - b.x, b.w - b.y);
    return (ACROSS_CLASSES || a_class == b_class) && overlap > IOU * fmaxf(__fsub_rn(both, overlap), 0.0f);
}

// One block takes 32 candidates at a time, a warp each, and compares them only with the boxes kept so far and one another.
// `detections` has rows of x1, y1, x2, y2, score, class. `counts` has the rows in use, then the candidates cut by top-k.
extern "C" __global__ void __launch_bounds__(WARP * WARP) suppress(const Workspace* work, float* detections, int* counts) {
    __shared__ float4 kept_boxes[MAX_DETECTIONS];
    __shared__ unsigned kept_classes[MAX_DETECTIONS], rivals[WARP], survivors;
    const int chosen = work->counters.chosen, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int kept = 0;
    for (int first = 0; first < chosen && kept < MAX_DETECTIONS; first += WARP) {
        const int mine = min(first + warp, chosen - 1), other = min(first + lane, chosen - 1);
        const float4 box = work->boxes[mine], other_box = work->boxes[other];
        const Key other_key = work->ranked[other];
        const unsigned label = class_of(work->ranked[mine]);
        bool beaten = first + warp >= chosen || box.x != box.x;
        for (int k = lane; k < kept; k += WARP) beaten |= suppresses(kept_boxes[k], kept_classes[k], box, label);
        const unsigned ahead = __ballot_sync(ALL_LANES, lane < warp && suppresses(other_box, class_of(other_key), box, label));
        beaten = __ballot_sync(ALL_LANES, beaten);
        if (lane == 0) rivals[warp] = beaten ? ALL_LANES : ahead;
        __syncthreads();
        if (warp == 0) {
            // A candidate's rivals are the better ones that would suppress it. It is kept if none of them is.
            // Each round settles at least one more candidate, and such chains are short.
            const unsigned my_rivals = rivals[lane];
            unsigned alive = 0, before;
            do {
                before = alive;
                alive = __ballot_sync(ALL_LANES, my_rivals != ALL_LANES && !(my_rivals & before));
            } while (alive != before);
            const int row = kept + __popc(alive & ((1u << lane) - 1));
            if ((alive >> lane & 1) && row < MAX_DETECTIONS) {
                kept_boxes[row] = other_box, kept_classes[row] = class_of(other_key);
                float* out = detections + 6 * row;
                out[0] = other_box.x, out[1] = other_box.y, out[2] = other_box.z, out[3] = other_box.w;
                out[4] = LOGITS ? 1 / (1 + expf(-score_of(other_key))) : score_of(other_key);
                out[5] = class_of(other_key);
            }
            if (lane == 0) survivors = __popc(alive);
        }
        __syncthreads();
        kept = min(kept + int(survivors), MAX_DETECTIONS);
    }
    for (int i = 6 * kept + threadIdx.x; i < 6 * MAX_DETECTIONS; i += blockDim.x) detections[i] = 0;
    if (threadIdx.x == 0) counts[0] = kept, counts[1] = work->counters.passed - chosen;
}
