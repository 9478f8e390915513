/* Reads Chakra's protobuf traces. One that was converted from PyTorch's still has the operators and records, which say
 * all about a call. Any other has only Chakra's own nodes for communication. */
#include "bench/replay/chakra.pb-c.h"
#include "bench/replay/execution.h"
#include "bench/replay/graph.h"
#include "bench/replay/readers.h"

#include <ctype.h>
#include <limits.h>
#include <sys/param.h>

enum { TYPE_SEND = 5, TYPE_RECEIVE = 6, TYPE_COLLECTIVE = 7 };

/* By comm_type. */
static const call_kind collectives[] = {CALL_ALLREDUCE,      CALL_REDUCE,    CALL_ALLGATHER, CALL_GATHER,
                                        CALL_SCATTER,        CALL_BROADCAST, CALL_ALLTOALL,  CALL_REDUCE_SCATTER,
                                        CALL_REDUCE_SCATTER, CALL_BARRIER};

typedef struct reading {
  execution execution;
  graph graph;
  json_t *latest; /* by thread, the number of its latest operator or record among the execution's nodes */
} reading;

static json_t *value_of(const Chakra__Attribute *attribute) {
  if (attribute->text)
    return json_string_nocheck(attribute->text);
  if (attribute->has_small || attribute->has_large)
    return json_real(attribute->has_small ? attribute->small : (double)attribute->large);
  if (attribute->has_small_unsigned || attribute->has_large_unsigned)
    return json_real(attribute->has_small_unsigned ? attribute->small_unsigned : (double)attribute->large_unsigned);
  return json_null();
}

static json_t *attributes_of(const Chakra__Node *node) {
  json_t *self = built(json_object());
  for (size_t i = 0; i < node->n_attributes; i++)
    if (node->attributes[i]->name)
      set_json(self, node->attributes[i]->name, value_of(node->attributes[i]));
  return self;
}

