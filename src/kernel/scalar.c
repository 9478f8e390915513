/* The reference kernels: plain C, one stage after another on small blocks. They run on any CPU. */
#include "kernel/sets.h"

#include <math.h>

enum { BLOCK_BYTES = 512 };

/* Partial results. */
typedef union block {
#define ARRAY(type, name) type name[BLOCK_BYTES / sizeof(type)]
  ARRAY(int8_t, i8);
  ARRAY(uint8_t, u8);
  ARRAY(int16_t, i16);
  ARRAY(uint16_t, u16);
  ARRAY(int32_t, i32);
  ARRAY(uint32_t, u32);
  ARRAY(int64_t, i64);
  ARRAY(uint64_t, u64);
  ARRAY(float, f32);
  ARRAY(double, f64);
} block;

/* Floats of 8 and 16 bits. A magnitude is a code without its sign; magnitudes are ordered as their values are. */
typedef struct small_float {
  int mantissa_bits;
  int bias;
  uint32_t sign;
  uint32_t overflow; /* the first magnitude that is not finite: infinity if the type has it, or else NaN */
} small_float;

static const small_float small_floats[DTYPE_COUNT] = {
    [PLAIT_F8E4M3] = {3, 7, 0x80, 0x7f},
    [PLAIT_F8E5M2] = {2, 15, 0x80, 0x7c},
    [PLAIT_F16] = {10, 15, 0x8000, 0x7c00},
    [PLAIT_BF16] = {7, 127, 0x8000, 0x7f80},
};

enum { F32_MANTISSA_BITS = 23, F32_BIAS = 127 };

typedef union float_bits {
  float value;
  uint32_t bits;
} float_bits;

static float decode(const small_float *format, uint32_t code) {
  uint32_t magnitude = code & (format->sign - 1);
  uint32_t one = 1U << format->mantissa_bits;
  float_bits result;
  if (magnitude >= format->overflow)
    result.value = magnitude % one == 0 ? INFINITY : NAN;
  else if (magnitude < one)
    result.value = ldexpf((float)magnitude, 1 - format->bias - format->mantissa_bits);
  else
    result.bits = (magnitude + (uint32_t)(F32_BIAS - format->bias) * one)
                  << (F32_MANTISSA_BITS - format->mantissa_bits);
  return code & format->sign ? -result.value : result.value;
}

static uint32_t encode(const small_float *format, float value) {
  if (isnan(value))
    return format->sign - 1;
  float_bits source = {fabsf(value)};
  uint32_t rebias = (uint32_t)(F32_BIAS - format->bias) << F32_MANTISSA_BITS;
  uint32_t magnitude;
  if (source.bits < rebias + (1U << F32_MANTISSA_BITS)) {
    magnitude = (uint32_t)rintf(ldexpf(source.value, format->bias + format->mantissa_bits - 1));
  } else {
    int dropped = F32_MANTISSA_BITS - format->mantissa_bits;
    uint32_t odd = source.bits >> dropped & 1;
    magnitude = (source.bits - rebias + (1U << (dropped - 1)) - 1 + odd) >> dropped;
  }
  return (signbit(value) ? format->sign : 0) | (magnitude < format->overflow ? magnitude : format->overflow);
}

#define EACH(name, statement)                                                                                          \
  for (size_t i = 0; i < bytes / sizeof left->name[0]; i++) {                                                          \
    statement;                                                                                                         \
  }

/* Defines left = expression of a and b. */
#define DEFINE_ARITHMETIC(function, name, expression)                                                                  \
  static void function(block *left, const block *right, size_t bytes) {                                                \
    EACH(name, __typeof__(left->name[0]) a = left->name[i]; __typeof__(a) b = right->name[i];                          \
         left->name[i] = (__typeof__(a))(expression))                                                                  \
  }

