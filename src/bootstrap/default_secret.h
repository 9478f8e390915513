/* Strangers may be able to write to a store. So without PLAIT_SECRET, a start-up through one uses a random secret that
 * is kept in a file of the user's. */
#ifndef PLAIT_BOOTSTRAP_DEFAULT_SECRET_H
#define PLAIT_BOOTSTRAP_DEFAULT_SECRET_H

#include <plait/status.h>

/* For the errors of ranks whose secrets differ. */
#define DEFAULT_SECRET_ADVICE                                                                                          \
  "The default secret is in ~/.plait-secret. If the hosts share no home folder, copy it from one to each other with "  \
  "`scp -p ~/.plait-secret HOST:`, or give all ranks one long random PLAIT_SECRET"

typedef struct default_secret {
  char chars[256];
} default_secret;

/* Reads the file, and makes it first if it is missing. */
plait_status default_secret_find(default_secret *secret);

#endif
