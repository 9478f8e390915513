/* The environment variables of nccl-tests. */
#ifndef PLAIT_TOOLS_NCCL_VARIABLES_H
#define PLAIT_TOOLS_NCCL_VARIABLES_H

#include "bench/grouping.h"

typedef struct nccl_variables {
  const char *split_variable; /* the one that gave the split; NULL for none */
  grouping split;
  int first_device;              /* negative if not set, as are the next two */
  double min_bandwidth;          /* in GB/s */
  double spread;                 /* of alltoallv */
  const char *alltoallv_refusal; /* why a variable that is set cannot be honoured, or NULL */
} nccl_variables;

/* Refuses a value that it cannot read. */
nccl_variables nccl_variables_read(int ranks_per_process);

#endif
