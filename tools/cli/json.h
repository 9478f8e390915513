/* Jansson's calls, with running out of memory as the command's failure. */
#ifndef PLAIT_TOOLS_JSON_H
#define PLAIT_TOOLS_JSON_H

#include "cli/cli.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

enum { JSON_DIGITS = 6 };

static inline json_t *built(json_t *value) {
  if (!value)
    fail("out of memory for the results");
  return value;
}

/* Takes over item. */
static inline void append_json(json_t *array, json_t *item) {
  built(json_array_append_new(array, item) ? NULL : array);
}

/* Takes over the object more, and gives object with its fields. */
static inline json_t *merge_json(json_t *object, json_t *more) {
  return built(json_object_update_new(object, more) ? NULL : object);
}

/* JSON holds only UTF-8. In any other text, each byte beyond ASCII becomes a question mark. */
static inline json_t *foreign_text(const char *text, size_t length) {
  json_t *value = json_stringn(text, length);
  if (value)
    return value;
  char *plain = allocate(length, 1);
  for (size_t i = 0; i < length; i++)
    plain[i] = (unsigned char)text[i] < 0x80 ? text[i] : '?';
  value = json_stringn(plain, length);
  free(plain);
  return built(value);
}

static inline bool print_json(const json_t *document, FILE *stream) {
  return !json_dumpf(document, stream, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS)) && fputc('\n', stream) != EOF;
}

#endif
