/* The store that plait hosts itself when the caller brings none. Rank 0 serves it during start-up, on a Unix socket
 * that only its own user may use. Until then, and afterwards, the others see an empty store that forgets what it is
 * given. */
#ifndef PLAIT_CONTROL_HOSTED_STORE_H
#define PLAIT_CONTROL_HOSTED_STORE_H

#include "base/patience.h"

#include <plait/group.h>

/* rendezvous is "local:NAME". */
plait_status hosted_store_open(const char *rendezvous, int rank, patience *patience, plait_store *store);

/* The server first gives its clients a moment to read what it last published. */
void hosted_store_close(plait_store *store, int rank);

/* Gives the NAME of a valid setting; it needs SOCKET_NAME_BYTES. */
plait_status hosted_store_name(const char *rendezvous, char *name);

#endif
