/* Asks the kernel, hwloc, the library and the environment. */
#include "bench/rank_facts.h"

#include "bench/collective.h"
#include "bench/place.h"
#include "cli/cuda.h"
#include "cli/topology.h"

#include <ctype.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

__attribute__((format(printf, 3, 4))) static void add_fact(json_t *facts, const char *key, const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0)
    fail("out of memory for the results");
  for (char *letter = text; *letter; letter++)
    if (iscntrl((unsigned char)*letter))
      *letter = ' ';
  merge_json(facts, json_pack("{s:o}", key, foreign_text(text, (size_t)length)));
  free(text);
}

static void add_host(json_t *facts) {
  char name[256] = "", boot_id[64] = "";
  gethostname(name, sizeof name - 1);
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  add_fact(facts, "host_name", "%s", name);
  add_fact(facts, "machine", "%s", file && fgets(boot_id, sizeof boot_id, file) ? boot_id : name);
  if (file)
    fclose(file);
}

static void add_cpu(json_t *facts) {
  hwloc_topology_t topology = topology_load();
  const char *model = topology_cpu_model(topology);
  add_fact(facts, "cpu", "%s (cores: %d, CPUs: %d)", model ? model : "unknown model",
           hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE), hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU));
  hwloc_topology_destroy(topology);
}

static void add_allowed_cpus(json_t *facts) {
  cpu_set_t allowed;
  hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
  char *list;
  if (sched_getaffinity(0, sizeof allowed, &allowed))
    memset(&allowed, 0xff, sizeof allowed); /* more CPUs than the set can hold */
  for (unsigned cpu = 0; cpus && cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &allowed))
      hwloc_bitmap_set(cpus, cpu);
  if (!cpus || hwloc_bitmap_list_asprintf(&list, cpus) < 0)
    fail("out of memory for the results");
  add_fact(facts, "allowed_cpus", "%s", list);
  free(list);
  hwloc_bitmap_free(cpus);
}

static void add_gpu(json_t *facts, int rank) {
  char name[256] = "";
  int device = place_device(rank);
  CUDA(cuDeviceGetName, name, sizeof name - 1, device);
  add_fact(facts, "gpu", "%s", name);
}

/* A transport counts a collective if it reaches another member. */
static bool uses(plait_group *group, const char *transport) {
  plait_counters counters = PLAIT_COUNTERS_INIT;
  require(plait_group_counters(group, transport, &counters));
  return counters.calls > 0;
}

static void add_connections(json_t *facts, plait_group *group) {
  char names[64] = "";
  for (int i = 0; plait_transport_name(i); i++)
    if (uses(group, plait_transport_name(i)))
      snprintf(strchr(names, 0), sizeof names - strlen(names), "%s%s", *names ? ", " : "", plait_transport_name(i));
  add_fact(facts, "transports", "%s", *names ? names : "none");
  bool spans_hosts = false;
  for (int rank = 0; rank < plait_size(group); rank++)
    spans_hosts |= plait_group_host(group, rank) > 0;
  const char *setting = getenv("PLAIT_ENCRYPT");
  bool is_off = uses(group, "ofi") || (setting && same_word(setting, "off"));
  add_fact(facts, "encryption", "%s", !spans_hosts ? "none within a host" : is_off ? "off" : "TLS 1.3 between hosts");
}

/* Those that only say who a rank is or how it meets the others are new in each run, and PyTorch's has no effect. */
static bool is_reported(const char *variable) {
  static const char *const left_out[] = {"PLAIT_RANK", "PLAIT_SIZE",   "PLAIT_RENDEZVOUS",  "PLAIT_JOB_ID",
                                         "PLAIT_HOST", "PLAIT_SECRET", "PLAIT_REPLACE_GLOO"};
  for (size_t i = 0; i < LENGTH(left_out); i++)
    if (!strcmp(variable, left_out[i]))
      return false;
  return true;
}

static const plait_setting *reported_setting(int index) {
  static const plait_setting provider = {"FI_PROVIDER", "", ""};
  for (int i = 0; plait_setting_at(i); i++)
    if (is_reported(plait_setting_at(i)->variable) && index-- == 0)
      return plait_setting_at(i);
  return index == 0 ? &provider : NULL;
}

const char *reported_variable(int index) { return reported_setting(index) ? reported_setting(index)->variable : NULL; }

static bool is_default(const char *value, const char *usual) {
  size_t sizes[2];
  double times[2];
  return !value[strspn(value, " \t\r\n")] || (*usual && same_word(value, usual)) ||
         (!plait_parse_size(value, sizes) && !plait_parse_size(usual, sizes + 1) && sizes[0] == sizes[1]) ||
         (!plait_parse_time(value, times) && !plait_parse_time(usual, times + 1) && times[0] == times[1]);
}

/* `plait tune` may write other rows under the same name. */
static void add_tuning(json_t *facts, const char *path) {
  char *table;
  require(plait_tuning_read(path, &table));
  add_fact(facts, "PLAIT_TUNING", "PLAIT_TUNING=%s (checksum %08lx)", path,
           crc32_z(0, (const Bytef *)table, strlen(table)));
  free(table);
}

static void add_settings(json_t *facts, const request *request, plait_group *group) {
  char timeout[32];
  snprintf(timeout, sizeof timeout, "%gs", request->timeout);
  for (int i = 0; reported_setting(i); i++) {
    const char *variable = reported_variable(i), *value = getenv(variable);
    if (!strcmp(variable, "PLAIT_TIMEOUT") && request->timeout > 0)
      value = isinf(request->timeout) ? "never" : timeout;
    else if (!strcmp(variable, "PLAIT_TOPOLOGY"))
      value = plait_group_topology(group);
    if (!value || is_default(value, reported_setting(i)->default_value))
      continue;
    if (!strcmp(variable, "PLAIT_TUNING"))
      add_tuning(facts, value);
    else
      add_fact(facts, variable, "%s=%s", variable, value);
  }
}

static bool is_first_of_host(plait_group *group) {
  int rank = 0;
  while (plait_group_host(group, rank) != plait_group_host(group, plait_rank(group)))
    rank++;
  return rank == plait_rank(group);
}

json_t *rank_facts(const request *request, plait_group *group) {
  json_t *facts = built(json_object());
  add_host(facts);
  if (is_first_of_host(group)) /* on a large machine hwloc takes long */
    add_cpu(facts);
  add_allowed_cpus(facts);
  add_fact(facts, "isa", "%s", plait_group_isa(group));
  if (request->device == DEVICE_CUDA)
    add_gpu(facts, plait_rank(group));
  add_connections(facts, group);
  add_settings(facts, request, group);
  return facts;
}
