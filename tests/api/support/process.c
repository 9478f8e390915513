/* Reads /proc and sets resource limits. */
#include "process.h"
#include "harness.h"
#include <dirent.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int count_entries(const char *path) {
  DIR *folder = opendir(path);
  CHECK(folder);
  int count = 0;
  while (readdir(folder))
    count++;
  closedir(folder);
  return count - 2;
}

/* Reading the folder takes a descriptor too. */
int count_descriptors(void) { return count_entries("/proc/self/fd") - 1; }
int count_threads(void) { return count_entries("/proc/self/task"); }

size_t status_bytes(const char *field) {
  FILE *status = fopen("/proc/self/status", "r");
  CHECK(status);
  char line[256];
  do
    CHECK(fgets(line, sizeof line, status));
  while (strncmp(line, field, strlen(field)) != 0);
  CHECK(fclose(status) == 0);
  return strtoul(line + strlen(field) + 1, NULL, 10) * KIB;
}

size_t set_limit(int resource, size_t limit) {
  struct rlimit limits;
  CHECK(getrlimit(resource, &limits) == 0);
  size_t old = limits.rlim_cur;
  limits.rlim_cur = limit;
  CHECK(setrlimit(resource, &limits) == 0);
  return old;
}

void become_ordinary(void) {
  CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}) == 0);
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
  CHECK(syscall(SYS_capset, &header, none) == 0);
}
