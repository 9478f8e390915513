/* Starts the ranks of one job, as processes or as threads, and lets them meet, stop and kill one another. */
#include "board.h"
#include "topology.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

_Thread_local member me = {.rank = -1};
static const test *running;
static char shape[200];      /* of the job; may be empty */
static const char *subslice; /* or NULL */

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

static rank_state *state_of(int rank) { return &the_board->job.ranks[rank_in_job(rank)]; }

void meet(void) {
  int meetings = ++state_of(me.rank)->meetings;
  for (int rank = 0; rank < me.size; rank++)
    AWAIT(state_of(rank)->meetings >= meetings || state_of(rank)->killed);
}

atomic_int *shared_counter(void) { return &the_board->job.counter; }

bool counter_exceeds(void *limit) { return *shared_counter() > *(int *)limit; }

static void signal_rank(int rank, int number) {
  AWAIT(state_of(rank)->pid > 0);
  CHECK(kill(state_of(rank)->pid, number) == 0);
}

void kill_rank(int rank) {
  state_of(rank)->killed = true;
  signal_rank(rank, SIGKILL);
}

bool die_when_asked(void *unused) {
  (void)unused;
  kill_rank(me.rank);
  return false;
}

void die_after(void *seconds) {
  doze(*(double *)seconds);
  kill_rank(me.rank);
}

bool was_killed(int rank) { return state_of(rank)->killed; }

void stop_rank(int rank) {
  signal_rank(rank, SIGSTOP);
  AWAIT(state_of(rank)->stopped);
}

void continue_rank(int rank) {
  state_of(rank)->stopped = false;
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

static bool has_finished(const plait_mesh *mesh) {
  for (int i = 0; i < plait_mesh_size(mesh); i++)
    if (!the_board->job.ranks[plait_mesh_ranks(mesh)[i]].finished)
      return false;
  return true;
}

/* The ranks outside a subslice make calls among themselves for as long as it runs. */
static void keep_busy_outside(const plait_mesh *mesh) {
  int outsiders[MOST_RANKS], count = 0;
  for (int rank = 0; rank < me.size; rank++)
    if (plait_mesh_coordinate(mesh, rank, 0) < 0)
      outsiders[count++] = rank;
  describe("the calls outside the subslice");
  plait_group *group = NULL;
  CHECK_OK(plait_group_from_ranks(me.world, outsiders, count, NULL, &group));
  for (int32_t finished = 0; !finished;) {
    doze(5e-3);
    finished = has_finished(mesh);
    CHECK_OK(plait_allreduce(group, &finished, &finished, 1, PLAIT_I32, PLAIT_MIN, NULL));
  }
}

/* Makes the job's mesh, or its subslice, this rank's world. A rank outside gets false, once the test has ended. */
static bool enter_mesh(void) {
  plait_mesh *whole = NULL, *mesh = NULL;
  CHECK_OK(plait_mesh_create(me.world, NULL, &whole));
  CHECK_OK(plait_mesh_select(whole, subslice ? subslice : ":", &mesh));
  plait_mesh_destroy(whole);
  if (plait_mesh_coordinate(mesh, me.rank, 0) < 0) {
    keep_busy_outside(mesh);
    plait_mesh_destroy(mesh);
    return false;
  }
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.name = "world";
  plait_group *group = NULL;
  CHECK_OK(plait_mesh_group(mesh, NULL, &options, &group));
  me = (member){plait_rank(group), plait_size(group), me.round, group, mesh};
  forget_trace();
  return true;
}

static void run_rank(void *unused) {
  (void)unused;
  if (!running->unjoined) {
    plait_options options = job_options();
    options.topology = *shape ? shape : NULL;
    join(&options);
  }
  if (!*shape || enter_mesh()) {
    running->body();
    meet();
  }
  leave();
  state_of(me.rank)->finished = true;
  plait_mesh_destroy(me.mesh);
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
  state->finished = true;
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

void lead_job(const test *declared, int size, const char *topology, int round) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  closefrom(STDERR_FILENO + 1);
  running = declared;
  me = (member){.rank = -1, .size = topology ? 0 : size, .round = round};
  if (topology) {
    snprintf(shape, sizeof shape, "%.*s", (int)strcspn(topology, "["), topology);
    subslice = strchr(topology, '[');
    CHECK_OK(plait_mesh_shape_fit(shape, &me.size));
  }
  CHECK(me.size <= MOST_RANKS);
  provide_topology(declared->needs);
  if (declared->prepare)
    declared->prepare();
  if (declared->threads || RANKS_ARE_THREADS)
    run_threads();
  else
    run_processes();
  exit(EXIT_SUCCESS);
}
