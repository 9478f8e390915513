/* Fuzzes status queries: the reply that `plait status` reads, and the messages that the queried rank receives. */
#include "machine.h"
#include "recording.h"

#include <plait/waiting.h>
#include <stdio.h>
#include <string.h>

#define JOB "PLAIT_RENDEZVOUS=local:job\n"

enum { RANKS = 3, STATUS_CLIENT = RANKS, PROCESSES };

static void check_ranks(const int *ranks, int count, int least, int job_size) {
  for (int i = 0; i < count; i++)
    REQUIRE(ranks[i] >= least && ranks[i] < job_size);
}

static void check_text(const char *text) { REQUIRE(strlen(text) < UINT16_MAX); }

/* Follows every pointer and index, as a program that prints them would. */
static void check_reports(const plait_inquiry *inquiry) {
  int job_size = 0;
  for (const plait_rank_report *rank; (rank = plait_inquiry_rank(inquiry, job_size)); job_size++) {
    check_text(rank->host);
    REQUIRE(rank->state <= PLAIT_RANK_FINALIZED);
  }
  const plait_group_report *group;
  for (int i = 0; (group = plait_inquiry_group(inquiry, i)); i++) {
    check_text(group->name);
    check_text(group->failure ? group->failure : "");
    check_ranks(group->ranks, group->size, -1, job_size);
    for (int member = 0; member < group->size; member++)
      check_text(group->last_calls[member] ? group->last_calls[member] : "");
  }
  const plait_call_report *call;
  for (int i = 0; (call = plait_inquiry_call(inquiry, i)); i++) {
    check_text(call->name);
    check_text(call->description);
    check_ranks(&call->rank, 1, 0, job_size);
    check_ranks(call->awaited, call->awaited_count, -1, job_size);
    REQUIRE(plait_inquiry_group(inquiry, call->group) && call->age >= 0 && call->age < 1e30);
  }
  const plait_finding *finding;
  for (int i = 0; (finding = plait_inquiry_finding(inquiry, i)); i++) {
    check_text(finding->text);
    check_ranks(finding->ranks, finding->rank_count, 0, job_size);
  }
  const plait_slowdown *slowdown;
  for (int i = 0; (slowdown = plait_inquiry_slowdown(inquiry, PLAIT_PERIOD_WHOLE, i)); i++) {
    check_text(slowdown->text);
    check_ranks(slowdown->ranks, slowdown->rank_count, 0, job_size);
  }
}

/* A replay has no rank to be found, so the kernel's table of sockets stays as it was in the recording. */
static void query_status(void) {
  static char table[200];
  uint64_t job;
  int count;
  plait_inquiry *inquiry;
  threads_sleep(1000);
  if (*network_newest_name(0))
    snprintf(table, sizeof table, "/unix 0: 2 0 00010000 0001 01 7 @%s|", network_newest_name(0));
  machine_add_line(table);
  REQUIRE(plait_local_jobs(0, &job, 1, &count) == PLAIT_OK && count == 1);
  if (!EXPECT_OK(plait_inquire(job, 0.2, &inquiry)))
    check_reports(inquiry);
  plait_inquiry_destroy(inquiry);
}

static void take_part(int process, void (*get_stuck)(plait_group *world, int rank)) {
  if (process == STATUS_CLIENT) {
    query_status();
    return;
  }
  plait_options options = scenario_options(process);
  options.size = RANKS;
  options.timeout = 100;
  options.linger = 0;
  plait_group *world;
  float blocks[RANKS] = {0};
  REQUIRE(plait_init(&options, &world) == PLAIT_OK);
  EXPECT_OK(plait_alltoall(world, blocks, blocks, 1, PLAIT_F32, NULL));
  recording_begin_input();
  get_stuck(world, process);
  (void)plait_finalize(world);
}

static void wait_in_vain(plait_work *work) {
  if (work)
    (void)plait_work_wait_for(work, 1.5);
  else
    threads_sleep(1500);
  plait_work_release(work);
}

/* Each waits on a group of two for the next. */
static void close_a_cycle(plait_group *world, int rank) {
  plait_group *pair;
  plait_work *work = NULL;
  if (!plait_group_from_ranks(world, (int[]){(rank + RANKS - 1) % RANKS, rank}, 2, NULL, &pair) &&
      !plait_group_from_ranks(world, (int[]){rank, (rank + 1) % RANKS}, 2, NULL, &pair))
    (void)plait_barrier(pair, &work);
  wait_in_vain(work);
}

/* Rank 0 has a call queued behind one that waits for rank 1, who waits for a message from silent rank 2. */
static void form_a_chain(plait_group *world, int rank) {
  static float value;
  plait_work *work = NULL;
  plait_stream *stream;
  if (rank == 0 && !plait_stream_create(&stream)) {
    if (!plait_barrier(world, &work))
      (void)plait_stream_wait_work(stream, work);
    plait_work_release(work);
    (void)plait_stream_set_current(stream);
    (void)plait_send(world, &value, 1, PLAIT_F32, 1, 5, &work);
    (void)plait_stream_set_current(NULL);
    plait_stream_destroy(stream);
  } else if (rank == 1) {
    (void)plait_recv(world, &value, 1, PLAIT_F32, 2, 7, NULL, &work);
  } else {
    threads_sleep(100);
    network_fail(SILENCE);
  }
  wait_in_vain(work);
}

static void cycle(int process) { take_part(process, close_a_cycle); }
static void chain(int process) { take_part(process, form_a_chain); }

/* New scenarios go last, since the inputs in findings/ have their numbers. */
FUZZ_SCENARIOS({"cycle", cycle, PROCESSES, STATUS_CLIENT, JOB}, {"chain", chain, PROCESSES, STATUS_CLIENT, JOB},
               {"asked_about_a_cycle", cycle, PROCESSES, 0, JOB});
