// Tells whether a JPEG is plain and whole, before the engines see it.
//
// The engines report no damage: for a file that is cut short they give what an earlier image left in their
// buffers. So one block reads every Huffman code of a file, and the file passes only if they are all valid
// and make just the blocks that its header promises. Whatever fails goes to the CPU's decoder, which has
// the last word.

const int LOOKUP_BITS = 10;
const int LEAST_PIECE_BYTES = 256;
const int MOST_ROUNDS = 64;

enum Marker {
    SOF0 = 0xC0,
    DHT = 0xC4,
    RST0 = 0xD0,
    EOI = 0xD9,
    SOS,
    DQT,
    DRI = 0xDD,
    APP0 = 0xE0,
    APP14 = 0xEE,
    COM = 0xFE
};

struct Header {
    const u8* tables[4];  // DC 0, DC 1, AC 0 and AC 1: the counts of the 16 code lengths, then the symbols.
    u8 dc_table[6], ac_table[6];  // For each block of a unit, which JPEG calls an MCU.
    int unit_blocks, units, restart_units, scan;
};

__device__ inline int big_endian(const u8* at) { return at[0] << 8 | at[1]; }

__device__ bool read_huffman_tables(const u8* at, const u8* end, Header& header) {
    while (at < end) {
        if (end - at < 17 || at[0] & 0xEE) return false;
        int symbols = 0, codes = 0;
        for (int length = 1; length <= 16; length++) {
            symbols += at[length];
            codes = 2 * codes + at[length];
            if (codes >= 1 << length) return false;
        }
        if (symbols > 256 || end - at < 17 + symbols) return false;
        for (int symbol = 0; at[0] < 16 && symbol < symbols; symbol++)
            if (at[17 + symbol] > 15) return false;
        header.tables[at[0] >> 3 | (at[0] & 1)] = at + 1;
        at += 17 + symbols;
    }
    return true;
}

__device__ bool read_scan_header(const u8* frame, const u8* scan, int size, int quantizers, Header& header) {
    const int components = frame[5];
    if (size != 4 + 2 * components || scan[0] != components) return false;
    if (scan[size - 3] != 0 || scan[size - 2] != 63 || scan[size - 1] != 0) return false;
    // Components named R, G and B are not YCbCr.
    if (components == 3 &&
        (frame[6] == 'R' || frame[6] == frame[9] || frame[9] == frame[12] || frame[6] == frame[12]))
        return false;
    header.unit_blocks = 0;
    for (int c = 0; c < components; c++) {
        const int sampling = frame[7 + 3 * c], quantizer = frame[8 + 3 * c], tables = scan[2 + 2 * c];
        const bool may_differ = c == 0 && components == 3;
        if (sampling != 0x11 && !(may_differ && (sampling == 0x12 || sampling == 0x21 || sampling == 0x22)))
            return false;
        if (scan[1 + 2 * c] != frame[6 + 3 * c] || quantizer > 3 || !(quantizers >> quantizer & 1))
            return false;
        if (tables & 0xEE || !header.tables[tables >> 4] || !header.tables[2 + (tables & 1)]) return false;
        for (int block = 0; block < (sampling >> 4) * (sampling & 15); block++) {
            header.dc_table[header.unit_blocks] = tables >> 4;
            header.ac_table[header.unit_blocks++] = 2 + (tables & 1);
        }
    }
    const int unit_height = 8 * (frame[7] & 15), unit_width = 8 * (frame[7] >> 4);
    header.units = (big_endian(frame + 1) + unit_height - 1) / unit_height *
                   ((big_endian(frame + 3) + unit_width - 1) / unit_width);
    return true;
}

