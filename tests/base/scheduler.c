/* A high-priority call that has stalled holds normal calls off only briefly, however slow or quick the passes are. */
#include "scheduler/scheduler.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void do_nothing(runnable *call) { (void)call; }

static int passes_until_a_normal_call_runs(scheduler *self, double *now, double seconds_per_pass) {
  fair_subqueue group;
  fair_subqueue_init(&group);
  runnable normal = {do_nothing, &group, .priority = PRIORITY_NORMAL};
  scheduler_wake(self, &normal);
  scheduler_hold_off_normal_calls(self, false);
  int passes = 0;
  for (; !scheduler_run_one(self); passes++)
    scheduler_note_time(self, *now += seconds_per_pass);
  return passes;
}

static void each_hold_off_ends_after_its_passes_or_its_time(void **state) {
  (void)state;
  scheduler self;
  scheduler_init(&self);
  double now = 1000;
  assert_int_equal(passes_until_a_normal_call_runs(&self, &now, 3e-3), 2);
  assert_int_equal(passes_until_a_normal_call_runs(&self, &now, 25e-9), 2000);
  assert_in_range(passes_until_a_normal_call_runs(&self, &now, 100e-6), 21, 22);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_hold_off_ends_after_its_passes_or_its_time)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
