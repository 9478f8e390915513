/* Reads the ranks' output and decides when each piece may go out. */
#include "run/relay.h"

#include "cli/cli.h"
#include "run/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STDIO_BLOCK = 4096, LONGEST_HELD_LINE = 4 << 20 };

/* How long an unfinished line waits for its end. A person wants a prompt at once; a log wants whole lines. */
static const double terminal_hold = 0.05, log_hold = 1;

typedef struct source {
  sink *sink;
  char prefix[16];
  char *held; /* an unfinished line */
  size_t held_length;
  double release_time;
} source;

struct relay {
  sink sinks[2];
  sink *error_sink; /* the first, if stdout and stderr are one file and so share their lines */
  bool prefix;
  size_t count;
  source *sources;      /* each rank's stdout, then its stderr */
  struct pollfd *polls; /* one for each source, and last the event that the writers are gone */
  int writers_gone;
  pthread_t thread;
};

static bool same_file(int left, int right) {
  struct stat a, b;
  return !fstat(left, &a) && !fstat(right, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

relay *relay_create(int ranks, bool prefix) {
  relay *self = allocate(1, sizeof *self);
  for (int i = 0; i < 2; i++) {
    self->sinks[i].descriptor = STDOUT_FILENO + i;
    self->sinks[i].terminal = isatty(STDOUT_FILENO + i);
  }
  self->error_sink = &self->sinks[!same_file(STDOUT_FILENO, STDERR_FILENO)];
  self->prefix = prefix;
  self->count = 2 * (size_t)ranks;
  self->sources = allocate(self->count, sizeof *self->sources);
  self->polls = allocate(self->count + 1, sizeof *self->polls);
  self->writers_gone = eventfd(0, EFD_CLOEXEC);
  if (self->writers_gone < 0)
    fail("cannot forward output: %s", strerror(errno));
  self->polls[self->count] = (struct pollfd){.fd = self->writers_gone, .events = POLLIN};
  return self;
}

/* A rank whose output ends on a terminal writes to one, or its runtime would hold lines back in a buffer. */
static bool open_terminal(const sink *sink, int ends[2]) {
  struct termios modes;
  struct winsize size;
  if (tcgetattr(sink->descriptor, &modes) || ioctl(sink->descriptor, TIOCGWINSZ, &size))
    return false;
  cfmakeraw(&modes);
  return !openpty(&ends[0], &ends[1], NULL, &modes, &size) && !fcntl(ends[0], F_SETFD, FD_CLOEXEC) &&
         !fcntl(ends[1], F_SETFD, FD_CLOEXEC);
}

bool relay_connect(relay *self, int rank, int output[2]) {
  for (size_t stream = 0; stream < 2; stream++) {
    size_t index = 2 * (size_t)rank + stream;
    source *source = &self->sources[index];
    source->sink = stream ? self->error_sink : self->sinks;
    source->release_time = INFINITY;
    if (self->prefix)
      snprintf(source->prefix, sizeof source->prefix, "[%d] ", rank);
    int ends[2];
    if (!open_terminal(source->sink, ends) && pipe2(ends, O_CLOEXEC))
      return false;
    self->polls[index] = (struct pollfd){.fd = ends[0], .events = POLLIN};
    output[stream] = ends[1];
  }
  return true;
}

/* Writes what is held, and then text. */
static void release(source *source, const char *text, size_t length) {
  if (source->held)
    sink_write(source->sink, source, source->prefix, source->held, source->held_length);
  sink_write(source->sink, source, source->prefix, text, length);
  free(source->held);
  source->held = NULL;
  source->held_length = 0;
  source->release_time = INFINITY;
}

static void hold(source *source, const char *text, size_t length) {
  bool may_wait = source->sink->writer != source && source->held_length + length <= LONGEST_HELD_LINE;
  char *held = may_wait ? realloc(source->held, source->held_length + length) : NULL;
  if (!held) {
    release(source, text, length);
    return;
  }
  memcpy(held + source->held_length, text, length);
  source->held = held;
  source->held_length += length;
  source->release_time = fmin(source->release_time, now() + (source->sink->terminal ? terminal_hold : log_hold));
}

/* False at the end of the stream. */
static bool receive(source *source, int descriptor) {
  char text[1 << 16];
  ssize_t received = read(descriptor, text, sizeof text);
  if (received <= 0)
    return false;
  size_t length = (size_t)received;
  const char *newline = memrchr(text, '\n', length);
  size_t whole = newline ? (size_t)(newline + 1 - text) : 0;
  if (whole)
    release(source, text, whole);
  if (whole < length)
    hold(source, text + whole, length - whole);
  /* A full stdio buffer breaks off anywhere, and the rest of that line may be minutes away. */
  if (whole && length % STDIO_BLOCK == 0)
    source->release_time = INFINITY;
  return true;
}

static int poll_timeout(const relay *self) {
  double earliest = INFINITY;
  for (size_t i = 0; i < self->count; i++)
    earliest = fmin(earliest, self->sources[i].release_time);
  return isinf(earliest) ? -1 : (int)ceil(1e3 * fmax(earliest - now(), 0));
}

/* Serves each source once. False when the writers are gone and nothing is left to read. */
static bool take_turn(relay *self) {
  int ready = poll(self->polls, self->count + 1, poll_timeout(self));
  if (ready < 0)
    return true;
  bool last = ready == 1 && self->polls[self->count].revents;
  double time = now();
  for (size_t i = 0; i < self->count; i++) {
    source *source = &self->sources[i];
    struct pollfd *stream = &self->polls[i];
    if (stream->revents && !receive(source, stream->fd)) {
      close(stream->fd);
      stream->fd = -1;
    }
    if (source->held && (last || stream->fd < 0 || (!stream->revents && source->release_time <= time)))
      release(source, "", 0);
  }
  return !last;
}

static void *carry(void *argument) {
  relay *self = argument;
  for (bool announced = false; take_turn(self);)
    if (!announced && relay_error(self))
      announced = !kill(getpid(), SIGNAL_OUTPUT_FAILED);
  return NULL;
}

bool relay_start(relay *self) {
  int error = pthread_create(&self->thread, NULL, carry, self);
  if (error)
    complain("cannot start a thread to forward output: %s", strerror(error));
  return !error;
}

bool relay_finish(relay *self, double seconds) {
  eventfd_write(self->writers_gone, 1);
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  lldiv_t later = lldiv(limit.tv_nsec + llround(seconds * 1e9), 1000000000);
  return !pthread_timedjoin_np(self->thread, NULL, &(struct timespec){limit.tv_sec + later.quot, later.rem});
}

void relay_end_line(relay *self) { sink_end_line(self->error_sink); }

int relay_error(const relay *self) { return self->sinks[0].error ? self->sinks[0].error : self->sinks[1].error; }
