// Tables, colour matrices and small convolutions.

#include "common.cuh"

const int TABLE_LEVELS = 256;

// What one whole level becomes, and how steeply the levels around it change.
struct Grade {
    float level, slope;
};

__device__ inline int whole_level(float level) { return (int)rintf(clamp(level, 0, 255)); }

struct GradeJob {
    const void* source;
    void* out;
    i64 frames, area, channels, kind;
    Grade* tables;
    i64 tables_apart;  // 0 if all frames and channels share one table.
};

KERNEL(look_up, GradeJob) {
    const GradeJob job = jobs[blockIdx.y];
    EACH(pixel, job.frames * job.area) {
        const i64 first_table = job.frames == 1 ? 0 : pixel / job.area * job.channels;
        for (int c = 0; c < job.channels; c++) {
            const float level = load_level(job.source, job.kind, pixel * job.channels + c);
            const int whole = whole_level(level);
            const Grade grade = job.tables[(first_table + c) * job.tables_apart + whole];
            save_level(job.out, job.kind, pixel * job.channels + c, grade.level + (level - whole) * grade.slope);
        }
    }
}

enum Function { STRETCH, CONTRAST, EQUALIZE };

struct TablesJob {
    GradeJob image;
    i64 function;
    double factor, shares[3], truncation;
};

// A block makes the tables of one frame. Sums are taken in a fixed order, so that results repeat.
KERNEL(linear_tables, TablesJob) {
    __shared__ float lows[3][BLOCK_THREADS], highs[3][BLOCK_THREADS];
    __shared__ double sums[3][BLOCK_THREADS];
    const TablesJob job = jobs[blockIdx.y];
    const GradeJob& image = job.image;
    EACH_BY_BLOCK(frame, image.frames) {
        __syncthreads();
        EACH_IN_BLOCK(part, BLOCK_THREADS) {
            float low[3] = {1e30f, 1e30f, 1e30f}, high[3] = {-1e30f, -1e30f, -1e30f};
            double sum[3] = {};
            for (i64 pixel = part; pixel < image.area; pixel += BLOCK_THREADS)
#pragma unroll
                for (int c = 0; c < 3; c++) {
                    const i64 at = (frame * image.area + pixel) * image.channels + (image.channels == 3 ? c : 0);
                    const float level = load_level(image.source, image.kind, at);
                    low[c] = fminf(low[c], level), high[c] = fmaxf(high[c], level), sum[c] += level;
                }
#pragma unroll
            for (int c = 0; c < 3; c++) lows[c][part] = low[c], highs[c][part] = high[c], sums[c][part] = sum[c];
        }
        __syncthreads();
        for (int half = BLOCK_THREADS / 2; half; half /= 2) {
            EACH_IN_BLOCK(part, half)
                for (int c = 0; c < 3; c++) {
                    lows[c][part] = fminf(lows[c][part], lows[c][part + half]);
                    highs[c][part] = fmaxf(highs[c][part], highs[c][part + half]);
                    sums[c][part] += sums[c][part + half];
                }
            __syncthreads();
        }
        const double weighed = job.shares[0] * sums[0][0] + job.shares[1] * sums[1][0] + job.shares[2] * sums[2][0];
        const double grey = (image.channels == 3 ? weighed : sums[0][0]) / image.area;
        EACH_IN_BLOCK(i, image.channels * TABLE_LEVELS) {
            const int whole = i % TABLE_LEVELS;
            const double low = lows[i / TABLE_LEVELS][0], span = highs[i / TABLE_LEVELS][0] - low;
            const double slope = job.function == CONTRAST ? job.factor : span > 0 ? 255 / span : 1;
            const double level = job.function == CONTRAST ? grey + slope * (whole - grey)
                                 : span > 0               ? slope * (whole - low)
                                                          : whole;
            image.tables[frame * image.channels * TABLE_LEVELS + i] = {(float)(level + job.truncation), (float)slope};
        }
    }
}

