/* Times the active calls. When one stalls, the watchdog probes its peers: it sends them the call history, which shows a
 * mismatch. Shortly before the timeout it starts a status gather, so that the call can fail on time and with a
 * diagnosis. */
#include "base/test_point.h"
#include "diagnose/status_gather.h"
#include "diagnose/timeout.h"

#include <plait/collective.h>

#define FIRST_PROBE 0.02
#define LONGEST_PROBE_INTERVAL 1.0
#define LEAD_PER_LEVEL                                                                                                 \
  0.5                  /* seconds before the deadline at which the last gather starts, for each level of its tree      \
                        */
#define OVERSLEPT 0.05 /* a call that is checked this long after its deadline gets one more gather */
/* A first gather starts this long before the deadline. It opens the connections, and its answers stand in for any that
 * the last gather gets too late. */
#define FIRST_LEAD 10.0

enum { MAX_PROBED_SENDERS = 64 };

static double deadline_of(const operation *operation) {
  return TEST_POINT(deadline, operation->times.timed_from + operation->times.timeout);
}

static double last_lead(const operation *operation) {
  return earlier(LEAD_PER_LEVEL * status_gather_depth(operation->worker->mux.size), operation->times.timeout / 2);
}

/* How long before the deadline the next gather is due. */
static double next_lead(const operation *operation) {
  return operation->times.status_gathers_left <= 1 ? last_lead(operation)
                                                   : earlier(FIRST_LEAD, operation->times.timeout * 0.75);
}

static double next_gather_time(const operation *operation) {
  return operation->times.status_gathers_left <= 0 || operation->times.timeout == INFINITY
             ? INFINITY
             : deadline_of(operation) - next_lead(operation);
}

static bool is_asynchronous_message(const operation *operation) {
  return !operation_is_collective(operation) && operation->work;
}

static void set_timer(operation *operation, double now) {
  double due = earlier(operation->times.next_probe, earlier(next_gather_time(operation), deadline_of(operation)));
  bool is_unneeded = is_asynchronous_message(operation) && operation->times.needed_since == 0;
  timer_queue_set(operation->times.timers, &operation->times.timer, is_unneeded ? fmax(due, now + FIRST_PROBE) : due);
}

/* An asynchronous send or receive may be posted long before its match, so its timeout runs only from when somebody
 * waits for it, and starts anew with each plait_wait_any. The waiter need not wake the worker, since the timer is never
 * set later than a wait from now would need. */
static void note_waiter(operation *operation, double now) {
  if (!is_asynchronous_message(operation))
    return;
  double needed = task_needed_since(operation->work);
  if (needed != 0 && needed == operation->times.needed_since)
    return;
  operation->times.needed_since = needed;
  operation->times.status_gathers_left = 2;
  operation->times.timed_from = needed == 0 ? now : fmax(operation->times.active_since, needed);
}

/* Contacts the other side of a message. Without a connection, this rank would not learn that it has left or died. */
static void probe_partners(operation *operation) {
  const plait_group *group = operation->group;
  int other = operation->args.call.root;
  for (int member = 0; member < group->size; member++)
    if ((member == other || (other == PLAIT_ANY_SOURCE && group->size <= MAX_PROBED_SENDERS)) &&
        !group_member_at(group, member)->was_sent_history)
      history_send(member_of(group->channels[member]), 0);
  operation->times.next_probe = INFINITY;
}

static void probe(operation *operation, double now) {
  if (!operation_is_collective(operation)) {
    probe_partners(operation);
    return;
  }
  if (operation->awaited && operation->awaited != operation->times.probed)
    history_send(member_of(operation->awaited), 0);
  operation->times.probed = operation->awaited;
  operation->times.next_probe =
      now + earlier(fmax(now - operation->times.active_since, FIRST_PROBE), LONGEST_PROBE_INTERVAL);
}

/* If this rank was held up and starts the gather late, it moves the deadline so that the others still have time to
 * answer. Otherwise it would report them as silent because of its own delay. */
