/* What is particular to TCP connections. Each test names its own topology. */
#include "calls.h"
#include "process.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 1024 };

static bool is_tcp(int descriptor, bool listening) {
  return socket_option(descriptor, SO_PROTOCOL) == IPPROTO_TCP && socket_option(descriptor, SO_ACCEPTCONN) == listening;
}

static int count_connections(void) {
  int count = 0;
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
    count += is_tcp(descriptor, false);
  return count;
}

/* Each peer has a control connection besides those for data, and one more once high-priority calls use it. Ranks that
 * call each other at once have more for a moment. */
static void await_peers(int peers) {
  describe("%d peers should be connected, and there were %d connections", peers, count_connections());
  meet();
  AWAIT(count_connections() == peers * (1 + job_options().sockets));
  meet();
}

static void swap_messages(plait_group *group, int peer) {
  call out = send_call(group, peer, 0, 100000, 0);
  start(&out);
  exercise(receive_call(group, peer, 0, 100000, 0));
  finish(&out);
}

TEST(connections_open_on_first_use_and_all_groups_share_them, .ranks = {4}, .unjoined = true) {
  join_over("tcp");
  plait_group *group = copy_of_world(NULL);
  await_peers(0);
  swap_messages(me.world, me.rank ^ 1);
  await_peers(1);
  swap_messages(group, me.rank ^ 1);
  await_peers(1);
  swap_messages(group, me.rank ^ 2);
  await_peers(2);
  for (int i = 0; i < 10; i++)
    exercise_all(copy_of_world(NULL), 20000, (uint64_t)i);
  await_peers(3);
  for (int descriptor = STDERR_FILENO + 1; descriptor < MOST_DESCRIPTORS; descriptor++)
    CHECK(fcntl(descriptor, F_GETFD) != 0);
  meet();
  leave();
  CHECK_EQUAL(count_connections(), 0);
}

TEST(only_ranks_on_different_hosts_are_connected_and_by_as_many_sockets_as_asked, .ranks = {7}, .unjoined = true) {
  join_over("sockets");
  int hosts[7];
  find_hosts(me.world, hosts);
  int elsewhere = 0;
  for (int rank = 0; rank < me.size; rank++) {
    swap_messages(me.world, rank);
    elsewhere += hosts[rank] != hosts[me.rank];
  }
  await_peers(elsewhere);
}

TEST(the_connection_for_urgent_calls_is_made_when_they_first_need_it, .ranks = {2}, .rounds = 3, .unjoined = true) {
  join_over("tcp");
  swap_messages(me.world, me.rank ^ 1);
  await_peers(1);
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.high_priority = true;
  plait_group *urgent = NULL;
  CHECK_OK(plait_group_from_ranks(me.world, (int[]){0, 1}, 2, &options, &urgent));
  if (me.rank == me.round) /* in the last round both call at once */
    doze(0.05);
  swap_messages(urgent, me.rank ^ 1);
  AWAIT(count_connections() == 2 + job_options().sockets);
}

TEST(ranks_that_all_call_at_once_need_few_descriptors_more_than_they_keep, .ranks = {24}, .unjoined = true) {
  join_over("tcp");
  const int peers = me.size - 1;
  plait_work **works = allocate(2 * (size_t)me.size, sizeof(plait_work *));
  int *received = allocate((size_t)me.size, sizeof *received);
  size_t limit = set_limit(RLIMIT_NOFILE, (size_t)count_descriptors() + (size_t)peers * (2 + job_options().sockets));
  meet();
  for (int rank = 0; rank < me.size; rank++) {
    CHECK_OK(plait_send(me.world, &me.rank, 1, PLAIT_I32, rank, 0, &works[rank]));
    CHECK_OK(plait_recv(me.world, &received[rank], 1, PLAIT_I32, rank, 0, NULL, &works[me.size + rank]));
  }
  for (int i = 0; i < 2 * me.size; i++)
    CHECK_OK(plait_wait(works[i]));
  for (int rank = 0; rank < me.size; rank++)
    CHECK_EQUAL(received[rank], rank);
  await_peers(peers);
  set_limit(RLIMIT_NOFILE, limit);
  free(received);
  free(works);
}

TEST(sums_go_within_each_host_first_and_then_by_the_hosts_lowest_ranks, .ranks = {7}, .unjoined = true) {
  /* The hosts hold {0, 2, 4, 6}, {1, 5} and {3}, and 2^24 + 1 rounds back to 2^24. So the first host gives 2^24 + 2,
   * the second cancels the 2^24, and the third's half is kept. */
  const float inputs[] = {0x1p24F, -0x1p24F, 1, 0.5F, 1, 0, 1};
  join_over("hosts");
  float sum = 0;
  CHECK_OK(plait_allreduce(me.world, &inputs[me.rank], &sum, 1, PLAIT_F32, PLAIT_SUM, NULL));
  CHECK(sum == 2.5F);
}

