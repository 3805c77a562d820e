/* What this process may ask of the processor. */
#ifndef TERRACE_MACHINE_H
#define TERRACE_MACHINE_H

#include <stdbool.h>

#include "../terrace.h"

#if defined(__x86_64__)
#define TERRACE_MACHINE "x86_64"
#elif defined(__aarch64__)
#define TERRACE_MACHINE "aarch64"
#else
#error "Terrace runs on x86-64 and AArch64"
#endif

/* By LLVM's name. `codegen/targets.py` lists those that code may use, and any other is absent. */
bool terrace_cpu_has(const char *feature);

/* Asks for leave to use a feature in all threads, if that is needed. NULL, or why it is refused. */
const char *terrace_cpu_request(const char *feature);

/* The cores that `affinity.h` gives, or as few as a control group's quota pays for. `root` goes
 * before /proc and /sys. It is exported for Terrace's Python package, and is not public. */
TERRACE_API int32_t terrace_usable_cores(const char *root);

#endif
