/* The formats of traces, and the files that hold them. Any fault fails the command. */
#ifndef PLAIT_TOOLS_REPLAY_READERS_H
#define PLAIT_TOOLS_REPLAY_READERS_H

#include "bench/replay/scanner.h"
#include "bench/replay/trace.h"

/* Tells the format from the content. */
void read_trace(source *source, trace *trace);

/* It starts after the file's opening bracket. */
void read_basic_trace(scanner *scanner, trace *trace);

/* False if the file does not start as Chakra's do. */
bool read_chakra_trace(scanner *scanner, trace *trace);

typedef ARRAY(trace) trace_set;

/* Of a file, a folder or an archive: one trace, or those of ranks 0, 1 and so on. */
trace_set read_traces(const char *path);

/* Whether read_traces would read this file, once it has been written. */
bool counts_as_trace(const char *path, const char *file);

#endif
