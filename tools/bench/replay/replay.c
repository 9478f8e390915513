/* The replay mode and its flags. Rank 0 reads and checks the traces, and then all ranks replay their scripts. */
#include "bench/replay/replay.h"

#include "bench/collective.h"
#include "bench/replay/assignment.h"
#include "bench/replay/runner.h"
#include "bench/replay/summary.h"

#include <math.h>

enum { MOST_ADAPTIVE_REPLAYS = 20, MOST_TIMED_CALLS = 100000000 };
static const double adaptive_seconds = 1;

static struct {
  const char *path;
  bool one_trace;
  int replays;
} options;

/* What rank 0 has read. */
static struct {
  script *scripts;
  size_t files, computations;
} loaded;

static const flag flags[] = {
    {0, "trace-path", "PATH", read_text, &options.path, "a trace, or a folder or tar archive with one for each rank"},
    {0, "use-one-trace", NULL, read_switch, &options.one_trace, "all ranks replay the first rank's trace"},
    {0, "num-replays", "N", read_positive, &options.replays, "timed replays, as -n (20, or fewer if 1 s has passed)"},
    {0, "trace-type", "NAME", read_nothing, NULL, "no difference: the file tells"},
    {0, "do-warm-up|reuse-tensors|disable-parallel-read", NULL, read_nothing, NULL, "no difference: it is always so"},
    {0, "auto-shrink|use-timestamp", NULL, read_refusal, NULL, "calls keep their sizes, and follow without a pause"},
    {0, "max-msg-cnt|allow-ops|allow-list|rebalance-policy|colls-per-batch", "VALUE", read_refusal, NULL,
     "the whole trace is replayed as it is"},
    {0, "output-path|output-ranks", "VALUE", read_refusal, NULL, "-J writes JSON and CSV instead"},
};

static const flag_table replay_flags = {"Flags of replay, whose trace may also follow the mode's name", flags,
                                        LENGTH(flags)};

static void prepare(const request *request, char **operands) {
  if (*operands && (operands[1] || options.path))
    refuse("give one trace; for several ranks, give the folder that holds their files");
  if (*operands)
    options.path = *operands;
  if (!options.path)
    refuse("name a trace: a file, or a folder or tar archive with a file for each rank");
  if (options.replays && request->iterations != ADAPTIVE)
    refuse("--num-replays and -n mean the same: give one of them");
  if (!options.replays)
    options.replays = request->iterations;
}

static void check(const request *request, int rank, int ranks) {
  if (rank > 0)
    return;
  for (const char *const *file = request->files; *file; file++)
    if (counts_as_trace(options.path, *file))
      refuse("-J cannot be \"%s\", which is or would be read as a trace of %s: give another name", *file, options.path);
  trace_set traces = read_traces(options.path);
  loaded.files = options.one_trace ? 1 : traces.count;
  loaded.computations = traces.at->computations;
  assignment assignment = assignment_create(options.path, (trace_set){traces.at, loaded.files}, ranks);
  assignment_match(&assignment);
  assignment_schedule(&assignment, request->blocking > 0);
  assignment_allocate_slots(&assignment, request->ranks);
  loaded.scripts = assignment_finish(&assignment);
  for (size_t i = 0; i < traces.count; i++)
    trace_destroy(&traces.at[i]);
  free(traces.at);
  size_t calls = 0;
  for (int each = 0; each < ranks; each++) {
    calls += loaded.scripts[each].calls.count;
    if (rank == LAUNCHER)
      script_destroy(&loaded.scripts[each]);
  }
  if (options.replays != ADAPTIVE && calls * (size_t)options.replays > MOST_TIMED_CALLS)
    refuse("%d replays of %zu calls are more than the %d that can be timed", options.replays, calls, MOST_TIMED_CALLS);
}

/* A path is bytes, and JSON is UTF-8. */
static json_t *path_json(void) {
  json_t *text = json_string(options.path);
  return text ? text : json_null();
}

static void describe(const request *request, int ranks, report *report) {
  report_print(report, "# Trace: %s, %s\n", options.path,
               loaded.files == (size_t)ranks ? "a file for each rank" : "one file for all ranks");
  if (loaded.computations)
    report_print(report, "# Left out: %zu computations in the first file\n", loaded.computations);
  report_print(report, "# Calls: %s\n# Checked: %s\n",
               request->blocking > 0 ? "one at a time, where they can be" : "asynchronous or blocking, as recorded",
               request->checks ? "every call, in an untimed replay" : "nothing");
  report_fields(report,
                json_pack("{s:o, s:I, s:I, s:b}", "trace", path_json(), "trace_files", (json_int_t)loaded.files,
                          "computations_left_out", (json_int_t)loaded.computations, "blocking", request->blocking > 0));
}

/* All ranks, without a timeout: they wait here while rank 0 reads, or while others replay. A death ends the wait. */
static plait_group *group_without_timeout(plait_group *world) {
  plait_group_options patient = PLAIT_GROUP_OPTIONS_INIT;
  patient.name = "replay";
  patient.timeout = INFINITY;
  int *ranks = allocate((size_t)plait_size(world), sizeof *ranks);
  for (int rank = 0; rank < plait_size(world); rank++)
    ranks[rank] = rank;
  plait_group *group;
  require(plait_group_from_ranks(world, ranks, plait_size(world), &patient, &group));
  free(ranks);
  return group;
}

/* Gives the slowest rank's time. */
static double replay(runner *runner, double *seconds, plait_group *world) {
  require(plait_barrier(world, NULL));
  double time = now();
  runner_time(runner, seconds);
  time = now() - time;
  require(plait_allreduce(world, &time, &time, 1, PLAIT_F64, PLAIT_MAX, NULL));
  return time;
}

static void run(const request *request, plait_group *world, report *report) {
  plait_group *everyone = group_without_timeout(world);
  describe(request, plait_size(world), report);
  script script = script_scatter(loaded.scripts, everyone);
  runner *runner = runner_create(&script, request, world);
  readings readings = {0};
  double *seconds = allocate(script.calls.count, sizeof *seconds), spent = 0;
  size_t warmups = request->warmups == ADAPTIVE ? !request->checks : (size_t)request->warmups;
  size_t replays = options.replays == ADAPTIVE ? MOST_ADAPTIVE_REPLAYS : (size_t)options.replays;
  size_t done = 0, total = (size_t)request->checks + warmups + replays;
  for (int i = 0; i < request->checks; i++) {
    report_progress(report, done++, total, "checking");
    require(plait_barrier(everyone, NULL));
    runner_check(runner, readings.wrong);
  }
  for (size_t i = 0; i < warmups; i++) {
    report_progress(report, done++, total, "warming up");
    replay(runner, seconds, everyone);
  }
  for (size_t i = 0; i < replays && (options.replays != ADAPTIVE || spent < adaptive_seconds); i++) {
    report_progress(report, done++, total, "replay %zu", i + 1);
    APPEND(readings.replays, replay(runner, seconds, everyone));
    spent += readings.replays.at[i];
    for (size_t call = 0; call < script.calls.count; call++)
      APPEND(readings.calls[script.calls.at[call].kind], seconds[call]);
  }
  summarise(&readings, &script, request, everyone, report);
  runner_destroy(runner, report);
  script_destroy(&script);
  free(seconds);
}

const mode replay_mode = {
    .name = "replay",
    .summary = "the calls of a trace from PyTorch, Chakra or PARAM",
    .tables = {&replay_flags},
    .takes_operands = true,
    .prepare = prepare,
    .check = check,
    .run = run,
};
