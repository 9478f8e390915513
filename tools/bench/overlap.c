/* The mode that starts several collectives together, and compares each with its time alone. */
#include "bench/describe.h"
#include "bench/mode.h"
#include "bench/param_rows.h"
#include "bench/series.h"

#include <stdlib.h>
#include <string.h>

typedef struct paired {
  const collective *collective;
  size_t bytes; /* NO_SIZE unless it has its own */
} paired;

static struct {
  const series *series;
  paired *pairs;
  size_t pair_count;
  list sizes;
  list urgent; /* 0 is the main collective */
  bool separate_groups;
} options;

static void add_pair(paired pair) {
  options.pairs = grow(options.pairs, options.pair_count, sizeof pair);
  options.pairs[options.pair_count++] = pair;
}

static void read_pair(const flag *flag, const char *text) {
  char name[64];
  const char *size = strchr(text, ':');
  snprintf(name, sizeof name, "%.*s", (int)strcspn(text, ":"), text);
  paired pair = {read_collective(flag, name), NO_SIZE};
  if (size)
    read_size(&(struct flag){.name = flag->name, .target = &pair.bytes}, size + 1);
  add_pair(pair);
}

static void read_pairs(const flag *flag, const char *text) { read_items(flag, text, read_pair); }

static const flag flags[] = {
    {0, "pair", NULL, read_nothing, NULL, "choose this mode"},
    {0, "collective-pair|collectives-pair", "NAME[:SIZE]...", read_pairs, NULL,
     "the collectives that start together with the main one (allreduce)"},
    {0, "sizes-pair|ssp", "SIZES", read_sizes, &options.sizes,
     "their size: one, or one for each size of the main collective (the same as its)"},
    {0, "overlap-pair-pgs", NULL, read_switch, &options.separate_groups, "give each collective a group of its own"},
    {0, "high-priority", "NUMBERS", read_numbers, &options.urgent,
     "whose groups have high priority: 0 is the main collective, 1 the first paired one"},
};

typedef struct overlap {
  const request *request;
  plait_group *world;
  report *report;
  size_t count;
  workload *workloads;
} overlap;

/* An experiment has two tallies for each collective, and after them one for all together. */
enum { ALONE, TOGETHER, TALLIES_EACH };

static void rewrite_all(const overlap *self) {
  for (size_t i = 0; i < self->count; i++)
    workload_rewrite(&self->workloads[i]);
}

static void check_all(const overlap *self, tally *tallies) {
  require(plait_barrier(self->world, NULL));
  for (size_t i = 0; self->request->checks && i < self->count; i++)
    tallies[TALLIES_EACH * i].wrong += workload_count_wrong(&self->workloads[i]);
}

static double per_call(const overlap *self, double start) {
  return (now() - start) / (double)workload_calls(self->workloads);
}

/* All inputs are rewritten first, so that the caches hold no more of them than when they run together. */
static void run_alone(const overlap *self, tally *tallies) {
  rewrite_all(self);
  for (size_t i = 0; i < self->count; i++) {
    require(plait_barrier(self->world, NULL));
    double start = now();
    workload_start(&self->workloads[i], false);
    workload_wait(&self->workloads[i]);
    tally_add(&tallies[TALLIES_EACH * i + ALONE], per_call(self, start));
  }
  check_all(self, tallies);
}

/* A thread learns exactly when one call ends by waiting for that one. Polling or callbacks would time them all at once,
 * but take the CPU from plait's progress thread and see each end late. */
static void run_together(const overlap *self, size_t watched, tally *tallies) {
  rewrite_all(self);
  require(plait_barrier(self->world, NULL));
  double start = now(), own_start = start;
  for (size_t i = 0; i < self->count; i++) {
    own_start = i == watched ? now() : own_start;
    workload_start(&self->workloads[i], false);
  }
  workload_wait(&self->workloads[watched]);
  tally_add(&tallies[TALLIES_EACH * watched + TOGETHER], per_call(self, own_start));
  for (size_t i = 0; i < self->count; i++)
    if (i != watched)
      workload_wait(&self->workloads[i]);
  tally_add(&tallies[TALLIES_EACH * self->count], per_call(self, start));
  check_all(self, tallies);
}

static void run_iterations(void *context, size_t iterations, tally *tallies) {
  const overlap *self = context;
  for (size_t i = 0; i < TALLIES_EACH * self->count; i++)
    tallies[i].idle = !workload_is_timed(&self->workloads[i / TALLIES_EACH]);
  tallies[TALLIES_EACH * self->count].idle = self->workloads->background;
  while (iterations--) {
    run_alone(self, tallies);
    for (size_t watched = 0; watched < self->count; watched++)
      run_together(self, watched, tallies);
  }
}

