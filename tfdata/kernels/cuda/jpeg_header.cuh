// Reading a JPEG's header, and refusing any that is at all unusual.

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
    const u8 *quantizers[4], *steps[3];  // By number, and by component.
    // Four bits for each block of a unit, which JPEG calls an MCU: its DC table, and above that its AC table.
    u32 block_tables;
    int height, width, wide, tall;  // A unit has `wide` by `tall` blocks of luma.
    int unit_blocks, units, units_across, restart_units, scan;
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

__device__ bool read_scan_header(const u8* frame, const u8* scan, int size, Header& header) {
    const int components = frame[5];
    if (size != 4 + 2 * components || scan[0] != components) return false;
    if (scan[size - 3] != 0 || scan[size - 2] != 63 || scan[size - 1] != 0) return false;
    // Components named R, G and B are not YCbCr.
    if (components == 3 &&
        (frame[6] == 'R' || frame[6] == frame[9] || frame[9] == frame[12] || frame[6] == frame[12]))
        return false;
    for (int c = 0; c < components; c++) {
        const int sampling = frame[7 + 3 * c], quantizer = frame[8 + 3 * c], tables = scan[2 + 2 * c];
        const bool may_differ = c == 0 && components == 3;
        if (sampling != 0x11 && !(may_differ && (sampling == 0x12 || sampling == 0x21 || sampling == 0x22)))
            return false;
        if (scan[1 + 2 * c] != frame[6 + 3 * c] || quantizer > 3 || !header.quantizers[quantizer])
            return false;
        if (tables & 0xEE || !header.tables[tables >> 4] || !header.tables[2 + (tables & 1)]) return false;
        header.steps[c] = header.quantizers[quantizer];
        for (int block = 0; block < (sampling >> 4) * (sampling & 15); block++)
            header.block_tables |= (tables >> 4 | (2 + (tables & 1)) << 2) << 4 * header.unit_blocks++;
    }
    header.height = big_endian(frame + 1), header.width = big_endian(frame + 3);
    header.wide = frame[7] >> 4, header.tall = frame[7] & 15;
    header.units_across = rounded_up(header.width, 8 * header.wide);
    header.units = rounded_up(header.height, 8 * header.tall) * header.units_across;
    return true;
}

// Whether the file is a baseline JPEG in grey or YCbCr, with nothing unusual before its one scan.
__device__ bool read_header(const u8* file, int length, Header& header) {
    header = Header();
    const u8* frame = nullptr;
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
                header.quantizers[body[table]] = body + table + 1;
            }
        } else if (marker == DRI && size == 2) {
            header.restart_units = big_endian(body);
        } else if (marker == APP14 && size >= 12 && body[0] == 'A') {
            is_ycbcr = body[11] == 1;
        } else if (marker == SOS) {
            header.scan = at;
            return frame && (is_ycbcr || frame[5] == 1) && read_scan_header(frame, body, size, header) &&
                   big_endian(file + length - 2) == (0xFF00 | EOI);
        } else if (marker != COM && (marker & 0xF0) != APP0) {
            return false;
        }
    }
    return false;
}
