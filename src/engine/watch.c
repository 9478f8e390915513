/* Keeps the time of running operations: probes for a mismatch when one stalls, calls the roll shortly before its
 * timeout, and at the timeout names the ranks that are absent, also those that it waits for only through others. */
#include "engine/notice.h"

#include <plait/collective.h>
#include <stdlib.h>

#define FIRST_PROBE 0.02
#define LONGEST_PROBE_INTERVAL 1.0
#define ROLL_CALL_LEAD 0.5
#define CONNECTING_LEAD 10.0 /* an earlier roll call opens the links that the last one needs */

enum { DESCRIBED_RANKS = 4, MAX_PROBED_SENDERS = 64 };

static bool is_collective(const operation *operation) { return operation->order.kind == OPERATION_COLLECTIVE; }

static double deadline_of(const operation *operation) { return operation->started + operation->timeout; }

static double roll_call_time(const operation *operation) {
  if (operation->roll_calls_left == 0 || operation->timeout == INFINITY)
    return INFINITY;
  return deadline_of(operation) - (operation->roll_calls_left == 1
                                       ? earlier(ROLL_CALL_LEAD, operation->timeout / 2)
                                       : earlier(CONNECTING_LEAD, operation->timeout * 0.75));
}

static double next_due(const operation *operation) {
  return earlier(operation->next_probe, earlier(roll_call_time(operation), deadline_of(operation)));
}

/* A rank that has no link to this one has not said that it left, and its death would not show. */
static void probe_partners(operation *operation) {
  const team *team = operation->team;
  int other = operation->order.call.root;
  for (int member = 0; member < team->size; member++)
    if ((member == other || (other == PLAIT_ANY_SOURCE && team->size <= MAX_PROBED_SENDERS)) &&
        !team->channels[member]->greeted)
      report_send(team->engine, team->channels[member], 0);
  operation->next_probe = INFINITY;
}

static void probe(operation *operation, double now) {
  if (!is_collective(operation)) {
    probe_partners(operation);
    return;
  }
  if (operation->awaited && operation->awaited != operation->probed)
    report_send(operation->engine, operation->awaited, 0);
  operation->probed = operation->awaited;
  operation->next_probe = now + earlier(now - operation->started, LONGEST_PROBE_INTERVAL);
}

static void call_the_roll(operation *operation) {
  team *team = operation->team;
  operation->roll_calls_left--;
  for (int member = 0; member < team->size; member++) {
    team->channels[member]->answered = false;
    if (member != team->rank && !member_lost(team, member))
      report_send(team->engine, team->channels[member], REPORT_ASKS);
  }
}

/* Only the members with the most of it are blamed: the others may well be waiting for them. */
typedef enum suspicion { INNOCENT, AWAITED, IN_AN_EARLIER_CALL, NOT_CONNECTED, ABSENT } suspicion;

static suspicion suspicion_of(const operation *operation, int member) {
  const team *team = operation->team;
  const channel *channel = team->channels[member];
  if (!is_collective(operation)) {
    int other = operation->offer ? operation->offer->sender : operation->order.call.root;
    return other == member || (other == PLAIT_ANY_SOURCE && (member != team->rank || team->size == 1)) ? ABSENT
                                                                                                       : INNOCENT;
  }
  if (member == team->rank)
    return INNOCENT;
  if (!channel->answered && !channel->left)
    return channel->peer->link->connected || channel->peer->gone ? ABSENT : NOT_CONNECTED;
  if (channel->report->started < operation->number)
    return channel->report->flags & REPORT_IN_CALL ? IN_AN_EARLIER_CALL : ABSENT;
  return channel == operation->awaited ? AWAITED : INNOCENT;
}

static void add_suspect(text *text, const operation *operation, int member, suspicion suspicion) {
  const channel *channel = operation->team->channels[member];
  team_add_member(text, operation->team, member);
  if (member_lost(operation->team, member) && !channel->left) {
    text_add(text, channel->peer->link->breakage ? " is unreachable" : " has ended");
  } else if (!is_collective(operation)) {
    text_add(text, operation->order.kind == OPERATION_SEND ? " has not received it" : " has not sent it");
  } else if (!channel->answered && !channel->left) {
    text_add(text, " does not answer, and may be stopped%s", channel->peer->link->class->open ? " or cut off" : "");
  } else if (suspicion == AWAITED) {
    text_add(text, " has arrived but was too slow; a longer timeout may help");
  } else {
    text_add(text, channel->left ? " has left the group" : " has not arrived");
    report_add_last_call(text, channel);
  }
}

static void expire(operation *operation) {
  team *team = operation->team;
  suspicion worst = AWAITED;
  for (int member = 0; member < team->size; member++)
    if (suspicion_of(operation, member) > worst)
      worst = suspicion_of(operation, member);
  int *suspects = calloc((unsigned)team->size, sizeof *suspects), count = 0;
  for (int member = 0; suspects && member < team->size; member++)
    if (suspicion_of(operation, member) == worst)
      suspects[count++] = member;

  text cause = {0};
  operation_add_label(&cause, operation);
  text_add(&cause, " timed out after %g s", operation->timeout);
  for (int i = 0; i < count && i < DESCRIBED_RANKS; i++) {
    text_add(&cause, i ? "; " : ": ");
    add_suspect(&cause, operation, suspects[i], worst);
  }
  if (count > DESCRIBED_RANKS) {
    text_add(&cause, "; likewise ");
    text_add_ranks(&cause, suspects + DESCRIBED_RANKS, count - DESCRIBED_RANKS);
  }
  team_fail(team, PLAIT_ERROR_TIMEOUT, suspects, count, cause.chars);
  free(suspects);
}

/* False if it expired. */
static bool check(operation *operation, double now) {
  if (now >= roll_call_time(operation)) {
    call_the_roll(operation);
    /* If this rank itself was held up past the roll call, the others still get a moment to answer. */
    double least_wait = earlier(FIRST_PROBE, operation->timeout / 4);
    if (deadline_of(operation) < now + least_wait)
      operation->started = now + least_wait - operation->timeout;
  }
  if (now >= deadline_of(operation)) {
    expire(operation);
    return false;
  }
  if (now >= operation->next_probe)
    probe(operation, now);
  return true;
}

void engine_watch(engine *engine, double now) {
  for (list *node = engine->running.previous; node != &engine->running; node = node->previous) {
    operation *fresh = container_of(node, operation, timed);
    if (fresh->started != 0)
      break;
    fresh->started = now;
    fresh->roll_calls_left = is_collective(fresh) ? 1 + fresh->team->networked : 0;
    fresh->next_probe = is_collective(fresh) || fresh->team->networked ? now + FIRST_PROBE : INFINITY;
    engine->next_due = earlier(engine->next_due, next_due(fresh));
  }
  if (now < engine->next_due)
    return;
  engine->next_due = INFINITY;
  for (list *node = engine->running.next; node != &engine->running;) {
    operation *timed = container_of(node, operation, timed);
    if (check(timed, now)) {
      engine->next_due = earlier(engine->next_due, next_due(timed));
      node = node->next;
    } else {
      node = engine->running.next; /* its team's other operations have gone from the list too */
    }
  }
}
