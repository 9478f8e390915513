/* The flags of every mode, their defaults, and the combinations that are refused. */
#include "bench/request.h"

#include "bench/place.h"
#include "cli/json.h"
#include "run/run.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static request given = {
    .device = NOT_GIVEN, .iterations = ADAPTIVE, .warmups = ADAPTIVE, .checks = 1, .blocking = NOT_GIVEN};
static bool prints_json, prints_csv;
static int gpus = 1, threads = 1, registration;

static void read_file(const flag *flag, const char *text) {
  const char **place = flag->target;
  for (int i = 1; *place; i++, place++)
    if (i == MOST_RESULT_FILES)
      refuse_value(flag, text, "give 8 files at most");
  *place = text;
}

static void read_tag(const flag *flag, const char *text) {
  json_t *valid = json_string(text);
  if (!valid)
    refuse_value(flag, text, "give text in UTF-8");
  json_decref(valid);
  read_text(flag, text);
}

/* The target is the name of a variable that plait_init reads. */
static void read_variable(const flag *flag, const char *text) { setenv(flag->target, text, true); }

static void read_log_level(const flag *flag, const char *text) {
  static const char *const levels[] = {"debug", "info", "warn", "error", "off"};
  setenv("PLAIT_LOG", levels[choice_of(flag, text)], true);
}

static void read_init_method(const flag *flag, const char *text) {
  if (!strncmp(text, "tcp://", strlen("tcp://")))
    setenv("PLAIT_RENDEZVOUS", text, true);
  else if (strcmp(text, "env://"))
    refuse_value(flag, text, "give env:// or tcp://HOST:PORT");
}

/* In nccl-tests, --memory is the long form of -M. */
static void read_memory(const flag *flag, const char *text) {
  if (same_word(text, "1"))
    refuse_value(flag, text, "the use of memory is not reported");
  if (!same_word(text, "0"))
    read_choice(flag, text);
}

static const flag flags[] = {
    {0, "ranks", "N", read_positive, &given.ranks, "start N ranks here; without it, join the job that started this"},
    {'g', "ngpus", "N", read_positive, &gpus, "start N ranks here, or N for each process of a launcher (1)"},
    {'t', "nthreads", "N", read_positive, &threads, "multiply those ranks by N (1)"},
    {0, "hosts", "H", read_positive, &given.hosts, HOSTS_HELP},
    {0, "topology", "SHAPE", read_text, &given.topology, "start the ranks of a mesh such as 2x3 here"},
    {0, "subslice", "RANGES", read_text, &given.subslice, "run on a part of the job's mesh, such as 1,0:3 or dp=1"},
    {0, "master-ip", "HOST", read_variable, "MASTER_ADDR", "set MASTER_ADDR"},
    {0, "master-port", "PORT", read_variable, "MASTER_PORT", "set MASTER_PORT"},
    {0, "init-method|pg-init-method", "URL", read_init_method, NULL,
     "env://, or tcp://HOST:PORT to set PLAIT_RENDEZVOUS"},
    {0, "log|log-level", "DEBUG|INFO|WARNING|ERROR|CRITICAL", read_log_level, NULL, "set PLAIT_LOG"},
    {0, "dry-run|init-only", NULL, read_switch, &given.dry_run,
     "start the job and check the flags and the input, but time nothing"},
    {'T', "timeout", "TIME", read_time, &given.timeout, "of start-up and of each call (PLAIT_TIMEOUT)"},
    {0, "device", DEVICE_WORDS, read_choice, &given.device, "buffers on the host (default) or on a GPU"},
    {0, "memory", MEMORY_WORDS, read_memory, &given.memory, "buffers from malloc (default) or plait_alloc"},
    {'R', "local_register", "0|1|2", read_choice, &registration, "1 and 2 mean --memory plait"},
    {0, "use-device-time", NULL, read_switch, &given.device_time, "on a GPU, time a sweep with CUDA events"},
    {'n', "iters|n|num-iters", "N", read_positive, &given.iterations, "timed iterations (adapts to their time)"},
    {'w', "warmup_iters|w", "N", read_natural, &given.warmups, "untimed iterations before them (adapts)"},
    {'c', "check|c", "N", read_natural, &given.checks, "0 checks nothing; with --reuse, iterations to check (1)"},
    {'z', "blocking|z", "0|1|2|3", read_choice, &given.blocking,
     "0 makes asynchronous calls, the others blocking ones"},
    {0, "json", NULL, read_switch, &prints_json, "print JSON instead of the table"},
    {0, "csv", NULL, read_switch, &prints_csv, "print CSV instead of the table"},
    {'J', "output_file", "FILE", read_file, given.files,
     "write JSON to FILE too, or CSV if it ends in .csv; repeatable"},
    {0, "tag", "TEXT", read_tag, &given.tag, "a label for this run in the JSON and CSV"},
};

