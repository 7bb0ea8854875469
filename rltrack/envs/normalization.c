/* Normalizer's arithmetic for flat vectors. It rounds as the NumPy in normalization.py does.
   Each function returns 1, and changes no statistic, if it leaves the work to that. */

typedef __INT64_TYPE__ i64;
enum { CLIP = 10, LARGEST_MEAN = CLIP / 2, FIRST_RETURNS = 100 };

/* As `NativeFunction` describes an array. */
#define ARRAY(kind) struct { kind *at; i64 type, rank, n_rows, size; }
enum { FLOAT = 'f' << 8 | 4, DOUBLE = 'f' << 8 | 8, INTEGER = 'i' << 8 | 8, BOOLEAN = 'b' << 8 | 1 };
typedef ARRAY(void) Array;
typedef ARRAY(double) Doubles;

/* Statistics that are not in use have a size of 0. */
typedef struct { Doubles count, mean, variance, is_scaled, std; } Moments;
typedef struct { Moments obs, returns; Doubles gamma, discounted, latest; } Normalizer;

#define AT(rows, n) (rows.type == DOUBLE ? ((double *)rows.at)[n] : ((float *)rows.at)[n])

static int has_prior(const Normalizer *self) {
    double obs = *self->obs.count.at, returns = *self->returns.count.at;
    return obs != (i64)obs || returns != (i64)returns;
}

static int is_column(Array rows, i64 type, i64 n_rows) {
    return rows.type == type && rows.rank == 1 && rows.n_rows == n_rows;
}

static int is_obs(const Normalizer *self, Array rows) {
    int is_floating = rows.type == FLOAT || rows.type == DOUBLE;
    return is_floating && rows.rank == 2 && rows.size == rows.n_rows * self->obs.mean.size;
}

static double std(const Moments *moments, i64 i) {
    double spread = __builtin_sqrt(moments->variance.at[i]), mean = moments->mean.at[i];
    return spread ? spread : mean ? __builtin_fabs(mean) : 1;
}

static void add(const Moments *moments, Array rows) {
    double earlier = *moments->count.at, count = *moments->count.at += rows.n_rows;
    for (i64 i = 0, size = moments->mean.size; i < size; i++) {
        double before = earlier ? moments->mean.at[i] : AT(rows, i), sum = 0, spread = 0;
        for (i64 n = i; n < rows.size; n += size) sum += AT(rows, n) - before;
        double mean = before + sum / count, variance = moments->variance.at[i];
        for (i64 n = i; n < rows.size; n += size) spread += (AT(rows, n) - before) * (AT(rows, n) - mean);
        variance += (__builtin_fabs(spread) - rows.n_rows * variance) / count;
        moments->mean.at[i] = moments->is_scaled.at[i] ? mean : 0;
        moments->variance.at[i] = moments->is_scaled.at[i] ? variance : 1;
    }
}

typedef struct { Array obs, rewards; ARRAY(i64) streams; Array terminated, truncated; } Transitions;

int observe(const Normalizer *self, const Transitions *of) {
    i64 n_rows = of->streams.size, *streams = of->streams.at;
    int fits = n_rows && n_rows <= self->latest.size && of->streams.type == INTEGER &&
               (!self->obs.mean.size || is_obs(self, of->obs) && of->obs.n_rows == n_rows) &&
               is_column(of->rewards, FLOAT, n_rows) && is_column(of->terminated, BOOLEAN, n_rows) &&
               is_column(of->truncated, BOOLEAN, n_rows);
    for (i64 n = 0; fits && n < n_rows; n++) fits = streams[n] >= 0 && streams[n] < self->discounted.size;
    if (!fits || has_prior(self)) return 1;

    if (self->obs.mean.size) add(&self->obs, of->obs);
    if (!self->returns.mean.size) return 0;
    double *discounted = self->discounted.at, *latest = self->latest.at;
    const _Bool *terminated = of->terminated.at, *truncated = of->truncated.at;
    for (i64 n = 0; n < n_rows; n++) latest[n] = *self->gamma.at * discounted[streams[n]] + AT(of->rewards, n);
    add(&self->returns, (Array){latest, DOUBLE, 1, n_rows, n_rows});
    for (i64 n = 0; n < n_rows; n++) discounted[streams[n]] = terminated[n] | truncated[n] ? 0 : latest[n];
    return 0;
}

static void standardize(const Moments *moments, Array obs, float *restrict out) {
    double *mean = moments->mean.at, *stds = moments->std.at;
    i64 size = moments->mean.size;
    for (i64 i = 0; i < size; i++) stds[i] = std(moments, i);
    for (i64 row = 0; row < obs.size; row += size)
        if (obs.type == DOUBLE)
            for (i64 i = 0; i < size; i++) out[row + i] = (((double *)obs.at)[row + i] - mean[i]) / stds[i];
        else
            for (i64 i = 0; i < size; i++) out[row + i] = (((float *)obs.at)[row + i] - mean[i]) / stds[i];
}

static void scale(const Moments *returns, const float *rewards, i64 n_rows, float *restrict out) {
    double size = __builtin_fabs(*returns->mean.at), unit = std(returns, 0);
    if (!*returns->variance.at && !size) unit = 1e-25;
    else if (*returns->count.at > FIRST_RETURNS && size > LARGEST_MEAN * unit) unit = size / LARGEST_MEAN;
    for (i64 n = 0; n < n_rows; n++) out[n] = rewards[n] / unit;
}

/* `arrays` has columns of observations or rewards, and then a place for each. */
int normalize(const Normalizer *self, const Array *arrays, int n_arrays) {
    if (has_prior(self)) return 1;
    for (int column = 0; column < n_arrays / 2; column++) {
        Array from = arrays[column], to = arrays[n_arrays / 2 + column];
        float *out = to.at;
        if (to.type != FLOAT || to.size != from.size) return 1;
        if (is_obs(self, from)) standardize(&self->obs, from, out);
        else if (self->returns.mean.size && is_column(from, FLOAT, from.size)) scale(&self->returns, from.at, from.size, out);
        else return 1;
        for (i64 n = 0; n < to.size; n++) out[n] = out[n] < -CLIP ? -CLIP : out[n] > CLIP ? CLIP : out[n];
    }
    return 0;
}
