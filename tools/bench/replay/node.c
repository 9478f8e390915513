/* Reads the nodes of execution traces. Layouts are told apart by their shape and not by the schema's number, since
 * they have changed within one. */
#include "bench/replay/node.h"

#include <limits.h>
#include <string.h>

typedef struct argument {
  const json_t *value;
  const char *type;
} argument;

/* Schema 1.0.1 has inputs and input_types side by side, and later ones an object of both. */
static argument argument_at(const json_t *node, int side, size_t index) {
  const json_t *values = json_object_get(node, side == INPUT ? "inputs" : "outputs");
  const json_t *types = json_object_get(node, side == INPUT ? "input_types" : "output_types");
  if (json_is_object(values)) {
    types = json_object_get(values, "types");
    values = json_object_get(values, "values");
  }
  return (argument){json_array_get(values, index), json_string_value(json_array_get(types, index))};
}

static const json_t *input_at(const json_t *node, size_t index) { return argument_at(node, INPUT, index).value; }

typedef struct tensors {
  ARRAY(size_t) bytes; /* of each */
  size_t total, element;
  bool mixed;
} tensors;

/* A tensor is [id, storage, offset, elements, bytes in one, device], and may lie in lists. */
static void collect_tensors(location at, const json_t *value, tensors *self) {
  if (!json_is_number(json_array_get(value, 0))) {
    for (size_t i = 0; i < json_array_size(value); i++)
      collect_tensors(at, json_array_get(value, i), self);
    return;
  }
  size_t count = whole_number_at(at, json_array_get(value, 3), "a tensor's size", MOST_BUFFER_BYTES);
  size_t element = whole_number_at(at, json_array_get(value, 4), "the size of a tensor's elements", 16);
  if (!element) /* an undefined tensor */
    return;
  self->mixed |= self->element && self->element != element;
  self->element = element;
  self->total += count * element;
  if (self->total > MOST_BUFFER_BYTES)
    fail_at(at, "the tensors are larger than the limit of 1 TiB");
  APPEND(self->bytes, count * element);
}

/* A call that reduces nothing can be replayed on bytes if its type is unknown. */
static plait_dtype dtype_of(location at, call_kind kind, const char *type, const tensors *tensors) {
  char name[64] = "";
  plait_dtype dtype;
  if (!tensors->bytes.count)
    fail_at(at, "the %s has no tensor", call_forms[kind].name);
  if (type && (type = strstr(type, "Tensor(")))
    sscanf(type, "Tensor(%63[^)]", name);
  if (traced_dtype_named(name, &dtype) && !tensors->mixed && plait_dtype_size(dtype) == tensors->element)
    return dtype;
  if (call_forms[kind].reduces)
    fail_at(at, "cannot reduce tensors of type \"%s\" with elements of %zu bytes", name, tensors->element);
  return PLAIT_U8;
}

typedef struct operands {
  argument tensors[SIDES];
  const json_t *splits[SIDES];
  bool coalesced;
} operands;

static void read_sides(location at, traced_call *call, const operands *operands) {
  const call_form *form = &call_forms[call->kind];
  if (call->kind == CALL_BARRIER)
    return;
  tensors found[SIDES] = {0};
  argument given[SIDES] = {operands->tensors[INPUT], operands->tensors[OUTPUT]};
  if (form->one_buffer || is_message(call->kind)) /* backends differ in where they note the one buffer */
    given[INPUT] = given[OUTPUT] = given[json_array_size(given[INPUT].value) ? INPUT : OUTPUT];
  for (int side = 0; side < SIDES; side++)
    collect_tensors(at, given[side].value, &found[side]);
  int typed = form->sides[INPUT] & (SIDE_AT_ROOT | SIDE_UNUSED) ? OUTPUT : INPUT; /* the side that every rank has */
  call->dtype = dtype_of(at, call->kind, given[typed].type, &found[typed]);
  size_t element = plait_dtype_size(call->dtype);
  for (int side = 0; side < SIDES; side++) {
    extent *extent = &call->sides[side];
    extent->count = found[side].total / element;
    if (form->sides[side] & SIDE_PER_RANK && !operands->coalesced) {
      if (found[side].bytes.count > 1)
        for (size_t i = 0; i < found[side].bytes.count; i++)
          trace_add_split(at, extent, found[side].bytes.at[i] / element);
      else if (call->kind == CALL_ALLTOALL && json_array_size(operands->splits[side]))
        trace_add_row_splits(at, extent, operands->splits[side]);
    }
    free(found[side].bytes.at);
  }
}

