/* Finds this process's identity, and writes the errors for two identities that conflict. */
#include "bootstrap/identity.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/settings.h"
#include "bootstrap/launcher.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The arguments for "%.*s", since another process's text may lack its terminator. */
#define BOUNDED(array) (int)sizeof(array), (array)

process_identity identity_find(const char *setting) {
  process_identity own = {0};
  char host[65] = "";
  gethostname(host, sizeof host - 1);
  (void)snprintf(own.process, sizeof own.process, "host %s, pid %d", host, getpid());
  text launchers_id = {0};
  const char *variable = setting ? "PLAIT_JOB_ID" : launcher_job_id(&launchers_id);
  const char *id = settings_unless_blank(setting ? setting : launchers_id.chars);
  if (!id)
    return own;
  size_t length = strlen(id);
  id = settings_trim(id, &length);
  for (size_t i = 0; i < length; i++)
    own.job.hash = hash_add(own.job.hash, (unsigned char)id[i]) | 1;
  (void)snprintf(own.job.text, sizeof own.job.text, "%s=%.*s", variable, (int)length, id);
  return own;
}

plait_status identity_refuse_job(int rank, const process_identity *refused, const job_id *expected) {
  return error_set(PLAIT_ERROR_SETTING,
                   "rank %d (%.*s) has %.*s, but the job that starts here has %.*s. Give each job its own MASTER_PORT "
                   "or store; for one job that spans launches, set the same PLAIT_JOB_ID on all its ranks",
                   rank, BOUNDED(refused->process), BOUNDED(refused->job.text), BOUNDED(expected->text));
}

plait_status identity_refuse_rank(int rank, const process_identity *one, const process_identity *other) {
  if (job_ids_differ(&one->job, &other->job))
    return identity_refuse_job(rank, one, &other->job);
  return error_set(PLAIT_ERROR_SETTING,
                   "two processes claim to be rank %d (%.*s; and %.*s). Give each its own RANK or PLAIT_RANK, and each "
                   "job its own MASTER_PORT or store",
                   rank, BOUNDED(one->process), BOUNDED(other->process));
}
