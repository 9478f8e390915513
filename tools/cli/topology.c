/* Loads the topology and narrows it to this process's CPUs. */
#include "cli/topology.h"

#include "cli/cli.h"

#include <errno.h>
#include <string.h>

hwloc_topology_t topology_load(void) {
  hwloc_topology_t topology;
  if (hwloc_topology_init(&topology) || hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) ||
      hwloc_topology_load(topology))
    fail("cannot read the machine's topology: %s", strerror(errno));
  return topology;
}

const char *topology_cpu_model(hwloc_topology_t topology) {
  hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
  return package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
}

void topology_keep_usable(hwloc_topology_t topology) {
  hwloc_bitmap_t usable = hwloc_bitmap_alloc();
  if (!usable || hwloc_get_cpubind(topology, usable, HWLOC_CPUBIND_THREAD) ||
      hwloc_topology_restrict(topology, usable, 0))
    fail("cannot find the CPUs that this process may use: %s", strerror(errno));
  hwloc_bitmap_free(usable);
}
