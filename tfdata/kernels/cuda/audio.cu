// Waveforms and spectrograms, all in float32.

#include "common.cuh"
#include "fourier.cuh"

struct PreemphasisJob {
    const float* source;
    float* out;
    i64 count, channels, before_start;  // The sample that stands for x[-1], or -1 for silence.
    double coeff;
};

KERNEL(preemphasis, PreemphasisJob) {
    const PreemphasisJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 earlier = i >= job.channels ? i - job.channels : i + job.before_start * job.channels;
        job.out[i] = job.source[i] - (earlier < 0 ? 0.0f : (float)job.coeff * job.source[earlier]);
    }
}

enum Padding { ZERO, REFLECT, SYMMETRIC };

struct SpectrumJob {
    const float* source;
    float* out;
    i64 samples, frames, step, start, padding, power, time_first;
    float* means;  // Of each frame, if `removes_mean`.
    i64 removes_mean;
    double coeff;
    const float* window;
    i64 window_length, points;
    const Complex* turns;  // exp(-2πik / points)
    const i64* radices;    // Factors of `points`.
    Complex* spill;        // For more than SHARED_POINTS: two lines for each of `blocks`.
    i64 blocks;

    __device__ float sample(i64 t) const {
        if (t >= 0 && t < samples) return source[t];
        if (padding == ZERO) return 0;
        const i64 repeated = padding == SYMMETRIC, period = 2 * (samples - 1 + repeated);
        t = period ? (t < 0 ? -t - repeated : t) % period : 0;
        return source[t < samples ? t : period - repeated - t];
    }

    // Sample `t` of a frame, after the primitive `FrameFilter`.
    __device__ float filtered(i64 frame, int t) const {
        const i64 at = start + frame * step + t;
        const float mean = removes_mean ? means[frame] : 0, centred = sample(at) - mean;
        return coeff ? centred - (float)coeff * (sample(t ? at - 1 : at) - mean) : centred;
    }
};

// It runs before `spectrum`, with the same job.
KERNEL(frame_means, SpectrumJob) {
    const SpectrumJob job = jobs[blockIdx.y];
    EACH(frame, job.frames) {
        // Measured from the first sample, a large offset costs the sum no precision.
        const i64 start = job.start + frame * job.step;
        const float first = job.sample(start);
        float total = 0;
        for (i64 t = 1; t < job.window_length; t++) total += job.sample(start + t) - first;
        job.means[frame] = first + total / job.window_length;
    }
}

// A block takes one frame at a time.
KERNEL(spectrum, SpectrumJob) {
    __shared__ Complex lines[2 * SHARED_POINTS];
    const SpectrumJob job = jobs[blockIdx.y];
    const int points = job.points, bins = points / 2 + 1;
    const i64 blocks = job.blocks < gridDim.x ? job.blocks : gridDim.x;
    if (blockIdx.x >= blocks) return;
    Complex* from = points <= SHARED_POINTS ? lines : job.spill + 2 * job.points * blockIdx.x;
    Complex* to = from + points;
    for (i64 frame = blockIdx.x; frame < job.frames; frame += blocks) {
        EACH_IN_BLOCK(t, points)
            from[t] = {t < job.window_length ? job.window[t] * job.filtered(frame, t) : 0, 0};
        __syncthreads();
        const Complex* line = transformed(from, to, points, job.turns, job.radices);
        EACH_IN_BLOCK(bin, bins) {
            float square = line[bin].re * line[bin].re + line[bin].im * line[bin].im;
            job.out[job.time_first ? frame * bins + bin : bin * job.frames + frame] =
                job.power == 2 ? square : sqrtf(square);
        }
        __syncthreads();
    }
}

struct ProjectJob {
    const float* source;
    float* out;
    i64 count, axis, out_columns;
    const float* weights;
    const int* spans;
    i64 depth;
};

KERNEL(project, ProjectJob) {
    const ProjectJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 row = i / job.out_columns, column = i % job.out_columns, filter = job.axis ? column : row;
        const float* line = job.source + (job.axis ? row * job.depth : column);
        float total = 0;
        for (i64 k = job.spans[2 * filter]; k < job.spans[2 * filter + 1]; k++)
            total =
                fmaf(job.weights[filter * job.depth + k], line[job.axis ? k : k * job.out_columns], total);
        job.out[i] = total;
    }
}

// A `reference` of 0 stands for the peak, and a negative `span` for none.
struct DecibelsJob {
    const float* source;
    float* out;
    i64 count;
    const float* peak;
    double multiplier, reference, cutoff, span;
};

KERNEL(decibels, DecibelsJob) {
    const DecibelsJob job = jobs[blockIdx.y];
    const float peak = *job.peak, multiplier = job.multiplier;
    const float zero = log10f(job.reference > 0 ? (float)job.reference : peak > 0 ? peak : 1);
    float cutoff = job.cutoff;
    if (job.span >= 0 && peak > 0)
        cutoff = fmaxf(cutoff, multiplier * (log10f(peak) - zero) - (float)job.span);
    EACH(i, job.count) job.out[i] = fmaxf(multiplier * (log10f(job.source[i]) - zero), cutoff);
}

struct MixJob {
    const float* source;
    float* out;
    i64 count;
    const float *noise, *loudness;
    double ratio;
};

KERNEL(mix, MixJob) {
    const MixJob job = jobs[blockIdx.y];
    const float gain = job.ratio * *job.loudness;
    EACH(i, job.count) job.out[i] = job.source[i] + job.noise[i] * gain;
}

struct BlankJob {
    const float* source;
    float* out;
    i64 count, length, stride;
    const i64* spans;
    i64 span_count;
    const float* value;
};

KERNEL(blank, BlankJob) {
    const BlankJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 index = i / job.stride % job.length;
        bool covered = false;
        for (i64 k = 0; k < job.span_count; k++)
            covered |= index >= job.spans[2 * k] && index < job.spans[2 * k + 1];
        job.out[i] = covered ? *job.value : job.source[i];
    }
}
