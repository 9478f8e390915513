/* Gathers the ranks' facts, and sums them up in texts whose length does not grow with the number of ranks. */
#include "bench/conditions.h"

#include "bench/collective.h"
#include "bench/rank_facts.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

enum { MOST_VALUES = 4, LIST_BYTES = 40 };

/* An array with each rank's facts on rank 0, and NULL elsewhere. */
static json_t *gather_facts(const request *request, plait_group *group) {
  require(plait_barrier(group, NULL));
  json_t *own = rank_facts(request, group);
  char *text = json_dumps(own, JSON_COMPACT);
  json_decref(own);
  if (!text)
    fail("out of memory for the results");
  size_t ranks = (size_t)plait_size(group), length = strlen(text);
  size_t *lengths = allocate(ranks, sizeof *lengths), *offsets = allocate(ranks + 1, sizeof *offsets);
  require(plait_gather(group, &length, lengths, sizeof length, PLAIT_U8, 0, NULL));
  for (size_t rank = 0; rank < ranks; rank++)
    offsets[rank + 1] = offsets[rank] + lengths[rank];
  char *texts = allocate(offsets[ranks] + 1, 1);
  require(plait_gatherv(group, text, length, texts, lengths, offsets, PLAIT_U8, 0, NULL));
  json_t *all = plait_rank(group) == 0 ? built(json_array()) : NULL;
  for (size_t rank = 0; all && rank < ranks; rank++)
    append_json(all, json_loadb(texts + offsets[rank], lengths[rank], 0, NULL));
  free(texts);
  free(offsets);
  free(lengths);
  free(text);
  return all;
}

