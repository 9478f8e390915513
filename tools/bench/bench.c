/* Chooses the mode, and starts or joins its job. */
#include "bench/bench.h"

#include "bench/conditions.h"
#include "bench/foreign.h"
#include "bench/mode.h"
#include "bench/processes.h"
#include "bench/replay/replay.h"
#include "bench/series.h"
#include "bench/subslice.h"
#include "run/run.h"

#include <stdlib.h>
#include <string.h>

static const mode *const modes[] = {
    &sweep_mode, &overlap_mode, &compute_mode, &pt2pt_mode, &embedding_mode, &replay_mode,
};

enum { COMMON_TABLES = 2 };

/* Every mode's flags: the request's first, and the foreign ones last. */
static struct {
  table_use uses[LENGTH(modes) * MOST_MODE_TABLES + COMMON_TABLES];
  size_t count;
} tables;

static const table_use *use_of(const flag_table *table) {
  for (size_t i = 0; i < tables.count; i++)
    if (tables.uses[i].table == table)
      return &tables.uses[i];
  return NULL;
}

static void add_table(const flag_table *table) {
  if (!use_of(table))
    tables.uses[tables.count++].table = table;
}

static void list_tables(void) {
  add_table(&request_flags);
  for (size_t i = 0; i < LENGTH(modes); i++)
    for (size_t j = 0; j < MOST_MODE_TABLES && modes[i]->tables[j]; j++)
      add_table(modes[i]->tables[j]);
  add_table(&foreign_flags);
}

const char *given_flag(const flag_table *table) {
  const table_use *use = use_of(table);
  return use && *use->given ? use->given : NULL;
}

static void print_introduction(void) {
  puts("Usage: plait bench MODE [--ranks N] [FLAGS]\n\n"
       "Times communication and checks its results. The flags of nccl-tests and PARAM work, and imply the mode.\n"
       "The name of one of their programs, such as all_reduce_perf or comms.py, may stand for MODE.\n\n"
       "Modes:");
  for (size_t i = 0; i < LENGTH(modes); i++)
    printf("  %-11s%s\n", modes[i]->name, modes[i]->summary);
  printf("\nCollectives: %s\n", collective_names());
}

static const char *mode_names(void) {
  static char names[512];
  size_t length = (size_t)snprintf(names, sizeof names, "%s", collective_names());
  for (size_t i = 0; i < LENGTH(modes); i++)
    length += (size_t)snprintf(names + length, sizeof names - length, ", %s", modes[i]->name);
  return names;
}

static bool takes(const mode *mode, const flag_table *table) {
  for (size_t i = 0; i < MOST_MODE_TABLES; i++)
    if (mode->tables[i] == table)
      return true;
  return table == &request_flags || table == &foreign_flags;
}

/* A table of flags that were given and that the mode does not take, or NULL. */
static const table_use *stray_flags(const mode *mode) {
  for (size_t i = 0; i < tables.count; i++)
    if (*tables.uses[i].given && !takes(mode, tables.uses[i].table))
      return &tables.uses[i];
  return NULL;
}

static const mode *named_mode(const char *word) {
  for (size_t i = 0; i < LENGTH(modes); i++)
    if (same_word(word, modes[i]->name))
      return modes[i];
  return NULL;
}

static const mode *implied_mode(bool has_collective) {
  for (size_t i = 0; i < LENGTH(modes); i++)
    if (!stray_flags(modes[i]) && (!has_collective || takes(modes[i], &collective_flags)))
      return modes[i];
  return modes[0];
}

static const mode *choose_mode(const char *word) {
  const mode *mode = word ? named_mode(word) : NULL;
  const collective *collective = word ? collective_named(word) : NULL;
  if (word && !mode && !collective)
    refuse("there is no mode \"%s\"; the modes are %s", word, mode_names());
  if (collective)
    series_add(collective, word);
  const char *foreign = foreign_mode();
  bool computes = foreign && !same_word(foreign, "comms");
  if (!mode)
    mode = computes ? &compute_mode : implied_mode(collective);
  if (foreign && computes != (mode == &compute_mode))
    refuse("--mode %s does not go with the mode %s: leave the flag out", foreign, mode->name);
  const table_use *stray = stray_flags(mode);
  if (stray)
    refuse("--%s does not go with the mode %s; the help lists it under \"%s\"", stray->given, mode->name,
           stray->table->title);
  return mode;
}

