/* The hosted store's address and its client. */
#include "control/hosted_store.h"

#include "base/process.h"
#include "base/socket.h"
#include "base/text.h"
#include "control/store_wire.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct client {
  int socket;
  patience *patience;
  char name[SOCKET_NAME_BYTES];
} client;

plait_status hosted_store_name(const char *rendezvous, char *name) {
  static const char blanks[] = " \t\r\n";
  const char *colon = strchr(rendezvous, ':');
  if (colon && text_means(rendezvous, (size_t)(colon - rendezvous), "local")) {
    const char *start = colon + 1 + strspn(colon + 1, blanks);
    size_t length = strlen(start);
    while (length > 0 && strchr(blanks, start[length - 1]))
      length--;
    if (length > 0 && length < SOCKET_NAME_BYTES) {
      memcpy(name, start, length);
      name[length] = '\0';
      return PLAIT_OK;
    }
  }
  return error_set(PLAIT_ERROR_SETTING, "PLAIT_RENDEZVOUS: \"%.200s\" is not local:NAME with a name of 1 to %d bytes",
                   rendezvous, SOCKET_NAME_BYTES - 1);
}

/* Here and below, PLAIT_PENDING means that there is no server, or none that answers in time. */
static plait_status transfer(client *client, short direction, void *bytes, size_t length) {
  for (char *next = bytes; length > 0;) {
    ssize_t moved =
        direction == POLLOUT ? send(client->socket, next, length, MSG_NOSIGNAL) : recv(client->socket, next, length, 0);
    if (moved > 0) {
      next += moved;
      length -= (size_t)moved;
      continue;
    }
    struct pollfd ready = {client->socket, direction, 0};
    plait_status status =
        moved < 0 && errno == EAGAIN ? patience_poll(client->patience, &ready, 1, INFINITY) : PLAIT_PENDING;
    if (status) {
      descriptor_close(&client->socket);
      return status == PLAIT_ERROR_TIMEOUT ? PLAIT_PENDING : status;
    }
  }
  return PLAIT_OK;
}

static plait_status ask(client *client, store_request *request, const char *key, int64_t *answer) {
  if (client->socket < 0) {
    client->socket = socket_connect(SOCK_STREAM, client->name);
    if (client->socket < 0)
      return errno == ECONNREFUSED || errno == EAGAIN ? PLAIT_PENDING : error_from_errno("connect to rank 0");
    if (!is_own_user(client->socket))
      return error_set(PLAIT_ERROR_SETTING, "another user's job meets at local:%s; choose another name", client->name);
  }
  (void)snprintf(request->key, sizeof request->key, "%s", key);
  plait_status status = transfer(client, POLLOUT, request, sizeof *request);
  if (!status)
    status = transfer(client, POLLIN, answer, sizeof *answer);
  return !status && *answer < 0 ? PLAIT_PENDING : status;
}

static plait_status set(void *client, const char *key, const void *value, size_t length) {
  store_request request = {.length = (int32_t)length};
  if (length > sizeof request.value)
    return error_set(PLAIT_ERROR_ARGUMENT, "a value of %zu bytes is too long", length);
  memcpy(request.value, value, length);
  int64_t answer;
  plait_status status = ask(client, &request, key, &answer);
  return status == PLAIT_PENDING ? PLAIT_OK : status;
}

static plait_status get(void *client, const char *key, void *value, size_t capacity, size_t *length) {
  store_request request = {.length = STORE_GET};
  int64_t answer = STORE_ABSENT;
  plait_status status = ask(client, &request, key, &answer);
  if (status)
    return status;
  *length = (size_t)answer;
  status = transfer(client, POLLIN, value, *length < capacity ? *length : capacity);
  if (*length > capacity)
    descriptor_close(&((struct client *)client)->socket);
  return status;
}

plait_status hosted_store_open(const char *rendezvous, int rank, patience *patience, plait_store *store) {
  client prepared = {.socket = -1, .patience = patience};
  plait_status status = hosted_store_name(rendezvous, prepared.name);
  if (status)
    return status;
  if (rank == 0)
    return store_server_open(prepared.name, store);
  client *client = malloc(sizeof *client);
  if (!client)
    return error_no_memory();
  *client = prepared;
  *store = (plait_store){client, set, get};
  return PLAIT_OK;
}

void hosted_store_close(plait_store *store, int rank) {
  if (rank == 0) {
    store_server_close(store);
    return;
  }
  client *client = store->context;
  descriptor_close(&client->socket);
  free(client);
}