static const char *text_at(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

/* An object from each value of this fact to the array of the ranks that have it, in the order of their first ranks. */
static json_t *ranks_by_value(const json_t *all, const char *key) {
  json_t *values = built(json_object()), *facts;
  size_t rank;
  json_array_foreach(all, rank, facts) {
    const char *value = text_at(facts, key);
    if (value && !json_object_get(values, value))
      merge_json(values, json_pack("{s:[]}", value));
    if (value)
      append_json(json_object_get(values, value), json_integer((json_int_t)rank));
  }
  return values;
}

/* Gives these ranks a fact, and takes over its value. */
static void give(const json_t *all, const json_t *ranks, const char *key, json_t *value) {
  for (size_t i = 0; i < json_array_size(ranks); i++)
    merge_json(json_array_get(all, (size_t)json_integer_value(json_array_get(ranks, i))),
               json_pack("{s:O}", key, value));
  json_decref(value);
}

/* Takes over both texts. The first may be empty. */
static json_t *joined(json_t *first, const char *separator, json_t *second) {
  json_t *both = json_sprintf("%s%s%s", json_string_value(first), json_string_length(first) ? separator : "",
                              json_string_value(built(second)));
  json_decref(first);
  json_decref(second);
  return built(both);
}

static hwloc_bitmap_t new_set(void) {
  hwloc_bitmap_t set = hwloc_bitmap_alloc();
  if (!set)
    fail("out of memory for the results");
  return set;
}

/* Such as "rank 3", "ranks 0-3,8" or "500 ranks 0,2,4,...". Frees the set. */
static json_t *set_text(const char *noun, hwloc_bitmap_t set) {
  char list[LIST_BYTES];
  int count = hwloc_bitmap_weight(set);
  bool is_cut = hwloc_bitmap_list_snprintf(list, sizeof list, set) >= LIST_BYTES;
  hwloc_bitmap_free(set);
  return built(is_cut ? json_sprintf("%d %ss %.*s,...", count, noun, (int)(strrchr(list, ',') - list), list)
                      : json_sprintf("%s%s %s", noun, count > 1 ? "s" : "", list));
}

static json_t *ranks_text(const json_t *ranks) {
  hwloc_bitmap_t set = new_set();
  for (size_t i = 0; i < json_array_size(ranks); i++)
    hwloc_bitmap_set(set, (unsigned)json_integer_value(json_array_get(ranks, i)));
  return set_text("rank", set);
}

/* The fact's value if all ranks have the same, and otherwise the first few values with their ranks. A checksum of the
 * rest keeps runs apart that differ only there. Empty if no rank has the fact. */
static json_t *summary(const json_t *all, const char *key) {
  json_t *values = ranks_by_value(all, key), *text = built(json_string("")), *ranks;
  const char *value;
  size_t seen = 0;
  uLong checksum = 0;
  json_object_foreach(values, value, ranks) {
    if (++seen > MOST_VALUES) {
      checksum = crc32_z(checksum, (const Bytef *)value, strlen(value) + 1);
      continue;
    }
    text = joined(text, "; ", json_string(value));
    if (json_array_size(ranks) < json_array_size(all))
      text = joined(text, " on ", ranks_text(ranks));
  }
  if (seen > MOST_VALUES)
    text = joined(text, "; ", json_sprintf("%zu more (checksum %08lx)", seen - MOST_VALUES, checksum));
  json_decref(values);
  return text;
}

static json_t *range_text(int least, int most) {
  return built(least == most ? json_sprintf("%d", least) : json_sprintf("%d to %d", least, most));
}

/* Of the ranks of one machine. */
static json_t *binding_text(const json_t *all, const json_t *ranks) {
  hwloc_bitmap_t own = new_set(), together = new_set();
  int least = INT_MAX, most = 0, sum = 0;
  for (size_t i = 0; i < json_array_size(ranks); i++) {
    const json_t *facts = json_array_get(all, (size_t)json_integer_value(json_array_get(ranks, i)));
    hwloc_bitmap_list_sscanf(own, text_at(facts, "allowed_cpus"));
    hwloc_bitmap_or(together, together, own);
    int count = hwloc_bitmap_weight(own);
    least = MIN(least, count);
    most = MAX(most, count);
    sum += count;
  }
  hwloc_bitmap_free(own);
  int total = hwloc_bitmap_weight(together);
  json_t *cpus = set_text("CPU", together);
  if (sum == total)
    return joined(joined(built(json_string("each rank has")), " ", range_text(least, most)), " of ",
                  joined(cpus, " ", json_string("to itself")));
  json_t *sharing = joined(built(json_sprintf("%zu ranks share", json_array_size(ranks))), " ", cpus);
  return least == total ? sharing : joined(sharing, ", each bound to ", range_text(least, most));
}

/* Gives each rank the fact "binding", and returns the number of machines. */
static size_t add_bindings(const json_t *all) {
  json_t *machines = ranks_by_value(all, "machine"), *ranks;
  const char *machine;
  json_object_foreach(machines, machine, ranks) { give(all, ranks, "binding", binding_text(all, ranks)); }
  size_t count = json_object_size(machines);
  json_decref(machines);
  return count;
}

/* Gives each rank the "cpu" of its host's first, and returns the fields on hosts. */
static json_t *describe_hosts(const json_t *all, plait_group *group) {
  int hosts = 0, least = INT_MAX, most = 0, *counts = allocate(json_array_size(all), sizeof *counts);
  json_t *cpus = built(json_array());
  bool interleaved = false;
  for (int rank = 0; rank < plait_size(group); rank++) {
    json_t *facts = json_array_get(all, (size_t)rank);
    int host = plait_group_host(group, rank);
    if (counts[host]++ == 0)
      append_json(cpus, json_incref(json_object_get(facts, "cpu")));
    merge_json(facts, json_pack("{s:O}", "cpu", json_array_get(cpus, (size_t)host)));
    hosts = MAX(hosts, host + 1);
    interleaved |= host < hosts - 1;
  }
  for (int host = 0; host < hosts; host++) {
    least = MIN(least, counts[host]);
    most = MAX(most, counts[host]);
  }
  free(counts);
  json_decref(cpus);
  json_t *each = range_text(least, most);
  return built(json_pack("{s:i, s:o, s:o}", "hosts", hosts, "host_names", summary(all, "host_name"), "ranks_per_host",
                         interleaved ? joined(each, ", ", json_string("interleaved")) : each));
}

static json_t *settings_text(const json_t *all) {
  json_t *text = built(json_string(""));
  for (int i = 0; reported_variable(i); i++) {
    json_t *one = summary(all, reported_variable(i));
    text = joined(text, json_string_length(one) ? "; " : "", one);
  }
  return json_string_length(text) ? text : joined(text, "", json_string("defaults"));
}

static void print_conditions(const json_t *conditions, report *report) {
  report_print(report, "# Hosts: %lld  machines: %lld  ranks per host: %s  names: %s\n",
               json_integer_value(json_object_get(conditions, "hosts")),
               json_integer_value(json_object_get(conditions, "machines")), text_at(conditions, "ranks_per_host"),
               text_at(conditions, "host_names"));
  report_print(report, "# CPU: %s  instruction set: %s\n", text_at(conditions, "cpu"), text_at(conditions, "isa"));
  if (text_at(conditions, "gpu"))
    report_print(report, "# GPU: %s\n", text_at(conditions, "gpu"));
  report_print(report, "# Binding: %s\n# Transports: %s  encryption: %s\n# Settings: %s\n",
               text_at(conditions, "binding"), text_at(conditions, "transports"), text_at(conditions, "encryption"),
               text_at(conditions, "settings"));
}

void conditions_report(const request *request, plait_group *group, report *report) {
  json_t *all = gather_facts(request, group);
  if (!all)
    return;
  json_t *conditions = describe_hosts(all, group);
  merge_json(conditions, json_pack("{s:I}", "machines", (json_int_t)add_bindings(all)));
  static const char *const keys[] = {"cpu", "isa", "gpu", "binding", "transports", "encryption"};
  for (size_t i = 0; i < LENGTH(keys); i++)
    merge_json(conditions,
               json_pack("{s:o?}", keys[i], text_at(json_array_get(all, 0), keys[i]) ? summary(all, keys[i]) : NULL));
  merge_json(conditions, json_pack("{s:o}", "settings", settings_text(all)));
  json_decref(all);
  print_conditions(conditions, report);
  report_fields(report, json_pack("{s:o}", "conditions", conditions));
}
