/* Start-up's one exchange: through a store, every rank gets every rank's card. */
#ifndef PLAIT_CONTROL_ROSTER_H
#define PLAIT_CONTROL_ROSTER_H

#include "control/rendezvous.h"

/* Fills cards with size of them, in rank order. */
plait_status roster_exchange(const plait_store *store, int rank, int size, const void *own_card, size_t card_bytes,
                             void *cards, patience *patience);

#endif
