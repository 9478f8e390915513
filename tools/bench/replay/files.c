/* Finds the traces under a path, and which rank each belongs to. */
#include "bench/replay/readers.h"

#include "cli/output.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

static bool ends_with(const char *name, const char *ending) {
  return strlen(name) >= strlen(ending) && !strcasecmp(name + strlen(name) - strlen(ending), ending);
}

/* The number after "rank", or else the last one; NO_RANK for a file that is no rank's trace. */
static int rank_in_name(const char *path) {
  const char *name = basename(path), *digits = NULL;
  if (*name == '.' ||
      !(ends_with(name, ".json") || ends_with(name, ".json.gz") || ends_with(name, ".et") || ends_with(name, ".et.gz")))
    return NO_RANK;
  for (const char *each = name; *each; each++)
    if (isdigit((unsigned char)*each) && (each == name || !isdigit((unsigned char)each[-1])))
      digits = each;
  for (const char *word = name; (word = strcasestr(word, "rank"));) {
    word += strlen("rank");
    word += strspn(word, "-_. ");
    if (isdigit((unsigned char)*word))
      digits = word;
  }
  return digits ? (int)MIN(strtoull(digits, NULL, 10), INT_MAX) : NO_RANK;
}

typedef struct reading {
  trace_set traces;
  size_t calls, splits, members;
} reading;

static void check_limits(const reading *self, const char *file) {
  if (self->calls > MOST_CALLS || self->splits > MOST_SPLITS || self->members > MOST_MEMBERS)
    fail("%s: the traces together may have at most %d calls, %d splits and %d members of groups", file, MOST_CALLS,
         MOST_SPLITS, MOST_MEMBERS);
}

static void read_one(reading *self, source *source, const char *file) {
  trace trace = trace_create(file);
  trace.rank = rank_in_name(file);
  read_trace(source, &trace);
  json_object_clear(trace.requests);
  self->calls += trace.entries.count;
  self->splits += trace.splits.count;
  self->members += trace.members;
  check_limits(self, file);
  APPEND(self->traces, trace);
}

static char *joined(const char *folder, const char *name) {
  char *path;
  if (asprintf(&path, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name) < 0)
    fail("out of memory for a file's name");
  return path;
}

static void read_file(reading *self, const char *path) {
  source *source = source_open(path);
  bool is_empty = true;
  for (const char *member; source_next(source, &member); is_empty = false) {
    if (!member) {
      read_one(self, source, path);
    } else if (rank_in_name(member) != NO_RANK) {
      char *name = joined(path, member);
      read_one(self, source, name);
      free(name);
    }
  }
  source_close(source);
  if (is_empty)
    fail("%s: the file is empty", path);
}

typedef ARRAY(char *) path_list;

static path_list traces_in(const char *folder) {
  struct dirent **entries;
  int count = scandir(folder, &entries, NULL, versionsort);
  if (count < 0)
    fail("cannot read %s: %s", folder, strerror(errno));
  path_list paths = {0};
  for (int i = 0; i < count; i++) {
    if (rank_in_name(entries[i]->d_name) != NO_RANK)
      APPEND(paths, joined(folder, entries[i]->d_name));
    free(entries[i]);
  }
  free(entries);
  return paths;
}

static void read_folder(reading *self, const char *folder) {
  path_list paths = traces_in(folder);
  for (size_t i = 0; i < paths.count; i++) {
    read_file(self, paths.at[i]);
    free(paths.at[i]);
  }
  free(paths.at);
}

static bool is_folder(const char *path) {
  struct stat facts;
  return !stat(path, &facts) && S_ISDIR(facts.st_mode);
}

bool counts_as_trace(const char *path, const char *file) {
  if (!is_folder(path))
    return same_file(path, file);
  char target[PATH_MAX];
  bool counts = false;
  if (output_target(file, target) && rank_in_name(target) != NO_RANK) {
    memcpy(basename(target), ".", sizeof ".");
    counts = same_file(path, target);
  }
  path_list paths = traces_in(path);
  for (size_t i = 0; i < paths.count; i++) {
    counts |= same_file(paths.at[i], file);
    free(paths.at[i]);
  }
  free(paths.at);
  return counts;
}

static int compare_ranks(const void *left, const void *right) {
  const trace *one = left, *other = right;
  return one->rank == other->rank ? strcmp(one->file, other->file) : one->rank - other->rank;
}

/* For each name of an unlisted group, the ranks whose traces have it. */
static json_t *callers_of_groups(trace_set traces) {
  json_t *callers = built(json_object());
  for (size_t rank = 0; rank < traces.count; rank++)
    for (size_t i = 0; i < traces.at[rank].groups.count; i++) {
      const trace_group *group = &traces.at[rank].groups.at[i];
      if (!group->is_unlisted)
        continue;
      if (!json_object_get(callers, group->name))
        set_json(callers, group->name, json_array());
      append_json(json_object_get(callers, group->name), json_integer((json_int_t)rank));
    }
  return callers;
}

static void list_members(reading *self) {
  json_t *callers = callers_of_groups(self->traces);
  if (self->traces.count == 1 && json_object_size(callers) && self->traces.at->groups.count > 1)
    fail("%s has several groups, and does not say which ranks are in them; give a folder with a trace for each rank",
         self->traces.at->file);
  for (trace *each = self->traces.at; each < self->traces.at + self->traces.count; each++)
    for (size_t i = 0; i < each->groups.count; i++) {
      const json_t *ranks = json_object_get(callers, each->groups.at[i].name);
      if (!each->groups.at[i].is_unlisted || json_array_size(ranks) == self->traces.count)
        continue;
      trace_add_members((location){each, 0}, (int)i, ranks);
      self->members += json_array_size(ranks);
      check_limits(self, each->file);
    }
  json_decref(callers);
}

trace_set read_traces(const char *path) {
  reading self = {0};
  (is_folder(path) ? read_folder : read_file)(&self, path);
  trace *traces = self.traces.at;
  if (!self.traces.count)
    fail("%s holds no file with a rank's number, such as 0.json, rank-0.json.gz or job.0.et; name the trace's own file",
         path);
  qsort(traces, self.traces.count, sizeof *traces, compare_ranks);
  for (int i = 1; i < (int)self.traces.count; i++)
    if (traces[i].rank == traces[i - 1].rank)
      fail("%s and %s are both traces of rank %d", traces[i - 1].file, traces[i].file, traces[i].rank);
  for (int i = 0; self.traces.count > 1 && i < (int)self.traces.count; i++)
    if (traces[i].rank != i)
      fail("%s holds no trace of rank %d, though %s is that of rank %d", path, i, traces[i].file, traces[i].rank);
  list_members(&self);
  return self.traces;
}
