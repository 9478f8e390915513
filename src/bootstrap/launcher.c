/* Finds the launcher that started this process.
 *
 * Launchers may nest, as in srun torchrun, and a process inherits the variables of all of them. To find the innermost,
 * we walk up the process's ancestors: the first launcher whose variables differ in an ancestor is the one that set them
 * last. */
#include "bootstrap/launcher.h"

#include "base/process.h"
#include "base/settings.h"
#include "base/socket.h"
#include "base/text.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PLAIN = 1, MPICH = 3 };

/* If the ancestors do not show which of two launchers is the inner one, the earlier in this table wins. */
static const launcher_kind launchers[] = {
    {"torchrun", "TORCHELASTIC_USE_AGENT_STORE", "True", "RANK", "WORLD_SIZE", .serves_store = true},
    [PLAIN] = {"the environment", "RANK", NULL, "RANK", "WORLD_SIZE", .advice = NULL},
    {"the PMI launcher", "PMI_FD", NULL, "PMI_RANK", "PMI_SIZE", .pmi = &pmi1_ops},
    {"the PMIx launcher", "PMIX_NAMESPACE", NULL, "PMIX_RANK", NULL, .pmi = &pmix_ops},
    {"mpiexec", "PMI_PORT", NULL, "PMI_ID", NULL, .advice = "offers PMI only at a port; leave out -pmi-port"},
    {"srun", "SLURM_STEP_NUM_TASKS", NULL, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     .advice = "offers neither PMI nor PMIx; add --mpi=pmi2 or --mpi=pmix"},
    {"the launcher", "PMI_RANK", NULL, "PMI_RANK", "PMI_SIZE",
     .advice = "offers neither PMI_FD nor PMIx; set MASTER_ADDR and MASTER_PORT"},
};

/* The launchers that give all their ranks one job id, which is the value of the marker, except under MPICH's mpiexec.
 * Here too the earlier entry wins a tie. */
static const launcher_kind job_launchers[] = {
    {"torchrun", .marker = "TORCHELASTIC_RUN_ID"},
    {"plait run", .marker = "PLAIT_LAUNCHER_SOCKET"},
    {"the PMIx launcher", .marker = "PMIX_NAMESPACE"},
    [MPICH] = {"MPICH's mpiexec", .marker = "MPI_LOCALNRANKS"},
    {"Cray's mpiexec", .marker = "PALS_APID"},
    {"Slurm", .marker = "SLURM_JOB_ID"},
    {"PBS", .marker = "PBS_JOBID"},
    {"LSF", .marker = "LSB_JOBID"},
};

enum { LAUNCHERS = sizeof launchers / sizeof *launchers, JOB_LAUNCHERS = sizeof job_launchers / sizeof *job_launchers };
enum { MAX_ANCESTORS = 64 };

static bool is_seen(const launcher_kind *launcher) {
  const char *value = settings_variable(launcher->marker);
  return value && (!launcher->marker_value || strcmp(value, launcher->marker_value) == 0) &&
         (!launcher->size_variable || settings_variable(launcher->size_variable));
}

/* An incomplete set of these variables is a mistake that should be reported. RANK alone does not count, because that
 * name is too common. */
static bool has_some_plain_variables(void) {
  return settings_variable("WORLD_SIZE") || (settings_variable("RANK") && settings_variable("MASTER_ADDR"));
}

static FILE *open_file_of(pid_t pid, const char *name) {
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
  return fopen(path, "re");
}

static pid_t parent_of(pid_t pid) {
  char line[256];
  pid_t parent = 0;
  FILE *file = open_file_of(pid, "status");
  while (file && !parent && fgets(line, sizeof line, file))
    if (strncmp(line, "PPid:", strlen("PPid:")) == 0)
      parent = (pid_t)strtol(line + strlen("PPid:"), NULL, 10);
  if (file)
    (void)fclose(file);
  return parent;
}

/* Whether an environment gives the variable the value that it has here. */
static bool agrees_on(FILE *environment, const char *variable) {
  const char *own = variable ? getenv(variable) : NULL;
  if (!own)
    return true;
  char *entry = NULL;
  size_t capacity = 0, length = strlen(variable);
  bool found = false;
  for (rewind(environment); !found && getdelim(&entry, &capacity, '\0', environment) > 0;)
    found = strncmp(entry, variable, length) == 0 && entry[length] == '=' && strcmp(entry + length + 1, own) == 0;
  free(entry);
  return found;
}

