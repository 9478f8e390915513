/* Times this rank's waits, and samples their reasons. */
#include "diagnose/wait_meter.h"

#include "base/hash.h"
#include "diagnose/records.h"
#include "group/operation.h"

#include <string.h>

/* The waiting time between two questions. It grows with a large group, whose late rank may be asked by all members, and
 * with the age of a wait, so that a waiting rank still sleeps. */
#define SAMPLE_SECONDS 25e-3
#define TRACED_SAMPLE_SECONDS 1e-3
#define SAMPLE_SECONDS_PER_MEMBER 0.25e-3
#define LONGEST_SAMPLE_SECONDS 1.0

/* While a peer's answers change, a long wait is also asked about at this part of that interval, at twice that age, and
 * so on, so that a new reason reaches the end of a chain soon. */
#define FIRST_EARLY_SAMPLE 0.1

/* Waits that are longer than this tend to have other reasons than short ones, so the two are sampled separately. */
#define LONG_WAIT 1e-3
#define SHORTEST_QUESTIONED_WAIT 50e-6 /* a younger wait would be over before the peer could answer */
#define LONGEST_UNBOOKED_SECONDS 0.25
#define SEARCH_SECONDS_PER_CALL 4e-6 /* the pause between searches, so that they take about 1% of a caller's time */

/* A peer that has not answered for this long is not running, and so counts as late. */
#define LOCAL_PATIENCE 10e-3
#define NETWORK_PATIENCE 0.3 /* on top of four of its round trips */

enum { MAX_SEARCHED_COLLECTIVES = 64 };

typedef struct wait_question {
  control_header head;
  uint64_t collective; /* the number of the call that waits, or 0 for a message */
} wait_question;

typedef struct wait_answer {
  control_header head;
  wait_reason reason;
  int32_t unused;
} wait_answer;

/* What this rank knows of its waits for one peer. */
typedef struct peer_sample {
  wait_reason reasons[2]; /* the latest, of a short wait and of a long one */
  bool is_unanswered;
  bool is_steady; /* the latest answer was the same as the one before */
  /* Of the latest question. */
  bool was_long;
  uint64_t wait;
  double asked, round_trip;
} peer_sample;

/* A stretch of time for which one call waits for one peer. groups->metered.call is that call until the wait ends. */
typedef struct metered_wait {
  uint64_t number;
  peer *peer; /* NULL if any rank could end it */
  double began, booked_until, next_early_sample;
  bool is_open;   /* some of it is still to be booked */
  bool is_needed; /* otherwise it costs this rank nothing, and is only followed because a peer has asked */
} metered_wait;

struct wait_meter {
  group_set *groups;
  mux *mux;
  metered_wait wait;
  double last_reading, next_search;
  double next_sample; /* in the seconds that this rank has waited in all */
  uint64_t random;
  wait_history history;
  cpu_use cpu_at_start;
  peer_sample peers[];
};

wait_meter *wait_meter_create(group_set *groups) {
  mux *mux = &groups->worker->mux;
  wait_meter *self = calloc(1, sizeof *self + (size_t)mux->size * sizeof(peer_sample));
  if (self) {
    *self = (wait_meter){groups, mux, .random = (uint64_t)mux->rank, .cpu_at_start = cpu_use_read()};
    wait_history_init(&self->history, clock_now());
  }
  return self;
}

static bool uses_network(const peer *peer) { return endpoint_capabilities(peer->endpoint)->uses_network; }

static wait_reason late(int rank) { return (wait_reason){PLAIT_WAIT_LATE, rank, -1}; }

static wait_reason under_way_from(const peer *peer) {
  int own = peer->mux->rank, other = peer_index(peer);
  return uses_network(peer) ? (wait_reason){PLAIT_WAIT_LINK, own < other ? own : other, own < other ? other : own}
                            : REASON_OTHER;
}

static wait_reason reason_for(const wait_meter *self, const peer *peer, double began, double now) {
  if (!peer)
    return REASON_OTHER;
  const peer_sample *sample = &self->peers[peer_index(peer)];
  double patience = uses_network(peer) ? NETWORK_PATIENCE + 4 * sample->round_trip : LOCAL_PATIENCE;
  if (sample->is_unanswered && now - sample->asked > patience)
    return late(peer_index(peer));
  wait_reason reason = sample->reasons[now - began >= LONG_WAIT];
  return reason.cause == PLAIT_WAIT_OTHER ? REASON_OTHER : reason; /* it starts as zeros */
}

static int job_rank_of(const wait_meter *self, int rank) {
  return rank < 0 ? -1 : self->mux->peers[rank].identity.job_rank;
}

static void book(wait_meter *self, double until) {
  metered_wait *wait = &self->wait;
  if (wait->is_needed && until > wait->booked_until) {
    wait_reason reason = reason_for(self, wait->peer, wait->began, until);
    plait_wait_reason booked = {(plait_wait_cause)reason.cause, job_rank_of(self, reason.rank),
                                job_rank_of(self, reason.other_rank), until - wait->booked_until};
    wait_history_add(&self->history, reason, booked.seconds, until);
    if (self->groups->trace)
      trace_wait(self->groups->trace, &booked, wait->booked_until, until);
  }
  wait->booked_until = until;
}

