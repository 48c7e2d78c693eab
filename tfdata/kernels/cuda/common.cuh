// What every kernel shares. No CUDA header is included, so that NVRTC alone can compile them.
//
// A kernel takes a table of jobs, one for each image, and row blockIdx.y of the grid does that job. Every
// field of a job is 8 bytes wide, in the order that its `Kernel` in the Python module packs them.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define KERNEL(name, Job) extern "C" __global__ void name(const Job* __restrict__ jobs)

// Shares the indices below `count` out among all the threads of a job, or among those of one block.
#define EACH(i, count) \
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)
#define EACH_IN_BLOCK(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)
// Shares them out among the blocks of a job. All the threads of a block get the same ones.
#define EACH_BY_BLOCK(i, count) for (int i = blockIdx.x; i < (count); i += gridDim.x)

const int BLOCK_THREADS = 256;

enum Kind { U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64 };

#ifdef __CUDACC__
__device__ inline float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline u16 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

// How many parts of `size` it takes to hold `count`.
__device__ inline int rounded_up(int count, int size) { return (count + size - 1) / size; }

// NaN gives `low`.
__device__ inline float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

__device__ inline i64 clamp_index(i64 index, i64 length) {
    return index < 0 ? 0 : index >= length ? length - 1 : index;
}

template <typename Real = float>
__device__ inline Real load(const void* array, int kind, i64 i) {
    switch (kind) {
        case U8: return ((const u8*)array)[i];
        case I8: return ((const signed char*)array)[i];
        case U16: return ((const u16*)array)[i];
        case I16: return ((const short*)array)[i];
        case U32: return ((const u32*)array)[i];
        case I32: return ((const int*)array)[i];
        case U64: return ((const u64*)array)[i];
        case I64: return ((const i64*)array)[i];
        case F16: return from_half(((const u16*)array)[i]);
        case F32: return ((const float*)array)[i];
        default: return ((const double*)array)[i];
    }
}

// `value` as one of the five pixel types would hold it.
__device__ inline float rounded(float value, int kind) {
    switch (kind) {
        case U8: return rintf(clamp(value, 0, 255));
        case I8: return rintf(clamp(value, -128, 127));
        case U16: return rintf(clamp(value, 0, 65535));
        case F16: return from_half(to_half(value));
        default: return value;
    }
}

__device__ inline void save(void* array, int kind, i64 i, float value) {
    switch (kind) {
        case U8: ((u8*)array)[i] = (u8)rounded(value, U8); break;
        case I8: ((signed char*)array)[i] = (signed char)rounded(value, I8); break;
        case U16: ((u16*)array)[i] = (u16)rounded(value, U16); break;
        case F16: ((u16*)array)[i] = to_half(value); break;
        default: ((float*)array)[i] = value;
    }
}

__device__ inline int item_size(int kind) {
    return kind <= I8 ? 1 : kind <= I16 || kind == F16 ? 2 : kind <= I32 || kind == F32 ? 4 : 8;
}

__device__ inline void copy_item(void* to, i64 i, const void* from, i64 j, int kind) {
    switch (item_size(kind)) {
        case 1: ((u8*)to)[i] = ((const u8*)from)[j]; break;
        case 2: ((u16*)to)[i] = ((const u16*)from)[j]; break;
        case 4: ((u32*)to)[i] = ((const u32*)from)[j]; break;
        default: ((u64*)to)[i] = ((const u64*)from)[j];
    }
}

// A level, from 0 for black to 255 for white, is value * gain + bias.
__device__ inline float level_gain(int kind) { return kind <= I8 ? 1.0f : kind == U16 ? 1.0f / 257 : 255.0f; }
__device__ inline float level_bias(int kind) { return kind == I8 ? 128.0f : 0.0f; }

__device__ inline float load_level(const void* array, int kind, i64 i) {
    return load(array, kind, i) * level_gain(kind) + level_bias(kind);
}

__device__ inline void save_level(void* array, int kind, i64 i, float level) {
    save(array, kind, i, (clamp(level, 0, 255) - level_bias(kind)) / level_gain(kind));
}

// The primitive `Store`. `affine` holds `period` pairs of a scale and an offset.
struct Store {
    const float* affine;
    i64 period, kind, to_unit, planar;

    // `frame` is where one starts in the output. It has `area` pixels.
    __device__ void write(void* frame, i64 pixel, i64 area, i64 channel, i64 channels, float value) const {
        const float* pair = affine + (period == 1 ? 0 : 2 * channel);
        value = fmaf(value, pair[0], pair[1]);
        const i64 at = planar ? channel * area + pixel : pixel * channels + channel;
        save(frame, kind, at, to_unit && kind >= F16 ? clamp(value, 0, 1) : value);
    }
};

// A walk is a number of axes, then the length and stride of each, innermost first. This is the offset of
// its step `index`.
__device__ inline i64 offset_in(const i64* walk, i64 index) {
    i64 offset = 0;
    for (int axis = 0; axis < walk[0]; axis++) {
        i64 length = walk[1 + 2 * axis], outer = index / length;
        offset += (index - outer * length) * walk[2 + 2 * axis];
        index = outer;
    }
    return offset;
}

// Draw `n` of `Random(key).bits()`.
__device__ inline u64 random_bits(u64 key, i64 n) {
    u64 bits = key + (u64)(n + 1) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

// Two whole numbers, below `first` and `second`, from the two halves of one draw.
__device__ inline void random_pair(u64 key, i64 n, i64 first, i64 second, i64& a, i64& b) {
    u64 bits = random_bits(key, n);
    a = (bits >> 32) * first >> 32;
    b = (bits & 0xFFFFFFFF) * second >> 32;
}
