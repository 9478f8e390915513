/* Running out of memory is an error, after which plait works again. */
#include "calls.h"
#include "process.h"
#include <stdlib.h>
#include <sys/resource.h>

static void check_ok_or_exhausted(plait_status status) {
  if (status != PLAIT_OK)
    CHECK_STATUS(status, PLAIT_ERROR_RESOURCE);
}

TEST(shareable_memory_beyond_the_limit_is_an_error, .ranks = {1}) {
  void *memory = NULL;
  size_t limit = set_limit(RLIMIT_AS, status_bytes("VmSize") + 16 * MIB);
  CHECK_STATUS(plait_alloc(256 * MIB, &memory), PLAIT_ERROR_RESOURCE);
  CHECK(!memory);
  set_limit(RLIMIT_AS, limit);
  CHECK_OK(plait_alloc(MIB, &memory));
  CHECK_OK(plait_free(memory));
}

/* libcrypto sets itself up at its first use, and stays broken for the whole process if memory runs out just then. */
static void use_libcrypto(void) {
  plait_options options = PLAIT_OPTIONS_INIT;
  options.secret = "any";
  plait_group *world = NULL;
  CHECK_OK(plait_init(&options, &world));
  CHECK_OK(plait_finalize(world));
}

TEST(a_job_in_too_little_address_space_fails_cleanly, .ranks = {2}, .rounds = 2, .unjoined = true,
     .prepare = use_libcrypto) {
  const int limited = me.round;
  float *data = allocate(MIB, sizeof *data);
  plait_status status = PLAIT_ERROR_RESOURCE;
  for (int attempt = 0; *shared_counter() == attempt; attempt++) {
    describe("attempt %d", attempt);
    plait_options options = job_options();
    options.interrupted = counter_exceeds;
    options.interrupted_context = &attempt;
    size_t room = 64 * KIB << 2 * attempt;
    size_t limit = me.rank == limited ? set_limit(RLIMIT_AS, status_bytes("VmSize") + room) : 0;
    meet();
    status = plait_init(&options, &me.world);
    if (status == PLAIT_OK)
      status = plait_allreduce(me.world, data, data, MIB, PLAIT_F32, PLAIT_SUM, NULL);
    if (me.rank == limited) {
      set_limit(RLIMIT_AS, limit);
      check_ok_or_exhausted(status);
      *shared_counter() += status != PLAIT_OK;
    }
    meet();
    leave();
  }
  CHECK_OK(status);
  CHECK(*shared_counter() > 0);
  free(data);
}

/* Takes all that malloc will give, as a chain of blocks. */
static void **hoard(void) {
  void **chain = NULL;
  for (size_t bytes = MIB; bytes >= sizeof chain; bytes = bytes > KIB ? bytes / 2 : bytes - 8)
    for (void **block = malloc(bytes); block; block = malloc(bytes)) {
      *block = chain;
      chain = block;
    }
  return chain;
}

static void **give_back(void **chain, int blocks) {
  for (; chain && blocks != 0; blocks--) {
    void **next = *chain;
    free(chain);
    chain = next;
  }
  return chain;
}

static void do_nothing(void *argument, plait_status status) { (void)argument, (void)status; }

static void use_streams(void) {
  plait_stream *stream = NULL;
  plait_event *event = NULL;
  check_ok_or_exhausted(plait_stream_create(&stream));
  check_ok_or_exhausted(plait_event_create(&event));
  if (stream && event) {
    check_ok_or_exhausted(plait_stream_call(stream, do_nothing, NULL));
    check_ok_or_exhausted(plait_event_record(event, stream));
    check_ok_or_exhausted(plait_stream_wait_event(stream, event));
  }
  plait_event_destroy(event);
  plait_stream_destroy(stream);
}

static plait_status use_group(plait_group *group, int *data, size_t count) {
  plait_work *work = NULL;
  plait_status status = plait_allreduce(group, data, data, count, PLAIT_I32, PLAIT_SUM, &work);
  if (status == PLAIT_OK)
    status = plait_wait(work);
  if (status == PLAIT_OK)
    status = me.rank ? plait_recv(group, data, count, PLAIT_I32, 0, 0, NULL, NULL)
                     : plait_send(group, data, count, PLAIT_I32, 1, 0, NULL);
  return status;
}

TEST(an_exhausted_heap_gives_errors_on_every_rank, .ranks = {2}, .unjoined = true) {
  const size_t count = 100000;
  int *data = allocate(count, sizeof *data);
  for (int spare = 0; spare < 24; spare++) {
    describe("%d blocks to spare", spare / 2);
    plait_options options = job_options();
    join(&options);
    bool limited = me.rank == spare % 2;
    size_t limit = limited ? set_limit(RLIMIT_DATA, 4096) : 0;
    void **chain = limited ? give_back(hoard(), spare * spare / 4) : NULL;
    meet();
    double start = now();
    plait_status status = use_group(me.world, data, count);
    use_streams();
    meet();
    give_back(chain, -1);
    if (limited)
      set_limit(RLIMIT_DATA, limit);
    if (status != PLAIT_OK)
      CHECK_FAULT(me.world, PLAIT_ERROR_RESOURCE, RANK(spare % 2));
    CHECK_ELAPSED(start, 0);
    meet();
  }
  free(data);
}
