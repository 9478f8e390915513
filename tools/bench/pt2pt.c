/* The mode that times messages: between pairs of ranks, to one rank and from one. */
#include "bench/describe.h"
#include "bench/mode.h"
#include "bench/param_rows.h"
#include "bench/series.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_WINDOW_BYTES = 64 << 20 };
enum { ONE_TO_ONE, PAIRWISE };

static bool forward(const routes *routes, int ranks, int from, int to) {
  (void)ranks;
  for (size_t i = 0; i < routes->sources.count; i++)
    if (routes->sources.items[i] == (size_t)from)
      return routes->destinations.items[i] == (size_t)to;
  return false;
}

static bool backward(const routes *routes, int ranks, int to, int from) { return forward(routes, ranks, from, to); }

static bool both_ways(const routes *routes, int ranks, int from, int to) {
  return forward(routes, ranks, from, to) || backward(routes, ranks, from, to);
}

enum { PING, PINGPONG, ONEWAY, TWOWAY, PAIR_PATTERNS };

static const collective pair_patterns[] = {
    [PING] = {"ping", start_messages, .sends = forward},
    [PINGPONG] = {"pingpong", start_messages, .sends = forward},
    [ONEWAY] = {"oneway", start_messages, .sends = forward},
    [TWOWAY] = {"twoway", start_messages, .sends = both_ways},
};
static const collective pong = {"pong", start_messages, .sends = backward};
static const char *const root_patterns[] = {"incast", "multicast"};

static const collective *pattern_at(size_t index) {
  if (index < PAIR_PATTERNS)
    return &pair_patterns[index];
  return index - PAIR_PATTERNS < LENGTH(root_patterns) ? collective_named(root_patterns[index - PAIR_PATTERNS]) : NULL;
}

static const char *pattern_name_at(int index) {
  return pattern_at((size_t)index) ? pattern_at((size_t)index)->name : NULL;
}

static void select_pattern(const flag *flag, const char *word) { select_named(flag, word, pattern_name_at); }

static void read_patterns(const flag *flag, const char *text) { read_items(flag, text, select_pattern); }

static struct {
  const series *series;
  selection patterns;
  bool has_param_rows; /* which need exactly the four patterns of pairs */
  int pairing;
  int window;
  routes pairs; /* each source with the destination in the same place */
} options = {.pairing = NOT_GIVEN, .window = 100};

static const flag flags[] = {
    {0, "patterns", "NAMES", read_patterns, &options.patterns,
     "a comma list of ping, pingpong, oneway, twoway, incast and multicast"},
    {0, "pt2pt", "one2one|pairwise", read_choice, &options.pairing,
     "one pair (0 to 1), or several at once (the lower half of the ranks to the upper)"},
    {0, "window", "N", read_positive, &options.window,
     "messages in flight for a bandwidth, up to 64 MiB of them (100)"},
};

typedef struct pt2pt {
  const request *request;
  plait_group *world;
  report *report;
  workload legs[2]; /* the second answers the first */
  size_t leg_count;
  /* A row of PARAM's has all four patterns of a type and size, which are measured one pattern after another. */
  param_messages *rows;
  size_t visits[PAIR_PATTERNS];
} pt2pt;

static void run_iterations(void *context, size_t iterations, tally *tally) {
  pt2pt *self = context;
  tally->idle = !workload_is_timed(self->legs);
  while (iterations--) {
    for (size_t i = 0; i < self->leg_count; i++)
      workload_rewrite(&self->legs[i]);
    require(plait_barrier(self->world, NULL));
    double start = now();
    for (size_t i = 0; i < self->leg_count; i++) {
      workload_start(&self->legs[i], self->request->blocking);
      workload_wait(&self->legs[i]);
    }
    tally_add(tally, (now() - start) / (double)workload_calls(self->legs));
    require(plait_barrier(self->world, NULL));
    for (size_t i = 0; self->request->checks && i < self->leg_count; i++)
      tally->wrong += workload_count_wrong(&self->legs[i]);
  }
}

static bool is(const point *point, int pattern) { return point->collective->name == pair_patterns[pattern].name; }

