/* Puts a diagnosis into words. */
#include "diagnose/diagnosis.h"

#include <inttypes.h>

enum { SHOWN_WAITS = 3, SHOWN_IN_CYCLE = 6 };

static void add_rank(text *text, const diagnosis *result, int rank, bool with_label) {
  const rank_node *node = &result->graph->ranks[rank];
  if (with_label)
    text_add_rank(text, node->job_rank, result->group_ranks[rank], node->label);
  else
    text_add(text, "rank %d", node->job_rank);
}

static void add_call(text *text, const call_node *call) {
  text_add(text, "%s on group \"%s\"", label_of(call), call->group->name);
}

/* Adds "rank 1 waits for rank 3 in allreduce #5 on group "dp"". behind is a call that this one holds up on a stream, or
 * NULL. */
static void add_wait(text *text, const diagnosis *result, const call_node *call, int awaited, const call_node *behind,
                     bool with_label) {
  add_rank(text, result, call->rank, with_label);
  text_add(text, " waits for ");
  add_rank(text, result, awaited, false);
  text_add(text, " in ");
  add_call(text, call);
  if (behind && is_queued(behind)) {
    text_add(text, ", which is on a stream ahead of ");
    add_call(text, behind);
  }
}

static void add_lateness(text *text, const wait_edge *edge) {
  if (is_queued(edge->from)) {
    text_add(text, " has queued ");
    add_call(text, edge->from);
    text_add(text, " behind other work on its stream");
  } else if (edge->from->group->members[edge->member].left) {
    text_add(text, " has left the group");
  } else if (is_message(edge->from)) {
    text_add(text, edge->from->record->kind == OPERATION_SEND ? " has not received it" : " has not sent it");
  } else {
    text_add(text, " has not arrived");
  }
}

static void add_condition(text *text, const diagnosis *result, const wait_edge *edge) {
  static const char *const conditions[] = {
      [PLAIT_RANK_SILENT] = "does not answer, and may be stopped or cut off",
      [PLAIT_RANK_UNREACHABLE] = "is unreachable",
      [PLAIT_RANK_STOPPED] = "is stopped, by a signal or a debugger",
      [PLAIT_RANK_DEAD] = "has died",
      [PLAIT_RANK_FINALIZED] = "has left the job",
  };
  plait_rank_state state = result->graph->ranks[edge->rank].state;
  const group_node *group = edge->from->group;
  const member_node *entry = is_queued(edge->from) ? NULL : &group->members[edge->member];
  if (state == PLAIT_RANK_ALIVE)
    add_lateness(text, edge);
  else
    text_add(text, " %s", conditions[state]);
  if (entry && state == PLAIT_RANK_ALIVE && !entry->is_self_reported && !entry->left)
    text_add(text, "; it has no group \"%s\" of these ranks: it has not made it, or has destroyed it", group->name);
  else if (entry)
    progress_add_last_call(text, &entry->progress,
                           entry->is_self_reported ? PROGRESS_REPORTED
                           : entry->left           ? PROGRESS_FINAL
                                                   : PROGRESS_OBSERVED,
                           group == result->own_group ? NULL : group->name, is_message(edge->from));
  if (edge->via && (edge->via->group != group || is_message(edge->via))) {
    text_add(text, "; it is busy with ");
    add_call(text, edge->via);
  }
}

void diagnosis_add_culprit(text *text, const diagnosis *result, int rank) {
  const wait_edge *edge = edge_at(result, result->culprits[rank]);
  add_rank(text, result, rank, true);
  add_condition(text, result, edge);
  /* Goes back along the chain of waits. An error has already named the call at which the chain begins. */
  for (int shown = 0; edge && (edge->before != NO_EDGE || !result->own_group);) {
    const wait_edge *before = edge->before == NO_EDGE ? NULL : edge_at(result, edge->before);
    if (!is_queued(edge->from)) {
      text_add(text, shown < SHOWN_WAITS ? "; " : ", and so on");
      if (shown++ == SHOWN_WAITS)
        return;
      add_wait(text, result, edge->from, edge->rank, before ? before->from : NULL, false);
    }
    edge = before;
  }
}

void diagnosis_add_cycle(text *text, const diagnosis *result, int cycle) {
  byte_buffer listed = {0};
  diagnosis_list_cycle(result, cycle, &listed);
  const wait_edge *edges = listed.bytes;
  size_t count = listed.length / sizeof(wait_edge);
  text_add(text, "there is a cycle of waits");
  for (size_t i = 0; i < count && i < SHOWN_IN_CYCLE; i++) {
    text_add(text, i ? "; " : ": ");
    add_wait(text, result, edges[i].via, edges[(i + 1) % count].rank, edges[i].from, true);
  }
  if (count > SHOWN_IN_CYCLE)
    text_add(text, ", and so on through %zu more", count - SHOWN_IN_CYCLE);
  buffer_clear(&listed);
}
