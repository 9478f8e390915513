/* Measures how long this rank waits, and finds out what for. It needs the worker's lock.
 *
 * The meter times one waiting call at a time, which it picks when the watchdog runs. So a call that is too short for
 * the watchdog to see pays nothing. After about every 10 ms of waiting, it asks the awaited peer why. A control message
 * arrives after all frames that were sent before it, so no clocks need to be compared:
 *
 *  - If the wait has ended by the time of the answer, the data was already on its way. That blames the link, if the
 *    peer is reached over a network.
 *  - Otherwise the answer counts. A peer that is not waiting says that it is late itself. One that is waiting repeats
 *    the latest answer of the rank that it waits for, and so the reason travels along any chain of groups and hosts.
 *
 * Waiting time is booked under the awaited peer's latest reason. */
#ifndef PLAIT_DIAGNOSE_WAIT_METER_H
#define PLAIT_DIAGNOSE_WAIT_METER_H

#include "base/buffer.h"
#include "group/group.h"

typedef struct wait_meter wait_meter;

/* NULL if memory runs out. Destroying NULL is allowed. */
wait_meter *wait_meter_create(group_set *groups);
void wait_meter_destroy(wait_meter *self);

/* Call it after watchdog_check. Gives the time at which it must next be called. */
double wait_meter_check(wait_meter *self, double now);

/* These two check the message's length and contents themselves. */
void wait_meter_on_question(wait_meter *self, peer *asker, const control_header *message);
void wait_meter_on_answer(wait_meter *self, peer *asked, const control_header *message);

/* Appends this rank's RECORD_WAITING, and a RECORD_REASON for each of its reasons. */
void wait_meter_write(wait_meter *self, byte_buffer *records);

#endif
