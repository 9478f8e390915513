/* Selection tables choose as they say, give the same bits, are the same on all ranks, and are refused when damaged. */
#include "calls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TABLE(rows) "plait tuning 1\n" rows "\nend\n"

static const char *file_with(const char *text, size_t length) {
  static _Thread_local char path[32];
  static _Thread_local int file;
  if (!file)
    file = memfd_create("table", MFD_CLOEXEC);
  CHECK(!ftruncate(file, 0) && pwrite(file, text, length, 0) == (ssize_t)length);
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  return path;
}

static plait_status join_with(const char *path) {
  plait_options options = job_options();
  options.tuning = path;
  leave();
  return plait_init(&options, &me.world);
}

static plait_status join_with_text(const char *text) { return join_with(file_with(text, strlen(text))); }

static void check_choice(plait_group *group, const char *collective, size_t bytes, const char *expected,
                         size_t expected_tile, size_t expected_end) {
  const char *algorithm = "";
  size_t tile = 0, end = 0;
  CHECK_OK(plait_group_choice(group, collective, bytes, &algorithm, &tile, &end));
  if (strcmp(algorithm, expected) != 0 || tile != expected_tile || end != expected_end)
    FAIL("%s of %zu bytes takes %s with tiles of %zu, up to %zu", collective, bytes, algorithm, tile, end);
}

static size_t tile_of(plait_group *group, size_t bytes) {
  size_t tile = 0;
  CHECK_OK(plait_group_choice(group, "allreduce", bytes, NULL, &tile, NULL));
  return tile;
}

TEST(a_stored_table_of_version_1_keeps_its_meaning, .ranks = {3}, .unjoined = true, .needs = ONE_HOST) {
  CHECK_OK(join_with(VERSION_1));
  check_choice(me.world, "allreduce", 0, "tree", 256, 0);
  check_choice(me.world, "allreduce", 1, "direct", KIB, 64);
  check_choice(me.world, "allreduce", 65, "butterfly", 2 * KIB, KIB);
  check_choice(me.world, "allreduce", KIB + 1, "doubling", 8 * KIB, 1535);
  check_choice(me.world, "allreduce", 1536, "sliced", 4 * KIB, 2 * KIB);
  check_choice(me.world, "allreduce", 2 * KIB + 1, "doubling", 8 * KIB, 4 * KIB);
  check_choice(me.world, "allreduce", MIB, "striped", 128 * KIB, SIZE_MAX);
  check_choice(me.world, "reduce_scatter", 17, "halving", 3 * KIB, 256);
  check_choice(me.world, "reduce_scatter", 257, "relayed", 3 * KIB, SIZE_MAX);
  check_choice(me.world, "allgather", 17, "doubling", 3 * KIB, KIB);
  check_choice(me.world, "barrier", 0, "doubling", KIB, SIZE_MAX);
}

TEST(results_are_right_on_both_sides_of_a_tables_thresholds, .ranks = {2, 3, 5}, .unjoined = true) {
  const size_t sizes[] = {0, 16, 64, 80, 144, 256, 272, KIB, KIB + 16, 2 * KIB, 5 * KIB};
  CHECK_OK(join_with(VERSION_1));
  for (int i = 0; i < COUNT_OF(sizes); i++)
    exercise_all(me.world, sizes[i], (uint64_t)i);
}

TEST(a_row_serves_only_the_groups_that_it_names, .ranks = {3}, .unjoined = true) {
  char table[200];
  int hosts = 0;
  bool crowded = false;
  CHECK_OK(join_with(NULL));
  CHECK_OK(plait_group_kind(me.world, &hosts, &crowded));
  CHECK_EQUAL(hosts > 1, topology_has_tcp());
  snprintf(table, sizeof table,
           TABLE("allreduce 3 %d %s any tree 301\nallreduce 3 %d any any tree 302\nallreduce 3 %d %s any tree 303"),
           hosts, crowded ? "enough" : "crowded", hosts % 3 + 1, hosts, crowded ? "crowded" : "enough");
  CHECK_OK(join_with_text(table));
  plait_group *pair = NULL;
  CHECK_OK(plait_group_split(me.world, me.rank / 2, 0, NULL, &pair));
  CHECK_EQUAL(tile_of(me.world, 8), 303);
  CHECK_EQUAL(tile_of(copy_of_world(NULL), 8), 303);
  CHECK(tile_of(pair, 8) > KIB);
}

