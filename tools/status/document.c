/* Builds the JSON of an inquiry. */
#include "status/document.h"

#include <stdlib.h>
#include <string.h>

json_t *lenient_string(const char *bytes) {
  if (!bytes)
    return json_null();
  json_t *string = json_string(bytes);
  if (string)
    return string;
  char *plain = allocate(strlen(bytes) + 1, 1);
  for (size_t i = 0; bytes[i]; i++)
    plain[i] = (unsigned char)bytes[i] < 0x80 ? bytes[i] : '?';
  string = built(json_string(plain));
  free(plain);
  return string;
}

static json_t *list_ranks(const int *ranks, int count) {
  json_t *list = built(json_array());
  for (int i = 0; i < count; i++)
    append_json(list, json_integer(ranks[i]));
  return list;
}

#define NAME(constant, value, name) [value] = (name),
static const char *const states[] = {PLAIT_RANK_STATES(NAME)}, *const causes[] = {PLAIT_WAIT_CAUSES(NAME)};
static const char *const slowdown_kinds[] = {PLAIT_SLOWDOWN_KINDS(NAME)};
#undef NAME

static json_t *describe_waiting(const plait_inquiry *inquiry, plait_period period, int rank) {
  const plait_waiting *waiting = plait_inquiry_waiting(inquiry, period, rank);
  double per_second = waiting->period_seconds > 0 ? 1 / waiting->period_seconds : 0;
  json_t *reasons = built(json_array());
  const plait_wait_reason *reason;
  for (int i = 0; (reason = plait_inquiry_wait_reason(inquiry, period, rank, i)); i++) {
    const int ranks[] = {reason->rank, reason->other_rank};
    int count = (ranks[0] >= 0) + (ranks[1] >= 0);
    json_t *hosts = built(json_array());
    for (int end = 0; end < count; end++)
      append_json(hosts, lenient_string(plait_inquiry_rank(inquiry, ranks[end])->host));
    append_json(reasons, json_pack("{ss so so sf}", "cause", causes[reason->cause], "ranks", list_ranks(ranks, count),
                                   "hosts", hosts, "share", reason->seconds * per_second));
  }
  return built(json_pack("{sf sf so}", "seconds", waiting->period_seconds, "share", waiting->wait_seconds * per_second,
                         "reasons", reasons));
}

static json_t *describe_slowdowns(const plait_inquiry *inquiry, plait_period period) {
  json_t *list = built(json_array());
  const plait_slowdown *each;
  for (int i = 0; (each = plait_inquiry_slowdown(inquiry, period, i)); i++)
    append_json(list, json_pack("{ss so sf so}", "kind", slowdown_kinds[each->kind], "ranks",
                                list_ranks(each->ranks, each->rank_count), "share", each->share, "text",
                                lenient_string(each->text)));
  return list;
}

static json_t *both_periods(json_t *recent, json_t *whole) {
  return built(json_pack("{so so}", "recent", recent, "whole", whole));
}

static json_t *describe_rank(const plait_inquiry *inquiry, int rank) {
  const plait_rank_report *report = plait_inquiry_rank(inquiry, rank);
  json_t *waiting = plait_inquiry_waiting(inquiry, PLAIT_PERIOD_WHOLE, rank)
                        ? both_periods(describe_waiting(inquiry, PLAIT_PERIOD_RECENT, rank),
                                       describe_waiting(inquiry, PLAIT_PERIOD_WHOLE, rank))
                        : json_null();
  return built(json_pack("{si so si ss s[] so}", "rank", rank, "host", lenient_string(report->host), "pid", report->pid,
                         "state", states[report->state], "calls", "waiting", waiting));
}

static json_t *describe_counters(const plait_counters *counters) {
  return built(json_pack("{sI sI sI sf}", "calls", (json_int_t)counters->calls, "bytes_sent",
                         (json_int_t)counters->bytes_sent, "bytes_received", (json_int_t)counters->bytes_received,
                         "wait_seconds", counters->wait_seconds));
}

/* The whole group's counters under "total", and each transport's under its name. null if the member has not answered.
 */
static json_t *describe_member_counters(const plait_inquiry *inquiry, int group, int member) {
  const plait_counters *total = plait_inquiry_counters(inquiry, group, member, NULL);
  if (!total)
    return json_null();
  json_t *all = built(json_pack("{so}", "total", describe_counters(total)));
  const char *transport;
  for (int i = 0; (transport = plait_transport_name(i)); i++) {
    json_t *counters = describe_counters(plait_inquiry_counters(inquiry, group, member, transport));
    built(json_object_set_new(all, transport, counters) ? NULL : all);
  }
  return all;
}

