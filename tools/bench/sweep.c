/* The mode that times one collective after another over a range of sizes, and prints the table of nccl-tests. */
#include "bench/describe.h"
#include "bench/mode.h"
#include "bench/param_rows.h"
#include "bench/series.h"

#include <stdlib.h>
#include <time.h>

enum { MOST_IN_FLIGHT = 64 };

#define CALL_COLUMNS "%12s  %12s  %10s  %6s  %6s"
#define TIME_COLUMNS "  %9s  %7s  %7s  %6s"
#define ITERATION_COLUMNS "  %9s  %9s  %9s  %7s"

static struct {
  const series *series;
  bool reuse;       /* back to back on untouched buffers */
  int until_queued; /* the time ends when a call returns, and not when its work has ended */
  int shows_percentiles;
  int skipped, shows_timestamps;
  int cycles; /* 0 for no end */
} options = {.cycles = 1};

static const flag flags[] = {
    {0, "reuse", NULL, read_switch, &options.reuse, "call back to back on untouched buffers, as nccl-tests does"},
    {'C', "report_cputime", "0|1", read_choice, &options.until_queued,
     "1 times only how long a call takes to return (0)"},
    {'I', "per_iter_timing", "0|1", read_choice, &options.shows_percentiles,
     "1 prints percentiles below each row; JSON and CSV always have them (0)"},
    {'K', "per_iter_skip", "N", read_natural, &options.skipped,
     "leave the first N timed iterations out of the percentiles (0)"},
    {'S', "report_timestamps", "0|1", read_choice, &options.shows_timestamps,
     "1 ends each row with the date and time (0)"},
    {'N', "run_cycles", "N", read_natural, &options.cycles,
     "run the whole sweep N times, or for 0 until it is stopped (1)"},
};

typedef struct sweep {
  const request *request;
  plait_group *world;
  report *report;
  workload workload;
  double bus_bandwidth_sum;
  size_t measurements;
} sweep;

static double start_timer(sweep *self) {
  if (self->request->device_time)
    place_start_timer(&self->workload.place);
  return now();
}

/* Waits for the calls, whose handles are given, and gives their time. */
static double stop_timer(sweep *self, double start, plait_work **works, size_t count) {
  const place *place = &self->workload.place;
  bool ends_early = self->request->device_time || options.until_queued;
  double seconds = options.until_queued ? now() - start : ends_early ? place_stop_timer(place, works, count) : 0;
  place_wait(place, works, count);
  return (ends_early ? seconds : now() - start) / (double)workload_calls(&self->workload);
}

/* The barriers keep one rank's rewriting and checking out of another's time, also where they share a CPU. */
static void run_rewritten(void *context, size_t iterations, tally *tally) {
  sweep *self = context;
  workload *workload = &self->workload;
  tally->idle = !workload_is_timed(workload);
  for (size_t i = 0; i < iterations; i++) {
    workload_rewrite(workload);
    require(plait_barrier(self->world, NULL));
    double start = start_timer(self);
    workload_start(workload, self->request->blocking);
    tally_add(tally, stop_timer(self, start, workload->works, (size_t)workload->point.batches));
    require(plait_barrier(self->world, NULL));
    if (self->request->checks)
      tally->wrong += workload_count_wrong(workload);
  }
}

static void run_back_to_back(void *context, size_t iterations, tally *tally) {
  sweep *self = context;
  workload *workload = &self->workload;
  plait_work *in_flight[MOST_IN_FLIGHT] = {0};
  size_t started = 0;
  require(plait_barrier(self->world, NULL));
  double start = start_timer(self);
  for (size_t i = 0; i < iterations; i++)
    for (int batch = 0; batch < workload->point.batches; batch++) {
      plait_work **work = &in_flight[started++ % MOST_IN_FLIGHT];
      finish_work(work);
      workload_start_batch(workload, batch, self->request->blocking ? NULL : work);
    }
  tally->seconds += stop_timer(self, start, in_flight, MOST_IN_FLIGHT);
  tally->iterations += iterations;
  tally->idle = !workload_is_timed(workload);
}

static measurement measure_shaped(sweep *self) {
  measurement result;
  if (options.reuse)
    workload_rewrite(&self->workload);
  measure(&(experiment){self->world, options.reuse ? run_back_to_back : run_rewritten, self, 1,
                        .statistic = options.series->statistic, .skipped = (size_t)options.skipped},
          self->request, &result);
  if (options.reuse) {
    tally checked = {0};
    run_rewritten(self, (size_t)self->request->checks, &checked);
    free(checked.samples);
    result.wrong = total_wrong(self->world, checked.wrong);
  }
  return result;
}

