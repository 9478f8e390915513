/* Waiting for asynchronous calls, and ordering them with streams and events.
 *
 * There is no null stream: each thread has a current stream, at first one of its own. A failure travels down a stream.
 * Whatever is queued behind failed work fails too, and a call that fails so aborts its group, since its input cannot be
 * trusted. plait_stream_synchronize reports the failure and clears it. */
#ifndef PLAIT_STREAM_H
#define PLAIT_STREAM_H

#include <plait/types.h>

/* A user's function. It runs on one of plait's threads, may block and may call plait. status is that of the work
 * before it; if that failed, plait_last_error() says why. Up to 32 functions run at once. That doubles whenever none
 * has returned for a quarter of a second, up to 1,024, so no more than that many may wait for one another. */
typedef void (*plait_function)(void *argument, plait_status status);

/* Blocks until work has ended, releases it and returns its status. */
PLAIT_API plait_status plait_wait(plait_work *work);

/* For both of these, works may hold any calls of any groups, each handle once, and NULL for none. A handle that they
 * release becomes NULL.
 *
 * plait_wait_all blocks until all have ended, releases them, and returns the status of the first in the array that has
 * failed. Unless statuses is NULL, it gets each one's status.
 *
 * plait_wait_any blocks until one has ended, releases it, sets *index to its place and returns its status. If several
 * have ended, it takes the first. If all are NULL, *index is count. The timeouts of sends and receives run only while
 * it blocks, so a receive that stays unmatched while others end does not fail. */
PLAIT_API plait_status plait_wait_all(plait_work **works, size_t count, plait_status *statuses);
PLAIT_API plait_status plait_wait_any(plait_work **works, size_t count, size_t *index);

/* Gives up the handle; the call still runs to its end. NULL is allowed. */
PLAIT_API void plait_work_release(plait_work *work);

/* PLAIT_PENDING, or the status with which work ended. Neither releases it. plait_work_wait_for blocks for at most
 * seconds, which may be INFINITY and leave out time for which the process is stopped. Several threads may ask about one
 * handle at once. */
PLAIT_API plait_status plait_work_test(plait_work *work);
PLAIT_API plait_status plait_work_wait_for(plait_work *work, double seconds);

/* Like plait_work_test, but it does not count as seeing a failure, which plait_finalize still returns. */
PLAIT_API plait_status plait_work_peek(plait_work *work);

/* Runs function once after work has ended, even if the handle is released before. Functions of different work may run
 * at the same time and in any order. */
PLAIT_API plait_status plait_work_on_completion(plait_work *work, plait_function function, void *argument);

/* The same, but it does not count as waiting for the work, so it starts no send's or receive's timeout. Nor does it
 * count as seeing a failure, which plait_finalize still returns. */
PLAIT_API plait_status plait_work_observe(plait_work *work, plait_function function, void *argument);

/* Destroying a stream does not wait: what is queued still runs. A thread whose current stream it is keeps it until it
 * sets another. NULL is allowed. */
PLAIT_API plait_status plait_stream_create(plait_stream **stream);
PLAIT_API void plait_stream_destroy(plait_stream *stream);

/* This thread's current stream; NULL only if memory ran out. The thread's own stream ends with the thread. */
PLAIT_API plait_stream *plait_stream_current(void);

/* Makes stream current on this thread. NULL goes back to the thread's own. */
PLAIT_API plait_status plait_stream_set_current(plait_stream *stream);

/* Queues a user's function. What is queued later starts after it has returned. */
PLAIT_API plait_status plait_stream_call(plait_stream *stream, plait_function function, void *argument);

/* A step is a call that the user builds, such as several collectives with computing between them. status is that of the
 * work before it on the caller's stream. It returns its own status. To fail, it returns the status of plait_fail or of
 * a call that has failed, whose message then becomes the step's. */
typedef plait_status (*plait_step)(void *argument, plait_status status);

/* Runs step in the order in which a collective would run: after the work on the thread's current stream, and after the
 * earlier steps of this queue, however those ended. With work == NULL it blocks and returns the step's status.
 * Otherwise one of plait's threads runs it. Either way the step has a current stream of its own, and is no part of a
 * batch.
 *
 * The step does not run if an argument is NULL, if memory runs out first, or if either stream is a device's. In all
 * other cases, and so whenever a handle is given, it runs exactly once, even behind failed work. */
PLAIT_API plait_status plait_stream_submit(plait_stream *queue, plait_step step, void *argument, plait_work **work);

/* These make what is queued later wait for work, or for the point that event now marks. Neither blocks, and neither
 * releases its argument. */
PLAIT_API plait_status plait_stream_wait_work(plait_stream *stream, plait_work *work);
PLAIT_API plait_status plait_stream_wait_event(plait_stream *stream, plait_event *event);

/* Both give the status of all that is queued so far. plait_stream_test gives PLAIT_PENDING where the other would block.
 * An asynchronous call runs on its group's stream, so it counts here only after plait_stream_wait_work. */
PLAIT_API plait_status plait_stream_test(plait_stream *stream);
PLAIT_API plait_status plait_stream_synchronize(plait_stream *stream);

/* A new event counts as reached. It may be destroyed while streams wait for it. NULL is allowed. */
PLAIT_API plait_status plait_event_create(plait_event **event);
PLAIT_API void plait_event_destroy(plait_event *event);

/* Makes event mark the present end of stream. */
PLAIT_API plait_status plait_event_record(plait_event *event, plait_stream *stream);

/* The status of the work before the mark. plait_event_test gives PLAIT_PENDING where the other blocks. */
PLAIT_API plait_status plait_event_test(plait_event *event);
PLAIT_API plait_status plait_event_synchronize(plait_event *event);

#endif
