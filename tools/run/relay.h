/* Carries the ranks' stdout and stderr to the launcher's, line by line. It has a thread of its own, so that a reader
 * that stalls holds up the ranks' writes but not their supervision. */
#ifndef PLAIT_TOOLS_RELAY_H
#define PLAIT_TOOLS_RELAY_H

#include <signal.h>
#include <stdbool.h>

/* The relay sends this to its process when a write fails. Block it. */
#define SIGNAL_OUTPUT_FAILED SIGPIPE

typedef struct relay relay;

/* The relay lasts as long as the process. */
relay *relay_create(int ranks, bool prefix);

/* Gives the descriptors that become the rank's stdout and stderr; the caller closes them. False sets errno. */
bool relay_connect(relay *self, int rank, int output[2]);

/* Call once all ranks are connected. Says why if it fails. */
bool relay_start(relay *self);

/* Declares that the writers are gone, and waits at most seconds for the rest of their output to be written. The
 * functions below need it to have given true. */
bool relay_finish(relay *self, double seconds);

/* Ends a line that a rank left unfinished on stderr, before a message of the launcher's. */
void relay_end_line(relay *self);

/* The errno of the first write that failed, or 0. */
int relay_error(const relay *self);

#endif
