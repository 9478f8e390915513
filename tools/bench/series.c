/* The flags that choose the points, their checks, and the walk through them. */
#include "bench/series.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

/* The elements that share a scale in the 8-bit wire formats. */
enum { SCALE_BLOCK = 128 };

static series given = {.sizes = SIZES_INIT,
                       .dtypes = 1U << PLAIT_F32,
                       .ops = 1U << PLAIT_SUM,
                       .batches = 1,
                       .fused = 1,
                       .statistic = TIME_MEAN};

static int multi_comms = 1, scale_block = SCALE_BLOCK;
static size_t quant_threshold;

const collective *read_collective(const flag *flag, const char *word) {
  const collective *collective = collective_named(word);
  char reason[512];
  snprintf(reason, sizeof reason, "the collectives are %s", collective_names());
  if (!collective)
    refuse_value(flag, word, reason);
  return collective;
}

void series_add(const collective *collective, const char *as_typed) {
  struct collective added = *collective;
  sscanf(as_typed, "%31s", added.as_typed);
  for (size_t i = 0; i < given.collective_count; i++)
    if (same_word(given.collectives[i].as_typed, added.as_typed))
      return;
  given.collectives = grow(given.collectives, given.collective_count, sizeof added);
  given.collectives[given.collective_count++] = added;
}

static void add_collective(const flag *flag, const char *word) { series_add(read_collective(flag, word), word); }

static void read_collectives(const flag *flag, const char *text) { read_items(flag, text, add_collective); }

static void read_root(const flag *flag, const char *text) {
  if (same_word(text, "all") || !strcmp(text, "-1"))
    *(int *)flag->target = EVERY_ROOT;
  else
    read_natural(flag, text);
}

static void read_wire_format(const flag *flag, const char *text) {
  given.wire_format = (plait_wire_format)choice_of(flag, text);
}

static void read_bitwidth(const flag *flag, const char *text) {
  static const plait_wire_format formats[] = {PLAIT_WIRE_EXACT, PLAIT_WIRE_F16, PLAIT_WIRE_INT8};
  if (same_word(text, "4") || same_word(text, "2"))
    refuse_value(flag, text, "no wire format has fewer than 8 bits");
  given.wire_format = formats[choice_of(flag, text)];
}

static const flag of_series[] = {
    {'b', "minbytes|b|begin-size", "SIZE", read_size, &given.sizes.first, "first size (8)"},
    {'e', "maxbytes|e|end-size", "SIZE", read_size, &given.sizes.last, "last size (128M)"},
    {'f', "stepfactor|f|step-factor", "N", read_positive, &given.sizes.factor, "multiply the size by N (2)"},
    {'i', "stepbytes", "SIZE", read_size, &given.sizes.step, "add this to the size instead, unless -f is above 1"},
    {0, "sb|step-bytes", "SIZE", read_size, &given.sizes.forced_step, "add this to the size instead, unless it is 0"},
    {0, "sizes|ss", "SIZES", read_sizes, &given.sizes.listed, "a comma list of sizes, in place of the range"},
    {'d', "datatype|data-types|data-type|dtype", "TYPES", read_dtypes, &given.dtypes,
     "a comma list of types, or all (float32)"},
    {'r', "root", "RANK|all", read_root, &given.routes.root, "the root, where there is one (0)"},
    {'u', "unalign", "N", read_natural, &given.unaligned,
     "start each buffer N elements past a multiple of 64 bytes (0)"},
    {0, "src-ranks", "RANKS", read_numbers, &given.routes.sources, "who sends in incast and pt2pt, as in 1,4:7"},
    {0, "dst-ranks", "RANKS", read_numbers, &given.routes.destinations, "who receives in multicast and pt2pt"},
};

static const flag of_collectives[] = {
    {0, "collective|collectives", "NAMES", read_collectives, NULL, "a comma list of collectives (allreduce)"},
    {'o', "op", "OPS", read_ops, &given.ops, "a comma list of reductions, or all (sum)"},
    {0, "in-split|i", "COUNTS", read_numbers, &given.routes.in_split,
     "the elements in each block of an uneven collective's input"},
    {0, "out-split|o", "COUNTS", read_numbers, &given.routes.out_split, "the same of its output"},
    {0, "include-0B", NULL, read_switch, &given.routes.has_empty_block,
     "in an all-to-all, send nothing to the next rank"},
    {0, "multi-comms", "K", read_positive, &multi_comms, "rank r joins group r mod K, and all groups run at once (1)"},
    {'m', "agg_iters", "N", read_positive, &given.fused, "calls that are made as one batch (1)"},
    {0, "num-coll|num-coll-per-iteration", "N", read_positive, &given.batches, "calls or batches in an iteration (1)"},
    {'a', "average", "0|1|2|3", read_choice, &given.statistic,
     "report rank 0's time, or the ranks' mean, minimum or maximum (1)"},
    {0, "wire-format", "exact|bfloat16|float16|fp8|int8", read_wire_format, NULL,
     "the form in which floats cross between hosts (exact)"},
    {0, "bitwidth", "32|16|8", read_bitwidth, NULL, "the wire format exact, float16 or int8"},
    {0, "quant-threshold", "SIZE", read_size, &quant_threshold, "with a wire format, no size may be below this"},
    {0, "quant-a2a-embedding-dim", "N", read_positive, &scale_block, "with an 8-bit wire format, only 128"},
};

