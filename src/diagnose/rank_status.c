/* Writes this rank's status. */
#include "diagnose/rank_status.h"

#include "base/process.h"
#include "base/stopped.h"
#include "diagnose/status_gather.h"
#include "diagnose/timeout.h"
#include "diagnose/wait_meter.h"
#include "group/counters.h"

#include <inttypes.h>
#include <limits.h>
#include <plait/collective.h>
#include <plait/inquiry.h>

/* These bound the size of a status, and the time for which writing it holds the worker's lock. */
enum { MAX_MESSAGES = 1024, MAX_PEER_RECORDS = 256, MAX_WALKED_TASKS = 1 << 20 };

typedef struct status_writer {
  diagnostics *context;
  byte_buffer *records;
  int rank;
  double now;
  int states_left, members_left, tasks_left;
  operation **calls; /* the calls to report; a group's oldest collective stands for all of them */
  size_t call_count;
} status_writer;

static void add_member(const status_writer *writer, const plait_group *group, int member) {
  bool own = member == group->rank;
  const channel *channel = group->channels[member];
  const endpoint *link = channel->peer->endpoint;
  bool in_touch =
      link->connected && (member_of(channel)->was_sent_history || !endpoint_capabilities(link)->connects_lazily);
  member_record record = {{0, RECORD_MEMBER,
                           member_of(channel)->has_left ? MEMBER_LEFT
                           : in_touch                   ? MEMBER_IN_TOUCH
                                                        : 0,
                           peer_index(group_peer(group, member))},
                          group->id,
                          member,
                          group->size,
                          history_progress_of(group, member)};
  record_add(writer->records, &record.head, own ? group->name : "",
             own && group->failure.status ? group->failure.cause : "");
}

/* Reports a peer that cannot answer for itself: its state, and how far it is known to have come in each group. */
static void add_state(status_writer *writer, peer *peer, plait_rank_state state) {
  if (writer->states_left-- <= 0)
    return;
  record_add(writer->records, &(status_record){0, RECORD_STATE, state, peer_index(peer)}, NULL, NULL);
  list_each (node, &writer->context->groups->groups) {
    const plait_group *group = container_of(node, plait_group, node);
    const channel *channel = channel_find(peer, group->id);
    if (channel && writer->members_left-- > 0)
      add_member(writer, group, channel->group_rank);
  }
}

static plait_rank_state known_state(const peer *peer) {
  if (peer->has_finalized)
    return PLAIT_RANK_FINALIZED;
  if (peer->is_dead)
    return PLAIT_RANK_DEAD;
  if (!peer->is_gone)
    return PLAIT_RANK_ALIVE;
  /* A proxy or a firewall can close a network connection too. */
  return peer->endpoint->error || !endpoint_capabilities(peer->endpoint)->close_proves_death ? PLAIT_RANK_UNREACHABLE
                                                                                             : PLAIT_RANK_DEAD;
}

/* Whether a rank that has not answered should be reported as silent. A rank that is seen to run on this host may just
 * be short of a CPU. It counts as silent only if an earlier answer has shown how far it had come. */
static bool has_fallen_silent(const status_writer *writer, int rank, const operation *timed_out, double since) {
  const diagnostics *context = writer->context;
  return (timed_out && status_gather_has_heard(context, rank, timed_out->times.active_since)) ||
         (!context->mux->peers[rank].identity.visible_pid &&
          status_gather_was_ignored(context, rank, since, writer->now));
}

/* Reports the peers that have ended, are stopped or are silent. To find stopped ones cheaply, the ranks of a host form
 * a ring. Each looks in /proc at the next, and goes on past any that are stopped, since those cannot look. */
static void add_states(status_writer *writer, bool fully, const operation *timed_out, double since) {
  diagnostics *context = writer->context;
  bool looking = !fully;
  for (int distance = 1; distance < context->mux->size; distance++) {
    int rank = (writer->rank + distance) % context->mux->size;
    peer *peer = &context->mux->peers[rank];
    plait_rank_state state = known_state(peer);
    bool unheard = fully && !status_gather_has_heard(context, rank, since);
    if (!state && peer->identity.visible_pid && (looking || unheard)) {
      state = process_is_stopped(peer->identity.visible_pid) ? PLAIT_RANK_STOPPED : PLAIT_RANK_ALIVE;
      looking = looking && state;
    }
    if (!state && unheard && has_fallen_silent(writer, rank, timed_out, since))
      state = PLAIT_RANK_SILENT;
    if (state)
      add_state(writer, peer, state);
  }
}

static bool is_waited_on(const plait_work *task) {
  return task->watcher || atomic_load_explicit(&task->waiters, memory_order_relaxed) > 0;
}

static bool blocks_directly(const operation *operation) { return !operation->work || is_waited_on(operation->work); }

/* The dependent call may belong to another job's worker, and then only its worker field may be read. */
static void add_dependency(const status_writer *writer, plait_work *dependent, size_t blocker) {
  const operation *call = task_payload(dependent);
  size_t index = call->worker == writer->context->worker ? call->times.status_index : SIZE_MAX;
  if (index < writer->call_count && writer->calls[index] == call && index != blocker) {
    dependency_record dependency = {{0, RECORD_DEPENDENCY, 0, writer->rank}, (uint32_t)index, (uint32_t)blocker};
    record_add(writer->records, &dependency.head, NULL, NULL);
  }
}

/* Follows the joins and functions that come after a call on any stream, as far as the next calls, and records that
 * those depend on it. Gives true if a thread waits for a task on the way. It needs the process lock. Its stack is
 * linked through next_ended, which is otherwise unused until a task ends. */
