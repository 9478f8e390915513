/* What a checkpoint gives back, to which tables, and under which paths. */
#include "process.h"
#include "saves.h"
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define IN_SCRATCH .prepare = enter_scratch_folder

/* The last ranks, backwards; NULL on the others. */
static plait_group *last_ranks(int count) {
  int ranks[8];
  plait_group *group = NULL;
  for (int i = 0; i < count; i++)
    ranks[i] = me.size - 1 - i;
  if (me.rank >= me.size - count)
    CHECK_OK(plait_group_from_ranks(me.world, ranks, count, NULL, &group));
  return group;
}

static model sharded_sample(plait_group *group, plait_sharding sharding, bool reversed) {
  model sample = sample_model(), made = sample;
  for (int i = 0; i < made.count; i++) {
    plait_table *table = &made.tables[i];
    *table = sample.tables[reversed ? made.count - 1 - i : i];
    bool row_wise = table->optimizer && table->optimizer->kind == PLAIT_ROWWISE_ADAGRAD;
    table->sharding = row_wise && sharding == PLAIT_SHARD_BY_COLUMN ? PLAIT_SHARD_BY_ROW : sharding;
  }
  create_model(&made, group);
  return made;
}

static model filled_sample(int salt) {
  model made = sharded_sample(me.world, PLAIT_SHARD_BY_ROW, false);
  fill_model(&made, salt);
  return made;
}

static void destroy(model *model) { CHECK_OK(plait_embedding_destroy(model->embedding)); }

TEST(any_ranks_and_sharding_restore_what_any_others_saved, .ranks = {5}, IN_SCRATCH) {
  plait_group *groups[] = {last_ranks(1), last_ranks(2), me.world};
  enum { GROUPS = COUNT_OF(groups), WAYS = GROUPS * (PLAIT_SHARD_REPLICATED + 1) };
  model writers[WAYS] = {{0}}, readers[WAYS] = {{0}};
  for (int way = 0; way < WAYS; way++)
    if (groups[way % GROUPS]) {
      writers[way] = sharded_sample(groups[way % GROUPS], (plait_sharding)(way / GROUPS), false);
      readers[way] = sharded_sample(groups[way % GROUPS], (plait_sharding)(way / GROUPS), true);
    }
  for (int from = 0; from < WAYS; from++) {
    if (writers[from].embedding) {
      fill_model(&writers[from], from);
      CHECK_OK(plait_embedding_overwrite(writers[from].embedding, "saved", NULL));
    }
    meet();
    /* The files do not depend on the sharding, so the first savers cover all pairs. */
    for (int to = from < GROUPS ? 0 : WAYS - 1; to < WAYS; to++)
      if (readers[to].embedding) {
        describe("from way %d to way %d", from, to);
        CHECK_OK(plait_embedding_restore(readers[to].embedding, "saved", NULL));
        check_model(&readers[to], from);
      }
    meet();
  }
  for (int way = 0; way < WAYS; way++) {
    destroy(&writers[way]);
    destroy(&readers[way]);
  }
}

static void check_same_weights(const model *a, const model *b) {
  float values[2][37 * 5];
  for (int table = 0; table < a->count; table++) {
    int64_t rows = a->tables[table].rows;
    CHECK_OK(plait_embedding_read(a->embedding, table, PLAIT_WEIGHTS, 0, rows, values[0], NULL));
    CHECK_OK(plait_embedding_read(b->embedding, table, PLAIT_WEIGHTS, 0, rows, values[1], NULL));
    for (int64_t i = 0; i < rows * a->tables[table].width; i++)
      CHECK(values[0][i] == values[1][i]);
    CHECK_EQUAL(steps_of(a, table), steps_of(b, table));
  }
}

TEST(training_goes_on_with_the_same_bits, .ranks = {3}, IN_SCRATCH) {
  model first = sharded_sample(me.world, PLAIT_SHARD_BY_ROW, false);
  model second = sharded_sample(me.world, PLAIT_SHARD_BY_COLUMN, false);
  for (int step = 1; step <= 3; step++)
    train_model(&first, step);
  CHECK_OK(plait_embedding_save(first.embedding, "saved", NULL));
  train_model(&second, 9);
  CHECK_OK(plait_embedding_restore(second.embedding, "saved", NULL));
  CHECK_EQUAL(steps_of(&second, 0), 3);
  for (int step = 2; step <= 4; step++) {
    train_model(&first, step);
    train_model(&second, step);
  }
  check_same_weights(&first, &second);
  destroy(&first);
  destroy(&second);
}

TEST(a_queued_save_holds_the_tables_of_its_turn, .ranks = {2}, IN_SCRATCH) {
  model sample = filled_sample(1);
  char path[] = "saved";
  plait_work *saving, *restoring;
  if (me.rank == 1)
    meet();
  CHECK_OK(plait_embedding_save(sample.embedding, path, &saving));
  path[0] = 'x';
  if (me.rank == 0)
    meet();
  fill_model(&sample, 2);
  CHECK_OK(plait_embedding_restore(sample.embedding, "saved", &restoring));
  check_model(&sample, 1);
  CHECK_OK(plait_wait(saving));
  CHECK_OK(plait_wait(restoring));
  destroy(&sample);
}

