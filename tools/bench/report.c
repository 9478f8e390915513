/* Prints the table as it comes, and collects and writes the document. */
#include "bench/report.h"

#include "bench/csv.h"
#include "bench/place.h"
#include "bench/progress.h"
#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Ranks other than the first have NULL. */
struct report {
  const request *request;
  json_t *document, *rows;
  progress progress;
  bool has_param_rows;
  const char *failure; /* NULL for none */
  size_t wrong;
  uint64_t direct_calls;
  json_t *direct_refusal; /* NULL for none */
  char footer[1024];
};

static const char *const device_names[] = {[DEVICE_CPU] = "cpu", [DEVICE_CUDA] = "cuda"};
static const char *const memory_names[] = {[MEMORY_ORDINARY] = "ordinary", [MEMORY_PLAIT] = "plait"};

#define WITH_ARGUMENTS(statement)                                                                                      \
  va_list arguments;                                                                                                   \
  va_start(arguments, format);                                                                                         \
  statement;                                                                                                           \
  va_end(arguments)

static void complain_of(const char *path) { complain("cannot write \"%s\": %s", path, strerror(errno)); }

void report_check_files(const request *request) {
  for (const char *const *path = request->files; *path; path++)
    if (!output_probe(*path)) {
      complain_of(*path);
      exit(STATUS_FAILURE);
    }
}

report *report_begin(const request *request, const char *mode, plait_group *world) {
  if (plait_rank(world) != 0)
    return NULL;
  report_check_files(request);
  const char *device = device_names[request->device], *memory = memory_names[request->memory];
  report *self = allocate(1, sizeof *self);
  *self = (report){.request = request, .rows = built(json_array()), .progress = progress_open()};
  self->document = built(json_pack("{s:i, s:s, s:s, s:s?, s:i, s:s, s:s}", "format", REPORT_FORMAT, "version",
                                   plait_version(), "mode", mode, "tag", request->tag, "ranks", plait_size(world),
                                   "device", device, "memory", memory));
  report_print(self, "# plait %s  %s  ranks: %d  device: %s  memory: %s\n", plait_version(), mode, plait_size(world),
               device, memory);
  if (plait_size(world) == 1 && !request->ranks)
    report_print(self, "# There is only one rank. --ranks N starts more; -n counts iterations.\n");
  return self;
}

static void print_table(report *self, bool is_param, const char *format, va_list arguments) {
  if (!self || self->request->printed != PRINT_TABLE || is_param != self->has_param_rows)
    return;
  progress_clear(&self->progress);
  vprintf(format, arguments);
  if (*format && strchr(format, 0)[-1] == '\n' && fflush(stdout))
    fail("cannot write the table: %s", strerror(errno));
}

void report_print(report *self, const char *format, ...) {
  WITH_ARGUMENTS(print_table(self, false, format, arguments));
}

void report_print_param(report *self, const char *format, ...) {
  WITH_ARGUMENTS(print_table(self, true, format, arguments));
}

void report_use_param_rows(report *self, bool uses) {
  if (self)
    self->has_param_rows = uses;
}

const char *report_tag(const report *self) { return self ? self->request->tag : NULL; }

void report_failure(report *self, const char *reason) {
  if (self)
    self->failure = reason;
}

void report_no_effect(const report *self, const char *flag, const char *reason) {
  if (self)
    complain("--%s has no effect here: %s", flag, reason);
}

void report_footer(report *self, const char *format, ...) {
  if (!self)
    return;
  WITH_ARGUMENTS(vsnprintf(self->footer, sizeof self->footer, format, arguments));
}

void report_progress(report *self, size_t done, size_t total, const char *format, ...) {
  if (!self || !self->progress.terminal)
    return;
  char text[256];
  WITH_ARGUMENTS(vsnprintf(text, sizeof text, format, arguments));
  progress_show(&self->progress, done, total, text);
}

void report_fields(report *self, json_t *fields) {
  if (self)
    merge_json(self->document, fields);
  else
    json_decref(fields);
}

void report_row(report *self, json_t *row) {
  if (self && request_has_document(self->request))
    append_json(self->rows, row);
  else
    json_decref(row);
}

json_t *report_wrong(report *self, size_t wrong) {
  if (!self || !self->request->checks)
    return json_null();
  self->wrong += wrong;
  return built(json_integer((json_int_t)wrong));
}

void report_direct_calls(report *self, plait_group *group) {
  if (!self || self->request->device != DEVICE_CUDA)
    return;
  self->direct_calls += plait_group_direct_calls(group);
  if (!self->direct_refusal && plait_group_direct_status(group, PLAIT_DEVICE_CUDA))
    self->direct_refusal = json_string(plait_last_error());
}

static void finish_table(report *self) {
  if (self->request->device == DEVICE_CUDA)
    report_print(self, "# Direct calls         : %" PRIu64 "\n", self->direct_calls);
  if (self->direct_refusal)
    report_print(self, "# Direct way refused   : %s\n", json_string_value(self->direct_refusal));
  report_print(self, "# Out of bounds values : %zu %s\n%s#\n", self->wrong, self->wrong ? "FAILED" : "OK",
               self->footer);
  progress_clear(&self->progress);
  fflush(stdout);
}

static bool print_document(json_t *document, bool as_csv, FILE *stream) {
  return as_csv ? print_csv(document, stream) : print_json(document, stream);
}

static bool write_file(json_t *document, const char *path) {
  const char *suffix = strrchr(path, '.');
  char *text = NULL;
  size_t length = 0;
  FILE *memory = open_memstream(&text, &length);
  if (!memory || !print_document(document, suffix && !strcasecmp(suffix, ".csv"), memory) || fclose(memory))
    fail("out of memory for the results");
  bool written = output_write(path, text, length);
  if (!written)
    complain_of(path);
  free(text);
  return written;
}

void report_end(report *self) {
  if (!self)
    return;
  const request *request = self->request;
  size_t wrong = self->wrong;
  const char *failure = self->failure;
  finish_table(self);
  report_fields(self, json_pack("{s:o, s:I, s:o?, s:o?}", "results", self->rows, "direct_calls",
                                (json_int_t)self->direct_calls, "direct_refusal", self->direct_refusal, "wrong",
                                request->checks ? json_integer((json_int_t)wrong) : NULL));
  bool written = true;
  for (const char *const *path = request->files; *path; path++)
    written &= write_file(self->document, *path);
  if (request->printed != PRINT_TABLE &&
      (!print_document(self->document, request->printed == PRINT_CSV, stdout) || fflush(stdout)))
    fail("cannot print the results: %s", strerror(errno));
  json_decref(self->document);
  free(self);
  if (wrong)
    fail("%zu elements of the results were wrong", wrong);
  if (failure)
    fail("%s", failure);
  if (!written)
    exit(STATUS_FAILURE);
}
