/* A workload and its times, in the words that all modes' tables and documents share. */
#ifndef PLAIT_TOOLS_DESCRIBE_H
#define PLAIT_TOOLS_DESCRIBE_H

#include "bench/measure.h"
#include "bench/report.h"
#include "bench/workload.h"

/* An object of the collective, size, count, type, reduction and root. */
json_t *workload_json(const workload *workload);

/* Prints the table's columns of the type, reduction and root. */
#define KIND_COLUMNS "  %11s  %6s  %4s"
void print_kind(report *report, const point *point);

double algorithm_bandwidth(const workload *workload, double seconds);
double bus_bandwidth(const workload *workload, double seconds);

/* The measurement of one of the workload's calls, with its bandwidths. */
json_t *speed_json(const workload *workload, const measurement *measured);

/* A count of wrong elements for a table. The text lasts until the next call. */
const char *wrong_text(const request *request, size_t wrong);

#endif
