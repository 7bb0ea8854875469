/* Copying some rows of a buffer's columns into a program's inputs. */

typedef __INT64_TYPE__ i64;
typedef struct { char *to; const char *from; i64 row_bytes; } Column;
typedef struct { i64 n_columns, n_places, n_rows; Column columns[]; } Table;

static inline __attribute__((always_inline)) void copy(Column column, const i64 *places, i64 count, i64 bytes) {
    for (i64 n = 0; n < count; n++)
        __builtin_memcpy(column.to + n * bytes, column.from + places[n] * bytes, bytes);
}

/* Returns 1, and copies nothing, if a place is out of range. */
int take_rows(const Table *table, const i64 *places) {
    i64 count = table->n_places;
    for (i64 n = 0; n < count; n++)
        if (places[n] < 0 || places[n] >= table->n_rows) return 1;
    for (i64 n = 0; n < table->n_columns; n++) {
        Column column = table->columns[n];
        switch (column.row_bytes) { /* a known size needs no call */
        case 4: copy(column, places, count, 4); break;
        case 8: copy(column, places, count, 8); break;
        case 16: copy(column, places, count, 16); break;
        default: copy(column, places, count, column.row_bytes);
        }
    }
    return 0;
}