TEST(thousands_of_tables_are_spread_over_several_headers, .ranks = {1}, IN_SCRATCH) {
  enum { COUNT = 3000 };
  static char names[COUNT][8];
  plait_table *tables = allocate(COUNT, sizeof *tables);
  for (int i = 0; i < COUNT; i++) {
    snprintf(names[i], sizeof names[i], "t%d", i);
    tables[i] = table_of(names[i], 1, 1, PLAIT_F32, PLAIT_ADAM);
  }
  plait_embedding *embedding;
  CHECK_OK(plait_embedding_create(me.world, tables, COUNT, NULL, &embedding));
  for (int i = 0; i < 3 * COUNT; i++)
    CHECK_OK(plait_embedding_write(embedding, i / 3, i % 3, 0, 1, &(float){(float)i}, NULL));
  CHECK_OK(plait_embedding_save(embedding, "saved", NULL));
  CHECK_EQUAL(count_entries("saved"), 2 + 2);
  CHECK_OK(plait_embedding_destroy(embedding));
  CHECK_OK(plait_embedding_create(me.world, tables, COUNT, NULL, &embedding));
  CHECK_OK(plait_embedding_restore(embedding, "saved", NULL));
  for (int i = 0; i < 3 * COUNT; i++) {
    float value;
    CHECK_OK(plait_embedding_read(embedding, i / 3, i % 3, 0, 1, &value, NULL));
    CHECK(value == (float)i);
  }
  CHECK_OK(plait_embedding_destroy(embedding));
  free(tables);
}

/* Tables that differ from the saved ones. */

static model single(plait_table table) {
  model made = {1, {table}, NULL};
  create_model(&made, me.world);
  return made;
}

static void save_trained(model model, const char *path) {
  train_model(&model, 1);
  fill_model(&model, 1);
  CHECK_OK(plait_embedding_overwrite(model.embedding, path, NULL));
  destroy(&model);
}

/* The error is still the thread's last when this returns. */
static void check_refused(model model, const char *path) {
  create_model(&model, me.world);
  fill_model(&model, 2);
  CHECK_STATUS(plait_embedding_restore(model.embedding, path, NULL), PLAIT_ERROR_ARGUMENT);
  check_model(&model, 2);
  CHECK_EQUAL(steps_of(&model, 0), 0);
  destroy(&model);
}

TEST(a_restore_that_would_lose_or_lack_something_is_refused, .ranks = {2}, IN_SCRATCH) {
  plait_table words = table_of("words", 9, 4, PLAIT_F32, PLAIT_ADAM);
  save_trained(single(words), "one");
  check_refused((model){1, {table_of("words", 10, 4, PLAIT_F32, PLAIT_ADAM)}, NULL}, "one");
  CHECK_MENTIONS("\"words\"", "9 rows", "10 rows");
  check_refused((model){1, {table_of("words", 9, 3, PLAIT_F32, FROZEN)}, NULL}, "one");
  CHECK_MENTIONS("of 4", "of 3");
  check_refused((model){1, {table_of("words", 9, 4, PLAIT_BF16, PLAIT_ADAM)}, NULL}, "one");
  CHECK_MENTIONS("float32", "bfloat16");
  check_refused((model){1, {table_of("words", 9, 4, PLAIT_F32, PLAIT_LAPROP)}, NULL}, "one");
  CHECK_MENTIONS("adam", "laprop");
  check_refused((model){1, {table_of("words", 9, 4, PLAIT_F32, PLAIT_SGD)}, NULL}, "one");
  CHECK_MENTIONS("adam", "sgd");
  check_refused((model){1, {table_of("Words", 9, 4, PLAIT_F32, FROZEN)}, NULL}, "one");
  CHECK_MENTIONS("\"Words\" is not in the checkpoint", "\"words\"");
  check_refused((model){2, {words, table_of("new", 1, 1, PLAIT_F32, FROZEN)}, NULL}, "one");
  CHECK_MENTIONS("\"new\" is not in the checkpoint");
  save_trained(filled_sample(0), "five");
  check_refused((model){1, {sample_model().tables[0]}, NULL}, "five");
  CHECK_MENTIONS("also has", "\"__metadata__\"", "1 more");
}

TEST(frozen_tables_take_only_what_they_need_in_their_own_type, .ranks = {3}, IN_SCRATCH) {
  save_trained(filled_sample(0), "saved");
  model saved = sample_model();
  model served = {2, {table_of("items", 41, 3, PLAIT_F32, FROZEN), table_of("words", 37, 5, PLAIT_BF16, FROZEN)}, NULL};
  create_model(&served, me.world);
  CHECK_OK(plait_embedding_restore(served.embedding, "saved", NULL));
  float values[37 * 5];
  CHECK_OK(plait_embedding_read(served.embedding, 0, PLAIT_WEIGHTS, 0, 41, values, NULL));
  for (int i = 0; i < 41 * 3; i++)
    CHECK(values[i] == known_value(&saved.tables[4], 0, i, 1));
  CHECK_OK(plait_embedding_read(served.embedding, 1, PLAIT_WEIGHTS, 0, 37, values, NULL));
  for (int i = 0; i < 37 * 5; i++) {
    union {
      float value;
      uint32_t bits;
    } even = {known_value(&saved.tables[0], 0, i, 1)};
    even.bits = (even.bits + 0x7fff + (even.bits >> 16 & 1)) & 0xffff0000;
    CHECK(values[i] == even.value);
  }
  destroy(&served);
}

