/* What happens when calls time out. watchdog.c finds them, and timeout.c explains them and fails their groups. */
#ifndef PLAIT_DIAGNOSE_TIMEOUT_H
#define PLAIT_DIAGNOSE_TIMEOUT_H

#include "diagnose/diagnostics.h"
#include "group/operation.h"

/* Does what is due for the active calls, and gives the time at which it must next be called. */
double watchdog_check(diagnostics *context, double now);

/* The first of the group's calls that is in context->expired, or NULL. */
operation *watchdog_first_expired(const diagnostics *context, const plait_group *group);

/* Fails the group of each call in context->expired, with an error that names the cause. That empties the queue. */
void timeout_fail_expired(diagnostics *context, double now);

#endif
