/* One rank's part of the timeline that PLAIT_TRACE asks for. The thread that ends a call only stores an event in
 * memory. The trace's own thread turns the events into JSON and writes them. docs/tracing.md describes the result. */
#ifndef PLAIT_TRACE_TRACE_H
#define PLAIT_TRACE_TRACE_H

#include "plan/call.h"

#include <plait/waiting.h>

typedef struct trace trace;

typedef struct stream_name {
  uint64_t number; /* or the device's handle */
  bool on_device;
} stream_name;

/* What a call keeps for the trace. The times are set only if its job is traced. */
typedef struct trace_call {
  stream_name stream;
  double made, activated; /* the second is 0 until the call is free to start */
  uint64_t tiles_before;  /* the tiles that all of the job's calls had handled by then */
  uint64_t tiles;         /* the tiles that this call has handled */
  bool is_direct;         /* it has gone from GPU to GPU */
} trace_call;

typedef struct trace_group {
  uint64_t id;
  const char *name, *failure; /* failure is "" unless the call has failed */
  bool high_priority;
} trace_group;

plait_status trace_check_path(const char *path);

/* Gives no trace if the path is NULL or blank. All ranks must have opened the trace before any starts it, or a late
 * rank could take it for a finished one. */
plait_status trace_open(const char *path, trace **opened);
plait_status trace_start(trace *trace, uint64_t job, int rank, const char *label);

/* Writes the rest, and fails if any of the trace could not be written. trace may be NULL. */
plait_status trace_close(trace *trace);

/* job_tiles is the count of tiles that all of the job's calls have handled so far. */
void trace_call_begin(trace_call *call, stream_name stream);
void trace_call_activate(trace_call *call, uint64_t job_tiles);
void trace_call_end(trace *trace, const trace_call *call, const call_args *args, const trace_group *group,
                    uint64_t number, plait_status status, uint64_t job_tiles);

/* A stretch of waiting. */
void trace_wait(trace *trace, const plait_wait_reason *reason, double began, double ended);

/* Streams belong to no job, so a user's function that has just returned goes into all traces of the process. */
void trace_function(stream_name stream, double began, plait_status status);

#endif
