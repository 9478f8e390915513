/* All-gathers start-up records by the method that the bootstrap config names.
 *
 * Each record gets a header. Its MAC shows that the record comes unaltered from a rank with the same PLAIT_SECRET, and
 * the ranks' source addresses help each to choose its network interface. */
#include "bootstrap/rendezvous.h"

#include "base/assert.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/settings.h"
#include "bootstrap/allgather.h"
#include "bootstrap/config.h"
#include "bootstrap/default_secret.h"
#include "bootstrap/interfaces.h"
#include "bootstrap/relay.h"
#include "bootstrap/secret.h"
#include "topology/locality.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define RECORD_PURPOSE "card"
/* How long a store stays up for its last clients. After a success they have read all that they need, or can get it from
 * rank 0. */
#define DRAIN_AFTER_SUCCESS 10.0
#define DRAIN_AFTER_FAILURE 0.5

typedef struct signed_record {
  digest mac; /* of the other fields, keyed by PLAIT_SECRET; zeros if there is no secret */
  int32_t rank;
  int32_t status;         /* if it is an error, record holds the error's text */
  address source_address; /* the rank's address toward the rendezvous, or AF_UNSPEC */
  char record[MAX_RECORD_BYTES];
} signed_record;

_Static_assert(sizeof(signed_record) <= ALLGATHER_RECORD_BYTES, "a record and its header fit in an entry");

struct rendezvous {
  bootstrap_config config;
  const char *secret, *interface;
  store_allgather allgather;
  custom_allgather custom;
  internal_store store;
  table_relay relay;
  double heartbeat;
  address source_address; /* the first exchange may improve it: see learn_from */
  bool has_exchanged, has_link_local_peer;
  default_secret from_file; /* what secret points to, if it is the default */
};

plait_status rendezvous_check(const plait_options *options) {
  bootstrap_config config;
  plait_status status = bootstrap_config_find(options, NULL, &config);
  return status ? status : interfaces_check(options->interface);
}

static plait_status explain(rendezvous *self, plait_status status) {
  if (status != PLAIT_ERROR_TIMEOUT || !self->store.explain)
    return status;
  text message = {0};
  text_add(&message, "%s", plait_last_error());
  self->store.explain(self->store.store.context, &message);
  return error_set(status, "%s", message.chars);
}

static plait_status open_store(rendezvous *self, wait_limit *limit) {
  const bootstrap_config *config = &self->config;
  if (config->method == METHOD_AGENT_STORE)
    return agent_store_open(&config->uri, limit, &self->store);
  if (config->method != METHOD_HOSTED_STORE)
    return PLAIT_OK;
  self->allgather.exclusive = config->uri.kind == URI_TCP;
  bool is_default = self->secret == self->from_file.chars;
  uint64_t tag = is_default ? hash_add(self->allgather.identity.job.hash, (uint64_t)config->size) | 1 : 0;
  if (config->rank == 0)
    return store_server_open(&(store_server_options){&config->uri, self->secret, config->size, -1, .job_tag = tag},
                             &self->store);
  plait_status status = store_client_open(&config->uri, self->secret, tag, limit, &self->store);
  return status == PLAIT_ERROR_TIMEOUT ? error_set(status, "%s: rank 0 has not joined", plait_last_error()) : status;
}

static address find_source_address(const rendezvous *self) {
  const bootstrap_config *config = &self->config;
  if (config->method == METHOD_NONE || config->uri.kind == URI_LOCAL) {
    address loopback = {0};
    loopback.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return loopback;
  }
  bool serves = config->method == METHOD_HOSTED_STORE && config->rank == 0;
  if ((!serves && self->store.source_address.any.sa_family != AF_UNSPEC) || config->uri.kind == URI_NONE)
    return self->store.source_address;
  address source_address = uri_source_address(&config->uri);
  /* Under PMI the ranks may be on many hosts even though a left-over MASTER_ADDR names loopback, so that is ignored. */
  if (interfaces_is_external(&source_address) ||
      (source_address.any.sa_family != AF_UNSPEC && config->method != METHOD_PMI))
    return source_address;
  log_info("%s does not help to choose the interface, since %s", config->uri.name,
           source_address.any.sa_family == AF_UNSPEC ? "it does not resolve or has no route" : "it is loopback here");
  return (address){0};
}

static plait_status find_host(const plait_options *options, uint64_t *host) {
  locality own = {0};
  plait_status status = locality_find(options->host, &own);
  *host = own.host;
  return status;
}