TEST(what_is_imposed_goes_before_a_table, .ranks = {2}, .unjoined = true) {
  plait_options options = job_options();
  options.tuning = VERSION_1;
  options.algorithm = "reduce=tree";
  join(&options);
  check_choice(me.world, "reduce", 300, "tree", 256, SIZE_MAX);
}

TEST(ranks_need_the_same_rows_however_they_are_spelled, .ranks = {4}, .unjoined = true) {
  const char *spellings[] = {
      TABLE("reduce_scatter 2..4 any crowded 1KiB..64KiB direct 32KiB"),
      "\xef\xbb\xbf# Gr\xc3\xb6\xc3\x9f"
      "e\r\n\r\nPlait Tuning 1\r\nREDUCE-SCATTER\t2..4\tAny\tCrowded\t1024..64k\tDirect\t32K  \r\nEND",
      "plait tuning 1\r  reducescatter 2..4 1.. crowded 1 KiB..64 kb direct 32768 bytes#so\rend\r\r# the end",
      TABLE("\n\nreduce_scatter 02..4 .. crowded 1k..0.0625M direct 32 KiB # tuned\n")};
  CHECK_OK(join_with_text(spellings[me.rank]));
  check_works(me.world);
  CHECK_ERROR(join_with_text(me.rank == 2 ? TABLE("reduce_scatter 2..4 any crowded 1k..64k direct 33k") : spellings[0]),
              PLAIT_ERROR_SETTING, "PLAIT_TUNING", "rank 0", "rank 2");
  CHECK_ERROR(join_with(me.rank == 3 ? NULL : VERSION_1), PLAIT_ERROR_SETTING, "32 rows", "rank 3");
}

TEST(all_ranks_hear_of_a_file_that_one_lacks, .ranks = {3}, .unjoined = true) {
  CHECK_ERROR(join_with(me.rank == 1 ? VERSION_1 ".absent" : VERSION_1), PLAIT_ERROR_SETTING, "PLAIT_TUNING",
              "cannot read");
}

static void check_refusal(const char *text, size_t length, const char *line, const char *cause) {
  char *table = NULL;
  const char *path = file_with(text, length);
  describe("%.200s", text);
  CHECK_ERROR(plait_tuning_read(path, &table), PLAIT_ERROR_SETTING, path, line, cause);
  CHECK(!table);
}

TEST(a_damaged_file_is_refused_with_its_name_and_line, .ranks = {1}, .unjoined = true) {
  const char *cases[][3] = {
      {"", "line 1", "plait tuning 1"},
      {"\n{}", "line 2", "plait tuning 1"},
      {"# new\nplait tuning 2\nwhatever\n", "line 2", "version 2"},
      {"plait tuning 1\r\n\r\n# rows\r\n", "line 3", "cut short"},
      {TABLE("end\nbarrier any any any any tree 1k"), "line 3", "follow"},
      {TABLE("barrier any any any any tree"), "line 2", "has 6"},
      {TABLE("reduce 2 .. 4 any any any tree 1k"), "line 2", "has 9"},
      {TABLE("barrier\xc2\xa0 any any any any tree 1k"), "line 2", "character 8 is not plain ASCII"},
      {TABLE("\x1b[1mbarrier any any any any tree 1k"), "line 2", "character 1 is not plain ASCII"},
      {TABLE("shuffle any any any any tree 1k"), "line 2", "shuffle"},
      {TABLE("reduce 2-4 any any any tree 1k"), "line 2", "3..8"},
      {TABLE("reduce any 0 any any tree 1k"), "line 2", "hosts"},
      {TABLE("reduce 2 3 any any tree 1k"), "line 2", "more hosts"},
      {TABLE("reduce any any many any tree 1k"), "line 2", "crowded"},
      {TABLE("reduce any any any 2k..1k tree 1k"), "line 2", "ends before"},
      {TABLE("reduce any any any 1k...5M tree 1k"), "line 2", "three dots"},
      {TABLE("reduce any any any 1,024 tree 1k"), "line 2", "1,024"},
      {TABLE("reduce any any any any chain 1k"), "line 2", "striped"},
      {TABLE("reduce any any any any tree 255"), "line 2", "256"},
      {TABLE("reduce any any any any tree 257k"), "line 2", "256KiB"},
      {TABLE("reduce 4 2 any any sliced 1k"), "line 2", "one host"},
      {TABLE("gather 4 any any 257.. tree 1k"), "line 2", "one tile"},
      {TABLE("barrier any any any 8 tree 1k"), "line 2", "0 bytes"},
  };
  for (int i = 0; i < COUNT_OF(cases); i++)
    check_refusal(cases[i][0], strlen(cases[i][0]), cases[i][1], cases[i][2]);
  check_refusal("\xff\xfep\0l\0", 6, "line 1", "UTF-16");
}

