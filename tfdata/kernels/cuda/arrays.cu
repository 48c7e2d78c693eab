// Arrays with any number of axes.

#include "common.cuh"

struct ViewAxis {
    i64 length, start, step, source_length, source_stride;
};

struct ViewJob {
    const void* source;
    void* out;
    i64 count, kind;
    const ViewAxis* axes;  // Innermost first.
    i64 axis_count;
    const void* fill;
    i64 fill_count;
};

KERNEL(view, ViewJob) {
    const ViewJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 rest = i, at = 0;
        bool inside = true;
        for (int k = 0; k < job.axis_count; k++) {
            const ViewAxis axis = job.axes[k];
            i64 outer = rest / axis.length, index = axis.start + (rest - outer * axis.length) * axis.step;
            inside &= index >= 0 && index < axis.source_length;
            at += index * axis.source_stride;
            rest = outer;
        }
        copy_item(job.out, i, inside ? job.source : job.fill, inside ? at : i % job.fill_count, job.kind);
    }
}

struct TakeJob {
    const void* source;
    void* out;
    i64 count, kind;
    const i64* indices;
    i64 length, source_length, inner;
};

KERNEL(take, TakeJob) {
    const TakeJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 row = i / job.inner,
            source_row = row / job.length * job.source_length + job.indices[row % job.length];
        copy_item(job.out, i, job.source, source_row * job.inner + i % job.inner, job.kind);
    }
}

struct StoreJob {
    const void* source;
    void* out;
    i64 count, kind, area, channels;
    Store store;
};

KERNEL(store, StoreJob) {
    const StoreJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        const i64 pixel = i / job.channels, channel = i - pixel * job.channels;
        const i64 earlier = job.store.planar && pixel >= job.area ? pixel / job.area * job.area : 0;
        void* frame = (u8*)job.out + earlier * job.channels * item_size(job.store.kind);
        job.store.write(frame, pixel - earlier, job.area, channel, job.channels,
                        load(job.source, job.kind, i));
    }
}

enum Combination { ADD, BLEND, PHASE };

struct CombineJob {
    const void* source;
    void* out;
    i64 count, kind;
    const void* other;
    const i64* other_walk;
    i64 other_kind, function;
    double ratio;
};

KERNEL(combine, CombineJob) {
    const CombineJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 j = offset_in(job.other_walk, i);
        if (job.function == ADD) {
            ((float*)job.out)[i] = load(job.source, job.kind, i) + load(job.other, job.other_kind, j);
            continue;
        }
        float a = load_level(job.source, job.kind, i), b = load_level(job.other, job.other_kind, j);
        float level = job.function == BLEND ? (float)job.ratio * a + (float)(1 - job.ratio) * b
                                            : atan2f(a + 0.0f, b + 0.0f) * (510 / 3.14159265f);
        save_level(job.out, job.kind, i, level);
    }
}

enum Statistic { MEAN, DEVIATION, MAXIMUM };

// One statistic for each of `groups` groups of `members` elements. A deviation is the root of the mean
// square distance from `centre`.
struct ReduceJob {
    const void* source;
    float* out;
    i64 groups, members, kind, statistic;
    const i64 *group_walk, *member_walk;
    const float* centre;
    const i64 *centre_group_walk, *centre_member_walk;

    __device__ double joined(double a, double b) const { return statistic == MAXIMUM ? fmax(a, b) : a + b; }

    __device__ double gather(i64 group, i64 first, i64 step) const {
        i64 start = offset_in(group_walk, group), centre_start = offset_in(centre_group_walk, group);
        double total = statistic == MAXIMUM ? -1e300 : 0;
        for (i64 member = first; member < members; member += step) {
            double value = load<double>(source, kind, start + offset_in(member_walk, member));
            if (statistic == DEVIATION) {
                value = (float)value - centre[centre_start + offset_in(centre_member_walk, member)];
                value *= value;
            }
            total = joined(total, value);
        }
        return total;
    }

    __device__ void finish(i64 group, double total) const {
        out[group] = statistic == MAXIMUM ? total
                     : statistic == MEAN  ? total / members
                                          : sqrt(total / members);
    }
};

KERNEL(reduce_by_thread, ReduceJob) {
    const ReduceJob job = jobs[blockIdx.y];
    EACH(group, job.groups) job.finish(group, job.gather(group, 0, 1));
}

// Sums are taken in an order that depends on nothing but the group, so that results repeat.
KERNEL(reduce_by_block, ReduceJob) {
    __shared__ double totals[BLOCK_THREADS];
    const ReduceJob job = jobs[blockIdx.y];
    for (i64 group = blockIdx.x; group < job.groups; group += gridDim.x) {
        EACH_IN_BLOCK(part, BLOCK_THREADS) totals[part] = job.gather(group, part, BLOCK_THREADS);
        __syncthreads();
        for (int half = BLOCK_THREADS / 2; half; half /= 2) {
            EACH_IN_BLOCK(part, half) totals[part] = job.joined(totals[part], totals[part + half]);
            __syncthreads();
        }
        if (threadIdx.x == 0) job.finish(group, totals[0]);
    }
}

struct StandardizeJob {
    const void* source;
    float* out;
    i64 count, kind;
    const float* mean;
    const i64* mean_walk;
    const float* deviation;
    const i64* deviation_walk;
    double scale, shift;
};

KERNEL(standardize, StandardizeJob) {
    const StandardizeJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        float distance = load(job.source, job.kind, i) - job.mean[offset_in(job.mean_walk, i)];
        float deviation = job.deviation[offset_in(job.deviation_walk, i)];
        job.out[i] = distance * (deviation != 0 ? (float)job.scale / deviation : 0.0f) + (float)job.shift;
    }
}
