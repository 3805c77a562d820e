/* The driver's own functions. They refuse what the real ones would, and run kernels at once. */
#include <elf.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

#define DECLARE(name, ...) EXPORTED CUresult name(__VA_ARGS__);
TERRACE_DRIVER_FUNCTIONS(DECLARE)

EXPORTED machine terrace_emulated_machine = {
    .driver_version = 12080, .devices = 1, .most_blocks = INT32_MAX, .memory = INT64_C(16) << 30};

__attribute__((constructor)) static void suit_the_model(void) {
  MACHINE.capability = terrace_emulated_capability;
}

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

struct CUfunc_st {
  const kernel *kernel;
  int64_t most_dynamic_bytes;
};

struct CUmod_st {
  int32_t count;
  struct CUfunc_st functions[];
};

struct CUstream_st {
  delivery *first, *last;
  fault fault;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static struct CUstream_st default_stream;
static char token; /* Is every context and pool. */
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

static __attribute__((format(printf, 2, 3))) CUresult refuse(CUresult result, const char *format,
                                                             ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reported.text, FAULT_BYTES, format, arguments);
  va_end(arguments);
  return reported.result = result;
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

static bool is_cubin(const void *image) { return !strncmp(image, ELFMAG, SELFMAG); }

static bool holds(const char *image, const char *name) {
  char sought[strlen(name) + 16];
  if (!is_cubin(image)) return sprintf(sought, ".entry %s(", name), strstr(image, sought);
  const Elf64_Ehdr *header = (const void *)image;
  const Elf64_Shdr *titles = (const Elf64_Shdr *)(image + header->e_shoff) + header->e_shstrndx;
  int length = sprintf(sought, ".text.%s", name);
  return memmem(image + titles->sh_offset, titles->sh_size, sought, (size_t)length + 1);
}

/* The image only says which kernels there are. What runs is linked into this library. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  if (!is_cubin(image) && !strstr(image, ".target sm_")) return CUDA_ERROR_INVALID_IMAGE;
  size_t room = (size_t)terrace_emulated_kernel_count * sizeof(struct CUfunc_st);
  CUmodule loaded = *module = calloc(1, sizeof *loaded + room);
  if (!loaded) return CUDA_ERROR_OUT_OF_MEMORY;
  for (int32_t i = 0; i < terrace_emulated_kernel_count; i++) {
    const kernel *found = &terrace_emulated_kernels[i];
    if (holds(image, found->name))
      loaded->functions[loaded->count++] =
          (struct CUfunc_st){found, TERRACE_DEFAULT_SHARED_BYTES - found->static_bytes};
  }
  MACHINE.cubins += is_cubin(image);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  for (*function = module->functions; *function < module->functions + module->count; ++*function)
    if (!strcmp((*function)->kernel->name, name)) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_NOT_FOUND, "the kernel %.200s is not in the code that was loaded", name);
}

CUresult cuModuleUnload(CUmodule module) {
  free(module);
  return CUDA_SUCCESS;
}

static int most_shared_kilobytes(void) {
  switch (MACHINE.capability) {
  case 80:
  case 87: return 163;
  case 90:
  case 100: return 227;
  default: return 99;
  }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int bytes) {
  ENTER;
  if (name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || bytes < 0)
    return refuse(CUDA_ERROR_INVALID_VALUE, "attribute %u cannot be set to %d", name, bytes);
  long long total = (long long)function->kernel->static_bytes + bytes;
  if (total > most_shared_kilobytes() * 1024)
    return refuse(CUDA_ERROR_INVALID_VALUE,
                  "the kernel %.200s asks for %lld bytes of shared memory, but capability %d has "
                  "%d KB",
                  function->kernel->name, total, (int)MACHINE.capability, most_shared_kilobytes());
  function->most_dynamic_bytes = bytes;
  return CUDA_SUCCESS;
}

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

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER;
  if (!emulator_is_allocated(to, bytes) || !emulator_is_allocated(from, bytes))
    return CUDA_ERROR_INVALID_VALUE;
  memmove(on_host(to), on_host(from), bytes);
  return CUDA_SUCCESS;
}

/* As on a GPU, a fault is reported when the host waits, and later kernels do not run. */
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  ENTER;
  const char *name = function->kernel->name;
  bool is_grid = grid_x && grid_x <= MACHINE.most_blocks && grid_y && grid_y <= UINT16_MAX;
  bool is_block = threads && threads % WARP == 0 && threads <= MOST_THREADS;
  if (!is_grid || !is_block || grid_z != 1 || block_y != 1 || block_z != 1 || extra)
    return refuse(CUDA_ERROR_INVALID_VALUE, "the kernel %.200s cannot have that shape", name);
  if (shared_bytes > function->most_dynamic_bytes)
    return refuse(CUDA_ERROR_INVALID_VALUE,
                  "the kernel %.200s has %u bytes of dynamic shared memory, and no "
                  "cuFuncSetAttribute has allowed so many",
                  name, shared_bytes);
  MACHINE.launches++;
  stream = or_default(stream);
  launch request = {function->kernel, parameters, {grid_x, grid_y}, (int32_t)threads, shared_bytes};
  if (!stream->fault.result) stream->fault = emulator_run(request);
  return CUDA_SUCCESS;
}
