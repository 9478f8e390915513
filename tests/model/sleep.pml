/* The sleep flags of link/shm/pair.c, as engine/scheduler.c and engine/driver.c use them: no wake-up is lost. */

#define STAMP 0 /* stands for the frames that the waker has sent */
#define ROOM 1  /* and this for the cells and slots that it has given back */
#define SLEEP 2
#define PLACES 3
#define BACKLOG 24
#include "memory.pml"

#define AWAKE 0
#define ASLEEP_FOR_FRAMES 1
#define ASLEEP_FOR_ROOM_TOO 2

#define DEEDS 2 /* of the waker */

#ifndef ARMED_FOR_ROOM
#define ARMED_FOR_ROOM ASLEEP_FOR_ROOM_TOO
#endif

byte sent, freed;
bool doorbell;

active proctype sleeper() {
  byte frames, room; /* that it has dealt with */
  bool wants_room, timer = true, woken_for_all;
  do
  :: if
    :: wants_room = true
    :: wants_room = false
    fi;
    store(SLEEP, (wants_room -> ARMED_FOR_ROOM : ASLEEP_FOR_FRAMES), ARM);
    fence(ARM_FENCE);
    load(STAMP, RECEIVE);
    load(ROOM, TAKE_CELLS);
    if
    :: LOOKS_AGAIN && (seen[STAMP] > frames || (wants_room && seen[ROOM] > room)) ->
      frames = seen[STAMP];
      room = seen[ROOM]
    :: else ->
      if
      :: doorbell -> doorbell = false
      :: timer -> timer = false /* or anything else that ends epoll_wait */
      :: timeout ->
        woken_for_all = frames == sent && (!wants_room || room == freed);
        assert(woken_for_all);
        break
      fi
    fi;
    store(SLEEP, AWAKE, DISARM)
  od
}

active proctype waker() {
  bool touched, sent_since_wake;
  byte was;
  do
  :: sent + freed < DEEDS -> sent++; store(STAMP, sent, PUBLISH); sent_since_wake = true; touched = true
  :: sent + freed < DEEDS -> freed++; store(ROOM, freed, CONSUME); touched = true
  :: touched ->
    fence(FLUSH_FENCE);
    load(SLEEP, PEEK_FLAG);
    if
    :: seen[SLEEP] >= (sent_since_wake -> ASLEEP_FOR_FRAMES : ASLEEP_FOR_ROOM_TOO) ->
      exchange(SLEEP, AWAKE, TAKE_FLAG, was);
      doorbell = doorbell || was != AWAKE
    :: else
    fi;
    sent_since_wake = false;
    touched = false
  :: !touched -> break
  od
}
