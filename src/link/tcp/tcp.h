/* Links over TCP. They connect on first use. */
#ifndef PLAIT_LINK_TCP_TCP_H
#define PLAIT_LINK_TCP_TCP_H

#include "base/address.h"
#include "base/proof.h"
#include "link/link.h"

enum { TCP_SLOT_BYTES = 256 << 10, TCP_MAX_SOCKETS = 8 };

typedef struct tcp_options {
  int rank, size;
  int sockets; /* for frames, to each peer */
  double heartbeat;
  digest secret;
} tcp_options;

/* Listens on the addresses, fills in their ports and drops those that cannot be used. */
plait_status tcp_listen(const tcp_options *options, address_list *addresses, network **created);

plait_status tcp_link_create(network *base, int peer, const address_list *addresses, link_end **created);

#endif
