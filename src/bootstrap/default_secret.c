/* Keeps the user's secret in the home folder, which a cluster's hosts often share. Where that cannot hold it, as in
 * many containers, /tmp or /dev/shm serves the ranks of one host. */
#include "bootstrap/default_secret.h"

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME ".plait-secret"

enum { LEAST_LENGTH = 32 };

typedef struct secret_file {
  char path[PATH_MAX];
  uid_t folder_owner;
  bool is_shortage; /* this process lacked memory or descriptors, so its neighbours may well be using the file */
} secret_file;

static plait_status cannot(const char *action, secret_file *file) {
  file->is_shortage = errno == ENOMEM || errno == EMFILE || errno == ENFILE;
  return error_from_errno("%s %s", action, file->path);
}

/* Links a finished draft to the path, so that ranks which start together all read the whole of the first one's. That
 * holds on NFS too. */
static plait_status create(secret_file *file) {
  uint64_t bits[5];
  plait_status status = random_fill(bits, sizeof bits);
  if (status)
    return status;
  char draft[PATH_MAX + 32], line[66];
  (void)snprintf(draft, sizeof draft, "%s.%016" PRIx64, file->path, bits[4]);
  int length = snprintf(line, sizeof line, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "\n", bits[0],
                        bits[1], bits[2], bits[3]);
  int descriptor = descriptor_open(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (descriptor < 0)
    return cannot("make", file);
  /* Root with another's HOME, as under sudo, must not leave a file there that this user cannot read. */
  if (geteuid() == 0 && fchown(descriptor, file->folder_owner, (gid_t)-1))
    log_info("%s stays root's", file->path);
  errno = ENOSPC; /* a short write sets none */
  if (pwrite(descriptor, line, (size_t)length, 0) != length || TEMP_FAILURE_RETRY(fsync(descriptor)) ||
      (link(draft, file->path) && errno != EEXIST))
    status = cannot("make", file);
  descriptor_close(&descriptor);
  unlinkat(AT_FDCWD, draft, 0);
  return status;
}

/* The folder's owner counts as the user, since NFS may show both under another id. */
static plait_status read_secret(int descriptor, secret_file *file, default_secret *secret) {
  struct stat info;
  if (descriptor < 0 || fstat(descriptor, &info))
    return cannot("open", file);
  if ((info.st_uid != geteuid() && info.st_uid != file->folder_owner) || info.st_mode & (S_IRWXG | S_IRWXO))
    return error_set(PLAIT_ERROR_SETTING, "%s is another user's, or open to others", file->path);
  *secret = (default_secret){0};
  if (pread(descriptor, secret->chars, sizeof secret->chars - 1, 0) < 0)
    return cannot("read", file);
  if (strlen(secret->chars) < LEAST_LENGTH)
    return error_set(PLAIT_ERROR_SETTING, "%s has fewer than %d characters", file->path, LEAST_LENGTH);
  log_info("secret: the one in %s, since PLAIT_SECRET is not set", file->path);
  return PLAIT_OK;
}

/* In /tmp, a stranger may have put a link or a pipe at the path. */
static int open_secret(const secret_file *file) {
  return descriptor_open(open(file->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

static plait_status find_in(const char *folder, const char *name, secret_file *file, default_secret *secret) {
  (void)snprintf(file->path, sizeof file->path, "%s/%s", folder, name);
  struct stat info;
  if (stat(folder, &info))
    return cannot("open", file);
  file->folder_owner = info.st_uid;
  plait_status status = PLAIT_OK;
  int descriptor = open_secret(file);
  if (descriptor < 0 && errno == ENOENT) {
    status = create(file);
    descriptor = open_secret(file); /* if that has failed, another rank may have taken the last of the quota for it */
  }
  if (descriptor >= 0 || !status)
    status = read_secret(descriptor, file, secret);
  descriptor_close(&descriptor);
  return status;
}

static plait_status find_at_home(secret_file *file, default_secret *secret) {
  const char *home = settings_variable("HOME");
  struct passwd entry, *user = NULL;
  char texts[4096];
  if (!home && !getpwuid_r(geteuid(), &entry, texts, sizeof texts, &user) && user)
    home = user->pw_dir;
  return home ? find_in(home, FILE_NAME, file, secret) : error_set(PLAIT_ERROR_SETTING, "HOME is not set");
}

plait_status default_secret_find(default_secret *secret) {
  static const char *const shared_folders[] = {"/tmp", "/dev/shm", NULL};
  char name[sizeof FILE_NAME + 16];
  (void)snprintf(name, sizeof name, FILE_NAME "-%u", geteuid());
  secret_file file = {0};
  text causes = {0};
  plait_status status = find_at_home(&file, secret);
  for (const char *const *folder = shared_folders; status; folder++) {
    text_add(&causes, "; %s", plait_last_error());
    if (file.is_shortage || !*folder)
      return error_set(status, "PLAIT_SECRET is not set, and no file can take its place%s", causes.chars);
    log_info("looking for a secret in %s: %s", *folder, plait_last_error());
    status = find_in(*folder, name, &file, secret);
  }
  return PLAIT_OK;
}
