/* Start-up's one exchange: through a store, every rank gets every rank's card. */
#ifndef PLAIT_CONTROL_ROSTER_H
#define PLAIT_CONTROL_ROSTER_H

#include "base/patience.h"

#include <plait/group.h>

enum { MAX_RANKS = 1 << 16, MAX_CARD_BYTES = 512 };

/* Fills cards with size of them, in rank order. */
plait_status roster_exchange(const plait_store *store, int rank, int size, const void *own_card, size_t card_bytes,
                             void *cards, patience *patience);

#endif
