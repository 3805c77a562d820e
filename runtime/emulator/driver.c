/* The machine, its one context, and what all of the driver's functions share. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "objects.h"

EXPORTED machine terrace_emulated_machine = {
    .driver_version = 12080, .devices = 1, .most_blocks = INT32_MAX, .memory = INT64_C(16) << 30};

__attribute__((constructor)) static void suit_the_model(void) {
  MACHINE.capability = terrace_emulated_capability;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object *objects;
static char token; /* Is every context. */
static _Thread_local int contexts;
static _Thread_local fault reported;

pthread_mutex_t *emulator_lock(void) {
  if (contexts) pthread_mutex_lock(&lock);
  return contexts ? &lock : NULL;
}

CUresult emulator_refuse(CUresult result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reported.text, FAULT_BYTES, format, arguments);
  va_end(arguments);
  MACHINE.refusals++;
  return reported.result = result;
}

CUresult emulator_report(fault found) { return (reported = found).result; }

void *emulator_create(object_kind kind, size_t bytes) {
  object *made = calloc(1, bytes);
  if (!made) return NULL;
  *made = (object){objects, kind};
  MACHINE.handles++;
  return objects = made;
}

void emulator_destroy(void *handle) {
  ((object *)handle)->kind = DESTROYED;
  MACHINE.handles--;
}

CUresult emulator_require(const void *handle, object_kind kind) {
  static const char *const NAMES[] = {
      [MODULE] = "module", [STREAM] = "stream", [EVENT] = "event",
      [GRAPH] = "graph",   [NODE] = "node",     [EXECUTABLE] = "executable graph"};
  if (handle && ((const object *)handle)->kind == kind) return CUDA_SUCCESS;
  return emulator_refuse(CUDA_ERROR_INVALID_HANDLE, "the %s was destroyed, or never made",
                         NAMES[kind]);
}

__attribute__((destructor)) static void free_objects(void) {
  for (object *next; objects; objects = next) {
    next = objects->next;
    free(objects);
  }
}

CUresult cuDriverGetVersion(int *version) {
  *version = (int)MACHINE.driver_version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text) {
  *text = result == reported.result ? reported.text : "refused by the emulator";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  return flags ? CUDA_ERROR_INVALID_VALUE : MACHINE.devices ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
  *count = (int)MACHINE.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int number) {
  *device = number;
  return number >= 0 && number < MACHINE.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *answer, CUdevice_attribute question, CUdevice device) {
  switch (question) {
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *answer = (int)MACHINE.most_blocks; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *answer = (int)MACHINE.capability / 10; break;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *answer = (int)MACHINE.capability % 10; break;
  default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)&token;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  if (context != (CUcontext)&token) return CUDA_ERROR_INVALID_CONTEXT;
  contexts++;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER;
  contexts--;
  *context = (CUcontext)&token;
  return CUDA_SUCCESS;
}