TEST(forcing_tcp_changes_no_bit, .ranks = {7}, .unjoined = true) {
  const char *topologies[] = {"memory", "tcp", "hosts", "hosts_tcp"};
  const size_t count = 300000;
  uint32_t *sums[COUNT_OF(topologies)];
  for (int i = 0; i < COUNT_OF(topologies); i++) {
    sums[i] = allocate(count, sizeof(float));
    write_input(&(recipe){.dtype = PLAIT_F32}, me.rank, 0, sums[i], count);
    join_over(topologies[i]);
    CHECK_OK(plait_allreduce(me.world, sums[i], sums[i], 300, PLAIT_F32, PLAIT_SUM, NULL));
    CHECK_OK(plait_allreduce(me.world, sums[i] + 300, sums[i] + 300, count - 300, PLAIT_F32, PLAIT_SUM, NULL));
  }
  CHECK(memcmp(sums[0], sums[1], count * sizeof(float)) == 0);
  CHECK(memcmp(sums[2], sums[3], count * sizeof(float)) == 0);
  CHECK(memcmp(sums[0], sums[2], count * sizeof(float)) != 0);
  for (int i = 0; i < COUNT_OF(topologies); i++)
    free(sums[i]);
}

/* Rank 0 starts 340 MiB of calls from one buffer. Rank 1 keeps reading the connection for another group meanwhile. */
TEST(a_sender_far_ahead_of_its_receiver_uses_bounded_memory, .ranks = {2}, .unjoined = true) {
  enum { CALLS = 4096 };
  join_over("tcp");
  plait_group *group = copy_of_world(NULL);
  char *data = allocate(MIB, 1);
  memset(data, me.rank ? 0 : 7, MIB);
  plait_work **works = allocate(CALLS, sizeof(plait_work *));
  check_works(me.world);
  size_t before = status_bytes("VmRSS");
  for (int turn = 0; turn < me.size; turn++) {
    for (int i = 0; me.rank == turn && i < CALLS; i++) {
      size_t bytes = i % 30 < 2 ? MIB : 16 * KIB;
      plait_work **work = me.rank ? NULL : &works[i];
      CHECK_OK(i % 2     ? plait_broadcast(group, data, bytes, PLAIT_U8, 0, work)
               : me.rank ? plait_recv(group, data, bytes, PLAIT_U8, 0, 0, NULL, work)
                         : plait_send(group, data, bytes, PLAIT_U8, 1, 0, work));
    }
    for (int i = 0; turn == 0 && i < 200; i++)
      check_works(me.world);
    CHECK(turn > 0 || status_bytes("VmRSS") < before + 48 * MIB);
  }
  for (int i = 0; me.rank == 0 && i < CALLS; i++)
    CHECK_OK(plait_wait(works[i]));
  CHECK(data[0] == 7 && data[MIB - 1] == 7);
  free(works);
  free(data);
}

TEST(a_receive_learns_that_a_rank_it_never_had_a_connection_to_has_left_or_died, .ranks = {2}, .rounds = 3,
     .unjoined = true) {
  const bool dies = me.round > 0;
  join_over("tcp");
  plait_group *group = copy_of_world(NULL);
  meet();
  if (me.rank == 1 && dies)
    kill_rank(me.rank);
  if (me.rank == 1)
    CHECK_OK(plait_group_destroy(group));
  meet();
  if (me.rank == 0) {
    double start = now();
    CHECK(doomed(receive_call(group, me.round == 2 ? PLAIT_ANY_SOURCE : 1, 0, 0, 0)) != PLAIT_OK);
    CHECK_ELAPSED(start, 0);
    CHECK_FAULT(group, dies ? PLAIT_ERROR_RANK_DIED : PLAIT_ERROR_RANK_LEFT, RANK(1));
    CHECK(dies || plait_group_status(group) == PLAIT_ERROR_RANK_LEFT);
  }
}

/* In the first round the short rank calls first, in the second it is called. */
TEST(a_rank_with_no_descriptor_for_a_connection_is_the_one_at_fault, .ranks = {2}, .rounds = 2, .unjoined = true) {
  join_over("tcp");
  int lowest_free = dup(STDERR_FILENO);
  close(lowest_free);
  size_t limit = me.rank == 1 ? set_limit(RLIMIT_NOFILE, (size_t)lowest_free) : 0;
  meet();
  if (me.rank == me.round)
    doze(0.1);
  CHECK(plait_barrier(me.world, NULL) != PLAIT_OK);
  CHECK_FAULT(me.world, PLAIT_ERROR_RESOURCE, RANK(1));
  meet();
  if (me.rank == 1)
    set_limit(RLIMIT_NOFILE, limit);
}

/* Rank 1 joins with the odd options, and every rank is told. */
static void check_refused(const plait_options *options, const plait_options *odd, const char *setting) {
  CHECK_ERROR(plait_init(me.rank == 1 ? odd : options, &me.world), PLAIT_ERROR_SETTING, setting, "rank 1");
  CHECK(!me.world);
}

