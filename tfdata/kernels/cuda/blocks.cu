// From a JPEG's coefficients to windows of RGB, in just the integer arithmetic of libjpeg's accurate decoder.

#include "common.cuh"

// One dimension of the inverse DCT by Loeffler, Ligtenberg and Moschytz, with factors of 13 fractional bits.
template <int STRIDE, int SHIFT>
__device__ inline void inverse_dct(int* v) {
    const int a = v[7 * STRIDE], b = v[5 * STRIDE], c = v[3 * STRIDE], d = v[STRIDE];
    const int all = (a + b + c + d) * 9633, ad = (a + d) * -7373, bc = (b + c) * -20995;
    const int ac = (a + c) * -16069 + all, bd = (b + d) * -3196 + all;
    const int odd[4] = {d * 12299 + ad + bd, c * 25172 + bc + ac, b * 16819 + bc + bd, a * 2446 + ad + ac};
    const int turned = (v[2 * STRIDE] + v[6 * STRIDE]) * 4433, half = 1 << (SHIFT - 1);
    const int outer = turned + v[2 * STRIDE] * 6270, inner = turned - v[6 * STRIDE] * 15137;
    const int sum = (v[0] + v[4 * STRIDE]) * 8192 + half, difference = (v[0] - v[4 * STRIDE]) * 8192 + half;
    const int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
#pragma unroll
    for (int k = 0; k < 4; k++) {
        v[k * STRIDE] = (even[k] + odd[k]) >> SHIFT;
        v[(7 - k) * STRIDE] = (even[k] - odd[k]) >> SHIFT;
    }
}

// The region starts at the corner of a unit. Its blocks come unit by unit, as in the file.
struct TransformJob {
    const short* coefficients;
    u8* planes;
    i64 blocks, units_across, region_height, region_width, sampling;
};

KERNEL(transform, TransformJob) {
    const TransformJob job = jobs[blockIdx.y];
    const int wide = job.sampling >> 4, tall = job.sampling & 15, lumas = wide * tall;
    EACH(block, job.blocks) {
        int v[64];
#pragma unroll
        for (int i = 0; i < 64; i++) v[i] = job.coefficients[64 * block + i];
#pragma unroll
        for (int x = 0; x < 8; x++) inverse_dct<8, 11>(v + x);
#pragma unroll
        for (int y = 0; y < 8; y++) inverse_dct<1, 18>(v + 8 * y);
        const int unit = block / (lumas + 2), place = block % (lumas + 2),
                  plane = place < lumas ? 0 : place - lumas + 1;
        int top = unit / job.units_across * 8, left = unit % job.units_across * 8;
        if (plane == 0) top = top * tall + place / wide * 8, left = left * wide + place % wide * 8;
        u8* corner = job.planes + (plane * job.region_height + top) * job.region_width + left;
#pragma unroll
        for (int i = 0; i < 64; i++)
            if (top + i / 8 < job.region_height && left + i % 8 < job.region_width)
                corner[i / 8 * job.region_width + i % 8] = clamp_index(v[i] + 128, 256);
    }
}

struct ColourJob {
    const u8* planes;
    u8* out;
    i64 region_height, region_width, top, left, height, width, sampling, bgr;
};

// Three parts of the nearest sample and one of the next nearest, along each axis that is halved.
__device__ inline int chroma_at(const ColourJob& job, const u8* plane, int x, int y) {
    const int wide = job.sampling >> 5, tall = job.sampling >> 1 & 1;
    if (!wide && !tall) return plane[y * job.region_width + x];
    const int columns = (job.region_width + wide) >> wide, rows = (job.region_height + tall) >> tall;
    const int column = x >> wide, other_column = clamp_index(column + (x & 1 ? 1 : -1), columns);
    const u8* row = plane + (y >> tall) * job.region_width;
    const u8* other_row = plane + clamp_index((y >> tall) + (y & 1 ? 1 : -1), rows) * job.region_width;
    if (!tall) return (3 * row[column] + row[other_column] + 1 + (x & 1)) >> 2;
    const int near = 3 * row[column] + other_row[column];
    if (!wide) return (near + 1 + (y & 1)) >> 2;
    return (3 * near + 3 * row[other_column] + other_row[other_column] + 8 - (x & 1)) >> 4;
}

KERNEL(colour, ColourJob) {
    const ColourJob job = jobs[blockIdx.y];
    const i64 area = job.region_height * job.region_width;
    EACH(pixel, job.height * job.width) {
        const int row = (int)pixel / (int)job.width, x = job.left + pixel - row * job.width,
                  y = job.top + row;
        const int luma = job.planes[y * job.region_width + x];
        const int cb = chroma_at(job, job.planes + area, x, y) - 128;
        const int cr = chroma_at(job, job.planes + 2 * area, x, y) - 128;
        u8* out = job.out + 3 * pixel;
        out[job.bgr ? 2 : 0] = clamp_index(luma + ((91881 * cr + 32768) >> 16), 256);
        out[1] = clamp_index(luma + ((32768 - 22554 * cb - 46802 * cr) >> 16), 256);
        out[job.bgr ? 0 : 2] = clamp_index(luma + ((116130 * cb + 32768) >> 16), 256);
    }
}
