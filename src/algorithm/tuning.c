/* Reads a selection table from its text. */
#include "algorithm/tuning.h"

#include "base/hash.h"
#include "base/text.h"

#include <plait/info.h>
#include <plait/tuning.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(...) error_set(PLAIT_ERROR_SETTING, __VA_ARGS__)
#define BLANKS " \t"

enum { COLLECTIVE, RANKS, HOSTS, CPUS, BYTES, ALGORITHM, TILE, COLUMNS };
static const char *const column_names[COLUMNS] = {"collective", "ranks", "hosts", "cpus", "bytes", "algorithm", "tile"};

enum { MAX_ROW_BYTES = 1024, DEFAULT_RULES = 128, WIDEST_ELEMENT_BYTES = 16, WIDEST_PARTIAL_GROWTH = 4 };

/* A line without its comment. count may exceed the words that are kept. */
typedef struct line {
  char chars[MAX_ROW_BYTES + 1];
  char *words[COLUMNS];
  int count;
} line;

typedef struct tuning_reader {
  const char *next, *end;
  int number; /* of the line that was read last */
} tuning_reader;

bool algorithm_limit(algorithm_id id, size_t ranks, bool flat, size_t tile_bytes, size_t *max_bytes) {
  *max_bytes = SIZE_MAX;
  if (algorithms[id].fit != FITS_PACKED)
    return algorithms[id].fit != FITS_FLAT || flat;
  size_t share = tile_bytes / ranks;
  *max_bytes = collectives[algorithms[id].collective].reduces ? share / WIDEST_PARTIAL_GROWTH : share;
  return share >= WIDEST_ELEMENT_BYTES;
}

static bool means(const char *typed, const char *word) { return text_means(typed, strlen(typed), word); }

/* No word of the format is made of these letters alone. */
static bool starts_with_unit(const char *typed) {
  size_t length = strcspn(typed, BLANKS ".");
  return length > 0 && (strspn(typed, "BbGgIiKkMmTt") == length || text_means(typed, length, "bytes"));
}

/* "32 KiB" is one word. */
static void split(line *line) {
  line->count = 0;
  for (char *at = line->chars; *(at += strspn(at, BLANKS)); line->count++) {
    if (line->count < COLUMNS)
      line->words[line->count] = at;
    at += strcspn(at, BLANKS);
    while (at[-1] >= '0' && at[-1] <= '9' && starts_with_unit(at + strspn(at, BLANKS))) {
      at += strspn(at, BLANKS);
      at += strcspn(at, BLANKS);
    }
    if (*at)
      *at++ = '\0';
  }
}

/* Reads up to the next line that has words. At the end of the text it gives none. */
static plait_status read_line(tuning_reader *reader, line *line) {
  for (line->count = 0; !line->count && reader->next < reader->end; split(line)) {
    const char *start = reader->next, *end = start;
    while (end < reader->end && *end != '\n' && *end != '\r')
      end++;
    reader->next = end + (end < reader->end) + (reader->end - end > 1 && end[0] == '\r' && end[1] == '\n');
    reader->number++;
    if (memchr(start, '\0', (size_t)(end - start)))
      return REFUSE("there is a zero byte: the file is damaged, or is in UTF-16 and must be saved as UTF-8");
    const char *comment = memchr(start, '#', (size_t)(end - start));
    size_t length = (size_t)((comment ? comment : end) - start);
    if (length > MAX_ROW_BYTES)
      return REFUSE("it is longer than %d bytes", MAX_ROW_BYTES);
    for (const char *each = start; each < start + length; each++)
      if (*each == '\x1b' || (unsigned char)*each > '~')
        return REFUSE("character %td is not plain ASCII; it may be a no-break space or a colour code",
                      each - start + 1);
    memcpy(line->chars, start, length);
    line->chars[length] = '\0';
  }
  return PLAIT_OK;
}

static plait_status parse_positive(const char *typed, size_t *value) {
  int count = 0;
  if (text_parse_count(typed, &count) || count < 1)
    return REFUSE("\"%.200s\" is neither a number from 1, nor a range such as 3..8, 9.. or any", typed);
  *value = (size_t)count;
  return PLAIT_OK;
}

