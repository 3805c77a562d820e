#include "last_error.h"

#include <stdarg.h>
#include <stdio.h>

_Thread_local char terrace_message[TERRACE_MESSAGE_BYTES];

const char *terrace_last_error(void) { return terrace_message; }

terrace_status terrace_fail(terrace_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(terrace_message, sizeof terrace_message, format, arguments);
  va_end(arguments);
  return status;
}
