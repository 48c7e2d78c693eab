// Tells whether a JPEG is plain and whole, before the engines see it.
//
// The engines report no damage: for a file that is cut short they give what an earlier image left in their
// buffers. So one block reads every Huffman code of a file, and the file passes only if they are all valid
// and make just the blocks that its header promises. Whatever fails goes to the CPU's decoder, which has
// the last word.
//
// That is most of the work of decoding. So for a share of the files the block also writes out the
// coefficients of the region, and the engines are spared those.

#include "common.cuh"
#include "jpeg_header.cuh"

const int LOOKUP_BITS = 10;
const int LEAST_PIECE_BYTES = 256;
const int MOST_ROUNDS = 64;

// For the code at the top of these 16 bits, 256 * its length + its symbol; or 0 if there is none.
__device__ inline int find_code(const u8* table, int bits) {
    int first = 0, symbols = 16;
    for (int length = 1; length <= 16; length++) {
        const int count = table[length - 1], index = (bits >> (16 - length)) - first;
        if (index < count) return length << 8 | table[symbols + index];
        first = 2 * (first + count);
        symbols += count;
    }
    return 0;
}

// Where a reader stands: how many bits into a piece, in which block of a unit, and at which coefficient.
struct State {
    u8 bit, block, coefficient;

    __device__ bool operator!=(State other) const {
        return bit != other.bit || block != other.block || coefficient != other.coefficient;
    }
};

typedef u16 Lookup[4][1 << LOOKUP_BITS];

// Where the coefficients of a rectangle of units go, unit by unit, dequantized and in natural order.
struct Region {
    short* coefficients;
    i64 top, left, rows, columns;
};

__device__ const u8 ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                  12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                  35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                  58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// What a reader does with the values that it meets: nothing, or keep those of a region.
struct Ignoring {
    __device__ void value(int block, int coefficient, int value) {}
    __device__ void next_block() {}
};

struct Keeping {
    const Header& header;
    const Region& region;
    int number, dc[3];  // The block's number in the scan, and the last DC value of each component.
    short* target;

    __device__ void value(int block, int coefficient, int value) {
        const int chroma = block - (header.unit_blocks - 3), component = chroma > 0 ? chroma : 0;
        if (!coefficient)
            value = component == 0 ? dc[0] += value : component == 1 ? dc[1] += value : dc[2] += value;
        if (target) target[ZIGZAG[coefficient]] = value * header.steps[component][coefficient];
    }

    __device__ void next_block() {
        const int unit = ++number / header.unit_blocks, block = number % header.unit_blocks;
        const int y = unit / header.units_across - region.top, x = unit % header.units_across - region.left;
        const bool is_inside = y >= 0 && y < region.rows && x >= 0 && x < region.columns;
        target = is_inside
                     ? region.coefficients + ((y * region.columns + x) * header.unit_blocks + block) * 64
                     : nullptr;
    }
};

// Reads the codes that start in the bytes from `at` up to `stop`, and gives the number of blocks that they
// finish, or -1 if any is invalid. At `end` the codes must stop, with a whole unit and padding.
template <typename Use = Ignoring>
__device__ int read_piece(const Header& header, const Lookup& lookup, const u8* at, const u8* stop,
                          const u8* end, State& state, Use&& use = Use()) {
    u64 buffer = 0;
    int held = 0, own = 0, blocks = 0, skip = state.bit, block = state.block, coefficient = state.coefficient;
    bool valid = true;
    at += at[0] == 0 && at[-1] == 0xFF;
    while (true) {
        // `own` of the bits held come from before `stop`. After `end` come ones, which start no code.
        while (held <= 56) {
            const u64 byte = at < end ? *at : 0xFF;
            own += at < stop ? 8 : 0;
            if (at < end && byte == 0xFF) valid &= at + 1 < end && *++at == 0;
            at += at < end;
            buffer |= byte << (56 - held);
            held += 8;
        }
        buffer <<= skip, held -= skip, own -= skip;
        if (own <= 0 || (stop == end && own < 8 && ~buffer >> 56 == 0)) break;
        const int table = coefficient ? header.ac_table[block] : header.dc_table[block];
        int code = lookup[table][buffer >> (64 - LOOKUP_BITS)];
        code = code ? code : find_code(header.tables[table], buffer >> 48);
        const int size = code & 15, run = code >> 4 & 15;
        skip = code ? (code >> 8) + size : 1;
        valid &= code && (coefficient ? size <= 10 && (size || run == 0 || run == 15) : size <= 11 && !run);
        if ((size || !coefficient) && coefficient + run < 64) {
            const int bits = buffer << (code >> 8) >> 48 >> (16 - size);
            use.value(block, coefficient + run, 2 * bits >> size ? bits : bits + 1 - (1 << size));
        }
        coefficient = !coefficient ? 1 : size || run == 15 ? coefficient + run + 1 : 64;
        if (coefficient >= 64) {
            valid &= coefficient == 64;
            coefficient = 0, blocks++;
            use.next_block();
            block = block + 1 == header.unit_blocks ? 0 : block + 1;
        }
    }
    state = {(u8)-own, (u8)block, (u8)coefficient};
    return valid && (stop < end || (own >= 0 && !block && !coefficient)) ? blocks : -1;
}

struct Tally {
    u32 blocks, faults;

    __device__ void add(int count) { count < 0 ? atomicAdd(&faults, 1) : atomicAdd(&blocks, count); }
};

// A scan with no restart markers, cut into a piece for each thread.
struct Pieces {
    State entries[BLOCK_THREADS], exits[BLOCK_THREADS];
    int blocks[BLOCK_THREADS], dc_sums[BLOCK_THREADS][3];
    bool is_stale[BLOCK_THREADS];
};

