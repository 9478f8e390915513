/* The mode that times training steps of sharded embedding tables, and shows each rank's load and memory. */
#include "bench/collective.h"
#include "bench/embedding/checkpoint.h"
#include "bench/embedding/verify.h"
#include "bench/measure.h"
#include "bench/mode.h"
#include "bench/names.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_STEPS = 20, MOST_TABLES = 1 << 16, MOST_WIDTH = 1 << 16, MOST_EXPONENT = 10, LONGEST_DENSE = 3600 };

#define NAME(constant, value, name) [constant] = (name),
static const char *const combiner_names[] = {PLAIT_COMBINERS(NAME)};
static const char *const sharding_names[] = {PLAIT_SHARDINGS(NAME)};
static const char *const optimizer_names[] = {PLAIT_OPTIMIZERS(NAME)};
#undef NAME
static const char *const phase_names[] = {"route", "forward", "backward", "step"};

static recipe given = {.dtype = PLAIT_F32, .optimizer = PLAIT_ADAGRAD, .exponent = 1.05};

static void read_type(const flag *flag, const char *text) {
  plait_dtype *dtype = flag->target;
  if (!dtype_named(text, dtype) || (*dtype != PLAIT_F32 && *dtype != PLAIT_BF16 && *dtype != PLAIT_F16))
    refuse_value(flag, text, "give float32, bfloat16 or float16");
}

static void read_exponent(const flag *flag, const char *text) {
  char *end;
  double exponent = *(double *)flag->target = strtod(text, &end);
  if (end == text || end[strspn(end, " \t")] || !(exponent >= 0 && exponent <= MOST_EXPONENT))
    refuse_value(flag, text, "give a number from 0 to 10, such as 1.05");
}

static void read_dense(const flag *flag, const char *text) {
  read_time(flag, text);
  if (*(double *)flag->target > LONGEST_DENSE)
    refuse_value(flag, text, "give an hour at most");
}

/* The words of a choice are in the order of plait's constants. */
static const flag flags[] = {
    {0, "table-type", "float32|bfloat16|float16", read_type, &given.dtype, "of the weights (float32)"},
    {0, "zipf", "EXPONENT", read_exponent, &given.exponent, "of the ids' popularity; 0 makes all alike (1.05)"},
    {0, "combiner", "sum|mean|sqrtn|none", read_choice, &given.combiner, "of a bag's rows; none gives each (sum)"},
    {0, "sharding", "auto|row|table|column|replicated", read_choice, &given.sharding, "of every table (auto)"},
    {0, "optimizer|optimiser", "sgd|adagrad|rowwise_adagrad|adagrad_momentum|adam|ftrl|laprop", read_choice,
     &given.optimizer, "of every table (adagrad)"},
    {0, "dense", "TIME", read_dense, &given.dense, "sleep between forward and backward, as for a GPU's layers (0)"},
    {0, "pipeline", NULL, read_switch, &given.pipeline, "route the next batch during that time"},
    {0, "checkpoint", "FOLDER", read_text, &given.checkpoint,
     "also save and restore, in a temporary folder within this one"},
};

static void prepare(const request *request, char **operands) {
  (void)operands;
  if (request->device != DEVICE_CPU)
    refuse("embedding tables and their vectors live in host memory: leave out --device");
  given.shape =
      lookup_shape_from_flags((lookup_shape){.tables = 4, .rows = 100000, .width = 64, .bags = 512, .bag_size = 20});
  if (given.shape.tables > MOST_TABLES)
    refuse("--tables cannot be %d: give %d at most", given.shape.tables, MOST_TABLES);
  if (given.shape.width > MOST_WIDTH)
    refuse("--width cannot be %d: give %d at most", given.shape.width, MOST_WIDTH);
  if (given.optimizer == PLAIT_ROWWISE_ADAGRAD && given.sharding == PLAIT_SHARD_BY_COLUMN)
    refuse("rowwise_adagrad needs whole rows: give another --sharding than column");
}

static void check(const request *request, int rank, int ranks) {
  if (given.checkpoint && rank <= 0)
    checkpoint_check(given.checkpoint);
  double shards = given.sharding == PLAIT_SHARD_REPLICATED ? 1 : ranks;
  request_check_memory(request, recipe_table_bytes(&given) / shards + recipe_buffer_bytes(&given),
                       "--tables, --rows, --width, --batch-size");
}

