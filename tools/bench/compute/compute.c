/* The mode that computes while a collective runs, and finds the share of its time that this hides. */
#include "bench/compute/kernel.h"
#include "bench/describe.h"
#include "bench/mode.h"
#include "bench/param_rows.h"
#include "bench/series.h"

#include <math.h>
#include <sched.h>

#define KERNEL_WORDS "gemm|emb_lookup"
static const kernel *const kernels[] = {&gemm_kernel, &lookup_kernel};

/* The computation is made this much longer than the communication, so that all of that can hide. */
static const double margin = 1.25;
enum { TRIAL_ITERATIONS = 3, FEWEST_FOR_SHARE = 5, USUAL_ITERATIONS = 20, MOST_REPEATS = 1 << 24 };

static struct {
  const series *series;
  int kernel;
  int repeats; /* 0 to fit them to the communication */
} options;

static const flag flags[] = {
    {0, "kernel", KERNEL_WORDS, read_choice, &options.kernel, "a matrix product (default) or an embedding lookup"},
    {0, "num-compute|num-compute-per-iteration", "N", read_positive, &options.repeats,
     "kernels in an iteration (enough to outlast the communication)"},
};

typedef struct compute {
  const request *request;
  plait_group *world;
  report *report;
  const kernel *kernel;
  workload workload;
  int repeats;
} compute;

enum { COMMUNICATION, COMPUTATION, TOGETHER, PHASES };

static void run_phase(compute *self, int phase, tally *tally) {
  bool communicates = phase != COMPUTATION, computes = phase != COMMUNICATION;
  if (computes)
    self->kernel->clear();
  if (communicates)
    workload_rewrite(&self->workload);
  require(plait_barrier(self->world, NULL));
  double start = now();
  if (communicates)
    workload_start(&self->workload, false);
  for (int i = 0; computes && i < self->repeats; i++)
    self->kernel->run();
  if (communicates)
    workload_wait(&self->workload);
  tally->idle = !workload_is_timed(&self->workload);
  tally_add(tally, now() - start);
  require(plait_barrier(self->world, NULL));
  if (self->request->checks)
    tally->wrong +=
        (communicates ? workload_count_wrong(&self->workload) : 0) + (computes ? self->kernel->count_wrong() : 0);
}

static void run_iterations(void *context, size_t iterations, tally *tallies) {
  while (iterations--)
    for (int phase = 0; phase < PHASES; phase++)
      run_phase(context, phase, &tallies[phase]);
}

/* Gives the wrong elements. */
static size_t measure_phases(compute *self, const request *request, int statistic, measurement times[PHASES]) {
  measure(&(experiment){self->world, run_iterations, self, PHASES, statistic, .least_iterations = USUAL_ITERATIONS},
          request, times);
  return times[COMMUNICATION].wrong + times[COMPUTATION].wrong + times[TOGETHER].wrong;
}

/* A kernel is slower on cold caches than when it is repeated many times, so the first estimate falls short and a second
 * corrects it. */
static size_t fit_repeats(compute *self) {
  const request trial = {.iterations = TRIAL_ITERATIONS, .warmups = 1};
  size_t wrong = 0;
  self->repeats = 1;
  for (int i = 0; i < 2; i++) {
    measurement times[PHASES];
    wrong += measure_phases(self, &trial, TIME_MEAN, times);
    if (plait_rank(self->world) == 0) {
      double ratio = times[COMMUNICATION].over_iterations.p50 / times[COMPUTATION].over_iterations.p50;
      self->repeats = (int)fmax(1, fmin(ceil(margin * ratio * self->repeats), MOST_REPEATS));
    }
    require(plait_broadcast(self->world, &self->repeats, 1, PLAIT_I32, 0, NULL));
  }
  return wrong;
}

#define COLUMNS "%15s  %12s" KIND_COLUMNS "  %8s  %13s  %11s  %11s  %11s  %11s  %6s  %6s\n"

/* The exposed time is the difference of two long times. It means nothing if those vary by more than the communication
 * takes. */
