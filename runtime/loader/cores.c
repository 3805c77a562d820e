#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "machine.h"

enum { MOST_CORES = 8192 };

static int read_numbers(const char *group, const char *name, long *first, long *second) {
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", group, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = fscanf(file, "%ld %ld", first, second);
  fclose(file);
  return count;
}

/* In cores, rounded up. Version 2 writes "max" for no limit, and version 1 writes -1. */
static long quota_of(const char *group) {
  long quota, period, unused;
  bool is_set = read_numbers(group, "cpu.max", &quota, &period) == 2 ||
                (read_numbers(group, "cpu.cfs_quota_us", &quota, &unused) == 1 &&
                 read_numbers(group, "cpu.cfs_period_us", &period, &unused) == 1);
  return is_set && quota > 0 && period > 0 ? (quota - 1) / period + 1 : LONG_MAX;
}

/* A group is held to its ancestors' quotas too. A container may see its own group as the top. */
static long within_quotas(long cores, const char *root, const char *hierarchy, const char *name) {
  char group[PATH_MAX];
  if (snprintf(group, sizeof group, "%s%s%s", root, hierarchy, name) >= PATH_MAX) return cores;
  char *below_top = group + strlen(root) + strlen(hierarchy);
  for (char *end = strchr(group, '\0'); end; end = strrchr(below_top, '/')) {
    *end = '\0';
    long quota = quota_of(group);
    if (quota < cores) cores = quota;
  }
  return cores;
}

int32_t terrace_usable_cores(const char *root) {
  cpu_set_t mask[MOST_CORES / CPU_SETSIZE];
  long cores = sched_getaffinity(0, sizeof mask, mask) ? 1 : CPU_COUNT_S(sizeof mask, mask);
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  while (groups && fgets(line, sizeof line, groups)) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *name = strsep(&rest, "\n");
    if (name && !*controllers) cores = within_quotas(cores, root, "/sys/fs/cgroup", name);
    for (char *controller; name && (controller = strsep(&controllers, ","));)
      if (!strcmp(controller, "cpu"))
        cores = within_quotas(cores, root, "/sys/fs/cgroup/cpu", name);
  }
  if (groups) fclose(groups);
  return (int32_t)cores;
}
