/* Workers that help one caller at a time with a kernel's tasks. */
#ifndef TERRACE_TEAM_H
#define TERRACE_TEAM_H

#include <stdbool.h>

#include "../library.h"

typedef struct terrace_team terrace_team;

/* `threads` counts the caller. The workers start with the first job, unless they are told to. */
terrace_team *terrace_team_create(int32_t threads);
void terrace_team_start(terrace_team *team);

/* Run every task and give true, or give false at once if another caller has the team. */
bool terrace_team_try(terrace_team *team, terrace_kernel *kernel, terrace_call *call,
                      const int64_t *arguments, int64_t tasks);

/* For the child of a fork, which has neither the workers nor the caller that they were helping. */
void terrace_team_forget_workers(terrace_team *team);

void terrace_team_destroy(terrace_team *team);

#endif