/* Leaves out the time for which this process was stopped, and books a wait that has ended. */
static void catch_up(wait_meter *self, double now) {
  if (!self->wait.is_open)
    return;
  self->wait.is_open = self->groups->metered.call != NULL;
  double until = self->wait.is_open ? now : self->groups->metered.ended;
  self->wait.booked_until += clock_time_stopped(&self->last_reading, until);
  if (!self->wait.is_open || until - self->wait.booked_until > LONGEST_UNBOOKED_SECONDS)
    book(self, until);
}

void wait_meter_destroy(wait_meter *self) {
  if (self)
    catch_up(self, clock_now());
  free(self);
}

static peer *peer_awaited_by(const operation *call) {
  int member = call->awaited ? call->awaited->group_rank : operation_only_partner(call);
  return member < 0 || member == call->group->rank ? NULL : group_peer(call->group, member);
}

/* A collective that has not waited on a channel yet may only be waiting for its own GPU. */
static bool waits_for_peer(const operation *call) {
  return call->times.waiting_since != 0 && !runnable_is_ready(&call->runnable) &&
         (call->awaited || call->args.kind != OPERATION_COLLECTIVE);
}

static bool has_waiter(const operation *call) {
  return !call->work || atomic_load_explicit(&call->work->waiters, memory_order_relaxed) > 0 ||
         task_needed_since(call->work) != 0;
}

/* A collective is also needed if one that is queued behind it is. */
static bool is_needed(const operation *call) {
  if (call->args.kind != OPERATION_COLLECTIVE)
    return has_waiter(call);
  const list *end = &call->group->collectives.calls, *node = &call->queued;
  for (int left = MAX_SEARCHED_COLLECTIVES; left > 0 && node != end; left--, node = node->next)
    if (has_waiter(container_of(node, operation, queued)))
      return true;
  return has_waiter(container_of(end->previous, operation, queued));
}

static double least_interval(const wait_meter *self, const plait_group *group) {
  return fmax(self->groups->trace ? TRACED_SAMPLE_SECONDS : SAMPLE_SECONDS, SAMPLE_SECONDS_PER_MEMBER * group->size);
}

static void begin_wait(wait_meter *self, operation *call, bool needed, double now) {
  peer *peer = peer_awaited_by(call);
  bool is_steady = !peer || self->peers[peer_index(peer)].is_steady;
  double early_sample = is_steady ? INFINITY : now + FIRST_EARLY_SAMPLE * least_interval(self, call->group);
  self->groups->metered.call = call;
  self->wait = (metered_wait){self->wait.number + 1, peer, call->times.waiting_since, now, early_sample, true, needed};
  self->last_reading = now;
}

static void search(wait_meter *self, double now) {
  self->next_search = now;
  list_each (node, &self->groups->worker->scheduler.active) {
    operation *call = container_of(node, operation, runnable.active);
    if (waits_for_peer(call) && is_needed(call)) {
      begin_wait(self, call, true, now);
      return;
    }
    self->next_search += SEARCH_SECONDS_PER_CALL;
  }
}

/* Only one question to a peer is open at a time, so they cannot pile up at a stopped one. */
static void ask(wait_meter *self, double now) {
  peer *peer = self->wait.peer;
  peer_sample *sample = peer ? &self->peers[peer_index(peer)] : NULL;
  if (!sample || sample->is_unanswered || !peer->endpoint->connected || peer->is_gone)
    return;
  if (now - self->wait.began < SHORTEST_QUESTIONED_WAIT) {
    sample->reasons[false] = under_way_from(peer);
    return;
  }
  const operation *call = self->groups->metered.call;
  wait_question question = {{call->group->id, CONTROL_WAIT_QUESTION, sizeof question},
                            operation_is_collective(call) ? call->number : 0};
  sample->is_unanswered = true;
  sample->was_long = now - self->wait.began >= LONG_WAIT;
  sample->wait = self->wait.number;
  sample->asked = now;
  control_send(peer, &question.head);
}

/* The intervals vary, so that the samples cannot fall in step with the program. */
static double sample_if_due(wait_meter *self, double now) {
  metered_wait *wait = &self->wait;
  double waited = self->history.whole.seconds + now - wait->booked_until, age = now - wait->began;
  if (waited >= self->next_sample || now >= wait->next_early_sample) {
    double interval = least_interval(self, self->groups->metered.call->group);
    self->random = hash_add(self->random, 1);
    self->next_sample = waited + fmax(interval, earlier(age / 4, LONGEST_SAMPLE_SECONDS)) *
                                     (0.5 + (double)(self->random % 1024) / 1024);
    if (now >= wait->next_early_sample)
      wait->next_early_sample = age < interval / 2 ? now + age : INFINITY;
    ask(self, now);
  }
  return earlier(now + self->next_sample - waited, wait->next_early_sample);
}

