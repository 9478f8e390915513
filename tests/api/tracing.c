/* The timeline of PLAIT_TRACE, as a JSON parser reads it. */
#include "board.h"
#include "calls.h"
#include "process.h"
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static _Thread_local char path[128];

static plait_options traced_options(const char *name) {
  snprintf(path, sizeof path, "/tmp/plait-%s.JSON", the_board->token);
  plait_options options = job_options();
  options.trace = path;
  options.name = name;
  return options;
}

static void join_traced(const char *name) {
  plait_options options = traced_options(name);
  join(&options);
}

static const char *text_of(const json_t *object, const char *key) {
  const char *value = json_string_value(json_object_get(object, key));
  return value ? value : "";
}

static bool says(const json_t *object, const char *key, const char *value) {
  return strcmp(text_of(object, key), value) == 0;
}

static json_int_t number_of(const json_t *object, const char *key) {
  CHECK(json_is_integer(json_object_get(object, key)));
  return json_integer_value(json_object_get(object, key));
}

static json_t *details_of(const json_t *event) { return json_object_get(event, "args"); }
static json_int_t end_of(const json_t *slice) { return number_of(slice, "ts") + number_of(slice, "dur"); }

static json_t *parse_file(void) {
  json_error_t error;
  json_t *events = json_load_file(path, 0, &error);
  if (!events)
    FAIL("line %d: %s", error.line, error.text);
  return events;
}

static void check_apart(const json_t *slices) {
  for (size_t i = 0; i < json_array_size(slices); i++)
    for (size_t j = 0; j < i; j++) {
      const json_t *a = json_array_get(slices, i), *b = json_array_get(slices, j);
      CHECK(number_of(a, "dur") == 0 || end_of(a) <= number_of(b, "ts") || end_of(b) <= number_of(a, "ts"));
    }
}

static json_t *entry_of(json_t *object, const char *key, json_t *(*make)(void)) {
  if (!json_object_get(object, key))
    json_object_set_new(object, key, make());
  return json_object_get(object, key);
}

/* Leaves the job and removes the file. Gives this rank's slices, by the names of their rows. */
static json_t *finish_trace(void) {
  leave();
  meet();
  json_t *events = parse_file(), *names = json_object(), *rows = json_object(), *event;
  meet();
  unlink(path);
  char rank[32], key[64];
  snprintf(rank, sizeof rank, "rank %d (host ", me.rank);
  size_t index;
  json_array_foreach(events, index, event) {
    snprintf(key, sizeof key, "%lld", number_of(event, "pid"));
    if (says(event, "name", "process_name") && strstr(text_of(details_of(event), "name"), rank))
      json_object_set_new(names, key, json_true());
    if (!json_object_get(names, key))
      continue;
    snprintf(key, sizeof key, "%lld/%lld", number_of(event, "pid"), number_of(event, "tid"));
    if (says(event, "name", "thread_name"))
      json_object_set(names, key, json_object_get(details_of(event), "name"));
    if (says(event, "ph", "X"))
      json_array_append(entry_of(rows, text_of(names, key), json_array), event);
  }
  CHECK(!json_object_get(rows, ""));
  json_decref(events);
  json_decref(names);
  return rows;
}

static json_t *slice_on(const json_t *rows, const char *row, size_t index) {
  describe("slice %zu of \"%s\"", index, row);
  json_t *slice = json_array_get(json_object_get(rows, row), index);
  CHECK(slice != NULL);
  return slice;
}

/* The first slice on a stream with that name and, for a call, that group. */
static json_t *find_on_streams(json_t *rows, const char *name, const char *group) {
  const char *row;
  json_t *slices, *slice;
  size_t index;
  json_object_foreach(rows, row, slices) {
    json_array_foreach(slices, index, slice) {
      if (strstr(row, "stream ") == row && says(slice, "name", name) && says(details_of(slice), "group", group))
        return slice;
    }
  }
  FAIL("no stream has a %s", name);
}

