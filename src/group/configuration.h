/* The settings of one plait_init, checked and turned into what the layers need. */
#ifndef PLAIT_GROUP_CONFIGURATION_H
#define PLAIT_GROUP_CONFIGURATION_H

#include "group/group.h"

typedef struct configuration {
  plait_options options; /* complete; rendezvous matters only with several ranks and no store */
  const kernel_set *kernels;
  selection_overrides overrides;
} configuration;

plait_status configuration_read(const plait_options *given, configuration *configuration);

/* Fails, showing both, if these settings of two ranks would lead to different plans. */
plait_status configuration_compare(const selection_overrides *first, const selection_overrides *other, int other_rank);

#endif
