/* What the launcher asks of Linux about processes and signals. */
#ifndef PLAIT_TOOLS_PROCESS_H
#define PLAIT_TOOLS_PROCESS_H

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

enum { STATUS_CANNOT_EXECUTE = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNALED = 128 };

/* A status from waitpid, as a shell would report it. */
int shell_status(int wait_status);

/* The signals that pass to the ranks. Those that are ignored, as under nohup, stay ignored. */
void forwarded_signals(sigset_t *signals);

/* A terminal sends these to the whole process group, so the ranks have them already. */
bool came_from_keyboard(const siginfo_t *received);

/* Asks for a signal when parent ends. False if it already has. */
bool signal_at_death_of(pid_t parent, int signal);

/* Signals every child, adopted ones included, and returns how many it reached. */
int signal_children(int signal);

/* Whether a child has begun to exit, or is waiting to be reaped. */
bool is_exiting(pid_t child);

#endif