/* Its weights are drawn, so they use all bits of their types. */
static model drawn_model(plait_group *group, plait_sharding sharding, plait_dtype half, plait_dtype byte, int64_t rows,
                         uint64_t seed) {
  model made = {3,
                {table_of("byte", rows, 3, byte, FROZEN),
                 table_of("half", 11, 5, half, half == PLAIT_F16 ? PLAIT_ADAGRAD : FROZEN),
                 table_of("wide", 7, 13, byte, FROZEN)},
                NULL};
  for (int i = 0; i < made.count; i++)
    made.tables[i].sharding = sharding == PLAIT_SHARD_BY_COLUMN && i != 1 ? PLAIT_SHARD_BY_ROW : sharding;
  plait_embedding_options options = PLAIT_EMBEDDING_OPTIONS_INIT;
  options.seed = seed;
  CHECK_OK(plait_embedding_create(group, made.tables, made.count, &options, &made.embedding));
  return made;
}

static float *read_weights(const model *model, int table) {
  int64_t rows = model->tables[table].rows;
  float *values = allocate((size_t)(rows * model->tables[table].width), sizeof *values);
  CHECK_OK(plait_embedding_read(model->embedding, table, PLAIT_WEIGHTS, 0, rows, values, NULL));
  return values;
}

static void check_same_bits(const model *a, const model *b) {
  for (int table = 0; table < a->count; table++) {
    float *values[] = {read_weights(a, table), read_weights(b, table)};
    CHECK(memcmp(values[0], values[1], (size_t)(a->tables[table].rows * a->tables[table].width) * sizeof(float)) == 0);
    free(values[0]), free(values[1]);
  }
}

TEST(float16_and_int8_come_back_exactly_under_any_sharding, .ranks = {3}, IN_SCRATCH) {
  plait_group *pair = last_ranks(2);
  for (int from = PLAIT_SHARD_BY_ROW; from <= PLAIT_SHARD_REPLICATED; from++) {
    if (pair) {
      model writer = drawn_model(pair, (plait_sharding)from, PLAIT_F16, PLAIT_I8, 29, 1);
      train_model(&writer, 1);
      CHECK_OK(plait_embedding_overwrite(writer.embedding, "saved", NULL));
      destroy(&writer);
    }
    meet();
    for (int to = PLAIT_SHARD_BY_ROW; to <= PLAIT_SHARD_REPLICATED; to++) {
      model expected = drawn_model(me.world, (plait_sharding)to, PLAIT_F16, PLAIT_I8, 29, 1);
      model reader = drawn_model(me.world, (plait_sharding)to, PLAIT_F16, PLAIT_I8, 29, 2);
      CHECK_OK(plait_embedding_restore(reader.embedding, "saved", NULL));
      train_model(&expected, 1);
      train_model(&expected, 2);
      train_model(&reader, 2);
      check_same_bits(&expected, &reader);
      destroy(&expected), destroy(&reader);
    }
  }
}

/* The large table takes several rounds, and its rows grow or shrink on the way. */
TEST(a_restore_converts_between_types_as_a_write_does, .ranks = {2}, IN_SCRATCH) {
  enum { ROWS = 400009 };
  static const plait_dtype halves[] = {PLAIT_F16, PLAIT_F32, PLAIT_BF16, PLAIT_I8};
  static const plait_dtype bytes[] = {PLAIT_I8, PLAIT_F32, PLAIT_BF16, PLAIT_I8};
  for (int i = 1; i < COUNT_OF(halves); i++) {
    model writer = drawn_model(me.world, PLAIT_SHARD_BY_ROW, halves[i - 1], bytes[i - 1], ROWS, 1);
    model reader = drawn_model(me.world, PLAIT_SHARD_BY_ROW, halves[i], bytes[i], ROWS, 2);
    model expected = drawn_model(me.world, PLAIT_SHARD_BY_TABLE, halves[i], bytes[i], ROWS, 3);
    CHECK_OK(plait_embedding_overwrite(writer.embedding, "saved", NULL));
    CHECK_OK(plait_embedding_restore(reader.embedding, "saved", NULL));
    for (int table = 0; table < writer.count; table++) {
      float *values = read_weights(&writer, table);
      CHECK_OK(
          plait_embedding_write(expected.embedding, table, PLAIT_WEIGHTS, 0, writer.tables[table].rows, values, NULL));
      free(values);
    }
    check_same_bits(&expected, &reader);
    destroy(&writer), destroy(&reader), destroy(&expected);
  }
  save_trained(single(table_of("words", 9, 4, PLAIT_BF16, PLAIT_SGD)), "one");
  model half = single(table_of("words", 9, 4, PLAIT_F16, PLAIT_SGD));
  CHECK_ERROR(plait_embedding_restore(half.embedding, "one", NULL), PLAIT_ERROR_ARGUMENT, "bfloat16", "float16");
  destroy(&half);
}

TEST(an_optimizer_starts_afresh_on_weights_that_were_saved_without_states, .ranks = {2}, IN_SCRATCH) {
  for (int kind = FROZEN; kind <= PLAIT_SGD; kind++) {
    save_trained(single(table_of("words", 9, 4, PLAIT_F32, kind)), "saved");
    model tuned = single(table_of("words", 9, 4, PLAIT_F32, PLAIT_ADAGRAD_MOMENTUM));
    train_model(&tuned, 5);
    CHECK_OK(plait_embedding_restore(tuned.embedding, "saved", NULL));
    check_part(&tuned, 0, PLAIT_WEIGHTS, 1);
    CHECK_EQUAL(steps_of(&tuned, 0), 0);
    float values[9 * 4];
    for (int state = 1; state <= 2; state++) {
      CHECK_OK(plait_embedding_read(tuned.embedding, 0, state, 0, 9, values, NULL));
      for (int i = 0; i < COUNT_OF(values); i++)
        CHECK(values[i] == (state == 1 ? 0.5F : 0));
    }
    destroy(&tuned);
  }
}