static void warn_of_variables(const mode *mode, const request *request) {
  const nccl_variables *variables = &request->variables;
  if (variables->split_variable && !takes(mode, &collective_flags))
    complain("%s has no effect here: the mode %s does not run in several groups", variables->split_variable,
             mode->name);
  if (variables->min_bandwidth >= 0 && mode != &sweep_mode)
    complain("NCCL_TESTS_MIN_BW has no effect here: only a sweep has an average bus bandwidth");
  if (variables->first_device >= 0 && request->device == DEVICE_CPU)
    complain("NCCL_TESTS_DEVICE has no effect here: the buffers are on the host");
}

static plait_group *join_job(const request *request) {
  plait_options options = PLAIT_OPTIONS_INIT;
  plait_group *world;
  if (request->timeout > 0)
    options.timeout = request->timeout;
  options.topology = request->topology;
  require(plait_init(&options, &world));
  return world;
}

static report *measure_mode(const mode *mode, const request *request, const subslice *part) {
  report *report = report_begin(request, mode->name, part->group);
  conditions_report(request, part->group, report);
  subslice_report(part, report);
  if (report)
    warn_of_variables(mode, request);
  report_use_param_rows(report, request->dialect.tool == DIALECT_PARAM && takes(mode, &series_flags));
  mode->run(request, part->group, report);
  report_use_param_rows(report, false);
  report_direct_calls(report, part->group);
  return report;
}

/* The barrier lets every rank finish its checks first. */
static void end_dry_run(const mode *mode, const request *request, plait_group *group) {
  require(plait_barrier(group, NULL));
  if (plait_rank(group))
    return;
  report_check_files(request);
  printf("# Dry run: %s can run on %d %s; nothing was timed or written\n", mode->name, plait_size(group),
         plait_size(group) == 1 ? "rank" : "ranks");
}

static int run_as_rank(const mode *mode, const request *request) {
  if (request->device == DEVICE_CUDA) /* fail before waiting for other ranks or printing anything */
    require(plait_device_count(PLAIT_DEVICE_CUDA, &(int){0}));
  plait_group *world = join_job(request);
  if (request->ranks && request->ranks != plait_size(world))
    refuse("--ranks is %d, but this process is already a rank of a job of %d: leave the flag out", request->ranks,
           plait_size(world));
  subslice part = subslice_enter(request, world);
  report *report = NULL;
  if (part.group) {
    if (mode->check)
      mode->check(request, plait_rank(part.group), plait_size(part.group));
    if (request->dry_run)
      end_dry_run(mode, request, part.group);
    else
      report = measure_mode(mode, request, &part);
  }
  subslice_leave(&part);
  require(plait_finalize(world));
  report_end(report);
  return 0;
}

static int launch_ranks(const mode *mode, const request *request, int ranks, char **argv) {
  require(plait_settings_check());
  if (mode->check && !request->subslice) /* only the ranks know a subslice's size */
    mode->check(request, LAUNCHER, ranks);
  report_check_files(request);
  return launch_self(ranks, request->hosts, argv);
}

/* Only the job can tell whether a launcher has started other processes. The ranks get --ranks, and so start no more. */
static int launch_several_for_each_process(const mode *mode, const request *request, char **argv) {
  plait_group *processes = join_job(request);
  if (request->hosts && plait_size(processes) > 1)
    refuse("--hosts cannot be honoured under a launcher, which decides the hosts: leave the flag out");
  char total[24];
  snprintf(total, sizeof total, "%lld", (long long)plait_size(processes) * request->ranks_per_process);
  char **words = with_words((char *[]){argv[0], "--ranks", total, NULL}, argv + 1);
  int status;
  if (plait_size(processes) > 1) {
    status = launch_ranks_of_process(processes, request->ranks_per_process, words);
  } else {
    require(plait_finalize(processes));
    status = launch_ranks(mode, request, request->ranks_per_process, words);
  }
  free(words);
  return status;
}

int bench_main(int argc, char **argv) {
  if (argc < 2)
    refuse("name a mode: %s", mode_names());
  list_tables();
  char **operands = read_flag_tables(print_introduction, tables.uses, tables.count, argc, argv);
  const char *first = *operands;
  dialect dialect = dialect_of(first, argv);
  const mode *mode = choose_mode(dialect.mode);
  operands += first != NULL;
  if (*operands && !mode->takes_operands)
    refuse("\"%s\" is neither a flag nor its value, and the mode is already %s", *operands, first);
  const request *request = request_from_flags(dialect);
  if (request->device_time && mode != &sweep_mode)
    refuse("--use-device-time cannot be honoured in the mode %s, whose times are the host's", mode->name);
  if (mode->prepare)
    mode->prepare(request, operands);
  if (!request->starts_ranks)
    return run_as_rank(mode, request);
  return request->ranks ? launch_ranks(mode, request, request->ranks, argv)
                        : launch_several_for_each_process(mode, request, argv);
}
