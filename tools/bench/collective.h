/* The collectives that can be measured: how each is called, and where its data lies. */
#ifndef PLAIT_TOOLS_COLLECTIVE_H
#define PLAIT_TOOLS_COLLECTIVE_H

#include "cli/flags.h"

#include <plait.h>

typedef struct call {
  plait_group *group;
  void *in, *out;
  size_t count; /* of one block */
  plait_dtype dtype;
  plait_op op;
  int root;
  int round;                   /* of a hypercube */
  const struct layout *layout; /* for uneven blocks and for messages */
} call;

/* Who sends how much to whom, where the size alone does not determine it. Lists that were not given are empty. */
typedef struct routes {
  int root;
  list in_split, out_split; /* the elements in each rank's block */
  list sources, destinations;
  /* Without a split, these make the blocks of an alltoallv unequal. */
  bool has_empty_block; /* the one for the next rank */
  double spread;        /* the share of the data that goes out in proportion to the distance between the ranks */
} routes;

/* A buffer holds one block, or with PER_RANK one for each rank. */
enum { PER_RANK = 1, ROOT_ONLY = 2 };

/* Whose inputs a scan reduces: the ranks below this one, or this one too. */
enum { EXCLUSIVE = 1, INCLUSIVE };

typedef struct collective {
  const char *name;
  plait_status (*start)(const call *call, plait_work **work);
  unsigned in, out;
  int bus_passes; /* bus bandwidth is this times (n-1)/n of the algorithm's; 0 if the two are equal */
  bool reduces;
  int scan; /* 0 for none */
  bool no_data;
  bool one_buffer;   /* the root's input is its output too */
  bool uneven;       /* follows the splits */
  bool is_hypercube; /* takes several rounds of messages, each of which the caller makes a batch */
  /* Only for collectives that are made of sends and receives. A rank sends its input to all its targets, and receives a
   * block from each source. */
  bool (*sends)(const routes *routes, int ranks, int from, int to);
  char as_typed[32]; /* only in a series: its name on the command line */
} collective;

/* Starts the sends and receives of such a collective. If there are several, the caller must have opened a batch. */
plait_status start_messages(const call *call, plait_work **work);

/* For index 0, 1 and so on; then NULL. */
const collective *collective_at(size_t index);

/* NULL if there is none of that name. */
const collective *collective_named(const char *name);

/* All names, as text for an error message. */
const char *collective_names(void);

bool collective_has_root(const collective *collective);
bool collective_works_in_place(const collective *collective);
bool collective_is_tuned(const collective *collective); /* by plait tune */

int collective_rounds(const collective *collective, int ranks);
int collective_messages_at_root(const collective *collective, const routes *routes, int ranks);
double collective_bus_factor(const collective *collective, const routes *routes, int ranks);

bool spans_hosts(const plait_group *group);

/* Fails the command unless the library's call succeeded. */
void require(plait_status status);

/* Waits for work, if there is any, and leaves NULL in its place. */
void finish_work(plait_work **work);

#endif
