/* The hosted store's values, and the thread that serves them. No client can hold up another. */
#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"
#include "base/process.h"
#include "base/socket.h"
#include "control/store_wire.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#define PARTING_SECONDS 0.5

typedef struct item {
  char key[sizeof((store_request *)0)->key]; /* first, so that items compare as strings */
  int64_t length;
  char value[]; /* with length before it, the answer to a get */
} item;

typedef struct visitor {
  list node;
  int socket;
  bool has_asked;
  size_t received, answer_bytes, sent;
  char *answer;
  store_request request;
} visitor;

typedef struct server {
  int listener, poller, stop;
  pthread_t thread;
  list visitors;
  pthread_mutex_t mutex; /* guards the rest */
  void *items;           /* a tsearch tree */
  int shortage;          /* the errno that stopped the thread from serving */
} server;

static int compare(const void *left, const void *right) { return strcmp(left, right); }

static plait_status set(void *context, const char *key, const void *value, size_t length) {
  server *server = context;
  item *added = malloc(sizeof *added + length);
  if (!added)
    return error_no_memory();
  (void)snprintf(added->key, sizeof added->key, "%s", key);
  added->length = (int64_t)length;
  memcpy(added->value, value, length);
  pthread_mutex_lock(&server->mutex);
  item **place = tsearch(added, &server->items, compare);
  if (!place) {
    free(added);
  } else if (*place != added) {
    free(*place);
    *place = added;
  }
  pthread_mutex_unlock(&server->mutex);
  return place ? PLAIT_OK : error_no_memory();
}

static plait_status get(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  server *server = context;
  pthread_mutex_lock(&server->mutex);
  item **found = tfind(key, &server->items, compare);
  if (found) {
    *length = (size_t)(*found)->length;
    memcpy(value, (*found)->value, *length < capacity ? *length : capacity);
  }
  errno = server->shortage;
  pthread_mutex_unlock(&server->mutex);
  if (errno)
    return error_from_errno("serve the other ranks");
  return found ? PLAIT_OK : PLAIT_PENDING;
}

static bool prepare_answer(server *server, visitor *visitor) {
  static const int64_t absent = STORE_ABSENT;
  store_request *request = &visitor->request;
  request->key[sizeof request->key - 1] = '\0';
  if (request->length != STORE_GET && ((size_t)request->length > sizeof request->value ||
                                       set(server, request->key, request->value, (size_t)request->length)))
    return false;
  pthread_mutex_lock(&server->mutex);
  item **found = request->length == STORE_GET ? tfind(request->key, &server->items, compare) : NULL;
  visitor->answer_bytes = sizeof absent + (found ? (size_t)(*found)->length : 0);
  visitor->answer = malloc(visitor->answer_bytes);
  if (visitor->answer)
    memcpy(visitor->answer, found ? (char *)*found + offsetof(item, length) : (const char *)&absent,
           visitor->answer_bytes);
  pthread_mutex_unlock(&server->mutex);
  visitor->received = visitor->sent = 0;
  visitor->has_asked = true;
  return visitor->answer != NULL;
}

/* Goes on until the socket would block. False: drop the visitor. */
static bool attend(server *server, visitor *visitor) {
  for (;;) {
    ssize_t moved = visitor->answer ? send(visitor->socket, visitor->answer + visitor->sent,
                                           visitor->answer_bytes - visitor->sent, MSG_NOSIGNAL)
                                    : recv(visitor->socket, (char *)&visitor->request + visitor->received,
                                           sizeof visitor->request - visitor->received, 0);
    if (moved <= 0)
      return moved < 0 && errno == EAGAIN;
    if (!visitor->answer) {
      visitor->received += (size_t)moved;
      if (visitor->received == sizeof visitor->request && !prepare_answer(server, visitor))
        return false;
    } else if ((visitor->sent += (size_t)moved) == visitor->answer_bytes) {
      free(visitor->answer);
      visitor->answer = NULL;
    }
  }
}

static void drop(server *server, visitor *visitor) {
  epoll_ctl(server->poller, EPOLL_CTL_DEL, visitor->socket, NULL);
  descriptor_close(&visitor->socket);
  list_remove(&visitor->node);
  free(visitor->answer);
  free(visitor);
}

static int watch(server *server, int descriptor, void *token) {
  struct epoll_event event = {EPOLLIN | EPOLLET | (token == server || !token ? 0 : EPOLLOUT), {.ptr = token}};
  return epoll_ctl(server->poller, EPOLL_CTL_ADD, descriptor, &event);
}

static void welcome(server *server) {
  for (int socket; (socket = socket_accept(server->listener)) >= 0 || errno == ECONNABORTED;) {
    visitor *visitor = socket >= 0 && is_own_user(socket) ? calloc(1, sizeof *visitor) : NULL;
    if (!visitor) {
      descriptor_close(&socket);
      continue;
    }
    visitor->socket = socket;
    list_append(&server->visitors, &visitor->node);
    if (watch(server, socket, visitor))
      drop(server, visitor);
  }
  int number = errno;
  pthread_mutex_lock(&server->mutex);
  server->shortage = number == EAGAIN ? 0 : number;
  pthread_mutex_unlock(&server->mutex);
}

static bool has_clients(server *server) {
  list_each (node, &server->visitors) {
    if (container_of(node, visitor, node)->has_asked)
      return true;
  }
  return false;
}

static void *serve(void *argument) {
  server *server = argument;
  double end = INFINITY;
  while (end == INFINITY || (clock_now() < end && has_clients(server))) {
    struct epoll_event event;
    if (epoll_wait(server->poller, &event, 1, clock_milliseconds_until(end)) <= 0)
      continue;
    if (!event.data.ptr)
      end = clock_now() + PARTING_SECONDS;
    else if (event.data.ptr == server)
      welcome(server);
    else if (!attend(server, event.data.ptr))
      drop(server, event.data.ptr);
  }
  return NULL;
}

static void destroy(server *server) {
  descriptor_close(&server->listener);
  list_each (node, &server->visitors)
    drop(server, container_of(node, visitor, node));
  descriptor_close(&server->poller);
  descriptor_close(&server->stop);
  tdestroy(server->items, free);
  pthread_mutex_destroy(&server->mutex);
  free(server);
}

static plait_status start(server *server, const char *name) {
  server->listener = socket_listen(SOCK_STREAM, name);
  if (server->listener < 0 && errno == EADDRINUSE)
    return error_set(PLAIT_ERROR_SETTING, "another rank 0 is starting a job at local:%s; choose another name", name);
  if (server->listener < 0 || (server->poller = descriptor_open(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
      (server->stop = descriptor_open(eventfd(0, EFD_CLOEXEC))) < 0 || watch(server, server->listener, server) ||
      watch(server, server->stop, NULL))
    return error_from_errno("listen at local:%s", name);
  return thread_start(&server->thread, "plait-store", serve, server);
}

plait_status store_server_open(const char *name, plait_store *store) {
  server *server = malloc(sizeof *server);
  if (!server)
    return error_no_memory();
  *server = (struct server){.listener = -1, .poller = -1, .stop = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
  list_init(&server->visitors);
  plait_status status = start(server, name);
  if (status)
    destroy(server);
  else
    *store = (plait_store){server, set, get};
  return status;
}

void store_server_close(plait_store *store) {
  server *server = store->context;
  eventfd_write(server->stop, 1);
  pthread_join(server->thread, NULL);
  destroy(server);
}