/* The launcher guards PMI, and the kernel a local: store. */
static bool is_open_to_strangers(const bootstrap_config *config) {
  return config->size > 1 && (config->method == METHOD_CALLERS_STORE || config->method == METHOD_AGENT_STORE ||
                              (config->method == METHOD_HOSTED_STORE && config->uri.kind == URI_TCP));
}

plait_status rendezvous_open(plait_options *options, wait_limit *limit, rendezvous **opened) {
  *opened = NULL;
  rendezvous *self = calloc(1, sizeof *self);
  if (!self)
    return error_no_memory();
  self->secret = settings_unless_blank(options->secret);
  self->interface = options->interface;
  plait_status status = bootstrap_config_find(options, limit, &self->config);
  if (!status)
    bootstrap_config_log(&self->config, options);
  if (!status && !self->secret && is_open_to_strangers(&self->config)) {
    status = default_secret_find(&self->from_file);
    self->secret = self->from_file.chars;
  }
  const plait_store *store = options->store ? options->store : &self->store.store;
  self->allgather = (store_allgather){store,
                                      &self->relay,
                                      .rank = self->config.rank,
                                      .size = self->config.size,
                                      .limit = limit,
                                      .identity = identity_find(options->job_id)};
  if (!status && relay_is_used(self->config.size))
    status = find_host(options, &self->allgather.host);
  if (!status)
    status = explain(self, open_store(self, limit));
  if (status) {
    rendezvous_close(self, status);
    return status;
  }
  self->allgather.refused_ranks = self->store.refused_ranks;
  self->source_address = find_source_address(self);
  self->relay = (table_relay){self->config.rank,
                              self->config.size,
                              limit,
                              self->secret,
                              self->interface,
                              &self->config.uri,
                              .source_address = self->source_address};
  self->heartbeat = options->heartbeat;
  options->rank = self->config.rank;
  options->size = self->config.size;
  *opened = self;
  return PLAIT_OK;
}

plait_status rendezvous_open_with(const plait_options *options, const custom_allgather *custom, rendezvous **opened) {
  if (!(*opened = malloc(sizeof **opened)))
    return error_no_memory();
  **opened = (rendezvous){{options->rank, options->size, .method = METHOD_CUSTOM},
                          settings_unless_blank(options->secret),
                          options->interface,
                          {.rank = options->rank, .size = options->size},
                          *custom,
                          .source_address = custom->source_address};
  return PLAIT_OK;
}

bool rendezvous_is_on_one_host(const rendezvous *self) { return self->allgather.is_on_one_host; }

static plait_status check_mac(const rendezvous *self, int rank, const signed_record *message, size_t bytes) {
  bool has_mac = memcmp(&message->mac, &(digest){0}, sizeof(digest)) != 0, valid = !has_mac && !self->secret;
  plait_status status = has_mac && self->secret ? secret_check(self->secret, RECORD_PURPOSE, &message->rank,
                                                               bytes - sizeof(digest), &message->mac, &valid)
                                                : PLAIT_OK;
  if (status || (valid && message->rank == rank))
    return status;
  if (is_open_to_strangers(&self->config))
    return error_set(PLAIT_ERROR_SETTING, "PLAIT_SECRET is different on rank %d and rank %d. " DEFAULT_SECRET_ADVICE,
                     self->allgather.rank, rank);
  return error_set(PLAIT_ERROR_SETTING, "PLAIT_SECRET is %s on rank %d and %s on rank %d; it must be the same on all",
                   self->secret ? "set" : "not set", self->allgather.rank,
                   !has_mac       ? "not set"
                   : self->secret ? "different"
                                  : "set",
                   rank);
}

/* Improves this rank's source address. A rank on the rendezvous's own host may have only loopback so far, and then
 * takes its route to a rank on another host. A peer's link-local address gives no route, but it shows that loopback
 * will not do. */
static void learn_from(rendezvous *self, const signed_record *message) {
  const address *other = &message->source_address;
  if (interfaces_is_external(&self->source_address) || other->any.sa_family == AF_UNSPEC)
    return;
  if (address_is_link_local(other)) {
    self->has_link_local_peer = true;
    self->source_address = (address){0};
  } else if (interfaces_is_external(other) ||
             (self->source_address.any.sa_family == AF_UNSPEC && !self->has_link_local_peer)) {
    address source = interfaces_source_toward(&other->any, address_length(other));
    if (source.any.sa_family != AF_UNSPEC)
      self->source_address = source;
  }
}

