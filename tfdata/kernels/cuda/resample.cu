// Resampling, with the store that follows it. A thread makes one pixel at a time.

#include "common.cuh"
#include "filters.cuh"

struct ResampleJob {
    const void* source;
    void* out;
    i64 frames, kind, height, width, channels;
    Axis rows, columns;
    i64 filter;
    double radius, cubic_a;
    i64 exclude_outside;
    Store store;
};

__device__ inline i64 picked(double centre, int filter, i64 length) {
    double index = filter == ROUND_PREFER_CEIL    ? floor(centre + 0.5)
                   : filter == ROUND_PREFER_FLOOR ? ceil(centre - 0.5)
                   : filter == FLOOR              ? floor(centre)
                                                  : ceil(centre);
    return (i64)fmin(fmax(index, 0.0), length - 1.0);
}

KERNEL(pick, ResampleJob) {
    const ResampleJob job = jobs[blockIdx.y];
    EACH(pixel, job.frames * job.rows.length * job.columns.length) {
        i64 row = pixel / job.columns.length, frame = row / job.rows.length;
        i64 y = picked(job.rows.centre(row % job.rows.length), job.filter, job.height);
        i64 x = picked(job.columns.centre(pixel % job.columns.length), job.filter, job.width);
        i64 at = ((frame * job.height + y) * job.width + x) * job.channels;
        for (i64 c = 0; c < job.channels; c++)
            copy_item(job.out, pixel * job.channels + c, job.source, at + c, job.kind);
    }
}

// The taps of one output index along one axis, folded into the input: `first` to `last`, both included.
struct Taps {
    int first, last, origin;
    float fraction, per_tap, cubic_a, before, after, total;

    __device__ void find(const ResampleJob& job, const Axis& axis, i64 index, int length, int filter) {
        cubic_a = job.cubic_a, before = after = total = 0;
        double reach = job.radius * axis.stretch;
        // Far outside the input every tap reads the edge, so the exact place does not matter.
        double centre = fmin(fmax(axis.centre(index), -reach - 2), length + reach + 1);
        origin = (int)floor(centre);
        fraction = centre - origin;
        per_tap = 1 / axis.stretch;
        int low = (int)ceil(centre - reach), high = low + (int)ceil(2 * reach) - 1;
        first = clamp_index(low, length);
        last = clamp_index(high, length);
#pragma unroll 1
        for (int j = low; j <= high; j++) {
            float weight = plain(j, filter);
            if (j >= 0 && j < length) total += weight;
            else if (!job.exclude_outside) (j < 0 ? before : after) += weight;
        }
        total += before + after;
        if (total == 0 || low >= length || high < 0) {
            first = last = centre < 0 ? 0 : length - 1;
            total = 1, before = 1 - plain(first, filter), after = 0;
        }
    }

    __device__ float plain(int j, int filter) const {
        return filter_weight(fabsf((j - origin) - fraction) * per_tap, filter, cubic_a);
    }

    __device__ float weight(int j, int filter) const {
        return plain(j, filter) + (j == first ? before : 0) + (j == last ? after : 0);
    }
};

const int TILE_SIDE = 32;  // `resample.py` counts the blocks by this.

// A block makes a square of pixels, and finds the taps of its rows and columns once for all of them.
// It does at most the first `GROUP` channels; further jobs have their addresses at later ones.
// `kind`, `channels` and `filter` are the job's. Passing constants lets the compiler drop the branches.
__device__ __forceinline__ void weigh(const ResampleJob& job, int kind, int channels, int filter) {
    __shared__ Taps rows[TILE_SIDE], columns[TILE_SIDE];
    const int height = job.rows.length, width = job.columns.length;
    const int tiles_across = rounded_up(width, TILE_SIDE);
    const int tiles = rounded_up(height, TILE_SIDE) * tiles_across;
    const i64 area = (i64)height * width, pitch = job.width * channels;
    const void* const source = job.source;
    void* const out = job.out;
    const Store store = job.store;
    EACH_BY_BLOCK(tile, job.frames * tiles) {
        const int frame = tile / tiles;
        const int top = tile % tiles / tiles_across * TILE_SIDE, left = tile % tiles_across * TILE_SIDE;
        __syncthreads();
        EACH_IN_BLOCK(i, 2 * TILE_SIDE) {
            const bool is_row = i < TILE_SIDE;
            Taps found;
            found.find(job, is_row ? job.rows : job.columns, (is_row ? top : left) + i % TILE_SIDE,
                       is_row ? job.height : job.width, filter);
            (is_row ? rows : columns)[i % TILE_SIDE] = found;
        }
        __syncthreads();
#pragma unroll 1
        EACH_IN_BLOCK(i, TILE_SIDE * TILE_SIDE) {
            const int row = top + i / TILE_SIDE, column = left + i % TILE_SIDE;
            if (row >= height || column >= width) continue;
            const Taps down = rows[i / TILE_SIDE], across = columns[i % TILE_SIDE];
            float sums[GROUP] = {};
            i64 start = (frame * job.height + down.first) * pitch + (i64)across.first * channels;
#pragma unroll 1
            for (int y = down.first; y <= down.last; y++, start += pitch) {
                float line[GROUP] = {}, row_weight = down.weight(y, filter);
                i64 at = start;
#pragma unroll 1
                for (int x = across.first; x <= across.last; x++, at += channels) {
                    float weight = across.weight(x, filter);
#pragma unroll
                    for (int c = 0; c < GROUP; c++)
                        if (c < channels) line[c] = fmaf(weight, load(source, kind, at + c), line[c]);
                }
#pragma unroll
                for (int c = 0; c < GROUP; c++) sums[c] = fmaf(row_weight, line[c], sums[c]);
            }
            const float share = 1 / (down.total * across.total);
            const i64 pixel = (i64)row * width + column;
            void* const target = (u8*)out + frame * area * channels * item_size(store.kind);
#pragma unroll
            for (int c = 0; c < GROUP; c++)
                if (c < channels)
                    store.write(target, pixel, area, c, channels, rounded(sums[c] * share, kind));
        }
    }
}

KERNEL(resample, ResampleJob) {
    const ResampleJob& job = jobs[blockIdx.y];
    weigh(job, job.kind, job.channels, job.filter);
}

KERNEL(resample_photograph, ResampleJob) { weigh(jobs[blockIdx.y], U8, 3, TENT); }
