/* A model's hold on a GPU. One call uses it at a time. */
#ifndef TERRACE_CUDA_GPU_H
#define TERRACE_CUDA_GPU_H

#include <pthread.h>
#include <stdbool.h>

#include "../model/device.h"
#include "driver.h"

/* What the first thread to meet bad data leaves for the host. */
typedef struct {
  const char *message, *site;
  int64_t values[6];
} terrace_error_record;

/* A buffer from the pool. If it stands for an output, it is copied there at the end. */
typedef struct {
  CUdeviceptr address;
  size_t bytes;
  void *output;
} terrace_gpu_buffer;

#define TERRACE_POINTER(name, ...) CUresult (*name)(__VA_ARGS__);

struct terrace_device {
  void *driver;
  TERRACE_DRIVER_FUNCTIONS(TERRACE_POINTER)
  CUdevice handle;
  CUcontext context;
  CUmodule module;
  CUstream own_stream;
  CUmemoryPool pool;
  CUdeviceptr weights, arena, record;
  size_t arena_bytes;
  int most_blocks;
  int architecture; /* Of the cubin that was loaded, or 0 if the PTX was. */
  pid_t owner;

  pthread_mutex_t lock; /* Held for a call, whose state follows. */
  CUstream stream;
  bool may_have_rejected;
  terrace_gpu_buffer *buffers;
  size_t buffer_count, buffer_capacity;
};

/* Call the driver, and say whether that succeeded. If not, the call has an error. */
#define TERRACE_CU(call, name, ...)                                                                \
  terrace_gpu_check(call, #name, (call)->device->name(__VA_ARGS__))

bool terrace_gpu_check(terrace_call *call, const char *function, CUresult result);

/* Memory that outlasts the call, or 0 and an error. */
CUdeviceptr terrace_gpu_reserve(terrace_call *call, size_t bytes, const char *purpose);

/* Wait for the stream, and take up any error that a kernel has recorded. */
bool terrace_gpu_wait(terrace_call *call);

/* Copy the outputs out unless the call has failed, and free what it still holds. */
void terrace_gpu_release_buffers(terrace_call *call);

#endif
