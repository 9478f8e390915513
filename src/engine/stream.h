/* What calls need to know of the current stream. */
#ifndef PLAIT_ENGINE_STREAM_H
#define PLAIT_ENGINE_STREAM_H

#include "engine/task.h"

/* A reference to the task that a new call of this thread must follow, or NULL if it may start now. */
plait_work *stream_current_tail(void);

/* Lets go of this thread's streams, so that it starts afresh. */
void stream_forget_thread(void);

/* Has that, and the thread's end, run forget first. */
void stream_when_forgetting_thread(void (*forget)(void));

#endif
