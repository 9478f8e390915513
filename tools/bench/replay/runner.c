/* Turns steps into plait's calls, and knows whose data belongs in each block of an output. */
#include "bench/replay/runner.h"

#include "bench/layout.h"
#include "bench/pattern.h"
#include "bench/place.h"

#include <sys/param.h>

enum { DTYPES = PLAIT_C128 + 1, MEETING_STRIDE = 1021, BLOCK_STRIDE = 499 };

typedef struct live_group {
  plait_group *group;
  pattern patterns[DTYPES][2]; /* by whether the call reduces; made on first use */
} live_group;

typedef struct slot {
  unsigned char *buffer;
  plait_work *work;
} slot;

struct runner {
  const script *script;
  place place;
  live_group *groups;
  slot *slots;
  const collective *collectives[CALL_KINDS][2]; /* by whether the call is uneven */
  size_t *counts[SIDES];                        /* of the blocks of the uneven call at hand */
  size_t checks;
};

runner *runner_create(const script *script, const request *request, plait_group *world) {
  runner *self = allocate(1, sizeof *self);
  size_t largest = 0;
  for (size_t i = 0; i < script->slots.count; i++)
    largest = MAX(largest, script->slots.at[i]);
  *self = (runner){.script = script,
                   .place = place_open(request->device, request->memory, plait_rank(world), largest),
                   .groups = allocate(script->groups.count, sizeof *self->groups),
                   .slots = allocate(script->slots.count, sizeof *self->slots)};
  for (call_kind kind = 0; kind < CALL_KINDS; kind++) {
    char uneven[32];
    snprintf(uneven, sizeof uneven, "%sv", call_forms[kind].name);
    self->collectives[kind][false] = collective_named(call_forms[kind].name);
    self->collectives[kind][true] = collective_named(uneven);
  }
  for (int side = 0; side < SIDES; side++)
    self->counts[side] = allocate((size_t)plait_size(world), sizeof(size_t));
  for (size_t i = 0; i < script->slots.count; i++)
    self->slots[i].buffer = place_allocate(&self->place, script->slots.at[i]);
  for (size_t i = 0; i < script->groups.count; i++) {
    const script_group *group = &script->groups.at[i];
    char name[GROUP_NAME_ROOM + 16];
    snprintf(name, sizeof name, "replay/%s", group->name);
    plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
    options.name = name;
    require(plait_group_from_ranks(world, script->members.at + group->first_member, group->size, &options,
                                   &self->groups[i].group));
  }
  return self;
}

void runner_destroy(runner *self, report *report) {
  for (size_t i = 0; i < self->script->groups.count; i++) {
    report_direct_calls(report, self->groups[i].group);
    for (int dtype = 0; dtype < DTYPES; dtype++)
      for (int reduces = 0; reduces < 2; reduces++)
        pattern_destroy(&self->groups[i].patterns[dtype][reduces]);
  }
  for (size_t i = 0; i < self->script->slots.count; i++)
    place_free(&self->place, self->slots[i].buffer);
  place_close(&self->place);
  for (int side = 0; side < SIDES; side++)
    free(self->counts[side]);
  free(self->slots);
  free(self->groups);
  free(self);
}

/* NULL where this rank has none. */
static unsigned char *buffer_of(const runner *self, const traced_call *call, int side) {
  if (!script_has_side(self->script, call, side))
    return NULL;
  return self->slots[call->slot].buffer + (side == OUTPUT ? call_output_offset(call) : 0);
}

static plait_status start(const runner *self, const traced_call *call, plait_work **work) {
  plait_group *group = self->groups[call->group].group;
  void *in = buffer_of(self, call, INPUT), *out = buffer_of(self, call, OUTPUT);
  size_t count = script_block(self->script, call, in ? INPUT : OUTPUT, 0);
  if (call->kind == CALL_SEND)
    return plait_send(group, in, count, call->dtype, call->peer, call->tag, work);
  if (call->kind == CALL_RECV)
    return plait_recv(group, out, count, call->dtype, call->peer, call->tag, NULL, work);
  for (int side = 0; call->uneven && side < SIDES; side++)
    for (int block = 0; block < script_blocks(self->script, call, side); block++)
      self->counts[side][block] = script_block(self->script, call, side, block);
  layout blocks = {.in_count = call->sides[INPUT].count,
                   .out_count = call->sides[OUTPUT].count,
                   .in_counts = self->counts[INPUT],
                   .out_counts = self->counts[OUTPUT]};
  return self->collectives[call->kind][call->uneven]->start(
      &(struct call){group, in, out, count, call->dtype, PLAIT_SUM, call->peer, .layout = &blocks}, work);
}

