/* What all generated code starts with. LANES, the floats in a vector, is defined before it.
   There is no -ffast-math, since NaN must survive, and no header, since they are slow to read. */

typedef __INT64_TYPE__ i64;
typedef float vec __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#define ROUTINE static __attribute__((noinline)) void

/* A NaN on either side wins, as in torch. */
#define MAX(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define MIN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

enum { BAD_INDEX = 1, ZERO_DIVISOR = 2 };

INLINE i64 checked(i64 index, i64 length, int *fault) {
    if (index >= 0 && index < length) return index;
    *fault = BAD_INDEX;
    return 0;
}

INLINE i64 floor_divide(i64 a, i64 b, int *fault) {
    if (b == 0) *fault = ZERO_DIVISOR;
    if (b == 0 || b == -1) return -a; /* the least integer over -1 would trap too */
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* Floats below 1e-38 count as 0 while a segment runs. x86 takes over a hundred cycles for each,
   and an optimizer's means decay to them for every weight behind a dead unit. */
#ifdef __x86_64__
INLINE unsigned flush_denormals(void) {
    unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
    return mode;
}
#define restore_denormals __builtin_ia32_ldmxcsr
#else
#define flush_denormals() 0
#define restore_denormals(mode)
#endif

/* exp and tanh without a branch or a call, so that loops over them are vectorized. */

INLINE float power_of_two(int n) {
    union { unsigned bits; float value; } power = {(unsigned)(n + 127) << 23};
    return power.value;
}

/* With x = n ln 2 + r, sets n and gives e^r - 1. */
INLINE float reduced_expm1(float x, int *n) {
    const float shift = 12582912; /* 1.5 * 2^23: adding it rounds to a whole number */
    union { float value; int bits; } rounded = {x * 1.44269504f + shift};
    float whole = rounded.value - shift;
    float r = x - whole * 0.693359375f + whole * 2.12194440e-4f; /* ln 2, in two parts */
    *n = rounded.bits - 0x4b400000;
    float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
    return r + r * r * (1.f / 2 + r * (1.f / 6 + r * tail));
}

INLINE float exp_f(float x) {
    int n;
    x = x < -105 ? -105 : x;
    float rest = reduced_expm1(x > 89 ? 89 : x, &n);
    return (1 + rest) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

INLINE float expm1_f(float x) { /* for x below 88 */
    int n;
    float rest = reduced_expm1(x < -20 ? -20 : x, &n);
    return power_of_two(n) * rest + (power_of_two(n) - 1);
}

INLINE float tanh_f(float x) {
    float rest = expm1_f(-2 * __builtin_fabsf(x));
    return __builtin_copysignf(rest / (rest + 2), x);
}

#define exp_ __builtin_exp
#define expm1_ __builtin_expm1
#define tanh_ __builtin_tanh

/* Vectors, for matrix products. */

INLINE vec load(const float *from) {
    vec value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(float *to, vec value, int count) { __builtin_memcpy(to, &value, 4 * count); }

INLINE float sum_lanes(vec value) {
    typedef float four __attribute__((vector_size(16)));
    union { vec whole; four parts[LANES / 4]; } split = {value};
    four sums = split.parts[0];
    _Pragma("GCC unroll 4") for (int i = 1; i < LANES / 4; i++) sums += split.parts[i];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

#define ZIP4(i) (i), (i) + LANES, (i) + 1, (i) + 1 + LANES
#define ZIP8(i) ZIP4(i), ZIP4((i) + 2)
#define ZIP16(i) ZIP8(i), ZIP8((i) + 4)
#define PASTE(a, b) a##b
#define ZIP_ORDER(lanes, i) PASTE(ZIP, lanes)(i)
#ifdef __clang__
#define ZIP_FROM(a, b, i) __builtin_shufflevector(a, b, ZIP_ORDER(LANES, i))
#else
typedef int lanes __attribute__((vector_size(4 * LANES)));
#define ZIP_FROM(a, b, i) __builtin_shuffle(a, b, (lanes){ZIP_ORDER(LANES, i)})
#endif

/* Zipping the upper half of the rows with the lower, log2(LANES) times, transposes a square. */
ROUTINE transpose_square(float *to, i64 to_stride, const float *from, i64 from_stride) {
    vec rows[LANES], zipped[LANES];
    _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) rows[i] = load(from + i * from_stride);
    _Pragma("GCC unroll 4") for (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
        _Pragma("GCC unroll 8") for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP_FROM(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP_FROM(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
    _Pragma("GCC unroll 16") for (int i = 0; i < LANES; i++) store(to + i * to_stride, rows[i], LANES);
}

/* `from` has at least LANES rows and columns. The last squares overlap their neighbours. */
ROUTINE transpose(float *to, i64 to_stride, const float *from, i64 from_stride, i64 rows, i64 columns) {
    for (i64 row = 0; row < rows; row += LANES)
        for (i64 column = 0; column < columns; column += LANES) {
            i64 i = MIN(row, rows - LANES), j = MIN(column, columns - LANES);
            transpose_square(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
        }
}
