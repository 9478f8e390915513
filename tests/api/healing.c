/* TCP connections that break while both ranks live. The ranks break their own; tests/network has outages. */
#include "calls.h"
#include "process.h"
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 128, ENOUGH_BREAKS = 200 };

/* Connecting to no address sends a reset, and gives this side one too. */
static void reset(int socket) { (void)connect(socket, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr)); }

/* The peer sees an orderly close, as from a proxy. */
static void close_for_writing(int socket) { shutdown(socket, SHUT_WR); }

static void insert_bytes(int socket) { send(socket, "not a record", 12, MSG_NOSIGNAL | MSG_DONTWAIT); }

/* The header of a TLS record of 16,000 bytes that never come. */
static void insert_long_header(int socket) { send(socket, "\x17\x03\x03\x3e\x80", 5, MSG_NOSIGNAL | MSG_DONTWAIT); }

static void leave_alone(int socket) { (void)socket; }

/* Gives the number of connections. */
static int break_all(void (*damage)(int socket)) {
  int count = 0;
  for (int socket = STDERR_FILENO + 1; socket < MOST_DESCRIPTORS; socket++)
    if (is_connection(socket)) {
      damage(socket);
      count++;
    }
  return count;
}

typedef struct breaker {
  void (*damage)(int socket);
  atomic_int broken;
  atomic_bool stops;
} breaker;

/* The short pauses end while connections are being made again. After enough breaks all pauses grow, or on a busy
 * machine no connection would live long enough to carry anything. */
static void keep_breaking(void *argument) {
  breaker *self = argument;
  for (uint64_t state = (uint64_t)me.rank; !self->stops;) {
    self->broken += break_all(self->damage);
    int stretch = 1 + self->broken / ENOUGH_BREAKS;
    doze(1e-6 * stretch * draw(&state, draw(&state, 3) ? 400 : 30000));
  }
}

static void exercise_while_breaking(void (*damage)(int socket)) {
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.high_priority = true;
  plait_group *urgent = NULL;
  CHECK_OK(plait_group_split(me.world, 0, 0, &options, &urgent));
  breaker breaking = {damage, 0, me.rank != 1};
  pthread_t thread = start_thread(keep_breaking, &breaking);
  const size_t sizes[] = {8, 20 * KIB, 600 * KIB};
  for (int32_t turn = 0, goes_on = true; goes_on; turn++) {
    size_t bytes = sizes[turn % COUNT_OF(sizes)];
    call out = send_call(me.world, (me.rank + 1) % me.size, 0, bytes / 4, (uint64_t)turn);
    start(&out);
    exercise_all(turn % 2 ? urgent : me.world, bytes, (uint64_t)turn);
    exercise(receive_call(me.world, (me.rank + me.size - 1) % me.size, 0, bytes / 4, (uint64_t)turn));
    finish(&out);
    goes_on = turn < COUNT_OF(sizes) || breaking.broken < ENOUGH_BREAKS;
    CHECK_OK(plait_broadcast(me.world, &goes_on, 1, PLAIT_I32, 1, NULL));
  }
  breaking.stops = true;
  finish_thread(thread);
}

TEST(calls_keep_their_bits_while_connections_are_reset_again_and_again, .ranks = {3}, .rounds = 3, .unjoined = true) {
  join_over((const char *[]){"tcp", "hosts_tcp", "sockets"}[me.round]);
  exercise_while_breaking(reset);
}

TEST(a_connection_that_is_closed_on_the_way_is_no_death, .ranks = {2}, .unjoined = true) {
  join_over("tcp");
  exercise_while_breaking(close_for_writing);
}

TEST(bytes_that_are_slipped_into_encrypted_traffic_only_break_the_connection, .ranks = {2}, .unjoined = true) {
  join_over("hosts");
  exercise_while_breaking(insert_bytes);
}

TEST(a_tls_record_that_never_ends_only_breaks_the_connection, .ranks = {2}, .unjoined = true) {
  join_over("hosts");
  check_works(me.world);
  meet();
  CHECK(me.rank == 0 || break_all(insert_long_header) > 0);
  check_works(me.world);
}

TEST(idle_connections_heal_and_leave_no_descriptor_behind, .ranks = {2}, .unjoined = true) {
  join_over("hosts");
  const int connections = 1 + job_options().sockets;
  check_works(me.world);
  AWAIT(break_all(leave_alone) == connections);
  int descriptors = count_descriptors();
  for (int turn = 0; turn < 20; turn++) {
    meet();
    if (me.rank == turn % 2)
      break_all(reset);
    meet();
    AWAIT(break_all(leave_alone) == connections);
  }
  check_works(me.world);
  AWAIT(count_descriptors() <= descriptors);
}

/* The reset drops what rank 1 has not read. Rank 0 makes no further call, and in the second round finalises. */
TEST(data_that_is_lost_after_its_call_has_ended_is_sent_again, .ranks = {2}, .rounds = 2, .unjoined = true) {
  join_over("tcp");
  check_works(me.world);
  call made = plain_call(me.world, BROADCAST, 10000);
  prepare(&made);
  if (me.rank == 0) {
    CHECK_OK(issue(&made, NULL));
    scribble(&made);
  }
  meet();
  if (me.rank == 1)
    break_all(reset);
  meet();
  if (me.rank == 0 && me.round == 1)
    leave();
  if (me.rank == 1)
    CHECK_OK(issue(&made, NULL));
  verify(&made);
}

/* No group returns credits, so only acknowledgements of their own can free what the sender keeps. */
TEST(what_is_kept_for_sending_again_is_bounded, .ranks = {2}, .unjoined = true) {
  enum { GROUPS = 400, BYTES = 256 << 10 };
  join_over("tcp");
  char *data = allocate(BYTES, 1);
  plait_group *groups[GROUPS];
  for (int i = 0; i < GROUPS; i++)
    groups[i] = copy_of_world(NULL);
  check_works(me.world);
  size_t before = status_bytes("VmRSS");
  for (int i = 0; i < GROUPS; i++)
    CHECK_OK(plait_broadcast(groups[i], data, BYTES, PLAIT_U8, 0, NULL));
  CHECK(me.rank == 1 || status_bytes("VmRSS") < before + 32 * MIB);
  free(data);
}

/* Each waiting call sends its group's history, and together those fill the stopped rank's socket. */
TEST(a_stopped_rank_whose_sockets_are_full_is_only_slow, .ranks = {2}, .unjoined = true) {
  enum { GROUPS = 64, HISTORY = 64 };
  use_topology("hosts");
  plait_options options = job_options();
  bool is_long = getenv("PLAIT_TEST_LONG");
  options.heartbeat = is_long ? options.heartbeat : 2;
  options.timeout = 600;
  join(&options);
  plait_group *groups[GROUPS];
  plait_work *works[GROUPS];
  for (int i = 0; i < GROUPS; i++) {
    groups[i] = copy_of_world(NULL);
    for (int call = 0; call < HISTORY; call++)
      CHECK_OK(plait_broadcast(groups[i], &(int32_t){0}, 1, PLAIT_I32, 0, NULL));
  }
  meet();
  if (me.rank == 0)
    stop_rank(1);
  else
    AWAIT(*shared_counter() > 0);
  for (int i = 0; i < GROUPS; i++)
    CHECK_OK(plait_barrier(groups[i], &works[i]));
  if (me.rank == 0) {
    CHECK_STATUS(plait_work_wait_for(works[0], is_long ? 40 : 5), PLAIT_PENDING);
    ++*shared_counter();
    continue_rank(1);
  }
  for (int i = 0; i < GROUPS; i++)
    CHECK_OK(plait_wait(works[i]));
}
