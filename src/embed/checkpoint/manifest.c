/* Writes and reads the manifest. */
#include "embed/checkpoint/manifest.h"

#include "base/text.h"
#include "embed/checkpoint/gmac.h"
#include "embed/checkpoint/header.h"
#include "embed/checkpoint/json.h"
#include "embed/checkpoint/names.h"

#include <inttypes.h>
#include <stdio.h>

#define FORMAT_NAME "plait embedding checkpoint"
#define DAMAGED(...) error_set(PLAIT_ERROR_DAMAGED, __VA_ARGS__)

static void sum_text(hasher *hasher, const char *text) { checksum_add(hasher, text, strlen(text) + 1); }

static void sum_number(hasher *hasher, int64_t number) {
  char digits[24];
  (void)snprintf(digits, sizeof digits, "%" PRId64, number);
  sum_text(hasher, digits);
}

/* The checksum covers the values and not the JSON text, which an editor may reformat. */
static plait_status sum_values(const contents *contents, checksum *checksum) {
  hasher hasher = {0};
  sum_text(&hasher, contents->id.digits);
  for (const saved_table *table = contents->tables; table < contents->tables + contents->table_count; table++) {
    sum_text(&hasher, table->name);
    sum_number(&hasher, table->rows);
    sum_text(&hasher, table->optimizer);
    sum_number(&hasher, table->steps);
    for (const saved_part *part = table->parts; part < table->parts + table->part_count; part++) {
      sum_text(&hasher, part->name);
      sum_text(&hasher, plait_dtype_name(part->dtype));
      sum_number(&hasher, part->width);
    }
  }
  for (int i = 0; i < contents->file_count; i++) {
    const saved_file *file = &contents->files[i];
    sum_text(&hasher, data_name(&contents->id, i).chars);
    sum_number(&hasher, file->header_bytes);
    sum_number(&hasher, file->end - file->start);
    sum_text(&hasher, file->sha256.digits);
  }
  return checksum_end(&hasher, checksum);
}

/* The GMACs are an optional addition to the format, so the checksum above leaves them out. */
static plait_status sum_additions(const contents *contents, checksum *checksum) {
  hasher hasher = {0};
  sum_text(&hasher, contents->id.digits);
  for (int i = 0; i < contents->file_count; i++)
    sum_text(&hasher, contents->files[i].gmac.digits);
  return checksum_end(&hasher, checksum);
}

static bool add_table(json_t *tables, const saved_table *table) {
  json_t *added = json_pack("{ss sI ss sI s[]}", "name", table->name, "rows", (json_int_t)table->rows, "optimizer",
                            table->optimizer, "steps", (json_int_t)table->steps, "parts");
  bool complete = !json_array_append_new(tables, added);
  for (const saved_part *part = table->parts; complete && part < table->parts + table->part_count; part++)
    complete = !json_array_append_new(
        json_object_get(added, "parts"),
        json_pack("{ss ss si}", "name", part->name, "dtype", plait_dtype_name(part->dtype), "width", part->width));
  return complete;
}

static bool add_file(json_t *files, const contents *contents, int index) {
  const saved_file *file = &contents->files[index];
  return !json_array_append_new(files, json_pack("{ss sI sI ss ss}", "name", data_name(&contents->id, index).chars,
                                                 "header_bytes", (json_int_t)file->header_bytes, "data_bytes",
                                                 (json_int_t)(file->end - file->start), "sha256", file->sha256.digits,
                                                 "gmac", file->gmac.digits));
}

plait_status manifest_format(const contents *contents, byte_buffer *manifest) {
  checksum of_values, of_additions;
  plait_status status = sum_values(contents, &of_values);
  if (status || (status = sum_additions(contents, &of_additions)))
    return status;
  json_t *document =
      json_pack("{ss si ss s[] s[] ss ss}", "format", FORMAT_NAME, "version", FORMAT_VERSION, "id", contents->id.digits,
                "tables", "files", "sha256", of_values.digits, "additions_sha256", of_additions.digits);
  bool complete = document;
  for (int i = 0; complete && i < contents->table_count; i++)
    complete = add_table(json_object_get(document, "tables"), &contents->tables[i]);
  for (int i = 0; complete && i < contents->file_count; i++)
    complete = add_file(json_object_get(document, "files"), contents, i);
  pile_add_json(manifest, document, complete, JSON_INDENT(1));
  if (!buffer_add(manifest, "\n", 1))
    return error_no_memory();
  if (manifest->length > MAX_MANIFEST_BYTES)
    return error_set(PLAIT_ERROR_UNSUPPORTED, "the tables' names and states need a manifest of more than %d MiB",
                     MAX_MANIFEST_BYTES >> 20);
  return PLAIT_OK;
}

