/* Makes each rank's calls from its trace, and sorts them into sequences. */
#include "bench/replay/assignment.h"

#include <string.h>
#include <sys/param.h>

enum { UNSEEN = -2, OUTSIDE = -1, LEFT_OUT = UINT32_MAX >> 1 };

typedef struct builder {
  assignment assignment;
  json_t *sequence_numbers;
  size_t calls, members;
} builder;

/* The state of reading one rank's trace. */
typedef struct reading {
  builder *builder;
  rank_trace *rank_trace;
  int rank;
  int *groups;         /* for each of the trace's: its number in the script, UNSEEN or OUTSIDE */
  uint32_t *sequences; /* of each of the script's groups */
} reading;

location location_of(const rank_trace *rank_trace, const traced_call *call) {
  return (location){rank_trace->trace, call->entry};
}

const char *assignment_advice(const assignment *self) {
  return self->shares_trace ? "; one trace cannot serve all ranks here, so give a folder with a trace for each" : "";
}

static uint32_t sequence_named(builder *self, location at, const char *key, const int *ranks, int count) {
  const json_t *known = json_object_get(self->sequence_numbers, key);
  if (known)
    return (uint32_t)json_integer_value(known);
  self->members += (size_t)count;
  if (self->members > MOST_CALLS)
    fail_at(at, "the groups together may have at most %d members", MOST_CALLS);
  sequence sequence = {.members = allocate((size_t)count, sizeof *sequence.members), .member_count = count};
  for (int i = 0; i < count; i++)
    sequence.members[i].rank = ranks[i];
  set_json(self->sequence_numbers, key, json_integer((json_int_t)self->assignment.sequences.count));
  APPEND(self->assignment.sequences, sequence);
  return (uint32_t)self->assignment.sequences.count - 1;
}

/* Groups with one name but other members are different groups. */
static uint32_t sequence_of_group(builder *self, location at, const script_group *group, const int *members) {
  char *key = allocate(GROUP_NAME_ROOM + 12 * (size_t)group->size + 2, 1), *end = key;
  for (int i = 0; i < group->size; i++)
    end += sprintf(end, "%d,", members[i]);
  sprintf(end, " %s", group->name);
  uint32_t sequence = sequence_named(self, at, key, members, group->size);
  free(key);
  return sequence;
}

static void check_group(const assignment *assignment, location at, const trace_group *group) {
  int size = group->members.count ? (int)group->members.count : assignment->ranks;
  bool *seen = allocate((size_t)assignment->ranks, sizeof *seen);
  for (size_t i = 0; i < group->members.count; i++) {
    int member = group->members.at[i];
    if (member >= assignment->ranks)
      fail_at(at, "group \"%s\" includes rank %d, but the job has %d ranks", group->name, member, assignment->ranks);
    if (seen[member])
      fail_at(at, "group \"%s\" lists rank %d twice", group->name, member);
    seen[member] = true;
  }
  free(seen);
  bool may_resize = assignment->shares_trace && !group->members.count;
  if (group->size && group->size != size && !may_resize)
    fail_at(at, "group \"%s\" had %d ranks, but here it has %d", group->name, group->size, size);
  if (assignment->shares_trace && !at.trace->is_basic && size < assignment->ranks)
    fail_at(at, "group \"%s\" has %d of the %d ranks%s", group->name, size, assignment->ranks,
            assignment_advice(assignment));
}

static int join_group(reading *self, location at, const trace_group *recorded) {
  const assignment *assignment = &self->builder->assignment;
  script *script = self->rank_trace->script;
  check_group(assignment, at, recorded);
  script_group group = {.size = recorded->members.count ? (int)recorded->members.count : assignment->ranks,
                        .rank = OUTSIDE,
                        .first_member = script->members.count};
  memcpy(group.name, recorded->name, sizeof group.name);
  for (int i = 0; i < group.size; i++)
    if ((recorded->members.count ? recorded->members.at[i] : i) == self->rank)
      group.rank = i;
  if (group.rank == OUTSIDE)
    return OUTSIDE;
  for (int i = 0; i < group.size; i++)
    APPEND(script->members, recorded->members.count ? recorded->members.at[i] : i);
  self->sequences[script->groups.count] =
      sequence_of_group(self->builder, at, &group, script->members.at + group.first_member);
  APPEND(script->groups, group);
  return (int)script->groups.count - 1;
}

