// What the kernels of the JPEG decoder share. In their order:
//
//   jpeg_stream.cu  reads the header, and copies the scan without its stuffed bytes and markers
//   jpeg_codes.cu   finds where each block of the scan starts, and checks every code on the way
//   jpeg_pixels.cu  decodes the blocks that the window needs
//
// The work is cut into parts of a fixed size, so a large file takes more blocks and no more time. That matters
// beside a trainer, whose kernels wait for the slowest of ours.
//
// A file passes only if all its codes are valid and make just the blocks that its header promises. Any other
// goes to the CPU's decoder, which has the last word.

// `jpeg.py` sets memory aside by these.
const int TILE_BYTES = 16 * BLOCK_THREADS;
const int PIECE_WORDS = 31;  // It is odd, so that the threads of a warp start in different banks.
const int RUN_IN_PIECES = 16;
const int DECODING_BYTES = 12544;

const int PIECE_BITS = 32 * PIECE_WORDS;
const int SECTION_PIECES = BLOCK_THREADS - RUN_IN_PIECES;

// What a Huffman code stands for.
struct Code {
    static const int END_OF_BLOCK = 64, INVALID_SIZE = 15;
    u32 packed;

    __device__ static Code of(int length, int size, int advance) {
        return {(u32)(length + size) | size << 5 | advance << 9};
    }

    __device__ int bits() const { return packed & 31; }       // Of the code, and of the value after it.
    __device__ int size() const { return packed >> 5 & 15; }  // Of the value.
    __device__ int advance() const { return packed >> 9; }    // To the coefficient after this one.

    // Given the bits that start with the code. Values that start with a 0 are negative.
    __device__ int value(u32 coming) const {
        const int mask = (1 << size()) - 1, value = coming >> (32 - bits()) & mask;
        return 2 * value > mask ? value : value - mask;
    }
};

// The code that starts these 16 bits. An invalid one takes them all, so that it is longer than any padding.
__device__ inline Code find_code(int bits, const Header& header, int table) {
    const u8* counts = header.tables[table];
    int first = 0, symbols = 16;
    for (int length = 1; length <= 16; length++) {
        const int count = counts[length - 1], index = (bits >> (16 - length)) - first;
        if (index < count) {
            const int size = counts[symbols + index] & 15, run = counts[symbols + index] >> 4;
            if (table < 2 ? size > 11 : size > 10 || (!size && run % 15)) break;
            return Code::of(length, size, table < 2 || size || run ? run + 1 : Code::END_OF_BLOCK);
        }
        first = 2 * (first + count);
        symbols += count;
    }
    return Code::of(1, Code::INVALID_SIZE, 1);
}

// Codes by their first 10 bits, or 0 for a longer one. Long codes mostly start with seven ones, and those
// are there by all 16 bits.
const int SHORT_CODE_BITS = 10, FIRST_LONG_CODE = 0xFE00;
const int SHORT_CODES = FIRST_LONG_CODE >> (16 - SHORT_CODE_BITS);
const int LOOKUP_CODES = SHORT_CODES + 0x10000 - FIRST_LONG_CODE;

struct alignas(16) Lookup {
    u16 codes[LOOKUP_CODES];
};

__device__ inline Code code_at(u32 coming, const Lookup& lookup, const Header& header, int table) {
    const int as_short = coming >> (32 - SHORT_CODE_BITS);
    const int as_long = (int)(coming >> 16) - FIRST_LONG_CODE + SHORT_CODES;
    const Code code = {lookup.codes[as_long > as_short ? as_long : as_short]};
    return code.packed ? code : find_code(coming >> 16, header, table);
}

__device__ inline void copy_lookups(Lookup* to, const Lookup* from, int count) {
    struct alignas(16) Words {
        u32 words[4];
    };
    EACH_IN_BLOCK(i, count * sizeof(Lookup) / sizeof(Words)) ((Words*)to)[i] = ((const Words*)from)[i];
}

