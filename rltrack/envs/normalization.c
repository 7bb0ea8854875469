/* Normalizer's arithmetic for a flat vector. It rounds as the NumPy in normalization.py does.
   Each function returns 1, and changes nothing, if it leaves the work to that. */

typedef __INT64_TYPE__ i64;
enum { CLIP = 10, LARGEST_MEAN = CLIP / 2, FIRST_RETURNS = 100 };

typedef struct { i64 size; double *mean, *variance, *is_scaled, *std; } Moments;
typedef struct { Moments obs, returns; i64 n_streams; double *discounted, *latest; } Normalizer;

#define AT(rows, is_double, n) (is_double ? ((const double *)rows)[n] : ((const float *)rows)[n])

static int has_prior(double count) { return count != (i64)count; }

static double std(const Moments *moments, i64 i) {
    double spread = __builtin_sqrt(moments->variance[i]), mean = moments->mean[i];
    return spread ? spread : mean ? __builtin_fabs(mean) : 1;
}

static float clip(float value) { return value < -CLIP ? -CLIP : value > CLIP ? CLIP : value; }

static void add(const Moments *moments, double count, const void *rows, int is_double, i64 n_rows) {
    for (i64 i = 0, size = moments->size; i < size; i++) {
        double before = count ? moments->mean[i] : AT(rows, is_double, i), sum = 0, spread = 0;
        for (i64 n = 0; n < n_rows; n++) sum += AT(rows, is_double, n * size + i) - before;
        double mean = before + sum / (count + n_rows), variance = moments->variance[i];
        for (i64 n = 0; n < n_rows; n++) {
            double value = AT(rows, is_double, n * size + i);
            spread += (value - before) * (value - mean);
        }
        variance += (__builtin_fabs(spread) - n_rows * variance) / (count + n_rows);
        moments->mean[i] = moments->is_scaled[i] ? mean : 0;
        moments->variance[i] = moments->is_scaled[i] ? variance : 1;
    }
}

int observe_obs(const Normalizer *self, double count, const void *obs, int is_double, int n_rows) {
    if (has_prior(count)) return 1;
    add(&self->obs, count, obs, is_double, n_rows);
    return 0;
}

int observe_returns(const Normalizer *self, double count, double gamma, const i64 *streams,
                    const float *rewards, const _Bool *terminated, const _Bool *truncated, int n_rows) {
    if (has_prior(count) || n_rows > self->n_streams) return 1;
    for (int n = 0; n < n_rows; n++)
        if (streams[n] < 0 || streams[n] >= self->n_streams) return 1;
    for (int n = 0; n < n_rows; n++) self->latest[n] = gamma * self->discounted[streams[n]] + rewards[n];
    add(&self->returns, count, self->latest, 1, n_rows);
    for (int n = 0; n < n_rows; n++)
        self->discounted[streams[n]] = terminated[n] | truncated[n] ? 0 : self->latest[n];
    return 0;
}

int standardize_obs(const Normalizer *self, double count, const void *obs, int is_double,
                    int n_rows, float *restrict out) {
    if (has_prior(count)) return 1;
    const double *mean = self->obs.mean;
    double *stds = self->obs.std;
    i64 size = self->obs.size;
    for (i64 i = 0; i < size; i++) stds[i] = std(&self->obs, i);
    for (i64 row = 0; row < n_rows * size; row += size)
        if (is_double)
            for (i64 i = 0; i < size; i++) out[row + i] = (AT(obs, 1, row + i) - mean[i]) / stds[i];
        else
            for (i64 i = 0; i < size; i++) out[row + i] = (AT(obs, 0, row + i) - mean[i]) / stds[i];
    for (i64 n = 0; n < n_rows * size; n++) out[n] = clip(out[n]);
    return 0;
}

int scale_rewards(const Normalizer *self, double count, const float *rewards, int n_rows, float *out) {
    if (has_prior(count)) return 1;
    double size = __builtin_fabs(*self->returns.mean), unit = std(&self->returns, 0);
    if (!*self->returns.variance && !size) unit = 1e-25;
    else if (count > FIRST_RETURNS && size > LARGEST_MEAN * unit) unit = size / LARGEST_MEAN;
    for (int n = 0; n < n_rows; n++) out[n] = clip(rewards[n] / unit);
    return 0;
}

/* Null observations or rewards are not in use. */
typedef struct {
    const void *obs, *next_obs;
    const float *rewards;
    float *out_obs, *out_next_obs, *out_rewards;
    i64 is_double, n_rows;
} Columns;

int normalize(const Normalizer *self, double obs_count, double count, const Columns *of) {
    if (has_prior(obs_count) || has_prior(count)) return 1;
    if (of->obs) {
        standardize_obs(self, obs_count, of->obs, of->is_double, of->n_rows, of->out_obs);
        standardize_obs(self, obs_count, of->next_obs, of->is_double, of->n_rows, of->out_next_obs);
    }
    if (of->rewards) scale_rewards(self, count, of->rewards, of->n_rows, of->out_rewards);
    return 0;
}
