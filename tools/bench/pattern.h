/* Inputs that differ by rank and position, and the result that they must give: bit for bit, or within the error bound
 * of the group's wire format.
 *
 * A pattern repeats with a prime period, so writing and checking it run at the speed of memory, yet a tile that lands
 * in the wrong place does not match. A caller gets fresh data by starting at another position. */
#ifndef PLAIT_TOOLS_PATTERN_H
#define PLAIT_TOOLS_PATTERN_H

#include <plait.h>

/* In place of a reduction, for calls that only move data. */
#define NO_OP ((plait_op)1 << 8)

#define PREMUL_FACTOR 0.5

typedef struct pattern {
  plait_dtype dtype;
  plait_op op;
  int rank, ranks;
  int prefix; /* how many of the lowest ranks the result is of; only in a scan not all */
  size_t seed;
  size_t element;        /* in bytes */
  double tolerance;      /* 0 unless a wire format may round the values */
  unsigned char *input;  /* one period of this rank's */
  unsigned char *result; /* one period of the reduction; NULL for NO_OP */
} pattern;

/* Patterns of different seeds have nothing in common. */
pattern pattern_create(plait_dtype dtype, plait_op op, int rank, int ranks, size_t seed, plait_wire_format wire_format);

/* Makes the result that of a scan over so many ranks. With none, any output is right. */
void pattern_set_prefix(pattern *self, int prefix);
void pattern_destroy(pattern *self);

/* Writes this rank's input from position on. */
void pattern_write(const pattern *self, void *buffer, size_t count, size_t position);

/* Counts the elements that differ from the reduction, or for NO_OP from source's input, from position on. */
size_t pattern_count_wrong(const pattern *self, const void *buffer, size_t count, size_t position, int source);

#endif
