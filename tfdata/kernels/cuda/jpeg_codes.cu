// Finding where each block of a JPEG's scan starts, with a thread for each piece of the stream.
//
// Nobody knows where a code starts in the middle of a scan. But a reader that starts in the wrong state soon
// falls into step, so each piece is read again from where the one before it ended, until none changes.

#include "common.cuh"
#include "jpeg_header.cuh"
#include "jpeg.cuh"

// A file whose readers are out of step for this many pieces goes to the CPU.
const int MOST_ROUNDS = 128;

__device__ inline int pieces_of(const JpegJob& job) {
    return job.ends[job.decoding->intervals - 1] / PIECE_BITS + 1;
}

// What a reader does with the codes and the ends of intervals that it meets. A code of 0 is none.
struct Ignoring {
    __device__ void code(Code code, u32 coming, int blocks, int coefficient, int next) {}
    __device__ void end(int interval, bool is_padded, int blocks, int coefficient) {}
};

// Up to `BLOCK_THREADS` pieces in a block's shared memory.
struct Section {
    Lookup lookups[4];
    u32 words[BLOCK_THREADS * PIECE_WORDS + 2];
    int first, count;

    __device__ void load(const JpegJob& job, int first_piece, int stop) {
        const int pieces = min(stop, pieces_of(job)) - first_piece;
        __syncthreads();
        if (threadIdx.x == 0) first = first_piece, count = pieces;
        copy_lookups(lookups, job.decoding->lookups, 4);
        const u32* stream = job.stream + first_piece * PIECE_WORDS;
#pragma unroll 4
        EACH_IN_BLOCK(i, pieces * PIECE_WORDS + 2) words[i] = stream[i];
        __syncthreads();
    }

    // Reads the codes that start in a piece. A state is how many bits into a piece its first code starts, and
    // above that the block of the unit and the coefficient.
    template <typename Use>
    __device__ Piece read(const JpegJob& job, int piece, int entry, Use&& use) const {
        const Header& header = job.decoding->header;
        const u32 tables = header.block_tables;
        // If all blocks have the same tables, no reader can tell which it is in, and none needs to.
        const bool are_alike = tables >> 4 == (tables & ((1 << 4 * (header.unit_blocks - 1)) - 1));
        const int unit_bits = are_alike ? 4 : 4 * header.unit_blocks;
        const int origin = first * PIECE_BITS, stop = (piece + 1) * PIECE_BITS;
        const int intervals = job.decoding->intervals;
        Bits bits(words, piece * PIECE_BITS + (entry & 31));
        int block_bit = 4 * (entry >> 5 & 7), coefficient = entry >> 8, blocks = 0, interval = 0;
        for (int beyond = intervals - 1; interval < beyond;) {
            const int middle = (interval + beyond) / 2;
            if (job.ends[middle] - origin < bits.at) interval = middle + 1;
            else beyond = middle;
        }
        int end = job.ends[interval] - origin;
        auto table = [&] { return tables >> (block_bit + (coefficient ? 2 : 0)) & 3; };
        auto pass = [&](Code code, u32 coming) {
            use.code(code, coming, blocks, coefficient, origin + bits.at + code.bits());
            coefficient += code.advance();
            const bool is_over = coefficient >= 64;
            const int next_block_bit = block_bit + 4 == unit_bits ? 0 : block_bit + 4;
            coefficient = is_over ? 0 : coefficient, block_bit = is_over ? next_block_bit : block_bit;
            blocks += is_over;
        };
        while (bits.at < stop) {
            // The slowest file has one thread going round this loop for many pieces, so it has one branch.
            const int safe = min(stop, end - 32);
            for (bool is_known = true; is_known & (bits.at < safe);) {
                const u32 coming = bits.coming(), third_word = bits.third_word();
                const Code code = lookups[table()].at(coming);
                is_known = code.packed;
                pass(code, coming);
                bits.move_to(bits.at + code.bits(), third_word);
            }
            if (bits.at >= stop) break;
            const u32 coming = bits.coming();
            const Code code = code_at(coming, lookups[table()], header, table());
            if (bits.at + code.bits() <= end) {
                pass(code, coming);
                bits.move_to(bits.at + code.bits());
                continue;
            }
            // An interval is padded with ones, which make no code by themselves.
            const int padding = end - bits.at;
            use.end(interval, padding < 8 && (u64)~coming << padding >> 32 == 0, blocks, coefficient);
            if (++interval == intervals) return {(u16)entry, 0, blocks};
            bits.move_to(end);
            end = job.ends[interval] - origin;
            block_bit = coefficient = 0;
        }
        return {(u16)entry, (u16)((bits.at - stop) | block_bit << 3 | coefficient << 8), blocks};
    }
};

// The pieces of a section, and a list of those that must be read again, which keeps the readers in few warps.
struct Readings {
    Piece pieces[BLOCK_THREADS];
    u8 stale[BLOCK_THREADS];
    u32 stale_count;

    // Reads the first `count` of `stale`, and then whatever that changes. Says whether all are in step.
    __device__ bool settle(const JpegJob& job, const Section& section, int count) {
        for (int round = 0; count && round < MOST_ROUNDS; round++) {
            __syncthreads();
            if (threadIdx.x == 0) stale_count = 0;
            EACH_IN_BLOCK(i, count) {
                Piece& piece = pieces[stale[i]];
                piece = section.read(job, stale[i], piece.entry, Ignoring());
            }
            __syncthreads();
            EACH_IN_BLOCK(piece, section.count) {
                if (!piece || pieces[piece].entry == pieces[piece - 1].exit) continue;
                pieces[piece].entry = pieces[piece - 1].exit;
                stale[atomicAdd(&stale_count, 1)] = piece;
            }
            __syncthreads();
            count = stale_count;
        }
        return !count;
    }
};

