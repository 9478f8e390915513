/* The launcher's job serves only to agree on where the new job's ranks meet. */
#include "bench/processes.h"

#include "bench/collective.h"
#include "cli/cli.h"
#include "run/process.h"
#include "run/run.h"
#include "run/variables.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST_RENDEZVOUS = 512 };

/* A port stays reserved until this process ends. */
static bool choose_rendezvous(const plait_group *processes) {
  char name[HOST_NAME_MAX + 1], rendezvous[LONGEST_RENDEZVOUS];
  if (is_set("PLAIT_RENDEZVOUS"))
    return true;
  if (!spans_hosts(processes))
    return export_rendezvous();
  if (gethostname(name, sizeof name) || reserve_master_port() < 0)
    return false;
  snprintf(rendezvous, sizeof rendezvous, "tcp:%s:%s", is_set("MASTER_ADDR") ? getenv("MASTER_ADDR") : name,
           getenv("MASTER_PORT"));
  return !setenv("PLAIT_RENDEZVOUS", rendezvous, true);
}

static bool share_rendezvous(plait_group *processes) {
  char rendezvous[LONGEST_RENDEZVOUS] = "";
  if (!plait_rank(processes)) {
    if (!choose_rendezvous(processes))
      return false;
    snprintf(rendezvous, sizeof rendezvous, "%s", getenv("PLAIT_RENDEZVOUS"));
  }
  require(plait_broadcast(processes, rendezvous, sizeof rendezvous, PLAIT_U8, 0, NULL));
  return !setenv("PLAIT_RENDEZVOUS", rendezvous, true);
}

static void start_rank(int rank, char **argv) {
  pid_t parent = getpid(), child = export_number("PLAIT_RANK", rank) ? fork() : -1;
  if (child < 0)
    fail("cannot start rank %d: %s", rank, strerror(errno));
  if (child)
    return;
  if (signal_at_death_of(parent, SIGKILL))
    execv(argv[0], argv);
  complain("cannot start rank %d: %s", rank, strerror(errno));
  _exit(STATUS_CANNOT_EXECUTE);
}

int launch_ranks_of_process(plait_group *processes, int ranks, char **argv) {
  int first = plait_rank(processes) * ranks, result = 0;
  /* The launcher would take a rank's number for that of one of its own processes, so the ranks do not report to it. */
  if (!share_rendezvous(processes) || !export_number("PLAIT_SIZE", plait_size(processes) * ranks) ||
      unsetenv("PLAIT_LAUNCHER_SOCKET"))
    fail("cannot prepare the job: %s", strerror(errno));
  require(plait_finalize(processes));
  signal(SIGCHLD, SIG_DFL);
  char **program = own_command_line(argv);
  for (int i = 0; i < ranks; i++)
    start_rank(first + i, program);
  free(program);
  for (int status; wait(&status) > 0;)
    result = result ? result : shell_status(status);
  return result;
}
