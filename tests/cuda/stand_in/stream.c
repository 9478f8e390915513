/* Streams, the default ones among them, and events. */
#include "state.h"

typedef struct CUevent_st {
  object object;
  point mark;
  bool is_timed;
  double seconds; /* when its mark was reached */
} event;

typedef struct timed_mark {
  command command;
  event *recorded;
} timed_mark;

typedef struct point_wait {
  command command;
  point awaited;
} point_wait;

static stream *new_stream(bool blocking, int priority) {
  context *own = current_context();
  stream *made = new_object(sizeof *made, STREAM, own);
  made->queue = &own->queues[draw_below((uint64_t)own->queue_count)];
  made->blocking = blocking;
  made->priority = priority > 0 ? 0 : priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
  list_append(&own->streams, &made->in_context);
  return made;
}

static stream *default_stream(stream **place) {
  if (!default_streams_are_allowed())
    violation("a default stream is used that the caller did not pass in");
  if (!*place || (*place)->object.context != current_context()) {
    *place = new_stream(true, 0);
    measures[STAND_IN_HOLDINGS] -= (*place)->object.counted;
  }
  return *place;
}

stream *resolve_stream(CUstream handle) {
  static _Thread_local stream *per_thread[MOST_DEVICES];
  if (!handle || handle == CU_STREAM_LEGACY)
    return default_stream(&current_context()->legacy);
  if (handle == CU_STREAM_PER_THREAD)
    return default_stream(&per_thread[current_context()->device]);
  check_object(&handle->object, STREAM);
  return handle;
}

static void *command_on(stream *line, size_t bytes) {
  command *made = zeroed(bytes);
  made->stream = line;
  made->call = current_call();
  made->counted = !is_exempt();
  return made;
}

void *new_command(size_t bytes, CUstream handle) { return command_on(resolve_stream(handle), bytes); }

static point end_of(const stream *line) { return (point){line, line->submitted}; }

bool is_reached(point awaited) { return !awaited.stream || awaited.stream->finished >= awaited.commands; }

static CUresult result_at(point awaited) {
  check_safe_during_capture();
  CUresult fault = awaited.stream ? awaited.stream->object.context->fault : CUDA_SUCCESS;
  return fault != CUDA_SUCCESS ? fault : is_reached(awaited) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult await_point(point awaited) {
  while (!is_reached(awaited))
    await_progress();
  return result_at(awaited);
}

static bool point_wait_is_ready(command *work) { return is_reached(((point_wait *)work)->awaited); }

static command *new_point_wait(stream *line, point awaited) {
  point_wait *made = command_on(line, sizeof *made);
  made->command.is_ready = point_wait_is_ready;
  made->awaited = awaited;
  return &made->command;
}

/* The legacy stream and the blocking streams of its context wait for one another. */
static void follow_legacy_rules(stream *line) {
  const context *owner = line->object.context;
  if (!line->blocking || !owner->legacy)
    return;
  list waits;
  list_init(&waits);
  list_each (node, &owner->streams) {
    const stream *other = container_of(node, stream, in_context);
    bool linked = other->blocking && (line == owner->legacy) != (other == owner->legacy);
    if (linked && !is_reached(end_of(other)))
      list_append(&waits, &new_point_wait(line, end_of(other))->in_queue);
  }
  for (list *node; (node = list_take(&waits));)
    enqueue(container_of(node, command, in_queue));
}

point submit(command *work) {
  if (work->stream->capturing)
    violation("work goes into a graph, where it does not run now");
  follow_legacy_rules(work->stream);
  return enqueue(work);
}

static CUresult create_stream(CUstream *handle, unsigned flags, int priority) {
  if (flags & ~(unsigned)CU_STREAM_NON_BLOCKING)
    return CUDA_ERROR_INVALID_VALUE;
  *handle = new_stream(!flags, priority);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  return create_stream(handle, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
  ENTER(NEEDS_CONTEXT);
  return create_stream(handle, flags, priority);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  ENTER(NEEDS_CONTEXT);
  if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
    violation("a default stream is destroyed");
  end_object(&resolve_stream(handle)->object);
  if (is_reached(end_of(handle)))
    list_remove(&handle->in_context);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *owner) {
  ENTER(NEEDS_INIT);
  if ((uintptr_t)handle <= (uintptr_t)CU_STREAM_PER_THREAD && !current_context())
    return CUDA_ERROR_INVALID_CONTEXT;
  *owner = resolve_stream(handle)->object.context;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
  ENTER(NEEDS_CONTEXT);
  *priority = resolve_stream(handle)->priority;
  return CUDA_SUCCESS;
}

static point present_end(CUstream handle) {
  stream *line = resolve_stream(handle);
  if (line == line->object.context->legacy)
    follow_legacy_rules(line);
  return end_of(line);
}

CUresult cuStreamQuery(CUstream handle) {
  ENTER(NEEDS_CONTEXT);
  return result_at(present_end(handle));
}

CUresult cuStreamSynchronize(CUstream handle) {
  ENTER(NEEDS_CONTEXT);
  return await_point(present_end(handle));
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  check_object(&awaited->object, EVENT);
  if (flags)
    return CUDA_ERROR_INVALID_VALUE;
  submit(new_point_wait(resolve_stream(handle), awaited->mark));
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *made, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  if (flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
    violation("flags %#x are not modelled", flags);
  *made = new_object(sizeof(event), EVENT, current_context());
  (*made)->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent ended) {
  ENTER(NEEDS_CONTEXT);
  check_object(&ended->object, EVENT);
  end_object(&ended->object);
  return CUDA_SUCCESS;
}

static bool note_time(command *work) {
  ((timed_mark *)work)->recorded->seconds = seconds_now();
  return true;
}

CUresult cuEventRecord(CUevent recorded, CUstream handle) {
  ENTER(NEEDS_CONTEXT);
  check_object(&recorded->object, EVENT);
  if (recorded->object.context != resolve_stream(handle)->object.context)
    return CUDA_ERROR_INVALID_HANDLE;
  timed_mark *mark = new_command(sizeof *mark, handle);
  mark->command.is_ready = note_time;
  mark->recorded = recorded;
  recorded->mark = submit(&mark->command);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent asked) {
  ENTER(NEEDS_INIT);
  check_object(&asked->object, EVENT);
  return result_at(asked->mark);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  ENTER(NEEDS_CONTEXT);
  check_object(&start->object, EVENT);
  check_object(&end->object, EVENT);
  if (!start->is_timed || !end->is_timed || !start->mark.stream || !end->mark.stream)
    return CUDA_ERROR_INVALID_HANDLE;
  if (!is_reached(start->mark) || !is_reached(end->mark))
    return CUDA_ERROR_NOT_READY;
  *milliseconds = (float)((end->seconds - start->seconds) * 1e3);
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent awaited) {
  ENTER(NEEDS_CONTEXT);
  check_object(&awaited->object, EVENT);
  return await_point(awaited->mark);
}