/* What a rank reports: ids and link bytes for one batch, and memory as growth since before the embedding. */
enum { SHARD_BYTES, IDS, RECEIVED_IDS, UNIQUE_IDS, LINK_BYTES, PEAK_IN_STEPS, PEAK_IN_SAVE, PEAK_IN_RESTORE, FIGURES };

static const struct {
  const char *key, *title;
  bool is_bytes;
} columns[FIGURES] = {
    [SHARD_BYTES] = {"bytes", "shard", true},
    [IDS] = {"ids", "ids", false},
    [RECEIVED_IDS] = {"received_ids", "received", false},
    [UNIQUE_IDS] = {"unique_ids", "unique", false},
    [LINK_BYTES] = {"link_bytes", "on links", true},
    [PEAK_IN_STEPS] = {"peak_in_steps", "in steps", true},
    [PEAK_IN_SAVE] = {"peak_in_save", "in save", true},
    [PEAK_IN_RESTORE] = {"peak_in_restore", "in restore", true},
};

typedef struct trial {
  model model;
  report *report;
  double peak_before, figures[FIGURES];
  size_t wrong;
} trial;

static void run_steps(void *context, size_t steps, tally *tallies) {
  trial *self = context;
  for (size_t done = 0; done < steps; done++) {
    double seconds[PHASES];
    report_progress(self->report, done, steps, "training");
    model_step(&self->model, seconds);
    for (int phase = 0; phase < PHASES; phase++)
      tally_add(&tallies[phase], seconds[phase]);
  }
}

static void note_load(trial *self) {
  const model *model = &self->model;
  double batches = (double)model->drawn, *figures = self->figures;
  for (int table = 0; table < given.shape.tables; table++) {
    plait_shard shard = PLAIT_SHARD_INIT;
    plait_shard_statistics statistics = PLAIT_SHARD_STATISTICS_INIT;
    require(plait_embedding_shard(model->embedding, table, plait_rank(model->world), &shard));
    require(plait_embedding_statistics(model->embedding, table, &statistics));
    figures[SHARD_BYTES] += (double)shard.bytes;
    figures[IDS] += (double)statistics.ids / batches;
    figures[RECEIVED_IDS] += (double)statistics.received_ids / batches;
    figures[UNIQUE_IDS] += (double)statistics.unique_ids / batches;
    figures[LINK_BYTES] += (double)statistics.bytes / batches;
  }
}

static void report_recipe(report *report, const request *request) {
  const lookup_shape *shape = &given.shape;
  const char *type = plait_dtype_name(given.dtype), *combiner = combiner_names[given.combiner];
  const char *sharding = sharding_names[given.sharding], *optimizer = optimizer_names[given.optimizer];
  report_print(report, "# tables: %d of %d x %d %s  sharding: %s  optimizer: %s\n", shape->tables, shape->rows,
               shape->width, type, sharding, optimizer);
  report_print(report, "# batch: %d bags of about %d ids a rank and table  zipf: %g  combiner: %s\n", shape->bags,
               shape->bag_size, given.exponent, combiner);
  report_print(report, "# dense: %g ms  pipeline: %s  calls: %s\n#\n", given.dense * 1e3, given.pipeline ? "yes" : "no",
               request->blocking ? "blocking" : "asynchronous");
  report_fields(report, lookup_shape_json(shape));
  report_fields(report, json_pack("{s:s, s:s, s:s, s:f, s:s, s:f, s:b, s:b}", "type", type, "sharding", sharding,
                                  "optimizer", optimizer, "zipf", given.exponent, "combiner", combiner, "dense_us",
                                  given.dense * 1e6, "pipeline", given.pipeline, "blocking", request->blocking));
}

