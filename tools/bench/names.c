/* Reads lists of types and reductions. */
#include "bench/names.h"

#include "bench/pattern.h"
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

static const struct {
  const char *plait, *nccl;
} nccl_names[] = {
    {"float8_e4m3", "f8e4m3"}, {"float8_e5m2", "f8e5m2"}, {"float16", "half"},
    {"float32", "float"},      {"float64", "double"},     {"premul", "mulsum"},
};

static const struct {
  const char *plait, *torch;
} torch_names[] = {
    {"int8", "char"}, {"uint8", "byte"}, {"int16", "short"}, {"int32", "int"}, {"int64", "long"},
};

const char *nccl_name(const char *name) {
  for (size_t i = 0; i < LENGTH(nccl_names); i++)
    if (!strcmp(name, nccl_names[i].plait))
      return nccl_names[i].nccl;
  return name;
}

plait_op op_at(int index) {
#define LIST(constant, value, name) constant,
  const plait_op ops[] = {PLAIT_OPS(LIST) plait_op_premul(PREMUL_FACTOR)};
#undef LIST
  return (size_t)index < LENGTH(ops) ? ops[index] : NO_OP;
}

/* The pair types are left out. */
static const char *dtype_name_at(int index) {
  return index <= PLAIT_C128 ? plait_dtype_name((plait_dtype)index) : NULL;
}

static const char *op_name_at(int index) { return op_at(index) == NO_OP ? NULL : plait_op_name(op_at(index)); }

static bool is_called(const char *name, const char *word) {
  for (size_t i = 0; i < LENGTH(torch_names); i++)
    if (!strcmp(name, torch_names[i].plait) && same_word(word, torch_names[i].torch))
      return true;
  return same_word(word, name) || same_word(word, nccl_name(name));
}

bool dtype_named(const char *word, plait_dtype *dtype) {
  for (*dtype = 0; dtype_name_at((int)*dtype); ++*dtype)
    if (is_called(plait_dtype_name(*dtype), word))
      return true;
  return false;
}

void select_named(const flag *flag, const char *word, const char *(*name_at)(int index)) {
  char allowed[512] = "give all, or a comma list of";
  selection matches = 0;
  for (int i = 0; name_at(i); i++) {
    if (same_word(word, "all") || is_called(name_at(i), word))
      matches |= 1U << i;
    snprintf(allowed + strlen(allowed), sizeof allowed - strlen(allowed), "%s %s", i ? "," : "", name_at(i));
  }
  if (!matches)
    refuse_value(flag, word, allowed);
  *(selection *)flag->target |= matches;
}

static char typed_dtypes[PLAIT_C128 + 1][24];

static void select_dtype(const flag *flag, const char *word) {
  plait_dtype dtype;
  select_named(flag, word, dtype_name_at);
  if (dtype_named(word, &dtype))
    sscanf(word, "%23s", typed_dtypes[dtype]);
}

const char *dtype_as_typed(plait_dtype dtype) {
  return *typed_dtypes[dtype] ? typed_dtypes[dtype] : plait_dtype_name(dtype);
}

static void select_op(const flag *flag, const char *word) { select_named(flag, word, op_name_at); }

void read_dtypes(const flag *flag, const char *text) {
  *(selection *)flag->target = 0;
  read_items(flag, text, select_dtype);
}

void read_ops(const flag *flag, const char *text) {
  *(selection *)flag->target = 0;
  read_items(flag, text, select_op);
}
