/* Draws a scenario. Each run favours a few choices of each kind, which finds more bugs than a uniform mixture does. */
#include "scenario.h"

#include "data.h"
#include "faults.h"
#include "growth.h"
#include "report.h"

#include <stdio.h>
#include <string.h>

enum { SHARED_TAGS = 2, ZERO_COPY_BYTES = 32 << 10, FLOOD_MESSAGES = 40, ROOM_FOR_LATER_CALLS = 128 };

scenario job;

static size_t most_block_bytes;

static void choose_size(void) {
  static const struct {
    int permille, least, most;
  } sizes[] = {{620, 2, 4}, {285, 5, 8}, {71, 9, 16}, {17, 17, 32}, {7, 33, MOST_RANKS}};
  int row = 0;
  for (int drawn = below(1000); drawn >= sizes[row].permille;)
    drawn -= sizes[row++].permille;
  machine.size = percent(25) ? sizes[row].most : sizes[row].least + below(sizes[row].most - sizes[row].least + 1);
}

static void choose_machine(bool grows) {
  choose_size();
  int size = machine.size = grows && machine.size > MOST_GROWING_RANKS ? MOST_GROWING_RANKS : machine.size;
  job.focus = grows                                      ? GROWTH
              : size <= 8 && percent(size <= 4 ? 20 : 6) ? ZERO_COPY
              : size > 2 && percent(size > 16 ? 12 : 30) ? RECOVERY
                                                         : ANYTHING;
  bool is_zero_copy = job.focus == ZERO_COPY, together = percent(is_zero_copy ? 60 : job.focus >= RECOVERY ? 10 : 30);
  int hosts = together ? 1 : percent(size <= 8 ? 30 : 10) ? size : 2 + below(size < 5 ? size - 1 : 4);
  bool in_blocks = hosts == size || percent(70);
  for (int rank = 0; rank < size; rank++)
    machine.hosts[rank] = in_blocks ? rank * hosts / size : below(hosts);
  machine.has_launcher = percent(25);
  machine.crowded = percent(size > 8 ? 90 : 40);
  machine.slice = size > 16 ? ONE_OF(int, 30, 300) : ONE_OF(int, 2, 8, 30, 300);
  machine.jitter = ONE_OF(int64_t, 32, 256, 1024) * MICROSECOND;
  machine.latency = ONE_OF(int64_t, 20, 200, 2000) * MICROSECOND;
  machine.slot_bytes = is_zero_copy ? ONE_OF(size_t, 32 << 10, 128 << 10)
                       : size > 8   ? 4096
                                    : ONE_OF(size_t, 4096, 16 << 10);
  machine.socket_bytes = is_zero_copy ? ONE_OF(size_t, 40 << 10, 200 << 10) : ONE_OF(size_t, 3000, 20 << 10, 200 << 10);
  most_block_bytes = is_zero_copy ? (size_t)(size <= 4 ? 5 : 2) * ZERO_COPY_BYTES
                     : size > 16  ? 300
                     : size > 8   ? 1500
                                  : 8000;
  job.shareable_percent = is_zero_copy ? ONE_OF(int, 50, 100) : 10;
  job.options.tile =
      is_zero_copy ? ONE_OF(int64_t, 0, ZERO_COPY_BYTES, ZERO_COPY_BYTES) : ONE_OF(int64_t, 0, 0, 256, 1000, 2048);
}

/* Forces random algorithms for a few of the collectives. */
static void impose_algorithms(void) {
  int known = 0;
  while (plait_algorithm_name(known))
    known++;
  char *end = job.algorithms;
  for (int tries = percent(50) ? 8 : 0; tries > 0; tries--) {
    const char *name = plait_algorithm_name(below(known));
    if (!memmem(job.algorithms, (size_t)(end - job.algorithms), name, strcspn(name, "=") + 1))
      end += sprintf(end, "%s,", name);
  }
}

static void choose_options(void) {
  plait_options *options = &job.options;
  job.timeout = job.focus == GROWTH ? GROW_TIMEOUT : ONE_OF(int64_t, 2, 3, 6) * SECOND;
  job.heartbeat = job.focus == GROWTH ? GROW_HEARTBEAT : 4 * SECOND;
  job.tcp_only = percent(10);
  impose_algorithms();
  options->size = machine.size;
  options->store = &simulated_store;
  options->secret = "simulated";
  options->timeout = in_seconds(job.timeout);
  options->linger = 2 * options->timeout;
  options->heartbeat = in_seconds(job.heartbeat);
  options->spin = machine.size > 8 ? ONE_OF(double, 0, 0, 100e-6) : ONE_OF(double, 0, 100e-6, 2e-3);
  options->algorithm = job.algorithms;
  options->cache_bypass = percent(20) ? 1024 : -1;
  options->transport = job.tcp_only ? "tcp" : "auto";
  options->sockets = machine.size > 16 ? 1 : ONE_OF(int, 1, 1, 1, 2, 3);
}

static void choose_members(group *group, bool is_world) {
  int likelihood = is_world ? 100 : ONE_OF(int, 30, 60, 100), certain = below(machine.size);
  bool shuffles = !is_world && percent(50);
  for (int rank = 0; rank < machine.size; rank++)
    if (rank == certain || percent(likelihood)) {
      int place = shuffles ? below(group->size + 1) : group->size;
      group->members[group->size++] = group->members[place];
      group->members[place] = rank;
      group->set |= only(rank);
    }
}

static size_t choose_count(reduction reduction) {
  size_t most = most_block_bytes;
  size_t bytes = percent(3)                                  ? 0
                 : percent(most > ZERO_COPY_BYTES ? 60 : 15) ? most - draw() % (most / 2)
                                                             : (size_t)spread(4, 300);
  return bytes / reduction_bytes(reduction);
}

