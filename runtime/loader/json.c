#include "json.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 512 };

/* `values` and `text` are the next free places in a block that has room for any source. */
typedef struct {
  const char *source, *at;
  json *values;
  char *text;
} parser;

static bool take(parser *p, char expected) {
  p->at += strspn(p->at, " \t\r\n");
  return *p->at == expected && p->at++;
}

/* Of a \u escape, which is left where it is, or -1. */
static long code_unit(const char *escape) {
  char digits[5] = {0};
  if (strncmp(escape, "\\u", 2)) return -1;
  strncpy(digits, escape + 2, 4);
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void put_utf8(parser *p, long code) {
  static const int LEADS[] = {0x00, 0xc0, 0xe0, 0xf0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *p->text++ = (char)(LEADS[more] | code >> 6 * more);
  while (more--) *p->text++ = (char)(0x80 | (code >> 6 * more & 0x3f));
}

static bool read_escape(parser *p) {
  static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
  const char *letter = memchr(LETTERS, p->at[1], sizeof LETTERS - 1);
  long code = letter ? MEANINGS[letter - LETTERS] : code_unit(p->at);
  if (code < 0) return false;
  p->at += letter ? 2 : 6;
  long low = code_unit(p->at);
  if ((code & ~0x3ff) == 0xd800 && (low & ~0x3ff) == 0xdc00) {
    code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    p->at += 6;
  }
  put_utf8(p, code);
  return true;
}

/* From after its opening quote. */
static const char *read_string(parser *p) {
  const char *start = p->text;
  while (*p->at != '"') {
    if ((unsigned char)*p->at < ' ') return NULL;
    if (*p->at != '\\')
      *p->text++ = *p->at++;
    else if (!read_escape(p))
      return NULL;
  }
  p->at++;
  *p->text++ = '\0';
  return start;
}

/* A number, true, false or null, which are told apart only when they are used. */
static const char *read_word(parser *p) {
  size_t length = strcspn(p->at, " \t\r\n,:\"[]{}");
  if (!length) return NULL;
  char *word = memcpy(p->text, p->at, length);
  p->at += length;
  p->text += length + 1;
  return word;
}

static json *read_value(parser *p, int depth);

static bool read_items(parser *p, json *holder, char closing, int depth) {
  if (take(p, closing)) return true;
  json **place = &holder->first;
  do {
    const char *key = "";
    if (closing == '}' && !(take(p, '"') && (key = read_string(p)) && take(p, ':'))) return false;
    if (!(*place = read_value(p, depth + 1))) return false;
    (*place)->key = key;
    place = &(*place)->next;
  } while (take(p, ','));
  return take(p, closing);
}

static json *read_value(parser *p, int depth) {
  if (depth > DEEPEST) return NULL;
  json *value = p->values++;
  json_kind kind = take(p, '{')   ? JSON_OBJECT
                   : take(p, '[') ? JSON_LIST
                   : take(p, '"') ? JSON_STRING
                                  : JSON_WORD;
  *value = (json){.kind = kind, .key = "", .text = "", .start = (size_t)(p->at - p->source)};
  if (kind == JSON_OBJECT || kind == JSON_LIST)
    return read_items(p, value, kind == JSON_OBJECT ? '}' : ']', depth) ? value : NULL;
  value->text = kind == JSON_STRING ? read_string(p) : read_word(p);
  return value->text ? value : NULL;
}

json *json_parse(const char *source, size_t bytes, size_t *stop) {
  size_t most = 1;
  for (const char *c = source; (c = strpbrk(c, ",[{")); c++) most++;
  json *root = calloc(1, most * sizeof *root + bytes + 1);
  *stop = SIZE_MAX;
  if (!root) return NULL;
  parser p = {source, source, root, (char *)(root + most)};
  if (read_value(&p, 0) && take(&p, '\0') && p.at > source + bytes) return root;
  *stop = (size_t)(p.at - source);
  free(root);
  return NULL;
}

const json *json_get(const json *object, const char *key) {
  static const json ABSENT = {.kind = JSON_ABSENT, .key = "", .text = ""};
  JSON_FOR(member, object) if (!strcmp(member->key, key)) return member;
  return &ABSENT;
}

int64_t json_whole(const json *value) {
  char *end;
  long long number = strtoll(value->text, &end, 10);
  return value->kind == JSON_WORD && !*end && number >= 0 ? number : -1;
}
