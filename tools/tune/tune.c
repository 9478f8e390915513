/* The command line of `plait tune`, and its job. */
#include "tune/tune.h"

#include "cli/cli.h"
#include "run/run.h"
#include "tune/table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void print_introduction(void) {
  puts(
      "Usage: plait tune [--ranks N] [FLAGS]\n\n"
      "Times the algorithms and tiles of each collective, and writes those that beat the built-in table to a file for\n"
      "PLAIT_TUNING. The file keeps its rows for other groups. Run nothing else meanwhile.");
}

static int run_as_rank(int ranks, int device, const char *path, double seconds) {
  plait_group *world;
  require(plait_init(NULL, &world));
  if (ranks && ranks != plait_size(world))
    refuse("--ranks is %d, but this process is already a rank of a job of %d: leave the flag out", ranks,
           plait_size(world));
  if (plait_size(world) == 1)
    refuse("one rank has nothing to tune: give --ranks 2 or more, or start this command with the job's launcher");
  bool writes = plait_rank(world) == 0;
  if (writes)
    table_check(path);
  require(plait_broadcast(world, &seconds, 1, PLAIT_F64, 0, NULL));
  findings findings = search(world, device, seconds);
  if (writes) {
    table_print(world, &findings);
    table_write(path, world, &findings);
    printf("# Set PLAIT_TUNING to the path of %s to use it.\n", path);
  }
  free(findings.items);
  require(plait_finalize(world));
  return 0;
}

int tune_main(int argc, char **argv) {
  int ranks = 0, hosts = 0, device = DEVICE_CPU;
  const char *path = "plait.tuning";
  double seconds = 45;
  const flag flags[] = {
      {0, "ranks", "N", read_positive, &ranks, "start N ranks here; without it, join the job that started this"},
      {0, "hosts", "H", read_positive, &hosts, HOSTS_HELP},
      {0, "device", DEVICE_WORDS, read_choice, &device,
       "tune calls on the host (default), or the paths of calls on GPUs"},
      {'o', "output", "FILE", read_text, &path, "the table that rank 0 makes or updates (plait.tuning)"},
      {0, "time", "TIME", read_time, &seconds, "the longest that the timings may take (45s)"},
  };
  char **operands = read_flags(&(command_line){print_introduction, flags, LENGTH(flags), false}, argc, argv);
  if (*operands)
    refuse("\"%s\" is neither a flag nor its value; the file goes after --output", *operands);
  if (hosts && !ranks)
    refuse("--hosts deals out the ranks that --ranks starts: give both, or leave the hosts to the launcher");
  if (seconds == 0 || isinf(seconds))
    refuse("--time must be above 0, and have an end");
  /* The baseline is the built-in table, and PLAIT_TUNING may name the file that is yet to be made. */
  unsetenv("PLAIT_TUNING");
  unsetenv("PLAIT_ALGORITHM");
  unsetenv("PLAIT_TILE");
  unsetenv("PLAIT_DEVICE_WAY");
  if (!ranks || getenv("PLAIT_RANK"))
    return run_as_rank(ranks, device, path, seconds);
  require(plait_settings_check());
  table_check(path);
  return launch_self(ranks, hosts, argv);
}