static void report_point(const compute *self, const measurement times[PHASES], size_t wrong) {
  const percentiles *computation = &times[COMPUTATION].over_iterations;
  double communication = times[COMMUNICATION].over_iterations.p50, together = times[TOGETHER].over_iterations.p50;
  double exposed = together - computation->p50, spread = computation->p95 - computation->min;
  bool is_clear = computation->count >= FEWEST_FOR_SHARE && spread < communication;
  double hidden = is_clear ? fmax(0, fmin(1, 1 - exposed / communication)) : 0;
  char share[16] = "N/A";
  if (is_clear)
    snprintf(share, sizeof share, "%.1f", hidden * 100);
  else
    report_footer(self->report,
                  "# No share (N/A)       : it needs %d iterations, and a spread below the communication\n",
                  FEWEST_FOR_SHARE);
  report_print(self->report, " %15s  %12zu", self->workload.point.collective->name, self->workload.bytes);
  print_kind(self->report, &self->workload.point);
  report_print(self->report, "  %8d  %13.2f  %11.2f  %11.2f  %11.2f  %11.2f  %6s  %6s\n", self->repeats,
               communication * 1e6, computation->p50 * 1e6, spread * 1e6, together * 1e6, exposed * 1e6, share,
               wrong_text(self->request, wrong));
  param_compute(self->report, &self->workload,
                &(param_computation){&times[COMMUNICATION], &times[COMPUTATION], &times[TOGETHER], self->repeats,
                                     self->kernel->count_operations ? self->kernel->count_operations() : 0});
  json_t *row =
      json_pack("{s:i, s:o, s:o, s:o, s:f, s:f, s:o?, s:o}", "kernels", self->repeats, "communication",
                measurement_json(&times[COMMUNICATION]), "computation", measurement_json(&times[COMPUTATION]),
                "together", measurement_json(&times[TOGETHER]), "spread_us", spread * 1e6, "exposed_us", exposed * 1e6,
                "hidden", is_clear ? json_real(hidden) : NULL, "wrong", report_wrong(self->report, wrong));
  report_row(self->report, merge_json(workload_json(&self->workload), row));
}

static void visit(void *context, const point *point, size_t size_index) {
  (void)size_index;
  compute *self = context;
  measurement times[PHASES];
  workload_shape(&self->workload, point, false);
  size_t wrong = options.repeats ? 0 : fit_repeats(self);
  wrong += measure_phases(self, self->request, options.series->statistic, times);
  report_point(self, times, wrong);
}

static void report_kernel(const compute *self, json_t *settings) {
  cpu_set_t usable;
  int cpus = sched_getaffinity(0, sizeof usable, &usable) ? CPU_SETSIZE : CPU_COUNT(&usable);
  char text[256] = "";
  json_dumpb(settings, text, sizeof text - 1, 0);
  report_print(self->report, "# kernel: %s %s  CPUs of rank 0: %d\n", self->kernel->name, text, cpus);
  if (self->request->device != DEVICE_CPU)
    report_print(self->report, "# The collectives' buffers are on the GPU, and the computation runs on the host\n");
  else if (cpus == 1)
    report_print(self->report, "# With no CPU to spare, only the time in which a rank waits can hide\n");
  report_fields(self->report, json_pack("{s:s, s:s, s:i}", "kernel", self->kernel->name, "kernel_device", "cpu",
                                        "cpus_per_rank", cpus));
  report_fields(self->report, settings);
  report_print(self->report, "# Times are medians of the slowest rank\n#\n#" COLUMNS, "collective", "size", "type",
               "op", "root", "kernels", "communication", "computation", "spread", "together", "exposed", "hidden",
               "#wrong");
  report_print(self->report, "#" COLUMNS, "", "(B)", "", "", "", "", "(us)", "(us)", "(us)", "(us)", "(us)", "(%)", "");
}

static void prepare(const request *request, char **operands) {
  (void)operands;
  options.series = series_from_flags(request);
  request_check_memory(request, series_memory(options.series) + kernels[options.kernel]->prepare(),
                       "-e, the kernel's sizes");
}

static void check(const request *request, int rank, int ranks) {
  (void)request;
  (void)rank;
  series_check(options.series, ranks);
}

static void run(const request *request, plait_group *world, report *report) {
  plait_group *group = series_group(options.series, world, NULL, false);
  compute self = {
      request,        world, report, kernels[options.kernel], series_workload(options.series, request, world, group, 0),
      options.repeats};
  if (request->blocking > 0)
    report_no_effect(report, "blocking", "only an asynchronous call can run beside the computation");
  for (size_t i = 0; i < LENGTH(kernels); i++)
    if (kernels[i] != self.kernel && given_flag(kernels[i]->flags))
      report_no_effect(report, given_flag(kernels[i]->flags), "it is for another --kernel");
  series_report(options.series, request, world, report);
  report_kernel(&self, built(self.kernel->create()));
  series_walk(options.series, plait_size(world), report, visit, &self);
  self.kernel->destroy();
  workload_destroy(&self.workload);
  if (group != world)
    report_direct_calls(report, group);
}

static const flag_table compute_flags = {"Flags of compute", flags, LENGTH(flags)};

const mode compute_mode = {.name = "compute",
                           .summary = "a collective beside a matrix product or an embedding lookup: the share hidden",
                           .tables = {&series_flags, &collective_flags, &compute_flags, &gemm_flags, &lookup_flags},
                           .prepare = prepare,
                           .check = check,
                           .run = run};
