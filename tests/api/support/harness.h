/* What a test of the public API is written with: its declaration, its checks, and ways for its ranks to act in step
 * that do not pass through plait. */
#ifndef HARNESS_H
#define HARNESS_H

#include <plait.h>
#include <pthread.h>
#include <stdatomic.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* Seconds: a timeout that a test lets expire, and the longest that anything "at once" may take on a busy machine. */
#define BRIEF 0.5
#define PATIENCE 20.0

/* Where PLAIT_TEST_TOPOLOGY lacks what a test needs, the test runs on a topology that has it. */
typedef enum test_needs { ANY_TOPOLOGY, ONE_HOST, SHARED_MEMORY } test_needs;

typedef struct test {
  const char *name;
  void (*body)(void); /* what each rank runs */
  int ranks[12];      /* a job is run for each of these sizes */
  /* And one for each of these shapes, such as "2x3". With a subslice, as in "2x3[1,:]", only its ranks run the body,
   * and the others are busy with calls of their own. */
  const char *topologies[8];
  int rounds; /* more than one repeats each job in new processes, on the same rendezvous and store */
  test_needs needs;
  bool threads;          /* the ranks are threads of one process in every build */
  bool unjoined;         /* the body starts without me.world */
  void (*prepare)(void); /* runs first, in the process from which the job's ranks descend */
} test;

/* TEST(name, .ranks = {2, 3}, .topologies = {"2x3", "3x3[::2,1:]"}) { body } */
#define TEST(function, ...)                                                                                            \
  static void function(void);                                                                                          \
  __attribute__((constructor)) static void enlist_##function(void) {                                                   \
    static test declared = {.name = #function, .body = function, __VA_ARGS__};                                         \
    enlist(&declared);                                                                                                 \
  }                                                                                                                    \
  static void function(void)
void enlist(test *declared);

/* On a mesh or a subslice, rank, size and world are those of its group. */
typedef struct member {
  int rank, size, round;
  plait_group *world; /* unless NULL, finalized once every rank's body has returned */
  plait_mesh *mesh;   /* NULL in a job that has only a size */
} member;
extern _Thread_local member me;

/* Checks. One that fails ends the job. */

#define QUOTE(text) #text
#define PLACE(line) __FILE__ ":" QUOTE(line)
#define HERE PLACE(__LINE__)
#define RANK(rank) ((uint64_t)1 << (rank))

#define FAIL(...) fail_at(HERE, __VA_ARGS__)
#define CHECK(condition) ((condition) ? reach(HERE) : FAIL("%s is false", #condition))
#define CHECK_EQUAL(actual, expected) check_equal(HERE, #actual, (int64_t)(actual), (int64_t)(expected))
#define CHECK_OK(call) CHECK_STATUS(call, PLAIT_OK)
#define CHECK_STATUS(call, expected) check_status(HERE, #call, (reach(HERE), (call)), expected)
/* The thread's last error has each of these phrases as whole words. */
#define CHECK_MENTIONS(...) check_mentions(HERE, (const char *const[]){__VA_ARGS__, NULL})
#define CHECK_ERROR(call, expected, ...) (CHECK_STATUS(call, expected), CHECK_MENTIONS(__VA_ARGS__))
/* The group has failed with this status, through the fault of exactly this set of RANK()s. */
#define CHECK_FAULT(group, status, ranks) check_fault(HERE, group, status, ranks)
/* At least this many seconds have passed since start, and not absurdly more. */
#define CHECK_ELAPSED(start, seconds) check_elapsed(HERE, start, seconds)

void reach(const char *place);
__attribute__((format(printf, 2, 3))) _Noreturn void fail_at(const char *place, const char *format, ...);
void check_equal(const char *place, const char *text, int64_t actual, int64_t expected);
void check_status(const char *place, const char *text, plait_status actual, plait_status expected);
void check_mentions(const char *place, const char *const *phrases);
void check_fault(const char *place, plait_group *group, plait_status status, uint64_t ranks);
void check_elapsed(const char *place, double start, double seconds);

/* Says which case of a loop this thread is at, for the report of a failure or a hang. */
__attribute__((format(printf, 1, 2))) void describe(const char *format, ...);

/* Joining. */

/* Options with which the ranks' n-th calls of this function meet in a job of their own. The rendezvous text lasts until
 * the thread's next call. */
plait_options job_options(void);
/* The same, but the ranks meet through a store that keeps its keys for the whole test. */
plait_options store_options(void);
/* Leaves me.world, if there is one, and makes it the job of options. */
void join(const plait_options *options);
/* The same with job_options, on one of the topologies of topology.c. */
void join_over(const char *topology);
void leave(void);
/* A new group of all ranks of me.world. name may be NULL. */
plait_group *copy_of_world(const char *name);

/* Acting in step. */

double now(void);
void doze(double seconds);

/* Sleeps until the condition holds; the watchdog ends a wait that is in vain. */
#define AWAIT(condition)                                                                                               \
  for (int naps = (reach(HERE), 0); !(condition); naps++)                                                              \
  doze(naps < 20 ? 2e-4 : 5e-3)

/* Waits for every rank that has not been killed. */
void meet(void);
/* A counter that all ranks of the job see, at first 0. */
atomic_int *shared_counter(void);
/* A hook for plait_options.interrupted, with which a rank that has failed to start can end the others' wait. Its
 * context is an int. */
bool counter_exceeds(void *limit);

/* Runs function on another thread of this rank, with a copy of me. */
pthread_t start_thread(void (*function)(void *), void *argument);
void finish_thread(pthread_t thread);

/* For ranks that are processes. stop_rank returns once the rank has stopped. */
void kill_rank(int rank);
bool was_killed(int rank);
void stop_rank(int rank);
void continue_rank(int rank);
/* Both kill this rank: the first as plait_options.interrupted, the second on a thread, after a double's seconds. */
bool die_when_asked(void *unused);
void die_after(void *seconds);

/* A well-mixed function of its arguments, and a seeded sequence of numbers below limit. */
uint64_t mix(uint64_t first, uint64_t second);
int draw(uint64_t *state, int limit);
/* 0 to count - 1 in a seeded order. */
void shuffle(int *order, int count, uint64_t seed);

/* Zeroed memory for free(). */
void *allocate(size_t count, size_t size);

#endif
