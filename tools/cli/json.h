/* Jansson's calls, with running out of memory as the command's failure. */
#ifndef PLAIT_TOOLS_JSON_H
#define PLAIT_TOOLS_JSON_H

#include "cli/cli.h"

#include <jansson.h>
#include <stdio.h>

static inline json_t *built(json_t *value) {
  if (!value)
    fail("out of memory for the results");
  return value;
}

/* Takes over item. */
static inline void append_json(json_t *array, json_t *item) {
  built(json_array_append_new(array, item) ? NULL : array);
}

static inline bool print_json(const json_t *document, FILE *stream) {
  return !json_dumpf(document, stream, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) && fputc('\n', stream) != EOF;
}

#endif