static plait_status allgather_messages(rendezvous *self, const signed_record *own, size_t bytes, char *all) {
  switch (self->config.method) {
  case METHOD_NONE:
    memcpy(all, own, bytes);
    return PLAIT_OK;
  case METHOD_PMI:
    return pmi_allgather(&self->relay, self->allgather.host, own, bytes, all);
  case METHOD_CUSTOM:
    return self->custom.run(self->custom.context, own, bytes, all);
  default:
    return allgather_exchange(&self->allgather, own, bytes, all);
  }
}

/* records may be NULL. */
static plait_status exchange(rendezvous *self, plait_status own_status, const void *own_record, size_t record_bytes,
                             void *records) {
  ASSERT(record_bytes <= MAX_RECORD_BYTES);
  size_t bytes = offsetof(signed_record, record) + record_bytes;
  signed_record message = {
      .rank = self->allgather.rank, .status = (int32_t)own_status, .source_address = self->source_address};
  memcpy(message.record, own_record, record_bytes);
  char *all = calloc((size_t)self->allgather.size, bytes);
  plait_status status = all ? PLAIT_OK : error_no_memory();
  if (!status && self->secret)
    status = secret_mac(self->secret, RECORD_PURPOSE, &message.rank, bytes - sizeof(digest), &message.mac);
  if (!status)
    status = explain(self, allgather_messages(self, &message, bytes, all));
  for (int rank = 0; records && rank < self->allgather.size && !status; rank++) {
    memcpy(&message, all + (size_t)rank * bytes, bytes);
    memcpy((char *)records + (size_t)rank * record_bytes, message.record, record_bytes);
    status = check_mac(self, rank, &message, bytes);
    if (!status && message.status)
      status =
          error_set(error_from_peer(message.status), "rank %d reports: %.*s", rank, (int)record_bytes, message.record);
    if (!status && !self->has_exchanged)
      learn_from(self, &message);
  }
  if (!status && !self->has_exchanged && self->allgather.size > 1)
    launcher_report_joined();
  self->has_exchanged = true;
  free(all);
  return status;
}

plait_status rendezvous_exchange(rendezvous *self, const void *own_record, size_t record_bytes, void *records) {
  return exchange(self, PLAIT_OK, own_record, record_bytes, records);
}

plait_status rendezvous_report_error(rendezvous *self, plait_status status, size_t record_bytes) {
  text cause = {0};
  text_add(&cause, "%s", plait_last_error());
  (void)exchange(self, status, cause.chars, record_bytes, NULL);
  return error_set(status, "%s", cause.chars);
}

plait_status rendezvous_addresses(rendezvous *self, address_list *addresses) {
  ASSERT(self->has_exchanged);
  return interfaces_choose(self->interface, &self->source_address, addresses);
}

/* Rank 0 closes its store once it has heard from every rank, and its last reply may have been lost. So a rank does not
 * try for longer than an outage may last. If rank 0 has in fact not heard it, rank 0 times out and names it. */
static plait_status release_hosted_store(rendezvous *self) {
  wait_limit *limit = self->allgather.limit;
  double deadline = limit->deadline, now = clock_now();
  limit->deadline = now + earlier(self->heartbeat, (deadline - now) / 2);
  plait_status status = allgather_release_to_rank_0(&self->allgather);
  limit->deadline = deadline;
  return status == PLAIT_ERROR_TIMEOUT ? PLAIT_OK : status;
}

plait_status rendezvous_release(rendezvous *self) {
  switch (self->config.method) {
  case METHOD_CALLERS_STORE:
    return allgather_release_to_all(&self->allgather);
  case METHOD_HOSTED_STORE:
    return self->allgather.rank ? release_hosted_store(self) : allgather_release_to_rank_0(&self->allgather);
  case METHOD_AGENT_STORE:
    return allgather_release_to_rank_0(&self->allgather);
  default:
    return PLAIT_OK;
  }
}

void rendezvous_close(rendezvous *self, plait_status status) {
  if (!self)
    return;
  double drain_seconds =
      status ? DRAIN_AFTER_FAILURE + allgather_longest_pause(self->config.size) : DRAIN_AFTER_SUCCESS;
  /* The caller's store may end when rank 0 does. Give the other ranks time to read why start-up was refused. */
  if (status == PLAIT_ERROR_SETTING && self->config.method == METHOD_CALLERS_STORE && self->allgather.rank == 0)
    nanosleep(&(struct timespec){(time_t)drain_seconds, (long)((drain_seconds - floor(drain_seconds)) * 1e9)}, NULL);
  internal_store_close(&self->store, drain_seconds);
  relay_close(&self->relay, drain_seconds);
  free(self);
}
