// Resampling bytes as Pillow does: one axis after the other, with weights in fixed point.

#include "common.cuh"
#include "filters.cuh"

const int WEIGHT_BITS = 22;  // As in `kernels/resample.py`.

// For each output index, a row of the table gets its first tap and `taps` weights, all inside the input.
struct TableJob {
    int* table;
    i64 taps, source_length;
    Axis axis;
    i64 filter;
    double radius, cubic_a;
    i64 exclude_outside;

    __device__ double weight(i64 j, double centre) const {
        if (exclude_outside && (j < 0 || j >= source_length)) return 0;
        return filter_weight(fabs(j - centre) * (1 / axis.stretch), filter, cubic_a);
    }
};

KERNEL(tabulate_taps, TableJob) {
    const TableJob job = jobs[blockIdx.y];
    const double reach = job.radius * job.axis.stretch;
    const i64 last = job.source_length - 1;
    EACH(i, job.axis.length) {
        const double centre = job.axis.centre(i);
        const i64 low = ceil(centre - reach), end = low + (i64)ceil(2 * reach);
        double total = 0, before = 0, after = 0;
        for (i64 j = low; j < end; j++) {
            const double weight = job.weight(j, centre);
            total += weight;
            if (j < 0) before += weight;
            if (j > last) after += weight;
        }
        if (total == 0) (centre < 0 ? before : after) = total = 1;
        int* const row = job.table + i * (job.taps + 1);
        const i64 first = row[0] = clamp_index(low, job.source_length - job.taps + 1);
        for (i64 j = first; j < first + job.taps; j++) {
            double weight = j >= low && j < end ? job.weight(j, centre) : 0;
            weight += (j == first ? before : 0) + (j == first + job.taps - 1 ? after : 0);
            row[1 + j - first] = (int)round(weight * (1 / total) * (1 << WEIGHT_BITS));
        }
    }
}

// The height and width are those of the result. The source may be a window, so it has pitches of its own.
struct PassJob {
    const u8* source;
    void* out;
    i64 frame_pitch, row_pitch, frames, height, width, channels, is_across;
    const int* table;
    i64 taps;
    Store store;
};

KERNEL(weigh_bytes, PassJob) {
    const PassJob job = jobs[blockIdx.y];
    const i64 area = job.height * job.width, step = job.is_across ? job.channels : job.row_pitch;
    const int channels = job.channels, taps = job.taps;
    EACH(i, job.frames * area) {
        const i64 frame = i / area, pixel = i - frame * area;
        const i64 y = pixel / job.width, x = pixel - y * job.width;
        const int* const row = job.table + (job.is_across ? x : y) * (taps + 1);
        const u8* const first = job.source + frame * job.frame_pitch + row[0] * step +
                                (job.is_across ? y * job.row_pitch : x * channels);
        void* const target = (u8*)job.out + frame * area * channels * item_size(job.store.kind);
        for (int group = 0; group < channels; group += GROUP) {
            int sums[GROUP] = {};
            const u8* at = first + group;
            for (int tap = 0; tap < taps; tap++, at += step) {
                const int weight = row[1 + tap];
#pragma unroll
                for (int c = 0; c < GROUP; c++)
                    if (group + c < channels) sums[c] += weight * at[c];
            }
#pragma unroll
            for (int c = 0; c < GROUP; c++) {
                const int level = min(max((sums[c] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS, 0), 255);
                if (group + c < channels) job.store.write(target, pixel, area, group + c, channels, level);
            }
        }
    }
}