/* Python's notation differs from JSON in its quotes, in \x, and in True, False and None. */
static json_t *python_list(location at, const char *text) {
  char *json = allocate(2 * strlen(text) + 1, 1), *end = json, quote = 0;
  for (; *text; text++) {
    if (quote ? *text == quote : *text == '\'' || *text == '"') {
      quote = (char)(quote ? 0 : *text);
      *end++ = '"';
    } else if (!quote && starts_with(text, "None")) {
      end = stpcpy(end, "null");
      text += strlen("None") - 1;
    } else if (!quote) {
      *end++ = (char)tolower((unsigned char)*text);
    } else if (*text == '\\' && text[1]) {
      text++;
      end = stpcpy(end, *text == '\'' ? "'" : *text == 'x' ? "\\u00" : (char[]){'\\', *text, 0});
    } else {
      end = stpcpy(end, *text == '"' ? "\\\"" : (char[]){*text, 0});
    }
  }
  json_error_t error;
  json_t *list = json_loads(json, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
  if (!list)
    fail_at(at, "the arguments are no list of Python's: %s", error.text);
  free(json);
  return list;
}

static json_t *arguments_of(location at, const Chakra__Arguments *arguments) {
  return json_pack("{s:o, s:o}", "values", python_list(at, arguments && arguments->values ? arguments->values : "[]"),
                   "types", python_list(at, arguments && arguments->types ? arguments->types : "[]"));
}

static bool is_pytorch_communication(const Chakra__Node *node) {
  for (const char *const *word = communication_words; node->name && node->inputs && *word; word++)
    if (strstr(node->name, *word))
      return true;
  return false;
}

/* Chakra's converter drops most parents. But a record comes straight after its operator on their thread, and a call
 * within a barrier has the barrier's number. */
static long long parent_of(const node *record, const node *before) {
  bool is_in_barrier = before->call.kind == CALL_BARRIER && before->sequence == record->sequence &&
                       before->call.group == record->call.group && record->call.kind == CALL_ALLREDUCE;
  return before->role == NODE_OPERATOR || is_in_barrier ? before->id : NO_PARENT;
}

static void read_pytorch_node(reading *self, location at, const Chakra__Node *given) {
  json_t *value = attributes_of(given);
  set_json(value, "name", json_string_nocheck(given->name));
  set_json(value, "inputs", arguments_of(at, given->inputs));
  set_json(value, "outputs", arguments_of(at, given->outputs));
  node node = node_read(at, value, &self->execution.notes);
  identifier thread;
  snprintf(thread.text, sizeof thread.text, "%.17g", json_number_value(json_object_get(value, "tid")));
  const json_t *before = json_object_get(self->latest, thread.text);
  if (node.role == NODE_RECORD && before)
    node.parent = parent_of(&node, &self->execution.nodes.at[json_integer_value(before)]);
  if (node.role == NODE_RECORD || node.role == NODE_OPERATOR)
    set_json(self->latest, thread.text, json_integer((json_int_t)self->execution.nodes.count));
  execution_add(&self->execution, node);
  json_decref(value);
}

static int number_or(location at, const json_t *attributes, const char *name, size_t most, int absent) {
  const json_t *value = json_object_get(attributes, name);
  return value ? (int)whole_number_at(at, value, name, most) : absent;
}

/* comm_size is the bytes of a rank's input. Peers are ranks of the job, and nothing names a type or a root. */
static trace_entry read_call(location at, int type, const json_t *attributes) {
  trace_entry self = {.caller = NO_RANK};
  traced_call *call = &self.call;
  identifier group = {""};
  if (type == TYPE_COLLECTIVE) {
    const json_t *kind = json_object_get(attributes, "comm_type"), *name = json_object_get(attributes, "pg_name");
    call->kind = collectives[whole_number_at(at, kind, "comm_type", LENGTH(collectives) - 1)];
    group = name ? identifier_at(at, name, "pg_name") : group;
  } else {
    const char *peer = type == TYPE_SEND ? "comm_dst" : "comm_src";
    call->kind = type == TYPE_SEND ? CALL_SEND : CALL_RECV;
    call->peer = (int)whole_number_at(at, json_object_get(attributes, peer), peer, MOST_RANKS);
    call->tag = number_or(at, attributes, "comm_tag", INT_MAX, 0);
    self.caller = number_or(at, attributes, type == TYPE_SEND ? "comm_src" : "comm_dst", MOST_RANKS, NO_RANK);
  }
  call->group = trace_group_named(at, *group.text ? group.text : "default");
  at.trace->groups.at[call->group].is_unlisted |= *group.text != 0;
  if (call->kind == CALL_BARRIER)
    return self;
  call->dtype = call_forms[call->kind].reduces ? PLAIT_F32 : PLAIT_U8;
  size_t bytes = whole_number_at(at, json_object_get(attributes, "comm_size"), "comm_size", MOST_BUFFER_BYTES);
  call->sides[INPUT].count = howmany(bytes, plait_dtype_size(call->dtype));
  call->lacks_count[OUTPUT] = true;
  return self;
}

static void read_node(reading *self, const Chakra__Node *node) {
  location at = {self->execution.trace, (long long)node->id};
  if (is_pytorch_communication(node))
    read_pytorch_node(self, at, node);
  if (self->execution.nodes.count)
    return;
  graph_add_node(&self->graph, at);
  graph_add_dependencies(&self->graph, at, node->control_dependencies, node->n_control_dependencies);
  graph_add_dependencies(&self->graph, at, node->data_dependencies, node->n_data_dependencies);
  if (node->type == TYPE_SEND || node->type == TYPE_RECEIVE || node->type == TYPE_COLLECTIVE) {
    json_t *attributes = attributes_of(node);
    graph_add_call(&self->graph, at, read_call(at, node->type, attributes));
    json_decref(attributes);
  }
}

bool read_chakra_trace(scanner *scanner, trace *trace) {
  size_t length;
  const uint8_t *bytes = scanner_message(scanner, &length);
  Chakra__Header *header = bytes ? chakra__header__unpack(NULL, length, bytes) : NULL;
  bool is_chakra = header && !header->base.n_unknown_fields;
  if (header)
    chakra__header__free_unpacked(header, NULL);
  if (!is_chakra)
    return false;
  reading self = {.execution = execution_create(trace), .latest = built(json_object())};
  for (scanner->entry = 1; (bytes = scanner_message(scanner, &length)); scanner->entry++) {
    Chakra__Node *node = chakra__node__unpack(NULL, length, bytes);
    if (!node)
      scanner_fail(scanner, "this is no node of a Chakra trace");
    read_node(&self, node);
    chakra__node__free_unpacked(node, NULL);
  }
  if (!self.execution.nodes.count)
    graph_note_calls(&self.graph, trace);
  execution_finish(&self.execution);
  graph_destroy(&self.graph);
  json_decref(self.latest);
  return true;
}
