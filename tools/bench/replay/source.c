/* Reads plain, gzipped and archived files. zlib decompresses, and libarchive splits an archive into its members.
 * libarchive could do both, but does not verify gzip's checksum. */
#include "bench/replay/source.h"

#include "cli/cli.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

/* PyTorch's traces shrink some 30 times, and a file made to exhaust its reader 1,000 times. */
enum { MOST_GIB = 64, MOST_EXPANSION = 200, EXPANSION_FREE_BYTES = 32 << 20 };

struct source {
  const char *path;
  gzFile file;
  struct archive *archive;
  size_t unpacked;
  char fault[256];
  char block[1 << 16];
};

static bool is_too_large(size_t bytes) { return bytes > (size_t)MOST_GIB << 30; }

static la_ssize_t unpack(struct archive *archive, void *context, const void **block) {
  (void)archive;
  source *self = context;
  *block = self->block;
  if (*self->fault)
    return 0;
  int error, bytes = gzread(self->file, self->block, sizeof self->block);
  gzerror(self->file, &error);
  if (bytes <= 0) {
    if (error)
      snprintf(self->fault, sizeof self->fault, "%s",
               error == Z_ERRNO       ? strerror(errno)
               : error == Z_BUF_ERROR ? "the gzip data is cut off"
                                      : "the gzip data is damaged");
    return 0;
  }
  self->unpacked += (size_t)bytes;
  if (is_too_large(self->unpacked))
    snprintf(self->fault, sizeof self->fault, "the file unpacks to more than the limit of %d GiB", MOST_GIB);
  else if (self->unpacked > EXPANSION_FREE_BYTES && self->unpacked / MOST_EXPANSION > (size_t)gzoffset(self->file))
    snprintf(self->fault, sizeof self->fault,
             "the file unpacks to more than %d times its size; if it is a real trace, unpack it first", MOST_EXPANSION);
  return bytes;
}

/* The first fault is the cause of any other. */
static void note_archive_fault(source *self) {
  const char *reason = archive_error_string(self->archive);
  if (!*self->fault)
    snprintf(self->fault, sizeof self->fault, "the archive is cut off or damaged (%s)", reason ? reason : "no reason");
}

static void require_sound(const source *self) {
  if (*self->fault)
    fail("%s: %s", self->path, self->fault);
}

source *source_open(const char *path) {
  struct stat facts;
  if (stat(path, &facts))
    fail("cannot read %s: %s", path, strerror(errno));
  if (!S_ISREG(facts.st_mode))
    fail("%s is not a regular file; a trace may be read twice, so save it first", path);
  if (is_too_large((size_t)facts.st_size))
    fail("%s is larger than the limit of %d GiB", path, MOST_GIB);
  source *self = allocate(1, sizeof *self);
  self->path = path;
  self->file = gzopen(path, "rbe");
  self->archive = archive_read_new();
  if (!self->file || !self->archive)
    fail("cannot read %s: %s", path, strerror(errno));
  archive_read_support_format_tar(self->archive);
  archive_read_support_format_raw(self->archive);
  archive_read_support_format_empty(self->archive);
  if (archive_read_open(self->archive, self, NULL, unpack, NULL) != ARCHIVE_OK) {
    note_archive_fault(self);
    require_sound(self);
  }
  return self;
}

void source_close(source *self) {
  /* The checksum comes after the end of an archive. */
  for (const void *block; unpack(self->archive, self, &block);)
    continue;
  require_sound(self);
  archive_read_free(self->archive);
  gzclose(self->file);
  free(self);
}

bool source_next(source *self, const char **member) {
  for (;;) {
    struct archive_entry *entry;
    int status = archive_read_next_header(self->archive, &entry);
    if (status == ARCHIVE_EOF)
      return false;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
      note_archive_fault(self);
      require_sound(self);
    }
    bool is_whole_file = archive_format(self->archive) == ARCHIVE_FORMAT_RAW;
    *member = is_whole_file ? NULL : archive_entry_pathname(entry);
    if (is_whole_file || (*member && archive_entry_filetype(entry) == AE_IFREG))
      return true;
  }
}

size_t source_read(source *self, char *buffer, size_t room) {
  /* A failed read gives nothing of what came before the fault, so each is short. */
  la_ssize_t bytes = archive_read_data(self->archive, buffer, room < 4096 ? room : 4096);
  if (bytes < 0)
    note_archive_fault(self);
  return bytes < 0 ? 0 : (size_t)bytes;
}

const char *source_fault(const source *self) { return *self->fault ? self->fault : NULL; }
