/* The all-gather on rank 0: it announces the round, collects the ranks' entries, and publishes the table. */
#include "base/process.h"
#include "base/socket.h"
#include "base/text.h"
#include "bootstrap/allgather_wire.h"
#include "bootstrap/backoff.h"
#include "bootstrap/default_secret.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_PAUSE 0.01

typedef struct root_state {
  allgather_round *round;
  bool publishes;
  int *missing, count; /* missing[0] to missing[count - 1], in ascending order */
  bool spans_hosts, all_reach_root;
  int new_processes; /* the ranks that have answered this roll call with another nonce than the last one */
  double next_tick;
  allgather_report refused_report; /* the last report from a rank of another job */
} root_state;

/* Gives PLAIT_PENDING if the rank has not answered yet. */
static plait_status collect_entry(root_state *self, int rank) {
  allgather_round *round = self->round;
  allgather_entry entry = round->own;
  plait_status status = rank ? round_get_entry(round, rank, &entry) : PLAIT_OK;
  if (status || entry.challenge != round->own.challenge)
    return status ? status : PLAIT_PENDING;
  if (entry.version != PROTOCOL_VERSION)
    return error_set(PLAIT_ERROR_SETTING, "rank %d speaks protocol %u and rank 0 protocol %d: use one release of plait",
                     rank, entry.version, PROTOCOL_VERSION);
  job_id *job = &round->announcement.root.job;
  if (job_ids_differ(&entry.identity.job, job))
    return identity_refuse_job(rank, &entry.identity, job);
  if (entry.size != round->allgather->size)
    return round_refuse_size(rank, entry.size, round->allgather->size);
  if (entry.record_bytes != round->own.record_bytes)
    return error_set(PLAIT_ERROR_SETTING, "rank %d and rank 0 run different builds: use one release of plait", rank);
  if (!job->hash)
    *job = entry.identity.job;
  self->spans_hosts |= entry.host != round->own.host;
  self->all_reach_root &= rank == 0 || entry.reaches_root;
  self->new_processes += round->table[rank] != entry.nonce;
  round->table[rank] = entry.nonce;
  memcpy((char *)round->table + record_offset(round, rank), entry.record, entry.record_bytes);
  return PLAIT_OK;
}

/* The round cannot end while one rank is missing, so only a check looks beyond the first that is. */
static plait_status collect_entries(root_state *self, bool is_check) {
  plait_status status = PLAIT_OK;
  int left = 0;
  for (int i = 0; i < self->count; i++) {
    plait_status found = status || (left && !is_check) ? PLAIT_PENDING : collect_entry(self, self->missing[i]);
    if (found)
      self->missing[left++] = self->missing[i];
    if (found && found != PLAIT_PENDING)
      status = found;
  }
  self->count = left;
  text ranks = {0};
  text_add_ranks(&ranks, self->missing, left);
  (void)snprintf(self->round->announcement.missing, sizeof self->round->announcement.missing, "%.136s of %d %s",
                 ranks.chars, self->round->allgather->size, left > 1 ? "have" : "has");
  return status;
}

/* The announcement echoes the nonce of each error report. That shows the sender that this rank 0 is alive. */
static plait_status read_report(root_state *self) {
  const store_allgather *allgather = self->round->allgather;
  allgather_report report;
  plait_status status = round_get(self->round, REPORT_KEY, &report, sizeof report, sizeof report, NULL);
  if (status || report.root_nonce != allgather->nonce)
    return status == PLAIT_PENDING ? PLAIT_OK : status;
  if (report.is_fatal)
    return error_set(PLAIT_ERROR_SETTING, "%.*s", REPORT_BYTES, report.text);
  self->refused_report = report;
  self->round->announcement.report = report.nonce;
  return PLAIT_OK;
}

