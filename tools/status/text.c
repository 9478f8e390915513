/* Prints a job's JSON for a terminal. */
#include "status/document.h"

#include <string.h>

enum { SHOWN = 32, SHOWN_CALLS = 4 };

#define LEAST_SHOWN_SHARE 0.05 /* of a reason for waiting */

static const char *text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

/* Names and reasons are the job's own text, so nothing in them may act on the terminal or begin a line. */
static void print_string(const char *text) {
  for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
    bool is_wide_control = next[0] == 0xc2 && next[1] < 0xa0;
    next += is_wide_control;
    printf(is_wide_control || *next < ' ' || *next == 0x7f ? "\\x%02x" : "%c", *next);
  }
}

static void print_text(const json_t *object, const char *key) { print_string(text_at(object, key)); }

static double number_at(const json_t *object, const char *key) { return json_real_value(json_object_get(object, key)); }

/* The rank at an index in a list of ranks or of members. -1 if it is unknown, or beyond the end. */
static json_int_t rank_at(const json_t *list, size_t index) {
  const json_t *item = json_array_get(list, index), *rank = json_is_object(item) ? json_object_get(item, "rank") : item;
  return json_is_integer(rank) ? json_integer_value(rank) : -1;
}

/* "ranks 0-3, 7" */
static void print_ranks(const json_t *list, size_t most) {
  fputs(json_array_size(list) == 1 ? "rank " : "ranks ", stdout);
  for (size_t first = 0, end, runs = 0; first < json_array_size(list); first = end) {
    if (runs++ == most) {
      printf(" and %zu more", json_array_size(list) - first);
      return;
    }
    for (end = first + 1; rank_at(list, first) >= 0 && rank_at(list, end) == rank_at(list, end - 1) + 1;)
      end++;
    fputs(first ? ", " : "", stdout);
    if (rank_at(list, first) < 0)
      putchar('?');
    else
      printf("%lld", rank_at(list, first));
    if (end - first > 1)
      printf("-%lld", rank_at(list, end - 1));
  }
}

static void print_rest(const char *indent, size_t count, size_t most, const char *what) {
  if (count > most)
    printf("%sand %zu more %s (--all shows them)\n", indent, count - most, what);
}

/* Gives their number. */
static size_t print_findings(const json_t *findings, const char *title, const char *what, size_t most) {
  for (size_t i = 0; i < json_array_size(findings) && i < most; i++) {
    printf("%s: ", title);
    print_text(json_array_get(findings, i), "text");
    putchar('\n');
  }
  print_rest("", json_array_size(findings), most, what);
  return json_array_size(findings);
}

static void print_last_calls(const json_t *members, size_t most) {
  json_t *by_call = built(json_object());
  for (size_t i = 0; i < json_array_size(members); i++) {
    json_t *member = json_array_get(members, i);
    const char *call = text_at(member, "last_call");
    if (!json_object_get(by_call, call))
      json_object_set_new(by_call, call, json_array());
    append_json(json_object_get(by_call, call), json_incref(member));
  }
  size_t shown = 0;
  for (void *entry = json_object_iter(by_call); entry && shown++ < most;
       entry = json_object_iter_next(by_call, entry)) {
    printf("  last collective %s: ", *json_object_iter_key(entry) ? json_object_iter_key(entry) : "none");
    print_ranks(json_object_iter_value(entry), most);
    putchar('\n');
  }
  print_rest("  ", json_object_size(by_call), most, "collectives");
  json_decref(by_call);
}

static void print_group(const json_t *group, size_t most) {
  fputs("Group \"", stdout);
  print_text(group, "name");
  fputs("\": ", stdout);
  print_ranks(json_object_get(group, "members"), most);
  if (*text_at(group, "failure")) {
    fputs("\n  has failed: ", stdout);
    print_text(group, "failure");
  }
  putchar('\n');
  print_last_calls(json_object_get(group, "members"), most);
  const json_t *waits = json_object_get(group, "waits");
  for (size_t i = 0; i < json_array_size(waits) && i < most; i++) {
    const json_t *wait = json_array_get(waits, i), *ranks = json_object_get(wait, "ranks");
    fputs("  ", stdout);
    print_ranks(ranks, most);
    fputs(json_array_size(ranks) == 1 ? " waits for " : " wait for ", stdout);
    print_ranks(json_object_get(wait, "waiting_for"), most);
    fputs(" in ", stdout);
    print_text(wait, "call");
    putchar('\n');
  }
  print_rest("  ", json_array_size(waits), most, "waits");
}

static void print_call(const json_t *call) {
  fputs("  ", stdout);
  print_text(call, "call");
  fputs(" on \"", stdout);
  print_text(call, "group");
  if (json_is_true(json_object_get(call, "queued")))
    fputs("\", queued on its stream", stdout);
  else
    printf("\" for %.1f s", number_at(call, "age"));
  fputs(json_is_true(json_object_get(call, "blocking")) ? ", blocking: " : ": ", stdout);
  print_text(call, "description");
  putchar('\n');
}