static void place_peer(const reading *self, location at, traced_call *call) {
  const script *script = self->rank_trace->script;
  const script_group *group = &script->groups.at[call->group];
  const int *members = script->members.at + group->first_member;
  int given = call->peer;
  if (!is_message(call->kind) && (!has_root(call->kind) || given == NO_RANK))
    call->peer = 0;
  else if (at.trace->is_basic && !(given < group->size && members[given] == given))
    for (call->peer = 0; call->peer < group->size && members[call->peer] != given;)
      call->peer++;
  if (call->peer >= group->size)
    fail_at(at, "the %s, rank %d, is not among the %d ranks of group \"%s\"", is_message(call->kind) ? "peer" : "root",
            given, group->size, group->name);
}

/* If one side's count is missing, all blocks are like the other side's. A part of an element counts as a whole one. */
static void complete_counts(traced_call *call, size_t ranks) {
  const unsigned *forms = call_forms[call->kind].sides;
  if (!call->lacks_count[INPUT] && !call->lacks_count[OUTPUT])
    return;
  int given = call->lacks_count[INPUT] ? OUTPUT : INPUT;
  size_t block = howmany(call->sides[given].count, forms[given] & SIDE_PER_RANK ? ranks : 1);
  for (int side = 0; side < SIDES; side++)
    call->sides[side] = (extent){.count = block * (forms[side] & SIDE_PER_RANK ? ranks : 1)};
}

/* Keeps the splits only where they are uneven. */
static void check_side(reading *self, location at, traced_call *call, int side) {
  script *script = self->rank_trace->script;
  const char *name = side == INPUT ? "input" : "output";
  extent *extent = &call->sides[side];
  size_t blocks = (size_t)script_blocks(script, call, side), sum = 0;
  if (!blocks) {
    *extent = (struct extent){0};
    return;
  }
  if (!extent->split_count) {
    if (extent->count % blocks)
      fail_at(at, "the %s of %zu elements does not divide among %zu ranks", name, extent->count, blocks);
    return;
  }
  if (extent->split_count != blocks)
    fail_at(at, "the %s has %u splits, but the group has %zu ranks", name, extent->split_count, blocks);
  const size_t *splits = at.trace->splits.at + extent->first_split;
  bool even = true;
  for (size_t i = 0; i < blocks; i++) {
    sum += splits[i];
    even &= splits[i] == splits[0];
  }
  if (sum != extent->count)
    fail_at(at, "the splits of the %s add up to %zu, but it has %zu elements", name, sum, extent->count);
  *extent = (struct extent){sum, (uint32_t)script->splits.count, even ? 0 : (uint32_t)blocks};
  self->builder->assignment.splits += extent->split_count;
  for (size_t i = 0; i < extent->split_count; i++)
    APPEND(script->splits, splits[i]);
}

static position assign_position(reading *self, location at, const traced_call *call) {
  const script *script = self->rank_trace->script;
  const script_group *group = &script->groups.at[call->group];
  position position = {.sequence = self->sequences[call->group], .member = (uint32_t)group->rank};
  if (is_message(call->kind)) {
    int ranks[2];
    char key[64];
    position.member = call->kind == CALL_RECV;
    ranks[position.member] = self->rank;
    ranks[!position.member] = script->members.at[group->first_member + (size_t)call->peer];
    snprintf(key, sizeof key, "%u: %d to %d, tag %d", position.sequence, ranks[0], ranks[1], call->tag);
    position.sequence = sequence_named(self->builder, at, key, ranks, 2);
  }
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): joining the group has made a sequence */
  member *member = &self->builder->assignment.sequences.at[position.sequence].members[position.member];
  position.index = (uint32_t)member->calls.count;
  APPEND(member->calls, (uint32_t)script->calls.count);
  return position;
}

