/* A float32 matrix product by OpenBLAS, on one thread.
 *
 * The library is loaded only here, since it starts a thread for each CPU in any process that links it. */
#include "bench/compute/kernel.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* With entries from -3 to 3, every partial sum of so many products is exact. */
enum { LONGEST_SIDE = 1 << 16, USUAL_SIDE = 100, ENTRY_VALUES = 7, WEIGHT_VALUES = 251 };
enum { CBLAS_ROW_MAJOR = 101, CBLAS_NO_TRANSPOSE = 111 };

static void (*sgemm)(int order, int transpose_a, int transpose_b, int rows, int columns, int depth, float alpha,
                     const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride);

static list sides;
static size_t rows, depth, columns;
static float *left, *right, *product;
static double *row_sums; /* weighted, of the right product */

static void add_side(const flag *flag, const char *text) {
  int side;
  read_positive(&(struct flag){.name = flag->name, .target = &side}, text);
  if (side > LONGEST_SIDE)
    refuse_value(flag, text, "give 65536 at most");
  list_append(&sides, (size_t)side);
}

static void read_sides(const flag *flag, const char *text) { read_items(flag, text, add_side); }

static const flag flags[] = {
    {0, "mm-dim|comp-dim", "N...", read_sides, NULL, "one side for square matrices, or M N P for MxN times NxP (100)"},
};

const flag_table gemm_flags = {"Flags of compute, for gemm", flags, LENGTH(flags)};

static double prepare(void) {
  if (!sides.count)
    list_append(&sides, USUAL_SIDE);
  if (sides.count != 1 && sides.count != 3)
    refuse("--mm-dim has %zu sides: give one for square matrices, or three", sides.count);
  rows = sides.items[0];
  depth = sides.items[1 % sides.count];
  columns = sides.items[2 % sides.count];
  setenv("OPENBLAS_NUM_THREADS", "1", true);
  setenv("OMP_NUM_THREADS", "1", true); /* for its builds on OpenMP */
  void *library = dlopen("libopenblas.so.0", RTLD_NOW);
  sgemm = library ? (__typeof__(sgemm))dlsym(library, "cblas_sgemm") : NULL;
  if (!sgemm)
    fail("the matrix product needs OpenBLAS: install it (libopenblas0 on Debian), or give --kernel emb_lookup (%s)",
         dlerror());
  return (double)sizeof(float) * (double)(rows * depth + depth * columns + rows * columns);
}

static float *small_numbers(size_t count, size_t first_position) {
  float *numbers = allocate(count, sizeof *numbers);
  for (size_t i = 0; i < count; i++)
    numbers[i] = (float)scramble(first_position + i, ENTRY_VALUES) - 3;
  return numbers;
}

static double weighted_sum(const float *row) {
  double sum = 0;
  for (size_t column = 0; column < columns; column++)
    sum += (double)row[column] * (double)(1 + column % WEIGHT_VALUES);
  return sum;
}

/* (AB)x = A(Bx), which checks the product at the cost of reading it. */
static json_t *create(void) {
  left = small_numbers(rows * depth, 0);
  right = small_numbers(depth * columns, rows * depth);
  product = allocate(rows * columns, sizeof *product);
  row_sums = allocate(rows, sizeof *row_sums);
  for (size_t step = 0; step < depth; step++) {
    double sum = weighted_sum(right + step * columns);
    for (size_t row = 0; row < rows; row++)
      row_sums[row] += left[row * depth + step] * sum;
  }
  return json_pack("{s:[I, I, I]}", "mm_dim", (json_int_t)rows, (json_int_t)depth, (json_int_t)columns);
}

static void destroy(void) {
  free(left);
  free(right);
  free(product);
  free(row_sums);
}

static void clear(void) { memset(product, 0xff, rows * columns * sizeof *product); }

static void run(void) {
  sgemm(CBLAS_ROW_MAJOR, CBLAS_NO_TRANSPOSE, CBLAS_NO_TRANSPOSE, (int)rows, (int)columns, (int)depth, 1, left,
        (int)depth, right, (int)columns, 0, product, (int)columns);
}

/* A wrong row counts as one element. */
static size_t count_wrong(void) {
  size_t wrong = 0;
  for (size_t row = 0; row < rows; row++)
    wrong += weighted_sum(product + row * columns) != row_sums[row];
  return wrong;
}

static double count_operations(void) { return 2.0 * (double)rows * (double)depth * (double)columns; }

const kernel gemm_kernel = {"gemm", &gemm_flags, prepare, create, destroy, clear, run, count_wrong, count_operations};
