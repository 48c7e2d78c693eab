// Lets a C++ compiler build the CUDA kernels. A block has one thread, and blocks run one after another.

#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static thread_local

struct Index {
    unsigned x, y;
};

static const Index threadIdx = {0, 0}, blockDim = {1, 1};
static thread_local Index blockIdx, gridDim;

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline void __syncthreads() {}
inline bool __syncthreads_or(bool mine) { return mine; }
inline unsigned atomicAdd(unsigned* at, unsigned value) { return (*at += value) - value; }
inline unsigned atomicOr(unsigned* at, unsigned value) { return *at |= value; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}
#define sinpif(x) ((float)sin(M_PI * (x)))

inline float from_half(unsigned short bits) {
    _Float16 value;
    memcpy(&value, &bits, 2);
    return value;
}

inline unsigned short to_half(float value) {
    _Float16 half = (_Float16)value;
    unsigned short bits;
    memcpy(&bits, &half, 2);
    return bits;
}

extern "C" void launch(void (*kernel)(const void*), unsigned blocks, unsigned jobs, const void* table) {
    gridDim = {blocks, jobs};
    for (blockIdx.y = 0; blockIdx.y < jobs; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) kernel(table);
}
