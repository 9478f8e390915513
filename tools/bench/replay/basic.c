/* Reads PARAM's basic format: an array with an object for each call or wait. */
#include "bench/replay/readers.h"

#include <string.h>

static const char batch_request[] = "the open batch of sends and receives";

/* Other fields are ignored, so a key that is spelled in another style must not pass for one of them. Writers give null
 * for what does not apply. */
static const json_t *field(const json_t *entry, const char *key) {
  json_t *object = (json_t *)entry;
  const json_t *value = json_object_get(entry, key);
  for (void *each = json_object_iter(object); each && !value; each = json_object_iter_next(object, each))
    if (same_word(json_object_iter_key(each), key))
      value = json_object_iter_value(each);
  return json_is_null(value) ? NULL : value;
}

static bool truth_field(location at, const json_t *entry, const char *key) {
  const json_t *value = field(entry, key);
  if (value && !json_is_boolean(value))
    fail_at(at, "%s must be true or false, without quotes", key);
  return json_is_true(value);
}

static size_t number_field(location at, const json_t *entry, const char *key, size_t most) {
  return whole_number_at(at, field(entry, key), key, most);
}

static int rank_field(location at, const json_t *entry, const char *key) {
  return field(entry, key) ? (int)number_field(at, entry, key, MOST_RANKS) : NO_RANK;
}

static const char *text_field(location at, const json_t *entry, const char *key) {
  const char *text = json_string_value(field(entry, key));
  if (!text)
    fail_at(at, field(entry, key) ? "%s must be a string" : "%s is missing", key);
  return text;
}

static int compare_ranks(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

/* Any entry may list its group's ranks. PARAM hands them to PyTorch, which sorts them. */
static void read_members(location at, int number, const json_t *ranks) {
  trace_group *group = &at.trace->groups.at[number];
  trace_group earlier = *group;
  group->members.at = NULL;
  group->members.count = 0;
  at.trace->members -= earlier.members.count;
  trace_add_members(at, number, ranks);
  size_t count = group->members.count;
  if (count)
    qsort(group->members.at, count, sizeof(int), compare_ranks);
  if (earlier.members.count &&
      (earlier.members.count != count || memcmp(earlier.members.at, group->members.at, count * sizeof(int))))
    fail_at(at, "global_ranks differs from what an earlier entry gave for this group");
  free(earlier.members.at);
}

/* 0 says nothing. */
static void read_group_size(location at, int number, int size) {
  trace_group *group = &at.trace->groups.at[number];
  if (!size || size == group->size)
    return;
  if (group->size)
    fail_at(at, "world_size is %d, but entry %lld gave %d for group \"%s\"", size, group->sized_at, group->size,
            group->name);
  group->sized_at = at.entry;
  group->size = size;
}

static int read_group(location at, const json_t *entry) {
  const json_t *name = field(entry, "pg_id"), *ranks = field(entry, "global_ranks");
  int group = trace_group_named(at, name ? identifier_at(at, name, "pg_id").text : "default");
  if (ranks && !(json_is_array(ranks) && !json_array_size(ranks)))
    read_members(at, group, ranks);
  if (field(entry, "world_size"))
    read_group_size(at, group, (int)number_field(at, entry, "world_size", MOST_RANKS));
  return group;
}

static extent read_side(location at, const json_t *entry, call_kind kind, int side) {
  static const char *const size_keys[] = {"in_msg_size", "out_msg_size"}, *const split_keys[] = {"in_split",
                                                                                                 "out_split"};
  unsigned form = call_forms[kind].sides[side];
  const json_t *splits = field(entry, split_keys[side]);
  extent self = {0};
  if (form & SIDE_UNUSED)
    return self;
  self.count = number_field(at, entry, size_keys[side], MOST_BUFFER_BYTES);
  if (splits && !json_is_array(splits))
    fail_at(at, "%s must be a list", split_keys[side]);
  for (size_t i = 0; form & SIDE_PER_RANK && i < json_array_size(splits); i++)
    trace_add_split(at, &self, whole_number_at(at, json_array_get(splits, i), split_keys[side], MOST_BUFFER_BYTES));
  return self;
}

static void read_call(location at, const json_t *entry, const char *name) {
  trace_entry self = {.caller = NO_RANK};
  traced_call *call = &self.call;
  if (!kind_named(name, &call->kind, &(bool){false}))
    fail_at(at, "\"%.100s\" is no call that can be replayed", name);
  call->group = read_group(at, entry);
  for (int side = 0; side < SIDES; side++)
    call->sides[side] = read_side(at, entry, call->kind, side);
  if (call->kind != CALL_BARRIER && !traced_dtype_named(text_field(at, entry, "dtype"), &call->dtype))
    fail_at(at, "\"%.100s\" is no known dtype", text_field(at, entry, "dtype"));
  if (has_root(call->kind))
    call->peer = rank_field(at, entry, "root");
  if (is_message(call->kind)) {
    call->peer = (int)number_field(at, entry, call->kind == CALL_SEND ? "dst_rank" : "src_rank", MOST_RANKS);
    self.caller = rank_field(at, entry, call->kind == CALL_SEND ? "src_rank" : "dst_rank");
  }
  uint32_t number = trace_start(at, self);
  bool batched = is_message(call->kind) && truth_field(at, entry, "use_batch");
  if (batched)
    trace_name_request(at.trace, number, batch_request);
  if (field(entry, "req"))
    trace_name_request(at.trace, number, identifier_at(at, field(entry, "req"), "req").text);
  else if (!batched && !same_word(name, "isend") && !same_word(name, "irecv"))
    trace_wait(at.trace, number);
}

/* The calls before *waited have been waited for. */
static void read_wait(location at, const json_t *entry, uint32_t *waited) {
  const json_t *request = field(entry, "req"), *name = field(entry, "pg_id");
  if (request)
    trace_await(at.trace, name ? trace_group_named(at, identifier_at(at, name, "pg_id").text) : ANY_GROUP,
                identifier_at(at, request, "req").text);
  else
    while (*waited < at.trace->entries.count)
      trace_wait(at.trace, (*waited)++);
}

static void read_entry(location at, const json_t *entry, uint32_t *waited) {
  if (!json_is_object(entry))
    fail_at(at, "an entry must be an object");
  if (!field(entry, "comms") && field(entry, "compute")) {
    at.trace->computations++;
    return;
  }
  if (json_object_get(entry, "ph") && !field(entry, "comms"))
    fail_at(at, "this is a bare list of a timeline's events; give the whole file that PyTorch's profiler wrote");
  const char *name = text_field(at, entry, "comms");
  if (same_word(name, "init"))
    read_group(at, entry);
  else if (same_word(name, "wait"))
    read_wait(at, entry, waited);
  else if (same_word(name, "batch_isend_irecv"))
    trace_await(at.trace, ANY_GROUP, batch_request);
  else
    read_call(at, entry, name);
}

void read_basic_trace(scanner *scanner, trace *trace) {
  uint32_t waited = 0;
  trace->is_basic = true;
  trace->entry_word = "entry";
  while (scanner_has_item(scanner, ']', !scanner->entry)) {
    scanner->entry++;
    json_t *entry = scanner_value(scanner, JSON_REJECT_DUPLICATES);
    read_entry((location){trace, scanner->entry}, entry, &waited);
    json_decref(entry);
  }
  scanner->entry = 0;
}