/* On all ranks, for one step of the window. */
static size_t count_messages(const point *point, int ranks) {
  if (collective_has_root(point->collective))
    return (size_t)collective_messages_at_root(point->collective, &point->routes, ranks);
  return options.pairs.sources.count * (is(point, PINGPONG) || is(point, TWOWAY) ? 2 : 1);
}

#define COLUMNS "%10s  %12s  %12s  %11s  %6s  %6s  %10s  %10s  %10s  %9s  %6s\n"

static void report_point(const pt2pt *self, size_t messages, const measurement *time) {
  const workload *workload = self->legs;
  const point *point = &workload->point;
  bool has_root = collective_has_root(point->collective);
  size_t bytes = messages * workload->bytes;
  report_print(self->report, " %10s  %12zu  %12zu  %11s  %6d  %6d  %10.2f  %10.2f  %10.2f  %9.2f  %6s\n",
               point->collective->name, workload->bytes, workload->layout.count, plait_dtype_name(point->dtype),
               has_root ? point->routes.root : -1, point->fused, time->seconds * 1e6, time->over_iterations.p50 * 1e6,
               time->over_iterations.p99 * 1e6, bandwidth(bytes, time->seconds),
               wrong_text(self->request, time->wrong));
  json_t *row = built(json_pack(
      "{s:s, s:I, s:I, s:s, s:o?, s:i, s:I}", "pattern", point->collective->name, "size", (json_int_t)workload->bytes,
      "count", (json_int_t)workload->layout.count, "type", plait_dtype_name(point->dtype), "root",
      has_root ? json_integer(point->routes.root) : NULL, "window", point->fused, "bytes", (json_int_t)bytes));
  report_row(self->report, merge_json(merge_json(row, measurement_json(time)),
                                      json_pack("{s:f, s:o}", "bandwidth", bandwidth(bytes, time->seconds), "wrong",
                                                report_wrong(self->report, time->wrong))));
}

static void add_to_param_row(pt2pt *self, const measurement *time) {
  const point *point = &self->legs->point;
  if (is(point, PING)) {
    self->rows = grow(self->rows, self->visits[PING], sizeof *self->rows);
    self->rows[self->visits[PING]++].ping = time->interpolated;
  } else if (is(point, PINGPONG)) {
    self->rows[self->visits[PINGPONG]++].pingpong = time->interpolated;
  } else if (is(point, ONEWAY)) {
    self->rows[self->visits[ONEWAY]++].oneway = time->seconds;
  } else {
    param_messages *row = &self->rows[self->visits[TWOWAY]++];
    row->twoway = time->seconds;
    param_pt2pt(self->report, self->legs, options.pairs.sources.count, row);
  }
}

static void visit(void *context, const point *given, size_t size_index) {
  (void)size_index;
  pt2pt *self = context;
  point point = *given;
  bool has_root = collective_has_root(point.collective);
  if (!has_root)
    point.routes = options.pairs;
  size_t messages = count_messages(&point, plait_size(self->world));
  size_t step_bytes = MAX(point.bytes, PLACE_ALIGNMENT) * (has_root ? messages : 1);
  if (!is(&point, PING) && !is(&point, PINGPONG))
    point.fused = (int)MIN((size_t)options.window, MAX(MOST_WINDOW_BYTES / step_bytes, 1));
  self->leg_count = is(&point, PINGPONG) ? 2 : 1;
  for (size_t i = 0; i < self->leg_count; i++, point.collective = &pong)
    workload_shape(&self->legs[i], &point, false);
  measurement time;
  measure(&(experiment){self->world, run_iterations, self, 1, .statistic = TIME_MAXIMUM}, self->request, &time);
  report_point(self, messages, &time);
  if (options.has_param_rows)
    add_to_param_row(self, &time);
}

