/* Tells a trace's format from its content, and hands it to that format's reader. */
#include "bench/replay/execution.h"
#include "bench/replay/readers.h"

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

void read_trace(source *source, trace *trace) {
  scanner scanner = scanner_open(source, trace->file);
  if (!scanner.is_binary && scanner_take(&scanner, '['))
    read_basic_trace(&scanner, trace);
  else if (!scanner.is_binary && scanner_take(&scanner, '{'))
    read_object(&scanner, trace);
  else if (!scanner.is_binary || !read_chakra_trace(&scanner, trace))
    scanner_fail(&scanner, "this is no trace: it must be JSON in UTF-8 or Chakra's protobuf, and may be packed only by "
                           "gzip and tar");
  scanner_close(&scanner);
}