/* Files that have changed. */

/* Rank 0 changes the file for one restore; NULL removes it. */
static plait_status restore_with(const model *model, const char *path, const void *bytes, size_t length) {
  size_t old_length = 0;
  char *old = me.rank ? NULL : load_file(path, &old_length);
  meet();
  if (old && bytes)
    store_file(path, bytes, length);
  else if (old)
    CHECK(unlink(path) == 0);
  meet();
  plait_status status = plait_embedding_restore(model->embedding, "saved", NULL);
  meet();
  if (old)
    store_file(path, old, old_length);
  free(old);
  meet();
  return status;
}

static model saved_and_changed_sample(void) {
  model sample = filled_sample(1);
  CHECK_OK(plait_embedding_save(sample.embedding, "saved", NULL));
  fill_model(&sample, 2);
  return sample;
}

/* Leaves a manifest as plait 1.0.0 wrote it, whose files are checked by their SHA-256. */
static void drop_additions(void) {
  meet();
  if (me.rank == 0) {
    json_t *document = json_load_file("saved/" MANIFEST, 0, NULL);
    const json_t *files = json_object_get(document, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
      CHECK(!json_object_del(json_array_get(files, i), "gmac"));
    CHECK(!json_object_del(document, "additions_sha256"));
    CHECK(json_dump_file(document, "saved/" MANIFEST, 0) == 0);
    json_decref(document);
  }
  meet();
}

static void check_damaged_data_files(bool has_additions) {
  model sample = saved_and_changed_sample();
  if (!has_additions)
    drop_additions();
  CHECK_OK(plait_embedding_save(sample.embedding, "later", NULL));
  for (int index = 0; index < me.size; index++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", data_file("saved", index));
    size_t length, sibling_length;
    char *bytes = load_file(path, &length), *later = load_file(data_file("later", index), &length);
    char *sibling = load_file(data_file("saved", (index + 1) % me.size), &sibling_length);
    size_t places[] = {0, 20, length - 1};
    for (int i = 0; i < COUNT_OF(places); i++) {
      bytes[places[i]] ^= 1;
      CHECK_ERROR(restore_with(&sample, path, bytes, length), PLAIT_ERROR_DAMAGED, path, "SHA-256");
      bytes[places[i]] ^= 1;
    }
    CHECK_ERROR(restore_with(&sample, path, bytes, length - 1), PLAIT_ERROR_DAMAGED, path, "bytes");
    CHECK_ERROR(restore_with(&sample, path, bytes, length + 1), PLAIT_ERROR_DAMAGED, path, "bytes");
    CHECK_ERROR(restore_with(&sample, path, bytes, 0), PLAIT_ERROR_DAMAGED, path, "0 bytes");
    CHECK_ERROR(restore_with(&sample, path, NULL, 0), PLAIT_ERROR_DAMAGED, path, "missing");
    CHECK_ERROR(restore_with(&sample, path, later, length), PLAIT_ERROR_DAMAGED, path);
    CHECK_ERROR(restore_with(&sample, path, sibling, sibling_length), PLAIT_ERROR_DAMAGED, path);
    check_model(&sample, 2);
    free(bytes), free(later), free(sibling);
  }
  CHECK_OK(plait_embedding_restore(sample.embedding, "saved", NULL));
  check_model(&sample, 1);
  destroy(&sample);
}

TEST(a_damaged_data_file_is_refused_by_name_and_changes_nothing, .ranks = {3}, IN_SCRATCH) {
  check_damaged_data_files(true);
}

TEST(a_damaged_data_file_without_a_gmac_is_refused_too, .ranks = {2}, IN_SCRATCH) { check_damaged_data_files(false); }

/* The 18 arrays are more than a restore checks between two votes. */
TEST(a_file_of_many_large_pieces_is_checked_from_start_to_end, .ranks = {1}, IN_SCRATCH) {
  static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
  model large = {.count = COUNT_OF(names)};
  for (int i = 0; i < large.count; i++)
    large.tables[i] = table_of(names[i], 1100, 64, PLAIT_F32, PLAIT_ADAM);
  create_model(&large, me.world);
  fill_model(&large, 1);
  CHECK_OK(plait_embedding_save(large.embedding, "saved", NULL));
  fill_model(&large, 2);
  size_t length;
  char *bytes = load_file(data_file("saved", 0), &length);
  bytes[length - 1] ^= 1;
  CHECK_ERROR(restore_with(&large, data_file("saved", 0), bytes, length), PLAIT_ERROR_DAMAGED, "SHA-256");
  check_model(&large, 2);
  drop_additions();
  CHECK_OK(plait_embedding_restore(large.embedding, "saved", NULL));
  check_model(&large, 1);
  free(bytes);
  destroy(&large);
}

TEST(no_flipped_bit_or_cut_in_the_manifest_goes_unseen, .ranks = {1}, IN_SCRATCH) {
  model sample = saved_and_changed_sample();
  size_t length;
  char *bytes = load_file("saved/" MANIFEST, &length);
  size_t version = (size_t)(strstr(bytes, "\"version\": 1") - bytes) + strlen("\"version\": ");
  for (size_t i = 0; i < length - 1; i++) {
    describe("byte %zu", i);
    bytes[i] ^= (char)(1 << i % 5);
    if (i != version)
      CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, bytes, length), PLAIT_ERROR_DAMAGED, MANIFEST);
    bytes[i] ^= (char)(1 << i % 5);
    if (i % 97 == 0)
      CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, bytes, i), PLAIT_ERROR_DAMAGED, MANIFEST);
  }
  check_model(&sample, 2);
  free(bytes);
  destroy(&sample);
}