struct UnbrokenScan {
    const Header& header;
    const Lookup& lookup;
    Pieces& pieces;
    const u8* start;
    int length, count;

    template <typename Use>
    __device__ int read(int piece, State& state, Use&& use) const {
        const u8* first = start + (i64)length * piece / count;
        const u8* stop = start + (i64)length * (piece + 1) / count;
        state = pieces.entries[piece];
        return read_piece(header, lookup, first, stop, start + length, state, use);
    }

    // Nobody knows where a code starts in the middle of a scan. But a reader that starts in the wrong state
    // soon falls into step, so each piece is read again from where the one before it ended, until none
    // changes.
    __device__ void vet(Tally& tally) const {
        EACH_IN_BLOCK(piece, count) pieces.entries[piece] = State(), pieces.is_stale[piece] = true;
        for (int round = 0; round < MOST_ROUNDS; round++) {
            EACH_IN_BLOCK(piece, count) {
                if (pieces.is_stale[piece])
                    pieces.blocks[piece] = read(piece, pieces.exits[piece], Ignoring());
            }
            __syncthreads();
            bool changed = false;
            EACH_IN_BLOCK(piece, count) {
                changed |= pieces.is_stale[piece] = piece && pieces.exits[piece - 1] != pieces.entries[piece];
                if (piece) pieces.entries[piece] = pieces.exits[piece - 1];
            }
            if (!__syncthreads_or(changed)) break;
        }
        EACH_IN_BLOCK(piece, count) tally.add(pieces.is_stale[piece] ? -1 : pieces.blocks[piece]);
    }

    // DC values are stored as differences. So a first reading sums those of each piece, and a second writes.
    __device__ void keep(const Region& region) const {
        const Region nowhere = {};
        State state;
        EACH_IN_BLOCK(i, region.rows * region.columns * header.unit_blocks * 16)
            ((u64*)region.coefficients)[i] = 0;
        EACH_IN_BLOCK(piece, count) {
            Keeping sums = {header, nowhere};
            read(piece, state, sums);
            for (int c = 0; c < 3; c++) pieces.dc_sums[piece][c] = sums.dc[c];
        }
        __syncthreads();
        EACH_IN_BLOCK(piece, count) {
            Keeping keeping = {header, region, -1};
            for (int earlier = 0; earlier < piece; earlier++) {
                keeping.number += pieces.blocks[earlier];
                for (int c = 0; c < 3; c++) keeping.dc[c] += pieces.dc_sums[earlier][c];
            }
            keeping.next_block();
            read(piece, state, keeping);
        }
    }
};

// Each restart marker starts a run of units in a known state. A thread reads the runs that start in its
// piece.
__device__ void read_restarting_scan(const Header& header, const Lookup& lookup, const u8* scan, int length,
                                     Tally& tally) {
    auto is_marker = [&](int at) { return scan[at] == 0xFF && scan[at + 1] != 0; };
    const int run_blocks = header.restart_units * header.unit_blocks;
    EACH_IN_BLOCK(piece, BLOCK_THREADS) {
        for (int at = (i64)length * piece / BLOCK_THREADS; at < (i64)length * (piece + 1) / BLOCK_THREADS;
             at++) {
            if (at && (at < 2 || !is_marker(at - 2))) continue;
            int end = at;
            while (end < length && !is_marker(end)) end++;
            State state = State();
            const int blocks = read_piece(header, lookup, scan + at, scan + end, scan + end, state);
            const int due = RST0 + (at ? (scan[at - 1] + 1) % 8 : 0);
            const bool fits = end == length
                                  ? blocks <= run_blocks
                                  : blocks == run_blocks && scan[end + 1] == due && end + 2 < length;
            tally.add(fits ? blocks : -1);
        }
    }
}

// An engine decodes the rows below a region too, unless the header says that there are none. So this also
// lowers the file's height to the `rows` that are needed.
struct VetJob {
    u8* file;
    i64 length, height_offset, rows;
    u8* passed;
    Region region;  // It has no rows if the engines are to decode the file.
};

KERNEL(vet, VetJob) {
    __shared__ Header header;
    __shared__ Lookup lookup;
    __shared__ Tally tally;
    __shared__ Pieces pieces;
    const VetJob job = jobs[blockIdx.y];
    if (threadIdx.x == 0) tally = Tally(), *job.passed = false;
    if (!__syncthreads_or(threadIdx.x == 0 && read_header(job.file, job.length, header))) return;
    EACH_IN_BLOCK(i, 4 << LOOKUP_BITS) {
        const int table = i >> LOOKUP_BITS, start = i & ((1 << LOOKUP_BITS) - 1);
        const int code =
            header.tables[table] ? find_code(header.tables[table], start << (16 - LOOKUP_BITS)) : 0;
        lookup[table][start] = code >> 8 <= LOOKUP_BITS ? code : 0;
    }
    __syncthreads();
    const u8* scan = job.file + header.scan;
    const int length = job.length - 2 - header.scan;
    const int count = clamp_index(length / LEAST_PIECE_BYTES - 1, BLOCK_THREADS) + 1;
    const UnbrokenScan unbroken = {header, lookup, pieces, scan, length, count};
    if (header.restart_units) read_restarting_scan(header, lookup, scan, length, tally);
    else unbroken.vet(tally);
    __syncthreads();
    const bool is_whole = !tally.faults && tally.blocks == (i64)header.units * header.unit_blocks;
    const bool passed = is_whole && !(job.region.rows && header.restart_units);
    if (passed && job.region.rows) unbroken.keep(job.region);
    if (threadIdx.x != 0) return;
    *job.passed = passed;
    if (job.region.rows) return;
    job.file[job.height_offset] = job.rows >> 8;
    job.file[job.height_offset + 1] = job.rows;
}
