// What the kernels of the JPEG decoder share. In their order:
//
//   jpeg_stream.cu  reads the header, and copies the scan without its stuffed bytes and markers
//   jpeg_codes.cu   finds where each block of the scan starts, and checks every code on the way
//   jpeg_pixels.cu  decodes the blocks that the window needs
//
// The work is cut into parts of a fixed size, so a large file takes more blocks and no more time. That
// matters beside a trainer, whose kernels wait for the slowest of ours.
//
// A file passes only if all its codes are valid and make just the blocks that its header promises. Any other
// goes to the CPU's decoder, which has the last word.

// `jpeg.py` sets memory aside by these.
const int TILE_BYTES = 16 * BLOCK_THREADS;
const int PIECE_WORDS = 31;  // It is odd, so that the threads of a warp start in different banks.
const int RUN_IN_PIECES = 16;
const int DECODING_BYTES = 11776;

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
#pragma unroll 1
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

// A table has the codes by their first 9 bits. Longer codes start with ones, so those that start with four
// are there by 13 bits, and those with seven by all 16. It has 0 for the rare code that is longer than its
// place.
const int MIDDLE_START = 0xF000, LONG_START = 0xFE00, SHORT_SHIFT = 7, MIDDLE_SHIFT = 3;
const int FIRST_MIDDLE = MIDDLE_START >> SHORT_SHIFT;
const int FIRST_LONG = FIRST_MIDDLE + ((LONG_START - MIDDLE_START) >> MIDDLE_SHIFT);
const int LOOKUP_CODES = FIRST_LONG + 0x10000 - LONG_START;

struct alignas(16) Lookup {
    u16 codes[LOOKUP_CODES];

    __device__ Code at(u32 coming) const {
        const int as_short = coming >> (16 + SHORT_SHIFT);
        const int as_middle =
            (int)(coming >> (16 + MIDDLE_SHIFT)) + FIRST_MIDDLE - (MIDDLE_START >> MIDDLE_SHIFT);
        const int as_long = (int)(coming >> 16) + FIRST_LONG - LONG_START;
        return {codes[max(max(as_short, as_middle), as_long)]};
    }

    __device__ void fill(int index, const Header& header, int table) {
        const int shift = index >= FIRST_LONG ? 0 : index >= FIRST_MIDDLE ? MIDDLE_SHIFT : SHORT_SHIFT;
        const int bits = index >= FIRST_LONG     ? LONG_START + index - FIRST_LONG
                         : index >= FIRST_MIDDLE ? MIDDLE_START + ((index - FIRST_MIDDLE) << shift)
                                                 : index << shift;
        const u32 first = find_code(bits, header, table).packed;
        const u32 last = find_code(bits + (1 << shift) - 1, header, table).packed;
        const bool is_invalid = Code{first}.size() == Code::INVALID_SIZE;
        const bool fits = is_invalid ? first == last : Code{first}.bits() - Code{first}.size() <= 16 - shift;
        codes[index] = fits ? first : 0;
    }
};

__device__ inline Code code_at(u32 coming, const Lookup& lookup, const Header& header, int table) {
    const Code code = lookup.at(coming);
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

    // The same with no branch, given a `third_word` that was asked for before `place` was known.
    __device__ u32 third_word() const { return ((const volatile u32*)words)[(at >> 5) + 2]; }

    __device__ void move_to(int place, u32 third_word) {
        const bool crosses = (place ^ at) >> 5;
        word = crosses ? next_word : word, next_word = crosses ? third_word : next_word, at = place;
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
struct alignas(8) Piece {
    u16 entry, exit;  // The states of a reader.
    int blocks;       // At first how many end in it, and then how many end before it.
};

struct alignas(8) Block {
    int start;    // The bit at which its AC codes do.
    short level;  // The sum of the DC differences of its plane so far in its piece.
    u16 dc_bits;  // The piece is that in which these start.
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
    u64* levels;  // For each piece, the packed sums of the DC differences in it, and then of those before it.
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

// Replaces each value by the sum of those before it, and gives the sum of all.
__device__ inline u64 sum_in_place(u64* values, int count) {
    return running_sums(
        count, [=](int i) { return values[i]; },
        [=](int i, u64 before) {
            const u64 own = values[i];
            values[i] = before;
            return own;
        });
}