TEST(a_later_format_or_an_absurd_manifest_is_refused, .ranks = {2}, IN_SCRATCH) {
  model sample = saved_and_changed_sample();
  static const char later[] = "{\"format\": \"plait embedding checkpoint\", \"version\": 2}";
  CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, later, strlen(later)), PLAIT_ERROR_UNSUPPORTED, MANIFEST,
              "version 2", "version 1");
  char *deep = memset(allocate(MIB, 1), '[', MIB);
  CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, deep, MIB), PLAIT_ERROR_DAMAGED, MANIFEST, "depth");
  free(deep);
  CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, "\xff\xfe{\0}\0", 6), PLAIT_ERROR_DAMAGED, MANIFEST, "UTF-8");
  CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, NULL, 0), PLAIT_ERROR_ARGUMENT, "no checkpoint", MANIFEST);
  CHECK(me.rank || truncate("saved/" MANIFEST, (off_t)(4096 * MIB)) == 0);
  CHECK_ERROR(plait_embedding_restore(sample.embedding, "saved", NULL), PLAIT_ERROR_DAMAGED, MANIFEST, "64 MiB");
  CHECK(me.rank || (unlink("saved/" MANIFEST) == 0 && mkfifo("saved/" MANIFEST, 0600) == 0));
  CHECK_ERROR(plait_embedding_restore(sample.embedding, "saved", NULL), PLAIT_ERROR_DAMAGED, "not a regular file");
  check_model(&sample, 2);
  CHECK_OK(plait_embedding_overwrite(sample.embedding, "saved", NULL));
  CHECK_EQUAL(count_entries("saved"), 2 + me.size);
  destroy(&sample);
}

TEST(a_manifest_that_an_editor_has_saved_reads_the_same, .ranks = {1}, IN_SCRATCH) {
  model sample = saved_and_changed_sample();
  json_t *document = json_load_file("saved/" MANIFEST, 0, NULL);
  CHECK(json_object_set_new(document, "note", json_string("the best so far")) == 0);
  json_t *table = json_array_get(json_object_get(document, "tables"), 0);
  CHECK(json_object_set_new(table, "rows", json_real(json_number_value(json_object_get(table, "rows")))) == 0);
  char *printed = json_dumps(document, JSON_INDENT(4) | JSON_SORT_KEYS | JSON_ENSURE_ASCII);
  char *edited = allocate(2 * strlen(printed) + 4, 1), *end = stpcpy(edited, "\xef\xbb\xbf");
  for (const char *letter = printed; *letter; *end++ = *letter++)
    if (*letter == '\n')
      *end++ = '\r';
  CHECK_OK(restore_with(&sample, "saved/" MANIFEST, edited, strlen(edited)));
  check_model(&sample, 1);
  strstr(strstr(edited, "\"rows\""), ".0")[1] = '5';
  CHECK_ERROR(restore_with(&sample, "saved/" MANIFEST, edited, strlen(edited)), PLAIT_ERROR_DAMAGED, "\"rows\"",
              "whole number");
  json_decref(document);
  free(printed), free(edited);
  destroy(&sample);
}

/* Which checkpoints a save replaces. */

static model words_model(int salt) {
  model made = single(table_of("words", 9, 4, PLAIT_F32, PLAIT_ADAM));
  fill_model(&made, salt);
  return made;
}

static plait_status save(const model *model, const char *path) {
  return plait_embedding_save(model->embedding, path, NULL);
}

static plait_status restore(const model *model, const char *path) {
  return plait_embedding_restore(model->embedding, path, NULL);
}

static model restored_words(const char *path, int new_salt) {
  model made = words_model(0);
  CHECK_OK(restore(&made, path));
  fill_model(&made, new_salt);
  return made;
}

static void check_folder_holds(const char *path, int salt) {
  model reader = words_model(0);
  CHECK_OK(restore(&reader, path));
  check_model(&reader, salt);
  CHECK_EQUAL(count_entries(path), 2 + me.size);
  meet();
  destroy(&reader);
}

TEST(ranks_that_are_threads_save_into_one_folder_again, .ranks = {3}, .threads = true, IN_SCRATCH) {
  model first = words_model(1), twin = words_model(2);
  for (int save_count = 0; save_count < 8; save_count++)
    CHECK_OK(save(&first, "saved"));
  CHECK_ERROR(save(&twin, "saved"), PLAIT_ERROR_ARGUMENT, "another embedding");
  check_folder_holds("saved", 1);
  destroy(&first);
  destroy(&twin);
}

TEST(another_embedding_replaces_a_checkpoint_only_on_purpose, .ranks = {2}, IN_SCRATCH) {
  model first = words_model(1), twin = words_model(2), other = filled_sample(3);
  CHECK_OK(save(&first, "saved"));
  CHECK_OK(save(&twin, "elsewhere"));
  CHECK_ERROR(save(&twin, "saved"), PLAIT_ERROR_ARGUMENT, "another embedding", "plait_embedding_overwrite");
  CHECK_ERROR(save(&other, "saved"), PLAIT_ERROR_ARGUMENT, "another embedding");
  check_folder_holds("saved", 1);
  CHECK_OK(save(&first, "saved"));
  CHECK_OK(plait_embedding_overwrite(twin.embedding, "saved", NULL));
  CHECK_OK(save(&twin, "saved"));
  CHECK_STATUS(save(&first, "saved"), PLAIT_ERROR_ARGUMENT);
  CHECK_ERROR((me.rank ? plait_embedding_overwrite : plait_embedding_save)(first.embedding, "saved", NULL),
              PLAIT_ERROR_MISMATCH, "saves", "overwrites");
  check_folder_holds("saved", 2);
  destroy(&first), destroy(&twin), destroy(&other);
}

