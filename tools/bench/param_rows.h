/* PARAM's table, whose lines start with COMMS-RES. These print nothing unless the command line is PARAM's. */
#ifndef PLAIT_TOOLS_PARAM_ROWS_H
#define PLAIT_TOOLS_PARAM_ROWS_H

#include "bench/measure.h"
#include "bench/report.h"
#include "bench/workload.h"

/* Collectives that ran together in this time: the main one and its pairs, or just one. */
void param_collectives(report *report, const workload *workloads, size_t count, const measurement *time);

typedef struct param_computation {
  const measurement *communication, *computation, *together; /* of a whole iteration */
  int kernels;
  double operations; /* of floating point in one kernel; 0 if they are not counted */
} param_computation;

void param_compute(report *report, const workload *workload, const param_computation *times);

typedef struct param_messages {
  percentiles ping, pingpong;
  double oneway, twoway; /* seconds for one step of the window */
} param_messages;

void param_pt2pt(report *report, const workload *workload, size_t pairs, const param_messages *times);

#endif
