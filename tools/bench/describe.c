/* Puts workloads into JSON. */
#include "bench/describe.h"

json_t *workload_json(const workload *workload) {
  const point *point = &workload->point;
  return built(json_pack("{s:s, s:I, s:I, s:s, s:s?, s:o?}", "collective", point->collective->name, "size",
                         (json_int_t)workload->bytes, "count", (json_int_t)workload->layout.count, "type",
                         plait_dtype_name(point->dtype), "op",
                         point->collective->reduces ? plait_op_name(point->op) : NULL, "root",
                         collective_has_root(point->collective) ? json_integer(point->routes.root) : NULL));
}

void print_kind(report *report, const point *point) {
  char root[16] = "-";
  if (collective_has_root(point->collective))
    snprintf(root, sizeof root, "%d", point->routes.root);
  report_print(report, KIND_COLUMNS, plait_dtype_name(point->dtype),
               point->collective->reduces ? plait_op_name(point->op) : "-", root);
}

double bus_bandwidth(const workload *workload, double seconds) {
  const point *point = &workload->point;
  return bandwidth(workload->bytes, seconds) *
         collective_bus_factor(point->collective, &point->routes, plait_size(workload->group));
}

/* nccl-tests counts only the blocks that a hypercube's rank receives. */
double algorithm_bandwidth(const workload *workload, double seconds) {
  return workload->point.collective->is_hypercube ? bus_bandwidth(workload, seconds)
                                                  : bandwidth(workload->bytes, seconds);
}

json_t *speed_json(const workload *workload, const measurement *measured) {
  return merge_json(measurement_json(measured),
                    json_pack("{s:f, s:f}", "algbw", algorithm_bandwidth(workload, measured->seconds), "busbw",
                              bus_bandwidth(workload, measured->seconds)));
}

const char *wrong_text(const request *request, size_t wrong) {
  static char text[24];
  snprintf(text, sizeof text, "%zu", wrong);
  return request->checks ? text : "N/A";
}
