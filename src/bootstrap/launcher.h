/* The launchers that plait recognises by their variables. */
#ifndef PLAIT_BOOTSTRAP_LAUNCHER_H
#define PLAIT_BOOTSTRAP_LAUNCHER_H

#include "base/text.h"
#include "bootstrap/pmi.h"

typedef struct launcher_kind {
  const char *name;
  /* The variable by which it is recognised, and the value that this must have, or NULL for any. */
  const char *marker, *marker_value;
  const char *rank_variable, *size_variable; /* NULL if only PMI can tell */
  /* Its ranks find each other through pmi if that is set, and otherwise at MASTER_ADDR. For a launcher that does not
   * set MASTER_ADDR, advice tells the user what to do. */
  const pmi_ops *pmi;
  bool serves_store; /* it runs a store at MASTER_ADDR, so rank 0 must not */
  const char *advice;
} launcher_kind;

/* The innermost of the launchers that started this process, or NULL. */
const launcher_kind *launcher_find(void);

/* Fills in the job's id from the innermost launcher that gives one, and returns its name for messages. NULL if there is
 * no id. */
const char *launcher_job_id(text *id);

/* Tells `plait run --respawn` that this process has become a member of a job. Does nothing under other launchers. */
void launcher_report_joined(void);

#endif