/* On a device a call without a handle is only queued, so there every call has one. */
static void take_step(const runner *self, size_t index) {
  const script *script = self->script;
  const step *step = &script->steps.at[index];
  const traced_call *call = &script->calls.at[step->call];
  plait_work **work = &self->slots[call->slot].work;
  if (step->waits) {
    finish_work(work);
    return;
  }
  bool blocks = step[1].call == step->call && !self->place.stream;
  require(start(self, call, blocks ? NULL : work));
}

void runner_time(runner *self, double *seconds) {
  place_enter(&self->place);
  double before = now();
  for (size_t i = 0; i < self->script->steps.count; i++) {
    step step = self->script->steps.at[i];
    take_step(self, i);
    double after = now();
    seconds[step.call] = (step.waits ? seconds[step.call] : 0) + after - before;
    before = after;
  }
  place_leave(&self->place);
}

static const pattern *pattern_of(runner *self, const traced_call *call) {
  const script_group *group = &self->script->groups.at[call->group];
  bool reduces = call_forms[call->kind].reduces;
  pattern *pattern = &self->groups[call->group].patterns[call->dtype][reduces];
  if (!pattern->input)
    *pattern = pattern_create(call->dtype, reduces ? PLAIT_SUM : NO_OP, group->rank, group->size, 0, PLAIT_WIRE_EXACT);
  return pattern;
}

/* Where the block of an input starts in its pattern. It does not depend on the splits, which only the sender knows. */
static size_t position_of(const runner *self, const traced_call *call, int block) {
  return (size_t)call->match_id * MEETING_STRIDE + (size_t)block * BLOCK_STRIDE + self->checks;
}

static void write_input(runner *self, const traced_call *call) {
  unsigned char *input = buffer_of(self, call, INPUT);
  if (!input)
    return;
  const pattern *pattern = pattern_of(self, call);
  unsigned char *draft = place_write_buffer(&self->place, input);
  for (int block = 0; block < script_blocks(self->script, call, INPUT); block++) {
    size_t count = script_block(self->script, call, INPUT, block);
    pattern_write(pattern, draft, count, position_of(self, call, block));
    draft += count * pattern->element;
  }
  place_publish(&self->place, input, call->sides[INPUT].count * pattern->element);
}

static size_t count_wrong(runner *self, const traced_call *call) {
  const unsigned char *output = buffer_of(self, call, OUTPUT);
  if (!output)
    return 0;
  const pattern *pattern = pattern_of(self, call);
  const unsigned *sides = call_forms[call->kind].sides;
  size_t wrong = 0, position = position_of(self, call, sides[INPUT] & SIDE_PER_RANK ? pattern->rank : 0);
  output = place_read(&self->place, output, call->sides[OUTPUT].count * pattern->element);
  for (int block = 0; block < script_blocks(self->script, call, OUTPUT); block++) {
    size_t count = script_block(self->script, call, OUTPUT, block);
    wrong += pattern_count_wrong(pattern, output, count, position, sides[OUTPUT] & SIDE_PER_RANK ? block : call->peer);
    output += count * pattern->element;
  }
  return wrong;
}

void runner_check(runner *self, size_t wrong[CALL_KINDS]) {
  self->checks++;
  place_enter(&self->place);
  for (size_t i = 0; i < self->script->steps.count; i++) {
    step step = self->script->steps.at[i];
    const traced_call *call = &self->script->calls.at[step.call];
    if (!step.waits)
      write_input(self, call);
    take_step(self, i);
    if (step.waits)
      wrong[call->kind] += count_wrong(self, call);
  }
  place_leave(&self->place);
}
