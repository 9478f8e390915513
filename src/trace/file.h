/* A trace's file, to which any number of ranks and jobs append. It is a JSON array with one event on each line. The
 * closing bracket comes after the last newline. */
#ifndef PLAIT_TRACE_FILE_H
#define PLAIT_TRACE_FILE_H

#include "base/buffer.h"

#include <plait/status.h>

typedef struct trace_file {
  char *path;
  int descriptor;
} trace_file;

/* Shares the file if another rank or job has it open. A finished trace is renamed, and a new file takes its place. */
plait_status trace_file_open(trace_file *file, const char *path, size_t length);

/* Writes whole lines, each of which begins with a comma, and empties the buffer. The file gets all of them or none. */
plait_status trace_file_append(const trace_file *file, byte_buffer *lines);

void trace_file_close(trace_file *file); /* also after trace_file_open has failed */

#endif
