/* Finding the driver and the GPU, and giving that the model's kernels and weights. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"

enum { OLDEST_DRIVER = 12000, OLDEST_GPU = 8 };

#define UNAVAILABLE(call, ...) terrace_call_fail(call, TERRACE_NO_DEVICE, __VA_ARGS__)

static bool load_driver(terrace_call *call, const char *path) {
  terrace_device *gpu = call->device;
  /* NVIDIA's driver starts threads, so it must never be unloaded. */
  gpu->driver = path ? dlopen(path, RTLD_NOW) : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!gpu->driver)
    return UNAVAILABLE(call,
                       "this model runs on an NVIDIA GPU, but the driver cannot be loaded (%s); "
                       "install it, or compile the model for the CPU or with emulate=True",
                       dlerror());
  bool is_complete = true;
#define FIND(name, ...) is_complete &= (*(void **)&gpu->name = dlsym(gpu->driver, #name)) != NULL;
  TERRACE_DRIVER_FUNCTIONS(FIND)
  int version = 0;
  if (gpu->cuDriverGetVersion && gpu->cuDriverGetVersion(&version) != CUDA_SUCCESS) version = 0;
  if (is_complete && version >= OLDEST_DRIVER) return true;
  return UNAVAILABLE(call,
                     "the NVIDIA driver supports CUDA %d.%d, but this model needs CUDA %d.0; "
                     "upgrade the driver to release 525 or later",
                     version / 1000, version % 1000 / 10, OLDEST_DRIVER / 1000);
}

static bool find_gpu(terrace_call *call, int32_t number) {
  int count = 0;
  CUresult started = call->device->cuInit(0);
  if (started != CUDA_ERROR_NO_DEVICE &&
      !(terrace_gpu_check(call, "cuInit", started) && TERRACE_CU(call, cuDeviceGetCount, &count)))
    return false;
  if (count == 0)
    return UNAVAILABLE(call, "the NVIDIA driver finds no GPU; check nvidia-smi and "
                             "CUDA_VISIBLE_DEVICES, or compile the model for the CPU");
  if (number < 0 || number >= count)
    return terrace_call_fail(call, TERRACE_BAD_INPUT,
                             "there is no device %d: the GPUs are numbered from 0 to %d", number,
                             count - 1);
  return TERRACE_CU(call, cuDeviceGet, &call->device->handle, number);
}

static bool ask(terrace_call *call, CUdevice_attribute question, int *answer) {
  return TERRACE_CU(call, cuDeviceGetAttribute, answer, question, call->device->handle);
}

/* The contents of a file in the model's folder, and a zero after them, or NULL. */
static char *read_file(int folder, const char *name) {
  int descriptor = openat(folder, name, O_RDONLY | O_CLOEXEC);
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "rb");
  if (!file) return NULL;
  long bytes = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
  char *contents = bytes < 0 ? NULL : calloc((size_t)bytes + 1, 1);
  rewind(file);
  if (contents && fread(contents, 1, (size_t)bytes, file) != (size_t)bytes) {
    free(contents);
    contents = NULL;
  }
  fclose(file);
  return contents;
}

/* A cubin also suits later GPUs of its major version. For any other, the driver compiles PTX. */
static bool load_kernels(terrace_call *call, int folder) {
  terrace_device *gpu = call->device;
  int major, minor;
  if (!ask(call, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major) ||
      !ask(call, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor))
    return false;
  if (major < OLDEST_GPU)
    return UNAVAILABLE(call,
                       "this GPU has compute capability %d.%d, but Terrace needs %d.0 (Ampere) or "
                       "later; use another device, or compile the model for the CPU",
                       major, minor, OLDEST_GPU);
  for (; minor >= 0; minor--) {
    char name[64];
    snprintf(name, sizeof name, "kernels.sm_%d%d.cubin", major, minor);
    char *cubin = read_file(folder, name);
    bool is_loaded = cubin && gpu->cuModuleLoadData(&gpu->module, cubin) == CUDA_SUCCESS;
    free(cubin);
    if (!is_loaded) continue;
    gpu->architecture = 10 * major + minor;
    return true;
  }
  gpu->module = NULL;
  char *ptx = read_file(folder, "kernels.ptx");
  if (!ptx)
    return terrace_call_fail(call, TERRACE_BAD_MODEL, "cannot read kernels.ptx: %s",
                             strerror(errno));
  bool is_loaded = TERRACE_CU(call, cuModuleLoadData, &gpu->module, ptx);
  free(ptx);
  return is_loaded;
}