static void print_percentiles(report *report, const char *title, const percentiles *out_of_place,
                              const percentiles *in_place) {
  if (!out_of_place->count)
    return;
  for (int i = 0; i < 2; i++) {
    const percentiles *of = i ? in_place : out_of_place;
    report_print(report, "# %28s %-13s  p50 %9.2f  p75 %9.2f  p95 %9.2f  p99 %9.2f  max %9.2f\n", i ? "" : title,
                 i ? "in-place" : "out-of-place", of->p50 * 1e6, of->p75 * 1e6, of->p95 * 1e6, of->p99 * 1e6,
                 of->max * 1e6);
  }
}

/* Under the name of one of its programs, -I 1 adds nccl-tests' own columns to the rows. */
static bool has_iteration_columns(const request *request) {
  return options.shows_percentiles && request->dialect.tool == DIALECT_NCCL_TESTS;
}

static void print_iteration_columns(report *report, const percentiles *of) {
  if (of->count)
    report_print(report, "  %9.2f  %9.2f  %9.2f  %7.2f", of->min * 1e6, of->max * 1e6, of->p99 * 1e6,
                 of->variation * 100);
  else
    report_print(report, ITERATION_COLUMNS, "N/A", "N/A", "N/A", "N/A");
}

static void print_timestamp(report *report) {
  char text[32];
  strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
  report_print(report, "  %s", text);
}

static void report_point(sweep *self, const measurement halves[2]) {
  const workload *workload = &self->workload;
  const point *point = &workload->point;
  json_t *row = workload_json(workload);
  report_print(self->report, " %12zu  %12zu  %10s  %6s  %6d", workload->bytes, workload->layout.count,
               nccl_name(plait_dtype_name(point->dtype)),
               point->collective->reduces ? nccl_name(plait_op_name(point->op)) : "none",
               collective_has_root(point->collective) ? point->routes.root : -1);
  for (int in_place = 0; in_place < 2; in_place++) {
    const measurement *half = &halves[in_place];
    self->bus_bandwidth_sum += bus_bandwidth(workload, half->seconds);
    self->measurements++;
    report_print(self->report, "  %9.2f  %7.2f  %7.2f  %6s", half->seconds * 1e6,
                 algorithm_bandwidth(workload, half->seconds), bus_bandwidth(workload, half->seconds),
                 wrong_text(self->request, half->wrong));
    if (has_iteration_columns(self->request))
      print_iteration_columns(self->report, &half->over_iterations);
    json_t *wrong = json_pack("{s:o}", "wrong", report_wrong(self->report, half->wrong));
    merge_json(
        row, json_pack("{s:o}", in_place ? "in_place" : "out_of_place", merge_json(speed_json(workload, half), wrong)));
  }
  if (options.shows_timestamps)
    print_timestamp(self->report);
  report_print(self->report, "\n");
  /* PARAM works in place where the input is as long as the output, except in an all-to-all. */
  param_collectives(self->report, workload, 1, &halves[!((point->collective->in | point->collective->out) & PER_RANK)]);
  report_row(self->report, row);
  if (options.shows_percentiles) {
    print_percentiles(self->report, "over iterations,", &halves[0].over_iterations, &halves[1].over_iterations);
    print_percentiles(self->report, "over ranks,", &halves[0].over_ranks, &halves[1].over_ranks);
  }
}

static void print_titles(const sweep *self, const char *const titles[14]) {
  report_print(self->report, "#" CALL_COLUMNS, titles[0], titles[1], titles[2], titles[3], titles[4]);
  for (int half = 0; half < 2; half++) {
    report_print(self->report, TIME_COLUMNS, titles[5], titles[6], titles[7], titles[8]);
    if (has_iteration_columns(self->request))
      report_print(self->report, ITERATION_COLUMNS, titles[9], titles[10], titles[11], titles[12]);
  }
  report_print(self->report, "%*s\n", options.shows_timestamps ? 21 : 0, options.shows_timestamps ? titles[13] : "");
}

static void print_heading(const sweep *self, const collective *collective) {
  report_print(self->report, "#\n# Collective: %s%s\n", collective->name,
               collective_works_in_place(collective) ? ""
                                                     : ", which has no in-place form: both halves are out of place");
  report_print(self->report, "#%77s%*s\n", "out-of-place", has_iteration_columns(self->request) ? 77 : 35, "in-place");
  print_titles(self,
               (const char *[]){"size", "count", "type", "redop", "root", options.until_queued ? "cputime" : "time",
                                "algbw", "busbw", "#wrong", "i_min", "i_max", "i_p99", "i_cv%", "timestamp"});
  print_titles(self, (const char *[]){"(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)",
                                      "(us)", "(%)", ""});
}

