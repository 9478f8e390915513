/* What all subcommands share: messages, exit statuses, words as people type them, and the clock. */
#ifndef PLAIT_TOOLS_CLI_H
#define PLAIT_TOOLS_CLI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdnoreturn.h>

#define LENGTH(array) (sizeof(array) / sizeof(array)[0])
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

enum { STATUS_FAILURE = 1, STATUS_USAGE = 2 };

/* The running subcommand, or "" before one is chosen. */
extern const char *command_name;

/* Each writes one line to stderr, after the command's name. fail exits with STATUS_FAILURE, refuse with STATUS_USAGE.
 */
PRINTF_LIKE void complain(const char *format, ...);
PRINTF_LIKE noreturn void fail(const char *format, ...);
PRINTF_LIKE noreturn void refuse(const char *format, ...);

/* Zeroed memory for count items. Fails the command if there is none. */
__attribute__((returns_nonnull)) void *allocate(size_t count, size_t size);

/* Makes room for one more item in an array of count items that only this function has allocated. */
__attribute__((returns_nonnull)) void *grow(void *items, size_t count, size_t size);

/* Whether two words are equal apart from letter case, spaces, hyphens and underscores. */
bool same_word(const char *left, const char *right);

/* The words of both lists, in an array that the caller frees. All three end in NULL. */
char **with_words(char *const *first, char *const *rest);

/* Seconds on the monotonic clock. */
double now(void);

#endif