/* The pool keeps its memory between calls, where the driver's own would give it back. */
static bool create_pool(terrace_call *call) {
  terrace_device *gpu = call->device;
  CUmemPoolProps place = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->handle}};
  uint64_t kept = UINT64_MAX;
  return TERRACE_CU(call, cuMemPoolCreate, &gpu->pool, &place) &&
         TERRACE_CU(call, cuMemPoolSetAttribute, gpu->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                    &kept);
}

static bool upload(terrace_call *call) {
  terrace_device *gpu = call->device;
  size_t bytes = call->host->weight_bytes, record = sizeof(terrace_error_record);
  return (gpu->record = terrace_gpu_reserve(call, record, "its record of errors")) &&
         (gpu->weights = terrace_gpu_reserve(call, bytes, "its weights")) &&
         TERRACE_CU(call, cuMemsetD8Async, gpu->record, 0, record, gpu->own_stream) &&
         (!bytes || TERRACE_CU(call, cuMemcpyHtoDAsync_v2, gpu->weights, call->host->weights,
                               bytes, gpu->own_stream)) &&
         TERRACE_CU(call, cuStreamSynchronize, gpu->own_stream);
}

void terrace_device_open(terrace_call *call, const terrace_place *place) {
  terrace_device *gpu = call->device = calloc(1, sizeof *gpu);
  if (!gpu) {
    terrace_call_fail(call, TERRACE_NO_RESOURCE, "cannot allocate the model");
    return;
  }
  gpu->owner = getpid();
  pthread_mutex_init(&gpu->lock, NULL);
  /* The primary context is the one that PyTorch uses, so its tensors and streams are valid here. */
  if (!load_driver(call, place->driver) || !find_gpu(call, place->device) ||
      !TERRACE_CU(call, cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle) ||
      !TERRACE_CU(call, cuCtxPushCurrent_v2, gpu->context))
    return;
  if (ask(call, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &gpu->most_blocks) &&
      load_kernels(call, place->folder) &&
      TERRACE_CU(call, cuStreamCreate, &gpu->own_stream, CU_STREAM_NON_BLOCKING) &&
      create_pool(call))
    upload(call);
  TERRACE_CU(call, cuCtxPopCurrent_v2, &(CUcontext){0});
}

/* Closing has nobody to report to, and a failure leaves nothing better to do than to go on. */
void terrace_device_close(terrace_device *gpu) {
  if (!gpu) return;
  if (gpu->context && gpu->owner == getpid()) {
    if (gpu->cuCtxPushCurrent_v2(gpu->context) == CUDA_SUCCESS) {
      if (gpu->arena) gpu->cuMemFree_v2(gpu->arena);
      if (gpu->weights) gpu->cuMemFree_v2(gpu->weights);
      if (gpu->record) gpu->cuMemFree_v2(gpu->record);
      if (gpu->pool) gpu->cuMemPoolDestroy(gpu->pool);
      if (gpu->own_stream) gpu->cuStreamDestroy_v2(gpu->own_stream);
      if (gpu->module) gpu->cuModuleUnload(gpu->module);
      gpu->cuCtxPopCurrent_v2(&(CUcontext){0});
    }
    gpu->cuDevicePrimaryCtxRelease_v2(gpu->handle);
  }
  if (gpu->driver) dlclose(gpu->driver);
  pthread_mutex_destroy(&gpu->lock);
  free(gpu->buffers);
  free(gpu);
}
