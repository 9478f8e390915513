/* Sends and receives. */
#include "calls.h"
#include <limits.h>
#include <stdlib.h>

/* Rank 0's end of a message to rank 1, or rank 1's. */
static call message(int tag, size_t count, uint64_t seed) {
  return me.rank == 0 ? send_call(me.world, 1, tag, count, seed) : receive_call(me.world, 0, tag, count, seed);
}

TEST(messages_of_any_size_travel_round_a_ring, .ranks = {1, 2, 3, 5}) {
  const size_t sizes[] = {0, 1, 31, 32, 33, 4095, 4097, 32 * KIB, 32 * KIB + 1, 128 * KIB - 1, 128 * KIB + 1, 3 * MIB};
  for (int i = 0; i < 2 * COUNT_OF(sizes); i++) {
    call out = send_call(me.world, (me.rank + 1) % me.size, i % 3 ? i : INT_MAX, sizes[i / 2], (uint64_t)i);
    call in = receive_call(me.world, (me.rank + me.size - 1) % me.size, out.tag, out.count, (uint64_t)i);
    out.values.dtype = in.values.dtype = PLAIT_U8;
    call *first = i % 2 ? &out : &in;
    start(first);
    exercise(i % 2 ? in : out);
    finish(first);
  }
}

TEST(tags_are_received_in_any_order, .ranks = {2}) {
  const size_t counts[] = {1, 5000, 16 * MIB / sizeof(float)};
  for (int i = 0; i < COUNT_OF(counts); i++) {
    call first = message(1, counts[i], 1);
    call second = message(2, counts[i], 2);
    if (me.rank == 0)
      start(&first);
    exercise(second);
    if (me.rank == 1)
      start(&first);
    finish(&first);
  }
}

TEST(large_and_small_messages_of_one_tag_keep_their_order, .ranks = {2}) {
  enum { MESSAGES = 60 };
  const size_t counts[] = {100000, 1, 0, 3000, 9};
  call calls[MESSAGES];
  for (int early = 0; early < 2; early++) {
    if (me.rank != early)
      meet();
    for (int i = 0; i < MESSAGES; i++) {
      calls[i] = message(7, counts[i % COUNT_OF(counts)], (uint64_t)i);
      start(&calls[i]);
    }
    if (me.rank == early)
      meet();
    for (int i = 0; i < MESSAGES; i++)
      finish(&calls[i]);
  }
}

TEST(thousands_of_outstanding_messages_are_received_in_reverse_order, .ranks = {2}) {
  enum { MESSAGES = 3000 };
  call *calls = allocate(MESSAGES, sizeof *calls);
  /* First all sends wait for one receive at a time, then all receives for one send at a time. */
  for (int early = 0; early < 2; early++) {
    for (int tag = 0; tag < MESSAGES; tag++) {
      calls[tag] = message(tag, tag % 100 ? (size_t)tag % 40 : 50000, (uint64_t)tag);
      calls[tag].memory = ORDINARY;
      if (me.rank == early)
        start(&calls[tag]);
    }
    meet();
    for (int tag = MESSAGES - 1; tag >= 0; tag--)
      if (me.rank == early)
        finish(&calls[tag]);
      else
        exercise(calls[tag]);
  }
  free(calls);
}

TEST(traffic_may_turn_round_after_any_number_of_messages, .ranks = {2}) {
  for (int there = 1; there <= 10; there++) {
    plait_options options = job_options();
    join(&options);
    for (int i = 0; i < there; i++)
      exercise(message(0, KIB / sizeof(float), (uint64_t)i));
    meet();
    for (int i = 0; i < 12; i++)
      exercise((me.rank ? send_call : receive_call)(me.world, 1 - me.rank, 0, KIB / sizeof(float), (uint64_t)i));
  }
}

TEST(a_receive_from_any_source_tells_the_sender, .ranks = {2, 5}) {
  enum { ROUNDS = 4, COUNT = 70000 };
  const recipe values = {.dtype = PLAIT_I32};
  int *data = allocate(COUNT, sizeof *data);
  call own[ROUNDS];
  for (size_t count = 1; count <= COUNT; count *= COUNT) {
    for (int round = 0; round < ROUNDS; round++) {
      own[round] = send_call(me.world, 0, 5, count, (uint64_t)round);
      own[round].values.dtype = values.dtype;
      start(&own[round]);
    }
    int seen[5] = {0};
    for (int i = 0; me.rank == 0 && i < ROUNDS * me.size; i++) {
      int sender = -1;
      CHECK_OK(plait_recv(me.world, data, count, values.dtype, PLAIT_ANY_SOURCE, 5, &sender, NULL));
      CHECK(sender >= 0 && sender < me.size);
      int first = 0;
      write_input(&(recipe){.dtype = values.dtype, .seed = (uint64_t)seen[sender]++}, sender, 0, &first, 1);
      CHECK_EQUAL(data[0], first);
    }
    for (int round = 0; round < ROUNDS; round++)
      finish(&own[round]);
    meet();
  }
  free(data);
}

