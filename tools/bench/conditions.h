/* Where and how a run is measured: hosts, CPUs, binding, transports, encryption and settings. */
#ifndef PLAIT_TOOLS_CONDITIONS_H
#define PLAIT_TOOLS_CONDITIONS_H

#include "bench/report.h"

/* All ranks call this. It prints a few lines of the table, and gives the document the object "conditions". */
void conditions_report(const request *request, plait_group *group, report *report);

#endif
