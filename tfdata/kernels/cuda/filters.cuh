// The axes and filters of resampling. Include it after common.cuh.

enum Filter { ROUND_PREFER_CEIL, ROUND_PREFER_FLOOR, FLOOR, CEIL, TENT, CUBIC, LANCZOS, GAUSSIAN };

const int GROUP = 4;  // The channels whose sums a thread keeps in registers. `resample.py` has it too.

struct Axis {
    i64 length;
    double step, start, divisor, stretch;

    __device__ double centre(i64 i) const { return (i * step + start) / divisor; }
};

template <typename Real>
__device__ inline Real filter_weight(Real u, int filter, Real a) {
    if (filter == TENT) return fmax((Real)0, 1 - u);
    if (filter == GAUSSIAN) return expf(-4 * u * u);
    if (filter == CUBIC)
        return u <= 1 ? ((a + 2) * u - (a + 3)) * u * u + 1 : u < 2 ? a * (((u - 5) * u + 8) * u - 4) : 0;
    if (u < 1e-6f || u >= 3) return u < 3;
    return 3 * sinpif(u) * sinpif(u / 3) / (9.8696044f * u * u);
}
