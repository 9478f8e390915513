/* Host memory of either kind, or a CUDA device's memory with a stream of its own. */
#include "bench/place.h"

#include "bench/collective.h"
#include "cli/cli.h"
#include "cli/cuda.h"

#include <stdlib.h>
#include <string.h>

static int first_device, device_count; /* 0 for all */

void place_use_devices(int first, int count) {
  first_device = first;
  device_count = count;
}

int place_device(int rank) {
  int count, chosen;
  require(cuda_open(&count));
  if (first_device + device_count > count)
    refuse("NCCL_TESTS_DEVICE asks for GPUs up to number %d, and %d are visible", first_device + device_count - 1,
           count);
  CUDA(cuDeviceGet, &chosen, first_device + rank % (device_count ? device_count : count));
  return chosen;
}

place place_open(int device, int memory, int rank, size_t most_bytes) {
  place self = {.memory = memory};
  if (device == DEVICE_CPU)
    return self;
  int chosen = place_device(rank);
  void *context;
  CUDA(cuDevicePrimaryCtxRetain, &context, chosen);
  CUDA(cuCtxSetCurrent, context);
  CUDA(cuStreamCreate, &self.handle, CUDA_STREAM_NON_BLOCKING);
  require(plait_stream_adopt(PLAIT_DEVICE_CUDA, self.handle, &self.stream));
  place_reserve(&self, most_bytes);
  return self;
}

void place_reserve(place *self, size_t most_bytes) {
  if (!self->stream || most_bytes < self->mirror_bytes)
    return;
  free(self->mirror);
  self->mirror_bytes = most_bytes + 1;
  self->mirror = allocate(self->mirror_bytes, 1);
}

void place_separate(place *self) {
  if (!self->stream)
    require(plait_stream_create(&self->host_stream));
}

void place_close(place *self) {
  plait_stream_destroy(self->host_stream);
  if (!self->stream)
    return;
  for (size_t i = 0; i < LENGTH(self->events) && self->events[i]; i++)
    CUDA(cuEventDestroy, self->events[i]);
  plait_stream_destroy(self->stream);
  CUDA(cuStreamDestroy, self->handle);
  free(self->mirror);
}

void *place_allocate(const place *self, size_t bytes) {
  void *buffer = NULL;
  if (self->stream) {
    CUDA(cuMemAlloc, &buffer, bytes);
    return buffer;
  }
  if (self->memory == MEMORY_PLAIT)
    require(plait_alloc(bytes, &buffer));
  else
    buffer = aligned_alloc(PLACE_ALIGNMENT, bytes);
  if (!buffer)
    fail("out of memory for a buffer of %zu bytes", bytes);
  /* Page faults are no part of a call's time. */
  return memset(buffer, 0xff, bytes);
}

void place_free(const place *self, void *buffer) {
  if (self->stream)
    CUDA(cuMemFree, buffer);
  else if (self->memory == MEMORY_PLAIT)
    require(plait_free(buffer));
  else
    free(buffer);
}

void *place_write_buffer(const place *self, void *buffer) { return self->stream ? self->mirror : buffer; }

void place_publish(const place *self, void *buffer, size_t bytes) {
  if (!self->stream)
    return;
  CUDA(cuMemcpyHtoDAsync, buffer, self->mirror, bytes, self->handle);
  CUDA(cuStreamSynchronize, self->handle);
}

const void *place_read(const place *self, const void *buffer, size_t bytes) {
  if (!self->stream)
    return buffer;
  CUDA(cuMemcpyDtoHAsync, self->mirror, buffer, bytes, self->handle);
  CUDA(cuStreamSynchronize, self->handle);
  return self->mirror;
}

void place_enter(const place *self) {
  if (self->stream || self->host_stream)
    require(plait_stream_set_current(self->stream ? self->stream : self->host_stream));
}

void place_leave(const place *self) {
  if (self->stream || self->host_stream)
    require(plait_stream_set_current(NULL));
}

void place_start_timer(place *self) {
  for (size_t i = 0; i < LENGTH(self->events); i++)
    if (!self->events[i])
      CUDA(cuEventCreate, &self->events[i], 0);
  CUDA(cuEventRecord, self->events[0], self->handle);
}

double place_stop_timer(const place *self, plait_work *const *works, size_t count) {
  float milliseconds;
  for (size_t i = 0; i < count; i++)
    if (works[i])
      require(plait_stream_wait_work(self->stream, works[i]));
  CUDA(cuEventRecord, self->events[1], self->handle);
  CUDA(cuEventSynchronize, self->events[1]);
  CUDA(cuEventElapsedTime, &milliseconds, self->events[0], self->events[1]);
  return milliseconds / 1e3;
}

void place_wait(const place *self, plait_work **works, size_t count) {
  if (!*works)
    place_synchronize(self);
  for (size_t i = 0; i < count; i++)
    finish_work(&works[i]);
}

void place_synchronize(const place *self) {
  if (self->stream)
    require(plait_stream_synchronize(self->stream));
}