/* If the announcement is no longer the one that this process published, another rank 0 is running. */
static plait_status look_for_another_rank_0(const allgather_round *round) {
  allgather_announcement announcement = {0};
  plait_status status = round_get(round, ANNOUNCEMENT_KEY, &announcement, offsetof(allgather_announcement, report),
                                  sizeof announcement, NULL);
  if (status || announcement.challenge == round->own.challenge)
    return status == PLAIT_PENDING ? PLAIT_OK : status;
  status = identity_refuse_rank(0, &round->own.identity, &announcement.root);
  round_report_error(round, &announcement, true);
  return status;
}

static plait_status publish_announcement(const allgather_round *round, bool is_news) {
  store_allgather *allgather = round->allgather;
  plait_status status = round_set(round, ANNOUNCEMENT_KEY, &round->announcement, sizeof round->announcement);
  if (status || !is_news)
    return status;
  allgather->news = allgather->news ? allgather->news + 1 : allgather->nonce;
  return round_set(round, NEWS_KEY, &allgather->news, sizeof allgather->news);
}

/* This waits until all other ranks have answered, so that they too learn why start-up fails. */
static plait_status look_for_refused_ranks(const root_state *self) {
  const atomic_int *refused = self->round->allgather->refused_ranks;
  if (!refused || !self->count || *refused < self->count)
    return PLAIT_OK;
  return error_set(PLAIT_ERROR_SETTING,
                   "PLAIT_SECRET is not set, and %s another secret than rank 0. " DEFAULT_SECRET_ADVICE,
                   self->round->announcement.missing);
}

/* published is the announcement as the store has it. */
static plait_status check(root_state *self, allgather_announcement *published) {
  allgather_round *round = self->round;
  plait_status status = read_report(self);
  if (!status && round->allgather->round == 0)
    status = look_for_another_rank_0(round);
  if (!status && round->allgather->round == 0 && round->announcement.roll_calls == 0)
    status = look_for_refused_ranks(self);
  if (status || !self->count || !self->publishes)
    return status;
  if (clock_now() >= self->next_tick) {
    self->next_tick = clock_now() + TICK_SECONDS;
    round->announcement.ticks++;
  }
  if (memcmp(published, &round->announcement, sizeof *published) == 0)
    return PLAIT_OK;
  bool is_news = published->report != round->announcement.report;
  *published = round->announcement;
  return publish_announcement(round, is_news);
}

/* Waits until every rank has answered, and at least until the given time. */
static plait_status await_entries(root_state *self, double not_before) {
  allgather_round *round = self->round;
  allgather_announcement published = round->announcement;
  self->spans_hosts = false;
  self->all_reach_root = true;
  self->new_processes = 0;
  for (self->count = 0; self->count < round->allgather->size; self->count++)
    self->missing[self->count] = self->count;
  round_reset_pauses(round);
  for (double pause = FIRST_PAUSE;;) {
    bool is_check = round_is_due_for_check(round);
    plait_status status = collect_entries(self, is_check);
    bool is_done = !self->count && clock_now() >= not_before;
    if (!status && (is_check || is_done))
      status = check(self, &published);
    if (!status && !is_done)
      status = backoff_sleep(round->allgather->limit, &pause, LONGEST_PAUSE);
    if (round_is_late(round, status) && !is_check) /* so that only the missing ranks are named */
      (void)collect_entries(self, true);
    if (status || is_done)
      return status;
  }
}

static plait_status open_roll_call(allgather_round *round) {
  char key[ALLGATHER_KEY_BYTES];
  store_allgather *allgather = round->allgather;
  allgather->challenge = allgather->nonce + (uint64_t)round->announcement.roll_calls;
  round->announcement.challenge = round->own.challenge = allgather->challenge;
  (void)snprintf(round->announcement.missing, sizeof round->announcement.missing, "the others have");
  plait_status status =
      round->announcement.roll_calls ? round_publish_relay(round) : round_set(round, REPORT_KEY, "", 0);
  for (int rank = 1; rank < allgather->size && !status; rank++)
    status = round_set(round, round_entry_key(round, rank, key), "", 0);
  return status ? status : publish_announcement(round, true);
}

