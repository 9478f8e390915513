/* Counts, sizes and numbers of calls that do not fit in narrow integers. */
#include "harness.h"
#include <string.h>
#include <sys/mman.h>

/* Bytes repeat after a prime number of them, so that an offset that has wrapped reads the wrong ones. */
enum { PERIOD = 65521 };

static unsigned char *map_bytes(size_t bytes) {
  unsigned char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

static void fill(unsigned char *memory, size_t bytes, unsigned factor) {
  for (size_t i = 0; i < PERIOD; i++)
    memory[i] = (unsigned char)(factor * mix(i, 0));
  for (size_t at = PERIOD; at < bytes; at += PERIOD)
    memcpy(memory + at, memory, bytes - at < PERIOD ? bytes - at : PERIOD);
}

static void check_filled(const unsigned char *memory, size_t bytes, unsigned factor) {
  for (size_t i = 0; i < PERIOD; i++)
    CHECK_EQUAL(memory[i], (unsigned char)(factor * mix(i, 0)));
  CHECK(memcmp(memory, memory + PERIOD, bytes - PERIOD) == 0);
}

TEST(counts_beyond_32_bits_are_reduced_sent_and_compared, .ranks = {2}) {
  /* One test, since most of its time goes to getting the pages. */
  const size_t count = ((size_t)1 << 32) + 12345;
  unsigned char *data = map_bytes(count + 1);
  fill(data, count, (unsigned)me.rank + 1);
  CHECK_OK(plait_allreduce(me.world, data, data, count, PLAIT_U8, PLAIT_SUM, NULL));
  check_filled(data, count, 3);
  CHECK_EQUAL(data[count], 0);

  const size_t bytes = ((size_t)1 << 31) + 8;
  const size_t counts[] = {0, bytes};
  const size_t nothing[] = {0, 0};
  if (me.rank == 0)
    fill(data, bytes, 5);
  CHECK_OK(me.rank ? plait_alltoallv(me.world, NULL, nothing, NULL, data, (size_t[]){bytes, 0}, NULL, PLAIT_U8, NULL)
                   : plait_alltoallv(me.world, data, counts, NULL, NULL, nothing, NULL, PLAIT_U8, NULL));
  check_filled(data, bytes, 5);

  if (me.rank == 1)
    fill(data, bytes, 7);
  CHECK_OK(me.rank ? plait_send(me.world, data, bytes, PLAIT_U8, 0, 0, NULL)
                   : plait_recv(me.world, data, bytes, PLAIT_U8, 1, 0, NULL, NULL));
  check_filled(data, bytes, 7);

  CHECK_ERROR(plait_allreduce(me.world, data, data, me.rank ? count : 12345, PLAIT_U8, PLAIT_SUM, NULL),
              PLAIT_ERROR_MISMATCH, "4294979641", "12345");
  CHECK(munmap(data, count + 1) == 0);
}

TEST(results_stay_right_past_65536_calls, .ranks = {2}) {
  for (int i = 0; i < 70000; i++) {
    int value = i + me.rank;
    CHECK_OK(plait_allreduce(me.world, &value, &value, 1, PLAIT_I32, PLAIT_SUM, NULL));
    CHECK_EQUAL(value, 2 * i + 1);
  }
}
