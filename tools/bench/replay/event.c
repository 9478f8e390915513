/* Reads the profiler's events. A record always has its call. An operator has it only with record_shapes=True. */
#include "bench/replay/event.h"

#include <limits.h>
#include <sys/param.h>

const char *const event_words[] = {"c10d::", "record_param_comms", "gloo:", NULL};

static const char *text_of(const json_t *value) { return json_is_string(value) ? json_string_value(value) : ""; }

/* The profiler writes a list as text, and leaves out all or part of one with more than 30 items. */
static void read_splits(location at, extent *extent, const json_t *text) {
  json_t *splits = json_loads(text_of(text), 0, NULL);
  if (!json_is_array(splits))
    fail_at(at, "the profiler has not kept all splits of this alltoall; record an execution trace");
  if (json_array_size(splits))
    trace_add_row_splits(at, extent, splits);
  json_decref(splits);
}

static void read_group(location at, const json_t *args, node *self, group_notes *notes) {
  const json_t *name = json_object_get(args, "Process Group Name");
  const json_t *spacing[] = {json_object_get(args, "Global rank start"), json_object_get(args, "Global rank stride"),
                             json_object_get(args, "Group size")};
  identifier group;
  if (name)
    group = identifier_at(at, name, "the group");
  else
    snprintf(group.text, sizeof group.text, "%g ranks from %g in steps of %g", json_number_value(spacing[2]),
             json_number_value(spacing[0]), json_number_value(spacing[1]));
  if (name || self->role == NODE_RECORD)
    self->call.group = trace_group_named(at, group.text);
  if (self->role == NODE_RECORD)
    note_group(notes, group.text, json_string_value(json_object_get(args, "Process Group Description")), spacing);
}

static void read_record_sides(location at, const json_t *args, const char *name, traced_call *call) {
  static const char *const count_keys[] = {"In msg nelems", "Out msg nelems"};
  static const char *const split_keys[] = {"In split size", "Out split size"};
  const call_form *form = &call_forms[call->kind];
  const char *type = text_of(json_object_get(args, "dtype"));
  if (!traced_dtype_named(type, &call->dtype))
    fail_at(at, "\"%.100s\" is no known dtype", type);
  for (int side = 0; side < SIDES; side++) {
    extent *extent = &call->sides[side];
    extent->count = whole_number_at(at, json_object_get(args, count_keys[side]), count_keys[side], MOST_BUFFER_BYTES);
    if (call->kind == CALL_ALLTOALL)
      read_splits(at, extent, json_object_get(args, split_keys[side]));
    else /* the calls with these names take a list, whose tensors may differ in size */
      call->lacks_count[side] = form->sides[side] & SIDE_PER_RANK && same_word(name, form->name);
  }
  if (form->one_buffer || is_message(call->kind)) /* backends differ in where they note the one buffer */
    call->sides[INPUT].count = call->sides[OUTPUT].count = MAX(call->sides[INPUT].count, call->sides[OUTPUT].count);
}

/* Older releases of PyTorch lack the sequence number, the peer or root, or all fields. */
static void read_record(location at, const json_t *args, node *self, group_notes *notes) {
  const char *name = text_of(json_object_get(args, "Collective name"));
  const json_t *sequence = json_object_get(args, "Seq"), *peer = json_object_get(args, "Rank");
  if (!*name || same_word(name, "init") || (same_word(name, "wait") && !sequence))
    return;
  self->role = same_word(name, "wait") ? NODE_WAIT : NODE_RECORD;
  self->sequence = sequence ? whole_number_at(at, sequence, "Seq", MOST_EXACT) : 0;
  read_group(at, args, self, notes);
  traced_call *call = &self->call;
  self->has_call = kind_named(name, &call->kind, &(bool){false});
  if (!self->has_call)
    return;
  self->counts_messages = is_message(call->kind);
  self->manner = manner_of(json_object_get(args, "Is asynchronized op"));
  if (call->kind == CALL_RECV && json_number_value(peer) < 0)
    fail_for_any_source(at);
  if (is_message(call->kind) || has_root(call->kind))
    call->peer = peer ? (int)whole_number_at(at, peer, "the peer or root", MOST_RANKS) : NO_RANK;
  if (call->kind != CALL_BARRIER)
    read_record_sides(at, args, name, call);
}

static size_t elements_of(location at, const json_t *dimensions) {
  size_t count = 1;
  for (size_t i = 0; i < json_array_size(dimensions); i++) {
    size_t length = whole_number_at(at, json_array_get(dimensions, i), "a tensor's dimension", MOST_BUFFER_BYTES);
    if (length && count > MOST_BUFFER_BYTES / length)
      fail_at(at, "a tensor is larger than the limit of 1 TiB");
    count *= length;
  }
  return count;
}