static plait_status parse_interval(char *typed, plait_status (*parse)(const char *, size_t *), size_t lowest,
                                   interval *interval) {
  *interval = (struct interval){lowest, SIZE_MAX};
  if (means(typed, "any"))
    return PLAIT_OK;
  char *dots = strstr(typed, "..");
  const char *last = dots ? dots + 2 : typed;
  if (dots && *last == '.')
    return REFUSE("\"%.200s\" has three dots, and a range has two", typed);
  if (dots)
    *dots = '\0';
  if ((*typed && parse(typed, &interval->least)) || (*last && parse(last, &interval->most)))
    return PLAIT_ERROR_SETTING;
  return interval->least <= interval->most ? PLAIT_OK : REFUSE("\"%.200s..%.200s\" ends before it starts", typed, last);
}

static const char *collective_choice(int index) {
  return index < COLLECTIVE_COUNT ? collectives[index].name : index == COLLECTIVE_COUNT ? "gpu" : NULL;
}

plait_status tuning_parse_collective(const char *typed, collective *found) {
  int index;
  plait_status status = text_choose(typed, strlen(typed), collective_choice, &index);
  *found = status ? COLLECTIVE_COUNT : (collective)index;
  return status;
}

static const char *crowding_choice(int index) {
  static const char *const names[] = {
      [CROWDING_ANY] = "any", [CROWDING_NONE] = "enough", [CROWDING_SOME] = "crowded", NULL};
  return names[index];
}

static plait_status parse_crowding(const char *typed, crowding *found) {
  int index;
  plait_status status = text_choose(typed, strlen(typed), crowding_choice, &index);
  *found = status ? CROWDING_ANY : (crowding)index;
  return status;
}

static plait_status parse_algorithm(const char *typed, collective collective, algorithm_id *found) {
  text allowed = {0};
  for (*found = 0; *found < ALGORITHM_COUNT; ++*found) {
    if (algorithms[*found].collective != collective)
      continue;
    if (means(typed, algorithms[*found].name))
      return PLAIT_OK;
    text_add(&allowed, "%s%s", allowed.length ? ", " : "", algorithms[*found].name);
  }
  return REFUSE("\"%.200s\" is not one of %s's: %s", typed, collectives[collective].name, allowed.chars);
}

const char *tuning_gpu_path_name(gpu_path path) {
  static const char *const names[] = {[GPU_STAGED] = "staged", [GPU_DIRECT] = "direct", [GPU_SLICED] = "sliced", NULL};
  return names[path];
}

static const char *gpu_path_choice(int index) { return tuning_gpu_path_name((gpu_path)(index + GPU_STAGED)); }

static plait_status parse_gpu_path(const char *typed, gpu_path *found) {
  int index = 0;
  plait_status status = text_choose(typed, strlen(typed), gpu_path_choice, &index);
  *found = (gpu_path)(index + GPU_STAGED);
  return status;
}

static plait_status parse_tile(const char *typed, size_t *bytes) {
  if (plait_parse_size(typed, bytes))
    return PLAIT_ERROR_SETTING;
  if (*bytes < MIN_TILE_BYTES || *bytes > MAX_TILE_BYTES)
    return REFUSE("\"%.200s\" is not from %d to %dKiB", typed, MIN_TILE_BYTES, MAX_TILE_BYTES >> 10);
  return PLAIT_OK;
}

static plait_status parse_columns(line *line, rule *rule, int *column) {
  collective collective;
  char **words = line->words;
  bool failed = tuning_parse_collective(words[ *column = COLLECTIVE], &collective) ||
                parse_interval(words[ *column = RANKS], parse_positive, 1, &rule->ranks) ||
                parse_interval(words[ *column = HOSTS], parse_positive, 1, &rule->hosts) ||
                parse_crowding(words[ *column = CPUS], &rule->crowding) ||
                parse_interval(words[ *column = BYTES], plait_parse_size, 0, &rule->bytes);
  if (!failed && collective == COLLECTIVE_COUNT)
    failed = parse_gpu_path(words[ *column = ALGORITHM], &rule->gpu_path);
  else if (!failed)
    failed = parse_algorithm(words[ *column = ALGORITHM], collective, &rule->algorithm) ||
             parse_tile(words[ *column = TILE], &rule->tile_bytes);
  return failed ? PLAIT_ERROR_SETTING : PLAIT_OK;
}

/* A rule that fits only some of its groups and calls is passed over for the others. */
static plait_status check_use(const rule *rule) {
  const algorithm *algorithm = &algorithms[rule->algorithm];
  size_t fewest = rule->ranks.least > rule->hosts.least ? rule->ranks.least : rule->hosts.least, limit;
  if (fewest > rule->ranks.most)
    return REFUSE("no group has more hosts than ranks");
  if (rule->gpu_path)
    return PLAIT_OK;
  bool may_be_flat = rule->hosts.least == 1 || fewest <= rule->hosts.most;
  if (algorithm->collective == COLLECTIVE_BARRIER && rule->bytes.least > 0)
    return REFUSE("a barrier has 0 bytes");
  if (algorithm_limit(rule->algorithm, fewest, may_be_flat, rule->tile_bytes, &limit) && rule->bytes.least <= limit)
    return PLAIT_OK;
  if (algorithm->fit == FITS_FLAT)
    return REFUSE("%s serves only groups with one host, or with one rank on each", algorithm->name);
  return REFUSE("%s packs all ranks' blocks into one tile, and these do not fit", algorithm->name);
}