static json_int_t time_of_day(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

TEST(each_rank_shows_its_calls_on_their_groups_tracks, .ranks = {1, 3}, .unjoined = true) {
  enum { TILE = 1024, TILES = 10, SLACK = 100000 };
  json_int_t before = time_of_day();
  plait_options options = traced_options(NULL);
  options.algorithm = "broadcast=direct";
  options.tile = TILE;
  options.high_priority = true;
  join(&options);
  exercise(plain_call(me.world, BROADCAST, TILES * TILE / sizeof(float)));
  exercise(plain_call(me.world, ALLGATHER, 1));
  exercise(plain_call(copy_of_world("rows"), BARRIER, 0));
  json_t *rows = finish_trace(), *first = slice_on(rows, "group world", 0), *second = slice_on(rows, "group world", 1);

  const json_t *details = details_of(first);
  CHECK(says(first, "name", "broadcast") && says(details, "call", "broadcast (2560 float32, root 0)"));
  CHECK(says(details, "algorithm", "direct") && says(details, "priority", "high") && says(details, "status", "ok"));
  CHECK_EQUAL(number_of(details, "bytes"), TILES * TILE);
  CHECK_EQUAL(number_of(details, "tiles"), me.size > 1 ? TILES : 0);
  CHECK_EQUAL(number_of(details, "other_tiles"), 0);
  CHECK_EQUAL(number_of(details_of(second), "number"), 2);
  CHECK_EQUAL(number_of(details_of(second), "bytes"), sizeof(float) * (size_t)me.size);
  CHECK(says(details_of(slice_on(rows, "group rows", 0)), "priority", "normal"));
  CHECK(before - SLACK <= number_of(first, "ts") && end_of(first) <= number_of(second, "ts"));
  CHECK(end_of(second) <= time_of_day() + SLACK);
  json_object_del(rows, "waiting");
  CHECK_EQUAL(json_object_size(rows), 3); /* with this thread's stream */
  json_decref(rows);
}

TEST(waiting_is_shown_with_the_rank_that_was_late, .ranks = {3}, .unjoined = true) {
  enum { LATE_RANK = 2, LATENESS_US = 200000 };
  join_traced(NULL);
  meet();
  if (me.rank == LATE_RANK)
    doze(LATENESS_US * 1e-6);
  CHECK_OK(plait_barrier(me.world, NULL));
  json_t *rows = finish_trace(), *waits = json_object_get(rows, "waiting"), *wait;
  const json_t *barrier = slice_on(rows, "group world", 0);
  json_int_t blamed = 0;
  size_t index;
  check_apart(waits);
  json_array_foreach(waits, index, wait) {
    if (says(details_of(wait), "cause", "late") && number_of(details_of(wait), "culprit") == LATE_RANK)
      blamed += number_of(wait, "dur");
  }
  CHECK(me.rank == LATE_RANK ? blamed == 0 : blamed > 0 && blamed <= number_of(barrier, "dur"));
  json_decref(rows);
}

static void linger_after_call(void *counter, plait_status status) {
  (void)status;
  while (*(atomic_int *)counter == 0)
    doze(1e-3);
  doze(0.01);
}

TEST(a_stream_shows_its_functions_and_the_calls_that_wait_for_them, .ranks = {1}, .unjoined = true) {
  join_traced(NULL);
  call barrier = plain_call(me.world, BARRIER, 0);
  CHECK_OK(plait_stream_call(plait_stream_current(), linger_after_call, shared_counter()));
  start(&barrier);
  ++*shared_counter();
  finish(&barrier);
  json_t *rows = finish_trace(), *ran = slice_on(rows, "group world", 0);
  json_t *function = find_on_streams(rows, "function", ""), *made = find_on_streams(rows, "barrier", "world");
  CHECK(number_of(made, "ts") + 9000 < end_of(function) && end_of(function) <= number_of(ran, "ts"));
  CHECK_EQUAL(number_of(details_of(ran), "queued_us"), number_of(ran, "ts") - number_of(made, "ts"));
  CHECK_EQUAL(end_of(made), end_of(ran));
  json_decref(rows);
}

TEST(scans_probes_and_receives_of_any_tag_are_traced_with_what_came, .ranks = {1}, .unjoined = true) {
  join_traced(NULL);
  int32_t sent[3] = {0}, received[9];
  CHECK_OK(plait_scan(me.world, sent, sent, 3, PLAIT_I32, PLAIT_MAX, NULL));
  CHECK_OK(plait_send(me.world, sent, 3, PLAIT_I32, 0, 5, NULL));
  CHECK_OK(plait_probe(me.world, 0, 5, NULL));
  CHECK_OK(plait_recv_up_to(me.world, received, 9, PLAIT_I32, 0, PLAIT_ANY_TAG, NULL, NULL));
  json_t *rows = finish_trace(), *slices, *slice;
  const char *row;
  size_t index;
  int found = 0;
  json_object_foreach(rows, row, slices) json_array_foreach(slices, index, slice) {
    const json_t *details = details_of(slice);
    if (strstr(row, "group world") == row)
      found +=
          says(details, "call", "scan (3 int32, max)") || says(slice, "name", "probe") ||
          (says(slice, "name", "recv_up_to") && number_of(details, "tag") == 5 && number_of(details, "bytes") == 12);
  }
  CHECK_EQUAL(found, 3);
  json_decref(rows);
}

TEST(messages_that_overlap_get_rows_of_their_own, .ranks = {2}, .unjoined = true) {
  enum { MESSAGES = 70, MOST_ROWS = 64 };
  join_traced(NULL);
  call messages[MESSAGES];
  if (me.rank == 0)
    meet();
  for (int i = 0; i < MESSAGES; i++) {
    messages[i] = (me.rank ? receive_call : send_call)(me.world, 1 - me.rank, i, 100, 0);
    start(&messages[i]);
  }
  if (me.rank == 1) {
    doze(1e-3);
    meet();
  }
  for (int i = 0; i < MESSAGES; i++)
    finish(&messages[i]);

  json_t *rows = finish_trace(), *slices, *slice;
  const char *row;
  size_t index;
  int row_count = 0, seen[MESSAGES] = {0};
  json_object_foreach(rows, row, slices) {
    check_apart(slices);
    if (strstr(row, "group world, messages") != row)
      continue;
    row_count++;
    json_array_foreach(slices, index, slice) {
      CHECK(says(slice, "name", me.rank ? "recv" : "send") && number_of(details_of(slice), "peer") == 1 - me.rank);
      seen[number_of(details_of(slice), "tag")]++;
    }
  }
  for (int i = 0; i < MESSAGES; i++)
    CHECK_EQUAL(seen[i], 1);
  CHECK(me.rank == 0 || row_count == MOST_ROWS);
  json_decref(rows);
}

TEST(names_and_causes_stay_text, .ranks = {1}, .unjoined = true) {
  join_traced("\"},\n]\\ %s \x01 \xc3\xa9");
  plait_group *other = copy_of_world("caf\xe9 \xed\xa0\x80");
  CHECK_OK(plait_barrier(me.world, NULL));
  CHECK_OK(plait_barrier(copy_of_world("a\\"), NULL));
  CHECK_OK(plait_group_abort(other, "it said \"\xff\""));
  CHECK_STATUS(plait_barrier(other, NULL), PLAIT_ERROR_ABORTED);
  json_t *rows = finish_trace();
  CHECK(says(details_of(slice_on(rows, "group \"},\n]\\ %s \x01 \xc3\xa9", 0)), "group", "\"},\n]\\ %s \x01 \xc3\xa9"));
  CHECK(says(details_of(slice_on(rows, "group a\\x5c", 0)), "group", "a\\x5c"));
  const json_t *failed = details_of(slice_on(rows, "group caf\\xe9 \\xed\\xa0\\x80", 0));
  CHECK(says(failed, "status", plait_status_name(PLAIT_ERROR_ABORTED)));
  CHECK(strstr(text_of(failed, "error"), "it said \"\\xff\"") != NULL);
  json_decref(rows);
}

static void run_a_job(const char *name) {
  plait_options options = traced_options(name);
  plait_group *world;
  CHECK_OK(plait_init(&options, &world));
  CHECK_OK(plait_barrier(world, NULL));
  CHECK_OK(plait_finalize(world));
}

/* The file must have each rank's one call of the job, and no other. */
static void check_calls_and_remove(const char *suffix, const char *job) {
  char kept[sizeof path + 16];
  snprintf(kept, sizeof kept, "%s%s", path, suffix);
  json_t *events = json_load_file(kept, 0, NULL), *event;
  size_t index, calls = 0;
  json_array_foreach(events, index, event) {
    if (says(event, "cat", "call")) {
      CHECK(says(details_of(event), "group", job));
      calls++;
    }
  }
  CHECK_EQUAL(calls, me.size);
  CHECK(unlink(kept) == 0);
  json_decref(events);
}

TEST(a_job_keeps_finished_traces_and_joins_a_running_one, .ranks = {4}, .unjoined = true) {
  run_a_job("earliest");
  meet();
  run_a_job("earlier");
  meet();
  join_traced("outer");
  run_a_job("inner");
  CHECK_OK(plait_barrier(me.world, NULL));
  json_t *rows = finish_trace();
  CHECK(!json_object_get(rows, "group earlier"));
  if (me.rank == 0) {
    check_calls_and_remove(".1", "earliest");
    check_calls_and_remove(".2", "earlier");
  }
  CHECK(number_of(slice_on(rows, "group outer", 0), "ts") >= end_of(slice_on(rows, "group inner", 0)));
  json_decref(rows);
}

#if !RANKS_ARE_THREADS
TEST(a_process_that_exits_without_finalising_writes_its_last_calls, .ranks = {1}, .unjoined = true) {
  plait_options options = traced_options("last");
  pid_t child = fork();
  if (child == 0)
    exit(plait_init(&options, &me.world) || plait_barrier(me.world, NULL));
  CHECK(waitpid(child, NULL, 0) == child);
  check_calls_and_remove("", "last");
}
#endif

static size_t file_bytes(void) {
  struct stat file;
  CHECK(stat(path, &file) == 0);
  return (size_t)file.st_size;
}

/* Takes the place of a rank that writes, once this one has begun the file. Closing the descriptor ends that. */
static int begin_writing(void) {
  AWAIT(file_bytes() > 0);
  int file = open(path, O_RDWR);
  CHECK(file >= 0 && fcntl(file, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_len = 1}) == 0);
  return file;
}