// Whether the file is a baseline JPEG in grey or YCbCr, with nothing unusual before its one scan.
__device__ bool read_header(const u8* file, int length, Header& header) {
    header = Header();
    const u8* frame = nullptr;
    int quantizers = 0;
    bool is_ycbcr = true;
    for (int at = 2; at + 4 <= length && file[at] == 0xFF;) {
        const int marker = file[at + 1], size = big_endian(file + at + 2) - 2;
        const u8* body = file + at + 4;
        at += 4 + size;
        if (size < 0 || at + 2 >= length) return false;
        if (marker == SOF0) {
            if (frame || size < 6 || body[0] != 8 || (body[5] != 1 && body[5] != 3) ||
                size != 6 + 3 * body[5])
                return false;
            frame = body;
        } else if (marker == DHT) {
            if (!read_huffman_tables(body, body + size, header)) return false;
        } else if (marker == DQT) {
            for (int table = 0; table < size; table += 65) {
                if (size - table < 65 || body[table] > 3) return false;
                quantizers |= 1 << body[table];
            }
        } else if (marker == DRI && size == 2) {
            header.restart_units = big_endian(body);
        } else if (marker == APP14 && size >= 12 && body[0] == 'A') {
            is_ycbcr = body[11] == 1;
        } else if (marker == SOS) {
            header.scan = at;
            return frame && (is_ycbcr || frame[5] == 1) &&
                   read_scan_header(frame, body, size, quantizers, header) &&
                   big_endian(file + length - 2) == (0xFF00 | EOI);
        } else if (marker != COM && (marker & 0xF0) != APP0) {
            return false;
        }
    }
    return false;
}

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

// Reads the codes that start in the bytes from `at` up to `stop`, and gives the number of blocks that they
// finish, or -1 if any is invalid. At `end` the codes must stop, with a whole unit and padding.
__device__ int read_piece(const Header& header, const Lookup& lookup, const u8* at, const u8* stop,
                          const u8* end, State& state) {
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
        coefficient = !coefficient ? 1 : size || run == 15 ? coefficient + run + 1 : 64;
        if (coefficient >= 64) {
            valid &= coefficient == 64;
            coefficient = 0, blocks++;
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

// Nobody knows where a code starts in the middle of a scan. But a reader that starts in the wrong state
// soon falls into step, so each piece is read again from where the one before it ended, until none changes.
__device__ void read_unbroken_scan(const Header& header, const Lookup& lookup, const u8* scan, int length,
                                   Tally& tally) {
    __shared__ State entries[BLOCK_THREADS], exits[BLOCK_THREADS];
    __shared__ int counts[BLOCK_THREADS];
    __shared__ bool is_stale[BLOCK_THREADS];
    const int pieces = clamp_index(length / LEAST_PIECE_BYTES - 1, BLOCK_THREADS) + 1;
    EACH_IN_BLOCK(piece, pieces) entries[piece] = State(), is_stale[piece] = true;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        EACH_IN_BLOCK(piece, pieces) {
            if (!is_stale[piece]) continue;
            const u8 *first = scan + (i64)length * piece / pieces,
                     *stop = scan + (i64)length * (piece + 1) / pieces;
            State state = entries[piece];
            counts[piece] = read_piece(header, lookup, first, stop, scan + length, state);
            exits[piece] = state;
        }
        __syncthreads();
        bool changed = false;
        EACH_IN_BLOCK(piece, pieces) {
            changed |= is_stale[piece] = piece && exits[piece - 1] != entries[piece];
            if (piece) entries[piece] = exits[piece - 1];
        }
        if (!__syncthreads_or(changed)) break;
    }
    EACH_IN_BLOCK(piece, pieces) tally.add(is_stale[piece] ? -1 : counts[piece]);
}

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
};

KERNEL(vet, VetJob) {
    __shared__ Header header;
    __shared__ Lookup lookup;
    __shared__ Tally tally;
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
    if (header.restart_units) read_restarting_scan(header, lookup, scan, length, tally);
    else read_unbroken_scan(header, lookup, scan, length, tally);
    __syncthreads();
    if (threadIdx.x != 0) return;
    *job.passed = !tally.faults && tally.blocks == (i64)header.units * header.unit_blocks;
    job.file[job.height_offset] = job.rows >> 8;
    job.file[job.height_offset + 1] = job.rows;
}
