#include "folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common.h"
#include "last_error.h"
#include "machine.h"

#define MANIFEST "manifest.json"
#define BAD(...) terrace_fail(TERRACE_BAD_MODEL, __VA_ARGS__)

enum { FORMAT_VERSION = 1, LARGEST_MANIFEST = 1 << 28, CHUNK_BYTES = 1 << 16 };

int32_t terrace_format_version(void) { return FORMAT_VERSION; }

static terrace_status damaged(const terrace_folder *folder, const char *name, const char *how) {
  return BAD("%s/%s is damaged: %s", folder->path, name, how);
}

static bool ran_out(void) { return errno == ENOMEM || errno == EMFILE || errno == ENFILE; }

static terrace_status unreadable(const terrace_folder *folder, const char *name) {
  terrace_status status = ran_out() ? TERRACE_NO_RESOURCE : TERRACE_BAD_MODEL;
  return terrace_fail(status, "cannot read %s/%s: %s", folder->path, name, strerror(errno));
}

/* A descriptor, or -1. A pipe in a file's place has no bytes, and does not block. */
static int open_file(const terrace_folder *folder, const char *name, size_t *bytes) {
  int file = openat(folder->descriptor, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat facts;
  *bytes = file >= 0 && !fstat(file, &facts) ? (size_t)facts.st_size : 0;
  return file;
}

static bool read_fully(int file, char *to, size_t bytes) {
  while (bytes) {
    errno = ENODATA;
    ssize_t count = read(file, to, bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    to += count;
    bytes -= (size_t)count;
  }
  return true;
}

/* Of all but white space and the checksum's own digits. */
static bool has_its_checksum(const json *manifest, const char *source) {
  const json *checksum = json_get(manifest, "checksum");
  size_t digits = strlen(checksum->text);
  uint32_t crc = 0;
  for (size_t i = 0; source[i]; i++)
    if (source[i] != ' ' && !strchr("\t\r\n", source[i]) && i - checksum->start >= digits)
      crc = terrace_crc32(crc, &source[i], 1);
  return crc == json_whole(checksum);
}

static bool names_only_its_own_files(const json *manifest) {
  const json *files = json_get(manifest, "files"), *targets = json_get(manifest, "targets");
  JSON_FOR(file, files) if (strchr(file->key, '/')) return false;
  JSON_FOR(target, targets) {
    const json *emulator = json_get(json_get(target, "gpu"), "emulator");
    if (!json_get(files, json_get(target, "library")->text)->kind ||
        !json_get(files, json_get(target, "weights")->text)->kind ||
        (emulator->kind == JSON_STRING && !json_get(files, emulator->text)->kind))
      return false;
  }
  return targets->first;
}

static terrace_status parse_manifest(terrace_folder *folder, const char *source, size_t bytes) {
  size_t stop;
  const json *manifest = folder->manifest = json_parse(source, bytes, &stop);
  if (!manifest && stop == SIZE_MAX) return TERRACE_NO_MEMORY();
  if (!manifest) return BAD("%s/" MANIFEST " is not valid JSON, at byte %zu", folder->path, stop);
  if (strcmp(json_get(manifest, "format")->text, "terrace-model"))
    return BAD("%s/" MANIFEST " is not the manifest of a Terrace model", folder->path);
  int64_t version = json_whole(json_get(manifest, "version"));
  if (version > FORMAT_VERSION)
    return BAD("%s has format version %" PRId64 ", but this Terrace reads version %d; upgrade "
               "Terrace", folder->path, version, FORMAT_VERSION);
  if (version < 1) return damaged(folder, MANIFEST, "it has no format version");
  if (!has_its_checksum(manifest, source)) return damaged(folder, MANIFEST, "its checksum differs");
  if (!names_only_its_own_files(manifest))
    return damaged(folder, MANIFEST, "its targets and files disagree");
  return TERRACE_OK;
}

terrace_status terrace_read_manifest(terrace_folder *folder) {
  folder->descriptor = open(folder->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder->descriptor < 0 && ran_out()) return unreadable(folder, MANIFEST);
  if (folder->descriptor < 0)
    return BAD("%s is not a saved Terrace model: %s", folder->path,
               errno == ENOENT    ? "no such folder"
               : errno == ENOTDIR ? "it is a file, not a folder; a source model must be compiled"
                                  : strerror(errno));
  size_t bytes;
  int file = open_file(folder, MANIFEST, &bytes);
  if (file < 0 && ran_out()) return unreadable(folder, MANIFEST);
  if (file < 0)
    return BAD("%s is not a saved Terrace model: cannot read " MANIFEST ": %s", folder->path,
               strerror(errno));
  errno = EFBIG;
  char *source = bytes < LARGEST_MANIFEST ? calloc(bytes + 1, 1) : NULL;
  terrace_status status = source && read_fully(file, source, bytes)
                              ? parse_manifest(folder, source, bytes)
                              : unreadable(folder, MANIFEST);
  free(source);
  close(file);
  return status;
}

/* Whether the target runs here. If not, `reasons` is told why. */
static bool runs_here(const json *target, FILE *reasons) {
  const char *name = json_get(target, "name")->text, *machine = json_get(target, "machine")->text;
  if (strcmp(machine, TERRACE_MACHINE)) {
    fprintf(reasons, "%s is for %s, but this is " TERRACE_MACHINE "; ", name, machine);
    return false;
  }
  int missing = 0;
  JSON_FOR(feature, json_get(target, "features")) {
    if (terrace_cpu_has(feature->text)) continue;
    if (!missing) fprintf(reasons, "for %s, this processor lacks", name);
    fprintf(reasons, "%s %s", missing++ ? "," : "", feature->text);
  }
  if (missing) fputs("; ", reasons);
  if (missing) return false;
  JSON_FOR(feature, json_get(target, "features")) {
    const char *refusal = terrace_cpu_request(feature->text);
    if (!refusal) continue;
    fprintf(reasons, "for %s, %s; ", name, refusal);
    return false;
  }
  return true;
}

terrace_status terrace_choose_target(const terrace_folder *folder, const json **target) {
  char text[TERRACE_MESSAGE_BYTES] = "";
  FILE *reasons = fmemopen(text, sizeof text - 1, "w");
  if (!reasons) return TERRACE_NO_MEMORY();
  *target = json_get(folder->manifest, "targets")->first;
  while (*target && !runs_here(*target, reasons)) *target = (*target)->next;
  fclose(reasons);
  if (*target) return TERRACE_OK;
  return terrace_fail(TERRACE_WRONG_CPU,
                      "the model cannot run here: %scompile it for this processor too", text);
}

static terrace_status check_contents(const terrace_folder *folder, const json *entry, int file,
                                     size_t bytes) {
  char *chunk = malloc(CHUNK_BYTES);
  if (!chunk) return TERRACE_NO_MEMORY();
  uint32_t crc = 0;
  for (size_t count; bytes; bytes -= count) {
    count = bytes < CHUNK_BYTES ? bytes : CHUNK_BYTES;
    if (!read_fully(file, chunk, count)) break;
    crc = terrace_crc32(crc, chunk, count);
  }
  terrace_status status = bytes ? unreadable(folder, entry->key) : TERRACE_OK;
  free(chunk);
  if (status || crc == json_whole(json_get(entry, "crc32"))) return status;
  return damaged(folder, entry->key, "its checksum differs");
}

static bool is_needed(const json *manifest, const json *target, const char *name) {
  if (!target || !strcmp(json_get(target, "weights")->text, name)) return true;
  JSON_FOR(other, json_get(manifest, "targets")) {
    if (!strcmp(json_get(other, "weights")->text, name)) return false;
  }
  return true;
}

terrace_status terrace_check_files(const terrace_folder *folder, const json *target) {
  JSON_FOR(entry, json_get(folder->manifest, "files")) {
    size_t bytes;
    int file = open_file(folder, entry->key, &bytes);
    if (file < 0) return unreadable(folder, entry->key);
    int64_t expected = json_whole(json_get(entry, "bytes"));
    terrace_status status = TERRACE_OK;
    if ((int64_t)bytes != expected)
      status = BAD("%s/%s is damaged: it has %zu bytes, but should have %" PRId64, folder->path,
                   entry->key, bytes, expected);
    else if (is_needed(folder->manifest, target, entry->key))
      status = check_contents(folder, entry, file, bytes);
    close(file);
    if (status) return status;
  }
  return TERRACE_OK;
}

terrace_status terrace_map_file(const terrace_folder *folder, const char *name, const void **data,
                                size_t *bytes) {
  int file = open_file(folder, name, bytes);
  if (file < 0) return unreadable(folder, name);
  void *mapped = *bytes ? mmap(NULL, *bytes, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
  terrace_status status = mapped == MAP_FAILED ? unreadable(folder, name) : TERRACE_OK;
  close(file);
  if (status) return status;
  if (mapped) madvise(mapped, *bytes, MADV_HUGEPAGE); /* Only a hint. */
  *data = mapped;
  return TERRACE_OK;
}

terrace_status terrace_check_runnable(const terrace_folder *folder, const char *name) {
  enum { PADDING = 1 << 20 }; /* A loaded library spans more than its file. */
  size_t bytes;
  int file = open_file(folder, name, &bytes);
  if (file < 0) return unreadable(folder, name);
  void *mapped = mmap(NULL, bytes + PADDING, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  terrace_status status = TERRACE_OK;
  if (mapped != MAP_FAILED)
    munmap(mapped, bytes + PADDING);
  else if (errno == EPERM || errno == EACCES)
    status = terrace_fail(TERRACE_NO_RESOURCE,
                          "the system lets no code run from %s, as on a noexec mount; move the "
                          "model, or set TMPDIR if that is a temporary folder", folder->path);
  else
    status = unreadable(folder, name);
  close(file);
  return status;
}

static bool read_port(const json *entry, terrace_port *port) {
  port->name = json_get(entry, "name")->text;
  for (int32_t dtype = TERRACE_BOOL; terrace_facts_of(dtype).bytes; dtype++)
    if (!strcmp(terrace_facts_of(dtype).name, json_get(entry, "dtype")->text)) port->dtype = dtype;
  JSON_FOR(size, json_get(entry, "shape")) {
    if (port->rank == TERRACE_MAX_RANK) return false;
    port->symbols[port->rank] = size->kind == JSON_STRING ? size->text : NULL;
    port->shape[port->rank++] = json_whole(size);
  }
  return port->dtype;
}

terrace_status terrace_read_ports(const terrace_folder *folder, const char *list,
                                  terrace_port **ports, int32_t *count) {
  const json *entries = json_get(folder->manifest, list);
  *count = 0;
  JSON_FOR(entry, entries) ++*count;
  terrace_port *port = *ports = calloc((size_t)*count + 1, sizeof *port);
  if (!port) return TERRACE_NO_MEMORY();
  JSON_FOR(entry, entries) {
    if (!read_port(entry, port++)) return damaged(folder, MANIFEST, "a tensor has no valid type");
  }
  return TERRACE_OK;
}
