/* Writes the JSON. In that format a rank is a "process", and each row of a track is a "thread". Slices on one thread
 * may not overlap. */
#include "trace/timeline.h"

#include "base/clock.h"

#include <inttypes.h>
#include <jansson.h>
#include <search.h>
#include <stdarg.h>

/* A process number is some digits that tell jobs apart, followed by the rank. */
enum { RANK_DIGITS = 100000, JOB_NUMBERS = INT32_MAX / RANK_DIGITS - 1 };

/* After this many tracks all are forgotten, and those that are used again begin anew. */
enum { MAX_TRACKS = 4096, MAX_ROWS = 64 };

typedef enum track_kind { TRACK_GROUP, TRACK_MESSAGES, TRACK_STREAM, TRACK_DEVICE_STREAM, TRACK_WAITING } track_kind;

typedef struct timeline_track {
  track_kind kind;
  uint64_t owner;
  int first_thread, rows;
  json_int_t ends[MAX_ROWS];
} timeline_track;

/* Where an event goes. */
typedef struct slice_position {
  int thread;
  json_int_t begin, duration;
} slice_position;

static int add_bytes(const char *bytes, size_t length, void *lines) {
  return buffer_add(lines, bytes, length) ? 0 : -1;
}

static void add_json(timeline *timeline, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  json_t *event = json_vpack_ex(NULL, 0, format, arguments);
  va_end(arguments);
  buffer_add(&timeline->lines, ",", 1);
  if (!event || json_dump_callback(event, add_bytes, &timeline->lines, JSON_COMPACT))
    timeline->lines.failed = true;
  buffer_add(&timeline->lines, "\n", 1);
  json_decref(event);
}

/* JSON holds only UTF-8, and Perfetto stops reading at a string that ends in a backslash. Such a string is copied to
 * `escaped`, with its backslashes and its bytes beyond ASCII written as \xNN. */
static const char *as_text(const char *texts, text *escaped) {
  json_t *valid = json_string(texts);
  const char *backslash = strrchr(texts, '\\');
  bool is_plain = valid && (!backslash || backslash[1]);
  json_decref(valid);
  if (is_plain)
    return texts;
  *escaped = (text){0};
  for (const unsigned char *byte = (const unsigned char *)texts; *byte && escaped->length + 4 < sizeof escaped->chars;
       byte++)
    text_add(escaped, *byte < 0x80 && *byte != '\\' ? "%c" : "\\x%02x", *byte);
  return escaped->chars;
}

static void add_name(timeline *timeline, const char *of, int thread, const char *name) {
  text escaped;
  add_json(timeline, "{ss ss si si s{ss}}", "ph", "M", "name", of, "pid", timeline->process, "tid", thread, "args",
           "name", as_text(name, &escaped));
}

/* Takes the largest of several readings, since being preempted between the two clocks can only lower one. */
static double measure_clock_offset(void) {
  double offset = -INFINITY;
  for (int reading = 0; reading < 3; reading++) {
    struct timespec day;
    clock_gettime(CLOCK_REALTIME, &day);
    offset = fmax(offset, (double)day.tv_sec + (double)day.tv_nsec * 1e-9 - clock_now());
  }
  return offset;
}

void timeline_begin(timeline *timeline, uint64_t job, int rank, const char *label) {
  timeline->process = (int)(job % JOB_NUMBERS + 1) * RANK_DIGITS + rank;
  timeline->clock_offset = measure_clock_offset();
  text name = {0};
  text_add(&name, "rank %d (%s)", rank, label);
  add_name(timeline, "process_name", timeline->process, name.chars);
}

static json_int_t microseconds(const timeline *timeline, double time) {
  return (json_int_t)((time + timeline->clock_offset) * 1e6);
}

static int compare_tracks(const void *left, const void *right) {
  const timeline_track *a = left, *b = right;
  return a->kind != b->kind ? (int)a->kind - (int)b->kind : (a->owner > b->owner) - (a->owner < b->owner);
}

static void forget_tracks(timeline *timeline) {
  tdestroy(timeline->tracks, free);
  timeline->tracks = NULL;
}

static timeline_track *find_track(timeline *timeline, track_kind kind, uint64_t owner) {
  timeline_track wanted = {kind, owner,
                           .first_thread = (int)(timeline->track_count % (INT32_MAX / MAX_ROWS)) * MAX_ROWS + 1};
  timeline_track *const *found = (timeline_track *const *)tfind(&wanted, &timeline->tracks, compare_tracks);
  if (found)
    return *found;
  if (timeline->track_count++ % MAX_TRACKS == 0)
    forget_tracks(timeline);
  timeline_track *added = malloc(sizeof *added);
  if (added && tsearch(memcpy(added, &wanted, sizeof wanted), &timeline->tracks, compare_tracks))
    return added;
  free(added);
  return NULL;
}

static void name_row(timeline *timeline, const timeline_track *track, int row, const trace_event *event) {
  text name = {0};
  if (track->kind == TRACK_STREAM)
    text_add(&name, "stream %" PRIu64, track->owner);
  else if (track->kind == TRACK_DEVICE_STREAM)
    text_add(&name, "device stream 0x%" PRIx64, track->owner);
  else if (track->kind == TRACK_WAITING)
    text_add(&name, "waiting");
  else
    text_add(&name, "group %s%s", event->texts, track->kind == TRACK_MESSAGES ? ", messages" : "");
  if (row > 0)
    text_add(&name, ", row %d", row + 1);
  add_name(timeline, "thread_name", track->first_thread + row, name.chars);
}

