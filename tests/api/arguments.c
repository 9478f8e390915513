/* A bad argument gets an error that names the value, and leaves the group as it was. */
#include "calls.h"
#include <math.h>
#include <string.h>

#define REFUSED(call, ...) CHECK_ERROR(call, PLAIT_ERROR_ARGUMENT, __VA_ARGS__)
#define REJECTED(call) CHECK_STATUS(call, PLAIT_ERROR_ARGUMENT)

/* Only rank 1 makes the bad calls, so a refusal that counted as a call would put the ranks out of step. */
#define REFUSAL_TEST(name)                                                                                             \
  static void make_##name(plait_group *world, float *in, float *out);                                                  \
  TEST(name, .ranks = {2}) {                                                                                           \
    float in[16] = {0};                                                                                                \
    float out[16] = {0};                                                                                               \
    if (me.rank == 1)                                                                                                  \
      make_##name(me.world, in, out);                                                                                  \
    exercise_all(me.world, 100, 0);                                                                                    \
  }                                                                                                                    \
  static void make_##name(plait_group *world, float *in, float *out)

REFUSAL_TEST(unknown_types_and_reductions_are_refused) {
  REFUSED(plait_allreduce(world, in, out, 1, 99, PLAIT_SUM, NULL), "99");
  REFUSED(plait_allgather(world, in, out, 0, PLAIT_F64_LOC + 1, NULL), "21");
  REFUSED(plait_send(world, in, 1, 99, 0, 0, NULL), "99");
  REJECTED(plait_broadcast(world, in, 1, (plait_dtype)-1, 0, NULL));
  REFUSED(plait_allreduce(world, in, out, 1, PLAIT_F32, 99, NULL), "99");
  for (plait_dtype dtype = 0; dtype <= PLAIT_C128; dtype++)
    for (plait_op op = 0; op <= PLAIT_BXOR; op++)
      if (!is_defined(&(recipe){.dtype = dtype, .op = op}))
        REFUSED(plait_reduce(world, in, out, 1, dtype, op, 0, NULL), plait_dtype_name(dtype), plait_op_name(op));
  REFUSED(plait_allreduce(world, in, out, 1, PLAIT_I32, plait_op_premul(2), NULL), "int32", "premul");
}

REFUSAL_TEST(ranks_and_tags_out_of_range_are_refused) {
  const size_t counts[] = {1, 1};
  plait_work *work = NULL;
  REFUSED(plait_broadcast(world, in, 1, PLAIT_F32, 2, &work), "2");
  CHECK(!work);
  REFUSED(plait_broadcast(world, in, 0, PLAIT_F32, -1, NULL), "-1");
  REFUSED(plait_reduce(world, in, out, 1, PLAIT_F32, PLAIT_SUM, 77, NULL), "77");
  REFUSED(plait_gather(world, in, out, 1, PLAIT_F32, 77, NULL), "77");
  REFUSED(plait_scatter(world, in, out, 1, PLAIT_F32, -77, NULL), "-77");
  REFUSED(plait_gatherv(world, in, 1, out, counts, NULL, PLAIT_F32, 77, NULL), "77");
  REFUSED(plait_scatterv(world, in, counts, NULL, out, 1, PLAIT_F32, 77, NULL), "77");
  REFUSED(plait_send(world, in, 1, PLAIT_F32, 2, 0, NULL), "2");
  REFUSED(plait_send(world, in, 1, PLAIT_F32, PLAIT_ANY_SOURCE, 0, NULL), "-1");
  REFUSED(plait_send(world, in, 1, PLAIT_F32, 0, -5, NULL), "-5");
  REFUSED(plait_recv(world, out, 1, PLAIT_F32, -2, 0, NULL, NULL), "-2");
  REFUSED(plait_recv(world, out, 1, PLAIT_F32, 0, -1, NULL, NULL), "-1");
}

REFUSAL_TEST(missing_buffers_and_counts_are_refused) {
  const size_t counts[] = {1, 1};
  REFUSED(plait_allreduce(world, NULL, out, 1, PLAIT_F32, PLAIT_SUM, NULL), "NULL");
  REFUSED(plait_allreduce(world, in, NULL, 1, PLAIT_F32, PLAIT_SUM, NULL), "NULL");
  REFUSED(plait_reduce(world, in, NULL, 1, PLAIT_F32, PLAIT_SUM, 1, NULL), "NULL");
  REFUSED(plait_scatter(world, NULL, out, 1, PLAIT_F32, 1, NULL), "NULL");
  REFUSED(plait_broadcast(world, NULL, 1, PLAIT_F32, 0, NULL), "NULL");
  REFUSED(plait_send(world, NULL, 1, PLAIT_F32, 0, 0, NULL), "NULL");
  REFUSED(plait_recv(world, NULL, 1, PLAIT_F32, 0, 0, NULL, NULL), "NULL");
  REFUSED(plait_allgatherv(world, in, out, NULL, NULL, PLAIT_F32, NULL), "NULL");
  REFUSED(plait_reduce_scatterv(world, in, NULL, NULL, out, PLAIT_F32, PLAIT_SUM, NULL), "NULL");
  REFUSED(plait_gatherv(world, in, 1, out, NULL, NULL, PLAIT_F32, 1, NULL), "NULL");
  REFUSED(plait_alltoallv(world, in, counts, NULL, out, NULL, NULL, PLAIT_F32, NULL), "NULL");
}

