/* Decides which ranks, links and CPUs to name. docs/slow-ranks.md states the rules for users. */
#include "diagnose/slowdowns.h"

/* Less than these shares of a rank's time, or than these seconds, is not worth naming. */
#define LEAST_LATE_SHARE 0.05
#define LEAST_LINK_SHARE 0.2
#define LEAST_CPU_SHARE 0.2
#define LEAST_SECONDS 0.2

/* A host stands out if it is at one end of this much of the waiting for links. Of three equal hosts, each has 2/3. */
#define OUTSTANDING_SHARE 0.8

/* The ranks that lose time for one reason. */
typedef struct victims {
  byte_buffer ranks;
  double shares; /* added up */
} victims;

static int count_of(const byte_buffer *ranks) { return (int)(ranks->length / sizeof(int)); }

static void add_victim(victims *self, int rank, double share) {
  buffer_add(&self->ranks, &rank, sizeof rank);
  self->shares += share;
}

#define reasons_each(each, buffer)                                                                                     \
  for (const plait_wait_reason *(each) = (buffer)->bytes;                                                              \
       (size_t)((const char *)(each) - (const char *)(buffer)->bytes) < (buffer)->length; (each)++)

static double share_of(const job_waiting *self, int period, int rank, double seconds) {
  return seconds > 0 ? fmin(seconds / self->ranks[rank].record->periods[period].period_seconds, 1) : 0;
}

static double waiting_share(const job_waiting *self, int period, int rank) {
  const waiting_record *record = self->ranks[rank].record;
  return record ? share_of(self, period, rank, record->periods[period].wait_seconds) : 0;
}

/* Takes the ranks. */
static void add_slowdown(job_waiting *self, int period, plait_slowdown_kind kind, byte_buffer *ranks, double share,
                         const text *words) {
  plait_slowdown slowdown = {kind, count_of(ranks), ranks->bytes, share, strdup(words->chars)};
  if (ranks->failed || !slowdown.text || !buffer_add(&self->slowdowns[period], &slowdown, sizeof slowdown)) {
    self->failed = true;
    free((void *)slowdown.text);
    buffer_clear(ranks);
  }
}

/* Adds ": ranks 0 and 1 spend 74% of their time waiting for it", gives that share, and clears the victims. */
static double add_cost(job_waiting *self, text *words, victims *waiting, const char *what) {
  int count = count_of(&waiting->ranks);
  double share = waiting->shares / count;
  text_add(words, ": ");
  text_add_ranks(words, waiting->ranks.bytes, count);
  text_add(words, " %s %.0f%% of %s time waiting for %s", count == 1 ? "spends" : "spend", 100 * share,
           count == 1 ? "its" : "their", what);
  self->failed |= waiting->ranks.failed;
  buffer_clear(&waiting->ranks);
  return share;
}

static int compare_shares(const void *left, const void *right) {
  const plait_slowdown *one = left, *other = right;
  return one->share != other->share ? (one->share < other->share) - (one->share > other->share)
                                    : one->ranks[0] - other->ranks[0];
}

/* In a balanced job each rank is sometimes the last, and all wait equally long. So a rank counts as late only as far as
 * it waits less than those that wait for it. */
static void find_late_ranks(job_waiting *self, const wait_graph *graph, int period) {
  victims *by_culprit = calloc((size_t)self->size, sizeof *by_culprit);
  self->failed |= !by_culprit;
  for (int rank = 0; by_culprit && rank < self->size; rank++)
    reasons_each (reason, &self->ranks[rank].reasons[period]) {
      double share = share_of(self, period, rank, reason->seconds);
      if (reason->cause == PLAIT_WAIT_LATE && reason->seconds >= LEAST_SECONDS && share >= LEAST_LATE_SHARE &&
          waiting_share(self, period, rank) - waiting_share(self, period, reason->rank) >= LEAST_LATE_SHARE)
        add_victim(&by_culprit[reason->rank], rank, share);
    }
  for (int culprit = 0; by_culprit && culprit < self->size; culprit++) {
    self->failed |= by_culprit[culprit].ranks.failed;
    if (by_culprit[culprit].ranks.length == 0)
      continue;
    text words = {0};
    byte_buffer ranks = {0};
    buffer_add(&ranks, &culprit, sizeof culprit);
    text_add_rank(&words, culprit, culprit, graph->ranks[culprit].label);
    text_add(&words, " is late");
    double share = add_cost(self, &words, &by_culprit[culprit], "it");
    add_slowdown(self, period, PLAIT_SLOW_RANK, &ranks, share, &words);
  }
  free(by_culprit);
  if (self->slowdowns[period].length > 0)
    qsort(self->slowdowns[period].bytes, self->slowdowns[period].length / sizeof(plait_slowdown),
          sizeof(plait_slowdown), compare_shares);
}

