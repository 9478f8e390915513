/* Puts the nodes of one of PyTorch's traces in order, joins operators with their records, and finds the groups. */
#include "bench/replay/execution.h"

#include <math.h>
#include <string.h>

execution execution_create(trace *trace) {
  return (execution){.trace = trace, .notes = {built(json_object()), built(json_object())}};
}

void execution_add(execution *self, node node) {
  if (self->nodes.count == MOST_NODES)
    fail_at((location){self->trace, node.call.entry}, "the traces may have at most %d calls", MOST_CALLS);
  if (node.role != NODE_OTHER)
    APPEND(self->nodes, node);
}

void execution_read_nodes(execution *self, scanner *scanner) {
  for (json_t *value; (value = scanner_entry_with(scanner, communication_words)); json_decref(value)) {
    const json_t *id = json_object_get(value, "id");
    if (!json_is_number(id) || fabs(json_number_value(id)) > (double)MOST_EXACT)
      scanner_fail(scanner, "a node must be an object with a number as its id");
    execution_add(self, node_read((location){self->trace, (long long)json_number_value(id)}, value, &self->notes));
  }
}

static int compare_ids(const void *left, const void *right) {
  long long one = ((const node *)left)->id, other = ((const node *)right)->id;
  return (one > other) - (one < other);
}

static node *parent_of(const execution *self, const node *child) {
  return bsearch(&(node){.id = child->parent}, self->nodes.at, (size_t)(child - self->nodes.at), sizeof *child,
                 compare_ids);
}

/* A record takes its operator's place. A call that a backend makes within another, as in NCCL's barrier, is not
 * replayed. */
static void join_records(execution *self) {
  for (size_t i = 0; i < self->nodes.count; i++) {
    node *record = &self->nodes.at[i], *parent = record->role == NODE_RECORD ? parent_of(self, record) : NULL;
    if (!parent || parent->role == NODE_WAIT)
      continue;
    if (parent->call.group != ANY_GROUP) {
      record->role = NODE_OTHER;
      continue;
    }
    int group = record->call.group;
    if (parent->has_call) {
      if (!record->has_call)
        record->call = parent->call;
      record->has_call = true;
      record->call.group = group;
      record->call.peer = parent->call.peer;
      record->call.tag = parent->call.tag;
    }
    if (parent->manner != MANNER_UNKNOWN)
      record->manner = parent->manner;
    parent->role = NODE_OTHER;
  }
}

static int size_of_listed(location at, const json_t *listed) {
  const json_t *size = json_object_get(listed, "group_size");
  return size ? (int)whole_number_at(at, size, "group_size", MOST_RANKS) : 0;
}

/* Operators without records can be placed only if every group has all ranks. */
static int group_of_operators(const execution *self, location at) {
  int number = trace_group_named(at, "default");
  for (void *each = json_object_iter(self->notes.listed); each;
       each = json_object_iter_next(self->notes.listed, each)) {
    const json_t *listed = json_object_iter_value(each);
    if (json_array_size(json_object_get(listed, "ranks")))
      fail_at(at, "the job had subgroups, and its backend did not record which group this call was on; "
                  "record with plait or NCCL");
    at.trace->groups.at[number].size = size_of_listed(at, listed);
  }
  return number;
}

static void find_members(const execution *self, location at, int number, bool is_only_group) {
  trace_group *group = &at.trace->groups.at[number];
  const json_t *listed = json_object_get(self->notes.listed, group->name);
  const json_t *spaced = json_object_get(self->notes.spaced, group->name);
  if (listed) {
    trace_add_members(at, number, json_object_get(listed, "ranks"));
    group->size = size_of_listed(at, listed);
  } else if (spaced) {
    size_t first = whole_number_at(at, json_array_get(spaced, 0), "the group's first rank", MOST_RANKS);
    size_t size = whole_number_at(at, json_array_get(spaced, 2), "the group's size", MOST_RANKS);
    size_t stride =
        size > 1 ? whole_number_at(at, json_array_get(spaced, 1), "the group's stride", MOST_RANKS / size) : 0;
    for (size_t i = 0; i < size; i++)
      trace_add_member(at, number, first + i * stride);
  } else if (!is_only_group) {
    fail_at(at, "the trace does not say which ranks are in group \"%s\"; make groups before the recording starts",
            group->name);
  }
}

/* Old schemas name a group by its address, which differs from rank to rank. */
static void rename_groups(const execution *self) {
  for (size_t i = 0; i < self->trace->groups.count; i++) {
    char *name = self->trace->groups.at[i].name;
    const json_t *listed = json_object_get(self->notes.listed, name);
    const char *common = json_string_value(json_object_get(listed, "pg_name"));
    if (common || (!listed && !json_object_get(self->notes.spaced, name)))
      snprintf(name, GROUP_NAME_ROOM, "%s", common ? common : "default");
  }
}

static identifier request_of(const node *node) {
  identifier self;
  snprintf(self.text, sizeof self.text, "%zu %d", node->sequence, node->counts_messages);
  return self;
}

static bool records_share_one_group(const execution *self) {
  int group = ANY_GROUP;
  for (size_t i = 0; i < self->nodes.count; i++) {
    const node *node = &self->nodes.at[i];
    if (node->role == NODE_RECORD && group != ANY_GROUP && node->call.group != group)
      return false;
    if (node->role == NODE_RECORD)
      group = node->call.group;
  }
  return true;
}

static void note_calls(const execution *self) {
  bool is_only_group = records_share_one_group(self), found[MOST_GROUPS] = {0};
  int unnamed = ANY_GROUP;
  for (size_t i = 0; i < self->nodes.count; i++) {
    node *node = &self->nodes.at[i];
    location at = {self->trace, node->call.entry};
    if (node->role == NODE_WAIT)
      trace_await(self->trace, node->call.group, request_of(node).text);
    if (node->role == NODE_WAIT || node->role == NODE_OTHER)
      continue;
    if (!node->has_call && node->role == NODE_OPERATOR)
      fail_at(at, "the trace lacks the sizes of this %s; profile with record_shapes=True, or record an execution trace",
              call_forms[node->call.kind].name);
    if (!node->has_call)
      fail_at(at, "record_param_comms names no call that can be replayed, or lacks its tensors");
    if (is_message(node->call.kind) && node->call.peer == NO_RANK)
      fail_at(at, "the trace lacks the peer of this %s; profile with record_shapes=True",
              call_forms[node->call.kind].name);
    if (node->role == NODE_OPERATOR) {
      unnamed = unnamed == ANY_GROUP ? group_of_operators(self, at) : unnamed;
      node->call.group = unnamed;
    } else if (!found[node->call.group]) {
      find_members(self, at, node->call.group, is_only_group);
      found[node->call.group] = true;
    }
    uint32_t call = trace_start(at, (trace_entry){node->call, NO_RANK});
    if (node->manner == MANNER_BLOCKING)
      trace_wait(self->trace, call);
    else if (node->role == NODE_RECORD)
      trace_name_request(self->trace, call, request_of(node).text);
  }
}

void execution_finish(execution *self) {
  /* A node gets its id when it starts, and is written when it ends. */
  if (self->nodes.count)
    qsort(self->nodes.at, self->nodes.count, sizeof *self->nodes.at, compare_ids);
  join_records(self);
  note_calls(self);
  rename_groups(self);
  free(self->nodes.at);
  json_decref(self->notes.listed);
  json_decref(self->notes.spaced);
}
