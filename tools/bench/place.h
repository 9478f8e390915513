/* Whether a workload's buffers are on the host or on a GPU, and how the host reads, writes and waits for them. */
#ifndef PLAIT_TOOLS_PLACE_H
#define PLAIT_TOOLS_PLACE_H

#include <plait.h>

#define MEMORY_WORDS "ordinary|plait"
enum { MEMORY_ORDINARY, MEMORY_PLAIT };

#define DEVICE_WORDS "cpu|cuda"
enum { DEVICE_CPU, DEVICE_CUDA };

typedef struct place {
  int memory;
  plait_stream *host_stream; /* NULL for the thread's own */
  /* All NULL on the host. */
  plait_stream *stream; /* adopts handle */
  void *handle;
  void *events[2]; /* the timer's start and end, once it is used */
  void *mirror;    /* host memory for one call's buffer */
  size_t mirror_bytes;
} place;

/* The GPU of a rank, as the driver names it. Ranks take the visible devices in turn. */
int place_device(int rank);

/* Makes them take only these. */
void place_use_devices(int first, int count);

/* most_bytes is the most that is read or written at once. */
place place_open(int device, int memory, int rank, size_t most_bytes);
void place_close(place *self);

/* Raises most_bytes. */
void place_reserve(place *self, size_t most_bytes);

/* Gives a place on the host a stream of its own, as one on a device has. */
void place_separate(place *self);

/* bytes is a multiple of PLACE_ALIGNMENT. */
enum { PLACE_ALIGNMENT = 64 };
void *place_allocate(const place *self, size_t bytes);
void place_free(const place *self, void *buffer);

/* Where the host writes what is meant for buffer. It is there once place_publish has returned. */
void *place_write_buffer(const place *self, void *buffer);
void place_publish(const place *self, void *buffer, size_t bytes);

/* The buffer's bytes in host memory, until the next use of this place. */
const void *place_read(const place *self, const void *buffer, size_t bytes);

/* Between these two, the thread's calls take this place's stream and buffers. */
void place_enter(const place *self);
void place_leave(const place *self);

/* Waits for calls, and clears their handles. These are all NULL if the calls were made without. */
void place_wait(const place *self, plait_work **works, size_t count);

/* On a device: the seconds by its own clock for the calls between these two, whose handles are as above. */
void place_start_timer(place *self);
double place_stop_timer(const place *self, plait_work *const *works, size_t count);

/* Waits for calls that were made without a work handle. On a device they have only been queued. */
void place_synchronize(const place *self);

#endif
