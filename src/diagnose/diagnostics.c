/* Sets up a job's diagnostics, and passes its events on to the file that handles them. */
#include "diagnose/diagnostics.h"

#include "diagnose/status_gather.h"
#include "diagnose/status_socket.h"
#include "diagnose/timeout.h"
#include "diagnose/wait_meter.h"

plait_status diagnostics_init(diagnostics *self, group_set *groups, uint64_t job_number) {
  *self =
      (diagnostics){groups->worker, &groups->worker->mux, .groups = groups, .wait_meter = wait_meter_create(groups)};
  return self->wait_meter ? status_socket_open(self, job_number) : error_no_memory();
}

void diagnostics_destroy(diagnostics *self) {
  status_socket_close(self);
  status_gather_destroy(self);
  wait_meter_destroy(self->wait_meter);
  self->wait_meter = NULL;
}

void diagnostics_on_control(diagnostics *self, peer *from, const control_header *message) {
  if (message->kind == CONTROL_STATUS_REQUEST)
    status_gather_on_request(self, from, message);
  else if (message->kind == CONTROL_STATUS_REPLY)
    status_gather_on_reply(self, from, message);
  else if (message->kind == CONTROL_WAIT_QUESTION)
    wait_meter_on_question(self->wait_meter, from, message);
  else
    wait_meter_on_answer(self->wait_meter, from, message);
}

double diagnostics_check(diagnostics *self, double now) {
  double due = watchdog_check(self, now);
  return earlier(due, wait_meter_check(self->wait_meter, now));
}

double diagnostics_run_timers(diagnostics *self) {
  double due = self->status_socket ? status_socket_run_timers(self) : INFINITY;
  return self->status_gather ? earlier(due, status_gather_run_timers(self)) : due;
}
