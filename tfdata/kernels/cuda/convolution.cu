// Long convolutions in float32, by overlap-save with the impulse response in parts.
//
// Every transform has two hops of points. A hop of the result is the second half of the inverse transform of
// a sum: each part of the response, times the stretch of the signal that lies as many hops earlier.

#include "common.cuh"
#include "fourier.cuh"

const int POINTS = SHARED_POINTS, HOP = POINTS / 2;

// Line n of a channel is the transform of `taken` samples from first + n * HOP on, followed by zeros.
struct LinesJob {
    const float* source;  // (samples, channels)
    Complex* out;         // (channels, lines, POINTS)
    i64 samples, channels, lines, first, taken;
    const Complex* turns;
    const i64* radices;
};

KERNEL(transform_lines, LinesJob) {
    __shared__ Complex lines[2 * POINTS];
    const LinesJob job = jobs[blockIdx.y];
    EACH_BY_BLOCK(n, job.channels * job.lines) {
        const i64 channel = n / job.lines, first = job.first + n % job.lines * HOP;
        EACH_IN_BLOCK(i, POINTS) {
            const i64 t = first + i;
            const bool is_inside = i < job.taken && t >= 0 && t < job.samples;
            lines[i] = {is_inside ? job.source[t * job.channels + channel] : 0, 0};
        }
        __syncthreads();
        const Complex* line = transformed(lines, lines + POINTS, POINTS, job.turns, job.radices);
        EACH_IN_BLOCK(i, POINTS) job.out[(i64)n * POINTS + i] = line[i];
        __syncthreads();
    }
}

struct ProductsJob {
    const Complex* signal;    // (channels, hops + parts - 1, POINTS)
    const Complex* response;  // (responses, parts, POINTS), where there is one response or one for each channel.
    float* out;               // (samples, channels)
    i64 samples, channels, hops, responses, parts;
    const Complex* turns;
    const i64* radices;
};

KERNEL(sum_products, ProductsJob) {
    __shared__ Complex lines[2 * POINTS];
    const ProductsJob job = jobs[blockIdx.y];
    EACH_BY_BLOCK(n, job.channels * job.hops) {
        const i64 channel = n / job.hops, hop = n % job.hops;
        const Complex* latest = job.signal + (channel * (job.hops + job.parts - 1) + hop + job.parts - 1) * POINTS;
        const Complex* response = job.response + channel % job.responses * job.parts * POINTS;
        EACH_IN_BLOCK(i, POINTS) {
            Complex sum = {0, 0};
            for (i64 part = 0; part < job.parts; part++) {
                const Complex x = latest[i - part * POINTS], h = response[i + part * POINTS];
                sum.re = fmaf(x.re, h.re, fmaf(-x.im, h.im, sum.re));
                sum.im = fmaf(x.re, h.im, fmaf(x.im, h.re, sum.im));
            }
            // For a real result, the forward transform of the conjugate is the inverse transform.
            lines[i] = {sum.re / POINTS, -sum.im / POINTS};
        }
        __syncthreads();
        const Complex* line = transformed(lines, lines + POINTS, POINTS, job.turns, job.radices);
        EACH_IN_BLOCK(i, HOP) {
            const i64 t = hop * HOP + i;
            if (t < job.samples) job.out[t * job.channels + channel] = line[HOP + i].re;
        }
        __syncthreads();
    }
}

struct LevelJob {
    float* values;
    i64 count;
    const float *level, *wanted;
};

KERNEL(set_level, LevelJob) {
    const LevelJob job = jobs[blockIdx.y];
    const float gain = *job.level > 0 ? *job.wanted / *job.level : 1;
    EACH(i, job.count) job.values[i] *= gain;
}
