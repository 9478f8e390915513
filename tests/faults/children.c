/* Starts, reaps and reports on child processes. */
#include "children.h"

#include <openssl/hmac.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

board *the_board;
static pid_t unreaped[MOST_RANKS];

void *share(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    abort();
  return memory;
}

/* Like fork. The child does not outlive its parent. */
static pid_t start_child(void) {
  fflush(NULL);
  pid_t pid = fork();
  if (pid < 0)
    abort();
  if (pid == 0)
    prctl(PR_SET_PDEATHSIG, SIGKILL);
  return pid;
}

int run_workers(int count, void (*work)(void)) {
  /* Otherwise each rank would spend most of its time on setting libcrypto up. */
  HMAC(EVP_sha256(), "", 0, (const unsigned char *)"", 0, (unsigned char[EVP_MAX_MD_SIZE]){0}, NULL);
  for (int worker = 0; worker < count; worker++)
    if (start_child() == 0) {
      the_board = share(sizeof *the_board);
      work();
      exit(EXIT_SUCCESS);
    }
  int failed = 0;
  for (int status; wait(&status) > 0;)
    failed += status != 0;
  return failed;
}

void start_ranks(int size, void (*body)(void)) {
  uint64_t unique;
  if (getentropy(&unique, sizeof unique))
    abort();
  job_state *job = &the_board->job;
  memset(job, 0, offsetof(job_state, traces) + (size_t)job->trace_count * sizeof(trace));
  snprintf(the_board->token, sizeof the_board->token, "test%llx", (unsigned long long)unique);
  for (int rank = 0; rank < size; rank++) {
    if ((unreaped[rank] = start_child()) == 0) {
      me = (member){.rank = rank, .size = size};
      forget_trace();
      body();
    }
    job->ranks[rank].pid = unreaped[rank];
  }
}

int reap_rank(bool wait, int *status) {
  pid_t pid = waitpid(-1, status, wait ? 0 : WNOHANG);
  for (int rank = 0; pid > 0 && rank < MOST_RANKS; rank++)
    if (unreaped[rank] == pid) {
      unreaped[rank] = 0;
      return rank;
    }
  return -1;
}

void give_up_job(const char *name, int rank, int status) {
  const job_state *job = &the_board->job;
  if (rank < 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM))
    printf("FAILED %s: a hang\n", name);
  else
    printf("FAILED %s: rank %d ended with %s\n", name, rank,
           WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : "a failure");
  for (const trace *thread = job->traces; thread < job->traces + job->trace_count; thread++)
    printf("  %s: rank %d (pid %d): %s; %s\n", thread->place, thread->rank, job->ranks[thread->rank].pid,
           *thread->failure ? thread->failure : "was last here", thread->subject);
  fflush(stdout);
  for (int other = 0; other < MOST_RANKS; other++)
    if (unreaped[other])
      kill(unreaped[other], SIGKILL);
  while (reap_rank(true, &status) >= 0) {
  }
}