/* Hosts are numbered below the job's size. All ranks that have not answered count as one more. */
static int host_of(const job_waiting *self, int rank) {
  return self->ranks[rank].record ? self->ranks[rank].record->host : self->size;
}

/* Adds "host b (ranks 2 and 3)", and appends those ranks. */
static void add_host(const job_waiting *self, const wait_graph *graph, int host, text *words, byte_buffer *ranks) {
  int first = count_of(ranks);
  for (int rank = 0; rank < self->size; rank++)
    if (host_of(self, rank) == host)
      buffer_add(ranks, &rank, sizeof rank);
  if (ranks->failed || !ranks->bytes)
    return;
  const int *own = (const int *)ranks->bytes + first;
  const char *label = graph->ranks[*own].label, *comma = strrchr(label, ',');
  text_add(words, "%.*s (", comma ? (int)(comma - label) : 0, label);
  text_add_ranks(words, own, count_of(ranks) - first);
  text_add(words, ")");
}

/* Gives all the time spent waiting for links, and adds each part to the hosts at both ends. */
static double add_up_links(const job_waiting *self, int period, double *by_host, victims *waiting) {
  double all = 0;
  for (int rank = 0; rank < self->size; rank++) {
    double seconds = 0;
    reasons_each (reason, &self->ranks[rank].reasons[period]) {
      if (reason->cause != PLAIT_WAIT_LINK)
        continue;
      int one = host_of(self, reason->rank), other = host_of(self, reason->other_rank);
      by_host[one] += reason->seconds;
      by_host[other] += other == one ? 0 : reason->seconds;
      seconds += reason->seconds;
    }
    if (seconds >= LEAST_SECONDS && share_of(self, period, rank, seconds) >= LEAST_LINK_SHARE)
      add_victim(waiting, rank, share_of(self, period, rank, seconds));
    all += seconds;
  }
  return all;
}

static void find_slow_links(job_waiting *self, const wait_graph *graph, int period) {
  double *by_host = calloc((size_t)self->size + 1, sizeof *by_host);
  victims waiting = {0};
  double all = by_host ? add_up_links(self, period, by_host, &waiting) : 0;
  self->failed |= !by_host || waiting.ranks.failed;
  if (waiting.ranks.length > 0) {
    int hosts[2], count = 0;
    for (int host = 0; host < self->size && count < 2; host++)
      if (by_host[host] >= OUTSTANDING_SHARE * all)
        hosts[count++] = host;
    text words = {0};
    byte_buffer ranks = {0};
    text_add(&words, count == 0   ? "the network, on which no host stands out"
                     : count == 1 ? "the link of "
                                  : "the link between ");
    for (int i = 0; i < count; i++) {
      text_add(&words, "%s", i ? " and " : "");
      add_host(self, graph, hosts[i], &words, &ranks);
    }
    double share = add_cost(self, &words, &waiting, "data that is on its way");
    add_slowdown(self, period, PLAIT_SLOW_LINK, &ranks, share, &words);
  }
  free(by_host);
}

static int compare_cpus(const void *left, const void *right) {
  const waiting_record *one = *(const waiting_record *const *)left, *other = *(const waiting_record *const *)right;
  if (one->host != other->host)
    return one->host - other->host;
  if (one->cpu.cpu_hash != other->cpu.cpu_hash)
    return one->cpu.cpu_hash < other->cpu.cpu_hash ? -1 : 1;
  return one->head.rank - other->head.rank;
}