TEST(what_a_killed_writer_left_half_written_is_dropped, .ranks = {1}, .unjoined = true) {
  char torn[10000] = ",{\"name\":\"";
  memset(torn + strlen(torn), 'x', sizeof torn - strlen(torn));
  join_traced(NULL);
  int file = begin_writing();
  CHECK(pwrite(file, torn, sizeof torn, (off_t)file_bytes() - 1) == sizeof torn && close(file) == 0);
  CHECK_OK(plait_barrier(me.world, NULL));
  json_t *rows = finish_trace();
  CHECK(says(slice_on(rows, "group world", 0), "name", "barrier"));
  json_decref(rows);
}

TEST(calls_never_wait_for_the_file_and_those_left_out_are_counted, .ranks = {1}, .unjoined = true) {
  enum { CALLS = 20000 }; /* with this name, more than both buffers hold */
  char name[256] = "", line[2000];
  join_traced(memset(name, 'n', sizeof name - 1));
  int file = begin_writing();
  for (int i = 0; i < CALLS; i++)
    CHECK_OK(plait_barrier(me.world, NULL));
  close(file);
  leave();
  FILE *lines = fopen(path, "r");
  CHECK(lines && unlink(path) == 0);
  json_int_t shown = 0, left_out = 0;
  while (fgets(line, sizeof line, lines)) {
    shown += strstr(line, "\"cat\":\"call\"") != NULL;
    json_t *loss = strstr(line, "\"left out\"") ? json_loads(line + 1, 0, NULL) : NULL;
    left_out += loss ? number_of(details_of(loss), "count") : 0;
    json_decref(loss);
  }
  CHECK(fclose(lines) == 0 && shown > 0 && left_out > 0);
  CHECK_EQUAL(shown + left_out, CALLS);
}

