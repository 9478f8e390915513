/* Reads the values of flags. */
#include "cli/flags.h"

#include "cli/cli.h"

#include <limits.h>
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 1 << 20 };

void refuse_value(const flag *flag, const char *text, const char *reason) {
  char letter[] = {'-', flag->letter, '/', 0};
  refuse("%s--%s cannot be \"%s\": %s", flag->letter ? letter : "", flag->name, text, reason);
}

void read_nothing(const flag *flag, const char *text) {
  (void)flag;
  (void)text;
}

void read_refusal(const flag *flag, const char *text) {
  (void)text;
  refuse("--%s cannot be honoured: %s", flag->name, flag->help);
}

void read_switch(const flag *flag, const char *text) {
  (void)text;
  *(bool *)flag->target = true;
}

void read_text(const flag *flag, const char *text) { *(const char **)flag->target = text; }

static void read_integer(const flag *flag, const char *text, int least) {
  char *end;
  long long value = strtoll(text, &end, 10);
  if (end == text || end[strspn(end, " \t")] || value < least || value > INT_MAX) {
    char reason[64];
    snprintf(reason, sizeof reason, "give a whole number from %d to %d", least, INT_MAX);
    refuse_value(flag, text, reason);
  }
  *(int *)flag->target = (int)value;
}

void read_natural(const flag *flag, const char *text) { read_integer(flag, text, 0); }

void read_positive(const flag *flag, const char *text) { read_integer(flag, text, 1); }

void read_size(const flag *flag, const char *text) {
  if (plait_parse_size(text, flag->target) != PLAIT_OK)
    refuse_value(flag, text, "give a size such as 4096, 64K, 1.5M or 2GiB");
}

void read_time(const flag *flag, const char *text) {
  if (plait_parse_time(text, flag->target) != PLAIT_OK)
    refuse_value(flag, text, "give a time such as 250ms, 3s, 10min or never");
}

int choice_of(const flag *flag, const char *text) {
  char words[128];
  snprintf(words, sizeof words, "%s", flag->value);
  char *rest = words;
  for (int position = 0; rest; position++)
    if (same_word(text, strsep(&rest, "|")))
      return position;
  snprintf(words, sizeof words, "give one of %s", flag->value);
  refuse_value(flag, text, words);
}

void read_choice(const flag *flag, const char *text) { *(int *)flag->target = choice_of(flag, text); }

void list_append(list *self, size_t item) {
  self->items = grow(self->items, self->count, sizeof *self->items);
  self->items[self->count++] = item;
}

bool list_holds(const list *self, size_t item) {
  for (size_t i = 0; i < self->count; i++)
    if (self->items[i] == item)
      return true;
  return false;
}

void read_items(const flag *flag, const char *text, flag_reader *read_item) {
  char *copy = memcpy(allocate(strlen(text) + 1, 1), text, strlen(text));
  char *rest = copy;
  do
    read_item(flag, strsep(&rest, ","));
  while (rest && !same_word(rest, ""));
  free(copy);
}

static flag aimed_at(const flag *original, void *target) {
  flag copy = *original;
  copy.target = target;
  return copy;
}

static void append_size(const flag *flag, const char *text) {
  size_t size;
  struct flag item = aimed_at(flag, &size);
  read_size(&item, text);
  list_append(flag->target, size);
}

static void append_range(const flag *flag, const char *text) {
  list *numbers = flag->target;
  int ends[2];
  char first[32];
  const char *colon = strchr(text, ':');
  snprintf(first, sizeof first, "%.*s", (int)strcspn(text, ":"), text);
  for (int i = 0; i < 2; i++) {
    struct flag end = aimed_at(flag, &ends[i]);
    read_natural(&end, !colon ? text : i ? colon + 1 : first);
  }
  if (ends[0] > ends[1])
    refuse_value(flag, text, "give the lower end of a range first");
  if (numbers->count + (size_t)(ends[1] - ends[0]) >= MOST_ITEMS)
    refuse_value(flag, text, "a list holds 1048576 numbers at most");
  for (size_t number = (size_t)ends[0]; number <= (size_t)ends[1]; number++)
    list_append(numbers, number);
}

void read_sizes(const flag *flag, const char *text) {
  ((list *)flag->target)->count = 0;
  read_items(flag, text, append_size);
}

void read_numbers(const flag *flag, const char *text) {
  ((list *)flag->target)->count = 0;
  read_items(flag, text, append_range);
}