TEST(the_oldest_fitting_receive_gets_a_message, .ranks = {2}) {
  const int sources[] = {1, PLAIT_ANY_SOURCE, 1, PLAIT_ANY_SOURCE};
  int values[COUNT_OF(sources)] = {0};
  int senders[COUNT_OF(sources)] = {0};
  plait_work *works[COUNT_OF(sources)] = {0};
  for (int i = 0; me.rank == 0 && i < COUNT_OF(sources); i++)
    CHECK_OK(plait_recv(me.world, &values[i], 1, PLAIT_I32, sources[i], 0, &senders[i], &works[i]));
  meet();
  for (int i = 0; i < COUNT_OF(sources); i++)
    if (me.rank == 1) {
      CHECK_OK(plait_send(me.world, &(int){10 + i}, 1, PLAIT_I32, 0, 0, NULL));
    } else {
      CHECK_OK(plait_wait(works[i]));
      CHECK(values[i] == 10 + i && senders[i] == 1);
    }
}

TEST(every_rank_may_send_to_every_rank_at_once, .ranks = {4}) {
  call out[4], in[4];
  for (int peer = 0; peer < me.size; peer++) {
    out[peer] = send_call(me.world, peer, 0, 200000, (uint64_t)peer);
    start(&out[peer]);
  }
  for (int peer = 0; peer < me.size; peer++) {
    in[peer] = receive_call(me.world, peer, 0, 200000, (uint64_t)me.rank);
    start(&in[peer]);
  }
  exercise_all(me.world, 50000, 0);
  for (int peer = 0; peer < me.size; peer++) {
    finish(&out[peer]);
    finish(&in[peer]);
  }
}

TEST(messages_pass_a_stalled_collective, .ranks = {2}) {
  call stalled = plain_call(me.world, ALLREDUCE, MIB);
  for (int early = 0; early < 2; early++) {
    if (me.rank == early)
      start(&stalled);
    exercise(message(0, 3, 1));
    exercise(message(0, 500000, 2));
    if (me.rank != early)
      start(&stalled);
    finish(&stalled);
  }
}

TEST(collectives_pass_stalled_messages, .ranks = {2}) {
  call stalled = message(0, MIB, 1);
  for (int early = 0; early < 2; early++) {
    if (me.rank == early)
      start(&stalled);
    exercise_all(me.world, 100 * KIB, 0);
    if (me.rank != early)
      start(&stalled);
    finish(&stalled);
  }
}

TEST(groups_keep_their_messages_apart, .ranks = {2}) {
  plait_group *reversed = NULL;
  CHECK_OK(plait_group_from_ranks(me.world, (int[]){1, 0}, 2, NULL, &reversed));
  call on_world = message(3, 10, 1);
  if (me.rank == 0) {
    start(&on_world);
    CHECK_OK(plait_send(reversed, &(int){42}, 1, PLAIT_I32, 0, 3, NULL));
  } else {
    int value = 0;
    int sender = -1;
    CHECK_OK(plait_recv(reversed, &value, 1, PLAIT_I32, PLAIT_ANY_SOURCE, 3, &sender, NULL));
    CHECK(value == 42 && sender == 1);
    start(&on_world);
  }
  finish(&on_world);
}

TEST(a_receive_that_is_only_polled_completes, .ranks = {2}) {
  for (size_t count = 1; count <= MIB; count *= KIB) {
    call made = message(0, count, 0);
    if (me.rank == 1) {
      start(&made);
      CHECK_STATUS(plait_work_test(made.work), PLAIT_PENDING);
    }
    meet();
    if (me.rank == 0)
      start(&made);
    AWAIT(plait_work_test(made.work) != PLAIT_PENDING);
    CHECK_OK(plait_work_test(made.work));
    verify(&made);
    plait_work_release(made.work);
    meet();
  }
}
