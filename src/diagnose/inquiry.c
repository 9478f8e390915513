/* Presents a job's wait graph, the diagnosis of its stuck calls, its counters and its waiting times through the public
 * API. This runs in the process that asks, so the job pays only for gathering the records. */
#include "diagnose/diagnosis.h"
#include "diagnose/slowdowns.h"
#include "diagnose/status_protocol.h"

#include <inttypes.h>

#define STUCK_SECONDS 0.5

struct plait_inquiry {
  byte_buffer records;
  byte_buffer ranks, groups, calls, findings; /* arrays of the public reports */
  byte_buffer counters; /* for each group, an array of pointers to its members' counters_records */
  byte_buffer owned;    /* pointers to the memory that those use, apart from the records */
  job_waiting waiting;
};

/* Gives zeroed memory that lasts as long as the inquiry, or NULL. */
static void *own(plait_inquiry *inquiry, size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  inquiry->owned.failed |= !memory;
  if (buffer_add(&inquiry->owned, (const void *)&memory, sizeof memory))
    return memory;
  free(memory);
  return NULL;
}

static const char *own_text(plait_inquiry *inquiry, const char *words, size_t length) {
  char *copy = own(inquiry, length, 1);
  return copy ? memcpy(copy, words, length) : NULL;
}

/* A label is "host b, pid 4711". */
static void report_rank(plait_inquiry *inquiry, const rank_node *node) {
  const char *host = node->label + strcspn(node->label, " "), *pid = strrchr(node->label, ' ');
  host += *host == ' ';
  const char *comma = strrchr(host, ',');
  plait_rank_report report = {own_text(inquiry, host, comma ? (size_t)(comma - host) : 0),
                              pid ? (int)(strtoul(pid, NULL, 10) & INT32_MAX) : 0, node->state};
  buffer_add(&inquiry->ranks, &report, sizeof report);
}

static void report_group(plait_inquiry *inquiry, const group_node *group) {
  int *ranks = own(inquiry, (size_t)group->size, sizeof *ranks);
  const char **last_calls = (const char **)own(inquiry, (size_t)group->size, sizeof *last_calls);
  for (int member = 0; ranks && last_calls && member < group->size; member++) {
    ranks[member] = group->members[member].rank;
    if (group->members[member].progress.number > 0) {
      text call = {0};
      progress_add_call(&call, &group->members[member].progress);
      last_calls[member] = own_text(inquiry, call.chars, call.length);
    }
  }
  plait_group_report report = {group->name, *group->failure ? group->failure : NULL, group->size, ranks, last_calls};
  buffer_add(&inquiry->groups, &report, sizeof report);
}

static void report_counters(plait_inquiry *inquiry, const wait_graph *graph) {
  for (int i = 0; i < graph->group_count; i++) {
    void *by_member = own(inquiry, (size_t)graph->groups[i].size, sizeof(counters_record *));
    buffer_add(&inquiry->counters, (const void *)&by_member, sizeof by_member);
  }
  if (inquiry->counters.failed || inquiry->owned.failed)
    return;
  const counters_record ***by_group = inquiry->counters.bytes;
  records_each (each, inquiry->records.bytes, inquiry->records.length) {
    const counters_record *record = (const counters_record *)each;
    const group_node *group = each->kind == RECORD_COUNTERS ? wait_graph_find_group(graph, record->group) : NULL;
    if (group && record->member < group->size && group->members[record->member].rank == each->rank)
      by_group[group - graph->groups][record->member] = record;
  }
}

static void report_calls(plait_inquiry *inquiry, const wait_graph *graph) {
  int *awaited = NULL;
  for (int i = 0; i < graph->sorted_count; i++) {
    const call_node *call = graph->sorted[i];
    if (call->first == call)
      awaited = own(inquiry, (size_t)call->absent_count, sizeof *awaited);
    for (int absent = 0; awaited && absent < call->absent_count; absent++)
      awaited[absent] = call->group->members[call->absent[absent]].rank;
    plait_call_report report = {call->rank,
                                (int)(call->group - graph->groups),
                                label_of(call),
                                record_text(&call->record->head, 1),
                                call->record->age,
                                is_queued(call),
                                is_blocking(call),
                                call->first->absent_count,
                                awaited};
    buffer_add(&inquiry->calls, &report, sizeof report);
  }
}

