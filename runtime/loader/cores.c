#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "affinity.h"
#include "machine.h"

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

/* A group is held to its ancestors' quotas too. A container has one of those as the top of its
 * hierarchy, so the name's first parts are dropped until it is found. */
static long within_quotas(long cores, const char *root, const char *hierarchy, const char *name) {
  char group[PATH_MAX];
  int top = snprintf(group, sizeof group, "%s/sys/fs/cgroup/%s", root, hierarchy);
  if ((size_t)top + strlen(name) >= sizeof group) return cores;
  while (strcpy(group + top, name), *name && access(group, F_OK)) name = strchrnul(name + 1, '/');
  for (char *end = strchr(group, '\0'); end; end = strrchr(group + top, '/')) {
    *end = '\0';
    long quota = quota_of(group);
    if (quota < cores) cores = quota;
  }
  return cores;
}

static bool lists_cpu(const char *controllers) {
  char list[128];
  snprintf(list, sizeof list, ",%s,", controllers);
  return strstr(list, ",cpu,");
}

int32_t terrace_usable_cores(const char *root) {
  terrace_affinity own;
  terrace_read_affinity(&own);
  long cores = CPU_COUNT_S(sizeof own, own.sets);
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  while (groups && fgets(line, sizeof line, groups)) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *name = strsep(&rest, "\n");
    if (name && !*controllers) cores = within_quotas(cores, root, "", name);
    if (!name || !lists_cpu(controllers)) continue;
    /* Version 1 has a folder that is named for its controllers, in either order, or a link to it. */
    const char *hierarchies[] = {controllers, "cpuacct,cpu", "cpu,cpuacct", "cpu"};
    for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++)
      cores = within_quotas(cores, root, hierarchies[i], name);
  }
  if (groups) fclose(groups);
  return cores ? (int32_t)cores : 1;
}
