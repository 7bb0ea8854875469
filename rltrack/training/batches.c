/* Copying some rows of a buffer's columns into a batch. */

typedef __INT64_TYPE__ i64;
typedef struct { char *to; const char *from; i64 row_bytes; } Column;
typedef struct { i64 n_columns, n_places, n_rows; Column columns[]; } Table;

/* Each row as its first and its last `piece` bytes, which may overlap. A known size needs no call. */
static inline __attribute__((always_inline)) void copy(Column column, const i64 *places, i64 count, i64 piece) {
    i64 bytes = column.row_bytes, rest = bytes - piece;
    for (i64 n = 0; n < count; n++) {
        char *to = column.to + n * bytes;
        const char *from = column.from + places[n] * bytes;
        __builtin_memcpy(to, from, piece);
        if (rest) __builtin_memcpy(to + rest, from + rest, piece);
    }
}

/* Returns 1, and copies nothing, if a place is out of range. */
int take_rows(const Table *table, const i64 *places) {
    i64 count = table->n_places;
    for (i64 n = 0; n < count; n++)
        if (places[n] < 0 || places[n] >= table->n_rows) return 1;
    for (i64 n = 0; n < table->n_columns; n++) {
        Column column = table->columns[n];
        i64 bytes = column.row_bytes;
        if (bytes < 4 || bytes > 64) copy(column, places, count, bytes);
        else if (bytes < 8) copy(column, places, count, 4);
        else if (bytes < 16) copy(column, places, count, 8);
        else if (bytes < 32) copy(column, places, count, 16);
        else copy(column, places, count, 32);
    }
    return 0;
}
