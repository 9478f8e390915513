/* Takes every algorithm through the plan checker. */
#include "algorithm/algorithm.h"
#include "check.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { EVERY_SIZE_UP_TO = 64, MANY_RANKS = 1024 };

static void assert_right(const algorithm *algorithm, int size, int root) {
  assert_true(check_plans(algorithm->collective, algorithm->generate, size, root, stderr));
}

static bool has_root(const algorithm *algorithm) { return collectives[algorithm->collective].rooted != ROOTED_NEITHER; }

static void is_right_for_every_size_and_root(void **state) {
  const algorithm *algorithm = *state;
  for (int size = 1; size <= EVERY_SIZE_UP_TO; size++)
    for (int root = 0; root < (has_root(algorithm) ? size : 1); root++)
      assert_right(algorithm, size, root);
}

/* One rank short of a power of two, so that every level of a tree has a short last run. */
static void is_right_for_many_ranks(void **state) {
  const algorithm *algorithm = *state;
  assert_right(algorithm, MANY_RANKS - 1, has_root(algorithm) ? MANY_RANKS / 3 : 0);
}

#define TEST(collective, name, test)                                                                                   \
  {#collective " " #name " " #test, test, NULL, NULL, (void *)&algorithms[ALGORITHM_##collective##_##name]},
#define TESTS(collective, name, generator)                                                                             \
  TEST(collective, name, is_right_for_every_size_and_root) TEST(collective, name, is_right_for_many_ranks)

int main(void) {
  const struct CMUnitTest tests[] = {ALGORITHMS(TESTS)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
