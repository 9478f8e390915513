/* The collectives that can be measured: how each is called, and where its data lies. */
#ifndef PLAIT_TOOLS_COLLECTIVE_H
#define PLAIT_TOOLS_COLLECTIVE_H

#include <plait.h>

typedef struct call {
  plait_group *group;
  void *in, *out;
  size_t count; /* of one block */
  plait_dtype dtype;
  plait_op op;
  int root;
} call;

/* A buffer holds one block, or with PER_RANK one for each rank. */
enum { PER_RANK = 1, ROOT_ONLY = 2 };

typedef struct collective {
  const char *name;
  plait_status (*start)(const call *call, plait_work **work);
  unsigned in, out;
  int bus_passes; /* bus bandwidth is this times (n-1)/n of the algorithm's; 0 if the two are equal */
  bool reduces;
  bool no_data;
  bool one_buffer; /* the root's input is its output too */
  bool ring; /* a send to the next rank and a receive from the previous: needs a batch, and has no in-place form */
} collective;

/* For index 0, 1 and so on; then NULL. */
const collective *collective_at(size_t index);

/* NULL if there is none of that name. */
const collective *collective_named(const char *name);

bool collective_has_root(const collective *collective);

double collective_bus_factor(const collective *collective, int ranks);

/* Fails the command unless the library's call succeeded. */
void require(plait_status status);

#endif
