/* Makes the nodes of an execution trace from the profiler's events, which have times in place of ids and parents. */
#include "bench/replay/event.h"
#include "bench/replay/execution.h"

typedef ARRAY(event) event_list;

#define COMPARE(one, other) (((one) > (other)) - ((one) < (other)))

/* Of two events that start together, the longer holds the other. */
static int compare_times(const void *left, const void *right) {
  const event *one = left, *other = right;
  if (one->start != other->start)
    return COMPARE(one->start, other->start);
  if (one->duration != other->duration)
    return COMPARE(other->duration, one->duration);
  return COMPARE(one->node.call.entry, other->node.call.entry);
}

/* Times are rounded, so the middle of an event tells whether it lies in another. */
static void find_parents(event_list events, size_t threads) {
  event **latest = (event **)allocate(threads, sizeof(event *));
  for (size_t i = 0; i < events.count; i++) {
    event *self = &events.at[i], *parent = latest[self->thread];
    self->node.id = (long long)i;
    if (self->is_from_gloo)
      continue;
    while (parent && self->start - parent->start + self->duration / 2 > parent->duration)
      parent = parent->node.parent == NO_PARENT ? NULL : &events.at[parent->node.parent];
    self->node.parent = parent ? parent->node.id : NO_PARENT;
    if (parent)
      parent->has_record |= self->node.role == NODE_RECORD;
    latest[self->thread] = self;
  }
  free((void *)latest);
}

/* Collectives and messages are numbered apart, and a wait does not say which it means. It gets the later to start. */
static void resolve_waits(event_list events) {
  json_t *started = built(json_object());
  for (size_t i = 0; i < events.count; i++) {
    node *node = &events.at[i].node;
    char key[64];
    if (node->role != NODE_WAIT && (node->role != NODE_RECORD || node->manner == MANNER_BLOCKING))
      continue;
    snprintf(key, sizeof key, "%d %zu", node->call.group, node->sequence);
    if (!json_object_get(started, key))
      set_json(started, key, json_array());
    json_t *kinds = json_object_get(started, key), *last = json_array_get(kinds, json_array_size(kinds) - 1);
    if (node->role == NODE_WAIT) {
      node->counts_messages = json_is_true(last);
      json_array_remove(kinds, json_array_size(kinds) - 1);
    } else if (last != json_boolean(node->counts_messages)) {
      append_json(kinds, json_boolean(node->counts_messages));
    }
    if (!json_array_size(kinds))
      json_object_del(started, key);
  }
  json_decref(started);
}

static int compare_gloo_keys(const event *one, const event *other) {
  return one->gloo_kind != other->gloo_kind ? COMPARE(one->gloo_kind, other->gloo_kind)
                                            : COMPARE(one->gloo_count, other->gloo_count);
}

static int compare_for_gloo(const void *left, const void *right) {
  int order = compare_gloo_keys(left, right);
  return order ? order : compare_times(left, right);
}

/* Each of Gloo's events belongs to the oldest operator like it that has had none. This changes the events' order. */
static void take_types_from_gloo(event_list events) {
  qsort(events.at, events.count, sizeof *events.at, compare_for_gloo);
  for (event *each = events.at, *oldest = each; each < events.at + events.count; each++) {
    if (compare_gloo_keys(oldest, each))
      oldest = each;
    while (oldest < each && (oldest->node.role != NODE_OPERATOR || oldest->has_record))
      oldest++;
    if (!each->is_from_gloo || oldest == each)
      continue;
    traced_call *call = &oldest++->node.call;
    if (call->lacks_dtype) {
      call->dtype = each->node.call.dtype;
      call->lacks_dtype = each->node.call.lacks_dtype;
    }
  }
}

void execution_read_events(execution *self, scanner *scanner) {
  event_list events = {0};
  json_t *threads = built(json_object());
  self->trace->entry_word = "event";
  for (json_t *value; (value = scanner_entry_with(scanner, event_words)); json_decref(value)) {
    location at = {self->trace, scanner->entry};
    event event;
    if (!event_read(at, value, &self->notes, &event))
      continue;
    identifier thread = identifier_at(at, json_object_get(value, "tid"), "tid");
    if (!json_object_get(threads, thread.text))
      set_json(threads, thread.text, json_integer((json_int_t)json_object_size(threads)));
    event.thread = (size_t)json_integer_value(json_object_get(threads, thread.text));
    if (events.count == MOST_NODES)
      fail_at(at, "the traces may have at most %d calls", MOST_CALLS);
    APPEND(events, event);
  }
  if (events.count) {
    qsort(events.at, events.count, sizeof *events.at, compare_times);
    find_parents(events, json_object_size(threads));
    resolve_waits(events);
    take_types_from_gloo(events);
  }
  for (size_t i = 0; i < events.count; i++)
    execution_add(self, events.at[i].node);
  free(events.at);
  json_decref(threads);
}

/* An execution trace lists no ranks for a group of all. */
void execution_read_job(execution *self, const json_t *job) {
  const json_t *rank = json_object_get(job, "rank"), *groups = json_object_get(job, "pg_config");
  double size = json_number_value(json_object_get(job, "world_size"));
  if (json_is_number(rank) && json_number_value(rank) >= 0 && json_number_value(rank) <= MOST_RANKS)
    self->trace->rank = (int)json_number_value(rank);
  for (size_t i = 0; i < json_array_size(groups); i++) {
    const json_t *group = json_array_get(groups, i);
    const char *name = json_string_value(json_object_get(group, "pg_name"));
    json_t *ranks = json_object_get(group, "ranks");
    size_t count = json_array_size(ranks), in_order = 0;
    while (in_order < count && json_number_value(json_array_get(ranks, in_order)) == (double)in_order)
      in_order++;
    bool has_all = !count || (in_order == count && (double)count == size);
    if (name && json_is_array(ranks))
      set_json(self->notes.listed, name,
               has_all ? json_pack("{s:[], s:f}", "ranks", "group_size", size) : json_pack("{s:O}", "ranks", ranks));
  }
}
