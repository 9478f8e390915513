/* Reads lists of types and reductions. */
#include "bench/names.h"

#include "bench/pattern.h"
#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *plait, *nccl;
} nccl_names[] = {
    {"float8_e4m3", "f8e4m3"}, {"float8_e5m2", "f8e5m2"}, {"float16", "half"},
    {"float32", "float"},      {"float64", "double"},     {"premul", "mulsum"},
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

static const char *dtype_name_at(int index) { return plait_dtype_name((plait_dtype)index); }

static const char *op_name_at(int index) { return op_at(index) == NO_OP ? NULL : plait_op_name(op_at(index)); }

static void read_selection(const flag *flag, const char *text, const char *(*name_at)(int index)) {
  char *words = memcpy(allocate(strlen(text) + 1, 1), text, strlen(text));
  selection selected = 0;
  for (char *rest = words; rest;) {
    const char *word = strsep(&rest, ",");
    char allowed[512] = "give all, or a comma list of";
    selection matches = 0;
    for (int i = 0; name_at(i); i++) {
      if (same_word(word, "all") || same_word(word, name_at(i)) || same_word(word, nccl_name(name_at(i))))
        matches |= 1U << i;
      snprintf(allowed + strlen(allowed), sizeof allowed - strlen(allowed), "%s %s", i ? "," : "", name_at(i));
    }
    if (!matches)
      refuse_value(flag, word, allowed);
    selected |= matches;
  }
  free(words);
  *(selection *)flag->target = selected;
}

void read_dtypes(const flag *flag, const char *text) { read_selection(flag, text, dtype_name_at); }

void read_ops(const flag *flag, const char *text) { read_selection(flag, text, op_name_at); }
