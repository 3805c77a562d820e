/* Enough of JSON to read a manifest, so that the loader needs only the C library. */
#ifndef TERRACE_JSON_H
#define TERRACE_JSON_H

#include <stddef.h>
#include <stdint.h>

typedef enum { JSON_ABSENT, JSON_OBJECT, JSON_LIST, JSON_STRING, JSON_WORD } json_kind;

typedef struct json {
  json_kind kind;
  const char *key;  /* In an object. */
  const char *text; /* A string in UTF-8, a word as it stands, and otherwise empty. */
  size_t start;     /* Its place in the source. */
  struct json *first, *next;
} json;

#define JSON_FOR(item, holder) for (const json *item = (holder)->first; item; item = item->next)

/* Gives one block to `free`, or NULL. Then `*stop` is where the source went wrong, or SIZE_MAX if
 * memory ran out. `source` has a zero after its `bytes`. */
json *json_parse(const char *source, size_t bytes, size_t *stop);

/* Never NULL: what is not there has the kind JSON_ABSENT. */
const json *json_get(const json *object, const char *key);

/* -1 for anything but a whole number. */
int64_t json_whole(const json *value);

#endif
