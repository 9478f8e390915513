/* Builds a trace, and knows the names that traces give to calls and types. */
#include "bench/replay/trace.h"

#include "bench/names.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

trace trace_create(const char *file) {
  return (trace){.file = memcpy(allocate(strlen(file) + 1, 1), file, strlen(file)),
                 .entry_word = "node",
                 .group_numbers = built(json_object()),
                 .requests = built(json_object())};
}

void trace_destroy(trace *self) {
  for (size_t i = 0; i < self->groups.count; i++)
    free(self->groups.at[i].members.at);
  free(self->groups.at);
  free(self->splits.at);
  free(self->steps.at);
  free(self->entries.at);
  free(self->file);
  json_decref(self->group_numbers);
  json_decref(self->requests);
}

label label_of(const trace *trace, long long entry) {
  label self;
  snprintf(self.text, sizeof self.text, "%.1100s, %s %lld", trace->file, trace->entry_word, entry);
  return self;
}

void fail_at(location at, const char *format, ...) {
  char reason[3072];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  fail("%s: %s", label_of(at.trace, at.entry).text, reason);
}

static identifier spelled(const json_t *value) {
  identifier self = {0};
  char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(16));
  snprintf(self.text, sizeof self.text, "%s", text ? text : "");
  free(text);
  return self;
}

size_t whole_number_at(location at, const json_t *value, const char *what, size_t most) {
  double number = json_number_value(value);
  if (!value)
    fail_at(at, "%s is missing", what);
  if (!json_is_number(value))
    fail_at(at, "%s must be a number, and is %.60s", what, spelled(value).text);
  if (number < 0 || number > (double)most || number != floor(number))
    fail_at(at, "%s must be a whole number from 0 to %zu, and is %.16g", what, most, number);
  return (size_t)number;
}

identifier identifier_at(location at, const json_t *value, const char *what) {
  identifier self = {0};
  if (json_is_string(value))
    snprintf(self.text, sizeof self.text, "%s", json_string_value(value));
  else if (json_is_number(value))
    snprintf(self.text, sizeof self.text, "%.17g", json_number_value(value));
  else if (json_is_array(value))
    self = spelled(value);
  else
    fail_at(at, "%s must be a number or a string", what);
  if (strlen(self.text) == sizeof self.text - 1)
    fail_at(at, "%s is longer than %zu bytes", what, sizeof self.text - 2);
  return self;
}

/* Besides plait's own. same_word lets underscores come and go. */
static const struct {
  const char *name;
  call_kind kind;
  bool coalesced;
} other_kinds[] = {
    {"allreduce_coalesced", CALL_ALLREDUCE, true},
    {"reduce_scatter_base", CALL_REDUCE_SCATTER, false},
    {"reduce_scatter_v", CALL_REDUCE_SCATTER, false},
    {"reduce_scatter_tensor_coalesced", CALL_REDUCE_SCATTER, true},
    {"allgather_base", CALL_ALLGATHER, false},
    {"allgather_v", CALL_ALLGATHER, false},
    {"allgather_coalesced", CALL_ALLGATHER, true},
    {"allgather_into_tensor_coalesced", CALL_ALLGATHER, true},
    {"gather_into_tensor", CALL_GATHER, false},
    {"alltoall_base", CALL_ALLTOALL, false},
    {"alltoall_single", CALL_ALLTOALL, false},
    {"alltoall_v", CALL_ALLTOALL, false},
    {"monitored_barrier", CALL_BARRIER, false},
    {"isend", CALL_SEND, false},
    {"irecv", CALL_RECV, false},
    {"recv_any_source", CALL_RECV, false},
};

bool kind_named(const char *name, call_kind *kind, bool *coalesced) {
  *coalesced = false;
  for (*kind = 0; *kind < CALL_KINDS; ++*kind)
    if (same_word(name, call_forms[*kind].name))
      return true;
  for (size_t i = 0; i < LENGTH(other_kinds); i++)
    if (same_word(name, other_kinds[i].name)) {
      *kind = other_kinds[i].kind;
      *coalesced = other_kinds[i].coalesced;
      return true;
    }
  return false;
}

/* Besides those that flags take: PyTorch's own names, and the C++ names that compilers give it. */
static const struct {
  const char *name;
  plait_dtype dtype;
} other_dtypes[] = {
    {"float8_e4m3fn", PLAIT_F8E4M3},  {"complex<float>", PLAIT_C64},     {"complex<double>", PLAIT_C128},
    {"signed char", PLAIT_I8},        {"unsigned char", PLAIT_U8},       {"short int", PLAIT_I16},
    {"unsigned short", PLAIT_U16},    {"short unsigned int", PLAIT_U16}, {"unsigned int", PLAIT_U32},
    {"long int", PLAIT_I64},          {"long long", PLAIT_I64},          {"unsigned long", PLAIT_U64},
    {"long unsigned int", PLAIT_U64}, {"ComplexFloat", PLAIT_C64},       {"ComplexDouble", PLAIT_C128},
};

