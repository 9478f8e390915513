/* Starts the ranks of one job, as processes or as threads, and lets them meet, stop and kill one another. */
#include "board.h"
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

_Thread_local member me = {.rank = -1};
static const test *running;

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void doze(double seconds) {
  time_t whole = (time_t)seconds;
  struct timespec left = {whole, (long)(1e9 * (seconds - (double)whole))};
  while (nanosleep(&left, &left) != 0)
    continue;
}

void meet(void) {
  rank_state *ranks = the_board->job.ranks;
  int meetings = ++ranks[me.rank].meetings;
  for (int rank = 0; rank < me.size; rank++)
    AWAIT(ranks[rank].meetings >= meetings || ranks[rank].killed);
}

atomic_int *shared_counter(void) { return &the_board->job.counter; }

bool counter_exceeds(void *limit) { return *shared_counter() > *(int *)limit; }

static void signal_rank(int rank, int number) {
  AWAIT(the_board->job.ranks[rank].pid > 0);
  CHECK(kill(the_board->job.ranks[rank].pid, number) == 0);
}

void kill_rank(int rank) {
  the_board->job.ranks[rank].killed = true;
  signal_rank(rank, SIGKILL);
}

bool was_killed(int rank) { return the_board->job.ranks[rank].killed; }

void stop_rank(int rank) {
  signal_rank(rank, SIGSTOP);
  AWAIT(the_board->job.ranks[rank].stopped);
}

void continue_rank(int rank) {
  the_board->job.ranks[rank].stopped = false;
  signal_rank(rank, SIGCONT);
}

typedef struct errand {
  member self;
  void (*function)(void *);
  void *argument;
} errand;

static void *run_errand(void *pointer) {
  errand copy = *(errand *)pointer;
  free(pointer);
  me = copy.self;
  copy.function(copy.argument);
  return NULL;
}

pthread_t start_thread(void (*function)(void *), void *argument) {
  errand *task = allocate(1, sizeof *task);
  *task = (errand){me, function, argument};
  pthread_t thread;
  CHECK_EQUAL(pthread_create(&thread, NULL, run_errand, task), 0);
  return thread;
}

void finish_thread(pthread_t thread) { CHECK_EQUAL(pthread_join(thread, NULL), 0); }

static void run_rank(void *unused) {
  (void)unused;
  if (!running->unjoined) {
    plait_options options = job_options();
    join(&options);
  }
  running->body();
  meet();
  leave();
}

static void run_threads(void) {
  pthread_t threads[MOST_RANKS];
  int size = me.size;
  for (int rank = 0; rank < size; rank++) {
    me.rank = rank;
    threads[rank] = start_thread(run_rank, NULL);
  }
  for (int rank = 0; rank < size; rank++)
    finish_thread(threads[rank]);
}

/* Returns whether the rank has ended. */
static bool note_change(int rank, int status) {
  rank_state *state = &the_board->job.ranks[rank];
  if (WIFSTOPPED(status)) {
    state->stopped = true;
    return false;
  }
  if (status == 0 || (state->killed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
    return true;
  doze(0.2); /* The other ranks may have failures to report too. */
  me.rank = rank;
  forget_trace();
  FAIL("its process ended with %s %d", WIFSIGNALED(status) ? "signal" : "status",
       WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

static void run_processes(void) {
  for (int rank = 0; rank < me.size; rank++) {
    pid_t pid = fork();
    if (pid == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      me.rank = rank;
      forget_trace();
      run_rank(NULL);
      exit(EXIT_SUCCESS);
    }
    CHECK(pid > 0);
    the_board->job.ranks[rank].pid = pid;
  }
  for (int left = me.size; left > 0;) {
    int status = 0;
    pid_t pid = waitpid(-1, &status, WUNTRACED);
    CHECK(pid > 0);
    for (int rank = 0; rank < me.size; rank++)
      if (the_board->job.ranks[rank].pid == pid)
        left -= note_change(rank, status);
  }
}

void lead_job(const test *declared, int size, int round) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  closefrom(STDERR_FILENO + 1);
  running = declared;
  me = (member){.rank = -1, .size = size, .round = round};
  CHECK(size <= MOST_RANKS);
  if (declared->prepare)
    declared->prepare();
  if (declared->threads || RANKS_ARE_THREADS)
    run_threads();
  else
    run_processes();
  exit(EXIT_SUCCESS);
}