TEST(a_full_disk_fails_no_call_and_leaves_a_valid_file, .ranks = {1}, .unjoined = true) {
  join_traced(NULL);
  AWAIT(file_bytes() > 0);
  size_t limit = set_limit(RLIMIT_FSIZE, 4 * KIB);
  for (int i = 0; i < 100; i++)
    CHECK_OK(plait_barrier(me.world, NULL));
  CHECK_ERROR(plait_finalize(me.world), PLAIT_ERROR_RESOURCE, "cannot write", path, "PLAIT_TRACE");
  me.world = NULL;
  set_limit(RLIMIT_FSIZE, limit);
  json_decref(finish_trace());
}

TEST(a_file_that_one_rank_cannot_open_fails_the_start_of_all, .ranks = {2}, .unjoined = true) {
  plait_options options = job_options();
  options.trace = me.rank == 1 ? " /dev/null/calls.json\r\n" : " ";
  CHECK_ERROR(plait_init(&options, &me.world), PLAIT_ERROR_SYSTEM, "\"/dev/null/calls.json\"", "PLAIT_TRACE");
}

TEST(only_a_regular_file_will_do, .ranks = {1}, .unjoined = true) {
  plait_options options = traced_options(NULL);
  CHECK(mkfifo(path, 0600) == 0);
  CHECK_ERROR(plait_init(&options, &me.world), PLAIT_ERROR_SETTING, path, "not a regular file");
  unlink(path);
}

TEST(a_file_that_is_no_trace_is_left_alone, .ranks = {1}, .unjoined = true) {
  static const char precious[] = "[{\"comms\": \"wait\"}]\n";
  plait_options options = traced_options(NULL);
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(precious, file) >= 0 && fclose(file) == 0);
  CHECK_ERROR(plait_init(&options, &me.world), PLAIT_ERROR_SETTING, path, "not a trace");
  CHECK(file_bytes() == strlen(precious));
  unlink(path);
}
