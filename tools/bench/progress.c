/* Draws and erases the line of progress. */
#include "bench/progress.h"

#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

enum { USUAL_COLUMNS = 80 };

static const double least_interval = 0.1;

/* Only stderr tells whether somebody watches: Open MPI gives a rank a terminal as stdout even if its own is a pipe.
 * The line still goes to stdout if it can, since a launcher keeps the order within a stream but not between the two. */
progress progress_open(void) {
  const char *kind = getenv("TERM");
  if (!isatty(STDERR_FILENO) || (kind && !strcmp(kind, "dumb")))
    return (progress){0};
  return (progress){.terminal = isatty(STDOUT_FILENO) ? stdout : stderr};
}

void progress_show(progress *self, size_t done, size_t total, const char *text) {
  if (!self->terminal || (self->shown && now() < self->last_time + least_interval))
    return;
  struct winsize size = {0};
  ioctl(fileno(self->terminal), TIOCGWINSZ, &size);
  /* A line that wraps could not be erased. */
  char line[256];
  snprintf(line, MIN(sizeof line, size.ws_col ? size.ws_col : USUAL_COLUMNS), "[%zu/%zu] %s", done + 1, total, text);
  fprintf(self->terminal, ERASE_LINE "%s", line);
  fflush(self->terminal);
  self->shown = true;
  self->last_time = now();
}

void progress_clear(progress *self) {
  if (self->shown)
    fputs(ERASE_LINE, self->terminal);
  self->shown = false;
}