/* For ranks of one host that may use the same CPUs. */
static void judge_cpus(job_waiting *self, const wait_graph *graph, const waiting_record *const *sharers, size_t count) {
  double ran = 0, queued = 0, threads = 0, seconds = sharers[0]->periods[PLAIT_PERIOD_WHOLE].period_seconds;
  for (size_t i = 0; i < count; i++) {
    ran += sharers[i]->cpu.ran;
    queued += sharers[i]->cpu.queued;
    threads += sharers[i]->cpu.threads;
  }
  if (queued < LEAST_SECONDS || queued < LEAST_CPU_SHARE * fmax(ran + queued, seconds))
    return;
  text words = {0};
  byte_buffer ranks = {0};
  for (size_t i = 0; i < count; i++)
    buffer_add(&ranks, &sharers[i]->head.rank, sizeof(int));
  const char *label = graph->ranks[sharers[0]->head.rank].label, *comma = strrchr(label, ',');
  int cpus = sharers[0]->cpu.cpus;
  text_add(&words, "the %.0f threads of ", threads);
  text_add_ranks(&words, ranks.bytes, count_of(&ranks));
  text_add(&words, " (%.*s) have %d CPU%s, and wait for one %.0f%% of the time that they are ready to run. ",
           comma ? (int)(comma - label) : 0, label, cpus, cpus == 1 ? "" : "s", 100 * queued / (ran + queued));
  text_add(&words,
           "On average %.1f are ready and %.1f run: use fewer threads (OMP_NUM_THREADS) or ranks, or look for other "
           "programs and a CPU quota",
           (ran + queued) / fmax(seconds, LEAST_SECONDS), ran / fmax(seconds, LEAST_SECONDS));
  add_slowdown(self, PLAIT_PERIOD_WHOLE, PLAIT_SLOW_CPUS, &ranks, queued / (ran + queued), &words);
}

static void find_busy_cpus(job_waiting *self, const wait_graph *graph) {
  const waiting_record **sorted = (const waiting_record **)calloc((size_t)self->size, sizeof(waiting_record *));
  size_t count = 0;
  self->failed |= !sorted;
  for (int rank = 0; sorted && rank < self->size; rank++)
    if (self->ranks[rank].record)
      sorted[count++] = self->ranks[rank].record;
  if (count > 0)
    qsort((void *)sorted, count, sizeof(waiting_record *), compare_cpus);
  for (size_t first = 0, end = 0; first < count; first = end) {
    while (end < count && sorted[end]->host == sorted[first]->host &&
           sorted[end]->cpu.cpu_hash == sorted[first]->cpu.cpu_hash)
      end++;
    judge_cpus(self, graph, sorted + first, end - first);
  }
  free((void *)sorted);
}

static int compare_reasons(const void *left, const void *right) {
  double one = ((const plait_wait_reason *)left)->seconds, other = ((const plait_wait_reason *)right)->seconds;
  return (one < other) - (one > other);
}

static void take_records(job_waiting *self, const byte_buffer *records) {
  records_each (each, records->bytes, records->length)
    if (each->kind == RECORD_WAITING)
      self->ranks[each->rank].record = (const waiting_record *)each;
  records_each (each, records->bytes, records->length) {
    const reason_record *record = (const reason_record *)each;
    if (each->kind != RECORD_REASON || !self->ranks[each->rank].record)
      continue;
    plait_wait_reason reason = {(plait_wait_cause)record->reason.cause, record->reason.rank, record->reason.other_rank,
                                record->seconds};
    self->failed |= !buffer_add(&self->ranks[each->rank].reasons[record->period], &reason, sizeof reason);
  }
  for (int rank = 0; rank < self->size; rank++)
    for (byte_buffer *each = self->ranks[rank].reasons; each < self->ranks[rank].reasons + PERIODS; each++)
      if (each->length > 0)
        qsort(each->bytes, each->length / sizeof(plait_wait_reason), sizeof(plait_wait_reason), compare_reasons);
}

void job_waiting_build(job_waiting *self, const wait_graph *graph, const byte_buffer *records) {
  *self = (job_waiting){graph->size, .ranks = calloc((size_t)graph->size, sizeof(rank_waiting))};
  if (!self->ranks) {
    *self = (job_waiting){.failed = true};
    return;
  }
  take_records(self, records);
  for (int period = 0; period < PERIODS; period++) {
    find_late_ranks(self, graph, period);
    find_slow_links(self, graph, period);
  }
  find_busy_cpus(self, graph);
}

void job_waiting_clear(job_waiting *self) {
  for (int period = 0; period < PERIODS; period++) {
    const plait_slowdown *slowdowns = self->slowdowns[period].bytes;
    for (size_t i = 0; i < self->slowdowns[period].length / sizeof *slowdowns; i++) {
      free((void *)slowdowns[i].ranks);
      free((void *)slowdowns[i].text);
    }
    buffer_clear(&self->slowdowns[period]);
    for (int rank = 0; rank < self->size; rank++)
      buffer_clear(&self->ranks[rank].reasons[period]);
  }
  free(self->ranks);
}