/* False if the trace lacks the sizes of this argument. *first is the count of its first tensor. */
static bool read_tensors(location at, const json_t *args, size_t index, traced_call *call, int side, size_t *first) {
  const char *type = text_of(json_array_get(json_object_get(args, "Input type"), index));
  const json_t *shapes = json_array_get(json_object_get(args, "Input Dims"), index);
  plait_dtype dtype;
  if (shapes && traced_dtype_named(type, &dtype)) {
    call->dtype = dtype;
    call->lacks_dtype = false;
    call->sides[side].count = *first = elements_of(at, shapes);
    return true;
  }
  size_t tensors = strcmp(type, "TensorList") ? 0 : json_array_size(shapes);
  for (size_t i = 0; i < tensors; i++) {
    size_t count = elements_of(at, json_array_get(shapes, i));
    *first = i ? *first : count;
    call->sides[side].count += count;
    if (call->kind == CALL_ALLTOALL)
      trace_add_split(at, &call->sides[side], count);
  }
  return tensors;
}

/* In every operator the first number is the peer or root, the next a message's tag, the one truth value is async_op,
 * and the lists are the splits of the output and of the input. */
static void read_values(location at, const json_t *args, node *self) {
  const json_t *values = json_object_get(args, "Concrete Inputs"), *types = json_object_get(args, "Input type");
  traced_call *call = &self->call;
  int numbers = 0, side = OUTPUT;
  for (size_t i = 0; i < json_array_size(values); i++) {
    const char *text = text_of(json_array_get(values, i)), *type = text_of(json_array_get(types, i));
    json_t *number = strcmp(type, "Scalar") ? NULL : json_loads(text, JSON_DECODE_ANY, NULL);
    if (!strcmp(text, "True") || !strcmp(text, "False"))
      self->manner = manner_of(json_boolean(*text == 'T'));
    else if (call->kind == CALL_ALLTOALL && !strcmp(type, "ScalarList") && side >= INPUT)
      read_splits(at, &call->sides[side--], json_array_get(values, i));
    else if (number && numbers == 0 && (is_message(call->kind) || has_root(call->kind)))
      call->peer = (int)whole_number_at(at, number, "the peer or root", MOST_RANKS);
    else if (number && numbers == 1 && is_message(call->kind))
      call->tag = (int)whole_number_at(at, number, "the tag", INT_MAX);
    numbers += !!number;
    json_decref(number);
  }
}

/* Gloo does a reduce-scatter as all-reduces, and has no tensor for a scatter except on the root. */
static void set_gloo_key(event *self, size_t first_count) {
  call_kind kind = self->node.call.kind;
  self->gloo_kind = kind == CALL_REDUCE_SCATTER ? CALL_ALLREDUCE : kind;
  self->gloo_count = kind == CALL_SCATTER ? 0 : first_count;
}

static void read_operator(location at, const json_t *args, const char *name, event *self) {
  traced_call *call = &self->node.call;
  if (!strcmp(name, "check_for_nan"))
    return;
  if (!kind_named(name, &call->kind, &(bool){false}))
    fail_at(at, "c10d::%.100s is no call that can be replayed", name);
  if (same_word(name, "recv_any_source"))
    fail_for_any_source(at);
  self->node.role = NODE_OPERATOR;
  self->node.has_call = true;
  set_gloo_key(self, 0);
  if (call->kind == CALL_BARRIER) {
    self->node.manner = MANNER_BLOCKING;
    return;
  }
  const call_form *form = &call_forms[call->kind];
  bool one_argument = form->one_buffer || is_message(call->kind);
  size_t first_count = 0;
  call->lacks_dtype = true;
  call->peer = NO_RANK;
  for (int side = OUTPUT; side >= INPUT; side--) {
    call->lacks_count[side] = !read_tensors(at, args, side == INPUT && !one_argument, call, side, &first_count);
    bool may_lack = form->sides[side] & ~form->sides[!side] & SIDE_PER_RANK;
    self->node.has_call &= may_lack || !call->lacks_count[side];
  }
  if (self->node.has_call)
    read_values(at, args, &self->node);
  set_gloo_key(self, first_count);
}

static void read_gloo_event(location at, const json_t *args, const char *name, event *self) {
  traced_call *call = &self->node.call;
  size_t first_count = 0;
  call->lacks_dtype = true;
  self->is_from_gloo = kind_named(name, &call->kind, &(bool){false});
  if (self->is_from_gloo) {
    read_tensors(at, args, 0, call, INPUT, &first_count);
    set_gloo_key(self, first_count);
  }
}

bool event_read(location at, const json_t *value, group_notes *notes, event *self) {
  const char *name = text_of(json_object_get(value, "name")), *category = text_of(json_object_get(value, "cat"));
  const json_t *args = json_object_get(value, "args"), *start = json_object_get(value, "ts");
  *self = (event){.node.call = {.group = ANY_GROUP, .entry = at.entry},
                  .start = json_number_value(start),
                  .duration = json_number_value(json_object_get(value, "dur"))};
  /* A GPU's events repeat the names of these. */
  if (strcmp(category, "cpu_op") != 0 && strcmp(category, "user_annotation") != 0)
    return false;
  if (starts_with(name, "c10d::"))
    read_operator(at, args, name + strlen("c10d::"), self);
  else if (!strcmp(name, "record_param_comms"))
    read_record(at, args, &self->node, notes);
  else if (starts_with(name, "gloo:"))
    read_gloo_event(at, args, name + strlen("gloo:"), self);
  if (self->node.role == NODE_OTHER && !self->is_from_gloo)
    return false;
  if (!json_is_number(start) || !json_is_number(json_object_get(value, "dur")))
    fail_at(at, "ts and dur must be numbers");
  return true;
}
