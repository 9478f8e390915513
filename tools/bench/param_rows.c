/* The columns, widths and digits are PARAM's, since scripts cut the lines up by them. */
#include "bench/param_rows.h"

#include "bench/describe.h"
#include "bench/names.h"

#define LATENCY_COLUMNS "%18s%12s%12s%12s%12s%15s%12s"
#define LATENCY_TITLES "Latency(us):p50", "p75", "p95", "Min", "Max", "AlgBW(GB/s)", "BusBW(GB/s)"

/* Each collective and type has a heading. */
static bool needs_heading(const point *point) {
  static struct point last;
  bool differs = point->collective != last.collective || point->dtype != last.dtype;
  last = *point;
  return differs;
}

static void print_label(report *report, const char *kind, const char *name, const point *point) {
  const char *tag = report_tag(report);
  report_print_param(report, "\tCOMMS-RES%s-%s-%s%s%s", kind, name, dtype_as_typed(point->dtype), tag ? "-" : "",
                     tag ? tag : "");
}

/* PARAM counts all that the root of an incast receives. */
static size_t bytes_of(const workload *workload) {
  const point *point = &workload->point;
  bool is_incast = point->collective->sends && point->collective->out & ROOT_ONLY;
  int messages = collective_messages_at_root(point->collective, &point->routes, plait_size(workload->group));
  return workload->bytes * (size_t)(is_incast ? messages : 1);
}

static size_t elements_per_rank(const workload *workload) {
  return collective_has_root(workload->point.collective) ? workload->layout.total : workload->layout.count;
}

static bool is_quantised(const workload *workload) {
  return plait_group_wire_format(workload->group) != PLAIT_WIRE_EXACT;
}

/* Values are converted piece by piece within the call, so that has no time of its own. */
static void print_quantised(report *report, const workload *workload, size_t bytes, double seconds) {
  if (needs_heading(&workload->point))
    report_print_param(report, "\n\tCOMMS-RES-QUANT\t%40s%18s%25s%15s%15s%15s\n", "size (B)", "nElementsPerRank",
                       "P95 Latency(us): Quant", "Comms", "De-Quant", "Overall");
  print_label(report, "-QUANT", workload->point.collective->as_typed, &workload->point);
  report_print_param(report, "\t%15zu%18zu%25.1f%15.1f%15.1f%15.1f\n", bytes, elements_per_rank(workload), 0.0,
                     seconds * 1e6, 0.0, seconds * 1e6);
}

static size_t total_bytes(const workload *workloads, size_t count) {
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++)
    bytes += bytes_of(&workloads[i]);
  return bytes;
}

/* A row up to its bus bandwidth, for a time that holds so many calls. */
static void print_latencies(report *report, const workload *workloads, size_t count, const percentiles *time,
                            double calls) {
  size_t bytes = total_bytes(workloads, count);
  double median = time->p50 / calls, bus = 0, scale = 1e6 / calls;
  for (const workload *each = workloads; each < workloads + count; each++)
    bus += each->point.collective->sends ? bandwidth(bytes_of(each), median) : bus_bandwidth(each, median);
  print_label(report, "", workloads->point.collective->as_typed, &workloads->point);
  report_print_param(report, "%18zu%18zu", bytes, elements_per_rank(workloads));
  if (count > 1)
    report_print_param(report, "%22zu", workloads[1].layout.total);
  report_print_param(report, "%18.1f%12.1f%12.1f%12.1f%12.1f%15.3f%12.3f", time->p50 * scale, time->p75 * scale,
                     time->p95 * scale, time->min * scale, time->max * scale, bandwidth(bytes, median), bus);
}

static void print_titles(report *report, bool has_pairs) {
  report_print_param(report, "\n\tCOMMS-RES%40s%18s%*s" LATENCY_COLUMNS, "total-size (B)", "nElementsPerRank",
                     has_pairs ? 22 : 0, has_pairs ? "nElementsPairPerRank" : "", LATENCY_TITLES);
}

void param_collectives(report *report, const workload *workloads, size_t count, const measurement *time) {
  if (is_quantised(workloads)) {
    print_quantised(report, workloads, total_bytes(workloads, count), time->interpolated.p95);
    return;
  }
  if (needs_heading(&workloads->point)) {
    print_titles(report, count > 1);
    report_print_param(report, "\n");
  }
  print_latencies(report, workloads, count, &time->interpolated, 1);
  report_print_param(report, "\n");
}

void param_compute(report *report, const workload *workload, const param_computation *times) {
  double calls = (double)workload_calls(workload), kernel = times->computation->interpolated.p50 / times->kernels;
  bool has_rate = times->operations > 0;
  if (is_quantised(workload)) {
    print_quantised(report, workload, bytes_of(workload), times->together->interpolated.p95 / calls);
    return;
  }
  if (needs_heading(&workload->point)) {
    print_titles(report, false);
    report_print_param(report, "%20s%20s%*s\n", "TotalLatency(us):p50", "CompLatency(us):p50", has_rate ? 15 : 0,
                       has_rate ? "TFlops" : "");
  }
  print_latencies(report, workload, 1, &times->communication->interpolated, calls);
  report_print_param(report, "%20.1f%20.1f", times->together->interpolated.p50 / calls * 1e6, kernel * 1e6);
  if (has_rate)
    report_print_param(report, "%15.5f", times->operations / kernel / 1e12);
  report_print_param(report, "\n");
}

void param_pt2pt(report *report, const workload *workload, size_t pairs, const param_messages *times) {
  const percentiles *ping = &times->ping, *pingpong = &times->pingpong;
  double oneway = bandwidth(workload->bytes, times->oneway), twoway = bandwidth(2 * workload->bytes, times->twoway);
  if (needs_heading(&workload->point))
    report_print_param(report, "\n\tCOMMS-RES%40s%20s%10s%10s%25s%10s%10s%15s%15s%18s%18s\n", "size (B)",
                       "pingLatency(us):p50", "p75", "p95", "pingPongLatency(us):p50", "p75", "p95", "avgUniBW(GB/s)",
                       "avgBiBW(GB/s)", "totalUniBW(GB/s)", "totalBiBW(GB/s)");
  print_label(report, "", "pt2pt", &workload->point);
  report_print_param(report, "%15zu%20.1f%10.1f%10.1f%25.1f%10.1f%10.1f%15.3f%15.3f%18.3f%18.3f\n", workload->bytes,
                     ping->p50 * 1e6, ping->p75 * 1e6, ping->p95 * 1e6, pingpong->p50 * 1e6, pingpong->p75 * 1e6,
                     pingpong->p95 * 1e6, oneway, twoway, oneway * (double)pairs, twoway * (double)pairs);
}
