/* Lets processes share a trace's file. It uses open file description locks, which are released when their process
 * dies. */
#include "trace/file.h"

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Two bytes serve as locks. A process locks the first while it writes, and shares the second while it has the file
 * open. */
enum { WRITER_BYTE, USERS_BYTE };

/* The wait is counted in tries and not by the clock, so that it does not run out while the whole job is suspended. */
enum { WAIT_LIMIT_SECONDS = 10, TRIES_PER_SECOND = 1000 };

enum { SCAN_BYTES = 4096, MOST_OPENINGS = 100 };

static plait_status cannot(const char *action, const trace_file *file) {
  return error_from_errno("%s the trace \"%s\" (PLAIT_TRACE)", action, file->path);
}

static struct flock byte_lock(short type, int byte) {
  return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

static bool set_lock(const trace_file *file, short type, int byte) {
  struct flock lock = byte_lock(type, byte);
  return fcntl(file->descriptor, F_OFD_SETLK, &lock) == 0;
}

/* A rank that was stopped while it wrote must not hold the others for ever. */
static plait_status begin_writing(const trace_file *file) {
  for (int tries = 0; !set_lock(file, F_WRLCK, WRITER_BYTE); tries++) {
    if (errno != EAGAIN && errno != EACCES)
      return cannot("lock", file);
    if (tries == WAIT_LIMIT_SECONDS * TRIES_PER_SECOND)
      return error_set(PLAIT_ERROR_SYSTEM, "another process has kept the trace \"%s\" (PLAIT_TRACE) locked for %d s",
                       file->path, WAIT_LIMIT_SECONDS);
    nanosleep(&(struct timespec){0, 1000000000 / TRIES_PER_SECOND}, NULL);
  }
  return PLAIT_OK;
}

/* Refuses a file that is not a trace, so that a mistake in the setting cannot destroy it. A file with only part of the
 * opening passes, since its writer may have been killed there. */
static plait_status refuse_foreign(const trace_file *file) {
  static const char opening[] = "[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":";
  char bytes[sizeof opening - 1];
  ssize_t got = pread(file->descriptor, bytes, sizeof bytes, 0);
  if (got < 0)
    return cannot("read", file);
  if (memcmp(bytes, opening, (size_t)got) != 0)
    return error_set(PLAIT_ERROR_SETTING,
                     "PLAIT_TRACE: \"%s\" exists and is not a trace of plait's; remove it or name another file",
                     file->path);
  return PLAIT_OK;
}

/* Renames the file to the first of PATH.1, PATH.2 and so on that is free. A symbolic link to it stays. */
static plait_status set_aside(const trace_file *file) {
  char real[PATH_MAX], aside[PATH_MAX + 16];
  if (!realpath(file->path, real))
    return cannot("find", file);
  struct stat info;
  int number = 0;
  do
    (void)snprintf(aside, sizeof aside, "%s.%d", real, ++number);
  while (stat(aside, &info) == 0);
  if (errno != ENOENT || renameat(AT_FDCWD, real, AT_FDCWD, aside))
    return cannot("rename an earlier job's file for", file);
  log_info("an earlier job's trace is now \"%s\"", aside);
  return PLAIT_OK;
}

/* Gives PLAIT_PENDING if this or another process has set the file aside, so that the path must be opened again. */
static plait_status join_users(const trace_file *file) {
  struct stat opened, named;
  if (fstat(file->descriptor, &opened) || stat(file->path, &named))
    return errno == ENOENT ? PLAIT_PENDING : cannot("find", file);
  if (opened.st_ino != named.st_ino)
    return PLAIT_PENDING;
  struct flock others = byte_lock(F_WRLCK, USERS_BYTE);
  if (fcntl(file->descriptor, F_OFD_GETLK, &others))
    return cannot("lock", file);
  if (others.l_type != F_UNLCK || opened.st_size == 0)
    return set_lock(file, F_RDLCK, USERS_BYTE) ? PLAIT_OK : cannot("lock", file);
  plait_status status = set_aside(file);
  return status ? status : PLAIT_PENDING;
}

static plait_status try_to_open(trace_file *file) {
  struct stat info;
  file->descriptor = descriptor_open(open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file->descriptor < 0 || fstat(file->descriptor, &info))
    return cannot("open", file);
  if (!S_ISREG(info.st_mode))
    return error_set(PLAIT_ERROR_SETTING, "PLAIT_TRACE: \"%s\" is not a regular file", file->path);
  plait_status status = begin_writing(file);
  if (!status)
    status = refuse_foreign(file);
  if (!status)
    status = join_users(file);
  set_lock(file, F_UNLCK, WRITER_BYTE);
  return status;
}

plait_status trace_file_open(trace_file *file, const char *path, size_t length) {
  *file = (trace_file){strndup(path, length), -1};
  if (!file->path)
    return error_no_memory();
  for (int tries = 0; tries < MOST_OPENINGS; tries++) {
    plait_status status = try_to_open(file);
    if (status != PLAIT_PENDING)
      return status;
    descriptor_close(&file->descriptor);
  }
  return error_set(PLAIT_ERROR_SYSTEM, "the trace \"%s\" (PLAIT_TRACE) is another file each time that it is opened",
                   file->path);
}

/* Gives the offset after the last newline, or -1 on failure. What follows is the closing bracket, or part of a line
 * from a rank that was killed as it wrote. */
static off_t end_of_last_line(const trace_file *file, off_t size) {
  char bytes[SCAN_BYTES];
  for (off_t end = size; end > 0; end -= SCAN_BYTES) {
    off_t begin = end > SCAN_BYTES ? end - SCAN_BYTES : 0;
    ssize_t got = pread(file->descriptor, bytes, (size_t)(end - begin), begin);
    if (got < 0)
      return -1;
    const char *line_end = memrchr(bytes, '\n', (size_t)got);
    if (line_end)
      return begin + (line_end - bytes) + 1;
  }
  return 0;
}

/* Writes the bytes at the offset, and ends the file after them. */
static bool write_end(const trace_file *file, const char *bytes, size_t length, off_t offset) {
  for (ssize_t written; length > 0; bytes += written, length -= (size_t)written, offset += written)
    if ((written = pwrite(file->descriptor, bytes, length, offset)) < 0)
      return false;
  return ftruncate(file->descriptor, offset) == 0;
}

static plait_status write_lines(const trace_file *file, char *lines, size_t length) {
  struct stat info;
  off_t end = fstat(file->descriptor, &info) ? -1 : end_of_last_line(file, info.st_size);
  if (end < 0)
    return cannot("read", file);
  if (end == 0)
    lines[0] = '[';
  if (write_end(file, lines, length, end))
    return PLAIT_OK;
  plait_status status = cannot("write", file);
  write_end(file, "]", end > 0, end);
  return status;
}

plait_status trace_file_append(const trace_file *file, byte_buffer *lines) {
  if (lines->length == 0 && !lines->failed)
    return PLAIT_OK;
  if (!buffer_add(lines, "]", 1))
    return error_set(PLAIT_ERROR_RESOURCE, "out of memory for the trace \"%s\" (PLAIT_TRACE)", file->path);
  plait_status status = begin_writing(file);
  if (!status)
    status = write_lines(file, lines->bytes, lines->length);
  set_lock(file, F_UNLCK, WRITER_BYTE);
  lines->length = 0;
  return status;
}

void trace_file_close(trace_file *file) {
  descriptor_close(&file->descriptor);
  free(file->path);
}
