/* plait needs no room in /dev/shm, leaves no file, and gets over a full disk. Each job runs in a mount namespace of its
 * own. */
#include "calls.h"
#include "process.h"
#include "saves.h"
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

/* An empty /dev/shm of 64 MiB, as in a container, and an empty /tmp that is also the working and the home folder. */
static void enter_empty_folders(void) {
  enter_mount_namespace();
  CHECK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") == 0);
  CHECK(mount("tmpfs", "/tmp", "tmpfs", 0, "size=1m") == 0);
  CHECK(chdir("/tmp") == 0 && setenv("HOME", "/tmp", true) == 0 && setenv("TMPDIR", "/tmp", true) == 0);
  become_ordinary();
}

static void fill_shared_memory_folder(void) {
  enter_empty_folders();
  int file = open("/dev/shm/filler", O_CREAT | O_WRONLY, 0600);
  CHECK(file >= 0 && posix_fallocate(file, 0, (off_t)(64 * MIB)) == 0);
  CHECK(posix_fallocate(file, 0, (off_t)(64 * MIB + 1)) == ENOSPC && close(file) == 0);
}

TEST(eight_ranks_reduce_256_mib_in_little_memory_beside_a_small_dev_shm, .ranks = {8}, .prepare = enter_empty_folders) {
  const size_t bytes = 256 * MIB;
  unsigned char *data = allocate(bytes, 1);
  memset(data, me.rank, bytes);
  CHECK_OK(plait_allreduce(me.world, data, data, bytes / 4, PLAIT_U32, PLAIT_SUM, NULL));
  CHECK(data[0] == 28 && memcmp(data, data + 1, bytes - 1) == 0);
  CHECK(status_bytes("RssShmem") < 8 * 16 * MIB);
  free(data);
}

TEST(a_full_dev_shm_does_not_matter, .ranks = {3}, .prepare = fill_shared_memory_folder) {
  exercise_all(me.world, MIB, 0);
}

static bool victim_is_dead(void *victim) { return *(int *)victim >= 0 && was_killed(*(int *)victim) && !me.world; }

/* Every round uses the same rendezvous or store, and the last two kill nobody. A survivor may be waiting for a rank
 * that died before it had shown itself, which only a timeout or an interruption of its start-up can end. */
TEST(ranks_killed_at_random_moments_leave_no_file_and_no_obstacle, .ranks = {4}, .rounds = 52, .unjoined = true,
     .prepare = enter_empty_folders) {
  uint64_t state = (uint64_t)me.round;
  int victim = me.round < 50 ? draw(&state, me.size) : -1;
  double delay = 1e-6 * draw(&state, 100 << draw(&state, 9));
  plait_options options = me.round % 2 ? store_options() : job_options();
  options.secret = "in place of a file in the home folder";
  options.interrupted = victim_is_dead;
  options.interrupted_context = &victim;
  meet();
  if (me.rank == victim)
    start_thread(die_after, &delay);

  plait_status status = plait_init(&options, &me.world);
  if (victim < 0) {
    CHECK_OK(status);
    check_works(me.world);
  }
  if (status != PLAIT_OK)
    ++*shared_counter();
  for (uint64_t seed = 0; victim >= 0 && status == PLAIT_OK; seed++) {
    call made = varied_call(me.world, (call_kind)(seed % COLLECTIVES), seed % 3 ? 8 : 100 * KIB, seed);
    prepare(&made);
    status = issue(&made, NULL);
    if (status == PLAIT_OK)
      verify(&made);
    else
      discard(&made);
  }
  if (me.rank == victim)
    doze(PATIENCE);
  meet();
  /* A rank whose start-up the death has failed is gone as well, and may be the one that is named. */
  if (victim >= 0 && *shared_counter() == 0)
    CHECK_FAULT(me.world, PLAIT_ERROR_RANK_DIED, RANK(victim));
  CHECK_EQUAL(count_entries("/dev/shm") + count_entries("/tmp"), 0);
}

TEST(a_full_disk_leaves_the_old_checkpoint_whole_and_no_leftovers, .ranks = {1, 3}, .prepare = enter_empty_folders) {
  model sample = {1, {table_of("words", 300, 32, PLAIT_F32, PLAIT_ADAGRAD)}, NULL};
  create_model(&sample, me.world);
  fill_model(&sample, 1);
  CHECK_OK(plait_embedding_save(sample.embedding, "saved", NULL));
  int filler = me.rank ? -1 : open("filler", O_CREAT | O_WRONLY, 0600);
  off_t filled = 0;
  while (me.rank == 0 && posix_fallocate(filler, filled, 1) == 0)
    filled += getpagesize();
  /* The room grows by a page at a time, so the disk runs full in each file in turn. */
  int failures = 0;
  for (;; failures++) {
    fill_model(&sample, 2);
    plait_status status = plait_embedding_save(sample.embedding, "saved", NULL);
    if (status == PLAIT_OK)
      break;
    CHECK_ERROR(status, PLAIT_ERROR_RESOURCE, "/tmp/saved/plait", "No space left on device");
    CHECK_EQUAL(count_entries("saved"), 2 + me.size);
    CHECK_OK(plait_embedding_restore(sample.embedding, "saved", NULL));
    check_model(&sample, 1);
    CHECK(me.rank || ftruncate(filler, filled -= getpagesize()) == 0);
  }
  CHECK(failures > 300 * 32 * 8 / getpagesize());
  fill_model(&sample, 3);
  CHECK_OK(plait_embedding_restore(sample.embedding, "saved", NULL));
  check_model(&sample, 2);
  CHECK_OK(plait_embedding_destroy(sample.embedding));
}
