/* Host memory of either kind, or a CUDA device's memory with a stream of its own. */
#include "bench/place.h"

#include "bench/collective.h"
#include "cli/cli.h"
#include "cli/cuda.h"

#include <stdlib.h>
#include <string.h>

int place_device(int rank) {
  int count, chosen;
  require(cuda_open(&count));
  CUDA(cuDeviceGet, &chosen, rank % count);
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

void place_synchronize(const place *self) {
  if (self->stream)
    require(plait_stream_synchronize(self->stream));
}
