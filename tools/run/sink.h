/* One of the launcher's output streams, on which no line holds the text of two writers. */
#ifndef PLAIT_TOOLS_SINK_H
#define PLAIT_TOOLS_SINK_H

#include <stdbool.h>
#include <stddef.h>

typedef struct sink {
  int descriptor;
  bool terminal;
  int error;          /* of the first write that failed; later text is dropped */
  const void *writer; /* whose line is unfinished, or NULL */
  bool after_return;  /* that line ends in \r so far */
  size_t buffered;
  char buffer[1 << 16];
} sink;

/* Writes text, with prefix before each line and after each \r. Another writer's unfinished line is ended first. */
void sink_write(sink *sink, const void *writer, const char *prefix, const char *text, size_t length);

void sink_end_line(sink *sink);

#endif