/* A reader keeps its first error. After one, it gives the least valid numbers, and empty texts and lists. */
typedef struct reader {
  arena *arena;
  plait_status status;
  bool has_additions;
} reader;

#define REQUIRE(reader, condition, ...)                                                                                \
  (void)((reader)->status || (condition) || ((reader)->status = DAMAGED(__VA_ARGS__)))

static void *take_memory(reader *reader, size_t count, size_t size) {
  void *memory = reader->status ? NULL : arena_take(reader->arena, count, size);
  if (!memory && !reader->status)
    reader->status = PLAIT_ERROR_RESOURCE;
  return memory;
}

/* An editor may have written 12 as 12.0. */
static int64_t take_number(reader *reader, const json_t *object, const char *key, int64_t least, int64_t most) {
  const json_t *value = json_object_get(object, key);
  double real = json_real_value(value);
  int64_t number = real > 0 && real <= (double)MAX_NUMBER ? (int64_t)real : json_integer_value(value);
  REQUIRE(reader,
          json_is_number(value) && (double)number == json_number_value(value) && number >= least && number <= most,
          "\"%s\" is missing, or is not a whole number from %" PRId64 " to %" PRId64, key, least, most);
  return reader->status ? least : number;
}

static const char *take_text(reader *reader, const json_t *object, const char *key) {
  const json_t *value = json_object_get(object, key);
  size_t length = json_string_length(value);
  REQUIRE(reader, length >= 1 && length <= MAX_TABLE_NAME_BYTES, "\"%s\" is missing, or is not a text of 1 to %d bytes",
          key, MAX_TABLE_NAME_BYTES);
  char *copy = take_memory(reader, length + 1, 1);
  return copy ? memcpy(copy, json_string_value(value), length + 1) : "";
}

static const json_t *take_list(reader *reader, const json_t *object, const char *key, int most, int *count) {
  const json_t *list = json_object_get(object, key);
  size_t size = json_array_size(list);
  REQUIRE(reader, size >= 1 && size <= (size_t)most, "\"%s\" is missing, or is not a list of 1 to %d entries", key,
          most);
  *count = reader->status ? 0 : (int)size;
  return list;
}

static checksum take_checksum(reader *reader, const json_t *object, const char *key, size_t length) {
  checksum checksum = {0};
  const char *digits = take_text(reader, object, key);
  REQUIRE(reader, strlen(digits) == length, "\"%s\" does not have %zu digits", key, length);
  if (!reader->status)
    memcpy(checksum.digits, digits, length);
  return checksum;
}

static void take_version(reader *reader, const json_t *document) {
  REQUIRE(reader, strcmp(take_text(reader, document, "format"), FORMAT_NAME) == 0,
          "\"format\" is not \"" FORMAT_NAME "\"");
  int64_t version = take_number(reader, document, "version", 1, MAX_NUMBER);
  if (version > FORMAT_VERSION)
    reader->status =
        error_set(PLAIT_ERROR_UNSUPPORTED,
                  "its format is version %" PRId64 ", but plait %s reads only up to version %d; update plait", version,
                  PLAIT_VERSION, FORMAT_VERSION);
}

static void take_part(reader *reader, const json_t *object, saved_part *part) {
  part->name = take_text(reader, object, "name");
  const char *type = take_text(reader, object, "dtype");
  const saved_type *found = saved_types;
  while (found < saved_types + SAVED_TYPES - 1 && strcmp(type, plait_dtype_name(found->dtype)))
    found++;
  part->dtype = found->dtype;
  REQUIRE(reader, strcmp(type, plait_dtype_name(part->dtype)) == 0, "\"%s\" is not a type that a table can have", type);
  part->width = (int)take_number(reader, object, "width", 1, MAX_WIDTH);
}

static void take_table(reader *reader, const json_t *object, saved_table *table) {
  table->name = take_text(reader, object, "name");
  table->rows = take_number(reader, object, "rows", 1, MAX_NUMBER);
  table->optimizer = take_text(reader, object, "optimizer");
  table->steps = take_number(reader, object, "steps", 0, MAX_NUMBER);
  const json_t *parts = take_list(reader, object, "parts", 1 + PLAIT_MAX_STATES, &table->part_count);
  for (int i = 0; i < table->part_count; i++)
    take_part(reader, json_array_get(parts, (size_t)i), &table->parts[i]);
}