node_manner manner_of(const json_t *asynchronous) {
  if (!json_is_boolean(asynchronous) && !json_is_number(asynchronous))
    return MANNER_UNKNOWN;
  return json_is_true(asynchronous) || json_number_value(asynchronous) > 0 ? MANNER_ASYNCHRONOUS : MANNER_BLOCKING;
}

static const char *schema_of(const json_t *node) {
  const json_t *schema = json_object_get(node, "op_schema"), *attributes = json_object_get(node, "attrs");
  for (size_t i = 0; i < json_array_size(attributes); i++) {
    const char *name = json_string_value(json_object_get(json_array_get(attributes, i), "name"));
    if (name && !strcmp(name, "op_schema"))
      schema = json_object_get(json_array_get(attributes, i), "value");
  }
  return json_is_string(schema) ? json_string_value(schema) : "";
}

/* Takes the name of the next parameter from "(Tensor[] tensors, Dict(str, Any)? config=None)". *schema is at the
 * bracket or comma before it. */
static bool next_parameter(const char **schema, identifier *name) {
  if (!*schema || (**schema != '(' && **schema != ','))
    return false;
  const char *word = ++*schema;
  for (int depth = 0; **schema && (depth || !strchr(",)", **schema)); ++*schema) {
    depth += !!strchr("([", **schema) - !!strchr(")]", **schema);
    if (!depth && **schema == ' ')
      word = *schema + 1;
  }
  snprintf(name->text, sizeof name->text, "%.*s", (int)strcspn(word, "=,)"), word);
  return true;
}

void fail_for_any_source(location at) {
  fail_at(at, "a receive from any rank cannot be replayed, since the trace does not say who sent");
}

static void read_operator(location at, const json_t *value, const char *name, node *self) {
  traced_call *call = &self->call;
  operands operands = {0};
  const char *schema = schema_of(value);
  if (!kind_named(name, &call->kind, &operands.coalesced)) {
    if (strstr(schema, "ProcessGroup"))
      fail_at(at, "c10d::%.100s is no call that can be replayed", name);
    return;
  }
  self->role = NODE_OPERATOR;
  self->has_call = true;
  self->manner = call->kind == CALL_BARRIER ? MANNER_BLOCKING : MANNER_UNKNOWN;
  call->peer = is_message(call->kind) ? NO_RANK : 0;
  identifier parameter;
  schema = strchr(schema, '(');
  for (size_t i = 0; next_parameter(&schema, &parameter); i++) {
    argument given = argument_at(value, INPUT, i);
    const char *word = parameter.text;
    int side = starts_with(word, "output") ? OUTPUT : INPUT;
    if (strstr(word, "_split_sizes"))
      operands.splits[side] = given.value;
    else if (side == OUTPUT || starts_with(word, "input") || !strcmp(word, "tensors"))
      operands.tensors[side] = given;
    else if (!strcmp(word, "root_rank") || !strcmp(word, "src") || !strcmp(word, "dst"))
      call->peer = (int)whole_number_at(at, given.value, word, MOST_RANKS);
    else if (!strcmp(word, "tag"))
      call->tag = (int)whole_number_at(at, given.value, word, INT_MAX);
    else if (same_word(word, "async_op"))
      self->manner = manner_of(given.value);
  }
  if (call->peer == NO_RANK)
    fail_for_any_source(at);
  read_sides(at, call, &operands);
}

/* After the tensors, if it has any. The last four came with later versions. */
enum { SEQUENCE, GROUP, PEER, NAME, IN_SPLITS, OUT_SPLITS, FIRST_RANK, RANK_STRIDE, GROUP_SIZE, ASYNCHRONOUS };

void note_group(group_notes *notes, const char *name, const char *purpose, const json_t *const spacing[3]) {
  double start = json_number_value(spacing[0]), stride = json_number_value(spacing[1]);
  double size = json_number_value(spacing[2]);
  if (json_object_get(notes->listed, name))
    return;
  if (purpose && !strcmp(purpose, "default_pg"))
    set_json(notes->listed, name, json_pack("{s:[], s:f}", "ranks", "group_size", size));
  else if (size >= 1 && spacing[0] && start >= 0 && (stride > 0 || size == 1) && !json_object_get(notes->spaced, name))
    set_json(notes->spaced, name, json_pack("[f, f, f]", start, stride, size));
}

