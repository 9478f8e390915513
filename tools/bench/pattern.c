/* Makes the inputs, and works out their reduction without using the library's kernels.
 *
 * At each position a few neighbouring ranks contribute small whole numbers and the others a value that changes nothing.
 * So every partial result is exact, in any order and for any number of ranks, even in 8-bit floats. */
#include "bench/pattern.h"

#include "cli/cli.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { PERIOD = 4099, RANK_STRIDE = 1237, CONTRIBUTORS = 4 };

/* Under a wire format, inputs have so few bits that their sums fit each one's range. */
enum { ROUNDED_INPUT_BITS = 6 };

typedef struct format {
  enum { UNSIGNED, SIGNED, BOOLEAN, REAL, COMPLEX } kind;
  int exponent_bits, fraction_bits;
} format;

static const format formats[] = {
    [PLAIT_BOOL] = {BOOLEAN, 0, 0},   [PLAIT_I8] = {SIGNED, 0, 0},  [PLAIT_I16] = {SIGNED, 0, 0},
    [PLAIT_I32] = {SIGNED, 0, 0},     [PLAIT_I64] = {SIGNED, 0, 0}, [PLAIT_F8E4M3] = {REAL, 4, 3},
    [PLAIT_F8E5M2] = {REAL, 5, 2},    [PLAIT_F16] = {REAL, 5, 10},  [PLAIT_BF16] = {REAL, 8, 7},
    [PLAIT_F32] = {REAL, 8, 23},      [PLAIT_F64] = {REAL, 11, 52}, [PLAIT_C64] = {COMPLEX, 8, 23},
    [PLAIT_C128] = {COMPLEX, 11, 52},
};

