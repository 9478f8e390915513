/* An embedding lookup: in each table, each sample sums a bag of rows. Each run takes other rows. */
#include "bench/compute/kernel.h"

#include <stdlib.h>
#include <string.h>

/* An entry is a part for its row plus a part for its column, so a sum is exact and known without the table. */
enum { ROW_VALUES = 127, COLUMN_VALUES = 61 };

static lookup_shape shape;
static float *entries, *sums;
static uint64_t runs;

static size_t bag_count(void) { return (size_t)shape.tables * (size_t)shape.bags; }

/* Counted over all tables. */
static size_t chosen_row(size_t bag, int member) {
  uint64_t position = (runs * bag_count() + bag) * (uint64_t)shape.bag_size + (uint64_t)member;
  return bag / (size_t)shape.bags * (size_t)shape.rows + scramble(position, (size_t)shape.rows);
}

static double prepare(void) {
  shape =
      lookup_shape_from_flags((lookup_shape){.tables = 8, .rows = 100000, .width = 128, .bags = 512, .bag_size = 20});
  return (double)sizeof(float) * shape.width * shape.tables * ((double)shape.rows + shape.bags);
}

static json_t *create(void) {
  size_t all_rows = (size_t)shape.tables * (size_t)shape.rows;
  float *entry = entries = allocate(all_rows, (size_t)shape.width * sizeof *entries);
  sums = allocate(bag_count(), (size_t)shape.width * sizeof *sums);
  for (size_t row = 0; row < all_rows; row++)
    for (int column = 0; column < shape.width; column++)
      *entry++ = (float)(row % ROW_VALUES + (size_t)column % COLUMN_VALUES);
  return lookup_shape_json(&shape);
}

static void destroy(void) {
  free(entries);
  free(sums);
}

static void clear(void) { memset(sums, 0xff, bag_count() * (size_t)shape.width * sizeof *sums); }

static void add_row(float *restrict sum, const float *restrict row, size_t length) {
  for (size_t column = 0; column < length; column++)
    sum[column] += row[column];
}

static void run(void) {
  size_t length = (size_t)shape.width;
  runs++;
  for (size_t bag = 0; bag < bag_count(); bag++) {
    float *sum = memset(sums + bag * length, 0, length * sizeof *sums);
    for (int member = 0; member < shape.bag_size; member++)
      add_row(sum, entries + chosen_row(bag, member) * length, length);
  }
}

static size_t count_wrong(void) {
  const float *sum = sums;
  size_t wrong = 0;
  for (size_t bag = 0; bag < bag_count(); bag++) {
    int row_parts = 0;
    for (int member = 0; member < shape.bag_size; member++)
      row_parts += (int)(chosen_row(bag, member) % ROW_VALUES);
    for (int column = 0; column < shape.width; column++)
      wrong += *sum++ != (float)(row_parts + shape.bag_size * (column % COLUMN_VALUES));
  }
  return wrong;
}

const kernel lookup_kernel = {"emb_lookup", &lookup_flags, prepare, create, destroy, clear, run, count_wrong, NULL};
