/* Fuzzes start-up through the hosted store: its server and client, and the table of peer info and addresses. */
#include "bootstrap/relay.h"
#include "recording.h"

#include <string.h>

#define LOCAL "PLAIT_RENDEZVOUS=local:job\n"
#define TCP "PLAIT_RENDEZVOUS=tcp:192.0.2.1:4711\nPLAIT_SECRET=word\n"

/* The barrier connects to the addresses that it has been told. */
static void start(plait_options options, plait_status expected) {
  plait_group *world;
  options.timeout = 0.2;
  if (EXPECT(plait_init(&options, &world), expected))
    return;
  REQUIRE(plait_rank(world) == options.rank && plait_size(world) == options.size);
  EXPECT_OK(plait_barrier(world, NULL));
  EXPECT_OK(plait_finalize(world));
}

static void agree(int rank) { start(scenario_options(rank), PLAIT_OK); }

static void miss_a_rank(int rank) {
  if (rank < 2)
    start(scenario_options(rank), PLAIT_ERROR_TIMEOUT);
}

static void disagree(int rank) {
  plait_options options = scenario_options(rank);
  options.algorithm = rank ? "allreduce=tree" : "auto";
  start(options, PLAIT_ERROR_SETTING);
}

static void miscount(int rank) {
  plait_options options = scenario_options(rank);
  options.size += rank;
  start(options, PLAIT_ERROR_SETTING);
}

/* Only the relays of a large job: rank 0, its first child, and that one's. The recording leaves their addresses. */
static void spread(int process) {
  static const char whole[8] = "records";
  static relay_address addresses[3];
  const int ranks[] = {0, 1, RELAY_CHILDREN + 1};
  wait_limit wait_limit = wait_limit_start(1, (interrupter){0});
  rendezvous_uri uri;
  digest name;
  char table[sizeof whole];
  REQUIRE(uri_parse("tcp:192.0.2.1:4711", &uri) == PLAIT_OK && relay_digest(whole, sizeof whole, &name) == PLAIT_OK);
  table_relay relay = {ranks[process], ranks[2] + 1, &wait_limit, "word", "auto", .rendezvous = &uri};
  threads_sleep(process * 10);
  if (relay_has_children(&relay))
    addresses[process] = relay_serve(&relay, true);
  if (process > 0) {
    relay_set_parent(&relay, &addresses[process - 1]);
    plait_status status = relay_fetch(&relay, &name, table, sizeof table);
    if (!EXPECT_OK(status == PLAIT_PENDING ? error_set(PLAIT_ERROR_SYSTEM, "absent") : status))
      REQUIRE(memcmp(table, whole, sizeof whole) == 0);
  }
  REQUIRE(relay_offer(&relay, &name, whole, sizeof whole) == PLAIT_OK);
  threads_sleep(50);
  relay_close(&relay, 0.2);
}

/* New scenarios go last, since the inputs in findings/ have their numbers. */
FUZZ_SCENARIOS({"local_server", agree, 2, 0, LOCAL}, {"local_client", agree, 2, 1, LOCAL},
               {"tcp_server", agree, 3, 0, TCP}, {"tcp_client", agree, 3, 2, TCP},
               {"secret_server", agree, 2, 0, LOCAL "PLAIT_SECRET=word"},
               {"secret_client", agree, 2, 1, LOCAL "PLAIT_SECRET=word"}, {"missing_rank", miss_a_rank, 3, 1, LOCAL},
               {"other_settings", disagree, 2, 1, LOCAL}, {"other_size", miscount, 2, 1, TCP},
               {"relay", spread, 3, 1, ""}, {"relays_child", spread, 3, 2, ""});
