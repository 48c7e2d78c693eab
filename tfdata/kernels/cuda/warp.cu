// Warps. Positions are doubles, computed without fused multiply-adds, so that they fall as on the CPU.

#include "common.cuh"

enum Mapping { AFFINE, FISH_EYE, LENS, JITTER, PERSPECTIVE };

struct WarpJob {
    const void* source;
    void* out;
    i64 count, kind, height, width, channels, out_height, out_width, mapping, linear;
    const double* parameters;
    const void* fill;  // One for each channel, of the source's kind.
    u64 key;
};

__device__ inline void locate(const WarpJob& job, i64 x, i64 y, double& sx, double& sy) {
    const double *p = job.parameters, width = job.width, height = job.height;
    if (job.mapping == AFFINE) {
        sx = p[0] * x + (p[1] * y + p[2]);
        sy = p[3] * x + (p[4] * y + p[5]);
    } else if (job.mapping == PERSPECTIVE) {
        double depth = p[6] * x + (p[7] * y + p[8]);
        sx = (p[0] * x + (p[1] * y + p[2])) / depth;
        sy = (p[3] * x + (p[4] * y + p[5])) / depth;
    } else if (job.mapping == FISH_EYE) {
        double u = 2 * x / width - 1, v = 2 * y / height - 1, d = sqrt(u * u + v * v);
        double gain = d > 0 ? (d + 1 - sqrt(fmax(1 - d * d, 0.0))) / (2 * d) : 0;
        sx = d <= 1 ? floor((1 + u * gain) * width / 2) : -1;
        sy = floor((1 + v * gain) * height / 2);
    } else if (job.mapping == LENS) {
        double u = x - job.width / 2, v = y - job.height / 2;
        double r = p[0] * sqrt((u * u + v * v) / (width * width + height * height));
        double gain = p[1] * (r != 0 ? atan(r) / r : 1);
        sx = job.width / 2 + gain * u;
        sy = job.height / 2 + gain * v;
    } else {
        i64 size = p[0], right, down;
        random_pair(job.key, y * job.width + x, size, size, right, down);
        sx = clamp_index(x + right - (size - 1) / 2, job.width);
        sy = clamp_index(y + down - (size - 1) / 2, job.height);
    }
}

KERNEL(warp, WarpJob) {
    const WarpJob job = jobs[blockIdx.y];
    EACH(pixel, job.count) {
        i64 row = pixel / job.out_width, frame = row / job.out_height, to = pixel * job.channels;
        auto at = [&](i64 x, i64 y) {
            return ((frame * job.height + clamp_index(y, job.height)) * job.width +
                    clamp_index(x, job.width)) *
                   job.channels;
        };
        double sx, sy;
        locate(job, pixel % job.out_width, row % job.out_height, sx, sy);
        if (!(sx + 0.5 >= 0 && sx + 0.5 < job.width && sy + 0.5 >= 0 && sy + 0.5 < job.height)) {
            for (i64 c = 0; c < job.channels; c++) copy_item(job.out, to + c, job.fill, c, job.kind);
        } else if (!job.linear) {
            i64 from = at(sx + 0.5, sy + 0.5);
            for (i64 c = 0; c < job.channels; c++) copy_item(job.out, to + c, job.source, from + c, job.kind);
        } else {
            i64 x = floor(sx), y = floor(sy);
            float right = sx - x, down = sy - y;
            for (i64 c = 0; c < job.channels; c++) {
                auto along = [&](i64 line) {
                    float first = load(job.source, job.kind, at(x, line) + c);
                    return first + (load(job.source, job.kind, at(x + 1, line) + c) - first) * right;
                };
                float upper = along(y);
                save(job.out, job.kind, to + c, upper + (along(y + 1) - upper) * down);
            }
        }
    }
}
