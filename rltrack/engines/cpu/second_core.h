/* Sharing a routine's parts with a second thread, if one is there to take any.
   A part computes the same on either thread, so results do not depend on who took it. */

typedef void (*Task)(char **table, int *fault, i64 part);

typedef struct { /* as in second_core.py */
    i64 n_offered, must_stop;
    i64 n_parts, n_left, n_helped;
    Task task;
    char **table;
    int *fault;
} Board;

#ifdef __x86_64__
#define PAUSE() __builtin_ia32_pause()
#else
#define PAUSE() for (volatile int wait = 0; wait < 32; wait++)
#endif

INLINE int take_part(Board *board) {
    return __atomic_load_n(&board->n_left, __ATOMIC_RELAXED) > 0 &&
           __atomic_fetch_sub(&board->n_left, 1, __ATOMIC_ACQUIRE) > 0;
}

/* The threads start at opposite ends, so most rows stay in one core's cache between routines. */
static void share(Board *board, Task task, char **table, int *fault, i64 n_parts) {
    board->task = task, board->table = table, board->fault = fault;
    board->n_parts = n_parts, board->n_helped = 0, board->n_offered += n_parts;
    __atomic_store_n(&board->n_left, n_parts, __ATOMIC_RELEASE);
    i64 own = 0;
    while (take_part(board)) task(table, fault, own++);
    while (own + __atomic_load_n(&board->n_helped, __ATOMIC_ACQUIRE) < n_parts) PAUSE();
}

/* Takes parts for some tenths of a second. One lasts about as long as a thousand pauses. */
void help(Board *board) {
    unsigned mode = flush_denormals();
    for (i64 pauses = 0; pauses < 8000000; pauses++) {
        if (__atomic_load_n(&board->must_stop, __ATOMIC_RELAXED)) break;
        if (take_part(board)) {
            board->task(board->table, board->fault, board->n_parts - 1 - board->n_helped);
            __atomic_fetch_add(&board->n_helped, 1, __ATOMIC_RELEASE);
            pauses += 1000;
        } else PAUSE();
    }
    restore_denormals(mode);
}
