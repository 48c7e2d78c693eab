// From planes with subsampled chroma to a window of RGB, in just the integer arithmetic of libjpeg.

struct ColourJob {
    const u8* planes;
    u8* out;
    i64 region_height, region_width, top, left, height, width, sampling, bgr;
};

// Three parts of the nearest sample and one of the next nearest, along each axis that is halved.
__device__ inline int chroma_at(const ColourJob& job, const u8* plane, int x, int y) {
    const int wide = job.sampling >> 5, tall = job.sampling >> 1 & 1;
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
