/* Links through shared memory between the ranks of one host. */
#ifndef PLAIT_LINK_SHM_SHM_H
#define PLAIT_LINK_SHM_SHM_H

#include "base/patience.h"
#include "link/link.h"

/* What a rank publishes so that the others can connect. Socket names are visible to all users; the secret is not. */
typedef struct shm_address {
  uint64_t name, secret[2];
} shm_address;

/* Gives a descriptor for shm_connect and then descriptor_close. */
plait_status shm_listen(shm_address *address, int *listener);

/* Makes links[r] for every rank r, this one included. Links that were made before a failure are the caller's to close.
 * The heap must stay retained while they live. */
plait_status shm_connect(int listener, int heap, int rank, int size, const shm_address *addresses, patience *patience,
                         link_end **links);

#endif
