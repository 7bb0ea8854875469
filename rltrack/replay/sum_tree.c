/* SumTree's two walks. They add in the order that NumPy's cumsum does, and so give the same bits.
   `nodes` holds all levels, and `starts` where each begins, leaves first. */

typedef __INT64_TYPE__ i64;
enum { FAN_OUT_BITS = 4, FAN_OUT = 1 << FAN_OUT_BITS };

/* Returns 1, and changes nothing, if a leaf is out of range. */
int put(double *nodes, const i64 *starts, int depth, int size, const i64 *leaves,
        const double *weights, int count) {
    for (int n = 0; n < count; n++)
        if (leaves[n] < 0 || leaves[n] >= size) return 1;
    for (int n = 0; n < count; n++) nodes[leaves[n]] = weights[n];
    for (int level = 1; level < depth; level++)
        for (int n = 0; n < count; n++) {
            i64 node = leaves[n] >> FAN_OUT_BITS * level;
            const double *children = nodes + starts[level - 1] + node * FAN_OUT;
            double total = 0;
            for (int child = 0; child < FAN_OUT; child++) total += children[child];
            nodes[starts[level] + node] = total;
        }
    return 0;
}

/* `found` starts as zeros. All searches take one level at a time, so their loads overlap. */
void find(const double *nodes, const i64 *starts, int depth, double *remaining, i64 *found,
          int count) {
    double whole = 0;
    for (int child = 0; child < FAN_OUT; child++) whole += nodes[starts[depth - 1] + child];
    for (int n = 0; n < count; n++) remaining[n] *= whole;
    for (int level = depth - 1; level >= 0; level--)
        for (int n = 0; n < count; n++) {
            const double *children = nodes + starts[level] + found[n] * FAN_OUT;
            double ends[FAN_OUT + 1] = {0};
            for (int child = 0; child < FAN_OUT; child++)
                ends[child + 1] = ends[child] + children[child];
            double total = ends[FAN_OUT];
            int passed = 0;
            for (int child = 1; child <= FAN_OUT; child++)
                passed += (ends[child] <= remaining[n]) & (ends[child] < total);
            remaining[n] -= ends[passed];
            found[n] = found[n] * FAN_OUT + passed;
        }
}
