// The Fourier transform of one line, by all the threads of a block.

struct Complex {
    float re, im;
};

// The most points of which shared memory holds two lines.
const int SHARED_POINTS = 2048;

// A Stockham transform of `from`, which the threads must have finished writing. The passes go back and forth
// between the two lines, and the result is the one that was written last. A pass may have any radix, so the
// transform may have any length. `turns` is exp(-2πik / points), and `radices` are the factors of `points`.
__device__ inline const Complex* transformed(
    Complex* from, Complex* to, int points, const Complex* turns, const i64* radices) {
    // Before a pass, `from` holds transforms of length `done`, one after another.
    for (int pass = 0, done = 1; done < points; pass++) {
        const int radix = radices[pass], length = done * radix, stride = points / radix;
        EACH_IN_BLOCK(i, points) {
            int transform = i / length, bin = i - transform * length;
            int at = transform * done + bin % done, turn = 0, turn_step = bin * (points / length);
            Complex sum = from[at];
            for (int r = 1; r < radix; r++) {
                turn += turn_step;
                turn -= turn >= points ? points : 0;
                const Complex x = from[at + r * stride], w = turns[turn];
                sum.re = fmaf(x.re, w.re, fmaf(-x.im, w.im, sum.re));
                sum.im = fmaf(x.re, w.im, fmaf(x.im, w.re, sum.im));
            }
            to[i] = sum;
        }
        __syncthreads();
        Complex* written = to;
        to = from, from = written, done = length;
    }
    return from;
}