static call *add_call(call added) {
  added.attempts = run_allocate((size_t)machine.size * sizeof(attempt), false);
  for (int rank = 0; rank < machine.size; rank++)
    added.attempts[rank] = (attempt){NEVER, NEVER, false, NULL, NULL};
  added.group->last_round = job.round_count;
  job.calls[job.call_count] = added;
  return &job.calls[job.call_count++];
}

/* A receive from any source needs a tag of its own, or it could match another message. */
static void add(call added) {
  if (added.kind == SEND && added.any_source)
    added.tag = SHARED_TAGS + job.call_count;
  add_call(added);
  if (added.kind == SEND) {
    added.kind = RECEIVE;
    add_call(added);
  }
}

static call choose_call(group *group) {
  call chosen = {.group = group, .kind = percent(20) ? SEND : percent(20) ? ALLREDUCE : (call_kind)below(SEND)};
  chosen.reduction = (reduction)below(REDUCTION_COUNT);
  chosen.count = choose_count(chosen.reduction);
  chosen.seed = draw();
  chosen.root = below(machine.size);
  chosen.destination = below(machine.size);
  chosen.tag = below(SHARED_TAGS);
  chosen.any_source = percent(30);
  chosen.in_place = percent(30) && chosen.kind != SEND;
  return chosen;
}

/* A flood repeats a call until its credits run out. A batch fuses calls that are alike. */
static void add_round(group *groups, int group_count, int index) {
  round_of_calls *round = &job.rounds[index];
  *round = (round_of_calls){ONE_OF(style, IN_ORDER, IN_ORDER, IN_ORDER, SHUFFLED, BATCHED), job.call_count, 0};
  call next = choose_call(&groups[below(group_count)]);
  bool floods = machine.size <= 8 && job.call_count < MOST_CALLS - ROOM_FOR_LATER_CALLS - 2 * FLOOD_MESSAGES &&
                next.count < 500 && percent(next.kind == SEND ? 20 : 3);
  for (int left = floods ? FLOOD_MESSAGES : 1 + below(machine.size > 16 ? 2 : 5); left > 0; left--) {
    add(next);
    if (!floods)
      next =
          round->style == BATCHED && percent(50) ? job.calls[round->first] : choose_call(&groups[below(group_count)]);
    next.seed = draw();
  }
  round->end = job.call_count;
}

static void choose_calls(void) {
  job.group_count = percent(40) ? 1 : 2 + below(MOST_GROUPS - 1);
  for (int i = 0; i < COUNT_OF(job.groups); i++) {
    job.groups[i].failed_at = NEVER;
    job.groups[i].high_priority = percent(25);
    if (i < job.group_count)
      choose_members(&job.groups[i], i == 0);
  }
  job.options.high_priority = job.groups->high_priority;
  job.threaded = job.group_count > 1 && percent(25);
  job.uses_streams = percent(20);
  for (int rounds = 1 + below(machine.size > 16 || job.focus == RECOVERY ? 2
                              : machine.size > 8                         ? 4
                                                                         : 6);
       job.round_count < rounds; job.round_count++)
    add_round(job.groups, job.group_count, job.round_count);
  if (percent(60)) {
    job.rounds[job.round_count] = (round_of_calls){IN_ORDER, job.call_count, job.call_count + 1};
    add((call){.group = job.groups, .kind = BARRIER});
    job.round_count++;
  }
}

/* Each shrink may follow an agreement on a value, and is followed by a round on the group that it makes. */
static void choose_recovery(void) {
  group *last = job.groups;
  int shrinks = job.focus == RECOVERY ? 1 + below(MOST_SHRINKS) : ONE_OF(int, 0, 0, 0, 0, 1, 1, MOST_SHRINKS);
  bool is_costly = machine.size > 16;
  if (is_costly)
    shrinks = job.focus == RECOVERY || percent(15);
  for (int i = 0; i < shrinks; i++) {
    if (!is_costly && percent(30))
      job.agreements[job.agreement_count++].group = last;
    agreement *shrink = &job.agreements[job.agreement_count++];
    shrink->group = last;
    shrink->shrunk = last = &job.groups[MOST_GROUPS + i];
    shrink->round = job.round_count + i;
    for (int more = percent(15) ? 1 + below(machine.size) : 0; more > 0; more--)
      shrink->excluded |= only(below(machine.size));
    add_round(last, 1, shrink->round);
  }
}

void scenario_choose(uint64_t seed) {
  random_state = mix(seed, 0);
  memset(&job, 0, sizeof job);
  job.options = (plait_options)PLAIT_OPTIONS_INIT;
  choose_machine(seed % 10 == 0);
  choose_options();
  if (job.focus == GROWTH) {
    growth_choose();
  } else {
    choose_calls();
    choose_recovery();
  }
  faults_choose();
  machine.needs_no_timeout &= job.focus != GROWTH || !growth.lacks_newcomers;
  job.splits = job.fault_count == 0 && percent(50);

  trace("%d ranks%s%s%s, timeout %g s, spin %g s, tile %d, %d sockets, algorithms \"%s\"", machine.size,
        job.tcp_only ? " over TCP" : "", machine.crowded ? ", crowded" : "",
        machine.has_launcher ? ", with a launcher" : "", job.options.timeout, job.options.spin, (int)job.options.tile,
        job.options.sockets, job.algorithms);
  for (int host = 0; host < machine.size; host++)
    if (ranks_on(host))
      trace("host h%d has ranks %s", host, set_text(ranks_on(host)));
  for (int i = 1; i < job.group_count; i++)
    trace("group g%d has ranks %s", i, set_text(job.groups[i].set));
}
