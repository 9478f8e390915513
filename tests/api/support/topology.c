/* The topologies over which the suite runs. */
#include "topology.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PATTERN_RANKS = 7, MOST_NOTES = 256, MOST_MEMBERS = 16 };

typedef struct topology {
  const char *name;
  const char *transport;
  int sockets;
  int new_hosts;              /* how many each repetition of the pattern adds; 0 keeps all ranks on one */
  int pattern[PATTERN_RANKS]; /* the hosts of the first ranks */
} topology;

static const topology topologies[] = {
    {"memory", "auto", 1, 0, {0}},
    {"tcp", "tcp", 1, 0, {0}},
    {"hosts", "auto", 1, 3, {2, 0, 2, 1, 2, 0, 2}},
    {"hosts_tcp", "tcp", 1, 3, {2, 0, 2, 1, 2, 0, 2}},
    {"sockets", "auto", 2, 3, {0, 1, 1, 2, 1, 2, 2}},
};

static _Thread_local const topology *chosen;

void use_topology(const char *name) {
  for (chosen = topologies; chosen < topologies + COUNT_OF(topologies); chosen++)
    if (strcmp(chosen->name, name) == 0)
      return;
  (void)fprintf(stderr, "PLAIT_TEST_TOPOLOGY: \"%s\" is not in the table in %s\n", name, __FILE__);
  exit(EXIT_FAILURE);
}

static const topology *current(void) {
  if (!chosen) {
    const char *name = getenv("PLAIT_TEST_TOPOLOGY");
    use_topology(name ? name : topologies[0].name);
  }
  return chosen;
}

bool topology_has_tcp(void) { return current()->new_hosts || strcmp(current()->transport, "tcp") == 0; }

bool topology_offers(test_needs needs) {
  return needs == SHARED_MEMORY ? !topology_has_tcp() : needs != ONE_HOST || !current()->new_hosts;
}

static int host_of(int rank) {
  return current()->pattern[rank % PATTERN_RANKS] + rank / PATTERN_RANKS * current()->new_hosts;
}

void apply_topology(plait_options *options) {
  static _Thread_local char host[16];
  snprintf(host, sizeof host, "%d", host_of(me.rank));
  options->host = host;
  options->transport = current()->transport;
  options->sockets = current()->sockets;
}

typedef struct note {
  const plait_group *group;
  int members[MOST_MEMBERS];
} note;

static _Thread_local note notes[MOST_NOTES];

/* The group's note, or an empty one. */
static note *note_of(const plait_group *group) {
  note *found = notes;
  while (found->group && found->group != group)
    if (++found == notes + MOST_NOTES)
      FAIL("more than %d groups have been noted", MOST_NOTES);
  return found;
}

void note_members(const plait_group *group, const int *members) {
  CHECK(plait_size(group) <= MOST_MEMBERS);
  note *own = note_of(group);
  own->group = group;
  memcpy(own->members, members, (size_t)plait_size(group) * sizeof *members);
}

void find_hosts(const plait_group *group, int *hosts) {
  const note *own = note_of(group);
  for (int rank = 0; rank < plait_size(group); rank++)
    hosts[rank] = host_of(own->group ? own->members[rank] : rank);
}