static bool walk_from(status_writer *writer, plait_work *start, size_t index, uint64_t visit) {
  bool blocks = false;
  for (plait_work *task = start, *stack = NULL; task; task = stack, stack = stack ? stack->next_ended : NULL)
    list_each (edge, &task->dependents) {
      plait_work *next = container_of(edge, task_edge, node)->dependent;
      if (next->visit == visit || completion_is_set(&next->completion) || writer->tasks_left-- <= 0)
        continue;
      next->visit = visit;
      if (next->ops == start->ops) {
        add_dependency(writer, next, index);
      } else {
        blocks |= is_waited_on(next);
        next->next_ended = stack;
        stack = next;
      }
    }
  return blocks;
}

/* Records what is queued behind a call, or behind any of the collectives that it stands for. Gives true if a thread is
 * waiting for one of them. */
static bool follow_streams(status_writer *writer, size_t index) {
  static uint64_t visits;
  operation *first = writer->calls[index];
  const list *end = operation_is_collective(first) ? &first->group->collectives.calls : first->queued.next;
  bool blocks = false;
  process_lock();
  visits++;
  for (const list *node = &first->queued; node != end; node = node->next) {
    operation *each = container_of(node, operation, queued);
    blocks |= blocks_directly(each);
    if (each->work)
      blocks |= walk_from(writer, each->work, index, visits);
  }
  process_unlock();
  return blocks;
}

static void add_wait(status_writer *writer, size_t index) {
  const operation *operation = writer->calls[index];
  const call_args *args = &operation->args;
  const plait_group *group = operation->group;
  bool is_collective = args->kind == OPERATION_COLLECTIVE;
  int flags = (follow_streams(writer, index) ? WAIT_BLOCKS : 0) | (operation->waits_for_stream ? WAIT_QUEUED : 0);
  wait_record wait = {{0, RECORD_WAIT, flags, writer->rank},
                      group->id,
                      operation->number,
                      args->kind,
                      is_collective ? ANY_MEMBER : operation_only_partner(operation),
                      is_collective ? 0 : args->tag,
                      operation->times.active_since != 0 ? fmax(writer->now - operation->times.active_since, 0) : 0};
  text label = {0}, description = {0};
  operation_add_label(&label, operation);
  if (is_collective)
    call_add_description(&description, &args->call);
  else if (args->call.form == CALL_PROBE)
    text_add(&description, "%s", message_name(args->kind, &args->call));
  else
    text_add(&description, "%s (%" PRIu64 " %s)", message_name(args->kind, &args->call), args->call.count,
             plait_dtype_name((plait_dtype)args->call.dtype));
  record_add(writer->records, &wait.head, label.chars, description.chars);
  /* This may be the only way in which ranks outside the group learn of the awaited member. */
  int awaited = operation->awaited ? operation->awaited->group_rank : wait.other;
  if (awaited != ANY_MEMBER && awaited != group->rank)
    add_member(writer, group, awaited);
}

static void add_calls(status_writer *writer) {
  byte_buffer calls = {0};
  int messages = 0;
  list_each (group_entry, &writer->context->groups->groups) {
    const plait_group *group = container_of(group_entry, plait_group, node);
    add_member(writer, group, group->rank);
    const operation *expired = watchdog_first_expired(writer->context, group);
    operation *call = call_queue_first(&group->collectives);
    if (call)
      buffer_add(&calls, (const void *)&call, sizeof(operation *));
    list_each (node, &group->messages.calls) {
      call = container_of(node, operation, queued);
      if (messages++ < MAX_MESSAGES || call == expired || blocks_directly(call))
        buffer_add(&calls, (const void *)&call, sizeof(operation *));
    }
  }
  writer->records->failed |= calls.failed;
  writer->calls = calls.bytes;
  writer->call_count = calls.length / sizeof(operation *);
  for (size_t i = 0; i < writer->call_count; i++)
    writer->calls[i]->times.status_index = (uint32_t)i;
  for (size_t i = 0; i < writer->call_count; i++)
    add_wait(writer, i);
  buffer_clear(&calls);
}

static status_writer begin(diagnostics *context, byte_buffer *records, double now) {
  status_writer writer = {
      context, records, context->mux->rank, now, MAX_PEER_RECORDS, MAX_PEER_RECORDS, .tasks_left = MAX_WALKED_TASKS};
  record_add(records, &(status_record){0, RECORD_REPORTER, 0, writer.rank}, NULL, NULL);
  add_calls(&writer);
  return writer;
}

void rank_status_write(diagnostics *context, byte_buffer *records, double now) {
  status_writer writer = begin(context, records, now);
  add_states(&writer, false, NULL, now);
}

void rank_status_write_full(diagnostics *context, byte_buffer *records, const operation *timed_out, double since,
                            double aged_at, double now) {
  status_writer writer = begin(context, records, aged_at);
  writer.now = now;
  writer.states_left = writer.members_left = INT_MAX;
  add_states(&writer, true, timed_out, since);
  list_each (node, &context->groups->groups) {
    const plait_group *group = container_of(node, plait_group, node);
    bool has_expired = watchdog_first_expired(context, group) != NULL;
    for (int member = 0; (!timed_out || has_expired) && member < group->size; member++)
      if (member != group->rank)
        add_member(&writer, group, member);
  }
}

void rank_status_write_counters(diagnostics *context, byte_buffer *records) {
  record_add(records, &(status_record){0, RECORD_COUNTERS_START, 0, context->mux->rank}, NULL, NULL);
  list_each (node, &context->groups->groups) {
    const plait_group *group = container_of(node, plait_group, node);
    counters_record record = {{0, RECORD_COUNTERS, 0, context->mux->rank}, group->id, .member = group->rank};
    group_count(group, record.counters);
    record_add(records, &record.head, NULL, NULL);
  }
  wait_meter_write(context->wait_meter, records);
}