// A position in a stream of words, each of which is read from its highest bit down.
struct Bits {
    const u32* words;
    int at;
    u32 word, next_word;

    __device__ Bits(const u32* words, int at)
        : words(words), at(at), word(words[at >> 5]), next_word(words[(at >> 5) + 1]) {}

    __device__ u32 coming() const { return __funnelshift_l(next_word, word, at); }

    // By up to 32 bits.
    __device__ void move_to(int place) {
        if ((place ^ at) >> 5) word = next_word, next_word = words[(place >> 5) + 1];
        at = place;
    }
};

// What is known of one file.
struct Decoding {
    Lookup lookups[4];
    Header header;
    int intervals;  // The runs of units between restart markers.
    int is_faulty;
};
static_assert(sizeof(Decoding) <= DECODING_BYTES, "");

// `PIECE_BITS` of the stream, with the codes that start in them.
struct Piece {
    u16 entry, exit;  // The states of a reader.
    int blocks;       // At first how many end in it, and then how many end before it.
};

struct Block {
    int start;       // The bit at which its AC codes do.
    int difference;  // From the DC value of the component's last block.
};

struct Rectangle {
    i64 top, left, rows, columns;
};

struct JpegJob {
    const u8* file;
    i64 length, file_blocks, most_intervals;
    Rectangle window;  // In pixels.
    Rectangle region;  // The units that the window is made from.
    i64 mode;
    u8 *out, *passed;
    // The rest is scratch memory.
    Decoding* decoding;
    u64* tiles;  // For each, the bytes that it keeps, and above those its restart markers.
    u32* stream;
    int* ends;  // The bit at which each interval does.
    Piece* pieces;
    Block* blocks;  // Down to the region's last row.
    u64* levels;    // For each unit, the sums of the DC differences before it, packed.
    u8* planes;
};

// Three signed numbers in a word, which add up as the word does.
const int LEVEL_BITS = 21;

__device__ inline u64 packed_level(int level, int plane) { return (u64)(i64)level << LEVEL_BITS * plane; }

__device__ inline int unpacked_level(u64 levels, int plane) {
    const u64 half = 1 << (LEVEL_BITS - 1), halves = half | half << LEVEL_BITS | half << 2 * LEVEL_BITS;
    return (int)((levels + halves) >> LEVEL_BITS * plane & (2 * half - 1)) - (int)half;
}

// A block's threads call `visit(i, sum)` for each i below `count`, with the sum of `value` over those before
// it. `visit` gives value(i) too. The result is the sum of them all.
template <typename Value, typename Visit>
__device__ inline u64 running_sums(int count, Value value, Visit visit) {
    const int GROUP = 16;
    __shared__ u64 sums[BLOCK_THREADS], group_sums[BLOCK_THREADS / GROUP];
    const int share = rounded_up(count, BLOCK_THREADS);
    __syncthreads();
    EACH_IN_BLOCK(part, BLOCK_THREADS) {
        u64 sum = 0;
        for (int i = part * share; i < (part + 1) * share && i < count; i++) sum += value(i);
        sums[part] = sum;
    }
    __syncthreads();
    EACH_IN_BLOCK(group, BLOCK_THREADS / GROUP) {
        u64 sum = 0;
        for (int part = group * GROUP; part < (group + 1) * GROUP; part++) {
            const u64 own = sums[part];
            sums[part] = sum, sum += own;
        }
        group_sums[group] = sum;
    }
    __syncthreads();
    u64 total = 0;
    EACH_IN_BLOCK(part, BLOCK_THREADS) {
        u64 sum = sums[part];
        total = 0;
        for (int group = 0; group < BLOCK_THREADS / GROUP; group++) {
            sum += group < part / GROUP ? group_sums[group] : 0;
            total += group_sums[group];
        }
        for (int i = part * share; i < (part + 1) * share && i < count; i++) sum += visit(i, sum);
    }
    __syncthreads();
    return total;
}
