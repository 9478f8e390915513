/* Collects events in one buffer while the trace's thread writes those in the other. Events that find the buffer full
 * are only counted, so that no call waits for a disk. */
#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/process.h"
#include "base/semaphore.h"
#include "base/settings.h"
#include "trace/file.h"
#include "trace/timeline.h"

#define WRITING_INTERVAL 0.1
#define SHORTEST_WAIT 50e-6
#define EXIT_SECONDS 1.0
#define SUFFIX ".json"

enum { BUFFER_BYTES = 4 << 20, WAKE_BYTES = BUFFER_BYTES / 8, APPEND_BYTES = 256 << 10 };

typedef struct event_buffer {
  char *events;
  size_t length;
  uint64_t left_out;
} event_buffer;

struct trace {
  /* Under the process lock. */
  list node;
  event_buffer filling;
  bool closing;

  semaphore wake;
  pthread_t thread;
  bool started;
  unsigned generation; /* of the process that has the thread */

  /* Only the trace's thread changes these, and the first under the process lock. */
  event_buffer writing;
  trace_file file;
  timeline timeline;
  plait_status status;
  text error;
};

static list traces = {&traces, &traces};
static atomic_bool has_traced;

plait_status trace_check_path(const char *path) {
  size_t length = path ? strlen(path) : 0, suffix = strlen(SUFFIX);
  path = settings_trim(path, &length);
  if (length == 0 || (length >= suffix && text_means(path + length - suffix, suffix, SUFFIX)))
    return PLAIT_OK;
  return error_set(PLAIT_ERROR_SETTING, "PLAIT_TRACE: \"%.*s\" is not the name of a file that ends in " SUFFIX,
                   (int)(length < 200 ? length : 200), path);
}

static void destroy(trace *trace) {
  trace_file_close(&trace->file);
  timeline_clear(&trace->timeline);
  free(trace->filling.events);
  free(trace->writing.events);
  free(trace);
}

plait_status trace_open(const char *path, trace **opened) {
  *opened = NULL;
  if (!settings_unless_blank(path))
    return PLAIT_OK;
  trace *trace = malloc(sizeof *trace);
  if (!trace)
    return error_no_memory();
  *trace = (struct trace){.filling.events = malloc(BUFFER_BYTES), .writing.events = malloc(BUFFER_BYTES)};
  size_t length = strlen(path);
  path = settings_trim(path, &length);
  plait_status status = trace_file_open(&trace->file, path, length);
  if (!status && (!trace->filling.events || !trace->writing.events))
    status = error_no_memory();
  if (status)
    destroy(trace);
  else
    *opened = trace;
  return status;
}

static plait_status write_events(trace *trace, double taken) {
  const event_buffer *buffer = &trace->writing;
  timeline *timeline = &trace->timeline;
  for (size_t offset = 0; offset < buffer->length;) {
    const trace_event *next = (const trace_event *)(void *)(buffer->events + offset);
    offset += next->length;
    timeline_add(timeline, next);
    plait_status status =
        timeline->lines.length >= APPEND_BYTES ? trace_file_append(&trace->file, &timeline->lines) : PLAIT_OK;
    if (status)
      return status;
  }
  if (buffer->left_out)
    timeline_add_loss(timeline, buffer->left_out, taken);
  return trace_file_append(&trace->file, &timeline->lines);
}

static void *run_writer(void *argument) {
  trace *trace = argument;
  for (bool last = false; !last;) {
    process_lock();
    event_buffer full = trace->filling;
    trace->filling = (event_buffer){trace->writing.events, 0, 0};
    trace->writing = full;
    last = trace->closing;
    process_unlock();
    if ((trace->status = write_events(trace, clock_now()))) {
      text_add(&trace->error, "%s", plait_last_error());
      log_warn("tracing has stopped: %s", trace->error.chars);
      break;
    }
    semaphore_wait(&trace->wake, last ? 0 : clock_now() + WRITING_INTERVAL);
  }
  return NULL;
}

