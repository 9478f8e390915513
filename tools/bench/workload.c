/* Places a layout's calls in buffers, and makes them. */
#include "bench/workload.h"

#include "cli/cli.h"

#include <stdlib.h>
#include <sys/param.h>

enum { CALL_STRIDE = 1021 };

workload workload_create(const request *request, plait_group *group, int world_rank) {
  return (workload){.group = group,
                    .place = place_open(request->device, request->memory, world_rank, 0),
                    .layout = layout_create(plait_size(group))};
}

static void free_buffers(workload *self) {
  for (size_t i = 0; self->room && i < LENGTH(self->buffers); i++)
    place_free(&self->place, self->buffers[i]);
}

void workload_destroy(workload *self) {
  free_buffers(self);
  place_close(&self->place);
  pattern_destroy(&self->pattern);
  layout_destroy(&self->layout);
  free(self->calls);
  free(self->works);
}

size_t workload_calls(const workload *self) { return (size_t)self->point.batches * (size_t)self->point.fused; }

static void make_room(workload *self, size_t call_bytes) {
  place_reserve(&self->place, call_bytes);
  if (call_bytes * workload_calls(self) > self->room) {
    free_buffers(self);
    self->room = call_bytes * workload_calls(self);
    for (size_t i = 0; i < LENGTH(self->buffers); i++)
      self->buffers[i] = place_allocate(&self->place, self->room);
  }
  free(self->calls);
  free(self->works);
  self->calls = allocate(workload_calls(self), sizeof *self->calls);
  self->works = allocate((size_t)self->point.batches, sizeof(plait_work *));
}

static void choose_pattern(workload *self, plait_dtype dtype, plait_op op) {
  if (self->pattern.input && self->pattern.dtype == dtype && self->pattern.op == op)
    return;
  pattern_destroy(&self->pattern);
  self->pattern = pattern_create(dtype, op, plait_rank(self->group), plait_size(self->group), self->seed,
                                 plait_group_wire_format(self->group));
}

void workload_shape(workload *self, const point *point, bool in_place) {
  const collective *collective = point->collective;
  const layout *layout = &self->layout;
  size_t element = plait_dtype_size(point->dtype);
  self->point = *point;
  choose_pattern(self, point->dtype, collective->reduces ? point->op : NO_OP);
  pattern_set_prefix(&self->pattern, collective->scan ? plait_rank(self->group) + (collective->scan == INCLUSIVE)
                                                      : plait_size(self->group));
  layout_fill(&self->layout, collective, &point->routes, self->group, collective->no_data ? 0 : point->bytes / element);
  self->bytes = layout->total * element;
  size_t late = (size_t)point->unaligned * element;
  size_t stride = roundup(MAX(late + MAX(layout->in_count, layout->out_count) * element, 1), PLACE_ALIGNMENT);
  make_room(self, stride);

  bool is_root = plait_rank(self->group) == point->routes.root;
  bool in_blocks = collective->in & PER_RANK, out_blocks = collective->out & PER_RANK;
  for (size_t i = 0; i < workload_calls(self); i++) {
    unsigned char *in = self->buffers[0] + i * stride + late, *out = self->buffers[1] + i * stride + late;
    if ((in_place && collective_works_in_place(collective)) || (collective->one_buffer && is_root)) {
      out = in + (in_blocks && !out_blocks ? layout->own_offset * element : 0);
      in += out_blocks && !in_blocks ? layout->own_offset * element : 0;
    }
    self->calls[i] = (call){.group = self->group,
                            .in = is_root || !(collective->in & ROOT_ONLY) ? in : NULL,
                            .out = is_root || !(collective->out & ROOT_ONLY) ? out : NULL,
                            .count = layout->count,
                            .dtype = point->dtype,
                            .op = self->pattern.op,
                            .root = point->routes.root,
                            .layout = layout};
  }
}

static bool is_idle(const workload *self) { return !self->layout.blocks && !self->layout.target_count; }

bool workload_is_timed(const workload *self) { return !self->background && !is_idle(self); }

static size_t first_position(const workload *self, size_t call) {
  return (self->iteration * workload_calls(self) + call) * CALL_STRIDE;
}

void workload_rewrite(workload *self) {
  self->iteration++;
  for (size_t i = 0; i < workload_calls(self); i++) {
    void *in = self->calls[i].in;
    if (!in)
      continue;
    pattern_write(&self->pattern, place_write_buffer(&self->place, in), self->layout.in_count, first_position(self, i));
    place_publish(&self->place, in, self->layout.in_count * self->pattern.element);
  }
}

static void start_round(const point *point, const call *calls, int round, plait_work **work) {
  require(plait_batch_begin());
  for (int i = 0; i < point->fused; i++) {
    call call = calls[i];
    call.round = round;
    require(point->collective->start(&call, NULL));
  }
  require(plait_batch_end(work));
}

/* Each round waits for the one before it: the thread does for blocking calls, and its stream for the others. */
static void start_rounds(const point *point, const call *calls, plait_work **work) {
  int last = collective_rounds(point->collective, plait_size(calls->group)) - 1;
  for (int round = 0; round < last; round++) {
    plait_work *earlier = NULL;
    start_round(point, calls, round, work ? &earlier : NULL);
    if (earlier)
      require(plait_stream_wait_work(plait_stream_current(), earlier));
    plait_work_release(earlier);
  }
  start_round(point, calls, last, work);
}

void workload_start_batch(const workload *self, int batch, plait_work **work) {
  const point *point = &self->point;
  const call *calls = self->calls + (size_t)batch * (size_t)point->fused;
  bool is_one_call = point->collective->sends ? self->layout.blocks + self->layout.target_count == 1
                                              : !point->collective->is_hypercube;
  if (is_idle(self))
    return;
  place_enter(&self->place);
  if (point->fused == 1 && is_one_call)
    require(point->collective->start(calls, work));
  else
    start_rounds(point, calls, work);
  place_leave(&self->place);
}

void workload_start(workload *self, bool blocking) {
  for (int i = 0; i < self->point.batches; i++)
    workload_start_batch(self, i, blocking ? NULL : &self->works[i]);
}

void workload_wait(workload *self) { place_wait(&self->place, self->works, (size_t)self->point.batches); }

size_t workload_count_wrong(const workload *self) {
  const layout *layout = &self->layout;
  size_t wrong = 0;
  for (size_t i = 0; i < workload_calls(self); i++) {
    const char *out = self->calls[i].out;
    for (int block = 0; out && block < layout->blocks; block++) {
      size_t count = layout->out_counts[block], bytes = count * self->pattern.element;
      wrong += pattern_count_wrong(&self->pattern, place_read(&self->place, out, bytes), count,
                                   first_position(self, i) + layout->positions[block], layout->sources[block]);
      out += bytes;
    }
  }
  return wrong;
}
