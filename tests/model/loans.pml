/* The recall of loans in link/shm/pair.c: a reader never accepts bytes that were written after a recall, and refuses
 * no others unless the ring of recalls has gone round. */

#define RECALLS 2
#define MOST_RECALLS 4

#define STAMP 0 /* of the loan's frame */
#define BUFFER 1
#define COUNT 2
#define ENTRY(index) (3 + (index) % RECALLS)
#define PLACES (3 + RECALLS)
#define BACKLOG 18
#include "memory.pml"

#define OWN_GROUP 1
#define OTHER_GROUP 2
#define LENT_BYTES 1
#define LATER_BYTES 2

#ifndef PROVABLE
#define PROVABLE RECALLS
#endif

byte count, recalls_before;
bool lent, recalled;

inline recall(group) {
  store(ENTRY(count), group, NOTE_RECALL);
  count++;
  store(COUNT, count, COUNT_RECALL);
  fence(RECALL_FENCE)
}

active proctype lender() {
  do
  :: !lent ->
    store(BUFFER, LENT_BYTES, relaxed);
    recalls_before = count;
    store(STAMP, 1, PUBLISH);
    lent = true
  :: lent && !recalled && count < MOST_RECALLS ->
    recalled = true;
    recall(OWN_GROUP);
    store(BUFFER, LATER_BYTES, relaxed)
  :: count < MOST_RECALLS -> recall(OTHER_GROUP)
  :: lent -> break
  od
}

active proctype reader() {
  byte bytes, entry, last;
  bool held = true, intact, justified;
  do
  :: seen[STAMP] -> break
  :: else -> load(STAMP, RECEIVE)
  od;
  load(BUFFER, relaxed);
  bytes = seen[BUFFER];

  fence(CHECK_FENCE);
  load(COUNT, READ_COUNT);
  last = seen[COUNT];
  entry = recalls_before;
  do
  :: entry < last && entry < recalls_before + RECALLS ->
    load(ENTRY(entry), READ_ENTRY);
    held = held && seen[ENTRY(entry)] != OWN_GROUP;
    entry++
  :: else -> break
  od;
  load(COUNT, READ_COUNT_AGAIN);
  held = held && seen[COUNT] - recalls_before < PROVABLE;

  intact = !held || bytes == LENT_BYTES;
  assert(intact);
  justified = held || recalled || count - recalls_before >= RECALLS;
  assert(justified)
}
