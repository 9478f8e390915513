/* Takes frames from the endpoints and sorts them into channels. */
#include "base/error.h"
#include "base/test_point.h"
#include "channel/channel.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SPARE_ENTRIES = 64 };

static void give_slot_back(peer *from, rx_entry *entry) {
  list_remove(&entry->slot_node);
  from->held_slots--;
  if (entry->received.data_kind == DATA_SLOT) { /* otherwise a step has already sent its result in that slot */
    from->endpoint->ops->release(from->endpoint, &entry->received);
    entry->received.data_kind = DATA_INLINE;
    peer_mark_dirty(from);
  }
}

void rx_entry_release(peer *from, rx_entry *entry) {
  mux *mux = from->mux;
  if (!list_empty(&entry->slot_node))
    give_slot_back(from, entry);
  if (unlikely(entry->copy))
    free(entry->copy);
  if (mux->spare_count == MAX_SPARE_ENTRIES) {
    free(entry);
    return;
  }
  list_append(&mux->spare_entries, &entry->node);
  mux->spare_count++;
}

/* One channel's window of full tiles fits in the slots that may be held. Several channels, or many small frames, can
 * need more. Then the payload that has waited longest is copied out of its slot. False: out of memory. */
static bool hold_slot(peer *from, rx_entry *added) {
  list_append(&from->slot_holders, &added->slot_node);
  if (++from->held_slots <= ENDPOINT_MAX_HELD_SLOTS)
    return true;
  rx_entry *oldest = container_of(from->slot_holders.next, rx_entry, slot_node);
  oldest->copy = malloc(oldest->received.length);
  if (!oldest->copy)
    return false;
  oldest->received.data =
      TEST_POINT(copy_out_of_slot, memcpy(oldest->copy, oldest->received.data, oldest->received.length));
  give_slot_back(from, oldest);
  return true;
}

/* Queues a tile for the channel's call. Any other frame goes to mux_hooks.on_frame. */
static void channel_deliver(channel *self, rx_entry *entry) {
  if (entry->received.frame.kind > FRAME_TRANSFER && self->parent == self)
    self->peer->mux->hooks->on_frame(self, entry);
  else if (unlikely(self->discards))
    rx_entry_release(self->peer, entry);
  else
    list_append(&self->rx_queue, &entry->node);
}

void channel_redeliver(channel *self) {
  list queued;
  list_init(&queued);
  for (list *node; (node = list_take(&self->rx_queue));)
    list_append(&queued, node);
  for (list *node; (node = list_take(&queued));)
    channel_deliver(self, container_of(node, rx_entry, node));
}

void channel_discard(channel *self) {
  self->discards = true;
  channel_redeliver(self);
  fair_queue_remove(&self->credits_due);
}

/* False: out of memory. */
static bool sort(peer *from, rx_entry *entry) {
  const frame *frame = &entry->received.frame;
  entry->copy = NULL;
  entry->is_source = false;
  list_init(&entry->slot_node);
  bool stored = entry->received.data_kind != DATA_SLOT || hold_slot(from, entry);
  /* A group's data may come before this rank has made the group. Any other frame without a channel is late. */
  bool may_be_early = frame->kind != FRAME_CREDIT && frame->kind != FRAME_TRANSFER;
  channel *channel = channel_find(from, frame->channel);
  if (unlikely(!channel && may_be_early))
    stored = stored && (channel = from->mux->hooks->open_channel(from, frame->channel));
  if (unlikely(!channel || !stored)) {
    rx_entry_release(from, entry);
    return stored;
  }
  if (frame->kind == FRAME_EAGER)
    channel->messages.eager += frame->credits;
  else
    channel->granted += frame->credits;
  if (frame->kind == FRAME_TILE)
    channel->last_check = frame->check;
  if (channel->waiter)
    scheduler_wake(from->mux->scheduler, channel->waiter);
  if (frame->kind == FRAME_CREDIT) {
    channel->messages.eager += (unsigned)frame->count;
    window_refill(channel, frame->check);
    rx_entry_release(from, entry);
  } else {
    if (unlikely(channel_uses_window(channel)))
      window_earn(channel->parent, entry->received.length);
    channel_deliver(channel, entry);
  }
  return true;
}

/* Gives the entry that the next frame will use, and leaves it among the spare ones. */
static rx_entry *next_spare(mux *mux) {
  if (unlikely(mux->spare_count == 0)) {
    rx_entry *added = malloc(sizeof *added);
    if (!added) {
      mux_fail_out_of_memory(mux);
      return NULL;
    }
    list_append(&mux->spare_entries, &added->node);
    mux->spare_count++;
  }
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see that dispatch took the last one off the list */
  return container_of(mux->spare_entries.previous, rx_entry, node);
}

static void dispatch(peer *from, rx_entry *filled) {
  list_remove(&filled->node);
  from->mux->spare_count--;
  peer_mark_dirty(from);
  if (unlikely(!sort(from, filled)))
    mux_fail_out_of_memory(from->mux);
}

inline bool peer_receive_one(peer *self) {
  rx_entry *entry = next_spare(self->mux);
  if (!entry || !self->endpoint->ops->receive(self->endpoint, &entry->received))
    return false;
  dispatch(self, entry);
  return true;
}

/* Where all priorities share one queue, an active high-priority call's frame may lie behind those of normal calls. Then
 * only waking a high-priority call is a reason to stop. */
bool peer_receive(peer *self) {
  const scheduler *scheduler = self->mux->scheduler;
  const unsigned *wakeups =
      scheduler->urgent_calls && !self->endpoint->high_priority ? &scheduler->urgent_wakeups : &scheduler->wakeups;
  int count = 0;
  for (unsigned before = *wakeups; count < CREDIT_WINDOW && *wakeups == before && peer_receive_one(self);)
    count++;
  return count > 0;
}

void peer_accept(peer *self, const rx_frame *received) {
  rx_entry *entry = next_spare(self->mux);
  if (!entry)
    return;
  entry->received = *received;
  if (received->data == received->bytes)
    entry->received.data = entry->received.bytes;
  dispatch(self, entry);
}