const flag_table series_flags = {"Flags of sweep, overlap, compute and pt2pt", of_series, LENGTH(of_series)};
const flag_table collective_flags = {"Flags of sweep, overlap and compute", of_collectives, LENGTH(of_collectives)};

static bool has_split(const series *self) { return self->routes.in_split.count || self->routes.out_split.count; }

static void check_splits(const series *self) {
  bool used = false;
  for (size_t i = 0; i < self->collective_count; i++) {
    const collective *collective = &self->collectives[i];
    used |= collective->uneven;
    if (collective->uneven && self->routes.in_split.count && !(collective->in & PER_RANK))
      refuse("%s has the blocks in its output: give --out-split, not --in-split", collective->name);
    if (collective->uneven && self->routes.out_split.count && !(collective->out & PER_RANK))
      refuse("%s has the blocks in its input: give --in-split, not --out-split", collective->name);
  }
  if (has_split(self) && !used)
    refuse("--in-split and --out-split are for the uneven collectives, such as alltoallv");
}

void series_set_co_runners(co_runners co_runners) { given.co_runners = co_runners; }

const routes *series_routes(void) { return &given.routes; }

static void choose_groups(series *self, const nccl_variables *variables) {
  if (variables->split_variable && multi_comms > 1)
    refuse("--multi-comms and %s both make groups: give one of them", variables->split_variable);
  self->groups = variables->split_variable ? variables->split : (grouping){'%', (unsigned)multi_comms, 1};
}

static void choose_blocks_of_alltoall(series *self, const request *request) {
  const collective *even = collective_named("alltoall"), *uneven = collective_named("alltoallv");
  double spread = request->variables.spread;
  self->routes.spread = spread >= 0 ? spread : request->dialect.tool == DIALECT_NCCL_TESTS;
  if (self->routes.has_empty_block && has_split(self))
    refuse("--include-0B and a split both give the blocks' lengths: put a 0 into the split instead");
  for (collective *each = self->collectives; each < self->collectives + self->collective_count; each++) {
    if (each->name == uneven->name && request->variables.alltoallv_refusal)
      refuse("%s", request->variables.alltoallv_refusal);
    if (each->name == even->name && self->routes.has_empty_block) {
      collective replacement = *uneven;
      memcpy(replacement.as_typed, each->as_typed, sizeof each->as_typed);
      *each = replacement;
    }
  }
}

static void check_wire_format(const series *self) {
  size_t smallest = sizes_at(&self->sizes, 0);
  for (size_t i = 0; i < self->sizes.listed.count; i++)
    smallest = MIN(smallest, self->sizes.listed.items[i]);
  if (self->wire_format != PLAIT_WIRE_EXACT && quant_threshold > smallest)
    refuse("--quant-threshold cannot be above a size, since a wire format is for all of a group's calls: run the sizes "
           "below %zu bytes without the format",
           quant_threshold);
  if ((self->wire_format == PLAIT_WIRE_INT8 || self->wire_format == PLAIT_WIRE_FP8) && scale_block != SCALE_BLOCK)
    refuse("--quant-a2a-embedding-dim cannot be %d: the 8-bit wire formats have a scale for every %d elements",
           scale_block, SCALE_BLOCK);
}

const series *series_from_flags(const request *request) {
  if (!given.collective_count)
    series_add(collective_at(0), "all_reduce");
  sizes_apply_defaults(&given.sizes, &request->dialect);
  check_splits(&given);
  check_wire_format(&given);
  choose_groups(&given, &request->variables);
  choose_blocks_of_alltoall(&given, request);
  return &given;
}

void series_use_one_group(void) { given.groups = (grouping){'%', 1, 1}; }

static bool selects(const series *self, const collective *collective, plait_dtype dtype, int op) {
  return self->dtypes >> dtype & 1 && self->ops >> op & 1 && plait_op_supports(op_at(op), dtype) &&
         !(collective->scan && op_at(op) == PLAIT_AVG);
}

