/* This machine's CPUs, as hwloc sees them. */
#ifndef PLAIT_TOOLS_TOPOLOGY_H
#define PLAIT_TOOLS_TOPOLOGY_H

#include <hwloc.h>

/* The whole machine. The caller destroys it. */
hwloc_topology_t topology_load(void);

/* NULL if it is not known. */
const char *topology_cpu_model(hwloc_topology_t topology);

/* Leaves only the CPUs on which this process may run. */
void topology_keep_usable(hwloc_topology_t topology);

#endif
