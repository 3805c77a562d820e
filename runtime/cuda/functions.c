/* Each kernel is looked up, and allowed its shared memory, when it is first launched. */
#include <stdlib.h>

#include "gpu.h"

typedef struct terrace_function {
  struct terrace_function *next;
  const char *name; /* A constant of the model's library, so its address identifies it. */
  CUfunction handle;
  int64_t allowed_bytes;
} function;

static function *find_or_add(terrace_call *call, const char *name) {
  terrace_device *gpu = call->device;
  function **bucket = &gpu->functions[(uintptr_t)name % TERRACE_FUNCTION_BUCKETS];
  for (function *known = *bucket; known; known = known->next)
    if (known->name == name) return known;
  CUfunction handle;
  if (!TERRACE_CU(call, cuModuleGetFunction, &handle, gpu->module, name)) return NULL;
  function *added = malloc(sizeof *added);
  if (!added) return terrace_gpu_host_is_full(call);
  *added = (function){*bucket, name, handle, TERRACE_DEFAULT_SHARED_BYTES};
  return *bucket = added;
}

static bool allow(terrace_call *call, function *kernel, int64_t shared_bytes) {
  if (shared_bytes <= kernel->allowed_bytes) return true;
  if (!TERRACE_CU(call, cuFuncSetAttribute, kernel->handle,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shared_bytes))
    return false;
  kernel->allowed_bytes = shared_bytes;
  return true;
}

CUfunction terrace_gpu_function(terrace_call *call, const char *name, int64_t shared_bytes) {
  pthread_mutex_lock(&call->device->function_lock);
  function *kernel = find_or_add(call, name);
  bool is_ready = kernel && allow(call, kernel, shared_bytes);
  pthread_mutex_unlock(&call->device->function_lock);
  return is_ready ? kernel->handle : NULL;
}

void terrace_gpu_forget_functions(terrace_device *gpu) {
  for (int i = 0; i < TERRACE_FUNCTION_BUCKETS; i++)
    for (function *first; (first = gpu->functions[i]); free(first)) gpu->functions[i] = first->next;
}