static void check_reductions(const series *self, const collective *collective) {
  for (plait_dtype dtype = 0; plait_dtype_size(dtype); dtype++)
    for (int op = 0; op_at(op) != NO_OP; op++)
      if (selects(self, collective, dtype, op))
        return;
  refuse("%s is not defined for %s in %s; \"-o all\" runs the reductions that are",
         plait_op_name(op_at(ffs((int)self->ops) - 1)), plait_dtype_name((plait_dtype)(ffs((int)self->dtypes) - 1)),
         collective->name);
}

static bool has_root(const series *self, const collective *collective, int root) {
  if (self->routes.root != EVERY_ROOT)
    return root == self->routes.root;
  return collective_has_root(collective) || root == 0;
}

void series_check_collective(const series *self, const collective *collective, int ranks) {
  group_sizes sizes = grouping_sizes(&self->groups, ranks);
  int members = sizes.smallest;
  if (collective->reduces)
    check_reductions(self, collective);
  if (collective->is_hypercube && !sizes.are_powers_of_two)
    refuse("hypercube needs 1, 2, 4, 8 or another power of two of ranks in each group");
  if (!collective_has_root(collective))
    return;
  if (self->routes.root >= members)
    refuse("-r/--root cannot be %d: give a rank from 0 to %d, or all", self->routes.root, members - 1);
  routes routes = self->routes;
  for (routes.root = 0; collective->sends && routes.root < members; routes.root++)
    if (has_root(self, collective, routes.root) && !collective_messages_at_root(collective, &routes, members))
      refuse("%s needs a rank besides its root, which is rank %d", collective->name, routes.root);
}

static void check_ranks(const char *name, const list *ranks, int members) {
  for (size_t i = 0; i < ranks->count; i++)
    if (ranks->items[i] >= (size_t)members)
      refuse("%s cannot hold %zu: give ranks from 0 to %d", name, ranks->items[i], members - 1);
}

static void check_split(const series *self, const char *name, const list *split, int ranks) {
  group_sizes sizes = grouping_sizes(&self->groups, ranks);
  if (split->count && (split->count != (size_t)sizes.smallest || sizes.smallest != sizes.largest))
    refuse("%s has %zu counts, and needs one for each rank of a group; %d ranks make %d %s here", name, split->count,
           ranks, sizes.count, sizes.count == 1 ? "group" : "groups");
}

void series_check(const series *self, int ranks) {
  int members = grouping_sizes(&self->groups, ranks).smallest;
  if (multi_comms > ranks)
    refuse("--multi-comms cannot be %d: give from 1 to %d, so that each group has a rank", multi_comms, ranks);
  check_ranks("--src-ranks", &self->routes.sources, members);
  check_ranks("--dst-ranks", &self->routes.destinations, members);
  check_split(self, "--in-split", &self->routes.in_split, ranks);
  check_split(self, "--out-split", &self->routes.out_split, ranks);
  for (size_t i = 0; i < self->collective_count; i++)
    series_check_collective(self, &self->collectives[i], ranks);
}

static bool follows_sizes(const series *self, const collective *collective) {
  return !collective->no_data && !(collective->uneven && has_split(self));
}

static double split_bytes(const series *self) {
  const list *split = self->routes.in_split.count ? &self->routes.in_split : &self->routes.out_split;
  double elements = 0;
  size_t widest = 0;
  for (size_t i = 0; i < split->count; i++)
    elements += (double)split->items[i];
  for (plait_dtype dtype = 0; plait_dtype_size(dtype); dtype++)
    widest = MAX(widest, self->dtypes >> dtype & 1 ? plait_dtype_size(dtype) : 0);
  return elements * (double)widest;
}

/* The root of an incast needs as much as all the others together. */
double series_memory_of(const series *self, const collective *collective, double bytes) {
  int buffers = collective->sends && collective->out & ROOT_ONLY ? 4 : 2;
  return buffers * ((collective->no_data ? 0 : bytes) + PLACE_ALIGNMENT + 16.0 * self->unaligned) * self->batches *
         self->fused;
}

double series_memory(const series *self) {
  double most = 0;
  for (size_t i = 0; i < self->collective_count; i++) {
    const collective *collective = &self->collectives[i];
    double bytes = follows_sizes(self, collective) ? (double)sizes_largest(&self->sizes) : split_bytes(self);
    most = MAX(most, series_memory_of(self, collective, bytes));
  }
  return most;
}

plait_group *series_group(const series *self, plait_group *world, const char *name, bool high_priority) {
  if (grouping_sizes(&self->groups, plait_size(world)).count == 1 && !name && self->wire_format == PLAIT_WIRE_EXACT)
    return world;
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.name = name;
  options.high_priority = high_priority;
  options.wire_format = self->wire_format;
  plait_group *group;
  require(plait_group_split(world, grouping_number(&self->groups, plait_rank(world)), 0, &options, &group));
  return group;
}

