/* Walks the outer array or object of a JSON file, or the messages of a protobuf file, so that only one entry is in
 * memory at a time. */
#ifndef PLAIT_TOOLS_REPLAY_SCANNER_H
#define PLAIT_TOOLS_REPLAY_SCANNER_H

#include "bench/replay/source.h"
#include "cli/json.h"

#include <stdint.h>

/* Its functions fail the command at a fault, and name the file, the entry and the line. */
typedef struct scanner {
  source *source;
  const char *file;
  char *window;
  size_t start, end; /* of what is unread */
  bool drained;
  bool is_binary; /* it starts with bytes that JSON cannot hold */
  long long line;
  long long entry; /* the reader sets it; 0 outside the list of entries */
} scanner;

scanner scanner_open(source *source, const char *file);

/* Nothing may follow. */
void scanner_close(scanner *self);

/* Passes the next character if it is this one. */
bool scanner_take(scanner *self, char wanted);

/* Passes the comma before an item and returns true, or passes the closing bracket. */
bool scanner_has_item(scanner *self, char closing, bool is_first);

/* The caller owns the value. All its numbers are reals, since PyTorch writes some that no json_int_t holds. */
json_t *scanner_value(scanner *self, size_t jansson_flags);

/* Within a list, the next entry that may hold one of the words, which end with NULL. It counts the entries, and gives
 * NULL after the closing bracket. */
json_t *scanner_entry_with(scanner *self, const char *const *words);

/* The next message of a binary file, where each follows its length. It lasts until the next call. NULL if no whole
 * message of at most an entry's size follows. */
const uint8_t *scanner_message(scanner *self, size_t *length);

__attribute__((format(printf, 2, 3))) noreturn void scanner_fail(const scanner *self, const char *format, ...);

#endif
