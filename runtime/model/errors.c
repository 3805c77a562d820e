#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "call.h"

void *terrace_call_fail(terrace_call *call, terrace_status status, const char *format, ...) {
  int no_error = TERRACE_OK;
  if (atomic_compare_exchange_strong(&call->status, &no_error, status)) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->message, TERRACE_MESSAGE_BYTES, format, arguments);
    va_end(arguments);
  }
  return NULL;
}

void terrace_call_reject(terrace_call *call, const char *site, const char *message,
                         const int64_t *values) {
  enum { LONGEST_NUMBER = 21 };
  if (terrace_call_status(call) != TERRACE_OK) return;
  char text[TERRACE_MESSAGE_BYTES];
  size_t length = 0;
  for (const char *c = message; *c && length + LONGEST_NUMBER < sizeof text; c++) {
    if (c[0] == '{' && c[1] == '}') {
      length += (size_t)snprintf(text + length, LONGEST_NUMBER, "%" PRId64, *values++);
      c++;
    } else {
      text[length++] = *c;
      c += (c[0] == '{' || c[0] == '}') && c[1] == c[0];
    }
  }
  text[length] = '\0';
  site = site ? site : call->site;
  terrace_call_fail(call, TERRACE_BAD_INPUT, "%s%s%s", text, *site ? ", in " : "", site);
}

int32_t terrace_call_status(terrace_call *call) { return atomic_load(&call->status); }
