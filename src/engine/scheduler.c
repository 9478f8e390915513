/* Gives runnable operations turns in a round, and finds out which have become runnable. */
#include "engine/notice.h"

void operation_await_frame(operation *operation, channel *channel) {
  operation->awaited = channel;
  channel->waiter = operation;
  if (unlikely(!channel->peer->open))
    peer_open(operation->engine, channel->peer);
}

void operation_await_room(operation *operation, channel *channel) {
  operation->awaited = channel;
  list_append(&channel->peer->starved, &operation->scheduled);
  peer_open(operation->engine, channel->peer);
}

bool engine_turn(engine *engine) {
  list *node = list_take(&engine->runnable);
  if (!node)
    return false;
  operation *next = container_of(node, operation, scheduled);
  if (next->awaited && next->awaited->waiter == next)
    next->awaited->waiter = NULL;
  next->advance(next);
  return true;
}

bool engine_pay(engine *engine) {
  bool paid = false;
  list_each (node, &engine->owing)
    paid |= channel_pay(engine, container_of(node, channel, owing));
  return paid;
}

bool engine_sweep(engine *engine) {
  /* First, so that room that comes after an attempt to send leaves its event for the sleeper. */
  if (engine->network)
    engine->network->class->poll(engine->network);
  bool moved = engine_pay(engine);
  for (int i = 0; i < engine->open_count; i++) {
    peer *peer = engine->open_peers[i];
    moved |= peer_receive(engine, peer);
    if (unlikely(peer->link->restless))
      moved |= notices_read(engine, peer);
    if (!list_empty(&peer->starved) && peer->link->class->reserve(peer->link, peer->link->slot_bytes, NULL)) {
      operation_schedule(engine, container_of(peer->starved.next, operation, scheduled));
      moved = true;
    }
  }
  if (unlikely(atomic_load_explicit(&engine->has_opened, memory_order_relaxed))) {
    operations_open(engine);
    moved = true;
  }
  return moved;
}

void engine_flush(engine *engine) {
  if (engine->touched_count == 0)
    return;
  atomic_thread_fence(memory_order_seq_cst); /* pairs with the sleeper's, in engine_arm */
  while (engine->touched_count > 0) {
    peer *peer = engine->touched[--engine->touched_count];
    peer->touched = false;
    peer->link->class->wake(peer->link);
  }
}

void engine_arm(engine *engine) {
  for (int i = 0; i < engine->open_count; i++) {
    peer *peer = engine->open_peers[i];
    peer->link->class->arm(peer->link, !list_empty(&peer->starved) || !list_empty(&engine->owing));
  }
  if (engine->network)
    engine->network->class->arm(engine->network, true);
  engine->armed = true;
  atomic_thread_fence(memory_order_seq_cst);
}

void engine_disarm(engine *engine) {
  if (!engine->armed)
    return;
  for (int i = 0; i < engine->open_count; i++)
    engine->open_peers[i]->link->class->disarm(engine->open_peers[i]->link);
  if (engine->network)
    engine->network->class->arm(engine->network, false);
  engine->armed = false;
}