static plait_status parse_rule(line *line, rule *rule) {
  int column;
  *rule = (struct rule){0};
  bool is_for_gpus = means(line->words[COLLECTIVE], "gpu");
  if (is_for_gpus && line->count != COLUMNS - 1)
    return REFUSE("a row for GPUs has %d columns (gpu, ranks, hosts, cpus, bytes, path) with no spaces in a range, and "
                  "this one has %d",
                  COLUMNS - 1, line->count);
  if (!is_for_gpus && line->count != COLUMNS)
    return REFUSE("a row has %d columns (collective, ranks, hosts, cpus, bytes, algorithm, tile) with no spaces in a "
                  "name or range, and this one has %d",
                  COLUMNS, line->count);
  if (parse_columns(line, rule, &column))
    return REFUSE("%s: %s", column_names[column], plait_last_error());
  return check_use(rule);
}

static plait_status parse_heading(const line *line) {
  size_t version;
  if (line->count != 3 || !means(line->words[0], "plait") || !means(line->words[1], "tuning") ||
      parse_positive(line->words[2], &version))
    return REFUSE("a table starts with \"plait tuning %d\"", TUNING_VERSION);
  if (version > TUNING_VERSION)
    return REFUSE(
        "the table is of version %zu, and this plait reads up to version %d: upgrade it, or run its plait tune",
        version, TUNING_VERSION);
  return PLAIT_OK;
}

static uint64_t hash_add_rule(uint64_t hash, const rule *rule) {
  const uint64_t words[] = {rule->ranks.least, rule->ranks.most, rule->hosts.least, rule->hosts.most, rule->bytes.least,
                            rule->bytes.most,  rule->crowding,   rule->algorithm,   rule->tile_bytes, rule->gpu_path};
  for (size_t i = 0; i < sizeof words / sizeof *words; i++)
    hash = hash_add(hash, words[i]);
  return hash;
}

static plait_status parse_lines(tuning_reader *reader, int capacity, tuning *tuning) {
  line line;
  if (read_line(reader, &line) || parse_heading(&line) || read_line(reader, &line))
    return PLAIT_ERROR_SETTING;
  while (line.count != 1 || !means(line.words[0], "end")) {
    if (!line.count)
      return REFUSE("the table is cut short: its last line must be \"end\"");
    if (tuning->count == capacity)
      return REFUSE("a table has at most %d rows", capacity);
    if (parse_rule(&line, &tuning->rules[tuning->count]) || read_line(reader, &line))
      return PLAIT_ERROR_SETTING;
    tuning->hash = hash_add_rule(tuning->hash, &tuning->rules[tuning->count++]);
  }
  if (read_line(reader, &line))
    return PLAIT_ERROR_SETTING;
  return line.count ? REFUSE("only comments may follow \"end\"") : PLAIT_OK;
}

plait_status tuning_parse(const char *text, size_t length, const tuning *next, tuning *tuning) {
  *tuning = (struct tuning){.hash = next->hash, .next = next};
  if (!text)
    return PLAIT_OK;
  size_t most = length / COLUMNS + 1;
  int capacity = most < TUNING_MAX_RULES ? (int)most : TUNING_MAX_RULES;
  if (!(tuning->rules = malloc((size_t)capacity * sizeof *tuning->rules)))
    return error_no_memory();
  tuning_reader reader = {text + text_mark_bytes(text, length), text + length, 0};
  if (parse_lines(&reader, capacity, tuning))
    return REFUSE("line %d: %s", reader.number ? reader.number : 1, plait_last_error());
  return PLAIT_OK;
}

static rule default_rules[DEFAULT_RULES];
static tuning defaults = {default_rules, 0, 0, NULL};

/* tests/plan shows that this succeeds. */
static void parse_defaults(void) {
  const char *text = plait_tuning_default();
  (void)parse_lines(&(tuning_reader){text, text + strlen(text), 0}, DEFAULT_RULES, &defaults);
}

const tuning *tuning_default(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, parse_defaults);
  return &defaults;
}