/* A row's size and bus factor are those of rank 0's group, which is a largest one. Smaller ones do less work. */
workload series_workload(const series *self, const request *request, plait_group *world, plait_group *group,
                         size_t number) {
  workload made = workload_create(request, group, plait_rank(world));
  made.seed = number * (size_t)plait_size(world) + (size_t)grouping_number(&self->groups, plait_rank(world));
  made.background = plait_size(group) < grouping_sizes(&self->groups, plait_size(world)).largest;
  return made;
}

typedef struct walk {
  const series *series;
  int members; /* of the smallest group */
  report *report;
  point_visitor *visit; /* NULL only counts */
  void *context;
  size_t done, total;
} walk;

static void walk_sizes(walk *walk, point *point) {
  const co_runners *co_runners = &walk->series->co_runners;
  bool sized = follows_sizes(walk->series, point->collective) || co_runners->size_index ||
               (co_runners->size && point->collective->no_data);
  size_t count = sized ? sizes_count(&walk->series->sizes) : 1;
  for (size_t i = 0; walk->visit && i < count; i++) {
    point->bytes = sized ? sizes_at(&walk->series->sizes, i) : 0;
    report_progress(walk->report, walk->done + i, walk->total, sized ? "%s of %s, %zu B" : "%s of %s",
                    point->collective->name, plait_dtype_name(point->dtype), point->bytes);
    walk->visit(walk->context, point, i);
  }
  walk->done += count;
}

static void walk_roots(walk *walk, point *point) {
  const series *self = walk->series;
  bool every = self->routes.root == EVERY_ROOT;
  bool rooted = collective_has_root(point->collective) || self->co_runners.root;
  for (int root = 0; root < (every && rooted ? walk->members : 1); root++) {
    point->routes.root = every ? root : self->routes.root;
    walk_sizes(walk, point);
  }
}

static void walk_reductions(walk *walk, point *point) {
  bool reduces = point->collective->reduces || walk->series->co_runners.op;
  for (int op = 0; op_at(op) != NO_OP; op++)
    if (reduces ? selects(walk->series, point->collective, point->dtype, op) : op == 0) {
      point->op = op_at(op);
      walk_roots(walk, point);
    }
}

static void walk_collectives(walk *walk) {
  const series *self = walk->series;
  point point = {.routes = self->routes, .unaligned = self->unaligned, .batches = self->batches, .fused = self->fused};
  for (size_t i = 0; i < self->collective_count; i++) {
    point.collective = &self->collectives[i];
    for (point.dtype = 0; plait_dtype_size(point.dtype); point.dtype++)
      if (self->dtypes >> point.dtype & 1)
        walk_reductions(walk, &point);
  }
}

void series_walk(const series *self, int ranks, report *report, point_visitor *visit, void *context) {
  walk counting = {.series = self, .members = grouping_sizes(&self->groups, ranks).smallest};
  walk_collectives(&counting);
  walk_collectives(&(walk){self, counting.members, report, visit, context, .total = counting.done});
}

static json_t *split_json(const list *split) {
  json_t *counts = built(json_array());
  for (size_t i = 0; i < split->count; i++)
    append_json(counts, json_integer((json_int_t)split->items[i]));
  return counts;
}

void series_report(const series *self, const request *request, const plait_group *world, report *report) {
  const char *variable = request->variables.split_variable;
  int groups = grouping_sizes(&self->groups, plait_size(world)).count;
  report_print(report, "# agg iters: %d  num coll: %d  multi comms: %d  time over ranks: %s%s\n", self->fused,
               self->batches, groups, statistic_name(self->statistic), request->checks ? "" : "  unchecked");
  if (variable)
    report_print(report, "# Groups: %s=%s; a row is of one group of %d\n", variable, getenv(variable),
                 grouping_sizes(&self->groups, plait_size(world)).largest);
  if (self->wire_format != PLAIT_WIRE_EXACT && !spans_hosts(world))
    report_no_effect(report, "wire-format or --bitwidth",
                     "floats are converted only between hosts, and there is one; --hosts pretends more");
  if (self->wire_format != PLAIT_WIRE_EXACT)
    report_print(report, "# Wire format: %s between hosts; sizes and bandwidths count the buffers' bytes\n",
                 plait_wire_format_name(self->wire_format));
  report_fields(report,
                json_pack("{s:i, s:i, s:i, s:s, s:o, s:o, s:s}", "agg_iters", self->fused, "num_coll", self->batches,
                          "multi_comms", groups, "time_over_ranks", statistic_name(self->statistic), "in_split",
                          split_json(&self->routes.in_split), "out_split", split_json(&self->routes.out_split),
                          "wire_format", plait_wire_format_name(self->wire_format)));
  report_fields(report,
                json_pack("{s:s?, s:i, s:b, s:f}", "split", variable ? getenv(variable) : NULL, "unalign",
                          self->unaligned, "include_0B", self->routes.has_empty_block, "spread", self->routes.spread));
}