plait_status trace_start(trace *trace, uint64_t job, int rank, const char *label) {
  timeline_begin(&trace->timeline, job, rank, label);
  plait_status status = thread_start(&trace->thread, "plait-trace", run_writer, trace);
  if (status)
    return status;
  trace->started = true;
  has_traced = true;
  trace->generation = process_generation;
  log_info("tracing to \"%s\", so small blocking calls do not take the fast path", trace->file.path);
  process_lock();
  list_append(&traces, &trace->node);
  process_unlock();
  return PLAIT_OK;
}

plait_status trace_close(trace *trace) {
  if (!trace)
    return PLAIT_OK;
  if (trace->started) {
    process_lock();
    list_remove(&trace->node);
    trace->closing = true;
    process_unlock();
    semaphore_post(&trace->wake);
    pthread_join(trace->thread, NULL);
  }
  plait_status status = trace->status ? error_set(trace->status, "%s", trace->error.chars) : PLAIT_OK;
  destroy(trace);
  return status;
}

/* Wakes the threads that have events to write, and tells whether there are any. */
static bool hurry_writers(void) {
  bool has_events = false;
  process_lock();
  list_each (node, &traces) {
    trace *next = container_of(node, trace, node);
    if (next->generation == process_generation && (next->filling.length || next->writing.length)) {
      semaphore_post(&next->wake);
      has_events = true;
    }
  }
  process_unlock();
  return has_events;
}

/* A program often exits without finalising when a call has failed, and that call is what its trace is read for. */
__attribute__((destructor)) static void write_before_exit(void) {
  if (!has_traced)
    return;
  for (double deadline = clock_now() + EXIT_SECONDS; hurry_writers() && clock_now() < deadline;)
    nanosleep(&(struct timespec){0, 1000000}, NULL);
}

static void store_event(trace *trace, const trace_event *head, const char *name, const char *cause) {
  size_t name_bytes = strlen(name) + 1, cause_bytes = strlen(cause) + 1, unit = _Alignof(trace_event);
  size_t length = (sizeof *head + name_bytes + cause_bytes + unit - 1) / unit * unit;
  process_lock();
  event_buffer *buffer = &trace->filling;
  if (buffer->length + length > BUFFER_BYTES) {
    buffer->left_out++;
  } else {
    trace_event *kept = memcpy(buffer->events + buffer->length, head, sizeof *head);
    kept->length = length;
    memcpy(kept->texts, name, name_bytes);
    memcpy(kept->texts + name_bytes, cause, cause_bytes);
    if (buffer->length < WAKE_BYTES && buffer->length + length >= WAKE_BYTES)
      semaphore_post(&trace->wake);
    buffer->length += length;
  }
  process_unlock();
}

void trace_call_begin(trace_call *call, stream_name stream) { *call = (trace_call){stream, .made = clock_now()}; }

void trace_call_activate(trace_call *call, uint64_t job_tiles) {
  call->activated = clock_now();
  call->tiles_before = job_tiles;
}

void trace_call_end(trace *trace, const trace_call *call, const call_args *args, const trace_group *group,
                    uint64_t number, plait_status status, uint64_t job_tiles) {
  size_t elements = args->input.total > args->output.total ? args->input.total : args->output.total;
  trace_event event = {.status = status,
                       .timing = *call,
                       .ended = clock_now(),
                       .kind = args->kind,
                       .high_priority = group->high_priority,
                       .call = args->call,
                       .tag = args->tag,
                       .group = group->id,
                       .number = number,
                       .bytes = elements * dtype_bytes[args->call.dtype],
                       .algorithm = args->plan ? args->plan->algorithm : NULL};
  if (call->activated == 0)
    event.timing.activated = event.ended;
  else
    event.other_tiles = job_tiles - call->tiles_before - call->tiles;
  store_event(trace, &event, group->name, group->failure);
}

void trace_wait(trace *trace, const plait_wait_reason *reason, double began, double ended) {
  if (reason->seconds >= SHORTEST_WAIT)
    store_event(trace, &(trace_event){.what = EVENT_WAIT, .timing.made = began, .ended = ended, .wait = *reason}, "",
                "");
}

void trace_function(stream_name stream, double began, plait_status status) {
  trace_event event = {
      .what = EVENT_FUNCTION, .status = status, .timing = {stream, .made = began}, .ended = clock_now()};
  process_lock();
  list_each (node, &traces)
    store_event(container_of(node, trace, node), &event, "", "");
  process_unlock();
}
