/* Messages, memory, words and the clock for the subcommands. */
#include "cli/cli.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

const char *command_name = "";

/* One write, so that the lines of ranks that share stderr stay whole. */
static void write_message(const char *format, va_list arguments) {
  char text[4096];
  vsnprintf(text, sizeof text, format, arguments);
  fprintf(stderr, "plait%s%s: %s\n", *command_name ? " " : "", command_name, text);
}

#define WRITE_MESSAGE(format)                                                                                          \
  va_list arguments;                                                                                                   \
  va_start(arguments, format);                                                                                         \
  write_message(format, arguments);                                                                                    \
  va_end(arguments)

void complain(const char *format, ...) { WRITE_MESSAGE(format); }

void fail(const char *format, ...) {
  WRITE_MESSAGE(format);
  exit(STATUS_FAILURE);
}

void refuse(const char *format, ...) {
  WRITE_MESSAGE(format);
  exit(STATUS_USAGE);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory)
    fail("out of memory for %zu items of %zu bytes", count, size);
  return memory;
}

void *grow(void *items, size_t count, size_t size) {
  bool is_full = !(count & (count - 1)); /* the room is a power of two */
  void *memory = is_full ? reallocarray(items, count ? 2 * count : 1, size) : items;
  if (!memory)
    fail("out of memory for %zu items of %zu bytes", count + 1, size);
  return memory;
}

bool same_word(const char *left, const char *right) {
  static const char ignored[] = " \t-_";
  for (;; left++, right++) {
    left += strspn(left, ignored);
    right += strspn(right, ignored);
    if (tolower((unsigned char)*left) != tolower((unsigned char)*right))
      return false;
    if (!*left)
      return true;
  }
}

static size_t count_words(char *const *words) {
  size_t count = 0;
  while (words[count])
    count++;
  return count;
}

char **with_words(char *const *first, char *const *rest) {
  size_t before = count_words(first), after = count_words(rest);
  char **words = allocate(before + after + 1, sizeof *words);
  memcpy(words, first, before * sizeof *words);
  memcpy(words + before, rest, after * sizeof *words);
  return words;
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