#if !RANKS_ARE_THREADS
/* Rank 1 is the earlier run, and rank 0 the later ones, so they must be processes. */
TEST(a_later_run_replaces_a_checkpoint_unless_a_table_would_be_lost, .ranks = {2}, IN_SCRATCH) {
  plait_table words = table_of("words", 9, 4, PLAIT_F32, PLAIT_ADAM),
              plain = table_of("plain", 3, 2, PLAIT_F32, FROZEN);
  plait_group *alone;
  CHECK_OK(plait_group_from_ranks(me.world, &me.rank, 1, NULL, &alone));
  model runs[] = {{1, {words}, NULL},
                  {2, {plain, table_of("words", 9, 4, PLAIT_BF16, PLAIT_SGD)}, NULL},
                  {1, {plain}, NULL},
                  {1, {table_of("words", 10, 4, PLAIT_F32, PLAIT_ADAM)}, NULL},
                  {1, {table_of("words", 9, 5, PLAIT_F32, PLAIT_ADAM)}, NULL}};
  for (int i = 0; i < COUNT_OF(runs); i++) {
    create_model(&runs[i], alone);
    fill_model(&runs[i], 1 + me.rank);
  }
  static const char *const folders[] = {"saved", "again", "base", "grown"};
  for (int i = 0; me.rank == 1 && i < COUNT_OF(folders); i++)
    CHECK_OK(save(&runs[0], folders[i]));
  drop_additions();
  if (me.rank == 0) {
    CHECK_ERROR(save(&runs[2], "again"), PLAIT_ERROR_ARGUMENT, "\"words\"", "lacks", "plait_embedding_overwrite");
    CHECK_ERROR(save(&runs[3], "again"), PLAIT_ERROR_ARGUMENT, "9 rows of 4", "10 rows of 4");
    CHECK_ERROR(save(&runs[4], "again"), PLAIT_ERROR_ARGUMENT, "9 rows of 4", "9 rows of 5");
    CHECK_OK(save(&runs[1], "grown"));
    CHECK_OK(save(&runs[0], "again"));
    CHECK_OK(restore(&runs[0], "base"));
    CHECK_OK(save(&runs[0], "saved"));
    CHECK_OK(restore(&runs[0], "again"));
    check_model(&runs[0], 1);
  }
  for (int i = 0; i < COUNT_OF(runs); i++)
    destroy(&runs[i]);
}
#endif

TEST(an_embedding_takes_over_the_folders_of_a_destroyed_or_failed_one_that_it_restores, .ranks = {2}, IN_SCRATCH) {
  static const char *const folders[] = {"even", "odd"};
  model run = words_model(1), unrelated = words_model(1);
  CHECK_OK(save(&unrelated, "unrelated"));
  destroy(&unrelated);
  CHECK_OK(save(&run, "best"));
  CHECK_OK(save(&run, "odd"));
  CHECK_OK(save(&run, "even"));
  /* The first restart goes back to the older of two checkpoints. */
  for (int restart = 2; restart <= 5; restart++) {
    destroy(&run);
    run = restored_words(folders[(restart - 1) % 2], restart);
    CHECK_OK(save(&run, folders[restart % 2]));
  }
  meet();
  (void)plait_group_abort(plait_embedding_group(run.embedding), "a test");
  model next = restored_words("even", 6);
  CHECK_OK(save(&next, "even"));
  CHECK_OK(save(&next, "best"));
  CHECK_ERROR(save(&next, "unrelated"), PLAIT_ERROR_ARGUMENT, "another embedding");
  check_folder_holds("best", 6);
  destroy(&run), destroy(&next);
}

TEST(of_two_embeddings_that_continue_one_checkpoint_the_second_to_save_is_refused, .ranks = {2}, IN_SCRATCH) {
  model base = words_model(1);
  CHECK_OK(save(&base, "base"));
  model left = restored_words("base", 2), right = restored_words("base", 3);
  CHECK_OK(save(&left, "tuned"));
  CHECK_ERROR(save(&right, "tuned"), PLAIT_ERROR_ARGUMENT, "another embedding");
  check_folder_holds("tuned", 2);
  fill_model(&base, 4);
  CHECK_OK(save(&base, "base"));
  CHECK_ERROR(save(&right, "./base"), PLAIT_ERROR_ARGUMENT, "another embedding");
  check_folder_holds("base", 4);
  CHECK_OK(restore(&right, "base"));
  CHECK_OK(save(&right, "base"));
  CHECK_STATUS(save(&base, "base"), PLAIT_ERROR_ARGUMENT);
  destroy(&base), destroy(&left), destroy(&right);
}

static void rename_for_all(const char *from, const char *to) {
  meet();
  CHECK(me.rank || rename(from, to) == 0);
  meet();
}

