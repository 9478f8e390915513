/* Shows that every call gets an algorithm that is right for it, whatever has been imposed. */
#include "check.h"
#include "hosts.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { KIB = 1024, LINK_TILE_BYTES = 256 * KIB };

static void check_choices(const selection *selection, const topology *topology, collective collective) {
  for (int i = 0; i == 0 || selection->choices[collective][i - 1].max_bytes < SIZE_MAX; i++) {
    assert_in_range(i, 0, SELECTION_MAX_CHOICES - 1);
    const choice *choice = &selection->choices[collective][i];
    plan_generator *generate = algorithms[choice->algorithm].generate;
    assert_int_equal(algorithms[choice->algorithm].collective, collective);
    assert_in_range(choice->tile_bytes, 1, LINK_TILE_BYTES);
    assert_true(check_plans(collective, generate, topology, 0, stderr));
    plan *plan = plan_of(generate, topology, 0, 0);
    /* This also keeps uneven calls, which count as SIZE_MAX, from packs. A partial can be four times its element. */
    if (plan->widest_pack > 1)
      assert_in_range(choice->max_bytes, 1, choice->tile_bytes / plan->widest_pack / (plan->uses_partials ? 4 : 1));
    plan_destroy(plan);
  }
}

static void an_imposed_algorithm_serves_only_what_it_fits(void **state) {
  (void)state;
  topology *topologies[] = {hosts_in_blocks(2, 1), hosts_in_blocks(5, 5), hosts_in_blocks(7, 3),
                            hosts_in_blocks(20, 1)};
  for (size_t i = 0; i < sizeof topologies / sizeof(topology *); i++) {
    for (int variant = 0; variant < 8 * ALGORITHM_COUNT; variant++) {
      collective collective = algorithms[variant / 8].collective;
      selection_overrides overrides = nothing_imposed();
      overrides.algorithm[collective] = (algorithm_id)(variant / 8);
      overrides.tile_bytes = variant & 1 ? 256 : 0;
      selection selection;
      selection_init(&selection, topologies[i], variant & 2, variant & 4, LINK_TILE_BYTES, &overrides);
      check_choices(&selection, topologies[i], collective);
    }
    free(topologies[i]);
  }
}

static void an_imposed_algorithm_is_taken_where_it_fits(void **state) {
  (void)state;
  topology *topology = hosts_in_blocks(7, 3);
  selection_overrides overrides = nothing_imposed();
  assert_int_equal(selection_parse("allreduce=tree, gather=tree, reduce=sliced", &overrides), PLAIT_OK);
  selection selection;
  selection_init(&selection, topology, false, true, LINK_TILE_BYTES, &overrides);
  assert_int_equal(selection_choose(&selection, COLLECTIVE_ALLREDUCE, 1 << 30)->algorithm, ALGORITHM_ALLREDUCE_tree);
  assert_int_equal(selection_choose(&selection, COLLECTIVE_GATHER, LINK_TILE_BYTES / 7)->algorithm,
                   ALGORITHM_GATHER_tree);
  assert_int_equal(selection_choose(&selection, COLLECTIVE_GATHER, SIZE_MAX)->algorithm, ALGORITHM_GATHER_direct);
  assert_int_equal(selection_choose(&selection, COLLECTIVE_REDUCE, 8)->algorithm, ALGORITHM_REDUCE_tree);
  free(topology);
}

static void two_ranks_on_tcp_swap_inputs_once_or_in_stripes(void **state) {
  (void)state;
  for (int width = 1; width <= 2; width++) {
    topology *topology = hosts_in_blocks(2, width);
    plan *small = plan_of(network_algorithm(topology, COLLECTIVE_ALLREDUCE, 8)->generate, topology, 0, 0);
    plan *large = plan_of(network_algorithm(topology, COLLECTIVE_ALLREDUCE, 1 << 30)->generate, topology, 0, 0);
    assert_int_equal(small->step_count, 2);
    assert_int_equal(large->slices, 2);
    assert_true(large->max_lag > 0 && !large->uses_partials && !small->uses_partials);
    plan_destroy(small);
    plan_destroy(large);
    free(topology);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_imposed_algorithm_serves_only_what_it_fits),
      cmocka_unit_test(an_imposed_algorithm_is_taken_where_it_fits),
      cmocka_unit_test(two_ranks_on_tcp_swap_inputs_once_or_in_stripes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
