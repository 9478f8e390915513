/* Orders deaths by lifelines: pipes whose only writer is a rank, and which close as its descriptors do. */
#include "run/blame.h"

#include "cli/cli.h"
#include "run/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

blame blame_create(int ranks) {
  blame self = {.ranks = ranks, .lifelines = epoll_create1(EPOLL_CLOEXEC)};
  if (self.lifelines < 0)
    fail("cannot watch the ranks: %s", strerror(errno));
  self.places = allocate((size_t)ranks, sizeof *self.places);
  return self;
}

void blame_destroy(blame *self) {
  close(self->lifelines);
  free(self->places);
}

int blame_open_lifeline(blame *self, int rank) {
  int ends[2];
  struct epoll_event event = {.events = EPOLLONESHOT, .data.u32 = (uint32_t)rank};
  return pipe2(ends, O_CLOEXEC) || epoll_ctl(self->lifelines, EPOLL_CTL_ADD, ends[0], &event) ? -1 : ends[1];
}

/* Linux releases a dying process's files from the highest descriptor down, so this one goes before its sockets. */
bool blame_hold_lifeline(int lifeline) {
  return fcntl(lifeline, F_DUPFD, (int)MIN(sysconf(_SC_OPEN_MAX), FD_SETSIZE) - 1) >= 0;
}

void blame_begin(blame *self, failure failure, const pid_t *pids) {
  self->first = failure;
  /* A lifeline stays open while a rank's own children live. Such a rank comes last, and ties go to the first report. */
  for (int rank = 0; rank < self->ranks; rank++)
    if (rank == failure.rank || (pids[rank] > 0 && is_exiting(pids[rank])))
      self->places[rank] = self->ranks + 1;
  struct epoll_event closed;
  for (int place = 1; epoll_wait(self->lifelines, &closed, 1, 0) > 0; place++)
    if (self->places[closed.data.u32])
      self->places[closed.data.u32] = place;
}

/* A rank that loses a peer exits or aborts. Any other signal is a cause and not a consequence. */
static bool died_suddenly(failure failure) {
  return WIFSIGNALED(failure.wait_status) && WTERMSIG(failure.wait_status) != SIGABRT;
}

void blame_reconsider(blame *self, failure failure) {
  if (!self->places[failure.rank])
    return;
  bool likelier = died_suddenly(failure) == died_suddenly(self->first)
                      ? self->places[failure.rank] < self->places[self->first.rank]
                      : died_suddenly(failure);
  if (likelier)
    self->first = failure;
}
