/* The secret of ranks that meet at a store without PLAIT_SECRET. Each job has an empty /tmp and /dev/shm of its own. */
#include "calls.h"
#include "process.h"
#include "saves.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define IN_HOME "/tmp/home/.plait-secret"
#define IN_TMP "/tmp/.plait-secret-0"
#define IN_SHM "/dev/shm/.plait-secret-0"
#define LONG_TEXT "a text that is long enough to be a secret\n"

static void enter_empty_home(void) {
  enter_mount_namespace();
  CHECK(mount("tmpfs", "/tmp", "tmpfs", 0, "size=1m") == 0 && mount("tmpfs", "/dev/shm", "tmpfs", 0, "") == 0);
  CHECK(mkdir("/tmp/home", 0700) == 0 && setenv("HOME", "/tmp/home", true) == 0 && unsetenv("PLAIT_SECRET") == 0);
}

static void run_a_job(plait_options options) {
  plait_group *world;
  CHECK_OK(plait_init(&options, &world));
  check_works(world);
  CHECK_OK(plait_finalize(world));
  meet();
}

static void check_is_private(const char *path) {
  struct stat file;
  CHECK(stat(path, &file) == 0 && (file.st_mode & 0777) == 0600 && file.st_size > 64);
}

TEST(ranks_that_start_together_make_one_private_file_and_keep_it, .ranks = {16}, .unjoined = true,
     .prepare = enter_empty_home) {
  run_a_job(job_options());
  CHECK_EQUAL(count_entries("/tmp/home"), 0); /* no stranger reaches a local: store */
  meet();
  run_a_job(store_options());
  check_is_private(IN_HOME);
  CHECK_EQUAL(count_entries("/tmp/home") + count_entries("/tmp"), 2);
  size_t length;
  char *secret = load_file(IN_HOME, &length);
  plait_options options = store_options();
  options.secret = me.rank % 2 ? secret : NULL;
  run_a_job(options);
  free(secret);
}

TEST(a_process_that_cannot_read_the_file_gets_no_rank, .ranks = {3}, .unjoined = true, .prepare = enter_empty_home) {
  CHECK(me.rank != 2 || (mkdir("/tmp/other", 0700) == 0 && setenv("HOME", "/tmp/other", true) == 0));
  plait_options options = store_options();
  CHECK_ERROR(plait_init(&options, &me.world), PLAIT_ERROR_SETTING, "rank 2", "scp -p ~/.plait-secret HOST:");
}

enum { MISSING_HOME, READ_ONLY_HOME, FULL_HOME, READABLE, TOO_SHORT, LINK, FLAWS };

static void plant(int flaw, const char *path) {
  const char *file = flaw == LINK ? "/tmp/target" : path;
  store_file(file, LONG_TEXT, flaw == TOO_SHORT ? 6 : strlen(LONG_TEXT));
  CHECK(chmod(file, flaw == READABLE ? 0640 : 0600) == 0 && (flaw != LINK || symlink(file, path) == 0));
}

static void spoil_home(int flaw) {
  CHECK(mount("tmpfs", "/tmp/home", "tmpfs", flaw == READ_ONLY_HOME ? MS_RDONLY : 0, "nr_blocks=1") == 0);
  if (flaw == FULL_HOME)
    store_file("/tmp/home/filling", "x", 1);
  if (flaw >= READABLE)
    plant(flaw, IN_HOME);
}

TEST(a_home_folder_that_cannot_keep_a_secret_needs_no_set_up, .ranks = {3}, .rounds = FLAWS, .unjoined = true,
     .prepare = enter_empty_home) {
  int flaw = me.round, planted = flaw >= READABLE ? flaw : READABLE;
  CHECK(setenv("HOME", flaw == MISSING_HOME ? "/tmp/missing" : "/tmp/home", true) == 0);
  if (me.rank == 0)
    spoil_home(flaw);
  meet();
  run_a_job(store_options());
  check_is_private(IN_TMP);
  meet();
  if (me.rank == 0) {
    CHECK(unlink(IN_TMP) == 0);
    plant(planted, IN_TMP);
  }
  meet();
  run_a_job(store_options());
  check_is_private(IN_SHM);
  meet();
  if (me.rank == 0) {
    CHECK(unlink(IN_SHM) == 0);
    plant(planted, IN_SHM);
    plait_options options = store_options();
    CHECK(plait_init(&options, &me.world) != PLAIT_OK);
    CHECK_MENTIONS("PLAIT_SECRET is not set", IN_TMP, IN_SHM);
    CHECK(unlink(IN_TMP) == 0 && unlink(IN_SHM) == 0);
  }
}

/* In the second round the user has no entry, as in many containers. */
TEST(without_the_variable_the_home_folder_is_that_of_the_users_entry, .ranks = {2}, .rounds = 2, .unjoined = true,
     .prepare = enter_empty_home) {
  const char *entry = me.round ? "other:x:1:1::/:/bin/sh\n" : "root:x:0:0::/tmp/home:/bin/sh\n";
  if (me.rank == 0) {
    store_file("/tmp/passwd", entry, strlen(entry));
    store_file("/tmp/nsswitch", "passwd: files\n", strlen("passwd: files\n"));
    CHECK(mount("/tmp/passwd", "/etc/passwd", "none", MS_BIND, NULL) == 0);
    CHECK(mount("/tmp/nsswitch", "/etc/nsswitch.conf", "none", MS_BIND, NULL) == 0);
  }
  CHECK((me.round == 0 && me.rank == 0) || unsetenv("HOME") == 0);
  meet();
  run_a_job(store_options());
  check_is_private(me.round ? IN_TMP : IN_HOME);
}
