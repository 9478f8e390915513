/* Compares the calls that belong together, and gives each such set a number. */
#include "bench/replay/assignment.h"

#include <stdarg.h>
#include <string.h>

typedef struct rank_call {
  int rank;
  const rank_trace *rank_trace;
  traced_call *call;
} rank_call;

static rank_call rank_call_of(const assignment *self, const member *member, size_t index) {
  const rank_trace *rank_trace = &self->rank_traces[member->rank];
  return (rank_call){member->rank, rank_trace, &rank_trace->script->calls.at[member->calls.at[index]]};
}

static const script_group *group_of(rank_call one) { return &one.rank_trace->script->groups.at[one.call->group]; }

static const char *name_of(rank_call one) { return call_forms[one.call->kind].name; }

/* One side of a disagreement, worded to follow "rank 1". */
typedef struct claim {
  char text[128];
} claim;

PRINTF_LIKE static claim says(const char *format, ...) {
  claim self;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(self.text, sizeof self.text, format, arguments);
  va_end(arguments);
  return self;
}

static noreturn void disagree(const assignment *self, rank_call one, claim first, rank_call other, claim second) {
  location at = location_of(one.rank_trace, one.call);
  if (one.call == other.call)
    fail_at(at, "on %d ranks the sizes of this %s do not fit: rank %d %s, but %s", group_of(one)->size, name_of(one),
            one.rank, first.text, second.text);
  fail_at(at, "the traces disagree on group \"%s\": rank %d %s, but rank %d %s (%s)%s", group_of(one)->name, one.rank,
          first.text, other.rank, second.text, label_of(other.rank_trace->trace, other.call->entry).text,
          assignment_advice(self));
}

static void compare_calls(const assignment *self, rank_call one, rank_call other) {
  const traced_call *left = one.call, *right = other.call;
  if (left->kind != right->kind && !is_message(left->kind))
    disagree(self, one, says("calls %s", name_of(one)), other, says("calls %s", name_of(other)));
  if (left->dtype != right->dtype)
    disagree(self, one, says("has %s", plait_dtype_name(left->dtype)), other,
             says("has %s", plait_dtype_name(right->dtype)));
  if (has_root(left->kind) && left->peer != right->peer) {
    const int *members = one.rank_trace->script->members.at + group_of(one)->first_member;
    disagree(self, one, says("has root %d", members[left->peer]), other, says("has root %d", members[right->peer]));
  }
}

static void compare_blocks(const assignment *self, rank_call sender, rank_call receiver) {
  if (!script_has_side(sender.rank_trace->script, sender.call, INPUT) ||
      !script_has_side(receiver.rank_trace->script, receiver.call, OUTPUT))
    return;
  size_t given = script_block(sender.rank_trace->script, sender.call, INPUT, group_of(receiver)->rank);
  size_t taken = script_block(receiver.rank_trace->script, receiver.call, OUTPUT, group_of(sender)->rank);
  if (given != taken)
    disagree(self, sender, says("gives %zu elements to rank %d in %s", given, receiver.rank, name_of(sender)), receiver,
             says("expects %zu", taken));
}

static void complete_dtypes(const assignment *self, const sequence *sequence, size_t index) {
  rank_call typed = rank_call_of(self, &sequence->members[0], index);
  for (int i = 1; typed.call->lacks_dtype && i < sequence->member_count; i++)
    typed = rank_call_of(self, &sequence->members[i], index);
  if (typed.call->lacks_dtype)
    fail_at(location_of(typed.rank_trace, typed.call),
            "no rank's trace gives the type of this %s; record an execution trace", name_of(typed));
  for (int i = 0; i < sequence->member_count; i++) {
    traced_call *call = rank_call_of(self, &sequence->members[i], index).call;
    call->dtype = call->lacks_dtype ? typed.call->dtype : call->dtype;
  }
}

