/* The thread that serves the hosted store. It never blocks on a socket, so no client can hold up another. */
#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/process.h"
#include "base/random.h"
#include "base/socket.h"
#include "bootstrap/connection.h"
#include "bootstrap/store_table.h"
#include "bootstrap/store_wire.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* The unauthenticated connections that are kept, beyond one for each rank. If more come, the oldest is closed. */
enum { MAX_UNAUTHENTICATED = 64 };

enum { ACCEPTS_PER_TURN = 8 };

/* A client whose connection has broken reconnects, so the store stays up at least this long afterwards. */
#define RECONNECT_SECONDS 1.0

typedef enum session_state { SESSION_UNAUTHENTICATED, SESSION_AUTHENTICATED, SESSION_REFUSED } session_state;

typedef struct store_session {
  list node;
  int socket;
  session_state state;
  bool has_asked;
  unsigned sets_before; /* the server's own_sets when this session began */
  size_t received, unsent;
  const char *answer;
  store_item *item; /* the item that the answer points into, or NULL */
  store_greeting greeting;
  digest mac;
  union {
    store_credentials credentials;
    uint64_t job_tag;
    store_message message;
  } in;
} store_session;

typedef struct store_server {
  const rendezvous_uri *uri;
  const char *secret;
  int listener, poller, stop;
  pthread_t thread;
  list unauthenticated, clients;
  int unauthenticated_room;
  bool is_read_only;
  double reconnect_deadline;
  store_table table;
  _Atomic double drain_seconds;
  atomic_uint own_sets;
  atomic_int failure; /* the errno that stopped the thread from serving */
  atomic_bool has_refused;
  uint64_t job_tag;
  atomic_int refused_ranks;
} store_server;

static plait_status set(void *context, const char *key, const void *value, size_t length) {
  store_server *server = context;
  server->own_sets++;
  return store_table_set(&server->table, key, value, length);
}

static plait_status get(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  store_server *server = context;
  errno = server->failure;
  if (errno)
    return error_from_errno("serve the other ranks");
  store_item *item = store_table_hold(&server->table, key);
  if (!item)
    return PLAIT_PENDING;
  const char *answer = store_item_answer(item, length);
  *length -= sizeof(int64_t);
  memcpy(value, answer + sizeof(int64_t), *length < capacity ? *length : capacity);
  store_item_release(item);
  return PLAIT_OK;
}

static void answer_with(store_session *session, const void *answer, size_t bytes) {
  session->answer = answer;
  session->unsent = bytes;
  session->received = 0;
}

/* Makes rank 0's next get fail. Otherwise the clients would keep reconnecting until their timeout. Returns false. */
static bool fail_serving(store_server *server, int number) {
  server->failure = number;
  return false;
}

static bool would_block(store_server *server, const store_session *session) {
  if (errno != EAGAIN && session->has_asked)
    server->reconnect_deadline = clock_now() + RECONNECT_SECONDS;
  return errno == EAGAIN;
}

static void mark_authenticated(store_server *server, store_session *session) {
  session->state = SESSION_AUTHENTICATED;
  list_remove(&session->node);
  list_append(&server->clients, &session->node);
  server->unauthenticated_room++;
}

static bool answer_credentials(store_server *server, store_session *session) {
  store_transcript transcript = {session->greeting.challenge, session->in.credentials.challenge};
  bool valid;
  if (secret_check(server->secret, STORE_CLIENT_PURPOSE, &transcript, sizeof transcript, &session->in.credentials.mac,
                   &valid) ||
      (valid && secret_mac(server->secret, STORE_SERVER_PURPOSE, &transcript, sizeof transcript, &session->mac)))
    return fail_serving(server, ENOMEM);
  if (valid) {
    mark_authenticated(server, session);
  } else {
    session->state = SESSION_REFUSED;
    if (!atomic_exchange(&server->has_refused, true))
      log_warn("the store at %s has refused a client whose PLAIT_SECRET differs from this rank's", server->uri->text);
  }
  answer_with(session, &session->mac, sizeof session->mac);
  return true;
}

