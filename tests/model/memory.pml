/* C11's memory orders between two processes, 0 and 1.
 *
 * What one process does joins a queue of things that the other has not seen. A load may give the value that it saw last
 * or any newer one, so stores to different places show in any order, and late. Only synchronisation makes a process see
 * the front of its queue. A plain access to a place with an unseen access is a data race: that is how a read shows that
 * sinks below a later store. Each atomic place is stored by one process, and loaded or exchanged by the other.
 *
 * A model defines PLACES, which count from 0, and BACKLOG, the longest queue. */

mtype = { relaxed, acquire, release, acq_rel, seq_cst };

#define acquires(order) (order == acquire || order == acq_rel || order == seq_cst)
#define releases(order) (order == release || order == acq_rel || order == seq_cst)

#define FENCE PLACES
#define me _pid
#define peer (1 - _pid)

typedef queue {
  byte length;
  byte ripe; /* so many will have been seen after the next acquire fence */
  byte count[PLACES + 1];
  byte places[BACKLOG], values[BACKLOG];
  mtype orders[BACKLOG]
};

queue unseen[2];
byte seen[PLACES + 1];

#define mine unseen[me]

/* Each lives within one step, so they stay out of the state. */
hidden byte found, front, shifted, race_free;

inline see(index) {
  seen[mine.places[index]] = mine.values[index];
  mine.count[mine.places[index]]--;
  mine.ripe = mine.ripe - (index < mine.ripe);
  mine.length--;
  for (shifted : index .. mine.length) {
    mine.places[shifted] = mine.places[shifted + 1];
    mine.values[shifted] = mine.values[shifted + 1];
    mine.orders[shifted] = mine.orders[shifted + 1]
  }
}

inline see_front() {
  do
  :: front > 0 -> see(0); front--; found--
  :: else -> break
  od
}

/* Moves front back until it stands behind a fence for which the condition holds, or at 0. */
#define back_to_fence(condition) \
  do \
  :: front > 0 && !(mine.places[front - 1] == FENCE && condition(mine.orders[front - 1])) -> front-- \
  :: else -> break \
  od
#define is_seq_cst(order) (order == seq_cst)

inline see_next_store(place, order) {
  found = 0;
  do
  :: mine.places[found] != place -> found++
  :: else -> break
  od;
  front = found;
  if
  :: !releases(mine.orders[found]) -> back_to_fence(releases)
  :: else
  fi;
  if
  :: acquires(order) -> see_front()
  :: else -> mine.ripe = (front > mine.ripe -> front : mine.ripe)
  fi;
  see(found)
}

inline store(place, value, order) {
  d_step {
    unseen[peer].places[unseen[peer].length] = place;
    unseen[peer].values[unseen[peer].length] = value;
    unseen[peer].orders[unseen[peer].length] = order;
    unseen[peer].count[place]++;
    unseen[peer].length++;
    assert(unseen[peer].length < BACKLOG)
  }
}

/* Afterwards seen[place] is the value. */
inline load(place, order) {
  atomic {
    do
    :: d_step { mine.count[place] > 0 -> see_next_store(place, order); skip }
    :: break
    od;
    skip
  }
}

/* Unlike a load it finds the newest value. */
inline exchange(place, value, order, result) {
  d_step {
    do
    :: mine.count[place] > 0 -> see_next_store(place, order)
    :: else -> break
    od;
    result = seen[place];
    seen[place] = value
  }
}

/* Of two sequentially consistent fences, the later sees all that came before the earlier. */
inline fence(order) {
  d_step {
    front = (order == seq_cst -> mine.length : 0);
    back_to_fence(is_seq_cst);
    front = (acquires(order) && mine.ripe > front -> mine.ripe : front);
    see_front();
    store(FENCE, 0, order)
  }
}

/* A plain read or write. */
inline touch(place) {
  d_step {
    race_free = mine.count[place] == 0;
    assert(race_free);
    store(place, 0, relaxed)
  }
}