#define DEFINE_INTEGERS(bits)                                                                                          \
  DEFINE_ARITHMETIC(sum_i##bits, u##bits, a + b)                                                                       \
  DEFINE_ARITHMETIC(sum_u##bits, u##bits, a + b)                                                                       \
  DEFINE_ARITHMETIC(product_u##bits, u##bits, 1U * a * b)                                                              \
  DEFINE_ARITHMETIC(minimum_i##bits, i##bits, a < b ? a : b)                                                           \
  DEFINE_ARITHMETIC(minimum_u##bits, u##bits, a < b ? a : b)                                                           \
  DEFINE_ARITHMETIC(maximum_i##bits, i##bits, a > b ? a : b)                                                           \
  DEFINE_ARITHMETIC(maximum_u##bits, u##bits, a > b ? a : b)

#define DEFINE_REALS(type, name)                                                                                       \
  DEFINE_ARITHMETIC(sum_##type, name, a + b)                                                                           \
  DEFINE_ARITHMETIC(product_##type, name, (a) * (b))                                                                   \
  DEFINE_ARITHMETIC(minimum_##type, name, isnan(a) || a < b || (a == b && signbit(a)) ? a : b)                         \
  DEFINE_ARITHMETIC(maximum_##type, name, isnan(a) || a > b || (a == b && signbit(b)) ? a : b)

/* Given a -march with FMA, GCC 12 fuses this pattern in spite of -ffp-contract=off, unless the products are volatile.
 */
#define DEFINE_COMPLEX(type, name)                                                                                     \
  static void product_##type(block *left, const block *right, size_t bytes) {                                          \
    for (size_t i = 0; i < bytes / sizeof left->name[0]; i += 2) {                                                     \
      __typeof__(left->name[0]) a = left->name[i], b = left->name[i + 1], c = right->name[i], d = right->name[i + 1];  \
      volatile __typeof__(a) ac = a * c, bd = b * d, ad = a * d, bc = b * c;                                           \
      left->name[i] = ac - bd;                                                                                         \
      left->name[i + 1] = ad + bc;                                                                                     \
    }                                                                                                                  \
  }

DEFINE_ARITHMETIC(and_truths, u8, (a) && (b))
DEFINE_ARITHMETIC(or_truths, u8, (a) || (b))
DEFINE_ARITHMETIC(xor_truths, u8, (a) != (b))
DEFINE_ARITHMETIC(and_bytes, u8, (a) & (b))
DEFINE_ARITHMETIC(or_bytes, u8, (a) | (b))
DEFINE_ARITHMETIC(xor_bytes, u8, (a) ^ (b))
DEFINE_INTEGERS(8)
DEFINE_INTEGERS(16)
DEFINE_INTEGERS(32)
DEFINE_INTEGERS(64)
DEFINE_REALS(e4m3, f32)
DEFINE_REALS(e5m2, f32)
DEFINE_REALS(f16, f32)
DEFINE_REALS(bf16, f32)
DEFINE_REALS(f32, f32)
DEFINE_REALS(f64, f64)
DEFINE_COMPLEX(c64, f32)
DEFINE_COMPLEX(c128, f64)

static bool is_double(plait_dtype dtype) { return dtype == PLAIT_F64 || dtype == PLAIT_C128; }

static void scale(plait_dtype dtype, block *left, double factor, size_t bytes) {
  if (is_double(dtype))
    EACH(f64, left->f64[i] *= factor)
  else
    EACH(f32, left->f32[i] *= (float)factor)
}

static void divide(plait_dtype dtype, block *left, int ranks, size_t bytes) {
#define DIVIDE(name, divisor)                                                                                          \
  EACH(name, left->name[i] = (__typeof__(left->name[0]))(left->name[i] / (divisor)))                                   \
  return
  switch (dtype) {
  case PLAIT_I8:
    DIVIDE(i8, ranks);
  case PLAIT_U8:
    DIVIDE(u8, ranks);
  case PLAIT_I16:
    DIVIDE(i16, ranks);
  case PLAIT_U16:
    DIVIDE(u16, ranks);
  case PLAIT_I32:
    DIVIDE(i32, ranks);
  case PLAIT_U32:
    DIVIDE(u32, (unsigned)ranks);
  case PLAIT_I64:
    DIVIDE(i64, ranks);
  case PLAIT_U64:
    DIVIDE(u64, (unsigned)ranks);
  case PLAIT_F64:
  case PLAIT_C128:
    DIVIDE(f64, (double)ranks);
  default:
    DIVIDE(f32, (float)ranks);
  }
}

/* One block's worth of a task. */
typedef struct reduction {
  const kernel_task *task;
  plait_dtype dtype;
  unsigned kind;
  void (*combine)(block *left, const block *right, size_t bytes);
  size_t first, count;  /* elements */
  size_t partial_bytes; /* of all count elements */
} reduction;

static void read_source(const reduction *job, int source, block *values) {
  const small_float *format = &small_floats[job->dtype];
  bool is_input = !(job->task->flags & KERNEL_TAKES_PARTIALS);
  size_t width = is_input ? dtype_bytes[job->dtype] : dtype_partial_bytes(job->dtype);
  memcpy(values, (const char *)job->task->sources[source] + job->first * width, job->count * width);
  if (job->dtype == PLAIT_BOOL)
    for (size_t i = 0; i < job->count; i++)
      values->u8[i] = values->u8[i] != 0;
  if (is_input && format->sign)
    for (size_t i = job->count; i-- > 0;) /* backwards, since the elements grow in place */
      values->f32[i] = decode(format, width == 1 ? values->u8[i] : values->u16[i]);
  if (is_input && job->kind == OP_PREMUL)
    scale(job->dtype, values, op_factor(job->task->op), job->partial_bytes);
}

/* The left subtree is the largest power of two that leaves a source for the right one. The depth is at most 31. */
static void read_tree(const reduction *job, int first, int count, block *values) {
  if (count == 1) {
    read_source(job, first, values);
    return;
  }
  int left = 1;
  while (left < count - left)
    left *= 2;
  block right;
  read_tree(job, first, left, values);
  read_tree(job, first + left, count - left, &right);
  job->combine(values, &right, job->partial_bytes);
}

static void write_results(const reduction *job, block *values) {
  const small_float *format = &small_floats[job->dtype];
  bool finishes = !(job->task->flags & KERNEL_GIVES_PARTIALS);
  size_t width = finishes ? dtype_bytes[job->dtype] : dtype_partial_bytes(job->dtype);
  if (finishes && job->kind == PLAIT_AVG)
    divide(job->dtype, values, job->task->ranks, job->partial_bytes);
  if (finishes && format->sign)
    for (size_t i = 0; i < job->count; i++) {
      uint32_t code = encode(format, values->f32[i]);
      if (width == 1)
        values->u8[i] = (uint8_t)code;
      else
        values->u16[i] = (uint16_t)code;
    }
  for (int i = 0; i < job->task->destination_count; i++)
    memcpy((char *)job->task->destinations[i] + job->first * width, values, job->count * width);
}

__attribute__((noinline)) static void reduce(const kernel_task *task, plait_dtype dtype, unsigned kind,
                                             void (*combine)(block *, const block *, size_t)) {
  size_t width = dtype_partial_bytes(dtype);
  reduction job = {.task = task, .dtype = dtype, .kind = kind, .combine = combine};
  for (; job.first < task->count; job.first += job.count) {
    size_t left = task->count - job.first;
    job.count = left < BLOCK_BYTES / width ? left : BLOCK_BYTES / width;
    job.partial_bytes = job.count * width;
    block values;
    read_tree(&job, 0, task->source_count, &values);
    write_results(&job, &values);
  }
}

static void copy(const kernel_task *task) {
  for (int i = 0; i < task->destination_count && task->count > 0; i++)
    memcpy(task->destinations[i], task->sources[0], task->count);
}

#define DEFINE_ROW(dtype, kind, arithmetic) DEFINE_KERNEL(dtype, kind, reduce(task, dtype, kind, arithmetic))
KERNELS(DEFINE_ROW)

const kernel_set kernel_set_scalar = {"scalar", copy, {KERNELS(LIST_KERNEL)}};