/* Places a slice from begin to the event's end on the first row that is free. If none is, the slice gets no length, so
 * that it overlaps nothing. */
static slice_position place_slice(timeline *timeline, track_kind kind, uint64_t owner, double begin,
                                  const trace_event *event) {
  timeline_track *track = find_track(timeline, kind, owner);
  if (!track) {
    timeline->lines.failed = true;
    return (slice_position){0};
  }
  json_int_t from = microseconds(timeline, begin), to = microseconds(timeline, event->ended);
  int row = 0;
  while (row < track->rows && track->ends[row] > from)
    row++;
  if (row == MAX_ROWS)
    return (slice_position){track->first_thread + MAX_ROWS - 1, from, 0};
  if (row == track->rows)
    name_row(timeline, track, track->rows++, event);
  track->ends[row] = to;
  return (slice_position){track->first_thread + row, from, to - from};
}

#define SLICE_FORMAT "ss ss ss si si sI sI"
#define SLICE(category, name, position)                                                                                \
  "ph", "X", "cat", category, "name", name, "pid", timeline->process, "tid", (position).thread, "ts",                  \
      (position).begin, "dur", (position).duration

#define CALL_FORMAT "ss sI ss sI ss ss* sI sI sI sI"

static void add_call(timeline *timeline, const trace_event *event, slice_position on_stream) {
  text name = {0}, description = {0}, escaped_group, escaped_error;
  bool is_message = event->kind != OPERATION_COLLECTIVE;
  if (is_message)
    text_add(&name, "%s", message_name(event->kind, &event->call));
  else
    call_add_name(&name, &event->call);
  const char *group = as_text(event->texts, &escaped_group);
  const char *error = event->status ? as_text(event->texts + strlen(event->texts) + 1, &escaped_error) : NULL;
  add_json(timeline, "{" SLICE_FORMAT " s{ss sI}}", SLICE("stream", name.chars, on_stream), "args", "group", group,
           "number", (json_int_t)event->number);

  slice_position position =
      place_slice(timeline, is_message ? TRACK_MESSAGES : TRACK_GROUP, event->group, event->timing.activated, event);
#define CALL                                                                                                           \
  SLICE("call", name.chars, position), "args", "group", group, "number", (json_int_t)event->number, "priority",        \
      event->high_priority ? "high" : "normal", "bytes", (json_int_t)event->bytes, "status",                           \
      plait_status_name(event->status), "error", error, "queued_us", position.begin - on_stream.begin, "ran_us",       \
      microseconds(timeline, event->ended) - position.begin, "tiles", (json_int_t)event->timing.tiles, "other_tiles",  \
      (json_int_t)event->other_tiles
  if (is_message) {
    add_json(timeline, "{" SLICE_FORMAT " s{" CALL_FORMAT " si si}}", CALL, "peer", event->call.root, "tag",
             event->tag);
    return;
  }
  call_add_description(&description, &event->call);
  add_json(timeline, "{" SLICE_FORMAT " s{" CALL_FORMAT " ss ss* sb}}", CALL, "call", description.chars, "algorithm",
           event->algorithm, "between_devices", event->timing.is_direct);
}

static void add_wait(timeline *timeline, const trace_event *event) {
  static const char *const causes[] = {
#define NAME(constant, value, name) [value] = (name),
      PLAIT_WAIT_CAUSES(NAME)
#undef NAME
  };
  const plait_wait_reason *wait = &event->wait;
  const char *format = wait->other_rank >= 0 ? "{" SLICE_FORMAT " s{ss si si}}"
                       : wait->rank >= 0     ? "{" SLICE_FORMAT " s{ss si}}"
                                             : "{" SLICE_FORMAT " s{ss}}";
  slice_position position = place_slice(timeline, TRACK_WAITING, 0, event->timing.made, event);
  add_json(timeline, format, SLICE("wait", "waiting", position), "args", "cause", causes[wait->cause], "culprit",
           wait->rank, "to", wait->other_rank);
}

void timeline_add(timeline *timeline, const trace_event *event) {
  if (event->what == EVENT_WAIT) {
    add_wait(timeline, event);
    return;
  }
  stream_name stream = event->timing.stream;
  slice_position position = place_slice(timeline, stream.on_device ? TRACK_DEVICE_STREAM : TRACK_STREAM, stream.number,
                                        event->timing.made, event);
  if (event->what == EVENT_FUNCTION)
    add_json(timeline, "{" SLICE_FORMAT " s{ss}}", SLICE("stream", "function", position), "args", "status",
             plait_status_name(event->status));
  else
    add_call(timeline, event, position);
}

void timeline_add_loss(timeline *timeline, uint64_t events, double when) {
  add_json(timeline, "{ss ss ss ss si si sI s{sI}}", "ph", "i", "s", "p", "cat", "trace", "name", "left out", "pid",
           timeline->process, "tid", timeline->process, "ts", microseconds(timeline, when), "args", "count",
           (json_int_t)events);
}

void timeline_clear(timeline *timeline) {
  forget_tracks(timeline);
  buffer_clear(&timeline->lines);
}
