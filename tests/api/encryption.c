/* What someone learns or achieves who reads the store, alters bytes on their way, or calls a rank's port.
 *
 * This program defines a few functions of the C library, so it sees and alters what the library passes through them. */
#include "board.h"
#include "growing.h"
#include "process.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 1024, SECRET_BYTES = 32, MOST_SECRETS = 16 };

#define HELLO_MAGIC "plait-1"

static const char marker[] = "a gradient that nobody may read";

static char secrets[MOST_SECRETS][SECRET_BYTES];
static atomic_int secret_count, markers_sent;
static atomic_int sends_until_flip = -1;
static atomic_int hellos_sent, descriptor_messages_sent, strangers_made;
static atomic_bool notes_secrets, alters_token, floods;
static uid_t own_user_offset, peer_user_offset;

/* The beginning of what this rank has sent on the first connection that it made. */
static struct {
  int socket;
  size_t length;
  char bytes[200];
} recording = {.socket = -1};

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
PLAIT_API uid_t geteuid(void) { return (uid_t)syscall(SYS_geteuid) + own_user_offset; }

PLAIT_API int getsockopt(int socket, int level, int name, void *value, socklen_t *length) {
  int result = (int)syscall(SYS_getsockopt, socket, level, name, value, length);
  if (result == 0 && level == SOL_SOCKET && name == SO_PEERCRED)
    ((struct ucred *)value)->uid += peer_user_offset;
  return result;
}

PLAIT_API int getentropy(void *bytes, size_t length) {
  CHECK_EQUAL(syscall(SYS_getrandom, bytes, length, 0), length);
  if (notes_secrets && length == SECRET_BYTES)
    memcpy(secrets[secret_count++ % MOST_SECRETS], bytes, length);
  return 0;
}

static bool has_secret(const void *bytes, size_t length) {
  for (int i = 0; i < secret_count && i < MOST_SECRETS; i++)
    if (memmem(bytes, length, secrets[i], SECRET_BYTES))
      return true;
  return false;
}

static void record(int socket, const struct iovec *part) {
  if (part->iov_len >= sizeof HELLO_MAGIC && memcmp(part->iov_base, HELLO_MAGIC, sizeof HELLO_MAGIC) == 0 &&
      hellos_sent++ == 0)
    recording.socket = socket;
  for (size_t i = 0; socket == recording.socket && i < part->iov_len && recording.length < sizeof recording.bytes; i++)
    recording.bytes[recording.length++] = ((const char *)part->iov_base)[i];
}

PLAIT_API ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
  bool is_tcp = socket_option(socket, SO_PROTOCOL) == IPPROTO_TCP;
  for (const struct iovec *part = message->msg_iov; is_tcp && part < message->msg_iov + message->msg_iovlen; part++) {
    if (part->iov_len > 0 && has_secret(part->iov_base, part->iov_len))
      FAIL("a secret has been sent over TCP");
    markers_sent += part->iov_len > 0 && memmem(part->iov_base, part->iov_len, marker, strlen(marker));
  }
  descriptor_messages_sent += message->msg_control != NULL;
  if (message->msg_control && alters_token)
    *(char *)message->msg_iov->iov_base ^= 1;
  ssize_t sent = syscall(SYS_sendmsg, socket, message, flags);
  if (is_tcp && sent > 0)
    record(socket, message->msg_iov);
  return sent;
}

/* Flips a bit that lies in the ciphertext of the first record. */
PLAIT_API ssize_t send(int socket, const void *bytes, size_t length, int flags) {
  char *copy = NULL;
  if (length > KIB && sends_until_flip >= 0 && sends_until_flip-- == 0) {
    copy = memcpy(allocate(length, 1), bytes, length);
    copy[KIB] ^= 0x10;
  }
  struct iovec whole = {copy ? copy : (void *)bytes, length};
  ssize_t sent = sendmsg(socket, &(struct msghdr){.msg_iov = &whole, .msg_iovlen = 1}, flags);
  if (copy && sent <= (ssize_t)KIB)
    sends_until_flip = 0;
  free(copy);
  return sent;
}

