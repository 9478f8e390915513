/* Status gathers among hundreds of ranks in one thread, whose endpoints only queue control messages. */
#include "diagnose/status_gather.h"
#include "diagnose/wait_meter.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

/* Three levels: parts of 18 or 19 ranks, of 1 or 2, and of 1. */
enum { SIZE = 300, LINKS_AT_MOST = 3 * 15 };

#define SECONDS 1.5

typedef struct fake_link {
  endpoint base;
  int from, to;
} fake_link;

typedef struct test_message {
  list node;
  int from, to;
  _Alignas(8) char message[];
} test_message;

static worker workers[SIZE];
static group_set no_groups;
static diagnostics contexts[SIZE];
static fake_link links[SIZE][SIZE];
static bool silent[SIZE];
static list in_flight;
static long milliseconds = 1000;

/* The linker gives the library this in place of clock_gettime, so that time passes only when the test says so. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
  (void)clock;
  *time = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000};
  return 0;
}

static void send_control(endpoint *base, const void *message, size_t length) {
  const fake_link *link = container_of(base, fake_link, base);
  test_message *sent = malloc(sizeof *sent + length);
  assert_non_null(sent);
  *sent = (test_message){.from = link->from, .to = link->to};
  memcpy(sent->message, message, length);
  list_append(&in_flight, &sent->node);
}

static int set_up(void **state) {
  static const endpoint_ops ops = {.send_control = send_control};
  (void)state;
  list_init(&in_flight);
  for (int rank = 0; rank < SIZE; rank++) {
    mux *mux = &workers[rank].mux;
    workers[rank].wake_event = -1;
    *mux = (struct mux){
        .rank = rank, .size = SIZE, .peers = calloc(SIZE, sizeof(peer)), .open_peers = calloc(SIZE, sizeof(peer *))};
    contexts[rank] = (diagnostics){&workers[rank], mux, .groups = &no_groups};
    no_groups.worker = &workers[rank];
    contexts[rank].wait_meter = wait_meter_create(&no_groups);
    list_init(&no_groups.groups);
    silent[rank] = false;
    for (int other = 0; other < SIZE; other++) {
      links[rank][other] = (fake_link){{.ops = &ops}, rank, other};
      mux->peers[other] = (peer){mux, .endpoint = &links[rank][other].base};
    }
  }
  return 0;
}

static void deliver(void) {
  for (list *node; (node = list_take(&in_flight)); free(container_of(node, test_message, node))) {
    const test_message *next = container_of(node, test_message, node);
    if (!silent[next->to])
      diagnostics_on_control(&contexts[next->to], &workers[next->to].mux.peers[next->from],
                             (const void *)next->message);
  }
}

static int tear_down(void **state) {
  (void)state;
  for (int rank = 0; rank < SIZE; rank++) {
    diagnostics_destroy(&contexts[rank]);
    free(workers[rank].mux.peers);
    free((void *)workers[rank].mux.open_peers);
  }
  return 0;
}

static void start_gather(int rank, bool with_counters) {
  if (!silent[rank])
    status_gather_start(&contexts[rank], SECONDS, with_counters, clock_now());
}

/* The lowest `askers` ranks gather at once. Returns when no rank has anything more to do. */
static void run_gather(int askers) {
  double start = clock_now();
  for (int rank = 0; rank < askers; rank++)
    start_gather(rank, false);
  for (bool busy = true; busy; milliseconds++) {
    deliver();
    busy = false;
    for (int rank = 0; rank < SIZE; rank++)
      busy |= diagnostics_run_timers(&contexts[rank]) < INFINITY;
    busy |= !list_empty(&in_flight);
  }
  for (int rank = 0; rank < askers; rank++)
    for (int other = 0; !silent[rank] && other < SIZE; other++)
      assert_int_equal(other == rank || status_gather_has_heard(&contexts[rank], other, start), !silent[other]);
}

static void all_hear_from_all_over_few_links(void **state) {
  (void)state;
  run_gather(SIZE);
  for (int rank = 0; rank < SIZE; rank++)
    assert_in_range(workers[rank].mux.open_count, 15, LINKS_AT_MOST);
}

static int count_counters(int rank, double since) {
  int count = 0;
  for (int other = 0; other < SIZE; other++)
    count += other != rank && status_gather_has_counters(&contexts[rank], other, since);
  return count;
}

/* Rank 0's inquiry comes between two gathers for timeouts, and its first choice in most parts is silent. */
static void counters_go_only_to_the_rank_that_asks_for_them(void **state) {
  (void)state;
  double start = clock_now();
  for (int part = 1; part < 16; part++)
    silent[SIZE * part / 16] = true;
  start_gather(0, false);
  deliver();
  start_gather(0, true);
  deliver();
  milliseconds += 100;
  run_gather(2);
  assert_int_equal(count_counters(0, start), SIZE - 1 - 15);
  assert_in_range(count_counters(1, start), 0, SIZE / 16);
  milliseconds += 10000;
  start = clock_now();
  run_gather(2);
  assert_int_equal(count_counters(0, start), 0);
}

/* The silent ranks are rank 0's first choice of relay in every part, a run of ranks such as a host has, and one whole
 * part. */
static void silent_ranks_hide_no_others(void **state) {
  (void)state;
  for (int part = 1; part < 16; part++)
    silent[SIZE * part / 16] = true;
  for (int rank = 40; rank < 48; rank++)
    silent[rank] = true;
  for (int rank = SIZE * 15 / 16; rank < SIZE; rank++)
    silent[rank] = true;
  run_gather(1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(all_hear_from_all_over_few_links, set_up, tear_down),
      cmocka_unit_test_setup_teardown(counters_go_only_to_the_rank_that_asks_for_them, set_up, tear_down),
      cmocka_unit_test_setup_teardown(silent_ranks_hide_no_others, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
