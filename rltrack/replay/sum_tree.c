/* SumTree's walks. They add in the order that NumPy's cumsum does, and so give the same bits.
   `nodes` holds all levels, and `starts` where each begins, leaves first. */

typedef __INT64_TYPE__ i64;
enum { FAN_OUT_BITS = 4, FAN_OUT = 1 << FAN_OUT_BITS };

typedef struct { double *nodes; i64 depth, size, starts[]; } Tree;

/* Returns 1, and changes nothing, if a leaf is out of range. With a `stride` of 0, all get one weight. */
int put(const Tree *tree, const i64 *leaves, const double *weights, int stride, int count) {
    for (int n = 0; n < count; n++)
        if (leaves[n] < 0 || leaves[n] >= tree->size) return 1;
    for (int n = 0; n < count; n++) tree->nodes[leaves[n]] = weights[n * stride];
    for (int level = 1; level < tree->depth; level++)
        for (int n = 0; n < count; n++) {
            i64 node = leaves[n] >> FAN_OUT_BITS * level;
            if (n && node == leaves[n - 1] >> FAN_OUT_BITS * level) continue;
            const double *children = tree->nodes + tree->starts[level - 1] + node * FAN_OUT;
            double total = 0;
            _Pragma("GCC unroll 16") for (int child = 0; child < FAN_OUT; child++) total += children[child];
            tree->nodes[tree->starts[level] + node] = total;
        }
    return 0;
}

/* Returns the largest priority, or -1 if a leaf is out of range. It puts none unless all are finite. */
double put_errors(const Tree *tree, const i64 *leaves, const float *errors, double eps, double alpha,
                  double *priorities, int count) {
    double largest = 0;
    for (int n = 0; n < count; n++) {
        priorities[n] = __builtin_pow(errors[n] + eps, alpha);
        if (!__builtin_isfinite(priorities[n])) return 0;
        if (priorities[n] > largest) largest = priorities[n];
    }
    return put(tree, leaves, priorities, 1, count) ? -1 : largest;
}

/* All searches take one level at a time, so their loads overlap, and neighbours share their sums. */
void find(const Tree *tree, double *remaining, i64 *found, int count) {
    const double *top = tree->nodes + tree->starts[tree->depth - 1];
    double whole = 0, ends[FAN_OUT + 1] = {0};
    for (int child = 0; child < FAN_OUT; child++) whole += top[child];
    for (int n = 0; n < count; n++) remaining[n] *= whole, found[n] = 0;
    for (int level = tree->depth - 1; level >= 0; level--)
        for (i64 n = 0, summed = -1; n < count; n++) {
            if (found[n] != summed) {
                const double *children = tree->nodes + tree->starts[level] + found[n] * FAN_OUT;
                double total = 0;
                _Pragma("GCC unroll 16") for (int child = 0; child < FAN_OUT; child++)
                    ends[child + 1] = total += children[child];
                summed = found[n];
            }
            int passed = 0;
            _Pragma("GCC unroll 4") for (int half = FAN_OUT / 2; half; half /= 2)
                passed += half * ((ends[passed + half] <= remaining[n]) & (ends[passed + half] < ends[FAN_OUT]));
            remaining[n] -= ends[passed];
            found[n] = found[n] * FAN_OUT + passed;
            if (level) __builtin_prefetch(tree->nodes + tree->starts[level - 1] + found[n] * FAN_OUT);
        }
}

/* `draws` are uniform in [0, 1), and are used up. */
void sample(const Tree *tree, double *draws, double beta, i64 *found, float *weights, int count) {
    for (int n = 0; n < count; n++) draws[n] = (n + draws[n]) / count;
    find(tree, draws, found, count);
    double least = __builtin_inf();
    for (int n = 0; n < count; n++)
        if (tree->nodes[found[n]] < least) least = tree->nodes[found[n]];
    for (int n = 0; n < count; n++) weights[n] = __builtin_pow(least / tree->nodes[found[n]], beta);
}