static json_t *describe_group(const plait_inquiry *inquiry, int group) {
  const plait_group_report *report = plait_inquiry_group(inquiry, group);
  json_t *members = built(json_array());
  for (int i = 0; i < report->size; i++)
    append_json(members,
                json_pack("{so so so}", "rank", report->ranks[i] < 0 ? json_null() : json_integer(report->ranks[i]),
                          "last_call", lenient_string(report->last_calls[i]), "counters",
                          describe_member_counters(inquiry, group, i)));
  return built(json_pack("{so so so s[]}", "name", lenient_string(report->name), "failure",
                         lenient_string(report->failure), "members", members, "waits"));
}

/* Adds each call to its rank, and to its group's waits. All the ranks in one collective share one wait. */
static void add_calls(const plait_inquiry *inquiry, const json_t *ranks, const json_t *groups) {
  json_t *waiting = NULL;
  const int *awaited = NULL;
  const plait_call_report *call;
  for (int i = 0; (call = plait_inquiry_call(inquiry, i)); i++) {
    const json_t *group = json_array_get(groups, (size_t)call->group);
    append_json(json_object_get(json_array_get(ranks, (size_t)call->rank), "calls"),
                json_pack("{sO so so sf sb sb}", "group", json_object_get(group, "name"), "call",
                          lenient_string(call->name), "description", lenient_string(call->description), "age",
                          call->age, "queued", call->queued, "blocking", call->blocking));
    if (call->awaited_count == 0)
      continue;
    if (call->awaited != awaited) {
      waiting = built(json_array());
      append_json(json_object_get(group, "waits"),
                  json_pack("{so so so}", "call", lenient_string(call->name), "ranks", waiting, "waiting_for",
                            list_ranks(call->awaited, call->awaited_count)));
    }
    awaited = call->awaited;
    append_json(waiting, json_integer(call->rank));
  }
}

static int compare_groups(const void *left, const void *right) {
  const json_t *one = *(json_t *const *)left, *other = *(json_t *const *)right;
  int order =
      strverscmp(json_string_value(json_object_get(one, "name")), json_string_value(json_object_get(other, "name")));
  json_int_t first[2];
  for (int i = 0; i < 2; i++)
    first[i] =
        json_integer_value(json_object_get(json_array_get(json_object_get(i ? other : one, "members"), 0), "rank"));
  return order ? order : (int)(first[0] - first[1]);
}

/* Takes over the reference to groups. */
static json_t *sort_groups(json_t *groups) {
  size_t count = json_array_size(groups);
  json_t **order = (json_t **)allocate(count, sizeof(json_t *)), *sorted = built(json_array());
  for (size_t i = 0; i < count; i++)
    order[i] = json_incref(json_array_get(groups, i));
  qsort((void *)order, count, sizeof(json_t *), compare_groups);
  for (size_t i = 0; i < count; i++)
    append_json(sorted, order[i]);
  free((void *)order);
  json_decref(groups);
  return sorted;
}

json_t *describe_job(const plait_inquiry *inquiry) {
  json_t *ranks = built(json_array()), *groups = built(json_array());
  json_t *culprits = built(json_array()), *cycles = built(json_array());
  for (int i = 0; plait_inquiry_rank(inquiry, i); i++)
    append_json(ranks, describe_rank(inquiry, i));
  for (int i = 0; plait_inquiry_group(inquiry, i); i++)
    append_json(groups, describe_group(inquiry, i));
  add_calls(inquiry, ranks, groups);
  const plait_finding *finding;
  for (int i = 0; (finding = plait_inquiry_finding(inquiry, i)); i++) {
    json_t *text = lenient_string(finding->text);
    if (finding->is_cycle)
      append_json(cycles, json_pack("{so so}", "ranks", list_ranks(finding->ranks, finding->rank_count), "text", text));
    else
      append_json(culprits, json_pack("{si so}", "rank", finding->ranks[0], "text", text));
  }
  json_t *slowdowns =
      both_periods(describe_slowdowns(inquiry, PLAIT_PERIOD_RECENT), describe_slowdowns(inquiry, PLAIT_PERIOD_WHOLE));
  return built(json_pack("{so so so so so}", "ranks", ranks, "groups", sort_groups(groups), "culprits", culprits,
                         "cycles", cycles, "slowdowns", slowdowns));
}
