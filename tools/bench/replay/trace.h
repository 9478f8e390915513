/* One file's calls, waits and groups, whatever its format, and what the readers share in noting them. */
#ifndef PLAIT_TOOLS_REPLAY_TRACE_H
#define PLAIT_TOOLS_REPLAY_TRACE_H

#include "bench/replay/script.h"
#include "cli/json.h"

#include <string.h>

/* The first three limits hold for all ranks together. */
enum {
  MOST_CALLS = 4000000,
  MOST_SPLITS = 64000000,
  MOST_MEMBERS = 64000000,
  MOST_GROUPS = 4096,
  MOST_RANKS = 1 << 20
};
#define MOST_BUFFER_BYTES ((size_t)1 << 40)
#define MOST_EXACT ((size_t)1 << 53) /* in a double */

enum { NO_RANK = -1, ANY_GROUP = -1 };

/* Takes over value. */
static inline void set_json(json_t *object, const char *key, json_t *value) {
  built(json_object_set_new_nocheck(object, key, value) ? NULL : object);
}

static inline bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

typedef struct trace_group {
  char name[GROUP_NAME_ROOM];
  ARRAY(int) members; /* none for all ranks */
  int size;           /* 0 if the trace does not say */
  long long sized_at; /* the entry of a basic trace that first says it */
  bool is_unlisted;   /* its members are the ranks whose traces name it */
} trace_group;

typedef struct trace_entry {
  traced_call call;
  int caller; /* the rank that makes it, or NO_RANK if the trace does not say */
} trace_entry;

typedef struct trace {
  char *file;
  int rank;               /* as the trace says, or else its file's name */
  const char *entry_word; /* "entry", "node" or "event" */
  /* PARAM's format names roots and peers by their rank in the job, and one file may describe all ranks. PyTorch's
   * counts within the group, and knows only one rank's groups. */
  bool is_basic;
  ARRAY(trace_entry) entries;
  ARRAY(step) steps;
  ARRAY(size_t) splits;
  ARRAY(trace_group) groups;
  size_t members; /* of all groups */
  size_t computations;
  json_t *group_numbers; /* by name */
  json_t *requests;      /* the calls that a wait can name, by request and group */
} trace;

trace trace_create(const char *file);
void trace_destroy(trace *self);

/* An entry of a file. The functions that take one fail the command at a fault, and name the entry. */
typedef struct location {
  trace *trace;
  long long entry;
} location;

/* Such as "0.json, entry 3". */
typedef struct label {
  char text[1200];
} label;

label label_of(const trace *trace, long long entry);

__attribute__((format(printf, 2, 3))) noreturn void fail_at(location at, const char *format, ...);

/* A whole number from 0 to most. what is for the error. */
size_t whole_number_at(location at, const json_t *value, const char *what, size_t most);

/* A name that is given as a string, a number or a list of those, as text. */
typedef struct identifier {
  char text[GROUP_NAME_ROOM];
} identifier;

identifier identifier_at(location at, const json_t *value, const char *what);

/* False for a name that neither PARAM nor PyTorch has. *coalesced is set for a call whose list of tensors does not
 * stand for one block for each rank. */
bool kind_named(const char *name, call_kind *kind, bool *coalesced);
bool traced_dtype_named(const char *name, plait_dtype *dtype);

/* The number of the group of that name. A new one has all ranks. */
int trace_group_named(location at, const char *name);

/* The second takes a JSON list of ranks. */
void trace_add_member(location at, int group, size_t rank);
void trace_add_members(location at, int group, const json_t *ranks);

/* The second takes a JSON list of PyTorch's splits, which count rows, for an extent that has its count. */
void trace_add_split(location at, extent *extent, size_t count);
void trace_add_row_splits(location at, extent *extent, const json_t *splits);

/* Notes the start of a call, and gives its number. */
uint32_t trace_start(location at, trace_entry entry);
void trace_wait(trace *self, uint32_t call);

/* Lets a later trace_await name the call. A request that names none is ignored: its call came before the recording. */
void trace_name_request(trace *self, uint32_t call, const char *request);
void trace_await(trace *self, int group, const char *request);

#endif