static void report_finding(plait_inquiry *inquiry, bool is_cycle, const wait_edge *edges, size_t count,
                           const text *words) {
  int *ranks = own(inquiry, count, sizeof *ranks);
  for (size_t i = 0; ranks && i < count; i++)
    ranks[i] = edges[i].rank;
  plait_finding finding = {is_cycle, (int)count, ranks, own_text(inquiry, words->chars, words->length)};
  buffer_add(&inquiry->findings, &finding, sizeof finding);
}

static bool report_findings(plait_inquiry *inquiry, const wait_graph *graph) {
  diagnosis result;
  bool is_diagnosed = diagnosis_begin(&result, graph, NULL, STUCK_SECONDS);
  for (int i = 0; is_diagnosed && i < graph->sorted_count; i++)
    if (!is_queued(graph->sorted[i]) && diagnosis_is_stuck(&result, graph->sorted[i]))
      diagnosis_follow(&result, graph->sorted[i]);
  is_diagnosed = is_diagnosed && diagnosis_conclude(&result);
  for (int cycle = 0; is_diagnosed && cycle < cycle_count(&result); cycle++) {
    text words = {0};
    byte_buffer edges = {0};
    diagnosis_add_cycle(&words, &result, cycle);
    diagnosis_list_cycle(&result, cycle, &edges);
    report_finding(inquiry, true, edges.bytes, edges.length / sizeof(wait_edge), &words);
    is_diagnosed = !edges.failed;
    buffer_clear(&edges);
  }
  for (int rank = 0; is_diagnosed && rank < graph->size; rank++)
    if (result.culprits[rank] != NO_EDGE) {
      text words = {0};
      diagnosis_add_culprit(&words, &result, rank);
      report_finding(inquiry, false, edge_at(&result, result.culprits[rank]), 1, &words);
    }
  diagnosis_clear(&result);
  return is_diagnosed;
}

static bool fill(plait_inquiry *inquiry, int job_size) {
  wait_graph graph;
  bool filled = wait_graph_build(&graph, &inquiry->records, job_size);
  if (filled) {
    for (int rank = 0; rank < job_size; rank++)
      report_rank(inquiry, &graph.ranks[rank]);
    for (int i = 0; i < graph.group_count; i++)
      report_group(inquiry, &graph.groups[i]);
    report_counters(inquiry, &graph);
    report_calls(inquiry, &graph);
    job_waiting_build(&inquiry->waiting, &graph, &inquiry->records);
    filled = !inquiry->waiting.failed && report_findings(inquiry, &graph);
  }
  wait_graph_clear(&graph);
  return filled && !inquiry->ranks.failed && !inquiry->groups.failed && !inquiry->calls.failed &&
         !inquiry->findings.failed && !inquiry->counters.failed && !inquiry->owned.failed;
}

plait_status inquiry_create(byte_buffer *records, int job_size, plait_inquiry **created) {
  plait_inquiry *inquiry = calloc(1, sizeof *inquiry);
  if (!inquiry) {
    buffer_clear(records);
    return error_no_memory();
  }
  inquiry->records = *records;
  *records = (byte_buffer){0};
  plait_status status = PLAIT_OK;
  if (!records_are_valid(inquiry->records.bytes, inquiry->records.length, job_size))
    status = error_set(PLAIT_ERROR_SYSTEM, "its reply makes no sense");
  else if (!fill(inquiry, job_size))
    status = error_no_memory();
  if (status)
    plait_inquiry_destroy(inquiry);
  else
    *created = inquiry;
  return status;
}

