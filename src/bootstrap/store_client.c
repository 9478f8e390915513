/* The client of the store that rank 0 hosts. */
#include "base/socket.h"
#include "bootstrap/connection.h"
#include "bootstrap/default_secret.h"
#include "bootstrap/store_wire.h"

#include <stdio.h>
#include <string.h>

#define REFUSE(...) error_set(PLAIT_ERROR_SETTING, __VA_ARGS__)

typedef struct client_request {
  store_message message;
  void *value;
  size_t capacity;
  int64_t answer;
} client_request;

static plait_status authenticate(store_connection *connection, const digest *challenge) {
  bool valid;
  plait_status status =
      connection_prove_secret(connection, challenge, STORE_CLIENT_PURPOSE, STORE_SERVER_PURPOSE, &valid);
  if (status || valid)
    return status;
  if (connection->job_tag)
    (void)connection_send(connection, &connection->job_tag, sizeof connection->job_tag);
  return REFUSE("the rank 0 at %s is another job's, or has another PLAIT_SECRET. " DEFAULT_SECRET_ADVICE,
                connection->uri->text);
}

static plait_status handshake(store_connection *connection, void *argument) {
  (void)argument;
  const rendezvous_uri *uri = connection->uri;
  if (uri->kind == URI_LOCAL)
    return socket_is_own_user(connection->socket)
               ? PLAIT_OK
               : REFUSE("another user's job meets at %s; choose another name", uri->text);
  store_greeting greeting;
  plait_status status = connection_receive(connection, greeting.magic, sizeof greeting.magic);
  if (!status && memcmp(greeting.magic, STORE_MAGIC, sizeof STORE_MAGIC) != 0)
    return REFUSE("the program that listens at %s is not plait; check %s", uri->text, uri->variables);
  if (!status)
    status = connection_receive(connection, (char *)&greeting + sizeof greeting.magic,
                                sizeof greeting - sizeof greeting.magic);
  if (status)
    return status;
  if (greeting.version != PROTOCOL_VERSION)
    return REFUSE("the rank 0 at %s speaks protocol %u and this rank protocol %d: use one release of plait", uri->text,
                  greeting.version, PROTOCOL_VERSION);
  return authenticate(connection, &greeting.challenge);
}

static plait_status transact(store_connection *connection, void *argument) {
  client_request *query = argument;
  int32_t length = query->message.request.length;
  plait_status status =
      connection_send(connection, &query->message, sizeof(store_request) + (size_t)(length > 0 ? length : 0));
  if (!status)
    status = connection_receive(connection, &query->answer, sizeof query->answer);
  if (status || query->answer < 0)
    return status;
  return connection_receive_value(connection, query->value, query->capacity, (size_t)query->answer);
}

static plait_status request(store_connection *connection, const char *key, client_request *query) {
  (void)snprintf(query->message.request.key, sizeof query->message.request.key, "%s", key);
  return connection_transact(connection, transact, query);
}

static plait_status set(void *connection, const char *key, const void *value, size_t length) {
  client_request query = {.message.request.length = (int32_t)length};
  if (length > sizeof query.message.value)
    return error_set(PLAIT_ERROR_ARGUMENT, "a value of %zu bytes is too long", length);
  memcpy(query.message.value, value, length);
  return request(connection, key, &query);
}

static plait_status get(void *connection, const char *key, void *value, size_t capacity, size_t *length) {
  client_request query = {.message.request.length = STORE_GET, .value = value, .capacity = capacity};
  plait_status status = request(connection, key, &query);
  if (status || query.answer < 0)
    return status ? status : PLAIT_PENDING;
  *length = (size_t)query.answer;
  return PLAIT_OK;
}

plait_status store_client_open(const rendezvous_uri *uri, const char *secret, uint64_t job_tag, wait_limit *limit,
                               internal_store *store) {
  *store = (internal_store){.store = {.set = set, .get = get}};
  return connection_open(
      &(store_connection){.limit = limit, .uri = uri, .secret = secret, .job_tag = job_tag, .handshake = handshake},
      store);
}

plait_status store_client_try(const rendezvous_uri *uri, const char *secret, wait_limit *limit, internal_store *store) {
  *store = (internal_store){.store = {.set = set, .get = get}};
  return connection_open(
      &(store_connection){.limit = limit, .uri = uri, .secret = secret, .handshake = handshake, .tries_once = true},
      store);
}