static bool is_waiting(const wait_meter *self) { return self->wait.is_open && self->wait.is_needed; }

double wait_meter_check(wait_meter *self, double now) {
  catch_up(self, now);
  if (is_waiting(self) && !is_needed(self->groups->metered.call)) { /* a wait with a time limit has given up */
    book(self, now);
    self->wait.is_needed = false;
  }
  if (!is_waiting(self)) {
    if (now < self->next_search) /* a rank whose calls are only pending must not wake for this */
      return self->groups->worker->sleeping_callers > 0 ? self->next_search : INFINITY;
    search(self, now);
  }
  return is_waiting(self) ? sample_if_due(self, now) : INFINITY;
}

/* The collective that holds up the one that a peer has asked about, if this rank has made that call too. */
static operation *find_counterpart(const wait_meter *self, const wait_question *question) {
  const plait_group *group = question->collective ? group_find(self->groups->worker, question->head.group) : NULL;
  operation *call =
      group && group->collectives.made >= question->collective ? call_queue_first(&group->collectives) : NULL;
  return call && !call->waits_for_stream && call->number <= question->collective ? call : NULL;
}

/* A call that nothing here needs is not sampled, yet the peer's wait depends on it. */
static void follow(wait_meter *self, operation *call, const peer *awaited, double now) {
  if (is_waiting(self) ||
      now - self->peers[peer_index(awaited)].asked < FIRST_EARLY_SAMPLE * least_interval(self, call->group))
    return;
  begin_wait(self, call, false, now);
  ask(self, now);
}

static wait_reason explain(wait_meter *self, const wait_question *question, double now) {
  operation *call = find_counterpart(self, question);
  if (!call)
    return is_waiting(self) ? reason_for(self, self->wait.peer, self->wait.began, now) : late(self->mux->rank);
  peer *awaited = waits_for_peer(call) ? peer_awaited_by(call) : NULL;
  if (awaited)
    follow(self, call, awaited, now);
  return reason_for(self, awaited, call->times.waiting_since, now);
}

void wait_meter_on_question(wait_meter *self, peer *asker, const control_header *message) {
  if (message->length != sizeof(wait_question))
    return;
  double now = clock_now();
  catch_up(self, now);
  wait_answer answer = {{0, CONTROL_WAIT_ANSWER, sizeof answer}, explain(self, (const wait_question *)message, now), 0};
  control_send(asker, &answer.head);
}

void wait_meter_on_answer(wait_meter *self, peer *asked, const control_header *message) {
  const wait_answer *answer = (const wait_answer *)message;
  peer_sample *sample = &self->peers[peer_index(asked)];
  if (message->length != sizeof *answer || !sample->is_unanswered ||
      !wait_reason_is_valid(answer->reason, self->mux->size))
    return;
  double now = clock_now();
  catch_up(self, now);
  bool is_same_wait = self->wait.is_open && self->wait.number == sample->wait;
  bool goes_on = is_same_wait && waits_for_peer(self->groups->metered.call);
  if (is_same_wait && !goes_on && !uses_network(asked)) /* if the peer was slow to answer, it was not running */
    book(self, now);
  /* A peer that blames this rank repeats an answer from before this wait. */
  bool is_stale = answer->reason.cause == PLAIT_WAIT_LATE && answer->reason.rank == self->mux->rank;
  wait_reason reason = goes_on && !is_stale ? answer->reason : under_way_from(asked);
  sample->is_steady = memcmp(&reason, &sample->reasons[sample->was_long], sizeof reason) == 0;
  sample->reasons[sample->was_long] = reason;
  sample->is_unanswered = false;
  sample->round_trip = now - sample->asked;
  if (is_same_wait)
    book(self, now);
}

void wait_meter_write(wait_meter *self, byte_buffer *records) {
  double now = clock_now();
  int rank = self->mux->rank;
  catch_up(self, now);
  if (self->wait.is_open)
    book(self, now);
  waiting_record head = {{0, RECORD_WAITING, 0, rank}, self->mux->peers[rank].identity.host, .cpu = cpu_use_read()};
  head.cpu.ran = fmax(head.cpu.ran - self->cpu_at_start.ran, 0); /* threads may have ended since */
  head.cpu.queued = fmax(head.cpu.queued - self->cpu_at_start.queued, 0);
  for (int period = 0; period < PERIODS; period++) {
    wait_tally tally = wait_history_read(&self->history, (plait_period)period, now);
    head.periods[period] = (plait_waiting){fmax(now - tally.since, tally.seconds), tally.seconds};
    for (const tally_entry *each = tally.entries; each < tally.entries + tally.count; each++) {
      reason_record record = {{0, RECORD_REASON, 0, rank}, period, each->reason, each->seconds};
      record_add(records, &record.head, NULL, NULL);
    }
  }
  record_add(records, &head.head, NULL, NULL);
}