/* In a flood, another stranger has always called by the time that one is accepted. */
PLAIT_API int accept4(int listener, struct sockaddr *caller, socklen_t *length, int flags) {
  struct sockaddr_in own = {0};
  getsockname(listener, (struct sockaddr *)&own, &(socklen_t){sizeof own});
  if (floods && own.sin_family == AF_INET && own.sin_addr.s_addr == htonl(INADDR_LOOPBACK)) {
    int stranger = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(stranger, (struct sockaddr *)&own, sizeof own) == 0);
    setsockopt(stranger, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(stranger);
    strangers_made++;
  }
  return (int)syscall(SYS_accept4, listener, caller, length, flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static plait_options options_over(const char *topology) {
  use_topology(topology);
  plait_options options = store_options();
  options.interface = "lo";
  return options;
}

/* Gives the number of sends on TCP sockets in which the marker could be read. */
static int swap_markers(void) {
  const size_t counts[] = {1, 1000, 20000};
  char(*markers)[sizeof marker] = allocate(counts[2] * (size_t)me.size, sizeof marker);
  markers_sent = 0;
  for (int i = 0; i < COUNT_OF(counts); i++) {
    char(*own)[sizeof marker] = markers + counts[i] * (size_t)plait_rank(me.world);
    memset(markers, 0, counts[i] * (size_t)me.size * sizeof marker);
    for (size_t j = 0; j < counts[i]; j++)
      memcpy(own[j], marker, sizeof marker);
    CHECK_OK(plait_allgather(me.world, own, markers, counts[i] * sizeof marker, PLAIT_U8, NULL));
    for (size_t j = 0; j < counts[i] * (size_t)me.size; j++)
      CHECK(strcmp(markers[j], marker) == 0);
  }
  meet();
  free((void *)markers);
  return markers_sent;
}

TEST(only_traffic_between_hosts_is_encrypted_unless_that_is_turned_off, .ranks = {2}, .unjoined = true) {
  const struct {
    const char *topology, *encrypt;
    bool is_readable;
  } cases[] = {{"hosts", NULL, false}, {"sockets", "ON", false}, {"hosts", "off", true}, {"tcp", NULL, true}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    describe("case %d", i);
    use_topology(cases[i].topology);
    plait_options options = job_options();
    options.encrypt = cases[i].encrypt;
    join(&options);
    CHECK_EQUAL(swap_markers() > 0, cases[i].is_readable);
  }
}

/* The answers name each rank's groups. */
TEST(the_answers_to_an_inquiry_are_encrypted_too, .ranks = {2}, .rounds = 2, .unjoined = true) {
  plait_options options = options_over("hosts");
  options.encrypt = me.round ? "off" : NULL;
  options.name = marker;
  join(&options);
  meet();
  if (me.rank == 0) {
    uint64_t job = 0;
    plait_inquiry *inquiry = NULL;
    CHECK_OK(plait_local_jobs(getpid(), &job, 1, &(int){0}));
    CHECK_OK(plait_inquire(job, PATIENCE, &inquiry));
    CHECK(plait_inquiry_counters(inquiry, 0, 0, NULL) && plait_inquiry_counters(inquiry, 0, 1, NULL));
    plait_inquiry_destroy(inquiry);
  }
  meet();
  *shared_counter() += markers_sent;
  meet();
  CHECK_EQUAL(*shared_counter() > 0, me.round == 1);
}

TEST(ranks_that_disagree_on_encryption_are_shown_both, .ranks = {3}, .unjoined = true) {
  plait_options options = options_over("hosts");
  options.encrypt = me.rank == 1 ? "off" : NULL;
  CHECK_ERROR(plait_init(&options, &me.world), PLAIT_ERROR_SETTING, "PLAIT_ENCRYPT", "on on rank 0", "off on rank 1");
}

/* Each rank draws a private key and a token. The second round has PLAIT_SECRET. */
TEST(nothing_secret_passes_through_the_store_or_over_tcp, .ranks = {4}, .rounds = 2, .unjoined = true) {
  plait_options options = options_over("hosts");
  options.secret = me.round ? marker : NULL;
  notes_secrets = true;
  join(&options);
  CHECK_EQUAL(swap_markers(), 0);
  CHECK(secret_count >= 2 && secret_count <= MOST_SECRETS);
  const store_state *store = &the_board->store;
  CHECK(store->count >= me.size);
  for (const store_entry *entry = store->entries; entry < store->entries + store->count; entry++)
    CHECK(!has_secret(entry->value, entry->length) && !memmem(entry->value, entry->length, marker, sizeof marker));
}

static const plait_store *real_store;

/* The first round alters the rank's peer info, and the second its public key. */
static plait_status set_altered(void *context, const char *key, const void *value, size_t length) {
  char *copy = memcpy(allocate(length + 1, 1), value, length);
  if (strstr(key, "plait/entry/") && (strcmp(key, "plait/entry/1") == 0) == (me.round == 0))
    copy[length - 1] ^= 1;
  plait_status status = real_store->set(context, key, copy, length);
  free(copy);
  return status;
}

TEST(with_a_secret_a_record_that_was_altered_in_the_store_is_refused, .ranks = {2}, .rounds = 2, .unjoined = true) {
  plait_options options = options_over("hosts");
  options.secret = SECRET;
  options.timeout = PATIENCE;
  plait_store store = *(real_store = options.store);
  store.set = set_altered;
  options.store = me.rank == 1 ? &store : real_store;
  CHECK_ERROR(plait_init(&options, &me.world), PLAIT_ERROR_SETTING, "PLAIT_SECRET", "rank 1");
}

static plait_status grow_by_one(const char *members_encrypt, const char *newcomers_encrypt) {
  plait_options options = growing_options();
  options.secret = marker;
  options.encrypt = me.rank < 2 ? members_encrypt : newcomers_encrypt;
  plait_group *grown = NULL;
  markers_sent = 0;
  plait_status status = start_members(2, options) ? plait_grow(me.world, tcp_address(), 1, NULL, NULL, &grown)
                                                  : plait_join(tcp_address(), &options, &grown);
  CHECK_EQUAL(markers_sent, 0);
  if (grown) {
    leave();
    me.world = grown;
  }
  return status;
}

TEST(a_grown_group_encrypts_as_its_members_did, .ranks = {3}, .rounds = 2, .unjoined = true, .prepare = reserve_port) {
  use_topology("hosts");
  const char *encrypt = me.round ? "off" : NULL;
  CHECK_OK(grow_by_one(encrypt, encrypt));
  int readable = swap_markers();
  CHECK(me.round ? readable > 0 || me.rank != 1 : readable == 0);
}

TEST(a_newcomer_cannot_turn_encryption_off, .ranks = {3}, .unjoined = true, .prepare = reserve_port) {
  use_topology("hosts");
  CHECK_ERROR(grow_by_one(NULL, "off"), PLAIT_ERROR_SETTING, "PLAIT_ENCRYPT", "off on rank 2");
}

/* Rank 0's socket seems to be another user's. In the second round rank 0 is indeed that user, and has said so. */
TEST(another_user_at_a_ranks_socket_is_sent_nothing, .ranks = {2}, .rounds = 2, .unjoined = true) {
  plait_options options = options_over("memory");
  options.secret = SECRET; /* two users share no default */
  own_user_offset = me.rank == 0 && me.round == 1;
  peer_user_offset = me.rank == 1;
  plait_status status = plait_init(&options, &me.world);
  if (me.round == 1) {
    CHECK_OK(status);
    check_works(me.world);
  } else if (me.rank == 1) {
    CHECK_ERROR(status, PLAIT_ERROR_UNREACHABLE, "another user", "rank 0");
    CHECK_EQUAL(descriptor_messages_sent, 0);
  }
}

/* In the first round the rank that accepts shows the wrong token, and in the second the one that connects. */
TEST(a_wrong_token_gets_no_connection_on_the_host, .ranks = {2}, .rounds = 2, .unjoined = true) {
  plait_options options = options_over("memory");
  alters_token = me.rank == me.round;
  plait_status status = plait_init(&options, &me.world);
  if (me.rank != me.round)
    CHECK_STATUS(status, PLAIT_ERROR_RANK_DIED);
}

static int own_listener(void) {
  int listener = 0;
  while (socket_option(listener, SO_PROTOCOL) != IPPROTO_TCP || !socket_option(listener, SO_ACCEPTCONN))
    CHECK(++listener < MOST_DESCRIPTORS);
  return listener;
}

static in_port_t own_port(void) {
  struct sockaddr_in address = {0};
  CHECK(getsockname(own_listener(), (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
  CHECK(address.sin_family == AF_INET && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
  return address.sin_port;
}

static int connect_to_port(int port) {
  struct sockaddr_in address = {AF_INET, (in_port_t)port, {htonl(INADDR_LOOPBACK)}, {0}};
  int stranger = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(connect(stranger, (struct sockaddr *)&address, sizeof address) == 0);
  return stranger;
}

/* Gives the number of bytes that came before the other end closed the connection. */
static size_t await_close(int stranger) {
  char answer[256];
  for (size_t total = 0;;) {
    CHECK_EQUAL(poll(&(struct pollfd){stranger, POLLIN, 0}, 1, (int)PATIENCE * 1000), 1);
    ssize_t got = recv(stranger, answer, sizeof answer, 0);
    if (got <= 0) {
      close(stranger);
      return total;
    }
    total += (size_t)got;
  }
}

/* Rank 1 sends its own handshake again, as if to reconnect. It gets a challenge and a MAC, but no verdict. */
TEST(a_recorded_handshake_replaces_no_connection, .ranks = {2}, .rounds = 2, .unjoined = true) {
  enum { CHALLENGE_AND_MAC_BYTES = 48 };
  plait_options options = options_over(me.round ? "tcp" : "hosts");
  join(&options);
  if (me.rank == 0)
    *shared_counter() = own_port();
  else
    CHECK_OK(plait_send(me.world, marker, sizeof marker, PLAIT_U8, 0, 0, NULL));
  meet();
  if (me.rank == 0)
    CHECK_OK(plait_recv(me.world, (char[sizeof marker]){0}, sizeof marker, PLAIT_U8, 1, 0, NULL, NULL));
  check_works(me.world);
  int hellos = hellos_sent;
  if (me.rank == 1) {
    int stranger = connect_to_port(*shared_counter());
    CHECK_EQUAL(write(stranger, recording.bytes, recording.length), recording.length);
    CHECK_EQUAL(await_close(stranger), CHALLENGE_AND_MAC_BYTES);
  }
  meet();
  check_works(me.world);
  CHECK_EQUAL(hellos_sent, hellos);
}

/* The connection is made anew and the data sent again, so the calls succeed. The new one is encrypted too. */
TEST(altered_bytes_are_never_delivered, .ranks = {2}, .unjoined = true) {
  plait_options options = options_over("hosts");
  join(&options);
  for (int flip = 0; flip < 6; flip++) {
    sends_until_flip = me.rank == flip % 2 ? flip : -1;
    exercise(plain_call(me.world, ALLREDUCE, MIB));
    CHECK_EQUAL(sends_until_flip, -1);
  }
  CHECK_EQUAL(swap_markers(), 0);
}

/* Rank 1 plays the strangers at rank 0's port. Every other one claims to be rank 1, and then stays silent too. */
TEST(strangers_get_bounded_descriptors_memory_and_time, .ranks = {2}, .unjoined = true) {
  enum { STRANGERS = 600, MOST_KEPT = 100 };
  const struct {
    char magic[8];
    uint32_t from, to, rest[14];
  } hello = {HELLO_MAGIC, 1, 0, {0}};
  plait_options options = options_over("hosts");
  options.heartbeat = 2;
  join(&options);
  if (me.rank == 0)
    *shared_counter() = own_port();
  int descriptors = count_descriptors();
  size_t memory = status_bytes("VmData");
  meet();
  int strangers[STRANGERS] = {0};
  for (int i = 0; me.rank == 1 && i < STRANGERS; i++) {
    strangers[i] = connect_to_port(*shared_counter());
    doze(i == STRANGERS - 1 ? 0.05 : 0); /* so that it is accepted before its hello */
    if (i % 2)
      CHECK_EQUAL(send(strangers[i], &hello, sizeof hello - 16, MSG_NOSIGNAL), sizeof hello - 16);
  }
  char answer[256];
  if (me.rank == 1) /* it has been accepted, and so have all before it */
    CHECK(recv(strangers[STRANGERS - 1], answer, sizeof answer, 0) > 0);
  meet();
  if (me.rank == 0) {
    CHECK(count_descriptors() < descriptors + MOST_KEPT);
    CHECK(status_bytes("VmData") < memory + 4 * MIB);
  }
  meet();
  exercise_all(me.world, 100 * KIB, 0);
  for (int i = 0; me.rank == 1 && i < STRANGERS; i++)
    await_close(strangers[i]);
  meet();
  check_works(me.world);
}

/* Both the store that rank 0 hosts and the ranks' own ports are flooded. */
TEST(strangers_that_never_stop_calling_hold_up_neither_start_up_nor_calls, .ranks = {2}, .unjoined = true,
     .prepare = reserve_port) {
  use_topology("hosts");
  plait_options options = growing_options();
  options.rendezvous = tcp_address();
  floods = true;
  join(&options);
  strangers_made = 0;
  close(connect_to_port(own_port()));
  AWAIT(strangers_made > 1000);
  check_works(me.world);
  meet();
  leave();
}