static bool answer_request(store_server *server, store_session *session) {
  static const int64_t absent = STORE_ABSENT;
  store_request *request = &session->in.message.request;
  request->key[sizeof request->key - 1] = '\0';
  session->has_asked = true;
  answer_with(session, &absent, sizeof absent);
  if (request->length != STORE_GET)
    return !store_table_set(&server->table, request->key, session->in.message.value, (size_t)request->length) ||
           fail_serving(server, ENOMEM);
  session->item = store_table_hold(&server->table, request->key);
  if (session->item)
    session->answer = store_item_answer(session->item, &session->unsent);
  return true;
}

/* The length of the message that is being received, as far as it is known yet; 0 if the message is not acceptable. */
static size_t expected_bytes(const store_server *server, const store_session *session) {
  if (session->state == SESSION_UNAUTHENTICATED)
    return sizeof(store_credentials);
  if (session->state == SESSION_REFUSED)
    return server->job_tag ? sizeof server->job_tag : 0;
  int32_t length = session->in.message.request.length;
  if (session->received < sizeof(store_request) || length == STORE_GET)
    return sizeof(store_request);
  bool is_allowed = !server->is_read_only && length >= 0 && length <= ALLGATHER_ENTRY_BYTES;
  return is_allowed ? sizeof(store_request) + (size_t)length : 0;
}

/* Sends and receives until the socket would block. Returns false if the session should be closed. */
static bool serve_session(store_server *server, store_session *session) {
  for (;;) {
    while (session->unsent > 0) {
      ssize_t sent = socket_send(session->socket, session->answer, session->unsent);
      if (sent < 0)
        return would_block(server, session);
      session->answer += sent;
      session->unsent -= (size_t)sent;
    }
    store_item_release(session->item);
    session->item = NULL;
    for (size_t expected; (expected = expected_bytes(server, session)) != session->received || !expected;) {
      ssize_t received = expected ? socket_receive(session->socket, (char *)&session->in + session->received,
                                                   expected - session->received)
                                  : 0;
      if (received <= 0)
        return received < 0 && would_block(server, session);
      session->received += (size_t)received;
    }
    if (session->state == SESSION_REFUSED) {
      server->refused_ranks += session->in.job_tag == server->job_tag;
      return false;
    }
    if (!(session->state == SESSION_AUTHENTICATED ? answer_request : answer_credentials)(server, session))
      return false;
  }
}

static void drop(store_server *server, store_session *session) {
  epoll_ctl(server->poller, EPOLL_CTL_DEL, session->socket, NULL);
  descriptor_close(&session->socket);
  list_remove(&session->node);
  server->unauthenticated_room += session->state != SESSION_AUTHENTICATED;
  store_item_release(session->item);
  free(session);
}

static bool drop_first(store_server *server, list *sessions) {
  list *node = list_take(sessions);
  if (node)
    drop(server, container_of(node, store_session, node));
  return node != NULL;
}

static int watch(store_server *server, int descriptor, void *token) {
  struct epoll_event event = {EPOLLIN | EPOLLET | (token == server || !token ? 0 : EPOLLOUT), {.ptr = token}};
  return epoll_ctl(server->poller, EPOLL_CTL_ADD, descriptor, &event);
}

static void add_session(store_server *server, int socket) {
  bool local = server->uri->kind == URI_LOCAL;
  store_session *session = NULL;
  if ((local && !socket_is_own_user(socket)) ||
      !((session = calloc(1, sizeof *session)) || fail_serving(server, ENOMEM))) {
    descriptor_close(&socket);
    return;
  }
  if (server->unauthenticated_room == 0)
    drop_first(server, &server->unauthenticated);
  server->unauthenticated_room--;
  list_append(&server->unauthenticated, &session->node);
  session->socket = socket;
  session->sets_before = server->own_sets;
  session->greeting = (store_greeting){.magic = STORE_MAGIC, .version = PROTOCOL_VERSION};
  if (local) {
    mark_authenticated(server, session);
  } else {
    connection_limit_silence(socket);
    answer_with(session, &session->greeting, sizeof session->greeting);
  }
  if (random_fill(&session->greeting.challenge, sizeof(digest)) || watch(server, socket, session)) {
    fail_serving(server, errno);
    drop(server, session);
  }
}

/* It takes only a few callers, so that strangers cannot keep the thread from its clients. epoll reports the rest anew.
 */
