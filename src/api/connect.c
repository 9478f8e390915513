/* The ranks exchange their peer info, and their network addresses if some need a network. Then those on one host
 * connect through shared memory. This is the only file that knows which transports there are. */
#include "api/connect.h"

#include "api/host_proof.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "bootstrap/interfaces.h"
#include "transport/ofi/devices.h"
#include "transport/ofi/ofi.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(peer_info) <= MAX_RECORD_BYTES && sizeof(tcp_address) <= MAX_RECORD_BYTES &&
                   sizeof(ofi_address) <= MAX_RECORD_BYTES,
               "these are exchanged");

static bool is_on_this_host(const job_connections *self, int rank) {
  const int *host_of = self->placement.topology->host_of;
  return host_of[rank] == host_of[self->rank];
}

static bool shares_memory(const job_connections *self, const configuration *configuration, int rank) {
  return rank == self->rank || (configuration->shared.transport != USE_TCP && is_on_this_host(self, rank));
}

static bool encrypts(const job_connections *self, const shared_settings *settings, int rank) {
  return settings->encrypts && !is_on_this_host(self, rank);
}

static plait_status exchange_peer_info(job_connections *self, const configuration *configuration, peer_info *all,
                                       shm_listener *listener) {
  peer_info own;
  memset(&own, 0, sizeof own);
  own.settings = configuration->shared;
  plait_status status = locality_find(configuration->options.host, &own.locality);
  own.locality.job_rank = configuration->options.job_rank;
  if (!status)
    status = shm_listen(&own.address, listener);
  if (!status)
    status = rendezvous_exchange(self->rendezvous, &own, sizeof own, all);
  if (!status)
    status = host_proof_exchange(self->rendezvous, all, self->size, self->rank);
  for (int rank = 0; !status && rank < self->size; rank++) {
    const locality *where = &all[rank].locality;
    peer_identity *identity = &self->peers[rank].identity;
    if (where->host == all[self->rank].locality.host && where->pids == own.locality.pids)
      identity->visible_pid = where->pid;
    identity->job_rank = where->job_rank < 0 ? rank : where->job_rank;
    (void)snprintf(identity->label, PEER_LABEL_BYTES, "host %.64s, pid %d", where->host_name, where->pid);
  }
  if (!status)
    status = placement_find(all, self->size, self->rank, &self->placement);
  for (int rank = 0; !status && rank < self->size; rank++)
    self->peers[rank].identity.host = self->placement.topology->host_of[rank];
  return status;
}

/* A rank listens before it publishes its addresses, so a refused connection always means that something is wrong. */
static plait_status connect_over_tcp(job_connections *self, const configuration *configuration) {
  tcp_options options = {self->rank,
                         self->size,
                         configuration->shared.sockets,
                         configuration->options.heartbeat,
                         configuration->kernels->copy,
                         configuration->keeps_bbr};
  tcp_address own, *all = calloc((size_t)self->size, sizeof *all);
  memset(&own, 0, sizeof own);
  plait_status status = all ? rendezvous_addresses(self->rendezvous, &own.list) : error_no_memory();
  if (self->placement.topology->host_count > 1)
    self->source_address = own.list.addresses[0];
  if (!status)
    status = tcp_listen(&options, &own, &self->interface);
  status = status ? rendezvous_report_error(self->rendezvous, status, sizeof own)
                  : rendezvous_exchange(self->rendezvous, &own, sizeof own, all);
  for (int rank = 0; !status && rank < self->size; rank++) {
    if (shares_memory(self, configuration, rank))
      continue;
    status = tcp_trust_peer(self->interface, rank, &all[rank].key, encrypts(self, &configuration->shared, rank));
    if (!status)
      status = tcp_endpoint_create(self->interface, rank, &all[rank].list, &self->peers[rank].endpoint);
  }
  free(all);
  return status;
}

/* Builds on the TCP endpoints, which go on carrying the control messages. */
static plait_status connect_over_fabric(job_connections *self, const configuration *configuration) {
  ofi_options options = {self->rank,
                         self->size,
                         0,
                         configuration->options.ofi_device,
                         self->source_address,
                         interfaces_is_external(&self->source_address),
                         configuration->options.heartbeat,
                         configuration->kernels->copy};
  for (int rank = 0; rank < self->rank; rank++)
    options.local_rank += is_on_this_host(self, rank);
  ofi_address own, *all = calloc((size_t)self->size, sizeof *all);
  plait_status status = all ? ofi_open(&options, &own, &self->interface) : error_no_memory();
  status = status ? rendezvous_report_error(self->rendezvous, status, sizeof own)
                  : rendezvous_exchange(self->rendezvous, &own, sizeof own, all);
  for (int rank = 0; !status && rank < self->size; rank++)
    if (!is_on_this_host(self, rank))
      status = ofi_endpoint_create(self->interface, rank, &all[rank], &self->peers[rank].endpoint);
  free(all);
  return status;
}

