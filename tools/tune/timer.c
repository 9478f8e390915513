/* Makes calls as a program would: each on an input that was just written, and with its output read afterwards. */
#include "tune/timer.h"

#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILLING = 0x3c };

static void fill(const timer *self, char *buffer, size_t bytes) {
  memset(place_write_buffer(&self->place, buffer), FILLING, bytes);
  place_publish(&self->place, buffer, bytes);
}

/* Calls are staged until the direct path has been set up, which the first call starts. */
static void await_direct_path(timer *self, size_t bytes) {
  enum { MOST_CALLS = 1000 };
  for (int32_t calls = 0, is_direct = false; !is_direct; calls++) {
    place_enter(&self->place);
    require(plait_allreduce(self->world, self->in, self->out, bytes / sizeof(float), PLAIT_F32, PLAIT_SUM, NULL));
    place_synchronize(&self->place);
    place_leave(&self->place);
    require(plait_group_direct_status(self->world, PLAIT_DEVICE_CUDA));
    if (calls == MOST_CALLS)
      fail("no call has gone from GPU to GPU; PLAIT_LOG=info tells why");
    is_direct = plait_group_direct_calls(self->world) > 0;
    require(plait_allreduce(self->world, &is_direct, &is_direct, 1, PLAIT_I32, PLAIT_MIN, NULL));
  }
}

timer timer_open(plait_group *world, int device, size_t most_bytes) {
  timer self = {world, .place = place_open(device, MEMORY_ORDINARY, plait_rank(world), most_bytes)};
  fill(&self, self.in = place_allocate(&self.place, most_bytes), most_bytes);
  fill(&self, self.out = place_allocate(&self.place, most_bytes), most_bytes);
  if (device != DEVICE_CPU)
    await_direct_path(&self, most_bytes / 8);
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.name = "trial";
  require(plait_group_split(world, 0, 0, &options, &self.trial));
  self.started = now();
  return self;
}

void timer_close(timer *self) {
  require(plait_group_destroy(self->trial));
  place_free(&self->place, self->in);
  place_free(&self->place, self->out);
  place_close(&self->place);
}

static size_t side_bytes(const timer *self, timed_case tested, unsigned side) {
  return tested.bytes * (side & PER_RANK ? (size_t)plait_size(self->world) : 1);
}

size_t timer_total_bytes(const timer *self, timed_case tested) {
  return side_bytes(self, tested, tested.collective->in | tested.collective->out);
}

static config config_of(plait_group *group, timed_case tested) {
  config config;
  require(plait_group_choice(group, tested.collective->name, tested.bytes, &config.algorithm, &config.tile, NULL));
  return config;
}

config timer_default(const timer *self, timed_case tested) { return config_of(self->world, tested); }

/* Makes the trial group use the configuration, through a tuning table of one row. The row names exactly this group and
 * size, so the library refuses it if the algorithm does not apply. A tile of 0 prints as nothing. */
static plait_status force_config(timer *self, timed_case tested, config config) {
  char table[256];
  int hosts;
  require(plait_group_kind(self->trial, &hosts, NULL));
  snprintf(table, sizeof table, "plait tuning 1\n%s %d %d any %zu %s %.0zu\nend", tested.collective->name,
           plait_size(self->trial), hosts, tested.bytes, config.algorithm, config.tile);
  return plait_group_set_tuning(self->trial, table);
}

bool timer_accepts(timer *self, timed_case tested, config *config) {
  plait_status status = force_config(self, tested, *config);
  if (status == PLAIT_ERROR_SETTING)
    return false;
  require(status);
  struct config taken = config_of(self->trial, tested);
  config->tile = taken.tile;
  return !strcmp(taken.algorithm, config->algorithm);
}

static double time_call(timer *self, timed_case tested) {
  const collective *collective = tested.collective;
  bool is_root = plait_rank(self->trial) == 0;
  call call = {self->trial, self->in, self->out, tested.bytes / sizeof(float), PLAIT_F32, PLAIT_SUM, .root = 0};
  if (is_root || !(collective->in & ROOT_ONLY))
    fill(self, collective->one_buffer ? self->out : self->in, side_bytes(self, tested, collective->in));
  require(plait_barrier(self->world, NULL));
  place_enter(&self->place);
  double start = now();
  require(collective->start(&call, NULL));
  place_synchronize(&self->place);
  double seconds = now() - start;
  place_leave(&self->place);
  /* Otherwise a rank that is done would take a shared CPU for its checking while others are still being timed. */
  require(plait_barrier(self->world, NULL));
  size_t bytes = is_root || !(collective->out & ROOT_ONLY) ? side_bytes(self, tested, collective->out) : 0;
  const char *out = place_read(&self->place, self->out, bytes);
  if (bytes && memcmp(out, out + sizeof(float), bytes - sizeof(float)) != 0)
    fail("%s of %zu bytes made different outputs of equal inputs", collective->name, tested.bytes);
  return seconds;
}

double timer_time(timer *self, timed_case tested, config config, int calls) {
  enum { CALL, WHOLE_CALL, ELAPSED, FIGURES };
  double most[FIGURES] = {0}, start = now();
  require(force_config(self, tested, config));
  int untimed = (calls + 2) / 4;
  for (int i = -untimed; i < calls; i++) {
    double seconds = time_call(self, tested);
    most[CALL] += i < 0 ? 0 : seconds / calls;
  }
  most[WHOLE_CALL] = (now() - start) / (calls + untimed);
  most[ELAPSED] = now() - self->started;
  require(plait_allreduce(self->world, most, most, FIGURES, PLAIT_F64, PLAIT_MAX, NULL));
  self->seconds_per_call = most[WHOLE_CALL];
  self->elapsed = most[ELAPSED];
  return most[CALL];
}
