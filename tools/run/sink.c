/* Prefixes lines, keeps writers apart and writes every byte. */
#include "run/sink.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static void flush(sink *sink) {
  for (size_t done = 0; done < sink->buffered && !sink->error;) {
    ssize_t written = write(sink->descriptor, sink->buffer + done, sink->buffered - done);
    if (written >= 0)
      done += (size_t)written;
    else if (errno == EAGAIN) /* whoever shares the stream may have made it non-blocking */
      poll(&(struct pollfd){.fd = sink->descriptor, .events = POLLOUT}, 1, -1);
    else if (errno != EINTR)
      sink->error = errno;
  }
  sink->buffered = 0;
}

static void append(sink *sink, const char *text, size_t length) {
  while (length) {
    size_t part = MIN(length, sizeof sink->buffer - sink->buffered);
    memcpy(sink->buffer + sink->buffered, text, part);
    sink->buffered += part;
    text += part;
    length -= part;
    if (length)
      flush(sink);
  }
}

void sink_end_line(sink *sink) {
  if (!sink->writer)
    return;
  append(sink, "\n", 1);
  flush(sink);
  sink->writer = NULL;
}

void sink_write(sink *sink, const void *writer, const char *prefix, const char *text, size_t length) {
  if (length && sink->writer != writer)
    sink_end_line(sink);
  for (const char *end = text + length; text < end;) {
    if (*text != '\r' && (!sink->writer || (sink->after_return && *text != '\n')))
      append(sink, prefix, strlen(prefix));
    const char *last = text;
    while (last + 1 < end && *last != '\n' && *last != '\r')
      last++;
    append(sink, text, (size_t)(last + 1 - text));
    sink->writer = *last == '\n' ? NULL : writer;
    sink->after_return = *last == '\r';
    text = last + 1;
  }
  flush(sink);
}