static plait_status connect_through_memory(job_connections *self, const configuration *configuration,
                                           const peer_info *all, const shm_listener *listener, int heap) {
  shm_neighbour *neighbours = calloc((size_t)self->placement.topology->widest_host, sizeof *neighbours);
  if (!neighbours)
    return error_no_memory();
  int count = 0, local_rank = 0;
  for (int rank = 0; rank < self->size; rank++) {
    local_rank = rank == self->rank ? count : local_rank;
    if (is_on_this_host(self, rank))
      neighbours[count++] = (shm_neighbour){rank, all[rank].address, NULL, !shares_memory(self, configuration, rank)};
  }
  plait_status status =
      shm_connect(listener, heap, configuration->kernels->copy, neighbours, local_rank, count, &self->limit);
  for (int i = 0; i < count; i++) {
    peer_connection *peer = &self->peers[neighbours[i].rank];
    *(neighbours[i].control_only ? &peer->control_only : &peer->endpoint) = neighbours[i].endpoint;
  }
  free(neighbours);
  return status;
}

void connect_leave_rendezvous(job_connections *self, plait_status status) {
  rendezvous_close(self->rendezvous, status);
  self->rendezvous = NULL;
}

static const char *transport_reason(const job_connections *self, const peer_info *all, int rank) {
  if (is_on_this_host(self, rank))
    return all[rank].settings.transport == USE_TCP ? "PLAIT_TRANSPORT is tcp" : "it is on this host";
  return all[rank].locality.kernel == all[self->rank].locality.kernel
             ? "it counts as another host: it is on this machine, but has another PLAIT_HOST or network namespace"
             : "it is on another host";
}

static void log_protection(const configuration *configuration) {
  bool uses_fabric = configuration->shared.transport == USE_OFI;
  log_info("traffic between hosts is %s", uses_fabric ? "not encrypted, since PLAIT_TRANSPORT is ofi"
                                          : configuration->shared.encrypts
                                              ? "encrypted with TLS 1.3"
                                              : "not encrypted, since PLAIT_ENCRYPT is off");
  if (!uses_fabric && log_enabled(LOG_LEVEL_INFO) && rdma_device_name(0))
    log_info("the RDMA device %s is not used; PLAIT_TRANSPORT=ofi would use it, without encryption",
             rdma_device_name(0));
}

static void log_transports(const job_connections *self, const peer_info *all) {
  for (int rank = 0; log_enabled(LOG_LEVEL_INFO) && rank < self->size; rank++) {
    const peer_connection *peer = &self->peers[rank];
    if (rank != self->rank)
      log_info("rank %d reaches rank %d (%s) over %s, since %s", self->peers[self->rank].identity.job_rank,
               peer->identity.job_rank, peer->identity.label,
               plait_transport_name((int)endpoint_capabilities(peer->endpoint)->id), transport_reason(self, all, rank));
  }
}

plait_status connect_job(job_connections *self, const configuration *configuration, int heap) {
  peer_info *all = calloc((size_t)self->size, sizeof *all);
  self->peers = calloc((size_t)self->size, sizeof *self->peers);
  if (!all || !self->peers) {
    free(all);
    return error_no_memory();
  }
  shm_listener listener = {.socket = -1};
  plait_status status = exchange_peer_info(self, configuration, all, &listener);
  bool spans_hosts = !status && self->placement.topology->host_count > 1;
  if (spans_hosts || (!status && self->size > 1 && configuration->shared.transport == USE_TCP))
    status = connect_over_tcp(self, configuration);
  if (!status && spans_hosts && configuration->shared.transport == USE_OFI)
    status = connect_over_fabric(self, configuration);
  /* Rank 0 may hold the store, so it must not go on while another rank still needs that. On one host,
   * connect_through_memory waits for all ranks anyway. */
  if (!status && spans_hosts)
    status = rendezvous_release(self->rendezvous);
  if (!status)
    status = connect_through_memory(self, configuration, all, &listener, heap);
  connect_leave_rendezvous(self, status);
  descriptor_close(&listener.socket);
  /* On one host the ranks see all deaths themselves. Rank 0's address is drawn at random in each job. */
  if (!status && spans_hosts)
    status = launcher_monitor_connect(all[0].address.name, &self->launcher);
  self->job_number = all[0].address.name | 1;
  if (status)
    mux_close_connections(&(mux_options){.size = self->size, self->peers, self->interface});
  else
    log_transports(self, all);
  if (!status && spans_hosts)
    log_protection(configuration);
  free(all);
  return status;
}

size_t connect_max_tile_bytes(const topology *group, bool tcp_only) {
  return tcp_only || group->widest_host == 1 ? TCP_SLOT_BYTES : shm_tile_bytes(group->widest_host);
}

/* A broadcast's tile is published, or goes to few peers, so it touches few slots. Where ranks share CPUs, each window
 * of tiles costs a turn of every rank. */
size_t connect_max_broadcast_tile_bytes(const topology *group, bool tcp_only) {
  return tcp_only || group->widest_host == 1 ? TCP_SLOT_BYTES : shm_tile_bytes((group->widest_host + 1) / 2);
}