#define NAME_COLUMNS "%6s  %15s  %12s" KIND_COLUMNS "  %5s  %8s"
#define TIME_COLUMNS "  %11s  %11s  %11s  %8s  %7s  %8s  %6s\n"

static void print_heading(report *report) {
  report_print(report, "#\n#" NAME_COLUMNS TIME_COLUMNS, "number", "collective", "size", "type", "op", "root", "group",
               "priority", "alone", "together", "p99", "slowdown", "alone", "together", "#wrong");
  report_print(report, "#" NAME_COLUMNS TIME_COLUMNS, "", "", "(B)", "", "", "", "", "", "(us)", "(us)", "(us)", "",
               "(GB/s)", "(GB/s)", "");
}

static void print_times(const overlap *self, size_t bytes, double alone, const measurement *together, size_t wrong) {
  report_print(self->report, "  %11.2f  %11.2f  %11.2f  %8.2f  %7.2f  %8.2f  %6s\n", alone * 1e6,
               together->seconds * 1e6, together->over_iterations.p99 * 1e6, together->seconds / alone,
               bandwidth(bytes, alone), bandwidth(bytes, together->seconds), wrong_text(self->request, wrong));
}

static json_t *report_collective(const overlap *self, size_t index, const measurement *times) {
  const workload *workload = &self->workloads[index];
  size_t group = options.separate_groups ? index : 0;
  bool urgent = list_holds(&options.urgent, index);
  report_print(self->report, " %6zu  %15s  %12zu", index, workload->point.collective->name, workload->bytes);
  print_kind(self->report, &workload->point);
  report_print(self->report, "  %5zu  %8s", group, urgent ? "high" : "normal");
  print_times(self, workload->bytes, times[ALONE].seconds, &times[TOGETHER], times->wrong);
  return merge_json(
      merge_json(built(json_pack("{s:I}", "index", (json_int_t)index)), workload_json(workload)),
      json_pack("{s:I, s:b, s:o, s:o, s:f, s:o}", "group", (json_int_t)group, "high_priority", urgent, "alone",
                speed_json(workload, &times[ALONE]), "together", speed_json(workload, &times[TOGETHER]), "slowdown",
                times[TOGETHER].seconds / times[ALONE].seconds, "wrong", report_wrong(self->report, times->wrong)));
}

/* The main collective's fields, with the reduction and root that any of them has. */
static json_t *shared_json(const overlap *self) {
  const point *point = &self->workloads->point;
  const co_runners *co_runners = &options.series->co_runners;
  return merge_json(workload_json(self->workloads),
                    json_pack("{s:s*, s:o*}", "op", co_runners->op ? plait_op_name(point->op) : NULL, "root",
                              co_runners->root ? json_integer(point->routes.root) : NULL));
}

static void report_point(const overlap *self, const measurement *times) {
  const measurement *together = &times[TALLIES_EACH * self->count];
  json_t *collectives = built(json_array());
  double alone = 0;
  size_t bytes = 0, wrong = 0;
  for (size_t i = 0; i < self->count; i++) {
    append_json(collectives, report_collective(self, i, &times[TALLIES_EACH * i]));
    alone += times[TALLIES_EACH * i + ALONE].seconds;
    wrong += times[TALLIES_EACH * i].wrong;
    bytes += self->workloads[i].bytes;
  }
  report_print(self->report, " %6s  %15s  %12zu" KIND_COLUMNS "  %5s  %8s", "all", "-", bytes,
               plait_dtype_name(self->workloads->point.dtype), "-", "-", "-", "-");
  print_times(self, bytes, alone, together, wrong);
  param_collectives(self->report, self->workloads, self->count, together);
  report_row(self->report, merge_json(shared_json(self),
                                      json_pack("{s:I, s:f, s:o, s:f, s:o}", "bytes", (json_int_t)bytes, "sum_alone_us",
                                                alone * 1e6, "together", measurement_json(together), "ratio",
                                                together->seconds / alone, "collectives", collectives)));
}

static size_t pair_bytes(const paired *pair, size_t size_index, size_t main_bytes) {
  if (pair->bytes != NO_SIZE)
    return pair->bytes;
  return options.sizes.count ? options.sizes.items[size_index % options.sizes.count] : main_bytes;
}

