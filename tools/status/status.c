/* Finds the user's jobs and asks each. */
#include "status/status.h"

#include "cli/flags.h"
#include "status/document.h"

#include <inttypes.h>
#include <stdlib.h>

static void print_introduction(void) {
  puts("Usage: plait status [FLAGS]\n\n"
       "Shows the groups and unfinished calls of each of your jobs that has a rank on this machine, who holds\n"
       "up whom, and which ranks or links the others spend their time waiting for. It covers other hosts too.");
}

static uint64_t *find_jobs(int pid, int *count) {
  for (int capacity = 16;; capacity = *count) {
    uint64_t *jobs = allocate((size_t)capacity, sizeof *jobs);
    if (plait_local_jobs(pid, jobs, capacity, count))
      fail("%s", plait_last_error());
    if (*count <= capacity)
      return jobs;
    free(jobs);
  }
}

/* NULL for a job that has ended meanwhile. */
static json_t *ask(uint64_t id, double seconds) {
  plait_inquiry *inquiry;
  plait_status status = plait_inquire(id, seconds, &inquiry);
  if (status == PLAIT_ERROR_RANK_LEFT)
    return NULL;
  json_t *job = built(json_pack("{so}", "job", json_sprintf("%016" PRIx64, id)));
  if (status)
    complain("%s", plait_last_error());
  json_t *details =
      status ? built(json_pack("{so}", "error", lenient_string(plait_last_error()))) : describe_job(inquiry);
  built(json_object_update(job, details) ? NULL : job);
  json_decref(details);
  plait_inquiry_destroy(inquiry);
  return job;
}

int status_main(int argc, char **argv) {
  bool json = false, all = false;
  int pid = 0, count;
  double seconds = 1;
  const flag flags[] = {
      {'p', "pid", "PID", read_positive, &pid, "only the job of this rank's process"},
      {0, "timeout", "TIME", read_time, &seconds, "how long ranks may take to answer (default 1s)"},
      {0, "all", NULL, read_switch, &all, "cut no list short"},
      {0, "json", NULL, read_switch, &json, "print JSON instead of text"},
  };
  char **operands = read_flags(&(command_line){print_introduction, flags, LENGTH(flags), false}, argc, argv);
  if (*operands)
    refuse("\"%s\" is not a flag; --pid picks a job", *operands);
  if (!(seconds > 0 && seconds <= 3600))
    refuse("--timeout must be above 0 and at most 1h");

  uint64_t *ids = find_jobs(pid, &count);
  json_t *jobs = built(json_array());
  size_t answered = 0;
  for (int i = 0; i < count; i++) {
    json_t *job = ask(ids[i], seconds);
    if (!job)
      continue;
    append_json(jobs, job);
    if (json_object_get(job, "error"))
      continue;
    if (answered++ > 0 && !json)
      putchar('\n');
    if (!json)
      print_job(job, all);
  }
  size_t found = json_array_size(jobs);
  if (found == 0 && pid)
    complain("process %d is not a rank of a job of yours, or is still in start-up", pid);
  else if (found == 0)
    complain("no job of yours has a rank in this machine's network namespace; one in start-up does not show yet");
  json_t *document = built(json_pack("{so}", "jobs", jobs));
  if (json)
    print_json(document, stdout);
  json_decref(document);
  free(ids);
  return found > 0 && answered == found ? 0 : STATUS_FAILURE;
}
