/* Numbers and counts the groups. */
#include "bench/grouping.h"

#include "cli/cli.h"

#include <stdlib.h>
#include <sys/param.h>

int grouping_number(const grouping *self, int rank) {
  unsigned process = (unsigned)(rank / self->ranks_per_process);
  switch (self->operation) {
  case '&':
    return (int)(process & self->operand);
  case '|': /* the same groups as with process | operand */
    return (int)(process & ~self->operand);
  case '%':
    return (int)(process % self->operand);
  default:
    return (int)(process / self->operand);
  }
}

group_sizes grouping_sizes(const grouping *self, int ranks) {
  int *members = allocate((size_t)ranks, sizeof *members);
  for (int rank = 0; rank < ranks; rank++)
    members[grouping_number(self, rank)]++;
  group_sizes sizes = {.smallest = members[0], .largest = members[0], .are_powers_of_two = true};
  for (int number = 0; number < ranks; number++)
    if (members[number]) {
      sizes.count++;
      sizes.smallest = MIN(sizes.smallest, members[number]);
      sizes.are_powers_of_two &= powerof2(members[number]);
    }
  free(members);
  return sizes;
}
