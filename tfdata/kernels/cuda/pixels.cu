// Colour maps, blur and stamps.

#include "common.cuh"

struct Image {
    const void* source;
    void* out;
    i64 count, kind, height, width, channels;  // `count` is the number of pixels in all the frames.
};

enum Function { GAMMA, VIGNETTE, FOG, SALT_PEPPER, HSV };

struct PixelMapJob {
    Image image;
    i64 function;
    const float* parameters;
    u64 key;
};

__device__ inline void add_fog(float* p, int channels, float f) {
    float total = channels == 1 ? 3 * rintf(p[0]) : rintf(p[0]) + rintf(p[1]) + rintf(p[2]);
    auto apply = [&](float gain, float red, float green, float blue) {
        p[0] = gain * p[0] + red, p[1] = gain * p[1] + green, p[2] = gain * p[2] + blue;
    };
    if (total < 3 * 86) apply(1.5f + f * f, 126 * f, 130 * f, 134 * f);
    else if (total >= 3 * 170 && total < 3 * 240) apply(1.5f + f, 3 * f, 7 * f, 11 * f);
    else apply(1.5f + f * sqrtf(f), 20 + 96 * f, 20 + 100 * f, 104 * f);
}

// Hues count sixths of the colour wheel.
__device__ inline void twist(float* p, float degrees, float factor, float alpha, float beta) {
    float r = clamp(p[0], 0, 255), g = clamp(p[1], 0, 255), b = clamp(p[2], 0, 255);
    float value = fmaxf(fmaxf(r, g), b), chroma = value - fminf(fminf(r, g), b);
    float hue = chroma == 0  ? 0
                : r == value ? (g - b) / chroma
                : g == value ? 2 + (b - r) / chroma
                             : 4 + (r - g) / chroma;
    hue += fmodf(degrees, 360) / 60;
    hue -= 6 * floorf(hue / 6);
    chroma = fminf(chroma * factor, value);
#pragma unroll
    for (int c = 0; c < 3; c++) {
        float distance = fabsf(hue - 2 * c);
        p[c] = alpha * (value - chroma * clamp(fminf(distance, 6 - distance) - 1, 0, 1)) + beta;
    }
}

KERNEL(pixel_map, PixelMapJob) {
    const PixelMapJob job = jobs[blockIdx.y];
    const Image& image = job.image;
    const float* k = job.parameters;
    EACH(pixel, image.count) {
        i64 place = pixel % (image.height * image.width), at = pixel * image.channels;
        float p[3];
#pragma unroll
        for (int c = 0; c < 3; c++)
            p[c] = c < image.channels ? load_level(image.source, image.kind, at + c) : 0;
        if (job.function == GAMMA) {
#pragma unroll
            for (int c = 0; c < 3; c++) p[c] = 255 * powf(clamp(p[c] / 255, 0, 1), k[0]);
        } else if (job.function == VIGNETTE) {
            float x = place % image.width - image.width / 2, y = place / image.width - image.height / 2;
            float radius = fmaxf(fmaxf(image.width / 2, image.height / 2), 1);
            float gain = expf(-k[0] * (x * x + y * y) / (4 * radius * radius));
            p[0] *= gain, p[1] *= gain, p[2] *= gain;
        } else if (job.function == FOG) {
            add_fog(p, image.channels, k[0]);
        } else if (job.function == HSV) {
            twist(p, k[0], k[1], k[2], k[3]);
        } else {
            float draw = random_bits(job.key, place) >> 40;
            if (draw >= k[1]) {
                for (int c = 0; c < image.channels; c++)
                    copy_item(image.out, at + c, image.source, at + c, image.kind);
                continue;
            }
            p[0] = p[1] = p[2] = draw < k[0] ? k[2] : k[3];
        }
#pragma unroll
        for (int c = 0; c < 3; c++)
            if (c < image.channels) save_level(image.out, image.kind, at + c, p[c]);
    }
}

// The mean of `size` elements around each, along the axis that has this length and stride.
struct BlurJob {
    const void* source;
    void* out;
    i64 count, kind, out_kind, length, stride, size;
};

KERNEL(blur_axis, BlurJob) {
    const BlurJob job = jobs[blockIdx.y];
    EACH(i, job.count) {
        i64 place = i / job.stride % job.length;
        float total = 0;
        for (i64 j = place - job.size / 2; j <= place + job.size / 2; j++)
            total += load(job.source, job.kind, i + (clamp_index(j, job.length) - place) * job.stride);
        save(job.out, job.out_kind, i, total / job.size);
    }
}

struct ScatterJob {
    Image image;
    u32* layer;
    i64 stamps, stamp_height, stamp_width, adds_up;
    const u8* pattern;
    const float* colour;
    u64 key;
};

KERNEL(clear_layer, ScatterJob) {
    const ScatterJob job = jobs[blockIdx.y];
    EACH(i, job.image.height * job.image.width) job.layer[i] = 0;
}

// The layer holds whole numbers, so the order in which stamps land does not matter.
KERNEL(stamp_layer, ScatterJob) {
    const ScatterJob job = jobs[blockIdx.y];
    const i64 height = job.image.height, width = job.image.width, area = job.stamp_height * job.stamp_width;
    EACH(i, job.stamps * area) {
        i64 x, y, place = i % area;
        random_pair(job.key, i / area, width, height, x, y);
        if (x + job.stamp_width >= width || y + job.stamp_height >= height) continue;
        u32* cell = job.layer + (y + place / job.stamp_width) * width + x + place % job.stamp_width;
        job.adds_up ? atomicAdd(cell, job.pattern[place]) : atomicOr(cell, 1);
    }
}

KERNEL(add_layer, ScatterJob) {
    const ScatterJob job = jobs[blockIdx.y];
    const Image& image = job.image;
    EACH(i, image.count * image.channels) {
        float amount = job.layer[i / image.channels % (image.height * image.width)];
        save_level(image.out, image.kind, i,
                   load_level(image.source, image.kind, i) + amount * job.colour[i % image.channels]);
    }
}
