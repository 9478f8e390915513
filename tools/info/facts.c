/* Gathers what `plait info` prints, from hwloc, the library and the environment. */
#include "info/facts.h"

#include "cli/cuda.h"
#include "cli/json.h"
#include "cli/topology.h"

#include <plait.h>
#include <string.h>
#include <unistd.h>

static json_t *text_or_null(const char *text) { return text ? foreign_text(text, strlen(text)) : json_null(); }

static json_t *describe_caches(hwloc_topology_t topology) {
  json_t *caches = built(json_array());
  for (hwloc_obj_t part = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); part; part = part->parent)
    if (hwloc_obj_type_is_dcache(part->type))
      append_json(caches, json_pack("{s:i, s:I, s:i}", "level", (int)part->attr->cache.depth, "bytes",
                                    (json_int_t)part->attr->cache.size, "count",
                                    hwloc_get_nbobjs_by_type(topology, part->type)));
  return caches;
}

static json_t *describe_machine(void) {
  hwloc_topology_t topology = topology_load();
  json_t *machine =
      built(json_pack("{s:o, s:i, s:i, s:i, s:i, s:o}", "cpu_model", text_or_null(topology_cpu_model(topology)),
                      "packages", hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE), "numa_nodes",
                      hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE), "cores",
                      hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE), "cpus",
                      hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU), "caches", describe_caches(topology)));
  topology_keep_usable(topology);
  char list[4096];
  hwloc_bitmap_list_snprintf(list, sizeof list, hwloc_topology_get_topology_cpuset(topology));
  json_t *usable = json_pack("{s:i, s:i, s:s}", "cores", hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE), "cpus",
                             hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU), "cpu_list", list);
  hwloc_topology_destroy(topology);
  return built(json_object_set_new(machine, "usable", usable) ? NULL : machine);
}

static json_t *describe_device(int ordinal) {
  int device, major, minor;
  char name[256] = "";
  size_t bytes;
  CUDA(cuDeviceGet, &device, ordinal);
  CUDA(cuDeviceGetName, name, sizeof name - 1, device);
  CUDA(cuDeviceTotalMem, &bytes, device);
  CUDA(cuDeviceGetAttribute, &major, CUDA_CAPABILITY_MAJOR, device);
  CUDA(cuDeviceGetAttribute, &minor, CUDA_CAPABILITY_MINOR, device);
  return json_pack("{s:o, s:I, s:o}", "name", text_or_null(name), "bytes", (json_int_t)bytes, "compute_capability",
                   json_sprintf("%d.%d", major, minor));
}

static json_t *describe_cuda(void) {
  int count, version = 0;
  bool usable = cuda_open(&count) == PLAIT_OK;
  json_t *error = text_or_null(usable ? NULL : plait_last_error()), *devices = built(json_array());
  if (usable)
    CUDA(cuDriverGetVersion, &version);
  for (int i = 0; usable && i < count; i++)
    append_json(devices, describe_device(i));
  return built(json_pack("{s:b, s:o?, s:o, s:o}", "kernels", plait_device_has_kernels(PLAIT_DEVICE_CUDA), "driver",
                         usable ? json_sprintf("%d.%d", version / 1000, version % 1000 / 10) : NULL, "devices", devices,
                         "error", error));
}

static json_t *list_names(const char *(*name_at)(int index)) {
  json_t *names = built(json_array());
  for (int i = 0; name_at(i); i++)
    append_json(names, text_or_null(name_at(i)));
  return names;
}

static const char *shown_value(const char *variable) {
  const char *value = getenv(variable);
  return value && *value && !strcmp(variable, "PLAIT_SECRET") ? "(hidden)" : value;
}

static json_t *list_settings(void) {
  json_t *settings = built(json_array());
  for (int i = 0; plait_setting_at(i); i++) {
    const plait_setting *setting = plait_setting_at(i);
    append_json(settings,
                json_pack("{s:s, s:s, s:o, s:s}", "variable", setting->variable, "default", setting->default_value,
                          "value", text_or_null(shown_value(setting->variable)), "help", setting->help));
  }
  return settings;
}

static json_t *list_lines(const char *text) {
  json_t *lines = built(json_array());
  for (size_t length; *(text += strspn(text, "\r\n")); text += length)
    append_json(lines, foreign_text(text, length = strcspn(text, "\r\n")));
  return lines;
}

static json_t *describe_tuning(void) {
  const char *path = getenv("PLAIT_TUNING");
  char *table = NULL;
  if (path)
    (void)plait_tuning_read(path, &table); /* the check of the settings reports a failure */
  json_t *tuning = json_pack("{s:o?, s:o}", "file", table ? list_lines(table) : NULL, "built_in",
                             list_lines(plait_tuning_default()));
  free(table);
  return built(tuning);
}

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static bool assigns_setting(const char *assignment) {
  for (int i = 0; plait_setting_at(i); i++) {
    const char *variable = plait_setting_at(i)->variable;
    if (starts_with(assignment, variable) && assignment[strlen(variable)] == '=')
      return true;
  }
  return false;
}

/* The tests' variables, and those that `plait run` sets for its ranks beside the settings. */
static bool is_internal(const char *assignment) {
  return starts_with(assignment, "PLAIT_TEST_") || starts_with(assignment, "PLAIT_LAUNCHER_SOCKET=") ||
         starts_with(assignment, "PLAIT_GROW_ADDRESS=") || starts_with(assignment, "PLAIT_RESPAWNED=");
}

static json_t *list_unknown_variables(void) {
  json_t *names = built(json_array());
  for (char **entry = environ; *entry; entry++)
    if (starts_with(*entry, "PLAIT_") && !is_internal(*entry) && !assigns_setting(*entry))
      append_json(names, foreign_text(*entry, strcspn(*entry, "=")));
  return names;
}

json_t *gather_facts(void) {
  json_t *error = text_or_null(plait_settings_check() == PLAIT_OK ? NULL : plait_last_error());
  return built(json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "version", plait_version(), "machine",
                         describe_machine(), "instruction_sets", list_names(plait_isa_name), "cuda", describe_cuda(),
                         "rdma_devices", list_names(plait_rdma_device_name), "algorithms",
                         list_names(plait_algorithm_name), "tuning", describe_tuning(), "settings", list_settings(),
                         "unknown_variables", list_unknown_variables(), "settings_error", error));
}