static void accept_some(store_server *server) {
  for (int turn = 0; turn < ACCEPTS_PER_TURN; turn++) {
    int socket = socket_accept(server->listener), number = errno;
    if (socket >= 0) {
      add_session(server, socket);
    } else if (number != EMFILE || !drop_first(server, &server->unauthenticated)) {
      if (number != EAGAIN)
        fail_serving(server, number);
      return;
    }
  }
  epoll_ctl(server->poller, EPOLL_CTL_MOD, server->listener, &(struct epoll_event){EPOLLIN | EPOLLET, {.ptr = server}});
}

/* Whether a client may still need a value. One that connected after rank 0's last set belongs to the next job. */
static bool owes_an_answer(store_server *server) {
  list_each (node, &server->clients) {
    const store_session *client = container_of(node, store_session, node);
    if (client->has_asked && client->sets_before != server->own_sets)
      return true;
  }
  return false;
}

static void *serve(void *argument) {
  store_server *server = argument;
  for (double end = INFINITY;;) {
    double until = end == INFINITY || owes_an_answer(server) ? end : earlier(end, server->reconnect_deadline);
    if (clock_now() >= until)
      return NULL;
    struct epoll_event event;
    if (epoll_wait(server->poller, &event, 1, clock_milliseconds_until(until)) <= 0)
      continue;
    if (!event.data.ptr)
      end = clock_now() + server->drain_seconds;
    else if (event.data.ptr == server)
      accept_some(server);
    else if (!serve_session(server, event.data.ptr))
      drop(server, event.data.ptr);
  }
}

static void destroy(store_server *server) {
  descriptor_close(&server->listener);
  while (drop_first(server, &server->unauthenticated) || drop_first(server, &server->clients)) {
  }
  descriptor_close(&server->poller);
  descriptor_close(&server->stop);
  store_table_destroy(&server->table);
  free(server);
}

static plait_status start(store_server *server) {
  const rendezvous_uri *uri = server->uri;
  bool local = uri->kind == URI_LOCAL;
  if (server->listener < 0)
    server->listener = uri_listen(uri);
  if (server->listener < 0 && errno == EADDRINUSE)
    return error_set(PLAIT_ERROR_SETTING,
                     local ? "another rank 0 is starting a job at %s; choose another name in %s"
                           : "cannot host the rendezvous at %s: another program or another rank 0 has taken the port; "
                             "choose a free one (%s)",
                     uri->text, uri->variables);
  if (server->listener < 0 || (server->poller = descriptor_open(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
      (server->stop = descriptor_open(eventfd(0, EFD_CLOEXEC))) < 0 || watch(server, server->listener, server) ||
      watch(server, server->stop, NULL))
    return error_from_errno("listen at %s", uri->text);
  return thread_start(&server->thread, "plait-store", serve, server);
}

static void explain(void *context, text *message) {
  store_server *server = context;
  if (server->uri->kind == URI_TCP)
    text_add(message, "; rank 0 waited at %s. Check the job's size, and that every rank reaches this host by %s%s",
             server->uri->text, server->uri->variables,
             server->has_refused ? ". A client that did not prove this rank's PLAIT_SECRET was turned away" : "");
}

static void stop(void *context, double drain_seconds) {
  store_server *server = context;
  server->drain_seconds = drain_seconds;
  eventfd_write(server->stop, 1);
  pthread_join(server->thread, NULL);
  destroy(server);
}

plait_status store_server_open(const store_server_options *options, internal_store *store) {
  const rendezvous_uri *uri = options->uri;
  int listener = options->listener;
  store_server *server = malloc(sizeof *server);
  if (!server) {
    descriptor_close(&listener);
    return error_no_memory();
  }
  *server = (struct store_server){uri,
                                  options->secret,
                                  listener,
                                  -1,
                                  -1,
                                  .unauthenticated_room = options->clients + MAX_UNAUTHENTICATED,
                                  .is_read_only = options->is_read_only,
                                  .table = STORE_TABLE_INIT,
                                  .job_tag = options->job_tag};
  list_init(&server->unauthenticated);
  list_init(&server->clients);
  plait_status status = start(server);
  if (status) {
    destroy(server);
    return status;
  }
  *store = (internal_store){.store = {.context = server, .set = set, .get = get},
                            .explain = explain,
                            .close = stop,
                            .refused_ranks = &server->refused_ranks};
  if (uri->kind == URI_TCP)
    store->source_address = socket_address(server->listener);
  return PLAIT_OK;
}
