/* The part of NVIDIA's driver interface that models use. It is declared here so that building
 * needs no toolkit, and a test compares it with the toolkit's own header. Each function has the
 * name under which a driver for CUDA 12.0 exports it. */
#ifndef TERRACE_CUDA_DRIVER_H
#define TERRACE_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#ifndef CUDA_VERSION
typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute;
typedef unsigned CUstreamCaptureMode, CUstreamCaptureStatus;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct {
  CUfunction func;
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  void **kernelParams, **extra;
  struct CUkern_st *kern;
  CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;
#define CU_STREAM_LEGACY ((CUstream)0x1)
#define CU_STREAM_PER_THREAD ((CUstream)0x2)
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
  X(CUDA_ERROR_INVALID_HANDLE, 400)                                                                \
  X(CUDA_ERROR_ILLEGAL_STATE, 401)                                                                 \
  X(CUDA_ERROR_NOT_FOUND, 500)                                                                     \
  X(CUDA_ERROR_NOT_READY, 600)                                                                     \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                               \
  X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)                                                            \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)                                                                 \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)                                                                 \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                                                    \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)                                                    \
  X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905)                                                      \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                       \
  X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)                                                   \
  X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                                                         \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                              \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                              \
  X(CU_EVENT_DEFAULT, 0)                                                                           \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                    \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                            \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                                              \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                             \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                              \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                            \
  X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)                                                       \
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
  X(cuCtxSynchronize, void)                                                                        \
  X(cuModuleLoadData, CUmodule *, const void *)                                                    \
  X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                     \
  X(cuModuleUnload, CUmodule)                                                                      \
  X(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                                     \
  X(cuStreamCreate, CUstream *, unsigned)                                                          \
  X(cuStreamSynchronize, CUstream)                                                                 \
  X(cuStreamDestroy_v2, CUstream)                                                                  \
  X(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                                \
  X(cuStreamGetCaptureInfo_v2, CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *,           \
    const CUgraphNode **, size_t *)                                                                \
  X(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)                                      \
  X(cuEventCreate, CUevent *, unsigned)                                                            \
  X(cuEventRecord, CUevent, CUstream)                                                              \
  X(cuEventQuery, CUevent)                                                                         \
  X(cuEventSynchronize, CUevent)                                                                   \
  X(cuEventElapsedTime, float *, CUevent, CUevent)                                                 \
  X(cuEventDestroy_v2, CUevent)                                                                    \
  X(cuGraphCreate, CUgraph *, unsigned)                                                            \
  X(cuGraphAddKernelNode_v2, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,                  \
    const CUDA_KERNEL_NODE_PARAMS *)                                                               \
  X(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                       \
  X(cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *)  \
  X(cuGraphLaunch, CUgraphExec, CUstream)                                                          \
  X(cuGraphExecDestroy, CUgraphExec)                                                               \
  X(cuGraphDestroy, CUgraph)                                                                       \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                           \
  X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                          \
  X(cuMemFree_v2, CUdeviceptr)                                                                     \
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
