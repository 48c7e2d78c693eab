// From a JPEG's blocks to a window of pixels, in just the integer arithmetic of libjpeg's accurate decoder.

#include "common.cuh"
#include "jpeg_header.cuh"
#include "jpeg.cuh"

enum Mode { RGB, BGR, GRAY };

__device__ inline int clamped(int index, int length) { return min(max(index, 0), length - 1); }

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

// The planes are Y, Cb and Cr of the region as they are stored, each in as much room as Y needs.
struct Planes {
    u8* bytes;
    int height, width, count;

    __device__ Planes(const JpegJob& job, const Header& header)
        : bytes(job.planes),
          height(job.region.rows * 8 * header.tall),
          width(job.region.columns * 8 * header.wide),
          count(job.mode == GRAY || header.unit_blocks == 1 ? 1 : 3) {}

    __device__ u8* row(int plane, int y) const { return bytes + ((i64)plane * height + y) * width; }
};

__device__ inline u64 levels_before(const JpegJob& job, Block block) {
    return job.levels[(block.start - block.dc_bits) / PIECE_BITS];
}

// The low 16 bits of a block's DC value. The file holds differences, which start anew at each restart.
__device__ inline int level_of(const JpegJob& job, const Header& header, Block block, int unit, int plane) {
    const int restart = header.restart_units ? unit - unit % header.restart_units : 0;
    if (!restart) return unpacked_level(levels_before(job, block), plane) + block.level;
    const Block last = job.blocks[(restart - 1) * header.unit_blocks + header.wide * header.tall - 1 + plane];
    return unpacked_level(levels_before(job, block) - levels_before(job, last), plane) + block.level -
           last.level;
}

// A thread decodes one block. Neighbours in a warp have blocks of one plane, which take about equally long.
KERNEL(transform, JpegJob) {
    __shared__ Lookup lookups[2];
    __shared__ short coefficients[64][BLOCK_THREADS];
    const JpegJob& job = jobs[blockIdx.y];
    const Decoding& decoding = *job.decoding;
    if (decoding.is_faulty) return;
    const Header& header = decoding.header;
    const Planes planes(job, header);
    const int wide = header.wide, tall = header.tall, columns = job.region.columns;
    const int units = job.region.rows * columns, lumas = units * wide * tall;
    const int count = lumas + (planes.count - 1) * units;
    if (blockIdx.x * blockDim.x >= count) return;
    copy_lookups(lookups, decoding.lookups + 2, 2);
    __syncthreads();
    for (int block = blockIdx.x * blockDim.x + threadIdx.x; block < count; block += gridDim.x * blockDim.x) {
        const int plane = block < lumas ? 0 : block < lumas + units ? 1 : 2;
        const int index = plane ? block - lumas - (plane - 1) * units : block;
        const int across = plane ? columns : columns * wide, y = index / across, x = index - y * across;
        const int row = plane ? y : y >> (tall - 1), column = plane ? x : x >> (wide - 1);
        const int unit = (job.region.top + row) * header.units_across + job.region.left + column;
        const int place = plane ? wide * tall + plane - 1 : (y & (tall - 1)) * wide + (x & (wide - 1));
        const int table = header.block_tables >> (4 * place + 2) & 3;
        const u8* steps = header.steps[plane];
#pragma unroll
        for (int k = 1; k < 64; k++) coefficients[k][threadIdx.x] = 0;
        const Block found = job.blocks[unit * header.unit_blocks + place];
        coefficients[0][threadIdx.x] = level_of(job, header, found, unit, plane) * steps[0];
        Bits bits(job.stream, found.start);
        for (int k = 1; k < 64;) {
            const u32 coming = bits.coming();
            const Code code = code_at(coming, lookups[table - 2], header, table);
            k += code.advance();
            if (code.size()) coefficients[k - 1][threadIdx.x] = code.value(coming) * steps[k - 1];
            bits.move_to(bits.at + code.bits());
        }
        const u8 ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                               12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                               35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                               58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};
        int v[64];
#pragma unroll
        for (int k = 0; k < 64; k++) v[ZIGZAG[k]] = coefficients[k][threadIdx.x];
#pragma unroll
        for (int i = 0; i < 8; i++) inverse_dct<8, 11>(v + i);
        // Only damage makes values so large that libjpeg-turbo's sums of 16 bits overflow.
        u32 reach = 0;
#pragma unroll
        for (int i = 0; i < 64; i++) reach |= v[i] + (1 << 14);
        if (reach >> 15) *job.passed = false;
        u8* corner = planes.row(plane, 8 * y) + 8 * x;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            inverse_dct<1, 18>(v + 8 * i);
            u64 samples = 0;
#pragma unroll
            for (int j = 0; j < 8; j++) samples |= (u64)clamped(v[8 * i + j] + 128, 256) << 8 * j;
            *(u64*)(corner + i * planes.width) = samples;
        }
    }
}

// Three parts of the nearest sample and one of the next nearest, along each axis that is halved.
struct Upsampling {
    int wide, tall;     // 1 if the axis is halved, or else 0.
    int rows, columns;  // Of chroma, from the region's corner to the image's edge.

    __device__ int at(const Planes& planes, int plane, int x, int y) const {
        const u8* row = planes.row(plane, y >> tall);
        if (!wide && !tall) return row[x];
        const int column = x >> wide, other_column = clamped(column + (x & 1 ? 1 : -1), columns);
        if (!tall) return (3 * row[column] + row[other_column] + 1 + (x & 1)) >> 2;
        const u8* other_row = planes.row(plane, clamped((y >> 1) + (y & 1 ? 1 : -1), rows));
        const int near = 3 * row[column] + other_row[column];
        if (!wide) return (near + 1 + (y & 1)) >> 2;
        return (3 * near + 3 * row[other_column] + other_row[other_column] + 8 - (x & 1)) >> 4;
    }
};

KERNEL(colour, JpegJob) {
    const JpegJob& job = jobs[blockIdx.y];
    if (job.decoding->is_faulty) return;
    const Header& header = job.decoding->header;
    const Planes planes(job, header);
    const int wide = header.wide - 1, tall = header.tall - 1, mode = job.mode;
    const int above = job.region.top * 8 << tall, before = job.region.left * 8 << wide;
    const Upsampling chroma = {wide, tall, (header.height - above + tall) >> tall,
                               (header.width - before + wide) >> wide};
    const int top = job.window.top - above, left = job.window.left - before;
    const u32 width = job.window.columns, count = width * job.window.rows;
    u8* const pixels = job.out;
#pragma unroll 2
    for (u32 pixel = blockIdx.x * blockDim.x + threadIdx.x; pixel < count; pixel += gridDim.x * blockDim.x) {
        const int row = pixel / width, x = left + pixel - row * width, y = top + row;
        const int luma = planes.row(0, y)[x];
        if (mode == GRAY) {
            pixels[pixel] = luma;
            continue;
        }
        const int cb = planes.count == 1 ? 0 : chroma.at(planes, 1, x, y) - 128;
        const int cr = planes.count == 1 ? 0 : chroma.at(planes, 2, x, y) - 128;
        u8* out = pixels + 3 * pixel;
        out[mode == BGR ? 2 : 0] = clamped(luma + ((91881 * cr + 32768) >> 16), 256);
        out[1] = clamped(luma + ((32768 - 22554 * cb - 46802 * cr) >> 16), 256);
        out[mode == BGR ? 0 : 2] = clamped(luma + ((116130 * cb + 32768) >> 16), 256);
    }
}