static uint64_t random_bits(size_t position, int stream) {
  uint64_t bits = (position * (CONTRIBUTORS + 1) + (uint64_t)stream + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  return bits ^ bits >> 32;
}

/* Which contributor a rank is at position; CONTRIBUTORS or more if it is none. */
static int role(const pattern *self, size_t position, int rank) {
  return (int)((random_bits(position, CONTRIBUTORS) % (uint64_t)self->ranks + (uint64_t)rank) % (uint64_t)self->ranks);
}

/* The inputs that make up a result: those of all the contributors, or of each rank of a scan's prefix. */
static int count_terms(const pattern *self) {
  return self->prefix < self->ranks ? self->prefix : MIN(self->ranks, CONTRIBUTORS);
}

static int role_of_term(const pattern *self, size_t position, int term) {
  return self->prefix < self->ranks ? role(self, position, term) : term;
}

static bool is_idempotent(plait_op op) {
  return op == PLAIT_MIN || op == PLAIT_MAX || op == PLAIT_BAND || op == PLAIT_BOR;
}

/* Cuts to the type's width and extends to 64 bits again. */
static uint64_t wrap(const pattern *self, uint64_t value) {
  int unused = 64 - 8 * (int)self->element;
  return formats[self->dtype].kind == SIGNED ? (uint64_t)((int64_t)(value << unused) >> unused)
                                             : value << unused >> unused;
}

static uint64_t integer_input(const pattern *self, size_t position, int role) {
  if (role >= CONTRIBUTORS)
    return is_idempotent(self->op) ? integer_input(self, position, 0) : self->op == PLAIT_PROD;
  uint64_t bits = random_bits(position, role);
  /* Odd factors keep a product from wrapping to zero. */
  return formats[self->dtype].kind == BOOLEAN ? bits & 1 : wrap(self, bits | (self->op == PLAIT_PROD));
}

static uint64_t combine_integers(plait_op op, bool is_signed, uint64_t a, uint64_t b) {
  bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;
  switch (op) {
  case PLAIT_PROD:
    return a * b;
  case PLAIT_MIN:
    return less ? a : b;
  case PLAIT_MAX:
    return less ? b : a;
  case PLAIT_BAND:
    return a & b;
  case PLAIT_BOR:
    return a | b;
  case PLAIT_BXOR:
    return a ^ b;
  default:
    return a + b;
  }
}

static uint64_t integer_result(const pattern *self, size_t position) {
  bool is_signed = formats[self->dtype].kind == SIGNED;
  uint64_t result = integer_input(self, position, role_of_term(self, position, 0));
  for (int term = 1; term < count_terms(self); term++)
    result = wrap(self, combine_integers(self->op, is_signed, result,
                                         integer_input(self, position, role_of_term(self, position, term))));
  if (self->op == PLAIT_AVG)
    return is_signed ? (uint64_t)((int64_t)result / self->ranks) : result / (uint64_t)self->ranks;
  return formats[self->dtype].kind == BOOLEAN ? result != 0 : result;
}

static double whole_number(uint64_t bits, int magnitude_bits) {
  return (bits & 1 ? -1 : 1) * (double)(1 + (bits >> 1) % ((uint64_t)1 << magnitude_bits));
}

static double complex float_input(const pattern *self, size_t position, int role) {
  if (role >= CONTRIBUTORS)
    return is_idempotent(self->op) ? float_input(self, position, 0) : self->op == PLAIT_PROD;
  format format = formats[self->dtype];
  uint64_t bits = random_bits(position, role);
  int digits = format.fraction_bits + 1;
  if (self->tolerance > 0)
    return whole_number(bits, ROUNDED_INPUT_BITS);
  if (self->op != PLAIT_PROD)
    return whole_number(bits, digits - 2) + whole_number(bits >> 8, digits - 2) * I;
  /* Four such factors stay in the first quadrant, so no product has a zero whose sign depends on the order. */
  if (format.kind == COMPLEX)
    return 3 + (double)(bits % 32) + I;
  return whole_number(bits, MAX(digits / CONTRIBUTORS, 1));
}

static double complex float_result(const pattern *self, size_t position) {
  double complex result = float_input(self, position, role_of_term(self, position, 0));
  for (int term = 1; term < count_terms(self); term++) {
    double complex next = float_input(self, position, role_of_term(self, position, term));
    if (is_idempotent(self->op))
      result = (self->op == PLAIT_MIN ? fmin : fmax)(creal(result), creal(next));
    else
      result = self->op == PLAIT_PROD ? result * next : result + next;
  }
  if (self->op == plait_op_premul(PREMUL_FACTOR))
    return result * PREMUL_FACTOR;
  return self->op == PLAIT_AVG ? result / (double)self->ranks : result;
}

/* Rounds to nearest even, which only an average needs. */
static uint64_t encode(format format, double value) {
  int bias = (1 << (format.exponent_bits - 1)) - 1;
  int exponent = MAX(ilogb(value), 1 - bias);
  uint64_t significand = (uint64_t)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
  uint64_t sign = (uint64_t)(value < 0) << (format.exponent_bits + format.fraction_bits);
  return sign | (((uint64_t)(exponent + bias - 1) << format.fraction_bits) + significand);
}

/* Of float32, bfloat16 or float16. The last one's infinities and NaNs come out as numbers above its range. */
static float decode(const pattern *self, const unsigned char *element) {
  uint16_t half;
  uint32_t bits;
  float value;
  memcpy(&half, element, sizeof half);
  if (self->dtype == PLAIT_F32)
    memcpy(&bits, element, sizeof bits);
  else
    bits = self->dtype == PLAIT_BF16 ? (uint32_t)half << 16 : (half & 0x8000U) << 16 | (half & 0x7fffU) << 13;
  memcpy(&value, &bits, sizeof value);
  return self->dtype == PLAIT_F16 ? value * 0x1p112F : value;
}

/* Takes the low bytes of each part, which come first on every machine that plait supports. */
static void store(const pattern *self, unsigned char *period, size_t position, uint64_t first, uint64_t second) {
  size_t part = formats[self->dtype].kind == COMPLEX ? self->element / 2 : self->element;
  memcpy(period + position * self->element, &first, part);
  memcpy(period + position * self->element + part, &second, self->element - part);
}

static void store_float(const pattern *self, unsigned char *period, size_t position, double complex value) {
  format format = formats[self->dtype];
  store(self, period, position, encode(format, creal(value)), encode(format, cimag(value)));
}

/* The bound of docs/wire-formats.md for these inputs. A sum rounds up to CONTRIBUTORS partial results that are not
 * zero, and then the result. Each has up to CONTRIBUTORS inputs, as have the neighbours that set its scale. */
static double tolerance_of(const pattern *self, plait_wire_format wire_format) {
  static const double of_scale[] = {[PLAIT_WIRE_INT8] = 1.0 / 250};
  static const double of_value[] = {0, 0x1p-8, 0x1p-11, 0x1p-4, 0};
  bool sums = self->op == PLAIT_SUM || self->op == PLAIT_AVG || self->op == plait_op_premul(PREMUL_FACTOR);
  if (wire_format == PLAIT_WIRE_EXACT || !(sums || self->op == NO_OP) ||
      !(self->dtype == PLAIT_F32 || self->dtype == PLAIT_BF16 || self->dtype == PLAIT_F16))
    return 0;
  double relative = of_value[wire_format] + ldexp(1, -1 - formats[self->dtype].fraction_bits);
  double roundings = sums ? relative * 2 * CONTRIBUTORS + of_scale[wire_format] * (CONTRIBUTORS + 1) * CONTRIBUTORS
                          : relative + of_scale[wire_format];
  return ldexp(roundings, ROUNDED_INPUT_BITS) / (self->op == PLAIT_AVG ? self->ranks : 1);
}

pattern pattern_create(plait_dtype dtype, plait_op op, int rank, int ranks, size_t seed,
                       plait_wire_format wire_format) {
  pattern self = {
      .dtype = dtype, .op = op, .rank = rank, .ranks = ranks, .seed = seed, .element = plait_dtype_size(dtype)};
  self.tolerance = tolerance_of(&self, wire_format);
  self.input = allocate(PERIOD, self.element);
  self.result = op == NO_OP ? NULL : allocate(PERIOD, self.element);
  for (size_t position = 0; position < PERIOD; position++) {
    size_t draw = seed * PERIOD + position;
    if (op == NO_OP && self.tolerance > 0) {
      store_float(&self, self.input, position, float_input(&self, draw, 0));
    } else if (op == NO_OP) {
      store(&self, self.input, position, random_bits(draw, 0), random_bits(draw, 1));
    } else if (formats[dtype].kind >= REAL) {
      store_float(&self, self.input, position, float_input(&self, draw, role(&self, draw, rank)));
    } else {
      store(&self, self.input, position, integer_input(&self, draw, role(&self, draw, rank)), 0);
    }
  }
  pattern_set_prefix(&self, ranks);
  return self;
}

void pattern_set_prefix(pattern *self, int prefix) {
  if (prefix == self->prefix)
    return;
  self->prefix = prefix;
  for (size_t position = 0; self->result && position < PERIOD; position++) {
    size_t draw = self->seed * PERIOD + position;
    if (formats[self->dtype].kind >= REAL)
      store_float(self, self->result, position, float_result(self, draw));
    else
      store(self, self->result, position, integer_result(self, draw), 0);
  }
}

void pattern_destroy(pattern *self) {
  free(self->input);
  free(self->result);
}

/* Without a reduction all ranks have the same period, and each starts elsewhere in it. */
static size_t phase(const pattern *self, size_t position, int rank) {
  return (position + (self->result ? 0 : (size_t)rank * RANK_STRIDE)) % PERIOD;
}

void pattern_write(const pattern *self, void *buffer, size_t count, size_t position) {
  size_t start = phase(self, position, self->rank);
  for (size_t done = 0; done < count; done += PERIOD - start, start = 0)
    memcpy((unsigned char *)buffer + done * self->element, self->input + start * self->element,
           MIN(count - done, PERIOD - start) * self->element);
}

static size_t count_differences(const pattern *self, const unsigned char *left, const unsigned char *right,
                                size_t count) {
  size_t differences = 0, element = self->element;
  if (memcmp(left, right, count * element))
    for (size_t i = 0; i < count; i++)
      differences +=
          self->tolerance > 0
              ? !(fabsf(decode(self, left + i * element) - decode(self, right + i * element)) <= self->tolerance)
              : memcmp(left + i * element, right + i * element, element) != 0;
  return differences;
}

size_t pattern_count_wrong(const pattern *self, const void *buffer, size_t count, size_t position, int source) {
  const unsigned char *period = self->result ? self->result : self->input;
  size_t start = phase(self, position, source), wrong = 0;
  for (size_t done = 0; self->prefix && done < count; done += PERIOD - start, start = 0)
    wrong += count_differences(self, (const unsigned char *)buffer + done * self->element,
                               period + start * self->element, MIN(count - done, PERIOD - start));
  return wrong;
}