REFUSAL_TEST(overlap_other_than_in_place_is_refused) {
  const size_t counts[] = {2, 2};
  REJECTED(plait_allreduce(world, in, in + 3, 4, PLAIT_F32, PLAIT_SUM, NULL));
  REJECTED(plait_allreduce(world, (char *)in + 15, in, 4, PLAIT_F32, PLAIT_SUM, NULL));
  REJECTED(plait_allgather(world, in, in, 4, PLAIT_F32, NULL));
  REJECTED(plait_reduce_scatter(world, in, in + 2, 4, PLAIT_F32, PLAIT_SUM, NULL));
  REJECTED(plait_alltoall(world, in, in + 4, 4, PLAIT_F32, NULL));
  REJECTED(plait_alltoallv(world, in, counts, NULL, in, (size_t[]){1, 2}, NULL, PLAIT_F32, NULL));
  REJECTED(plait_allgatherv(world, in, out, counts, (size_t[]){0, 1}, PLAIT_F32, NULL));
}

REFUSAL_TEST(sizes_that_overflow_are_refused) {
  REFUSED(plait_allreduce(world, in, in, SIZE_MAX, PLAIT_F32, PLAIT_SUM, NULL), "18446744073709551615");
  REJECTED(plait_broadcast(world, in, SIZE_MAX / 4 + 2, PLAIT_F32, 0, NULL));
  REJECTED(plait_alltoall(world, in, in, SIZE_MAX / 8 + 2, PLAIT_F32, NULL));
  REJECTED(plait_send(world, in, SIZE_MAX / 4 + 2, PLAIT_F32, 0, 0, NULL));
  REJECTED(plait_allgatherv(world, in, out, (size_t[]){SIZE_MAX, 2}, NULL, PLAIT_U8, NULL));
  REJECTED(plait_allgatherv(world, in, out, (size_t[]){2, 2}, (size_t[]){SIZE_MAX, 4}, PLAIT_F32, NULL));
}

REFUSAL_TEST(a_rank_that_disagrees_with_itself_is_refused) {
  const size_t counts[] = {1, 13};
  REFUSED(plait_gatherv(world, in, 11, out, counts, NULL, PLAIT_F32, 1, NULL), "11", "13");
  REFUSED(plait_scatterv(world, in, counts, NULL, out, 11, PLAIT_F32, 1, NULL), "11", "13");
  REFUSED(plait_alltoallv(world, in, counts, NULL, out, (size_t[]){1, 11}, NULL, PLAIT_F32, NULL), "11", "13");
}

/* A struct from a later header may hold wishes that this library would overlook, and a shorter one is no release's. */
TEST(a_struct_of_an_unknown_size_is_refused, .ranks = {1}) {
  plait_group *group;
  for (int excess = -8; excess <= 8; excess += 16) {
    plait_options options = PLAIT_OPTIONS_INIT;
    plait_store store = PLAIT_STORE_INIT;
    store.struct_size += (size_t)excess;
    options.store = &store;
    REFUSED(plait_init(&options, &group), "plait_store.struct_size");
    options.struct_size = excess < 0 ? sizeof(void *) : sizeof options + (size_t)excess;
    REFUSED(plait_init(&options, &group), "plait_options.struct_size");

    plait_group_options group_options = PLAIT_GROUP_OPTIONS_INIT;
    group_options.struct_size = excess < 0 ? sizeof(void *) : sizeof group_options + (size_t)excess;
    REFUSED(plait_group_split(me.world, 0, 0, &group_options, &group), "plait_group_options.struct_size");

    plait_recovery_options recovery = PLAIT_RECOVERY_OPTIONS_INIT;
    recovery.struct_size += (size_t)excess;
    REFUSED(plait_group_shrink(me.world, &recovery, NULL, &group), "plait_recovery_options.struct_size");
  }
}

