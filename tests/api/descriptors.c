/* Running out of descriptors is an error, after which plait works again. */
#include "calls.h"
#include "process.h"
#include <sys/resource.h>

TEST(start_up_with_too_few_descriptors_fails_cleanly, .ranks = {3}, .rounds = 2, .unjoined = true) {
  const int limited = me.round;
  const int first_descriptors = count_descriptors();
  bool joined = false;
  for (int spare = 0; !joined; spare++) {
    describe("%d descriptors to spare", spare);
    CHECK(spare < 40);
    plait_options options = job_options();
    options.interrupted = counter_exceeds;
    options.interrupted_context = &spare;
    size_t limit = me.rank == limited ? set_limit(RLIMIT_NOFILE, (size_t)count_descriptors() + (size_t)spare) : 0;
    plait_status status = plait_init(&options, &me.world);
    if (status == PLAIT_OK)
      status = doomed(plain_call(me.world, ALLTOALL, 100000));
    if (me.rank == limited) {
      set_limit(RLIMIT_NOFILE, limit);
      if (status != PLAIT_OK) {
        CHECK_STATUS(status, PLAIT_ERROR_RESOURCE);
        ++*shared_counter();
      }
    }
    meet();
    joined = *shared_counter() == spare;
    if (joined)
      CHECK_OK(status);
    meet();
    leave();
    CHECK(count_descriptors() <= first_descriptors + 1); /* The heap of plait_alloc may keep one. */
  }
  CHECK(*shared_counter() > 0);
}

TEST(groups_and_shareable_memory_cost_no_descriptors, .ranks = {3}, .prepare = become_ordinary) {
  enum { BUFFERS = 2000 };
  void *buffers[BUFFERS];
  exercise_all(me.world, 100 * KIB, 0);
  int descriptors = count_descriptors();
  for (int i = 0; i < BUFFERS; i++)
    CHECK_OK(plait_alloc(1 + (size_t)i, &buffers[i]));
  CHECK(count_descriptors() <= descriptors + 1);
  size_t limit = set_limit(RLIMIT_NOFILE, (size_t)descriptors + 8);
  for (int i = 0; i < 20; i++) {
    call made = plain_call(copy_of_world(NULL), ALLREDUCE, 100000);
    made.memory = SHAREABLE;
    exercise(made);
  }
  set_limit(RLIMIT_NOFILE, limit);
  for (int i = 0; i < BUFFERS; i++)
    CHECK_OK(plait_free(buffers[i]));
}

TEST(a_rank_with_no_descriptor_to_spare_gets_results_or_an_error, .ranks = {3}, .needs = SHARED_MEMORY) {
  plait_group *group = copy_of_world(NULL);
  call made = plain_call(group, ALLREDUCE, MIB);
  made.memory = me.rank == 1 ? ORDINARY : SHAREABLE;
  size_t limit = me.rank == 1 ? set_limit(RLIMIT_NOFILE, (size_t)count_descriptors()) : 0;
  meet();
  prepare(&made);
  plait_status status = issue(&made, NULL);
  if (me.rank == 1)
    set_limit(RLIMIT_NOFILE, limit);
  if (status != PLAIT_OK) {
    CHECK_FAULT(group, PLAIT_ERROR_RESOURCE, RANK(1));
    scribble(&made);
  }
  verify(&made);
  meet();
  exercise_all(me.world, MIB, 0);
}
