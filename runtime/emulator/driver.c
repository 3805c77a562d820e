/* The driver's own functions. They refuse what the real ones would, and run kernels at once. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE(name, ...) EXPORTED CUresult name(__VA_ARGS__);
TERRACE_DRIVER_FUNCTIONS(DECLARE)

/* Tests change the first five, and read the others. */
EXPORTED struct {
  int64_t driver_version, devices, capability, most_blocks, memory;
  int64_t used, launches, cubins;
} terrace_emulated_machine = {12080, 1, 80, INT32_MAX, INT64_C(16) << 30, 0, 0, 0};
#define MACHINE terrace_emulated_machine

typedef struct allocation {
  struct allocation *next;
  char *data;
  size_t bytes;
} allocation;

/* A copy to the host arrives only when the host waits for it. */
typedef struct delivery {
  struct delivery *next;
  void *destination;
  size_t bytes;
  char data[];
} delivery;

struct CUstream_st {
  delivery *first, *last;
  fault fault;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static CUfunction kernels;
static struct CUstream_st default_stream;
static char token; /* Is every context, module and pool. */
static _Thread_local int contexts;
static _Thread_local fault reported;

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

/* Opens each function that needs a context, and holds the lock until that returns. */
#define ENTER                                                                                      \
  if (!contexts) return CUDA_ERROR_INVALID_CONTEXT;                                                \
  __attribute__((cleanup(unlock))) pthread_mutex_t *held = &lock;                                  \
  pthread_mutex_lock(held)

static CUstream or_default(CUstream stream) { return stream ? stream : &default_stream; }

static char *on_host(CUdeviceptr address) { return (char *)(uintptr_t)(address ^ DEVICE_BIT); }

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

void terrace_emulator_register(const char *name, void (*describe)(void **), void (*run)(void **)) {
  CUfunction kernel = malloc(sizeof *kernel);
  if (!kernel) return; /* Asking for it will fail. */
  *kernel = (struct CUfunc_st){name, describe, run, kernels};
  kernels = kernel;
}

__attribute__((destructor)) static void forget_kernels(void) {
  for (CUfunction kernel; (kernel = kernels); free(kernel)) kernels = kernel->next;
}

/* The image is only looked at. The kernels that run are those linked into this library. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  bool is_cubin = !strncmp(image, "\177ELF", 4);
  if (!is_cubin && !strstr(image, ".target sm_")) return CUDA_ERROR_INVALID_IMAGE;
  MACHINE.cubins += is_cubin;
  if (!kernels) terrace_emulated_kernels();
  *module = (CUmodule)&token;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
  ENTER;
  for (*kernel = kernels; *kernel; *kernel = (*kernel)->next)
    if (!strcmp((*kernel)->name, name)) return CUDA_SUCCESS;
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER;
  return (*stream = calloc(1, sizeof **stream)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  stream = or_default(stream);
  for (delivery *copy; (copy = stream->first); free(copy)) {
    memcpy(copy->destination, copy->data, copy->bytes);
    stream->first = copy->next;
  }
  reported = stream->fault;
  stream->fault.result = CUDA_SUCCESS;
  return reported.result;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  CUresult result = cuStreamSynchronize(stream);
  free(stream);
  return result;
}

CUresult cuMemGetInfo_v2(size_t *left, size_t *total) {
  ENTER;
  *total = (size_t)MACHINE.memory;
  *left = (size_t)(MACHINE.memory - MACHINE.used);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  ENTER;
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  void *data;
  if (bytes > (size_t)(MACHINE.memory - MACHINE.used) || posix_memalign(&data, 256, bytes))
    return CUDA_ERROR_OUT_OF_MEMORY;
  allocation *entry = malloc(sizeof *entry);
  if (!entry) return free(data), CUDA_ERROR_OUT_OF_MEMORY;
  *entry = (allocation){allocations, memset(data, POISON, bytes), bytes};
  allocations = entry;
  MACHINE.used += (int64_t)bytes;
  *address = (uintptr_t)data ^ DEVICE_BIT;
  return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER;
  for (allocation **link = &allocations, *entry; (entry = *link); link = &entry->next)
    if (entry->data == on_host(address)) {
      MACHINE.used -= (int64_t)entry->bytes;
      *link = entry->next;
      free(entry->data);
      free(entry);
      return CUDA_SUCCESS;
    }
  return CUDA_ERROR_INVALID_VALUE;
}

bool emulator_is_allocated(uint64_t address, uint64_t bytes) {
  for (allocation *entry = allocations; entry; entry = entry->next) {
    uint64_t offset = (address ^ DEVICE_BIT) - (uintptr_t)entry->data;
    if (offset < entry->bytes && bytes <= entry->bytes - offset) return true;
  }
  return false;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *place) {
  *pool = (CUmemoryPool)&token;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute name, void *value) {
  return name == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept) { return CUDA_SUCCESS; }

CUresult cuMemPoolDestroy(CUmemoryPool pool) { return CUDA_SUCCESS; }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  return pool ? cuMemAlloc_v2(address, bytes) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return cuMemFree_v2(address); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  ENTER;
  if (!emulator_is_allocated(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
  memset(on_host(to), value, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  ENTER;
  if (!emulator_is_allocated(to, bytes) || (uintptr_t)from & DEVICE_BIT)
    return CUDA_ERROR_INVALID_VALUE;
  memcpy(on_host(to), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER;
  if (!emulator_is_allocated(from, bytes) || (uintptr_t)to & DEVICE_BIT)
    return CUDA_ERROR_INVALID_VALUE;
  delivery *copy = malloc(sizeof *copy + bytes);
  if (!copy) return CUDA_ERROR_OUT_OF_MEMORY;
  *copy = (delivery){NULL, memset(to, POISON, bytes), bytes};
  memcpy(copy->data, on_host(from), bytes);
  stream = or_default(stream);
  *(stream->first ? &stream->last->next : &stream->first) = copy;
  stream->last = copy;
  return CUDA_SUCCESS;
}

/* As on a GPU, a fault is reported when the host waits, and later kernels do not run. */
CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  ENTER;
  bool is_flat = grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1;
  if (!is_flat || !blocks || blocks > MACHINE.most_blocks || !threads || threads % WARP ||
      threads > MOST_THREADS || shared_bytes || extra)
    return CUDA_ERROR_INVALID_VALUE;
  MACHINE.launches++;
  stream = or_default(stream);
  if (!stream->fault.result) stream->fault = emulator_launch(kernel, blocks, threads, parameters);
  return CUDA_SUCCESS;
}
