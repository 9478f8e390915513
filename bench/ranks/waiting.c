/* One rank that prints, as lines of JSON, the share of a CPU that all its threads use while rank 0 is late.
 *
 * usage: waiting SECONDS */
#include "require.h"
#include "require_plait.h"
#include <time.h>
#include <unistd.h>

static plait_group *world;
static unsigned delay;
static float value;

static void allreduce(plait_work **work) {
  require_ok(plait_allreduce(world, &value, &value, 1, PLAIT_F32, PLAIT_SUM, work));
}

static void work_beside_call(unsigned seconds) {
  plait_work *work = NULL;
  allreduce(&work);
  sleep(seconds);
  require_ok(plait_wait(work));
}

static void stay_idle(void) {
  sleep(delay);
  allreduce(NULL);
}

static void block(void) { allreduce(NULL); }
static void wait_for_work(void) { work_beside_call(0); }
static void leave_pending(void) { work_beside_call(delay); }

static const struct {
  const char *name;
  void (*run)(void);
} states[] = {
    {"Idle", stay_idle},
    {"In a blocking call", block},
    {"In `plait_wait` on an asynchronous call", wait_for_work},
    {"Asleep, with an asynchronous call pending", leave_pending},
};

static double read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  require(argc == 2, "usage: waiting SECONDS");
  delay = (unsigned)strtoul(argv[1], NULL, 10);
  require_ok(plait_init(NULL, &world));
  /* Whatever threads an asynchronous call starts then count towards an idle rank too. */
  wait_for_work();
  for (size_t index = 0; index < sizeof states / sizeof *states; index++) {
    if (plait_rank(world) == 0) {
      stay_idle();
      continue;
    }
    double wall = read_clock(CLOCK_MONOTONIC);
    double cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    states[index].run();
    cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    wall = read_clock(CLOCK_MONOTONIC) - wall;
    printf("{\"state\": \"%s\", \"wall\": %g, \"cpu\": %g}\n", states[index].name, wall, cpu);
    fflush(stdout);
  }
  require_ok(plait_finalize(world));
  return 0;
}