const flag_table request_flags = {"Flags of every mode", flags, LENGTH(flags)};

/* The other tools' programs run on GPUs. Only ranks look for one, since a process that has loaded the driver should not
 * fork. */
static int default_device(const request *self) {
  bool wants_gpu = self->dialect.program && !self->starts_ranks && self->memory != MEMORY_PLAIT;
  return wants_gpu && plait_device_count(PLAIT_DEVICE_CUDA, &(int){0}) == PLAIT_OK ? DEVICE_CUDA : DEVICE_CPU;
}

const request *request_from_flags(dialect dialect) {
  given.dialect = dialect;
  given.ranks = ranks_for(given.topology, given.ranks, "--ranks");
  if ((double)gpus * threads > SHRT_MAX)
    refuse("-g times -t cannot be %.0f: give %d ranks at most for a process", (double)gpus * threads, SHRT_MAX);
  given.ranks_per_process = gpus * threads;
  if (given.ranks % given.ranks_per_process)
    refuse("--ranks counts all ranks, so it must be a multiple of the %d that -g and -t give a process",
           given.ranks_per_process);
  given.starts_ranks = given.ranks ? !getenv("PLAIT_RANK") : given.ranks_per_process > 1;
  if (given.device == NOT_GIVEN)
    given.device = default_device(&given);
  given.variables = nccl_variables_read(given.ranks_per_process);
  if (given.variables.first_device >= 0)
    place_use_devices(given.variables.first_device, given.ranks_per_process);
  given.device_time &= given.device != DEVICE_CPU;
  if (registration && given.device != DEVICE_CPU)
    refuse("-R/--local_register cannot be %d on a GPU: plait registers no buffers there", registration);
  if (registration)
    given.memory = MEMORY_PLAIT;
  if (given.hosts && !given.ranks && !given.starts_ranks)
    refuse("--hosts deals out the ranks that --ranks starts: give both, or leave the hosts to the launcher");
  if (given.device != DEVICE_CPU && given.memory == MEMORY_PLAIT)
    refuse("--memory plait is host memory: leave out that flag or --device");
  if (prints_json && prints_csv)
    refuse("--json and --csv both take the table's place: for the other, give -J FILE.json or -J FILE.csv");
  given.printed = prints_json ? PRINT_JSON : prints_csv ? PRINT_CSV : PRINT_TABLE;
  return &given;
}

bool request_has_document(const request *self) { return self->printed != PRINT_TABLE || *self->files; }

/* Linux would grant the buffers and then kill a process, not always one of ours. */
void request_check_memory(const request *self, double bytes, const char *culprits) {
  const double gibibyte = 1 << 30;
  double needed = bytes * MAX(getenv("PLAIT_RANK") ? 0 : self->ranks, self->ranks_per_process);
  double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  if (needed > installed)
    refuse("the buffers need %.1f GiB and this machine has %.1f GiB: lower %s or --ranks", needed / gibibyte,
           installed / gibibyte, culprits);
}
