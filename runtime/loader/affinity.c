#include "affinity.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  int skipped;
  char path[PATH_MAX];
} search;

/* Packages bring copies of their own, under names such as libgomp-a34b3233.so.1. */
static int find_openmp(struct dl_phdr_info *library, size_t size, void *argument) {
  (void)size;
  search *found = argument;
  const char *path = library->dlpi_name;
  bool is_openmp = strstr(path, "/libgomp") || strstr(path, "/libomp") || strstr(path, "/libiomp");
  if (!is_openmp || found->skipped--) return 0;
  return snprintf(found->path, sizeof found->path, "%s", path);
}

static bool widen_to_places(void *openmp, terrace_affinity *mask) {
  int (*count_places)(void), (*count_cores)(int);
  void (*list_cores)(int, int *);
  *(void **)&count_places = dlsym(openmp, "omp_get_num_places");
  *(void **)&count_cores = dlsym(openmp, "omp_get_place_num_procs");
  *(void **)&list_cores = dlsym(openmp, "omp_get_place_proc_ids");
  if (!count_places || !count_cores || !list_cores) return false;
  terrace_affinity all = {0};
  bool is_bound = false;
  for (int place = 0; place < count_places(); place++) {
    terrace_affinity one = {0};
    int count = count_cores(place), cores[count + 1];
    list_cores(place, cores);
    for (int i = 0; i < count; i++) CPU_SET_S((size_t)cores[i], sizeof one, one.sets);
    is_bound |= CPU_EQUAL_S(sizeof one, one.sets, mask->sets);
    CPU_OR_S(sizeof all, all.sets, all.sets, one.sets);
  }
  if (is_bound) *mask = all;
  return is_bound;
}

bool terrace_read_affinity(terrace_affinity *mask) {
  if (sched_getaffinity(0, sizeof *mask, mask->sets)) *mask = (terrace_affinity){0};
  /* Asking may start an OpenMP runtime, so none is asked unless it was told to bind threads. */
  if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY") &&
      !getenv("KMP_AFFINITY"))
    return false;
  bool is_widened = false;
  for (int number = 0;; number++) {
    search found = {.skipped = number};
    if (!dl_iterate_phdr(find_openmp, &found)) return is_widened;
    void *openmp = dlopen(found.path, RTLD_LAZY | RTLD_NOLOAD);
    if (!openmp) continue;
    is_widened |= widen_to_places(openmp, mask);
    dlclose(openmp);
  }
}