TEST(bad_groups_are_refused, .ranks = {2}) {
  plait_group *group = NULL;
  const int both[] = {0, 1};
  if (me.rank == 1) {
    REFUSED(plait_group_from_ranks(me.world, (int[]){1, 77}, 2, NULL, &group), "77");
    REFUSED(plait_group_from_ranks(me.world, (int[]){1, 1}, 2, NULL, &group), "1");
    REFUSED(plait_group_from_ranks(me.world, both, 1, NULL, &group), "1");
    REFUSED(plait_group_from_ranks(me.world, both, -3, NULL, &group), "-3");
    REJECTED(plait_group_from_ranks(me.world, both, 0, NULL, &group));
    REJECTED(plait_group_from_ranks(me.world, NULL, 2, NULL, &group));
    REJECTED(plait_group_from_ranks(me.world, both, 2, NULL, NULL));
    REJECTED(plait_group_from_ranks(me.world, both, 2, &(plait_group_options){0}, &group));
    REFUSED(plait_group_split(me.world, -7, 0, NULL, &group), "-7");
    REJECTED(plait_group_split(me.world, 0, 0, NULL, NULL));
    REJECTED(plait_group_set_linger(me.world, NAN));
    REFUSED(plait_group_set_linger(me.world, -2), "-2");
    REJECTED(plait_group_set_timeout(me.world, NAN));
    REFUSED(plait_group_set_timeout(me.world, -2), "-2");
  }
  char name[257] = {0};
  memset(name, 'n', 256);
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.name = name;
  REFUSED(plait_group_from_ranks(me.world, both, 2, &options, &group), "255");
  CHECK(!group);
  CHECK(strcmp(plait_group_name(copy_of_world(name + 1)), name + 1) == 0);
  check_works(copy_of_world(NULL));
}

static void do_nothing(void *argument, plait_status status) { (void)argument, (void)status; }

TEST(missing_handles_are_refused, .ranks = {1}) {
  plait_group *group = NULL;
  plait_stream *stream = plait_stream_current();
  CHECK(plait_rank(NULL) == -1 && plait_size(NULL) == -1);
  REJECTED(plait_init(NULL, NULL));
  REJECTED(plait_barrier(NULL, NULL));
  REJECTED(plait_allreduce(NULL, NULL, NULL, 0, PLAIT_F32, PLAIT_SUM, NULL));
  REJECTED(plait_send(NULL, NULL, 0, PLAIT_F32, 0, 0, NULL));
  REJECTED(plait_group_split(NULL, 0, 0, NULL, &group));
  REJECTED(plait_group_from_ranks(NULL, (int[]){0}, 1, NULL, &group));
  REJECTED(plait_group_abort(NULL, NULL));
  REJECTED(plait_group_status(NULL));
  REJECTED(plait_group_set_timeout(NULL, 1));
  REJECTED(plait_group_set_linger(NULL, 1));
  REJECTED(plait_wait(NULL));
  REJECTED(plait_work_test(NULL));
  REJECTED(plait_work_peek(NULL));
  REJECTED(plait_work_wait_for(NULL, 1));
  REJECTED(plait_work_on_completion(NULL, do_nothing, NULL));
  REJECTED(plait_stream_create(NULL));
  REJECTED(plait_stream_call(NULL, do_nothing, NULL));
  REJECTED(plait_stream_call(stream, NULL, NULL));
  REJECTED(plait_stream_wait_work(stream, NULL));
  REJECTED(plait_stream_wait_event(stream, NULL));
  REJECTED(plait_stream_test(NULL));
  REJECTED(plait_stream_synchronize(NULL));
  REJECTED(plait_event_create(NULL));
  REJECTED(plait_event_record(NULL, stream));
  REJECTED(plait_event_test(NULL));
  REJECTED(plait_event_synchronize(NULL));
  plait_work_release(NULL);
  plait_stream_destroy(NULL);
  plait_event_destroy(NULL);
  CHECK_OK(plait_group_destroy(NULL));
  check_works(me.world);
}

TEST(memory_that_plait_did_not_give_is_not_freed, .ranks = {1}, .unjoined = true) {
  char *memory = NULL;
  REJECTED(plait_alloc(1, NULL));
  CHECK(plait_alloc(SIZE_MAX, (void **)&memory) != PLAIT_OK && !memory);
  CHECK_OK(plait_alloc(2 * 4096, (void **)&memory));
  REJECTED(plait_free(&memory));
  REJECTED(plait_free(memory + 4096));
  CHECK_OK(plait_free(memory));
  REJECTED(plait_free(memory));
}

static void fail_differently(void *world) {
  CHECK(strcmp(plait_last_error(), "") == 0);
  REFUSED(plait_broadcast(world, NULL, 0, PLAIT_U8, 88, NULL), "88");
}

TEST(the_last_error_belongs_to_its_thread_and_outlives_successes, .ranks = {1}) {
  REJECTED(plait_broadcast(me.world, NULL, 0, PLAIT_U8, 77, NULL));
  finish_thread(start_thread(fail_differently, me.world));
  check_works(me.world);
  CHECK_MENTIONS("77");
}
