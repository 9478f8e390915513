/* Splits the launcher in two. The process that the user started only passes signals on and waits. Its child, the
 * supervisor, runs the job, and is still there to clean up if the first process is killed. */
#include "run/run.h"

#include "cli/cli.h"
#include "run/process.h"
#include "run/supervisor.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int follow_supervisor(pid_t supervisor, const sigset_t *awaited) {
  for (;;) {
    siginfo_t received;
    int status;
    if (sigwaitinfo(awaited, &received) < 0)
      continue;
    if (received.si_signo != SIGCHLD) {
      if (!came_from_keyboard(&received))
        kill(supervisor, received.si_signo);
    } else if (waitpid(supervisor, &status, WNOHANG) == supervisor) {
      return shell_status(status);
    }
  }
}

int launch(const job *job) {
  if (job->hosts > job->ranks)
    refuse("--hosts cannot be %d: give from 1 to %d, so that each host has a rank", job->hosts, job->ranks);
  sigset_t awaited, original;
  signal(SIGCHLD, SIG_DFL);
  forwarded_signals(&awaited);
  sigaddset(&awaited, SIGCHLD);
  sigprocmask(SIG_BLOCK, &awaited, &original);

  fflush(NULL);
  pid_t launcher = getpid();
  pid_t supervisor = fork();
  if (supervisor < 0)
    fail("cannot start a process: %s", strerror(errno));
  if (supervisor == 0)
    _exit(supervise(job, launcher, &original));
  return follow_supervisor(supervisor, &awaited);
}

char **own_command_line(char **argv) {
  static char executable[PATH_MAX];
  if (!realpath("/proc/self/exe", executable))
    fail("cannot find this program's file: %s", strerror(errno));
  return with_words((char *[]){executable, NULL}, argv);
}

int launch_self(int ranks, int hosts, char **argv) {
  job job = JOB_INIT;
  job.ranks = ranks;
  job.hosts = hosts;
  job.program = own_command_line(argv);
  int status = launch(&job);
  free(job.program);
  return status;
}