TEST(a_save_behind_a_failed_restore_leaves_the_checkpoint, .ranks = {2}, IN_SCRATCH) {
  model writer = words_model(1), restarted = words_model(2), misfit = filled_sample(2);
  CHECK_OK(save(&writer, "older"));
  CHECK_OK(save(&writer, "saved"));
  CHECK(me.rank || symlink("saved", "latest") == 0);
  fill_model(&writer, 2);
  const model *models[] = {&writer, &restarted, &misfit};
  for (int i = 0; i < COUNT_OF(models); i++) {
    plait_work *restoring, *saving;
    CHECK_OK(plait_embedding_restore(models[i]->embedding, me.rank ? "not mounted" : "latest", &restoring));
    CHECK_OK(plait_embedding_save(models[i]->embedding, "saved", &saving));
    CHECK_STATUS(plait_wait(restoring), PLAIT_ERROR_ARGUMENT);
    CHECK_ERROR(plait_wait(saving), PLAIT_ERROR_ARGUMENT, "failed to restore");
    CHECK_ERROR(save(models[i], "saved"), PLAIT_ERROR_ARGUMENT, "failed to restore");
  }
  check_folder_holds("saved", 1);

  rename_for_all("older", "away");
  CHECK_STATUS(restore(&writer, "older"), PLAIT_ERROR_ARGUMENT);
  rename_for_all("away", "older");
  CHECK_ERROR(save(&writer, "older"), PLAIT_ERROR_ARGUMENT, "failed to restore");

  /* Only a restore of the same folder makes up for the failure. A job that finds no checkpoint goes on as usual. */
  CHECK_OK(restore(&restarted, "older"));
  CHECK_ERROR(save(&restarted, "saved"), PLAIT_ERROR_ARGUMENT, "failed to restore");
  CHECK_OK(restore(&restarted, "saved"));
  CHECK_OK(save(&restarted, "saved"));
  CHECK_STATUS(restore(&misfit, "new"), PLAIT_ERROR_ARGUMENT);
  CHECK_OK(save(&misfit, "new"));
  CHECK_OK(save(&misfit, "new"));
  destroy(&writer), destroy(&restarted), destroy(&misfit);
}

TEST(what_was_restored_in_part_is_not_replaced, .ranks = {2}, IN_SCRATCH) {
  plait_table plain = table_of("plain", 3, 2, PLAIT_F32, FROZEN),
              words = table_of("words", 9, 4, PLAIT_F32, PLAIT_ADAM);
  plait_table frozen = table_of("words", 9, 4, PLAIT_F32, FROZEN), narrow = table_of("plain", 3, 2, PLAIT_BF16, FROZEN);
  model writer = {2, {plain, words}, NULL};
  create_model(&writer, me.world);
  CHECK_OK(save(&writer, "saved"));
  CHECK_OK(save(&writer, "copy"));
  /* They lose a table, the states, and bits of the weights. */
  model readers[] = {{1, {plain}, NULL}, {2, {plain, frozen}, NULL}, {2, {narrow, words}, NULL}};
  for (int i = 0; i < COUNT_OF(readers); i++) {
    create_model(&readers[i], me.world);
    CHECK_OK(restore(&readers[i], "saved"));
    CHECK_ERROR(save(&readers[i], "saved"), PLAIT_ERROR_ARGUMENT, "only a part");
    CHECK_STATUS(save(&readers[i], "copy"), PLAIT_ERROR_ARGUMENT);
    destroy(&readers[i]);
  }
  CHECK_OK(restore(&writer, "saved"));
  destroy(&writer);
}

TEST(a_checkpoint_whose_manifest_cannot_be_read_is_not_replaced, .ranks = {1}, IN_SCRATCH) {
  static const char later[] = "{\"format\": \"plait embedding checkpoint\", \"version\": 2}";
  model writer = words_model(1);
  CHECK_OK(save(&writer, "saved"));
  size_t length;
  char *manifest = load_file("saved/" MANIFEST, &length);
  store_file("saved/" MANIFEST, later, strlen(later));
  CHECK_ERROR(save(&writer, "saved"), PLAIT_ERROR_UNSUPPORTED, "not replaced", "version 2");
  store_file("saved/" MANIFEST, manifest, length / 2);
  CHECK_ERROR(save(&writer, "saved"), PLAIT_ERROR_DAMAGED, "not replaced", MANIFEST);
  store_file("saved/" MANIFEST, manifest, length);
  check_folder_holds("saved", 1);
  free(manifest);
  destroy(&writer);
}

/* Folders. */