static json_t *report_times(report *report, const measurement *times) {
  json_t *row = built(json_object());
  report_print(report, "#%9s  %12s  %12s  %12s  %6s\n", "phase", "time (us)", "p50 (us)", "p99 (us)", "steps");
  for (int phase = 0; phase < PHASES; phase++) {
    const measurement *time = &times[phase];
    report_print(report, " %9s  %12.1f  %12.1f  %12.1f  %6zu\n", phase_names[phase], time->seconds * 1e6,
                 time->over_iterations.p50 * 1e6, time->over_iterations.p99 * 1e6, time->iterations);
    merge_json(row, json_pack("{s:o}", phase_names[phase], measurement_json(time)));
  }
  return row;
}

static json_t *report_checkpoint(trial *self) {
  report_progress(self->report, 0, 1, "saving and restoring");
  round_trip trip = checkpoint_round_trip(&self->model, given.checkpoint);
  self->figures[PEAK_IN_SAVE] = trip.peak_in_save - self->peak_before;
  self->figures[PEAK_IN_RESTORE] = trip.peak_in_restore - self->peak_before;
  self->wrong += trip.wrong;
  double save = trip.save_seconds * 1e6, restore = trip.restore_seconds * 1e6;
  double write = trip.write_seconds * 1e6, read = trip.read_seconds * 1e6;
  report_print(self->report, " %9s  %12.1f  %.2f times a plain synced write (%.1f us)\n", "save", save, save / write,
               write);
  report_print(self->report, " %9s  %12.1f  %.2f times a plain cold read (%.1f us)\n", "restore", restore,
               restore / read, read);
  return json_pack("{s:f, s:f, s:f, s:f}", "save_us", save, "restore_us", restore, "plain_write_us", write,
                   "cold_read_us", read);
}

static json_t *report_shards(const trial *self) {
  int ranks = plait_size(self->model.world), count = given.checkpoint ? FIGURES : PEAK_IN_SAVE;
  double(*all)[FIGURES] = allocate((size_t)ranks, sizeof *all);
  require(plait_allgather(self->model.world, self->figures, all, FIGURES, PLAIT_F64, NULL));
  report_print(self->report,
               "#\n# Sizes are in MiB. Ids and links are for one batch; the rest is the peak of memory so far\n#%9s",
               "rank");
  for (int i = 0; i < count; i++)
    report_print(self->report, "  %10s", columns[i].title);
  json_t *shards = built(json_array());
  for (int rank = 0; rank < ranks; rank++) {
    json_t *shard = built(json_pack("{s:i}", "rank", rank));
    report_print(self->report, "\n %9d", rank);
    for (int i = 0; i < count; i++) {
      double figure = all[rank][i];
      report_print(self->report, "  %10.*f", columns[i].is_bytes, columns[i].is_bytes ? figure / (1 << 20) : figure);
      merge_json(shard, json_pack("{s:I}", columns[i].key, (json_int_t)llround(figure)));
    }
    append_json(shards, shard);
  }
  report_print(self->report, "\n#\n");
  free(all);
  return shards;
}

static void run(const request *request, plait_group *world, report *report) {
  trial self = {.model = model_create(&given, request, world), .report = report};
  report_recipe(report, request);
  report_progress(report, 0, 1, "filling the tables");
  self.peak_before = peak_bytes();
  model_build(&self.model);

  measurement times[PHASES];
  measure(&(experiment){world, run_steps, &self, PHASES, TIME_MAXIMUM, .least_iterations = LEAST_STEPS}, request,
          times);
  self.figures[PEAK_IN_STEPS] = peak_bytes() - self.peak_before;
  note_load(&self);
  json_t *row = report_times(report, times);
  if (given.checkpoint)
    merge_json(row, report_checkpoint(&self));

  for (size_t done = 0; done < (size_t)request->checks; done++) {
    report_progress(report, done, (size_t)request->checks, "checking");
    self.wrong += verify_step(&self.model);
  }
  json_t *shards = report_shards(&self);
  report_row(report, merge_json(row, json_pack("{s:o, s:o}", "shards", shards, "wrong",
                                               report_wrong(report, total_wrong(world, self.wrong)))));
  model_destroy(&self.model);
}

static const flag_table embedding_flags = {"Flags of embedding", flags, LENGTH(flags)};

const mode embedding_mode = {.name = "embedding",
                             .summary = "sharded embedding tables: routing, lookups, updates, load and memory",
                             .tables = {&lookup_flags, &embedding_flags},
                             .prepare = prepare,
                             .check = check,
                             .run = run};
