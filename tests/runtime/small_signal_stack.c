/* Preloaded, this gives a process a signal stack with no room for AMX's tiles. */
#include <signal.h>
#include <stdlib.h>

__attribute__((constructor)) static void set_stack(void) {
  static char room[8192];
  if (sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL)) abort();
}