bool traced_dtype_named(const char *name, plait_dtype *dtype) {
  static const char *const prefixes[] = {"c10::", "torch."};
  for (size_t i = 0; i < LENGTH(prefixes); i++)
    if (!strncasecmp(name, prefixes[i], strlen(prefixes[i])))
      name += strlen(prefixes[i]);
  for (size_t i = 0; i < LENGTH(other_dtypes); i++)
    if (same_word(name, other_dtypes[i].name)) {
      *dtype = other_dtypes[i].dtype;
      return true;
    }
  return dtype_named(name, dtype);
}

int trace_group_named(location at, const char *name) {
  trace *self = at.trace;
  const json_t *known = json_object_get(self->group_numbers, name);
  if (known)
    return (int)json_integer_value(known);
  if (self->groups.count == MOST_GROUPS)
    fail_at(at, "a trace may have at most %d groups", MOST_GROUPS);
  trace_group group = {0};
  snprintf(group.name, sizeof group.name, "%s", name);
  set_json(self->group_numbers, name, json_integer((json_int_t)self->groups.count));
  APPEND(self->groups, group);
  return (int)self->groups.count - 1;
}

void trace_add_member(location at, int group, size_t rank) {
  if (++at.trace->members > MOST_MEMBERS)
    fail_at(at, "the traces may list at most %d members of groups", MOST_MEMBERS);
  APPEND(at.trace->groups.at[group].members, (int)rank);
}

void trace_add_members(location at, int group, const json_t *ranks) {
  if (!json_is_array(ranks))
    fail_at(at, "the ranks of group \"%s\" must be a list", at.trace->groups.at[group].name);
  for (size_t i = 0; i < json_array_size(ranks); i++)
    trace_add_member(at, group, whole_number_at(at, json_array_get(ranks, i), "a rank of the group", MOST_RANKS));
}

void trace_add_split(location at, extent *extent, size_t count) {
  if (at.trace->splits.count == MOST_SPLITS)
    fail_at(at, "the traces may have at most %d splits", MOST_SPLITS);
  if (!extent->split_count++)
    extent->first_split = (uint32_t)at.trace->splits.count;
  APPEND(at.trace->splits, count);
}

void trace_add_row_splits(location at, extent *extent, const json_t *splits) {
  size_t rows = 0;
  for (size_t i = 0; i < json_array_size(splits); i++)
    rows += whole_number_at(at, json_array_get(splits, i), "a split", MOST_BUFFER_BYTES);
  if (rows ? extent->count % rows : extent->count)
    fail_at(at, "splits of %zu rows in all do not fit a tensor of %zu elements", rows, extent->count);
  for (size_t i = 0; i < json_array_size(splits); i++)
    trace_add_split(at, extent,
                    (size_t)json_number_value(json_array_get(splits, i)) * (rows ? extent->count / rows : 0));
}

uint32_t trace_start(location at, trace_entry entry) {
  trace *self = at.trace;
  if (self->entries.count == MOST_CALLS)
    fail_at(at, "the traces may have at most %d calls", MOST_CALLS);
  for (int side = 0; side < SIDES; side++)
    if (entry.call.sides[side].count > MOST_BUFFER_BYTES / plait_dtype_size(entry.call.dtype))
      fail_at(at, "a buffer of %zu %s is larger than the limit of 1 TiB", entry.call.sides[side].count,
              plait_dtype_name(entry.call.dtype));
  uint32_t call = (uint32_t)self->entries.count;
  entry.call.entry = at.entry;
  APPEND(self->entries, entry);
  APPEND(self->steps, (step){call, false});
  return call;
}

void trace_wait(trace *self, uint32_t call) {
  if (!self->entries.at[call].call.awaited)
    APPEND(self->steps, (step){call, true});
  self->entries.at[call].call.awaited = true;
}

void trace_name_request(trace *self, uint32_t call, const char *request) {
  const char *group = self->groups.at[self->entries.at[call].call.group].name;
  if (!json_object_get(self->requests, request))
    set_json(self->requests, request, json_object());
  json_t *groups = json_object_get(self->requests, request);
  if (!json_object_get(groups, group))
    set_json(groups, group, json_array());
  append_json(json_object_get(groups, group), json_integer(call));
}

static void wait_for_all(trace *self, const json_t *calls) {
  for (size_t i = 0; i < json_array_size(calls); i++)
    trace_wait(self, (uint32_t)json_integer_value(json_array_get(calls, i)));
}

void trace_await(trace *self, int group, const char *request) {
  json_t *groups = json_object_get(self->requests, request);
  if (group == ANY_GROUP) {
    for (void *each = json_object_iter(groups); each; each = json_object_iter_next(groups, each))
      wait_for_all(self, json_object_iter_value(each));
  } else {
    wait_for_all(self, json_object_get(groups, self->groups.at[group].name));
    json_object_del(groups, self->groups.at[group].name);
  }
  if (group == ANY_GROUP || !json_object_size(groups))
    json_object_del(self->requests, request);
}