/* Gives the call's number in the script, or LEFT_OUT if all ranks share the trace and the call is another rank's. */
static uint32_t take_call(reading *self, const trace_entry *entry) {
  builder *builder = self->builder;
  traced_call call = entry->call;
  location at = location_of(self->rank_trace, &call);
  const trace_group *group = &at.trace->groups.at[call.group];
  if (self->groups[call.group] == UNSEEN)
    self->groups[call.group] = join_group(self, at, group);
  call.group = self->groups[call.group];
  bool is_foreign = entry->caller != NO_RANK && entry->caller != self->rank;
  if (entry->caller >= builder->assignment.ranks)
    fail_at(at, "the %s is that of rank %d, but the job has %d ranks", call_forms[call.kind].name, entry->caller,
            builder->assignment.ranks);
  if (builder->assignment.shares_trace && (is_foreign || (call.group == OUTSIDE && entry->caller == NO_RANK)))
    return LEFT_OUT;
  if (is_foreign)
    fail_at(at, "the %s is that of rank %d, but the file that of rank %d", call_forms[call.kind].name, entry->caller,
            self->rank);
  if (call.group == OUTSIDE)
    fail_at(at, "rank %d makes a call on group \"%s\", which it is not in", self->rank, group->name);
  place_peer(self, at, &call);
  complete_counts(&call, (size_t)self->rank_trace->script->groups.at[call.group].size);
  size_t in = call.sides[INPUT].count, out = call.sides[OUTPUT].count;
  if (call_forms[call.kind].one_buffer && in != out)
    fail_at(at, "the %s has %zu elements of input and %zu of output", call_forms[call.kind].name, in, out);
  for (int side = 0; side < SIDES; side++)
    check_side(self, at, &call, side);
  if (++builder->calls > MOST_CALLS || builder->assignment.splits > MOST_SPLITS)
    fail_at(at, "all ranks together may make at most %d calls with %d splits", MOST_CALLS, MOST_SPLITS);
  APPEND(self->rank_trace->positions, assign_position(self, at, &call));
  APPEND(self->rank_trace->script->calls, call);
  return (uint32_t)self->rank_trace->script->calls.count - 1;
}

static void take_trace(builder *builder, int rank) {
  reading self = {.builder = builder, .rank_trace = &builder->assignment.rank_traces[rank], .rank = rank};
  const trace *trace = self.rank_trace->trace;
  uint32_t *calls = allocate(trace->entries.count, sizeof *calls);
  self.sequences = allocate(trace->groups.count, sizeof *self.sequences);
  self.groups = allocate(trace->groups.count, sizeof *self.groups);
  for (size_t i = 0; i < trace->groups.count; i++)
    self.groups[i] = UNSEEN;
  for (size_t i = 0; i < trace->steps.count; i++) {
    step recorded = trace->steps.at[i];
    if (!recorded.waits)
      calls[recorded.call] = take_call(&self, &trace->entries.at[recorded.call]);
    if (calls[recorded.call] != LEFT_OUT)
      APPEND(self.rank_trace->recorded, (step){calls[recorded.call], recorded.waits});
  }
  /* A group without calls still tells whether the rank's trace is from a job like this. */
  for (size_t i = 0; !builder->assignment.shares_trace && i < trace->groups.count; i++)
    if (self.groups[i] == UNSEEN && trace->groups.at[i].sized_at)
      check_group(&builder->assignment, (location){self.rank_trace->trace, trace->groups.at[i].sized_at},
                  &trace->groups.at[i]);
  free(calls);
  free(self.groups);
  free(self.sequences);
}

assignment assignment_create(const char *path, trace_set traces, int ranks) {
  if (traces.count > 1 && traces.count != (size_t)ranks)
    fail("%s holds the traces of %zu ranks, but the job has %d: give --ranks %zu", path, traces.count, ranks,
         traces.count);
  builder self = {.assignment = {.ranks = ranks,
                                 .shares_trace = traces.count == 1,
                                 .rank_traces = allocate((size_t)ranks, sizeof(rank_trace)),
                                 .scripts = allocate((size_t)ranks, sizeof(script))},
                  .sequence_numbers = built(json_object())};
  for (int rank = 0; rank < ranks; rank++) {
    self.assignment.rank_traces[rank].trace = &traces.at[self.assignment.shares_trace ? 0 : rank];
    self.assignment.rank_traces[rank].script = &self.assignment.scripts[rank];
    take_trace(&self, rank);
  }
  if (!self.calls)
    fail("%s holds no communication", path);
  json_decref(self.sequence_numbers);
  return self.assignment;
}

script *assignment_finish(assignment *self) {
  for (size_t i = 0; i < self->sequences.count; i++) {
    for (int member = 0; member < self->sequences.at[i].member_count; member++)
      free(self->sequences.at[i].members[member].calls.at);
    free(self->sequences.at[i].members);
    free(self->sequences.at[i].arrived);
  }
  for (int rank = 0; rank < self->ranks; rank++) {
    free(self->rank_traces[rank].positions.at);
    free(self->rank_traces[rank].recorded.at);
  }
  free(self->sequences.at);
  free(self->rank_traces);
  return self->scripts;
}