TEST(ranks_that_disagree_on_the_transport_or_the_sockets_are_shown_both, .ranks = {3}, .unjoined = true) {
  plait_options options = job_options();
  plait_options odd = options;
  odd.transport = "tcp";
  check_refused(&options, &odd, "PLAIT_TRANSPORT");
  CHECK_MENTIONS("auto on rank 0", "tcp on rank 1");
  odd = options = job_options();
  options.sockets = 3;
  odd.sockets = 5;
  check_refused(&options, &odd, "PLAIT_SOCKETS");
  CHECK_MENTIONS("3 on rank 0", "5 on rank 1");
}

TEST(ranks_that_disagree_on_the_secret_are_told_without_seeing_it, .ranks = {3}, .unjoined = true) {
  const char *secrets[][2] = {{"sesame", "Sesame"}, {"sesame", NULL}, {NULL, "sesame"}};
  use_topology("tcp");
  for (int i = 0; i < COUNT_OF(secrets); i++) {
    plait_options options = store_options();
    plait_options odd = options;
    options.secret = secrets[i][0];
    odd.secret = secrets[i][1];
    check_refused(&options, &odd, "PLAIT_SECRET");
    CHECK_MENTIONS("different");
    CHECK(!strstr(plait_last_error(), "esame"));
    meet();
  }
}

/* The one TCP listener of this process, which is its rank's. */
static int own_listener(void) {
  int listener = 0;
  while (!is_tcp(listener, true))
    CHECK(++listener < MOST_DESCRIPTORS);
  return listener;
}

static struct sockaddr_in address_of(int listener) {
  struct sockaddr_in address = {0};
  CHECK(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
  CHECK(address.sin_family == AF_INET && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
  return address;
}

static int connect_to(struct sockaddr_in address) {
  int client = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(client >= 0 && connect(client, (struct sockaddr *)&address, sizeof address) == 0);
  return client;
}

TEST(stray_clients_of_a_listener_disturb_nothing, .ranks = {3}, .unjoined = true) {
  enum { CLOSES, STAYS_SILENT, SAYS_LITTLE, SENDS_GARBAGE, MANNERS, STRAYS = 40 * MANNERS };
  join_over("tcp");
  struct sockaddr_in address = address_of(own_listener());
  uint64_t garbage[512];
  /* They come while the connections are being opened, and again afterwards. */
  for (int visit = 0; visit < 2; visit++) {
    call made = plain_call(me.world, ALLTOALL, 50000);
    start(&made);
    for (int i = 0; i < STRAYS; i++) {
      int stray = connect_to(address);
      write_input(&(recipe){.dtype = PLAIT_U64}, i, visit, garbage, COUNT_OF(garbage));
      if (i % MANNERS == CLOSES)
        close(stray);
      else if (i % MANNERS != STAYS_SILENT)
        CHECK(send(stray, garbage, i % MANNERS == SAYS_LITTLE ? 3 : sizeof garbage, MSG_NOSIGNAL) > 0);
      if (i % MANNERS == SENDS_GARBAGE)
        CHECK(recv(stray, garbage, 1, 0) <= 0);
    }
    finish(&made);
    exercise_all(me.world, 100 * KIB, (uint64_t)visit);
  }
}

/* Passes bytes both ways until one side closes. */
static void relay(int one, int other) {
  struct pollfd ends[] = {{one, POLLIN, 0}, {other, POLLIN, 0}};
  char bytes[256];
  for (ssize_t length = 1; length > 0;) {
    CHECK(poll(ends, 2, -1) > 0);
    int from = ends[0].revents ? 0 : 1;
    length = recv(ends[from].fd, bytes, sizeof bytes, 0);
    if (length > 0)
      length = send(ends[1 - from].fd, bytes, (size_t)length, MSG_NOSIGNAL);
  }
  close(one);
  close(other);
}

/* Rank 0 leaves one job and joins a second, as whose listener its old port then answers: so it is when the kernel hands
 * a port out again. Rank 1 is still in the first job too, and calls there. */
TEST(a_rank_of_another_job_is_turned_away_and_disturbs_nothing, .ranks = {2}, .unjoined = true) {
  join_over("hosts");
  if (me.rank == 1) {
    plait_group *first = me.world;
    me.world = NULL;
    join_over("tcp");
    CHECK_ERROR(doomed(receive_call(first, 0, 0, 1, 0)), PLAIT_ERROR_UNREACHABLE, "rank 0", "127.0.0.1", "key");
    CHECK_OK(plait_finalize(first));
  } else {
    int old = fcntl(own_listener(), F_DUPFD, MOST_DESCRIPTORS / 2);
    join_over("tcp");
    for (struct pollfd called = {old, POLLIN, 0}; *shared_counter() == 0;)
      if (poll(&called, 1, 10) > 0)
        relay(accept(old, NULL, NULL), connect_to(address_of(own_listener())));
  }
  ++*shared_counter();
  exercise_all(me.world, 100 * KIB, 0);
}