KERNEL(equalizing_tables, TablesJob) {
    __shared__ u32 counts[3 * TABLE_LEVELS];
    const GradeJob image = jobs[blockIdx.y].image;
    EACH_BY_BLOCK(frame, image.frames) {
        __syncthreads();
        EACH_IN_BLOCK(i, 3 * TABLE_LEVELS) counts[i] = 0;
        __syncthreads();
        for (i64 pixel = threadIdx.x; pixel < image.area; pixel += blockDim.x)
            for (int c = 0; c < image.channels; c++) {
                const i64 at = (frame * image.area + pixel) * image.channels + c;
                atomicAdd(counts + c * TABLE_LEVELS + whole_level(load_level(image.source, image.kind, at)), 1u);
            }
        __syncthreads();
        EACH_IN_BLOCK(i, image.channels * TABLE_LEVELS) {
            const int whole = i % TABLE_LEVELS;
            const u32* own = counts + i - whole;
            u32 below = 0, at_the_highest = 0;
            for (int level = 0; level < TABLE_LEVELS; level++) {
                below += level < whole ? own[level] : 0;
                at_the_highest = own[level] ? own[level] : at_the_highest;
            }
            const i64 step = (image.area - at_the_highest) / 255;
            const i64 level = step ? (step / 2 + below) / step : whole;
            image.tables[frame * image.channels * TABLE_LEVELS + i] = {(float)level, 0};
        }
    }
}

struct MatrixJob {
    const void* source;
    void* out;
    i64 count, kind, out_channels;
    const float* rows;
};

KERNEL(colour_matrix, MatrixJob) {
    const MatrixJob job = jobs[blockIdx.y];
    EACH(pixel, job.count) {
        float p[3];
#pragma unroll
        for (int c = 0; c < 3; c++) p[c] = load_level(job.source, job.kind, 3 * pixel + c);
        for (int c = 0; c < job.out_channels; c++) {
            const float* row = job.rows + 4 * c;
            const float level = fmaf(row[2], p[2], fmaf(row[1], p[1], fmaf(row[0], p[0], row[3])));
            save_level(job.out, job.kind, pixel * job.out_channels + c, level);
        }
    }
}

struct SmoothJob {
    const void* source;
    void* out;
    float* between;
    i64 count, kind, height, width, channels;
    const float* rows;
    i64 above;
    const float* columns;
    i64 beside, sharpens;
    double centre, detail;
};

__device__ inline int mirrored(int index, int length) {
    if (index >= 0 && index < length) return index;
    const int period = max(2 * length - 2, 1), place = (index < 0 ? -index : index) % period;
    return length > 1 ? min(place, period - place) : 0;
}

KERNEL(smooth_down, SmoothJob) {
    const SmoothJob job = jobs[blockIdx.y];
    const i64 pitch = job.width * job.channels;
    EACH(i, job.count) {
        const int y = i / pitch % job.height;
        float total = 0;
        for (int tap = 0; tap <= 2 * job.above; tap++) {
            const i64 at = i + (mirrored(y + tap - job.above, job.height) - y) * pitch;
            total = fmaf(load(job.source, job.kind, at), job.rows[tap], total);
        }
        job.between[i] = total;
    }
}

KERNEL(smooth_across, SmoothJob) {
    const SmoothJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        const i64 pixel = i / job.channels, row = pixel / job.width;
        const int x = pixel - row * job.width;
        const float own = load(job.source, job.kind, i);
        float value = own * (float)job.centre;
        for (int tap = 0; tap <= 2 * job.beside; tap++) {
            const i64 at = i + (mirrored(x + tap - job.beside, job.width) - x) * job.channels;
            value = fmaf(job.between[at], job.columns[tap], value);
        }
        if (job.sharpens) {
            const int y = row % job.height;
            const float soft = job.kind >= F16 ? value : rintf(value);
            const float sharp = fmaf((float)job.detail, own - soft, soft);
            const bool is_inner =
                y >= job.above && y < job.height - job.above && x >= job.beside && x < job.width - job.beside;
            value = !is_inner ? own : job.kind >= F16 ? clamp(sharp, 0, 1) : sharp;
        }
        save(job.out, job.kind, i, value);
    }
}