static void start_gather(operation *operation, double due, double now) {
  const plait_group *group = operation->group;
  status_gather_start(container_of(operation->times.timers, diagnostics, timers), next_lead(operation), false, now);
  if (operation->times.status_gathers_left-- > 0)
    operation->times.status_since = now - status_gather_tolerance(next_lead(operation));
  /* A member that left before it had a connection to this rank says so only when it is contacted. */
  for (int member = 0; group->uses_network && member < group->size; member++) {
    channel *channel = group->channels[member];
    if (channel->peer->is_open && endpoint_capabilities(channel->peer->endpoint)->connects_lazily &&
        !member_of(channel)->was_sent_history)
      history_send(member_of(channel), 0);
  }
  double grace = earlier(now - due, last_lead(operation));
  if (deadline_of(operation) < now + grace)
    operation->times.timed_from = now + grace - operation->times.timeout;
}

/* Does what is due for the call. False if it has timed out. */
static bool check(operation *operation, double now) {
  note_waiter(operation, now);
  if (now >= next_gather_time(operation))
    start_gather(operation, next_gather_time(operation), now);
  else if (operation->times.status_gathers_left == 0 && now > deadline_of(operation) + OVERSLEPT)
    start_gather(operation, deadline_of(operation), now);
  if (now >= deadline_of(operation))
    return false;
  if (now >= operation->times.next_probe)
    probe(operation, now);
  return true;
}

/* Moves each call's times on by the time for which this process was stopped. What the peers said before the stop is out
 * of date, so each call gathers once more. */
static void leave_out_stopped_time(diagnostics *context, double stopped, double now) {
  list_each (node, &context->worker->scheduler.active) {
    operation *timed = container_of(node, operation, runnable.active);
    if (timed->times.active_since == 0)
      return;
    note_waiter(timed, now);
    timed->times.active_since = earlier(timed->times.active_since + stopped, now);
    timed->times.waiting_since =
        timed->times.waiting_since == 0 ? 0 : earlier(timed->times.waiting_since + stopped, now);
    timed->times.timed_from = earlier(timed->times.timed_from + stopped, now);
    timed->times.status_gathers_left = timed->times.status_gathers_left < 1 ? 1 : timed->times.status_gathers_left;
    set_timer(timed, now);
  }
}

/* New calls are at the end of the active list, and have no active_since yet. */
static void start_timing_new_calls(diagnostics *context, double now) {
  list *node = &context->worker->scheduler.active;
  while (node->previous != &context->worker->scheduler.active &&
         container_of(node->previous, operation, runnable.active)->times.active_since == 0)
    node = node->previous;
  for (; node != &context->worker->scheduler.active; node = node->next) {
    operation *fresh = container_of(node, operation, runnable.active);
    fresh->times.active_since = fresh->times.timed_from = now;
    fresh->times.needed_since = 0;
    fresh->times.status_gathers_left = 2;
    fresh->times.next_probe =
        operation_is_collective(fresh) || fresh->group->uses_network ? now + FIRST_PROBE : INFINITY;
    fresh->times.timer.is_set = false;
    fresh->times.timers = &context->timers;
    fresh->times.probed = NULL;
    fresh->times.waiting_since = runnable_is_ready(&fresh->runnable) ? 0 : now;
    note_waiter(fresh, now);
    set_timer(fresh, now);
  }
}

double watchdog_check(diagnostics *context, double now) {
  double stopped = clock_time_stopped(&context->last_reading, now);
  if (stopped > 0)
    leave_out_stopped_time(context, stopped, now);
  start_timing_new_calls(context, now);
  for (timer_entry *timer; (timer = timer_queue_take(&context->timers, now));) {
    operation *due = container_of(timer, operation, times.timer);
    if (check(due, now)) {
      set_timer(due, now);
    } else {
      due->times.timers = &context->expired;
      timer_queue_set(&context->expired, timer, due->times.status_since);
    }
  }
  if (context->expired.first) {
    timeout_fail_expired(context, now);
    context->last_reading = clock_now(); /* however long that took, the process was not stopped */
  }
  return context->timers.first ? earlier(timer_queue_next_due(&context->timers), now + CLOCK_READ_INTERVAL) : INFINITY;
}

operation *watchdog_first_expired(const diagnostics *context, const plait_group *group) {
  const call_queue *queues[] = {&group->collectives, &group->messages};
  for (int i = 0; context->expired.first && i < 2; i++)
    list_each (node, &queues[i]->calls) {
      operation *call = container_of(node, operation, queued);
      if (call->times.active_since != 0 && call->times.timers == &context->expired)
        return call;
    }
  return NULL;
}