TEST(paths_work_as_people_type_them, .ranks = {2}, IN_SCRATCH) {
  model sample = filled_sample(1);
  plait_embedding *embedding = sample.embedding;
  CHECK_OK(plait_embedding_save(embedding, me.rank ? "./my runs/a/step 1" : "my runs//a/step 1//", NULL));
  CHECK(me.rank || (symlink("my runs/a/step 1", "latest") == 0 && symlink("nowhere", "broken") == 0));
  meet();
  fill_model(&sample, 2);
  CHECK_OK(plait_embedding_save(embedding, "latest", NULL));
  fill_model(&sample, 3);
  char absolute[PATH_MAX];
  CHECK_OK(plait_embedding_restore(embedding, realpath("my runs/a/step 1", absolute), NULL));
  check_model(&sample, 2);

  CHECK_ERROR(plait_embedding_restore(embedding, "lastest", NULL), PLAIT_ERROR_ARGUMENT, "no folder", "lastest");
  CHECK_ERROR(plait_embedding_restore(embedding, "my runs", NULL), PLAIT_ERROR_ARGUMENT, "no checkpoint");
  CHECK_ERROR(plait_embedding_restore(embedding, "latest/" MANIFEST, NULL), PLAIT_ERROR_ARGUMENT, "not a folder");
  CHECK_ERROR(plait_embedding_save(embedding, "latest/" MANIFEST, NULL), PLAIT_ERROR_ARGUMENT, "not a folder");
  CHECK_ERROR(plait_embedding_save(embedding, "broken", NULL), PLAIT_ERROR_ARGUMENT, "link to nothing");
  CHECK_ERROR(plait_embedding_save(embedding, "~/saved", NULL), PLAIT_ERROR_ARGUMENT, "shell");
  CHECK_ERROR(plait_embedding_save(embedding, me.rank ? "" : "saved", NULL), PLAIT_ERROR_ARGUMENT, "rank 1", "empty");
  CHECK_ERROR(plait_embedding_restore(embedding, NULL, NULL), PLAIT_ERROR_ARGUMENT, "NULL");
  CHECK_STATUS(plait_embedding_save(NULL, "saved", NULL), PLAIT_ERROR_ARGUMENT);
  char *endless = memset(allocate(PATH_MAX + 1, 1), 'x', PATH_MAX);
  CHECK_ERROR(plait_embedding_save(embedding, endless, NULL), PLAIT_ERROR_ARGUMENT, "too long");
  free(endless);
  CHECK_EQUAL(count_entries("."), 3);
  destroy(&sample);
}

TEST(ranks_that_name_different_folders_or_calls_are_refused, .ranks = {3}, IN_SCRATCH) {
  model tiny = single(table_of("one", 1, 1, PLAIT_F32, FROZEN));
  fill_model(&tiny, 1);
  CHECK_OK(plait_embedding_save(tiny.embedding, "saved", NULL));
  fill_model(&tiny, 2);
  CHECK_OK(plait_embedding_save(tiny.embedding, "other", NULL));
  const char *own = me.rank == 2 ? "other" : "saved";
  CHECK_ERROR(plait_embedding_save(tiny.embedding, own, NULL), PLAIT_ERROR_ARGUMENT, "rank 2", "other", "share");
  CHECK_ERROR(plait_embedding_restore(tiny.embedding, own, NULL), PLAIT_ERROR_DAMAGED, "rank 2", "other", "missing");
  CHECK_ERROR((me.rank ? plait_embedding_restore : plait_embedding_save)(tiny.embedding, "saved", NULL),
              PLAIT_ERROR_MISMATCH, "saves", "restores");
  CHECK(count_entries("saved") == 3 && count_entries("other") == 3);
  CHECK_OK(plait_embedding_restore(tiny.embedding, "saved", NULL));
  check_model(&tiny, 1);
  destroy(&tiny);
}

TEST(a_save_deletes_its_leftovers_and_nothing_else, .ranks = {1}, IN_SCRATCH) {
  static const char *const users[] = {"model.safetensors",
                                      "plait-checkpoint.json.bak",
                                      "plait-0123456789abcdef-000.safetensors.bak",
                                      "plait-0123456789abcdef-000 (copy).safetensors",
                                      "plait-0123456789abcdef-0.safetensors",
                                      "plait-0123456789abcdef.json",
                                      "plait-notes.draft"};
  for (int i = 0; i < COUNT_OF(users); i++)
    store_file(users[i], "mine", 4);
  store_file("plait-0123456789abcdef-007.safetensors", "", 0);
  store_file("plait-0123456789abcdef.draft", "", 0);
  model sample = filled_sample(1);
  for (int save = 0; save < 2; save++) {
    CHECK_OK(plait_embedding_save(sample.embedding, ".", NULL));
    CHECK_EQUAL(count_entries("."), COUNT_OF(users) + 3);
  }
  for (int i = 0; i < COUNT_OF(users); i++)
    CHECK(access(users[i], F_OK) == 0);
  destroy(&sample);
}

/* The format. */

TEST(version_1_is_restored_for_ever, .ranks = {1, 3}) {
  model sample = filled_sample(2);
  CHECK_OK(plait_embedding_restore(sample.embedding, VERSION_1, NULL));
  check_model(&sample, 1);
  CHECK_EQUAL(steps_of(&sample, 0), 1);
  destroy(&sample);
}

TEST(the_later_types_and_keys_of_version_1_are_restored_for_ever, .ranks = {1}) {
  model expected = drawn_model(me.world, PLAIT_SHARD_BY_ROW, PLAIT_F16, PLAIT_I8, 29, 1);
  model reader = drawn_model(me.world, PLAIT_SHARD_BY_ROW, PLAIT_F16, PLAIT_I8, 29, 2);
  CHECK_OK(plait_embedding_restore(reader.embedding, VERSION_1 "_additions", NULL));
  check_same_bits(&expected, &reader);
  destroy(&expected), destroy(&reader);
}

/* So what tests/torch/test_checkpoint_files.py finds of those files holds for today's. */
TEST(a_save_writes_the_bytes_of_version_1_but_for_its_id, .ranks = {2}, IN_SCRATCH) {
  save_trained(filled_sample(0), "saved");
  for (int index = 0; index < me.size; index++) {
    size_t lengths[2];
    char *files[] = {load_file(data_file("saved", index), &lengths[0]),
                     load_file(data_file(VERSION_1, index), &lengths[1])};
    for (int i = 0; i < 2; i++)
      memset(strstr(files[i] + 8, "plait_id") + strlen("plait_id\":\""), '0', 16);
    CHECK(lengths[0] == lengths[1] && memcmp(files[0], files[1], lengths[0]) == 0);
    free(files[0]), free(files[1]);
  }
}