static const launcher_kind *innermost(const launcher_kind *const *seen, int count) {
  const launcher_kind *found = NULL;
  FILE *environment;
  pid_t pid = getppid();
  for (int depth = 0; !found && depth < MAX_ANCESTORS && (environment = open_file_of(pid, "environ")); depth++) {
    for (int i = 0; i < count && !found; i++)
      if (!agrees_on(environment, seen[i]->marker) || !agrees_on(environment, seen[i]->rank_variable) ||
          !agrees_on(environment, seen[i]->size_variable))
        found = seen[i];
    (void)fclose(environment);
    pid = parent_of(pid);
  }
  return found ? found : seen[0];
}

const launcher_kind *launcher_find(void) {
  const launcher_kind *seen[LAUNCHERS] = {NULL};
  int count = 0;
  for (int i = 0; i < LAUNCHERS; i++)
    if (is_seen(&launchers[i]))
      seen[count++] = &launchers[i];
  if (count == 0 && has_some_plain_variables())
    return &launchers[PLAIN];
  return count > 1 ? innermost(seen, count) : seen[0];
}

/* Slurm's PMIx namespace is not used as a job id. It names one step, and several steps may form one plait job. */
static bool gives_job_id(const launcher_kind *launcher) {
  const char *id = settings_variable(launcher->marker);
  return id && strncmp(id, "slurm.pmix.", strlen("slurm.pmix.")) != 0;
}

/* MPICH's mpiexec sets no id. But the hydra_pmi_proxy that starts its ranks on each host has its address as an
 * argument. */
static bool find_mpiexec_address(text *found) {
  char *argument = NULL;
  size_t capacity = 0;
  FILE *arguments;
  pid_t pid = getppid();
  for (int depth = 0; !found->length && depth < MAX_ANCESTORS && (arguments = open_file_of(pid, "cmdline")); depth++) {
    bool is_proxy = getdelim(&argument, &capacity, '\0', arguments) > 0 && strstr(argument, "hydra_pmi_proxy");
    for (bool is_next = false; is_proxy && getdelim(&argument, &capacity, '\0', arguments) > 0;) {
      if (is_next)
        text_add(found, "%s", argument);
      is_next = strcmp(argument, "--control-port") == 0;
    }
    (void)fclose(arguments);
    pid = parent_of(pid);
  }
  free(argument);
  return found->length > 0;
}

/* Without --rdzv-id, torchrun's id is "none". An outer launcher's id cannot stand in for it, because each host's
 * torchrun may be a Slurm job of its own. */
const char *launcher_job_id(text *id) {
  const launcher_kind *seen[JOB_LAUNCHERS] = {NULL};
  text mpiexec = {0};
  int count = 0;
  for (int i = 0; i < JOB_LAUNCHERS; i++)
    if (gives_job_id(&job_launchers[i]) && (i != MPICH || find_mpiexec_address(&mpiexec)))
      seen[count++] = &job_launchers[i];
  const launcher_kind *found = count > 1 ? innermost(seen, count) : seen[0];
  if (found == &job_launchers[MPICH]) {
    *id = mpiexec;
    return "mpiexec";
  }
  if (!found || strcmp(settings_variable(found->marker), "none") == 0)
    return NULL;
  text_add(id, "%s", settings_variable(found->marker));
  return found->marker;
}

/* tools/run/respawn.c is the other end. It knows this process by PLAIT_RANK, whatever rank it has joined as. */
void launcher_report_joined(void) {
  static atomic_bool has_reported;
  const char *launcher = settings_variable("PLAIT_LAUNCHER_SOCKET"), *typed = settings_variable("PLAIT_RANK");
  char name[SOCKET_NAME_BYTES];
  int rank;
  if (has_reported || !launcher || !typed || text_parse_count(typed, &rank))
    return;
  (void)snprintf(name, sizeof name, "%s/joined", launcher);
  int socket = socket_connect(SOCK_SEQPACKET, name);
  has_reported = socket >= 0 && socket_send(socket, &(int32_t){rank}, sizeof(int32_t)) > 0;
  descriptor_close(&socket);
}