static void visit(void *context, const point *first, size_t size_index) {
  overlap *self = context;
  workload_shape(self->workloads, first, false);
  point other = *first;
  other.routes.in_split = other.routes.out_split = (list){0};
  for (size_t i = 1; i < self->count; i++) {
    other.collective = options.pairs[i - 1].collective;
    other.bytes = pair_bytes(&options.pairs[i - 1], size_index, first->bytes ? first->bytes : self->workloads->bytes);
    workload_shape(&self->workloads[i], &other, false);
  }
  size_t tally_count = TALLIES_EACH * self->count + 1;
  measurement *times = allocate(tally_count, sizeof *times);
  measure(&(experiment){self->world, run_iterations, self, tally_count, .statistic = options.series->statistic},
          self->request, times);
  report_point(self, times);
  free(times);
}

static double pair_memory(const paired *pair) {
  sizes own = options.series->sizes;
  size_t bytes = pair->bytes;
  if (bytes != NO_SIZE || options.sizes.count)
    own.listed = bytes != NO_SIZE ? (list){&bytes, 1} : options.sizes;
  return series_memory_of(options.series, pair->collective, (double)sizes_largest(&own));
}

static co_runners paired_co_runners(void) {
  co_runners self = {0};
  for (const paired *pair = options.pairs; pair < options.pairs + options.pair_count; pair++) {
    bool needs_size = pair->bytes == NO_SIZE && !pair->collective->no_data;
    self.op |= pair->collective->reduces;
    self.root |= collective_has_root(pair->collective);
    self.size |= needs_size && !options.sizes.count;
    self.size_index |= needs_size && options.sizes.count > 1;
  }
  return self;
}

static void prepare(const request *request, char **operands) {
  (void)operands;
  options.series = series_from_flags(request);
  if (!options.pair_count)
    add_pair((paired){collective_named("allreduce"), NO_SIZE});
  series_set_co_runners(paired_co_runners());
  size_t steps = sizes_count(&options.series->sizes);
  if (options.sizes.count > 1 && options.sizes.count != steps)
    refuse("--sizes-pair has %zu sizes and the main collective %zu: give one, or one for each of those. A paired "
           "collective gets a size of its own as in \"--collective-pair allgather:1M\"",
           options.sizes.count, steps);
  if (options.urgent.count && !options.separate_groups)
    refuse("priority belongs to a group, whose calls keep their order: give --overlap-pair-pgs with --high-priority");
  for (size_t i = 0; i < options.urgent.count; i++)
    if (options.urgent.items[i] > options.pair_count)
      refuse("--high-priority cannot hold %zu: the collectives are numbered from 0, the main one, to %zu",
             options.urgent.items[i], options.pair_count);
  double bytes = series_memory(options.series);
  for (size_t i = 0; i < options.pair_count; i++)
    bytes += pair_memory(&options.pairs[i]);
  request_check_memory(request, bytes, "-e, --sizes-pair, the number of collectives");
}

static void check(const request *request, int rank, int ranks) {
  (void)request;
  (void)rank;
  series_check(options.series, ranks);
  for (size_t i = 0; i < options.pair_count; i++)
    series_check_collective(options.series, options.pairs[i].collective, ranks);
}

static void run(const request *request, plait_group *world, report *report) {
  overlap self = {request, world, report, options.pair_count + 1, allocate(options.pair_count + 1, sizeof(workload))};
  size_t groups = options.separate_groups ? self.count : 1;
  for (size_t i = 0; i < self.count; i++) {
    char name[32];
    snprintf(name, sizeof name, "overlap %zu", i);
    plait_group *group =
        i < groups ? series_group(options.series, world, name, list_holds(&options.urgent, i)) : self.workloads->group;
    self.workloads[i] = series_workload(options.series, request, world, group, i);
    place_separate(&self.workloads[i].place);
  }
  if (request->blocking > 0)
    report_no_effect(report, "blocking", "only asynchronous calls can overlap");
  series_report(options.series, request, world, report);
  report_fields(report, json_pack("{s:I}", "groups", (json_int_t)groups));
  report_print(report,
               "# %zu collectives on %zu %s; \"all\" sets the time until all have ended against the sum alone\n",
               self.count, groups, groups == 1 ? "group" : "groups");
  print_heading(report);
  series_walk(options.series, plait_size(world), report, visit, &self);
  for (size_t i = 0; i < self.count; i++) {
    if (i < groups)
      report_direct_calls(report, self.workloads[i].group);
    workload_destroy(&self.workloads[i]);
  }
  free(self.workloads);
}

static const flag_table overlap_flags = {"Flags of overlap", flags, LENGTH(flags)};

const mode overlap_mode = {.name = "overlap",
                           .summary = "collectives that start together, against their times alone",
                           .tables = {&series_flags, &collective_flags, &overlap_flags},
                           .prepare = prepare,
                           .check = check,
                           .run = run};