/* "rank 2 (host b)" */
static void print_rank_and_host(const json_t *reason, size_t index) {
  printf("rank %lld (host ", rank_at(json_object_get(reason, "ranks"), index));
  print_string(json_string_value(json_array_get(json_object_get(reason, "hosts"), index)));
  putchar(')');
}

static void print_waiting(const json_t *period, bool is_recent, size_t most) {
  printf(is_recent ? "  waited %.0f%% of the last %.0f s" : "  waited %.0f%% of the %.0f s since the start",
         100 * number_at(period, "share"), number_at(period, "seconds"));
  const json_t *reasons = json_object_get(period, "reasons");
  for (size_t i = 0, shown = 0; i < json_array_size(reasons) && shown < most; i++) {
    const json_t *reason = json_array_get(reasons, i);
    size_t ends = json_array_size(json_object_get(reason, "ranks"));
    if (ends == 0 || number_at(reason, "share") < LEAST_SHOWN_SHARE)
      continue;
    printf("%s %.0f%% for %s", shown++ ? "," : ":", 100 * number_at(reason, "share"),
           ends == 2 ? "the link between " : "");
    for (size_t end = 0; end < ends; end++) {
      fputs(end ? " and " : "", stdout);
      print_rank_and_host(reason, end);
    }
  }
  putchar('\n');
}

/* In a job's first ten seconds, the two periods are the same. */
static bool has_earlier_period(const json_t *rank) {
  const json_t *waiting = json_object_get(rank, "waiting");
  return number_at(json_object_get(waiting, "whole"), "seconds") >
         number_at(json_object_get(waiting, "recent"), "seconds") + 1;
}

static void print_rank(const json_t *rank, size_t most_calls) {
  const json_t *calls = json_object_get(rank, "calls");
  bool is_idle = json_array_size(calls) == 0 && strcmp(text_at(rank, "state"), "alive") == 0;
  printf("Rank %lld (host ", json_integer_value(json_object_get(rank, "rank")));
  print_text(rank, "host");
  printf(", pid %lld): %s%s\n", json_integer_value(json_object_get(rank, "pid")), text_at(rank, "state"),
         is_idle ? ", in no call" : "");
  for (size_t i = 0; i < json_array_size(calls) && i < most_calls; i++)
    print_call(json_array_get(calls, i));
  print_rest("  ", json_array_size(calls), most_calls, "calls");
  const json_t *waiting = json_object_get(rank, "waiting");
  if (has_earlier_period(rank))
    print_waiting(json_object_get(waiting, "recent"), true, most_calls);
  if (json_is_object(waiting))
    print_waiting(json_object_get(waiting, "whole"), false, most_calls);
}

/* What needs attention comes first, so that it is not cut off. */
static void print_list(const json_t *list, bool (*is_troubled)(const json_t *), void (*print)(const json_t *, size_t),
                       size_t most, size_t most_within, const char *what) {
  size_t count = json_array_size(list), shown = 0;
  putchar('\n');
  for (int troubled = 1; troubled >= 0; troubled--)
    for (size_t i = 0; i < count && shown < most; i++)
      if ((count <= most || is_troubled(json_array_get(list, i))) == troubled) {
        print(json_array_get(list, i), most_within);
        shown++;
      }
  print_rest("", count, most, what);
}

static bool group_is_troubled(const json_t *group) {
  return *text_at(group, "failure") || json_array_size(json_object_get(group, "waits")) > 0;
}

static bool rank_is_troubled(const json_t *rank) { return strcmp(text_at(rank, "state"), "alive") != 0; }

void print_job(const json_t *job, bool all) {
  size_t most = all ? SIZE_MAX : SHOWN, ranks = json_array_size(json_object_get(job, "ranks"));
  printf("Job %s, %zu rank%s\n", text_at(job, "job"), ranks, ranks == 1 ? "" : "s");
  size_t found = print_findings(json_object_get(job, "cycles"), "Deadlock", "cycles", most);
  found += print_findings(json_object_get(job, "culprits"), "Culprit", "culprits", most);
  const json_t *slowdowns = json_object_get(job, "slowdowns");
  bool is_old = false;
  for (size_t i = 0; i < ranks; i++)
    is_old |= has_earlier_period(json_array_get(json_object_get(job, "ranks"), i));
  if (is_old)
    found += print_findings(json_object_get(slowdowns, "recent"), "Slow in the last seconds", "causes", most);
  found += print_findings(json_object_get(slowdowns, "whole"), "Slow since the start", "causes", most);
  if (found == 0)
    puts("No call is being held up, and no rank or link is slow.");
  print_list(json_object_get(job, "groups"), group_is_troubled, print_group, most, most, "groups");
  print_list(json_object_get(job, "ranks"), rank_is_troubled, print_rank, most, all ? SIZE_MAX : SHOWN_CALLS, "ranks");
}
