/* Kernels take counts beyond 2^32. The buffers repeat a few pages over and over, so they need little memory. */
#include "kernel/kernel.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static const size_t repeated_bytes = (size_t)1 << 32, window_bytes = 1 << 20, tail_bytes = 333;

/* Only the tail is memory of its own. */
static char *map_buffer(void) {
  char *buffer = mmap(NULL, repeated_bytes + tail_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int window = memfd_create("window", 0);
  assert_true(buffer != MAP_FAILED && window >= 0);
  assert_int_equal(ftruncate(window, (off_t)window_bytes), 0);
  assert_int_equal(mprotect(buffer + repeated_bytes, tail_bytes, PROT_READ | PROT_WRITE), 0);
  for (char *at = buffer; at < buffer + repeated_bytes; at += window_bytes)
    assert_ptr_equal(mmap(at, window_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, window, 0),
                     at);
  close(window);
  return buffer;
}

static void expect_tail(const char *buffer, char value) {
  for (size_t i = 0; i < tail_bytes; i++)
    assert_int_equal(buffer[repeated_bytes + i], value);
  assert_int_equal(buffer[repeated_bytes + tail_bytes], 0);
}

static void elements_beyond_32_bits_are_reached(__attribute__((unused)) void **state) {
  char *in = map_buffer(), *out = map_buffer();
  memset(in + repeated_bytes, 21, tail_bytes);
  kernel_task task = {(const void *[]){in, in}, (void *[]){out}, 1, 1, repeated_bytes + tail_bytes, 0, 2, PLAIT_SUM};
  for (int index = 0; kernel_set_at(index); index++) {
    task.source_count = 1;
    kernel_set_at(index)->copy(&task);
    expect_tail(out, 21);
    task.source_count = 2;
    kernel_set_at(index)->reduce[PLAIT_U8][PLAIT_SUM](&task);
    expect_tail(out, 42);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(elements_beyond_32_bits_are_reached)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