static void prepare(const request *request, char **operands) {
  (void)operands;
  const routes *given = series_routes();
  bool names_pairs = options.pairing != NOT_GIVEN || given->sources.count || given->destinations.count;
  options.has_param_rows = request->dialect.tool == DIALECT_PARAM && names_pairs && !options.patterns;
  if (!options.patterns)
    options.patterns = names_pairs ? (1U << PAIR_PATTERNS) - 1 : ~0U;
  for (size_t i = 0; pattern_at(i); i++)
    if (options.patterns >> i & 1)
      series_add(pattern_at(i), pattern_at(i)->name);
  options.series = series_from_flags(request);
  series_use_one_group();
  request_check_memory(request, 2 * series_memory(options.series), "-e");
}

static list choose_ends(const list *given, size_t first, size_t count) {
  list ends = {0};
  for (size_t i = 0; i < (given->count ? given->count : count); i++)
    list_append(&ends, given->count ? given->items[i] : first + i);
  return ends;
}

static void choose_pairs(int ranks) {
  size_t count = options.pairing == PAIRWISE ? (size_t)ranks / 2 : 1;
  const routes *given = &options.series->routes;
  list sources = options.pairs.sources = choose_ends(&given->sources, 0, count);
  list destinations = options.pairs.destinations = choose_ends(&given->destinations, count, count);
  if (sources.count != destinations.count)
    refuse("there are %zu sources and %zu destinations: give equally many in --src-ranks and --dst-ranks",
           sources.count, destinations.count);
  if (options.pairing == ONE_TO_ONE && sources.count > 1)
    refuse("one2one has one source and one destination: for more, give --pt2pt pairwise");
  for (size_t i = 0; i < 2 * sources.count; i++) {
    size_t rank = (i % 2 ? destinations : sources).items[i / 2];
    if (list_holds(&(list){sources.items, (i + 1) / 2}, rank) || list_holds(&(list){destinations.items, i / 2}, rank))
      refuse("rank %zu is among the sources and destinations twice: name each rank once in --src-ranks and --dst-ranks",
             rank);
  }
}

static void check(const request *request, int rank, int ranks) {
  (void)request;
  (void)rank;
  if (ranks < 2)
    refuse("pt2pt needs two ranks or more: give --ranks, or start it with a launcher");
  series_check(options.series, ranks);
  if (options.patterns % (1U << PAIR_PATTERNS))
    choose_pairs(ranks);
}

static void run(const request *request, plait_group *world, report *report) {
  report_use_param_rows(report, options.has_param_rows);
  pt2pt self = {request, world, report, .leg_count = 0};
  for (size_t i = 0; i < LENGTH(self.legs); i++)
    self.legs[i] = series_workload(options.series, request, world, world, i);
  json_t *pairs = built(json_array());
  for (size_t i = 0; i < options.pairs.sources.count; i++)
    append_json(pairs, json_pack("[I, I]", (json_int_t)options.pairs.sources.items[i],
                                 (json_int_t)options.pairs.destinations.items[i]));
  report_fields(report, json_pack("{s:b, s:o}", "blocking", request->blocking, "pairs", pairs));
  report_print(report,
               "# pairs: %zu  calls: %s\n# The time is the slowest rank's for one message, or one round trip; the "
               "bandwidth counts all ranks' messages\n#\n",
               options.pairs.sources.count, request->blocking ? "blocking" : "asynchronous");
  report_print(report, "#" COLUMNS, "pattern", "size", "count", "type", "root", "window", "time", "p50", "p99",
               "bandwidth", "#wrong");
  report_print(report, "#" COLUMNS, "", "(B)", "(elements)", "", "", "", "(us)", "(us)", "(us)", "(GB/s)", "");
  series_walk(options.series, plait_size(world), report, visit, &self);
  for (size_t i = 0; i < LENGTH(self.legs); i++)
    workload_destroy(&self.legs[i]);
  free(self.rows);
}

static const flag_table pt2pt_flags = {"Flags of pt2pt", flags, LENGTH(flags)};

const mode pt2pt_mode = {.name = "pt2pt",
                         .summary = "messages: ping, ping-pong, one-way and two-way bandwidth, incast and multicast",
                         .tables = {&series_flags, &pt2pt_flags},
                         .prepare = prepare,
                         .check = check,
                         .run = run};