static void read_record(location at, const json_t *value, node *self, group_notes *notes) {
  size_t first = json_is_string(input_at(value, 1 + NAME));
  const char *name = json_string_value(input_at(value, first + NAME));
  if (!name)
    fail_at(at, "record_param_comms has no collective's name where any known schema has it");
  if (same_word(name, "init"))
    return;
  self->role = same_word(name, "wait") ? NODE_WAIT : NODE_RECORD;

  const json_t *sequence = input_at(value, first + SEQUENCE), *group = input_at(value, first + GROUP);
  self->counts_messages = json_is_true(json_array_get(sequence, 1));
  self->sequence = whole_number_at(at, json_is_array(sequence) ? json_array_get(sequence, 0) : sequence,
                                   "the sequence number", MOST_EXACT);
  identifier group_name = identifier_at(at, json_is_array(group) ? json_array_get(group, 0) : group, "the group");
  bool is_blank = !*group_name.text || (json_is_number(group) && !json_number_value(group));
  if (self->role == NODE_RECORD || !is_blank)
    self->call.group = trace_group_named(at, group_name.text);
  if (self->role == NODE_WAIT)
    return;
  note_group(notes, group_name.text, json_string_value(json_array_get(group, 1)),
             (const json_t *[]){input_at(value, first + FIRST_RANK), input_at(value, first + RANK_STRIDE),
                                input_at(value, first + GROUP_SIZE)});

  operands operands = {.tensors = {argument_at(value, INPUT, 0), argument_at(value, OUTPUT, 0)},
                       .splits = {input_at(value, first + IN_SPLITS), input_at(value, first + OUT_SPLITS)}};
  traced_call *call = &self->call;
  self->has_call = kind_named(name, &call->kind, &operands.coalesced) && (first || call->kind == CALL_BARRIER);
  if (!self->has_call)
    return;
  self->manner = manner_of(input_at(value, first + ASYNCHRONOUS));
  if (call->kind == CALL_RECV && json_number_value(input_at(value, first + PEER)) < 0)
    fail_for_any_source(at);
  /* While groups had no names, a record held its own rank in place of the root. */
  if (is_message(call->kind) || (has_root(call->kind) && !json_is_number(group)))
    call->peer = (int)whole_number_at(at, input_at(value, first + PEER), "the peer or root", MOST_RANKS);
  read_sides(at, call, &operands);
}

/* PyTorch cuts a long list short, and the records' first rank and stride must then do. */
static void read_group_list(location at, const json_t *value, group_notes *notes) {
  static const char *const keys[] = {"pg_name", "backend_id", "uid"};
  const char *text = json_string_value(input_at(value, 0));
  json_t *groups = text ? json_loads(text, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
  for (size_t i = 0; i < json_array_size(groups); i++) {
    json_t *group = json_array_get(groups, i);
    for (size_t key = 0; key < LENGTH(keys); key++)
      if (json_object_get(group, keys[key]))
        set_json(notes->listed, identifier_at(at, json_object_get(group, keys[key]), keys[key]).text,
                 json_incref(group));
    if (json_object_size(notes->listed) > LENGTH(keys) * MOST_GROUPS)
      fail_at(at, "a trace may have at most %d groups", MOST_GROUPS);
  }
  json_decref(groups);
}

const char *const communication_words[] = {"c10d::", "record_param_comms", "process_group:init", NULL};

node node_read(location at, const json_t *value, group_notes *notes) {
  const char *name = json_string_value(json_object_get(value, "name"));
  const json_t *parent = json_object_get(value, json_object_get(value, "parent") ? "parent" : "ctrl_deps");
  node self = {.id = at.entry, .call = {.group = ANY_GROUP, .entry = at.entry}};
  if (!name)
    fail_at(at, "the node has no name");
  if (starts_with(name, "c10d::"))
    read_operator(at, value, name + strlen("c10d::"), &self);
  else if (!strcmp(name, "record_param_comms"))
    read_record(at, value, &self, notes);
  else if (strstr(name, "process_group:init"))
    read_group_list(at, value, notes);
  self.parent = json_is_number(parent) ? (long long)whole_number_at(at, parent, "the parent", MOST_EXACT) : NO_PARENT;
  return self;
}