/* Where a trace lacks a list with a block for each rank, every rank's own block tells its place in the list. */
static void complete_splits(assignment *self, const sequence *sequence, size_t index) {
  const traced_call *first = rank_call_of(self, &sequence->members[0], index).call;
  const unsigned *forms = call_forms[first->kind].sides;
  int list = forms[INPUT] & SIDE_PER_RANK ? INPUT : OUTPUT, block = !list;
  bool differ = false;
  for (int i = 0; forms[list] & ~forms[block] & SIDE_PER_RANK && i < sequence->member_count; i++)
    differ |= rank_call_of(self, &sequence->members[i], index).call->sides[block].count != first->sides[block].count;
  for (int i = 0; differ && i < sequence->member_count; i++) {
    rank_call each = rank_call_of(self, &sequence->members[i], index);
    script *script = each.rank_trace->script;
    if (!each.call->lacks_count[list] || !script_has_side(script, each.call, list))
      continue;
    self->splits += (size_t)sequence->member_count;
    if (self->splits > MOST_SPLITS)
      fail_at(location_of(each.rank_trace, each.call), "all ranks together may have at most %d splits", MOST_SPLITS);
    each.call->sides[list] = (extent){0, (uint32_t)script->splits.count, (uint32_t)sequence->member_count};
    for (int j = 0; j < sequence->member_count; j++) {
      APPEND(script->splits, rank_call_of(self, &sequence->members[j], index).call->sides[block].count);
      each.call->sides[list].count += script->splits.at[script->splits.count - 1];
    }
  }
}

static void match_calls(assignment *self, const sequence *sequence, size_t index, uint32_t match_id) {
  rank_call first = rank_call_of(self, &sequence->members[0], index);
  bool uneven = false;
  complete_dtypes(self, sequence, index);
  complete_splits(self, sequence, index);
  for (int i = 0; i < sequence->member_count; i++) {
    rank_call each = rank_call_of(self, &sequence->members[i], index);
    compare_calls(self, first, each);
    uneven |= each.call->sides[INPUT].split_count || each.call->sides[OUTPUT].split_count;
  }
  /* Equal blocks need comparing only with one rank that every block passes: the root, or any. */
  rank_call hub = has_root(first.call->kind) ? rank_call_of(self, &sequence->members[first.call->peer], index) : first;
  for (int i = 0; i < sequence->member_count; i++) {
    rank_call each = rank_call_of(self, &sequence->members[i], index);
    compare_blocks(self, hub, each);
    compare_blocks(self, each, hub);
    for (int j = 0; uneven && j < sequence->member_count; j++)
      compare_blocks(self, each, rank_call_of(self, &sequence->members[j], index));
    each.call->uneven = uneven;
    each.call->match_id = match_id;
  }
}

static bool has_other_members(const rank_trace *other, rank_call one) {
  const script_group *group = group_of(one);
  bool differs = false;
  for (size_t i = 0; i < other->script->groups.count; i++) {
    const script_group *each = &other->script->groups.at[i];
    if (!strcmp(each->name, group->name))
      differs = each->size != group->size ||
                memcmp(other->script->members.at + each->first_member,
                       one.rank_trace->script->members.at + group->first_member, (size_t)group->size * sizeof(int));
  }
  return differs;
}

static noreturn void fail_for_absence(const assignment *self, rank_call one, const member *absent) {
  const rank_trace *other = &self->rank_traces[absent->rank];
  location at = location_of(one.rank_trace, one.call);
  if (has_other_members(other, one))
    fail_at(at, "the traces disagree: group \"%s\" has other ranks in %s", group_of(one)->name, other->trace->file);
  if (is_message(one.call->kind))
    fail_at(at, "the traces disagree: rank %d's %s on group \"%s\" has no matching %s on rank %d (%s)%s", one.rank,
            name_of(one), group_of(one)->name, one.call->kind == CALL_SEND ? "recv" : "send", absent->rank,
            other->trace->file, assignment_advice(self));
  fail_at(at, "the traces disagree: rank %d's %s is collective %zu on group \"%s\", but rank %d makes only %zu (%s)",
          one.rank, name_of(one), absent->calls.count + 1, group_of(one)->name, absent->rank, absent->calls.count,
          other->trace->file);
}

void assignment_match(assignment *self) {
  uint32_t match_count = 0;
  for (size_t i = 0; i < self->sequences.count; i++) {
    const sequence *sequence = &self->sequences.at[i];
    const member *shortest = sequence->members, *longest = sequence->members;
    for (const member *each = sequence->members; each < sequence->members + sequence->member_count; each++) {
      shortest = each->calls.count < shortest->calls.count ? each : shortest;
      longest = each->calls.count > longest->calls.count ? each : longest;
    }
    for (size_t index = 0; index < shortest->calls.count; index++)
      match_calls(self, sequence, index, match_count++);
    if (longest->calls.count > shortest->calls.count)
      fail_for_absence(self, rank_call_of(self, longest, shortest->calls.count), shortest);
  }
}