plait_status plait_inquire(uint64_t job, double seconds, plait_inquiry **inquiry) {
  if (!inquiry)
    return error_set(PLAIT_ERROR_ARGUMENT, "%s: inquiry is NULL; pass the address of a handle", __func__);
  *inquiry = NULL;
  if (!(seconds > 0 && seconds <= INQUIRY_LONGEST_SECONDS))
    return error_set(PLAIT_ERROR_ARGUMENT, "%s: the time is %g s; it must be above 0 and at most %g", __func__, seconds,
                     INQUIRY_LONGEST_SECONDS);
  byte_buffer records = {0};
  int job_size = 0;
  plait_status status = status_client_fetch(job, seconds, &records, &job_size);
  if (!status)
    status = inquiry_create(&records, job_size, inquiry);
  buffer_clear(&records);
  return status ? error_set(status, "cannot ask job %016" PRIx64 ": %s", job, plait_last_error()) : PLAIT_OK;
}

void plait_inquiry_destroy(plait_inquiry *inquiry) {
  if (!inquiry)
    return;
  for (size_t i = 0; i < inquiry->owned.length / sizeof(void *); i++)
    free(((void **)inquiry->owned.bytes)[i]);
  byte_buffer *buffers[] = {&inquiry->records,  &inquiry->ranks,    &inquiry->groups, &inquiry->calls,
                            &inquiry->findings, &inquiry->counters, &inquiry->owned};
  for (size_t i = 0; i < sizeof buffers / sizeof(byte_buffer *); i++)
    buffer_clear(buffers[i]);
  job_waiting_clear(&inquiry->waiting);
  free(inquiry);
}

static const void *report_at(const byte_buffer *reports, size_t size, int index) {
  return index >= 0 && (size_t)index < reports->length / size ? (const char *)reports->bytes + (size_t)index * size
                                                              : NULL;
}

const plait_rank_report *plait_inquiry_rank(const plait_inquiry *inquiry, int index) {
  return inquiry ? report_at(&inquiry->ranks, sizeof(plait_rank_report), index) : NULL;
}

const plait_group_report *plait_inquiry_group(const plait_inquiry *inquiry, int index) {
  return inquiry ? report_at(&inquiry->groups, sizeof(plait_group_report), index) : NULL;
}

const plait_call_report *plait_inquiry_call(const plait_inquiry *inquiry, int index) {
  return inquiry ? report_at(&inquiry->calls, sizeof(plait_call_report), index) : NULL;
}

const plait_finding *plait_inquiry_finding(const plait_inquiry *inquiry, int index) {
  return inquiry ? report_at(&inquiry->findings, sizeof(plait_finding), index) : NULL;
}

const plait_counters *plait_inquiry_counters(const plait_inquiry *inquiry, int group, int member,
                                             const char *transport) {
  const plait_group_report *report = plait_inquiry_group(inquiry, group);
  if (!report || member < 0 || member >= report->size)
    return NULL;
  const counters_record *record = ((const counters_record ***)inquiry->counters.bytes)[group][member];
  for (int id = 0; record && transport && id < TRANSPORT_COUNT; id++)
    if (text_means(transport, strlen(transport), plait_transport_name(id)))
      return &record->counters[id];
  return record && !transport ? &record->counters[TRANSPORT_COUNT] : NULL;
}

static bool is_period(plait_period period) { return (unsigned)period < PERIODS; }

const plait_waiting *plait_inquiry_waiting(const plait_inquiry *inquiry, plait_period period, int rank) {
  const waiting_record *record = plait_inquiry_rank(inquiry, rank) ? inquiry->waiting.ranks[rank].record : NULL;
  return record && is_period(period) ? &record->periods[period] : NULL;
}

const plait_wait_reason *plait_inquiry_wait_reason(const plait_inquiry *inquiry, plait_period period, int rank,
                                                   int index) {
  return plait_inquiry_waiting(inquiry, period, rank)
             ? report_at(&inquiry->waiting.ranks[rank].reasons[period], sizeof(plait_wait_reason), index)
             : NULL;
}

const plait_slowdown *plait_inquiry_slowdown(const plait_inquiry *inquiry, plait_period period, int index) {
  return inquiry && is_period(period) ? report_at(&inquiry->waiting.slowdowns[period], sizeof(plait_slowdown), index)
                                      : NULL;
}
