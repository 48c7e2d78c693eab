// Erasing, pasting, and mixing the rows of a batch.

#include "common.cuh"

// The indices from `start` up to `stop` of the axis that has this stride and length.
struct Span {
    i64 stride, length, start, stop;

    // Where element `i` lies along the axis, counted from `start`.
    __device__ i64 place(i64 i) const { return i / stride % length - start; }
    __device__ bool holds(i64 i) const { return (u64)place(i) < (u64)(stop - start); }
};

struct EraseJob {
    const void* source;
    void* out;
    i64 count, kind;
    Span rows, columns, channels;
    const float* fill;  // One for each channel.
    double noise;
    u64 key;
};

KERNEL(erase, EraseJob) {
    const EraseJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        if (!job.rows.holds(i) || !job.columns.holds(i)) {
            copy_item(job.out, i, job.source, i, job.kind);
            continue;
        }
        const i64 channel = job.channels.place(i), width = job.columns.stop - job.columns.start;
        float value = job.fill[channel];
        if (job.noise != 0) {
            const i64 pixel = job.rows.place(i) * width + job.columns.place(i);
            const u64 bits = random_bits(job.key, pixel * job.channels.length + channel);
            const float u = ((bits >> 40) + 1) * 0x1p-24f, v = (bits & 0xFFFFFF) * 0x1p-24f;
            value += (float)job.noise * sqrtf(-2 * logf(u)) * cosf(6.2831853f * v);
        }
        save(job.out, job.kind, i, value);
    }
}

// Element i of `source` goes to step i of a walk through `out`.
struct PasteJob {
    const void* source;
    void* out;
    i64 count, kind;
    const i64* walk;
};

KERNEL(paste, PasteJob) {
    const PasteJob job = jobs[blockIdx.y];
    EACH(i, job.count) copy_item(job.out, offset_in(job.walk, i), job.source, i, job.kind);
}

struct MixJob {
    const void* source;
    void* out;
    i64 count, kind, row_size, blends;
    const i64* partners;
    double ratio;
    Span rows, columns;
};

KERNEL(mix_rows, MixJob) {
    const MixJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        const i64 row = i / job.row_size, j = i + (job.partners[row] - row) * job.row_size;
        if (job.blends && i != j) {
            const float own = load(job.source, job.kind, i), partner = load(job.source, job.kind, j);
            save(job.out, job.kind, i, own * (float)job.ratio + partner * (float)(1 - job.ratio));
        } else {
            copy_item(job.out, i, job.source, job.rows.holds(i) && job.columns.holds(i) ? j : i, job.kind);
        }
    }
}
