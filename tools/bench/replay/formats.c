/* Tells a trace's format from its content, and hands it to that format's reader. */
#include "bench/replay/execution.h"
#include "bench/replay/readers.h"

#include <ctype.h>

static void read_object(scanner *scanner, trace *trace) {
  execution execution = execution_create(trace);
  int lists = 0;
  for (bool is_first = true; scanner_has_item(scanner, '}', is_first); is_first = false) {
    json_t *key = scanner_value(scanner, 0);
    const char *name = json_string_value(key);
    if (!name || !scanner_take(scanner, ':'))
      scanner_fail(scanner, "bad JSON: a key and ':' expected");
    bool is_nodes = !strcmp(name, "nodes");
    if (is_nodes || !strcmp(name, "traceEvents")) {
      if (lists++)
        scanner_fail(scanner, "\"%s\" follows another list of calls", name);
      if (!scanner_take(scanner, '['))
        scanner_fail(scanner, "\"%s\" must be a list", name);
      (is_nodes ? execution_read_nodes : execution_read_events)(&execution, scanner);
    } else {
      json_t *value = scanner_value(scanner, 0);
      if (!strcmp(name, "distributedInfo"))
        execution_read_job(&execution, value);
      json_decref(value);
    }
    json_decref(key);
  }
  if (!lists)
    scanner_fail(scanner, "this is no trace: an execution trace has \"nodes\", the profiler's has \"traceEvents\", and "
                          "a basic trace is a list");
  execution_finish(&execution);
}

static noreturn void fail_for_format(const scanner *scanner) {
  const char *text = scanner->window + scanner->start;
  int shown = 0;
  if (scanner->is_binary)
    scanner_fail(scanner, "this is no trace: it must be JSON in UTF-8 or Chakra's protobuf, and may be packed only by "
                          "gzip and tar");
  while (shown < 40 && scanner->start + (size_t)shown < scanner->end && isprint((unsigned char)text[shown]))
    shown++;
  scanner_fail(scanner, "this is no trace: JSON starts with [ or {, and this file with \"%.*s\"", shown, text);
}

void read_trace(source *source, trace *trace) {
  scanner scanner = scanner_open(source, trace->file);
  if (!scanner.is_binary && scanner_take(&scanner, '['))
    read_basic_trace(&scanner, trace);
  else if (!scanner.is_binary && scanner_take(&scanner, '{'))
    read_object(&scanner, trace);
  else if (!scanner.is_binary || !read_chakra_trace(&scanner, trace))
    fail_for_format(&scanner);
  scanner_close(&scanner);
}