TEST(a_file_that_is_cut_anywhere_is_refused, .ranks = {1}, .unjoined = true) {
  char *whole = NULL, *part = NULL;
  CHECK_OK(plait_tuning_read(" " VERSION_1 "\r", &whole));
  for (size_t length = 0; length < strlen(whole) - strlen("\n"); length++)
    CHECK_ERROR(plait_tuning_read(file_with(whole, length), &part), PLAIT_ERROR_SETTING, "line");
  free(whole);
}

TEST(a_table_has_limits, .ranks = {1}, .unjoined = true) {
  char *text = allocate(2, MIB), *end = stpcpy(text, "plait tuning 1\n"), *table = NULL;
  for (int row = 0; row < 4096; row++)
    end += sprintf(end, "allreduce any any any %d tree %d\n", 2 * row, 256 + row);
  stpcpy(end, "end");
  CHECK_OK(join_with_text(text));
  check_choice(me.world, "allreduce", 8190, "tree", 256 + 4095, 8190);
  stpcpy(end, "reduce any any any any tree 1k\nend");
  check_refusal(text, strlen(text), "line 4098", "4096 rows");
  check_refusal(memset(text, 'x', MIB + 1), MIB, "line 1", "1024 bytes");
  check_refusal(text, MIB + 1, "larger", "1 MiB");
  CHECK_ERROR(plait_tuning_read(".", &table), PLAIT_ERROR_SETTING, "directory");
  free(text);
}

TEST(a_group_changes_its_table_between_calls_that_are_under_way, .ranks = {3}) {
  size_t usual = tile_of(me.world, 8);
  call before = plain_call(me.world, ALLREDUCE, 50000), after = before;
  start(&before);
  CHECK_OK(plait_group_set_tuning(me.world, TABLE("allreduce any any any any tree 300")));
  start(&after);
  CHECK_EQUAL(tile_of(me.world, 8), 300);
  CHECK_EQUAL(tile_of(copy_of_world(NULL), 8), usual);
  CHECK_OK(plait_group_set_tuning(me.world, NULL));
  CHECK_EQUAL(tile_of(me.world, 8), usual);
  finish(&before);
  finish(&after);
}

TEST(a_group_keeps_its_table_unless_all_ranks_bring_the_same, .ranks = {3}) {
  const char *table = TABLE("allreduce any any any any tree 300");
  size_t usual = tile_of(me.world, 8);
  CHECK_ERROR(plait_group_set_tuning(me.world, me.rank ? table : NULL), PLAIT_ERROR_SETTING, "differ");
  CHECK_ERROR(plait_group_set_tuning(me.world, me.rank ? table : TABLE("oops")), PLAIT_ERROR_SETTING,
              me.rank ? "another rank" : "line 2");
  CHECK_ERROR(plait_group_choice(me.world, "shuffle", 8, NULL, NULL, NULL), PLAIT_ERROR_ARGUMENT, "shuffle",
              "allreduce");
  CHECK_EQUAL(tile_of(me.world, 8), usual);
  check_works(me.world);
}