static void take_file(reader *reader, const json_t *object, contents *contents, int index) {
  saved_file *file = &contents->files[index];
  file_name name = data_name(&contents->id, index);
  REQUIRE(reader, strcmp(take_text(reader, object, "name"), name.chars) == 0, "file %d is not called \"%s\"", index,
          name.chars);
  file->header_bytes = take_number(reader, object, "header_bytes", 8, MAX_HEADER_BYTES);
  file->start = index ? file[-1].end : 0;
  file->end = file->start + take_number(reader, object, "data_bytes", 1, MAX_NUMBER);
  file->sha256 = take_checksum(reader, object, "sha256", CHECKSUM_DIGITS);
  file->gmac = reader->has_additions ? take_checksum(reader, object, "gmac", GMAC_DIGITS) : (checksum){0};
}

static void take_contents(reader *reader, const json_t *document, contents *contents) {
  take_version(reader, document);
  const json_t *id = json_object_get(document, "id");
  REQUIRE(reader, json_string_length(id) == ID_DIGITS && id_parse(json_string_value(id), &contents->id),
          "\"id\" is missing, or is not %d hexadecimal digits", ID_DIGITS);
  const json_t *tables = take_list(reader, document, "tables", MAX_TABLES, &contents->table_count);
  contents->tables = take_memory(reader, (size_t)contents->table_count, sizeof *contents->tables);
  for (int i = 0; !reader->status && i < contents->table_count; i++)
    take_table(reader, json_array_get(tables, (size_t)i), &contents->tables[i]);
  const json_t *files = take_list(reader, document, "files", MAX_FILES, &contents->file_count);
  contents->files = take_memory(reader, (size_t)contents->file_count, sizeof *contents->files);
  for (int i = 0; !reader->status && i < contents->file_count; i++)
    take_file(reader, json_array_get(files, (size_t)i), contents, i);
}

static plait_status check_cuts(const contents *contents) {
  if (contents->files[contents->file_count - 1].end != contents->data_bytes)
    return DAMAGED("its files and its tables differ in size");
  for (int i = 1; i < contents->file_count; i++) {
    int64_t start = contents->files[i].start;
    const array *array = contents_piece(contents, start, start).array;
    if ((start - array->start) % array->row_bytes)
      return DAMAGED("file %d starts within a row", i);
  }
  return PLAIT_OK;
}

static plait_status check_sum(plait_status (*sum)(const contents *, checksum *), const contents *contents,
                              const checksum *expected) {
  checksum found;
  plait_status status = sum(contents, &found);
  if (!status && strcmp(found.digits, expected->digits))
    return DAMAGED("its values do not have the checksum that was saved with them");
  return status;
}

plait_status manifest_parse(const char *bytes, size_t length, arena *arena, contents *contents) {
  size_t skipped = text_mark_bytes(bytes, length);
  json_error_t error;
  json_t *document = json_loadb(bytes + skipped, length - skipped, JSON_REJECT_DUPLICATES, &error);
  /* Jansson gives no message for most of its failed allocations. */
  if (!document && (!*error.text || json_error_code(&error) == json_error_out_of_memory))
    return error_no_memory();
  if (!document)
    return DAMAGED("it is not JSON in UTF-8: line %d, column %d: %s", error.line, error.column, error.text);

  reader reader = {arena, PLAIT_OK,
                   json_object_get(document, "additions_sha256") ||
                       json_object_get(json_array_get(json_object_get(document, "files"), 0), "gmac")};
  *contents = (struct contents){0};
  take_contents(&reader, document, contents);
  checksum of_values = take_checksum(&reader, document, "sha256", CHECKSUM_DIGITS), of_additions = {0};
  if (reader.has_additions)
    of_additions = take_checksum(&reader, document, "additions_sha256", CHECKSUM_DIGITS);
  json_decref(document);
  plait_status status = reader.status ? reader.status : contents_list_arrays(contents, arena);
  if (!status)
    status = check_cuts(contents);
  if (!status && reader.has_additions)
    status = check_sum(sum_additions, contents, &of_additions);
  return status ? status : check_sum(sum_values, contents, &of_values);
}
