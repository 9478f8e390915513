/* Keeps a window on the file in which any entry fits, and lets Jansson parse one value of it at a time. */
#include "bench/replay/scanner.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_ENTRY_MIB = 8, MOST_ENTRY_BYTES = MOST_ENTRY_MIB << 20, WINDOW_BYTES = 2 * MOST_ENTRY_BYTES };

static size_t unread(const scanner *self) { return self->end - self->start; }

static void fill(scanner *self) {
  if (self->drained || unread(self) > MOST_ENTRY_BYTES)
    return;
  self->end = unread(self);
  memmove(self->window, self->window + self->start, self->end);
  self->start = 0;
  while (!self->drained && self->end < WINDOW_BYTES) {
    size_t bytes = source_read(self->source, self->window + self->end, WINDOW_BYTES - self->end);
    self->end += bytes;
    self->drained = !bytes;
  }
}

static void pass(scanner *self, size_t bytes) {
  const char *end = self->window + self->start + bytes;
  for (const char *each = end - bytes; (each = memchr(each, '\n', (size_t)(end - each))); each++)
    self->line++;
  self->start += bytes;
}

/* The next character that is not a space, or EOF. */
static int peek(scanner *self) {
  for (;; pass(self, 1)) {
    fill(self);
    if (!unread(self))
      return EOF;
    unsigned char next = (unsigned char)self->window[self->start];
    if (next != ' ' && next != '\t' && next != '\r' && next != '\n')
      return next;
  }
}

void scanner_fail(const scanner *self, const char *format, ...) {
  char entry[32] = "", line[32] = "", reason[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  if (self->entry)
    snprintf(entry, sizeof entry, ", entry %lld", self->entry);
  if (!self->is_binary)
    snprintf(line, sizeof line, ", line %lld", self->line);
  /* Damage to the compressed data shows as bad JSON before zlib reports it. */
  const char *fault = source_fault(self->source);
  fail("%s%s%s: %s", self->file, entry, line, fault ? fault : reason);
}

static bool starts_with(const scanner *self, const char *bytes) {
  return unread(self) >= strlen(bytes) && !memcmp(self->window + self->start, bytes, strlen(bytes));
}

scanner scanner_open(source *source, const char *file) {
  scanner self = {.source = source, .file = file, .window = allocate(WINDOW_BYTES, 1), .line = 1};
  fill(&self);
  if (starts_with(&self, "\xef\xbb\xbf"))
    pass(&self, 3);
  if (starts_with(&self, "\xff\xfe") || starts_with(&self, "\xfe\xff"))
    scanner_fail(&self, "the file is in UTF-16; save it as UTF-8");
  if (starts_with(&self, "\x1f\x8b"))
    scanner_fail(&self, "the file is packed twice; unpack the outer one with tar -xf or gunzip");
  for (size_t i = 0; i < MIN(self.end, 64); i++)
    self.is_binary |= iscntrl((unsigned char)self.window[i]) && !isspace((unsigned char)self.window[i]);
  if (!self.is_binary && peek(&self) == EOF)
    scanner_fail(&self, "the file is empty");
  return self;
}

void scanner_close(scanner *self) {
  if (self->is_binary && unread(self))
    scanner_fail(self, "the trace is cut off, or the entry is longer than the limit of %d MiB", MOST_ENTRY_MIB);
  if (peek(self) != EOF)
    scanner_fail(self, "more text follows the end of the trace");
  free(self->window);
}

bool scanner_take(scanner *self, char wanted) {
  bool found = peek(self) == wanted;
  pass(self, found);
  return found;
}

bool scanner_has_item(scanner *self, char closing, bool is_first) {
  if (scanner_take(self, closing))
    return false;
  if (peek(self) == EOF)
    scanner_fail(self, "the trace is cut off");
  if (!is_first && !scanner_take(self, ','))
    scanner_fail(self, "bad JSON: ',' or '%c' expected", closing);
  return true;
}

json_t *scanner_value(scanner *self, size_t jansson_flags) {
  peek(self);
  json_error_t error;
  size_t offered = MIN(unread(self), MOST_ENTRY_BYTES);
  json_t *value =
      json_loadb(self->window + self->start, offered,
                 jansson_flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &error);
  bool used_all = (size_t)error.position == offered;
  if (!value && used_all && offered < unread(self))
    scanner_fail(self, "the entry is longer than the limit of %d MiB", MOST_ENTRY_MIB);
  pass(self, (size_t)error.position);
  if (value)
    return value;
  if (json_error_code(&error) == json_error_stack_overflow)
    scanner_fail(self, "the entry is nested too deeply");
  /* Jansson reports a number or word that is cut off as an invalid one. */
  bool is_cut_off = json_error_code(&error) == json_error_premature_end_of_input ||
                    (used_all && !strchr("]}", self->window[self->start - 1]));
  scanner_fail(self, "%s: %s", is_cut_off ? "the trace is cut off" : "bad JSON", error.text);
}

/* Of the object that comes next, by its braces alone; 0 if it does not end within an entry's size. */
static size_t object_length(const scanner *self) {
  const char *text = self->window + self->start;
  size_t most = MIN(unread(self), MOST_ENTRY_BYTES), depth = 0;
  for (size_t i = 0; i < most; i++) {
    if (text[i] == '"')
      for (i++; i < most && text[i] != '"'; i++)
        i += text[i] == '\\';
    else if (text[i] == '{')
      depth++;
    else if (text[i] == '}' && !--depth)
      return i + 1;
  }
  return 0;
}

/* Nearly all of a trace is computation, which need not be parsed. Damage there hides no call: whatever stretch holds
 * one of the words goes to Jansson. */
json_t *scanner_entry_with(scanner *self, const char *const *words) {
  while (scanner_has_item(self, ']', !self->entry)) {
    self->entry++;
    size_t length = peek(self) == '{' ? object_length(self) : 0;
    const char *const *word = words;
    while (length && *word && !memmem(self->window + self->start, length, *word, strlen(*word)))
      word++;
    if (*word)
      return scanner_value(self, JSON_ALLOW_NUL);
    pass(self, length);
  }
  self->entry = 0;
  return NULL;
}

const uint8_t *scanner_message(scanner *self, size_t *length) {
  enum { MOST_PREFIX_BYTES = 4 };
  fill(self);
  const uint8_t *bytes = (const uint8_t *)self->window + self->start;
  *length = 0;
  /* The length has seven bits in each byte, the lowest first, and the eighth says that more follow. */
  for (size_t i = 0; i < MIN(unread(self), MOST_PREFIX_BYTES); i++) {
    *length |= (size_t)(bytes[i] & 0x7f) << 7 * i;
    if (bytes[i] & 0x80)
      continue;
    if (i + 1 + *length > MIN(unread(self), MOST_ENTRY_BYTES))
      break;
    self->start += i + 1 + *length;
    return bytes + i + 1;
  }
  return NULL;
}