static void visit(void *context, const point *point, size_t size_index) {
  (void)size_index;
  sweep *self = context;
  if (point->collective != self->workload.point.collective)
    print_heading(self, point->collective);
  measurement halves[2];
  for (int in_place = 0; in_place < 2; in_place++) {
    workload_shape(&self->workload, point, in_place);
    halves[in_place] = measure_shaped(self);
  }
  report_point(self, halves);
}

static void report_method(const request *request, const plait_group *world, report *report) {
  if (request->dialect.tool == DIALECT_NCCL_TESTS)
    report_print(report, "# Collective test starting: %s\n", request->dialect.program);
  series_report(options.series, request, world, report);
  report_print(report, "# Timing: %s; calls: %s\n",
               options.reuse ? "back to back on reused buffers, which flatters the caches"
                             : "each iteration alone, on rewritten input, after a barrier",
               request->blocking ? "blocking" : "asynchronous");
  if (options.until_queued)
    report_print(report, "# Times are the host's, until a call returns: its work may go on\n");
  if (request->device_time)
    report_print(report, "# Times are the GPU's, between two events on its stream\n");
  if (request->checks)
    report_print(report, "# Checked: %s\n", options.reuse ? "further, untimed calls" : "every call");
  report_fields(report, json_pack("{s:b, s:b, s:b, s:b}", "reuse", options.reuse, "blocking", request->blocking,
                                  "report_cputime", options.until_queued, "device_time", request->device_time));
}

/* As in nccl-tests, the average may be a tenth below NCCL_TESTS_MIN_BW. */
static void report_average(const sweep *self) {
  const dialect *dialect = &self->request->dialect;
  bool is_named = dialect->tool == DIALECT_NCCL_TESTS;
  double average = self->bus_bandwidth_sum / (double)self->measurements, least = self->request->variables.min_bandwidth;
  bool is_too_low = average < 0.9 * least;
  report_footer(self->report, "# Avg bus bandwidth    : %g%s\n%s%s%s", average,
                is_too_low   ? " FAILED"
                : least >= 0 ? " OK"
                             : "",
                is_named ? "#\n# Collective test concluded: " : "", is_named ? dialect->program : "",
                is_named ? "\n" : "");
  report_fields(self->report, json_pack("{s:f}", "average_busbw", average));
  if (is_too_low)
    report_failure(self->report, "the average bus bandwidth is more than a tenth below NCCL_TESTS_MIN_BW");
}

static void prepare(const request *request, char **operands) {
  (void)operands;
  options.series = series_from_flags(request);
  if (!options.cycles && request_has_document(request))
    refuse(
        "-N 0 never ends, and JSON and CSV are written at the end: keep the table instead, or give a number of cycles");
  if (request->iterations != ADAPTIVE && options.skipped >= request->iterations)
    refuse("-K/--per_iter_skip cannot be %d: give fewer than the %d iterations", options.skipped, request->iterations);
  if (options.until_queued && request->device_time)
    refuse("-C 1 asks for the host's time, and --use-device-time for the GPU's: give one of them");
  request_check_memory(request, series_memory(options.series), "-e, -m, --num-coll");
}

static void check(const request *request, int rank, int ranks) {
  (void)request;
  (void)rank;
  series_check(options.series, ranks);
}

static void run(const request *request, plait_group *world, report *report) {
  plait_group *group = series_group(options.series, world, NULL, false);
  sweep self = {request, world, report, .workload = series_workload(options.series, request, world, group, 0)};
  report_method(request, world, report);
  for (int left = options.cycles; left || !options.cycles; left -= left > 0)
    series_walk(options.series, plait_size(world), report, visit, &self);
  workload_destroy(&self.workload);
  if (group != world)
    report_direct_calls(report, group);
  report_average(&self);
}

static const flag_table sweep_flags = {"Flags of sweep", flags, LENGTH(flags)};

const mode sweep_mode = {.name = "sweep",
                         .summary = "collectives over a range of sizes; a collective's name stands for its sweep",
                         .tables = {&series_flags, &collective_flags, &sweep_flags},
                         .prepare = prepare,
                         .check = check,
                         .run = run};
