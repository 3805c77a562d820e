/* The part of NVIDIA's driver interface that models use. It is declared here so that building
 * needs no toolkit, and a test compares it with the toolkit's own header. */
#ifndef TERRACE_CUDA_DRIVER_H
#define TERRACE_CUDA_DRIVER_H

#include <stddef.h>

#ifndef CUDA_VERSION
typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUmemPool_attribute;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUmemPoolHandle_st *CUmemoryPool;
typedef struct {
  int allocType, handleTypes;
  struct {
    int type, id;
  } location;
  unsigned char reserved[72];
} CUmemPoolProps;
#endif

/* The shared memory that a block may have without asking `cuFuncSetAttribute` for more. */
enum { TERRACE_DEFAULT_SHARED_BYTES = 48 * 1024 };

#define TERRACE_DRIVER_CONSTANTS(X)                                                                \
  X(CUDA_SUCCESS, 0)                                                                               \
  X(CUDA_ERROR_INVALID_VALUE, 1)                                                                   \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                   \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                                     \
  X(CUDA_ERROR_INVALID_DEVICE, 101)                                                                \
  X(CUDA_ERROR_INVALID_IMAGE, 200)                                                                 \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)                                                               \
  X(CUDA_ERROR_NOT_FOUND, 500)                                                                     \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                               \
  X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)                                                            \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)                                                                 \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                                                         \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                              \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                              \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                            \
  X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                              \
  X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                                \
  X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)                                                          \
  X(CU_STREAM_NON_BLOCKING, 1)

#define TERRACE_DRIVER_FUNCTIONS(X)                                                                \
  X(cuDriverGetVersion, int *)                                                                     \
  X(cuGetErrorString, CUresult, const char **)                                                     \
  X(cuInit, unsigned)                                                                              \
  X(cuDeviceGetCount, int *)                                                                       \
  X(cuDeviceGet, CUdevice *, int)                                                                  \
  X(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                                     \
  X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                               \
  X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                        \
  X(cuCtxPushCurrent_v2, CUcontext)                                                                \
  X(cuCtxPopCurrent_v2, CUcontext *)                                                               \
  X(cuModuleLoadData, CUmodule *, const void *)                                                    \
  X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                     \
  X(cuModuleUnload, CUmodule)                                                                      \
  X(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                                     \
  X(cuStreamCreate, CUstream *, unsigned)                                                          \
  X(cuStreamSynchronize, CUstream)                                                                 \
  X(cuStreamDestroy_v2, CUstream)                                                                  \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                           \
  X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                          \
  X(cuMemFree_v2, CUdeviceptr)                                                                     \
  X(cuMemPoolCreate, CUmemoryPool *, const CUmemPoolProps *)                                       \
  X(cuMemPoolSetAttribute, CUmemoryPool, CUmemPool_attribute, void *)                              \
  X(cuMemPoolTrimTo, CUmemoryPool, size_t)                                                         \
  X(cuMemPoolDestroy, CUmemoryPool)                                                                \
  X(cuMemAllocFromPoolAsync, CUdeviceptr *, size_t, CUmemoryPool, CUstream)                        \
  X(cuMemFreeAsync, CUdeviceptr, CUstream)                                                         \
  X(cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                                 \
  X(cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                             \
  X(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                                   \
  X(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                              \
  X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, CUstream, void **, void **)

#ifndef CUDA_VERSION
#define TERRACE_CONSTANT(name, value) name = value,
enum { TERRACE_DRIVER_CONSTANTS(TERRACE_CONSTANT) };
#endif

#endif
