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

static void upload_weights(terrace_call *call) {
  terrace_device *gpu = call->device;
  size_t bytes = call->host->weight_bytes;
  CUstream stream;
  if (!(gpu->weights = terrace_gpu_reserve(call, bytes, "its weights")) || !bytes ||
      !TERRACE_CU(call, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING))
    return;
  if (TERRACE_CU(call, cuMemcpyHtoDAsync_v2, gpu->weights, call->host->weights, bytes, stream))
    TERRACE_CU(call, cuStreamSynchronize, stream);
  TERRACE_CU(call, cuStreamDestroy_v2, stream);
}

static void load(terrace_call *call, const void *folder) {
  if (ask(call, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &call->device->most_blocks) &&
      load_kernels(call, *(const int *)folder))
    upload_weights(call);
}

void terrace_device_open(terrace_call *call, const terrace_place *place) {
  terrace_device *gpu = call->device = calloc(1, sizeof *gpu);
  if (!gpu) {
    terrace_gpu_host_is_full(call);
    return;
  }
  gpu->owner = getpid();
  pthread_mutex_init(&gpu->function_lock, NULL);
  pthread_mutex_init(&gpu->workspace_lock, NULL);
  pthread_cond_init(&gpu->returned, NULL);
  /* The primary context is the one that PyTorch uses, so its tensors and streams are valid here. */
  if (load_driver(call, place->driver) && find_gpu(call, place->device) &&
      TERRACE_CU(call, cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle))
    terrace_gpu_within(call, load, &place->folder);
}

static void unload(terrace_call *call, const void *unused) {
  (void)unused;
  terrace_device *gpu = call->device;
  terrace_gpu_destroy_workspaces(gpu);
  if (gpu->weights) gpu->cuMemFree_v2(gpu->weights);
  if (gpu->module) gpu->cuModuleUnload(gpu->module);
}

/* Closing has nobody to report to, and a failure leaves nothing better to do than to go on. After
 * a fork, other threads may have left anything half done, so it is all left alone. */
void terrace_device_close(terrace_device *gpu) {
  if (!gpu || gpu->owner != getpid()) return;
  if (gpu->context) {
    char unread[TERRACE_MESSAGE_BYTES];
    terrace_gpu_within(&(terrace_call){.device = gpu, .message = unread}, unload, NULL);
    gpu->cuDevicePrimaryCtxRelease_v2(gpu->handle);
  }
  if (gpu->driver) dlclose(gpu->driver);
  terrace_gpu_forget_functions(gpu);
  pthread_mutex_destroy(&gpu->function_lock);
  pthread_mutex_destroy(&gpu->workspace_lock);
  pthread_cond_destroy(&gpu->returned);
  free(gpu);
}
