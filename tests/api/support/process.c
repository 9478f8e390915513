/* Reads /proc and sets resource limits. */
#include "process.h"
#include "harness.h"
#include <dirent.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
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

int socket_option(int descriptor, int name) {
  int value = 0;
  getsockopt(descriptor, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
  return value;
}

bool is_connection(int descriptor) {
  struct sockaddr_in6 peer = {0};
  return getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
         peer.sin6_family != AF_UNIX;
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

double processor_seconds(void) {
  struct rusage usage;
  CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
  return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void map_to_root(const char *path, unsigned id) {
  char line[32];
  snprintf(line, sizeof line, "0 %u 1", id);
  write_file(path, line);
}

void enter_mount_namespace(void) {
  unsigned user = getuid();
  unsigned group = getgid();
  CHECK(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0);
  write_file("/proc/self/setgroups", "deny");
  map_to_root("/proc/self/uid_map", user);
  map_to_root("/proc/self/gid_map", group);
  CHECK(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0);
}
