/* Each thread's last error. */
#ifndef TERRACE_LAST_ERROR_H
#define TERRACE_LAST_ERROR_H

#include "../library.h"

extern _Thread_local char terrace_message[TERRACE_MESSAGE_BYTES];

/* Gives `status`. */
__attribute__((format(printf, 2, 3))) terrace_status terrace_fail(terrace_status status,
                                                                  const char *format, ...);

#define TERRACE_NO_MEMORY() terrace_fail(TERRACE_NO_RESOURCE, "there is no memory left")

#endif
