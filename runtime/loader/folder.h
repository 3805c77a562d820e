/* Reading and checking a saved model. `docs/saved-models.md` describes the format. */
#ifndef TERRACE_FOLDER_H
#define TERRACE_FOLDER_H

#include "../library.h"
#include "json.h"

/* Files are opened through `descriptor`, so a save over the folder cannot mix two models. */
typedef struct {
  const char *path;
  int descriptor;
  json *manifest;
} terrace_folder;

/* Open `path`, and read its manifest. Even after a failure, the caller releases both. */
terrace_status terrace_read_manifest(terrace_folder *folder);

/* The first of the targets that this processor can run. */
terrace_status terrace_choose_target(const terrace_folder *folder, const json **target);

/* Given a target, the weights of the others are not read, and only their sizes are checked. */
terrace_status terrace_check_files(const terrace_folder *folder, const json *target);

terrace_status terrace_map_file(const terrace_folder *folder, const char *name, const void **data,
                                size_t *bytes);

/* Whether the system would map this file as code. `dlopen` does not say why it would not. */
terrace_status terrace_check_runnable(const terrace_folder *folder, const char *name);

/* The manifest's list of this name, as a block to `free`. */
terrace_status terrace_read_ports(const terrace_folder *folder, const char *list,
                                  terrace_port **ports, int32_t *count);

uint32_t terrace_crc32(uint32_t crc, const void *data, size_t bytes);

#endif
