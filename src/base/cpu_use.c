/* Reads the scheduler's statistics from /proc. */
#include "base/cpu_use.h"

#include "base/hash.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The file begins with the nanoseconds that the thread has run, and those that it has been ready to. */
static void add_thread(cpu_use *use, int folder, const char *thread) {
  char path[NAME_MAX + sizeof "/schedstat"], line[96] = "", *rest;
  (void)snprintf(path, sizeof path, "%s/schedstat", thread);
  int file = openat(folder, path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return;
  use->threads += read(file, line, sizeof line - 1) > 0;
  close(file);
  use->ran += (double)strtoull(line, &rest, 10) * 1e-9;
  use->queued += (double)strtoull(rest, NULL, 10) * 1e-9;
}

cpu_use cpu_use_read(void) {
  cpu_use use = {0};
  cpu_set_t cpus;
  int folder = sched_getaffinity(getpid(), sizeof cpus, &cpus) ? -1 : open("/proc/self/task", O_RDONLY | O_CLOEXEC);
  DIR *threads = folder < 0 ? NULL : fdopendir(folder);
  if (!threads) {
    if (folder >= 0)
      close(folder);
    return use;
  }
  for (const struct dirent *thread; (thread = readdir(threads));)
    if (thread->d_name[0] != '.')
      add_thread(&use, folder, thread->d_name);
  closedir(threads);
  use.cpus = CPU_COUNT(&cpus);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &cpus))
      use.cpu_hash = hash_add(use.cpu_hash, cpu);
  return use;
}