// Each section starts with the last pieces of the one before, so that it is in step by its own as a rule.
KERNEL(guess_states, JpegJob) {
    __shared__ Section section;
    __shared__ Readings readings;
    const JpegJob& job = jobs[blockIdx.y];
    if (__syncthreads_or(job.decoding->is_faulty)) return;
    EACH_BY_BLOCK(number, rounded_up(pieces_of(job), SECTION_PIECES)) {
        const int run_in = number ? RUN_IN_PIECES : 0;
        section.load(job, number * SECTION_PIECES - run_in, (number + 1) * SECTION_PIECES);
        EACH_IN_BLOCK(piece, section.count) readings.pieces[piece].entry = 0, readings.stale[piece] = piece;
        if (!readings.settle(job, section, section.count)) job.decoding->is_faulty = true;
        EACH_IN_BLOCK(piece, section.count) {
            if (piece >= run_in) job.pieces[section.first + piece] = readings.pieces[piece];
        }
    }
}

// One block for each file mends the sections that were not in step after all.
KERNEL(confirm_states, JpegJob) {
    __shared__ Section section;
    __shared__ Readings readings;
    const JpegJob& job = jobs[blockIdx.y];
    if (job.decoding->is_faulty) return;
    Piece* const pieces = job.pieces;
    const int count = pieces_of(job);
    for (int first = SECTION_PIECES; first < count; first += SECTION_PIECES) {
        const int entry = pieces[first - 1].exit;
        if (pieces[first].entry == entry) continue;
        section.load(job, first, first + SECTION_PIECES);
        EACH_IN_BLOCK(piece, section.count) readings.pieces[piece] = pieces[first + piece];
        if (threadIdx.x == 0) readings.pieces[0].entry = entry, readings.stale[0] = 0;
        if (!readings.settle(job, section, 1)) {
            job.decoding->is_faulty = true;
            return;
        }
        EACH_IN_BLOCK(piece, section.count) pieces[first + piece] = readings.pieces[piece];
        __syncthreads();
    }
}

// One block for each file.
KERNEL(number_blocks, JpegJob) {
    const JpegJob& job = jobs[blockIdx.y];
    if (job.decoding->is_faulty) return;
    auto counted = [&](int piece) { return job.pieces[piece].blocks; };
    running_sums(pieces_of(job), counted, [&](int piece, u64 before) {
        const int own = counted(piece);
        job.pieces[piece].blocks = before;
        return own;
    });
}

// Notes where the wanted blocks start, and checks that every code and interval is as it must be.
struct Noting {
    Block* blocks;
    int first, wanted, interval_blocks, file_blocks, unit_blocks, lumas;
    int place;   // In its unit, of the next block to start.
    u64 levels;  // So far.
    bool is_faulty;

    __device__ Noting(const JpegJob& job, const Header& header, Piece piece)
        : blocks(job.blocks),
          first(piece.blocks),
          wanted((job.region.top + job.region.rows) * header.units_across * header.unit_blocks),
          interval_blocks((header.restart_units ? header.restart_units : header.units) * header.unit_blocks),
          file_blocks(job.file_blocks),
          unit_blocks(header.unit_blocks),
          lumas(header.wide * header.tall),
          place((first + (piece.entry >> 8 != 0)) % unit_blocks),
          levels(0),
          is_faulty(false) {}

    __device__ void code(Code code, u32 coming, int done, int coefficient, int next) {
        const bool overruns = code.advance() != Code::END_OF_BLOCK && coefficient + code.advance() > 64;
        is_faulty |= overruns | (code.size() == Code::INVALID_SIZE);
        if (coefficient || !code.packed || first + done >= wanted) return;
        const int plane = max(place - lumas + 1, 0);
        levels += packed_level(code.value(coming), plane);
        blocks[first + done] = {next, (short)unpacked_level(levels, plane), (u16)code.bits()};
        place = place + 1 == unit_blocks ? 0 : place + 1;
    }

    __device__ void end(int interval, bool is_padded, int done, int coefficient) {
        is_faulty |=
            !is_padded || coefficient || first + done != min((interval + 1) * interval_blocks, file_blocks);
    }
};

KERNEL(find_blocks, JpegJob) {
    __shared__ Section section;
    const JpegJob& job = jobs[blockIdx.y];
    if (__syncthreads_or(job.decoding->is_faulty)) return;
    EACH_BY_BLOCK(number, rounded_up(pieces_of(job), BLOCK_THREADS)) {
        section.load(job, number * BLOCK_THREADS, (number + 1) * BLOCK_THREADS);
        EACH_IN_BLOCK(i, section.count) {
            const Piece piece = job.pieces[section.first + i];
            Noting noting(job, job.decoding->header, piece);
            section.read(job, i, piece.entry, noting);
            job.levels[section.first + i] = noting.levels;
            if (noting.is_faulty) job.decoding->is_faulty = true;
        }
    }
}

// One block for each file. It also tells the host whether the file has passed.
KERNEL(sum_levels, JpegJob) {
    const JpegJob& job = jobs[blockIdx.y];
    if (threadIdx.x == 0) *job.passed = !job.decoding->is_faulty;
    if (!job.decoding->is_faulty) sum_in_place(job.levels, pieces_of(job));
}
