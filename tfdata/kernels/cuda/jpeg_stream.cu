// From a JPEG file to the tables of its codes, and its scan as a plain stream of bits.

#include "common.cuh"
#include "jpeg_header.cuh"
#include "jpeg.cuh"

// One block for each file.
KERNEL(read_headers, JpegJob) {
    __shared__ Header header;
    const JpegJob& job = jobs[blockIdx.y];
    Decoding& decoding = *job.decoding;
    bool is_plain = false;
    if (threadIdx.x == 0) {
        is_plain = read_header(job.file, job.length, header);
        decoding.header = header;
        decoding.intervals = header.restart_units ? rounded_up(header.units, header.restart_units) : 1;
        // The host has set memory aside by its own reading of the header.
        is_plain &= header.units * header.unit_blocks == job.file_blocks;
        is_plain &= decoding.intervals <= job.most_intervals;
        decoding.is_faulty = !is_plain;
    }
    if (!__syncthreads_or(is_plain)) return;
    EACH_IN_BLOCK(i, 4 * LOOKUP_CODES) {
        const int table = i / LOOKUP_CODES;
        if (header.tables[table]) decoding.lookups[table].fill(i % LOOKUP_CODES, header, table);
    }
}

// The bytes between a file's header and its end marker. A zero follows each 0xFF that is data, and any other
// 0xFF starts a marker.
struct Scan {
    static const int PART_BYTES = TILE_BYTES / BLOCK_THREADS;
    const u8* bytes;
    int length;

    __device__ Scan(const JpegJob& job)
        : bytes(job.file + job.decoding->header.scan), length(job.length - 2 - job.decoding->header.scan) {}

    // Passes on the data and the markers of a thread's part of a tile, and counts them as in `tiles`.
    template <typename Data, typename Marker>
    __device__ u64 read(int tile, int part, Data data, Marker marker) const {
        const int first = tile * TILE_BYTES + part * PART_BYTES;
        if (first >= length) return 0;
        int kept = 0, markers = 0, last = bytes[first - 1], byte = bytes[first];
#pragma unroll
        for (int i = 0; i < PART_BYTES; i++) {
            if (first + i >= length) break;
            const int next = bytes[first + i + 1];
            if (byte == 0xFF && next) marker(markers++, kept, next);
            else if (last != 0xFF) data(kept++, byte);
            last = byte, byte = next;
        }
        return (u64)markers << 32 | kept;
    }

    __device__ u64 count(int tile, int part) const {
        return read(tile, part, [](int, int) {}, [](int, int, int) {});
    }
};

KERNEL(count_bytes, JpegJob) {
    const JpegJob& job = jobs[blockIdx.y];
    if (job.decoding->is_faulty) return;
    const Scan scan(job);
    EACH_BY_BLOCK(tile, rounded_up(scan.length, TILE_BYTES)) {
        const u64 total = running_sums(
            BLOCK_THREADS, [&](int part) { return scan.count(tile, part); }, [](int, u64) { return 0; });
        if (threadIdx.x == 0) job.tiles[tile] = total;
    }
}

// One block for each file.
KERNEL(place_tiles, JpegJob) {
    const JpegJob& job = jobs[blockIdx.y];
    Decoding& decoding = *job.decoding;
    if (decoding.is_faulty) return;
    const u64 total = sum_in_place(job.tiles, rounded_up(Scan(job).length, TILE_BYTES));
    if (threadIdx.x != 0) return;
    decoding.is_faulty = (total >> 32) + 1 != decoding.intervals;
    job.ends[decoding.intervals - 1] = 8 * (u32)total;
}

KERNEL(unstuff, JpegJob) {
    __shared__ u8 kept[TILE_BYTES];
    const JpegJob& job = jobs[blockIdx.y];
    if (__syncthreads_or(job.decoding->is_faulty)) return;
    const Scan scan(job);
    EACH_BY_BLOCK(tile, rounded_up(scan.length, TILE_BYTES)) {
        const int first_byte = (u32)job.tiles[tile], first_marker = job.tiles[tile] >> 32;
        auto copy = [&](int part, u64 before) {
            auto data = [&](int number, int byte) { kept[(u32)before + number] = byte; };
            auto marker = [&](int number, int bytes, int name) {
                const int interval = first_marker + (before >> 32) + number;
                job.ends[interval] = 8 * (first_byte + (u32)before + bytes);
                if (name != RST0 + interval % 8) job.decoding->is_faulty = true;
            };
            return scan.read(tile, part, data, marker);
        };
        const int count =
            (u32)running_sums(BLOCK_THREADS, [&](int part) { return scan.count(tile, part); }, copy);
        // The first byte of a word is its highest.
        EACH_IN_BLOCK(i, count) ((u8*)job.stream)[(first_byte + i) ^ 3] = kept[i];
    }
}
