/* How a job's ranks fall into the groups that run at once. */
#ifndef PLAIT_TOOLS_GROUPING_H
#define PLAIT_TOOLS_GROUPING_H

#include <stdbool.h>

/* Processes share a group if this operation on their numbers gives the same result. */
typedef struct grouping {
  char operation; /* &, |, % or / */
  unsigned operand;
  int ranks_per_process;
} grouping;

/* The number of a rank's group, which is at most the rank. Rank 0 is in group 0, which is a largest one. */
int grouping_number(const grouping *self, int rank);

typedef struct group_sizes {
  int count; /* of the groups */
  int smallest, largest;
  bool are_powers_of_two;
} group_sizes;

group_sizes grouping_sizes(const grouping *self, int ranks);

#endif
