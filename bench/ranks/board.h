/* The harness's own shared memory, through which the ranks of every contestant line up alike. */
#ifndef BENCH_BOARD_H
#define BENCH_BOARD_H

/* Maps the zeroed file that all ranks share, and binds this thread. cpus is a list such as "0,1", dealt in turn. */
void board_join(const char *path, const char *cpus, int rank, int size);

/* Call right before and right after a timed call. */
void board_start(void);
void board_finish(void);

/* The seconds in which ranks 0 and 1 exchange a cache line; 0 on other ranks and on one CPU. All ranks call. */
double board_probe(void);

/* Seconds on the monotonic clock. */
double board_now(void);

#endif
