/* Makes the kernels of one instruction set from the loop and a recipe for each arithmetic in the table. */
#ifndef PLAIT_KERNEL_VECTOR_KERNELS_H
#define PLAIT_KERNEL_VECTOR_KERNELS_H

#include "kernel/sets.h"
#include "kernel/vector/arithmetic.h"
#include "kernel/vector/loop.h"

#define PLAIN(bytes) .element_bytes = (bytes), .spread = 1, .widen = widen_plain, .narrow = narrow_plain
#define TRUTHS .element_bytes = 1, .spread = 1, .widen = widen_truths, .narrow = narrow_plain
#define SMALL(type, bytes, is_dealt)                                                                                   \
  .element_bytes = (bytes), .spread = 4 / (bytes), .dealt = (is_dealt), .widen = widen_##type, .narrow = narrow_##type

#define DEFINE_LOOP(name, how, run, sources)                                                                           \
  OUTLINE void name(const kernel_task *task, size_t bytes, unsigned kind) {                                            \
    vector waiting[TREE_LEVELS][STRIP_VECTORS];                                                                        \
    run(&(how), task, bytes, kind, sources, waiting);                                                                  \
  }

/* One loop for all tasks. */
#define DEFINE_TREE(name, ...)                                                                                         \
  static const recipe name##_recipe = {__VA_ARGS__};                                                                   \
  DEFINE_LOOP(name, name##_recipe, run, ANY_SOURCES)

/* More loops, for two sources and for short tasks: worth their code for the sums on which training spends its time. */
#define DEFINE_TUNED(name, ...)                                                                                        \
  DEFINE_TREE(name##_tree, __VA_ARGS__)                                                                                \
  DEFINE_LOOP(name##_pair, name##_tree_recipe, run, 2)                                                                 \
  DEFINE_LOOP(name##_short_tree, name##_tree_recipe, run_short, ANY_SOURCES)                                           \
  DEFINE_LOOP(name##_short_pair, name##_tree_recipe, run_short, 2)                                                     \
  INLINE void name(const kernel_task *task, size_t bytes, unsigned kind) {                                             \
    if (name##_tree_recipe.spread > 1 && task->flags & (KERNEL_TAKES_PARTIALS | KERNEL_GIVES_PARTIALS))                \
      name##_tree(task, bytes, kind);                                                                                  \
    else if (task->source_count == 2 && kind != OP_PREMUL)                                                             \
      (is_short(bytes) ? name##_short_pair : name##_pair)(task, bytes, kind);                                          \
    else                                                                                                               \
      (is_short(bytes) ? name##_short_tree : name##_tree)(task, bytes, kind);                                          \
  }

#define DEFINE_EXTREMES(type, lanes, ...)                                                                              \
  DEFINE_TREE(minimum_##type, __VA_ARGS__, .combine = lesser_##lanes)                                                  \
  DEFINE_TREE(maximum_##type, __VA_ARGS__, .combine = greater_##lanes)

#define DEFINE_INTEGERS(bits)                                                                                          \
  DEFINE_TREE(sum_i##bits, PLAIN((bits) / 8), .combine = add_u##bits, .divide = divide_i##bits)                        \
  DEFINE_TREE(sum_u##bits, PLAIN((bits) / 8), .combine = add_u##bits, .divide = divide_u##bits)                        \
  DEFINE_TREE(product_u##bits, PLAIN((bits) / 8), .combine = multiply_u##bits)                                         \
  DEFINE_EXTREMES(i##bits, i##bits, PLAIN((bits) / 8))                                                                 \
  DEFINE_EXTREMES(u##bits, u##bits, PLAIN((bits) / 8))

#define DEFINE_REALS(DEFINE_SUM, type, lanes, ...)                                                                     \
  DEFINE_SUM(sum_##type, __VA_ARGS__, .combine = add_##lanes, .divide = divide_##lanes, .multiply = multiply_##lanes,  \
             .repeat = repeat_##lanes)                                                                                 \
  DEFINE_TREE(product_##type, __VA_ARGS__, .combine = multiply_##lanes)                                                \
  DEFINE_EXTREMES(type, lanes, __VA_ARGS__)

DEFINE_TREE(and_truths, TRUTHS, .combine = and_bits)
DEFINE_TREE(or_truths, TRUTHS, .combine = or_bits)
DEFINE_TREE(xor_truths, TRUTHS, .combine = xor_bits)
DEFINE_TREE(and_bytes, PLAIN(1), .combine = and_bits)
DEFINE_TREE(or_bytes, PLAIN(1), .combine = or_bits)
DEFINE_TREE(xor_bytes, PLAIN(1), .combine = xor_bits)
DEFINE_INTEGERS(8)
DEFINE_INTEGERS(16)
DEFINE_INTEGERS(32)
DEFINE_INTEGERS(64)
DEFINE_REALS(DEFINE_TREE, e4m3, f32, SMALL(e4m3, 1, true))
DEFINE_REALS(DEFINE_TREE, e5m2, f32, SMALL(e5m2, 1, true))
DEFINE_REALS(DEFINE_TUNED, f16, f32, SMALL(f16, 2, false), .load_widened = load_f16)
DEFINE_REALS(DEFINE_TUNED, bf16, f32, SMALL(bf16, 2, true))
DEFINE_REALS(DEFINE_TUNED, f32, f32, PLAIN(4))
DEFINE_REALS(DEFINE_TUNED, f64, f64, PLAIN(8))
DEFINE_TREE(product_c64, PLAIN(8), .combine = multiply_c64)
DEFINE_TREE(product_c128, PLAIN(16), .combine = multiply_c128)

#define DEFINE_ROW(dtype, kind, arithmetic)                                                                            \
  DEFINE_KERNEL(dtype, kind, arithmetic(task, task->count *dtype##_BYTES, kind))
KERNELS(DEFINE_ROW)

static const recipe copy_recipe = {PLAIN(1)};
DEFINE_LOOP(copy_long, copy_recipe, run, 1)

static void copy(const kernel_task *task) {
  if (is_short(task->count))
    run_short(&copy_recipe, task, task->count, OP_KIND_COUNT, 1, NULL);
  else
    copy_long(task, task->count, OP_KIND_COUNT);
}

#endif