/* If a process has taken another's place, that other may be alive. It then needs time to report the conflict. */
static plait_status call_the_roll(root_state *self) {
  allgather_round *round = self->round;
  const store_allgather *allgather = round->allgather;
  for (;; round->announcement.roll_calls++) {
    plait_status status = open_roll_call(round);
    double grace =
        earlier(0.1 + 2 * allgather_longest_pause(allgather->size), (allgather->limit->deadline - clock_now()) / 2);
    if (!status)
      status = await_entries(self, round->announcement.roll_calls > 1 ? clock_now() + grace : 0);
    if (status || !self->new_processes)
      return status;
    round->announcement.spans_hosts = self->spans_hosts;
  }
}

/* Nobody accepts the connections to the socket. Without it, the ranks need another proof that they share a host. */
static plait_status call_the_roll_at_a_socket(root_state *self) {
  store_allgather *allgather = self->round->allgather;
  int socket = round_open_root_socket(socket_listen, allgather->nonce);
  plait_status status = call_the_roll(self);
  allgather->is_on_one_host = self->all_reach_root;
  descriptor_close(&socket);
  return status;
}

static plait_status gather(allgather_round *round, bool publishes) {
  const store_allgather *allgather = round->allgather;
  round->announcement = (allgather_announcement){
      round->own.challenge,          allgather->size, allgather->round, .open = true, .root = allgather->identity,
      .root_nonce = allgather->nonce};
  root_state self = {round, publishes, calloc((size_t)allgather->size, sizeof(int)),
                     .next_tick = clock_now() + TICK_SECONDS};
  if (!self.missing)
    return error_no_memory();
  plait_status status = allgather->round ? await_entries(&self, 0) : call_the_roll_at_a_socket(&self);
  if (round_is_late(round, status) && self.count) {
    status = round_name_missing(round);
    if (self.refused_report.nonce)
      error_write("%s; one process was turned away: %.*s", plait_last_error(), REPORT_BYTES, self.refused_report.text);
  }
  free(self.missing);
  return status;
}

static plait_status publish_table(const allgather_round *round, digest *name) {
  char key[ALLGATHER_KEY_BYTES];
  size_t bytes = table_bytes(round);
  plait_status status = relay_digest(round->table, bytes, name);
  for (size_t done = 0; !status && done < bytes; done += PIECE_BYTES)
    status = round_set(round, round_table_key(round, done, key), (char *)round->table + done,
                       bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES);
  return status ? status : relay_offer(round->allgather->relay, name, round->table, bytes);
}

static plait_status close_announcement(allgather_round *round, const allgather_verdict *verdict) {
  char key[ALLGATHER_KEY_BYTES];
  round->announcement.open = false;
  round->announcement.refused = verdict->status != PLAIT_OK;
  size_t bytes = verdict->status ? sizeof *verdict : offsetof(allgather_verdict, table) + sizeof(digest);
  plait_status status = round_set(round, round_verdict_key(round, key), verdict, bytes);
  return status ? status : publish_announcement(round, true);
}

plait_status round_run_root(allgather_round *round) {
  allgather_verdict verdict = {0};
  plait_status status = gather(round, true);
  verdict.all_reach_root = round->allgather->is_on_one_host;
  if (!status && table_bytes(round))
    status = publish_table(round, &verdict.table);
  if (!status)
    return close_announcement(round, &verdict);
  text cause = {0};
  text_add(&cause, "%s", plait_last_error());
  verdict.status = status == PLAIT_ERROR_INTERRUPTED ? PLAIT_ERROR_ABORTED : status;
  memcpy(verdict.refusal, cause.chars, REFUSAL_BYTES);
  (void)close_announcement(round, &verdict);
  return error_set(status, "%s", cause.chars);
}

plait_status round_await_entries(allgather_round *round) { return gather(round, false); }
